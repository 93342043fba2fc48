"""Warm streams between parties. The higher number dials and waits; the lower takes a stream when it has work."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from mpc_runtime.errors import MpcError, PartyError
from mpc_runtime.service import wire
from mpc_runtime.service.party import logs
from mpc_runtime.service.party_pb2 import Call, Empty, Failure, Hello, Reply
from mpc_runtime.service.trust.certificates import Certificate
from mpc_runtime.service.trust.cluster import Cluster
from mpc_runtime.service.trust.membership import Membership
from mpc_runtime.transport.heartbeat import BEAT_SECONDS, SILENCE_SECONDS, Heartbeat
from mpc_runtime.transport.scope import wait_until
from mpc_runtime.transport.stream import DialedStream, Stream, silence

_CONNECT_SECONDS = 5
_SPARE_STREAMS = 2
_MAX_STREAMS = 128
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.02, 0.5


@dataclass(frozen=True)
class _Idle:
    stream: Stream
    holder: Certificate


class Pool:
    """The idle streams that parties with higher numbers have opened to this one."""

    def __init__(self, party: int, peers: range) -> None:
        self._party, self.peers = party, peers
        self._changed = threading.Condition()
        self._idle: dict[int, list[_Idle]] = {peer: [] for peer in peers}
        self._open: dict[int, set[Stream]] = {peer: set() for peer in peers}
        self.hellos: dict[int, Hello] = {}

    def heartbeat(self, peer: int) -> Heartbeat:
        def ping() -> None:
            with self.stream(peer, 2 * SILENCE_SECONDS) as stream:
                wire.ask(stream, Call(ping=Empty()))

        return Heartbeat(ping, lambda: list(self._open[peer]))

    def add(self, peer: int, stream: Stream, holder: Certificate, hello: Hello) -> None:
        self.hellos[peer] = hello
        self._open[peer].add(stream)
        self._put(peer, _Idle(stream, holder))

    def connected(self, peer: int) -> bool:
        return any(idle.stream.alive for idle in list(self._idle[peer]))

    def prune(self, cluster: Cluster) -> None:
        """Drop streams that have ended, or whose certificate has."""
        with self._changed:
            for waiting in self._idle.values():
                for idle in waiting:
                    if not (cluster.pins(idle.holder) and idle.holder.in_date):
                        idle.stream.cancel()
                waiting[:] = [idle for idle in waiting if idle.stream.alive]
        for streams in self._open.values():
            streams -= {stream for stream in list(streams) if not stream.alive}

    @contextmanager
    def stream(self, peer: int, seconds: float = _CONNECT_SECONDS) -> Iterator[Stream]:
        """A stream goes back to the pool only after a clean exchange, so no request reads another's leftovers."""
        with self._changed:
            if not wait_until(self._changed, lambda: self.connected(peer), seconds):
                raise PartyError(
                    f"party {peer} is not connected to party {self._party}; check that it runs, that it can reach "
                    f"party {self._party}, and that both cluster files pin both certificates"
                )
            idle = self._idle[peer].pop()
            while not idle.stream.alive and self._idle[peer]:
                idle = self._idle[peer].pop()
        try:
            with idle.stream.cancellable():
                yield idle.stream
        except BaseException:
            idle.stream.cancel()
            raise
        self._put(peer, idle)

    def _put(self, peer: int, idle: _Idle) -> None:
        with self._changed:
            self._idle[peer].append(idle)
            while len(self._idle[peer]) > _MAX_STREAMS:
                self._idle[peer].pop(0).stream.cancel()
            self._changed.notify_all()


class Dialer:
    """Keeps spare streams open to one party with a lower number, and answers the calls that arrive on them."""

    def __init__(
        self,
        membership: Membership,
        peer: int,
        hello: Hello,
        proxy: str | None,
        answer: Callable[[int, Stream, Call], None],
        *,
        windowed: bool,
    ) -> None:
        self._membership, self._peer, self._hello, self._proxy = membership, peer, hello, proxy
        self._answer, self._windowed = answer, windowed
        self._lock = threading.Lock()
        self._streams: set[Stream] = set()
        self._workers = self._spare = 0
        self._stopped = threading.Event()
        self._pinned: set[bytes] = set()
        self._complaint = ""
        self._heard = time.monotonic()

    def start(self) -> None:
        self._count_spare(0)

    def stop(self) -> None:
        self._stopped.set()
        self._hang_up()

    def prune(self, cluster: Cluster) -> None:
        """Dial again if the peer's pings have stopped, or if its certificate may be revoked or expired."""
        if time.monotonic() - self._heard > SILENCE_SECONDS + BEAT_SECONDS:
            self._heard = time.monotonic()
            for stream in self._streams.copy():
                stream.abandon(silence(stream.peer, SILENCE_SECONDS))
        pinned = {each.pem for each in cluster.certificates if each.party == self._peer and each.in_date}
        if self._pinned - pinned:
            self._hang_up()
        self._pinned = pinned

    def _hang_up(self) -> None:
        for stream in self._streams.copy():
            stream.cancel()

    def _count_spare(self, change: int) -> None:
        with self._lock:
            self._spare += change
            while self._spare < _SPARE_STREAMS and self._workers < _MAX_STREAMS and not self._stopped.is_set():
                self._spare += 1
                self._workers += 1
                threading.Thread(target=self._work, name=f"link-{self._peer}", daemon=True).start()

    def _work(self) -> None:
        pause = _FIRST_RETRY_SECONDS
        while not self._stopped.is_set():
            try:
                self._serve_one_stream()
                pause = _FIRST_RETRY_SECONDS
            except MpcError as error:
                if str(error) != self._complaint and not self._stopped.is_set():
                    self._complaint = str(error)
                    logs.warning("cannot connect", peer=self._peer, error=self._complaint)
                pause = min(1.5 * pause, _LONGEST_RETRY_SECONDS)
                self._stopped.wait(pause)
            with self._lock:
                if self._spare > _SPARE_STREAMS:
                    self._spare -= 1
                    self._workers -= 1
                    return

    def _serve_one_stream(self) -> None:
        """Raises if the peer cannot be reached, and returns when a stream that it accepted has ended."""
        target = wire.target(self._membership.view, self._hello.lane, self._peer, self._proxy)
        stream = DialedStream(target, wire.LINK, self._hello.SerializeToString(), windowed=self._windowed)
        try:
            with stream.within(2 * _CONNECT_SECONDS):
                wire.receive(stream, Call)
            self._heard = time.monotonic()
            self._streams.add(stream)
            if self._complaint:
                self._complaint = ""
                logs.info("connected", peer=self._peer)
            with suppress(MpcError):
                while not self._stopped.is_set():
                    self._answer_one(stream, wire.receive(stream, Call))
        finally:
            self._streams.discard(stream)
            stream.close()

    def _answer_one(self, stream: Stream, call: Call) -> None:
        self._heard = time.monotonic()
        if call.HasField("ping"):
            wire.send(stream, Reply())
            return
        self._count_spare(-1)
        try:
            self._answer(self._peer, stream, call)
        except Exception as error:
            _report(stream, logs.public_error(error, self._membership.party or 0))
            with stream.within(wire.STALL_SECONDS):
                while True:  # the caller hangs up once it has read the failure
                    stream.receive()
        finally:
            self._count_spare(+1)


def _report(stream: Stream, error: MpcError) -> None:
    wire.send(stream, Reply(failure=Failure(kind=type(error).__name__, message=str(error))))
