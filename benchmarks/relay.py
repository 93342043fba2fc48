"""A slow network on loopback: an HTTP CONNECT proxy that delays what it carries, and limits its rate.

It ends each TCP connection, so it models a link's bandwidth and delay, but neither loss nor TCP's slow start.
"""

import asyncio
import io
import selectors
import socket
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import parse_headers
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path

LOOPBACK = "127.0.0.1"
_PIECE_SECONDS = 0.001  # of a wire's time: connections that share it take turns in pieces of this length
_QUEUE_SECONDS = 0.008  # of data may wait for a wire, so that it stays busy while the relay waits for a core
_LARGEST_PIECE = 1 << 18
_ANSWER_SECONDS = 30
_UNLIMITED = 1e11


@dataclass
class _Wire:
    free: float = 0  # when its last byte will have left
    carried: int = 0


@dataclass
class _Shape:
    bytes_per_second: float = _UNLIMITED
    delay: float = 0
    shared: bool = False
    wires: defaultdict[object, _Wire] = field(default_factory=lambda: defaultdict(_Wire))


class _End(asyncio.BufferedProtocol):
    """Takes in one direction of a tunnel. It counts on gRPC's windows to bound what the far end leaves unread."""

    other: "_End"

    def __init__(self, server: "_Server", direction: object) -> None:
        self._server, self._direction, self._loop = server, direction, asyncio.get_running_loop()
        self._buffer = memoryview(bytearray(_LARGEST_PIECE))
        self._in_flight: deque[bytes] = deque()

    def connection_made(self, transport) -> None:
        self.transport = transport

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[: max(1500, int(self._server.shape.bytes_per_second * _PIECE_SECONDS))]

    def buffer_updated(self, nbytes: int) -> None:
        self._carry(bytes(self._buffer[:nbytes]))

    def connection_lost(self, error: Exception | None) -> None:
        self._carry(b"")

    def _carry(self, piece: bytes) -> None:
        shape, now = self._server.shape, self._loop.time()
        wire = shape.wires[None if shape.shared else self._direction]
        wire.free = max(wire.free, now) + len(piece) / shape.bytes_per_second
        wire.carried += len(piece)
        self._in_flight.append(piece)
        self._loop.call_at(wire.free + shape.delay, self._deliver)
        if wire.free - now > _QUEUE_SECONDS:
            self.transport.pause_reading()
            self._loop.call_at(wire.free - _QUEUE_SECONDS, self.transport.resume_reading)

    def _deliver(self) -> None:
        piece, sink = self._in_flight.popleft(), self.other.transport
        if not piece:
            sink.close()
        elif not sink.is_closing():
            sink.write(piece)


class _Server:
    def __init__(self) -> None:
        self.shape = _Shape()

    async def serve(self, control: Connection) -> None:
        loop = asyncio.get_running_loop()
        with socket.create_server((LOOPBACK, 0)) as listener:
            listener.setblocking(False)
            control.send(listener.getsockname()[1])
            loop.add_reader(control, self._reshape, control)
            async with asyncio.TaskGroup() as tasks:
                while True:
                    tasks.create_task(self._tunnel((await loop.sock_accept(listener))[0]))

    def _reshape(self, control: Connection) -> None:
        try:
            before, self.shape = self.shape, _Shape(*control.recv())
        except EOFError:
            raise SystemExit from None
        control.send([wire.carried for wire in before.wires.values()])

    async def _tunnel(self, near: socket.socket) -> None:
        loop, request = asyncio.get_running_loop(), b""
        try:
            while b"\r\n\r\n" not in request and (more := await loop.sock_recv(near, 4096 - len(request))):
                request += more
            lines = io.BytesIO(request)
            host, _, port = lines.readline().split()[1].decode().rpartition(":")
            if host != LOOPBACK:
                raise ValueError(host)
            caller = parse_headers(lines)["Proxy-Authorization"]
            there, back = _End(self, (caller, port)), _End(self, (port, caller))
            there.other, back.other = back, there
            await loop.create_connection(lambda: back, LOOPBACK, int(port))
        except (OSError, ValueError, IndexError, OverflowError):
            near.close()
            return
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await loop.connect_accepted_socket(lambda: there, near)
        there.transport.write(b"HTTP/1.1 200 OK\r\n\r\n")


def _serve(control: Connection) -> None:
    with suppress(OSError):
        Path("/proc/self/timerslack_ns").write_text("1")  # or Linux lets each delay run 50 us over
    # Unlike epoll, select can wait for less than a millisecond.
    asyncio.SelectorEventLoop(selectors.SelectSelector()).run_until_complete(_Server().serve(control))


class Relay:
    def __init__(self, control: Connection) -> None:
        self._control = control
        self._port = self._answer()

    def url(self, caller: str) -> str:
        """The `proxy` setting of one member. Its name tells its links from those of others."""
        return f"http://{caller}:relay@{LOOPBACK}:{self._port}"

    def shape(self, bytes_per_second: float, round_trip_seconds: float, *, shared: bool = False) -> list[int]:
        """Give each direction between each two members this bandwidth; or if `shared`, all of them together.

        Returns the bytes that each wire has carried since the last change.
        """
        self._control.send((bytes_per_second, round_trip_seconds / 2, shared))
        return self._answer()

    def clear(self) -> list[int]:
        return self.shape(_UNLIMITED, 0)

    def _answer(self):
        if not self._control.poll(_ANSWER_SECONDS):
            raise TimeoutError("the relay does not answer")
        return self._control.recv()


@contextmanager
def running_relay() -> Iterator[Relay]:
    """In a process of its own, where it waits for no client's GIL. It starts with no limit and no delay."""
    near, far = get_context("spawn").Pipe()
    process = get_context("spawn").Process(target=_serve, args=(far,), daemon=True)
    process.start()
    far.close()
    try:
        yield Relay(near)
    finally:
        process.kill()
        process.join()
