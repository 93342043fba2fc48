"""Which requests run now. Only party 0 decides, so no two parties ever wait for each other's room."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mpc_runtime.errors import BusyError, InputError, PartyError
from mpc_runtime.transport.scope import wait_until


@dataclass(frozen=True)
class Limits:
    memory_bytes: int
    running: int


class Admission:
    """First come, first served, within predicted memory."""

    def __init__(self, limits: Callable[[], Limits], max_queued: int) -> None:
        self._limits, self._max_queued = limits, max_queued
        self._changed = threading.Condition()
        self._queue: deque[object] = deque()
        self._running = 0
        self.reserved_bytes = 0

    @property
    def queued(self) -> int:
        return len(self._queue)

    @property
    def memory_bytes(self) -> int:
        return self._limits().memory_bytes

    def check(self, memory_bytes: int) -> None:
        """Refuse now what would be refused on joining the queue."""
        check_memory(memory_bytes, self.memory_bytes)
        if len(self._queue) >= self._max_queued and (self._queue or not self._fits(memory_bytes)):
            raise BusyError(f"party 0 has {len(self._queue)} requests waiting; try again later, or add a lane")

    @contextmanager
    def admitted(self, memory_bytes: int) -> Iterator[None]:
        with self._changed:
            self.check(memory_bytes)
            self._queue.append(ticket := object())
            try:
                wait_until(self._changed, lambda: self._queue[0] is ticket and self._fits(memory_bytes))
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()
            check_memory(memory_bytes, self.memory_bytes)  # a smaller peer may have joined meanwhile
            self._running += 1
            self.reserved_bytes += memory_bytes
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self.reserved_bytes -= memory_bytes
                self._changed.notify_all()

    def _fits(self, memory_bytes: int) -> bool:
        limits = self._limits()
        return not self._running or (
            self._running < limits.running and self.reserved_bytes + memory_bytes <= limits.memory_bytes
        )


def check_memory(needed: int, limit: int) -> None:
    if needed > limit:
        raise InputError(
            f"this request needs {needed / 1e6:,.1f} MB at each party, and the limit is {limit / 1e6:,.1f} MB; "
            "send a smaller batch, or ask the operators to raise memory_bytes"
        )


class Activity:
    """Counts the work in progress, so that a party can finish it before it stops."""

    def __init__(self, party: int) -> None:
        self._party = party
        self._changed = threading.Condition()
        self._count = 0
        self._last_ended = -math.inf
        self.draining = False

    @contextmanager
    def working(self) -> Iterator[None]:
        with self._changed:
            if self.draining:
                raise PartyError(f"party {self._party} is shutting down; try again when it is back")
            self._count += 1
        try:
            yield
        finally:
            with self._changed:
                self._count -= 1
                self._last_ended = time.monotonic()
                self._changed.notify_all()

    def drain(self, seconds: float, linger_seconds: float) -> None:
        """Refuse new work, and wait until the rest has been over for a while."""
        with self._changed:
            self.draining = True
            self._changed.wait_for(lambda: not self._count, seconds)
        time.sleep(max(0, self._last_ended + linger_seconds - time.monotonic()))
