"""A channel that records what each layer of a request costs its party."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from mpc_runtime.transport.channel import Channel, Link

SET_UP, OUTPUT, REMAINDER = -1, -2, -3  # layers that are no node of the plan
MAX_SPANS = 1 << 14  # so that two parties' spans fit one frame. The last then holds all that remains


class Span(NamedTuple):
    """A stretch of a party's run. Each begins where the one before it ends."""

    layer: int
    nanoseconds: int
    waiting_nanoseconds: int
    bytes_sent: int
    rounds: int


@contextmanager
def marking(channel: Channel) -> Iterator[Callable[[int, object], None] | None]:
    """Around one run of a plan. Gives its observer, or None if no profile is taken."""
    if (mark := channel.mark) is None:
        yield None
        return
    mark(SET_UP)
    yield lambda index, _: mark(index)
    mark(OUTPUT)


class ProfiledChannel(Channel):
    def __init__(self, links: Mapping[int, Link]) -> None:
        super().__init__({peer: _TimedLink(link, self) for peer, link in links.items()})
        self.spans: list[Span] = []
        self.waited = 0
        self.mark = self.end_span
        self._before = self._totals()

    def connect(self, peer: int, link: Link) -> None:
        super().connect(peer, _TimedLink(link, self))

    def _totals(self) -> tuple[int, ...]:
        return time.perf_counter_ns(), self.waited, self.bytes_sent, self.rounds

    def end_span(self, layer: int) -> None:
        totals = self._totals()
        costs = [now - before for now, before in zip(totals, self._before, strict=True)]
        if len(self.spans) == MAX_SPANS:
            layer = REMAINDER
        if layer == REMAINDER or (self.spans and self.spans[-1].layer == layer):
            costs = [a + b for a, b in zip(costs, self.spans.pop()[1:], strict=True)]
        self.spans.append(Span(layer, *costs))
        self._before = totals


class _TimedLink:
    def __init__(self, link: Link, channel: ProfiledChannel) -> None:
        self._link, self._channel = link, channel

    def send(self, frame: bytes) -> None:
        began = time.perf_counter_ns()
        self._link.send(frame)
        self._channel.waited += time.perf_counter_ns() - began

    def receive(self) -> bytes:
        began = time.perf_counter_ns()
        frame = self._link.receive()
        self._channel.waited += time.perf_counter_ns() - began
        return frame
