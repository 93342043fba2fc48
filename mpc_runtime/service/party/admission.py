"""Which requests run now. Only party 0 decides, so no two parties ever wait for each other's room."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TypeVar, cast

from mpc_runtime.errors import BusyError, InputError, PartyError
from mpc_runtime.transport.scope import wait_until

# Two small runs would compete for the interpreter, each paying for all its rounds. On a slow link they overlap instead.
_PATIENCE_SECONDS = 0.25


@dataclass(frozen=True)
class Limits:
    memory_bytes: int
    running: int


@dataclass(eq=False)
class Ticket:
    """A place in the queue."""

    memory_bytes: int
    kind: Hashable = None  # the same for small requests that might run as one
    patient: bool = False  # it may be kept waiting for company

    def suits(self, batch: Sequence["Ticket"]) -> bool:
        """Whether it can run as one with the tickets of `batch`, which are of its own class and kind."""
        return False


_T = TypeVar("_T", bound=Ticket)


class Admission:
    """First come, first served, within predicted memory. A small request may wait for a run of its kind to end."""

    def __init__(self, limits: Callable[[], Limits], max_queued: int) -> None:
        self._limits, self._max_queued = limits, max_queued
        self._changed = threading.Condition()
        self._queue: deque[Ticket] = deque()
        self._running = Counter[Hashable]()  # by kind
        self.reserved_bytes = 0

    @property
    def queued(self) -> int:
        return len(self._queue)

    @property
    def memory_bytes(self) -> int:
        return self._limits().memory_bytes

    def would_wait(self, memory_bytes: int, kind: Hashable = None) -> bool:
        with self._changed:
            return bool(self._queue) or not self._fits(memory_bytes) or self._crowded(kind)

    def check(self, memory_bytes: int) -> None:
        """Refuse now what would be refused on joining the queue."""
        check_memory(memory_bytes, self.memory_bytes)
        if len(self._queue) >= self._max_queued and self.would_wait(memory_bytes):
            raise BusyError(f"party 0 has {len(self._queue)} requests waiting; try again later, or add a lane")

    def admitted(self, memory_bytes: int, kind: Hashable = None) -> AbstractContextManager[object]:
        return self.admitted_together(Ticket(memory_bytes, kind))

    def readmitted(self, memory_bytes: int) -> AbstractContextManager[object]:
        """For a request that has waited its turn, and was then left out of a batch."""
        return self.admitted_together(Ticket(memory_bytes), again=True)

    @contextmanager
    def admitted_together(self, ticket: _T, again: bool = False) -> Iterator[list[_T]]:
        """The ticket, and the waiting ones that suit it. No ticket at all if another took this one along."""
        with self._changed:
            if not again:
                self.check(ticket.memory_bytes)
            self._queue.insert(0 if again else len(self._queue), ticket)
            batch = self._wait_for_turn(ticket)
            reserved = sum(each.memory_bytes for each in batch)
            self._running += Counter({ticket.kind: 1} if batch else {})
            self.reserved_bytes += reserved
        try:
            yield batch
        finally:
            if batch:
                with self._changed:
                    self._running -= Counter([ticket.kind])
                    self.reserved_bytes -= reserved
                    self._changed.notify_all()

    def _wait_for_turn(self, ticket: _T) -> list[_T]:
        queue, batch = self._queue, [ticket]

        def is_due() -> bool:
            first = next((each for each in queue if not (each.patient and self._crowded(each.kind))), None)
            return ticket not in queue or (first is ticket and self._fits(ticket.memory_bytes))

        try:
            if not wait_until(self._changed, is_due, _PATIENCE_SECONDS):
                ticket.patient = False
                wait_until(self._changed, is_due)
            if ticket not in queue:
                return []
            check_memory(ticket.memory_bytes, self.memory_bytes)  # a smaller peer may have joined meanwhile
            room = self.memory_bytes - self.reserved_bytes - ticket.memory_bytes
            for other in queue:
                alike = other is not ticket and type(other) is type(ticket) and other.kind == ticket.kind
                if alike and other.memory_bytes <= room and other.suits(batch):
                    batch.append(cast(_T, other))
                    room -= other.memory_bytes
            return batch
        finally:
            if ticket in queue:
                for each in batch:
                    queue.remove(each)
                self._changed.notify_all()

    def _crowded(self, kind: Hashable) -> bool:
        """Never once the queue is half full, so that waiting for company gets no request refused."""
        return kind is not None and kind in self._running and 2 * len(self._queue) < self._max_queued

    def _fits(self, memory_bytes: int) -> bool:
        limits = self._limits()
        return not self._running or (
            self._running.total() < limits.running and self.reserved_bytes + memory_bytes <= limits.memory_bytes
        )


def check_memory(needed: int, limit: int) -> None:
    if needed > limit:
        raise InputError(
            f"this request needs {needed / 1e6:,.1f} MB at each party, and the limit is {limit / 1e6:,.1f} MB; "
            "send a smaller batch, or ask the operators to raise memory_bytes"
        )


class RateLimit:
    """A token bucket for each member, which holds one second's worth."""

    def __init__(self, party: int, per_second: int) -> None:
        self._party, self._per_second = party, per_second
        self._lock = threading.Lock()
        self._full_at: dict[str, float] = {}

    def count(self, member: str) -> None:
        with self._lock:
            now = time.monotonic()
            owed = max(0.0, self._full_at.get(member, now) - now) + 1 / self._per_second
            if owed > 1:
                raise BusyError(
                    f"party {self._party} allows {member} {self._per_second:,} requests a second; send fewer, larger "
                    "batches, or ask its operator to raise requests_per_second"
                )
            self._full_at[member] = now + owed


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

    @property
    def idle_seconds(self) -> float:
        return 0 if self._count else time.monotonic() - self._last_ended

    def drain(self, seconds: float, linger_seconds: float) -> None:
        """Refuse new work, and wait until the rest has been over for a while."""
        with self._changed:
            self.draining = True
            self._changed.wait_for(lambda: not self._count, seconds)
        time.sleep(max(0, self._last_ended + linger_seconds - time.monotonic()))
