"""Progress reports from inside a running protocol."""

import time
from collections.abc import Callable

from mpc_runtime.transport.channel import Link

_REPORT_SECONDS = 0.1


class ReportingLink:
    """A link that reports progress now and then."""

    def __init__(self, link: Link, report: Callable[[], None]) -> None:
        self._link, self._report = link, report
        self._reported = time.monotonic()

    def send(self, frame: bytes) -> None:
        self._link.send(frame)

    def receive(self) -> bytes:
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            self._report()
        return self._link.receive()
