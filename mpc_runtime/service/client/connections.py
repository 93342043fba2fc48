"""A member's warm streams to the evaluators, and its choice among lanes."""

import os
import random
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from typing import NamedTuple, TypeVar

from mpc_runtime.errors import BusyError, DeadlineError, InputError, MaterialError, MpcError, PartyError, QuotaError
from mpc_runtime.model.plan import Request
from mpc_runtime.service import wire
from mpc_runtime.service.formats.arrays import Body
from mpc_runtime.service.formats.headers import ModelCard
from mpc_runtime.service.party.settings import check_proxy
from mpc_runtime.service.party_pb2 import Call, Empty, Hello, Reply
from mpc_runtime.service.trust.membership import Membership, View
from mpc_runtime.transport.heartbeat import Heartbeat
from mpc_runtime.transport.scope import Scope
from mpc_runtime.transport.stream import DialedStream, Stream

ANSWER_SECONDS = 660  # for a live party, which may be loading a model; a dead one is noticed within seconds
_REUSE_SECONDS = 30  # parties close a session after twice as long
_SHUN_SECONDS = 10
_T = TypeVar("_T")
# Has a dealer make material for a request that is about to be sent, given its lane, model and id.
Supply = Callable[[int, ModelCard, str, Request], None]


class _Idle(NamedTuple):
    stream: Stream
    view: View
    since: float


class Connections:
    def __init__(self, membership: Membership, proxy: str | None, ready: Callable[[], None] | None) -> None:
        check_proxy(proxy)
        self.membership, self._proxy, self._ready = membership, proxy, ready
        self._lock = threading.Lock()
        self._idle: defaultdict[tuple[int, int], list[_Idle]] = defaultdict(list)
        self._busy: defaultdict[tuple[int, int], set[Stream]] = defaultdict(set)
        self._heartbeats: dict[tuple[int, int], Heartbeat] = {}
        self._in_flight: Counter[int] = Counter()
        self._shunned: dict[int, float] = {}
        self._closed = False
        self.supply: Supply | None = None
        self._pid = os.getpid()

    @property
    def lanes(self) -> range:
        return range(len(self.membership.cluster.lanes))

    def session(self, lane: int, party: int) -> AbstractContextManager[Stream]:
        """A stream that is kept for reuse if the block succeeds. Otherwise it is closed, which cancels its call."""
        if self._closed:
            raise InputError("this connection is closed; connect again, or stay inside the `with` block")
        if os.getpid() != self._pid:
            raise InputError("a connection does not survive a fork; start the process with spawn, and connect there")
        if self._ready:
            self._ready()
        return self._session(lane, party)

    @contextmanager
    def _session(self, lane: int, party: int) -> Iterator[Stream]:
        view = self.membership.view
        stream = self._reuse(lane, party, view) or self._dial(lane, party, view)
        with self._lock:
            self._busy[lane, party].add(stream)
            heartbeat = self._heartbeats.get((lane, party)) or self._add_heartbeat(lane, party)
        try:
            with stream.cancellable(), heartbeat.beating():
                yield stream
        except BaseException:
            stream.close()
            raise
        finally:
            self._busy[lane, party].discard(stream)
        with self._lock:
            self._idle[lane, party].append(_Idle(stream, view, time.monotonic()))
        if self._closed:
            self.close()

    def ask(self, lane: int, party: int, call: Call, body: Body | None = None) -> Reply:
        with self.session(lane, party) as stream:
            wire.send(stream, call, body)
            with stream.within(ANSWER_SECONDS):
                return wire.receive(stream, Reply)

    def stock_up(self, lane: int, card: ModelCard, request_id: str, request: Request) -> float:
        """Returns the seconds that dealing took, which are not the request's."""
        began = time.perf_counter()
        if self.supply:
            self.supply(lane, card, request_id, request)
        return time.perf_counter() - began

    def on_any_lane(self, attempt: Callable[[int], _T]) -> _T:
        """Try the least busy lane first, and go on to the next if it is down, full, or out of rows or material."""
        untried, errors = set(self.lanes), list[MpcError]()
        while untried:
            with self._lock:
                now = time.monotonic()
                lane = min(untried, key=lambda n: (self._shunned.get(n, 0) > now, self._in_flight[n], random.random()))
                self._in_flight[lane] += 1
            untried.remove(lane)
            try:
                return attempt(lane)
            except (PartyError, BusyError, QuotaError, MaterialError) as error:
                if isinstance(error, PartyError):
                    self._shunned[lane] = time.monotonic() + _SHUN_SECONDS
                errors.append(error if len(self.lanes) == 1 else type(error)(f"lane {lane}: {error}"))
            finally:
                with self._lock:
                    self._in_flight[lane] -= 1
        if len(errors) == 1:
            raise errors[0]
        raise type(errors[0])("no lane could do this. " + ". ".join(map(str, errors[:4])))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, defaultdict(list)
        for waiting in idle.values():
            for each in waiting:
                each.stream.close()

    def _add_heartbeat(self, lane: int, party: int) -> Heartbeat:
        def ping() -> None:
            with self._session(lane, party) as stream:
                wire.ask(stream, Call(ping=Empty()))

        def streams() -> list[Stream]:
            with self._lock:
                return [*self._busy[lane, party].copy(), *(each.stream for each in self._idle[lane, party])]

        self._heartbeats[lane, party] = Heartbeat(ping, streams)
        return self._heartbeats[lane, party]

    def _reuse(self, lane: int, party: int, view: View) -> Stream | None:
        oldest, usable, spent = time.monotonic() - _REUSE_SECONDS, list[_Idle](), list[_Idle]()
        with self._lock:
            for each in self._idle[lane, party]:
                (usable if each.stream.alive and each.view is view and each.since > oldest else spent).append(each)
            stream = usable.pop().stream if usable else None
            self._idle[lane, party] = usable
        for each in spent:
            each.stream.close()
        return stream

    def _dial(self, lane: int, party: int, view: View) -> Stream:
        hello = Hello(wire_version=wire.WIRE_VERSION, cluster=view.cluster.id, lane=lane).SerializeToString()
        return DialedStream(wire.target(view, lane, party, self._proxy), wire.SESSION, hello, windowed=True)


def in_parallel(tasks: list[Callable[[], _T]]) -> list[_T]:
    """Run the tasks in threads. The first to fail cancels the others, and its error is raised."""
    with Scope() as scope, ThreadPoolExecutor(len(tasks) or 1) as pool:
        futures = [pool.submit(copy_context().run, task) for task in tasks]
        try:
            for future in as_completed(futures):
                future.result()
        except BaseException as error:
            scope.cancel(error if isinstance(error, MpcError) else None)
            raise
    return [future.result() for future in futures]


def time_limit(timeout: float | None) -> Scope:
    if timeout is not None and not timeout > 0:
        raise InputError(f"a timeout of {timeout} s leaves no time; give a positive number, or None")
    return Scope(timeout, DeadlineError(f"the request did not finish within {timeout or 0:g} s; allow it more time"))
