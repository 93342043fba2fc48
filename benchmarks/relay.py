"""A slow network on loopback: an HTTP CONNECT proxy that delays what it carries, and limits its rate.

It ends each TCP connection, so it models a link's bandwidth and delay, but neither loss nor TCP's slow start.
"""

import queue
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import parse_headers
from multiprocessing import get_context
from multiprocessing.connection import Connection

LOOPBACK = "127.0.0.1"
_PIECE_SECONDS = 0.002  # of the wire's time: connections that share it take turns in pieces of this length
_QUEUED_PIECES = 4  # waiting for the wire, so that it stays busy while a thread oversleeps
_PIECES_IN_FLIGHT = 4096
_ANSWER_SECONDS = 30
_UNLIMITED = 1e11


class _Wire:
    """Carries one piece at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free = 0.0
        self.carried = 0

    def reserve(self, size: int, bytes_per_second: float) -> float:
        """When the piece's last byte will have left."""
        with self._lock:
            self.carried += size
            self._free = max(self._free, time.monotonic()) + size / bytes_per_second
            return self._free


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), _Tunnel)
        self.wires: dict[object, _Wire] = {}
        self.bytes_per_second, self.delay, self.shared = _UNLIMITED, 0.0, False

    def wire(self, direction: object) -> _Wire:
        return self.wires.setdefault(None if self.shared else direction, _Wire())


class _Tunnel(socketserver.StreamRequestHandler):
    server: _Server
    rbufsize = 0
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError, ValueError):
            _, target, _ = self.rfile.readline(200).decode().split()
            caller = parse_headers(self.rfile)["Proxy-Authorization"]
            host, _, port = target.rpartition(":")
            if host != LOOPBACK:
                self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
                return
            with socket.create_connection((LOOPBACK, int(port))) as far:
                far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                back = threading.Thread(target=self._carry, args=(far, self.connection, (port, caller)), daemon=True)
                back.start()
                self._carry(self.connection, far, (caller, port))
                back.join()

    def _carry(self, source: socket.socket, sink: socket.socket, direction: object) -> None:
        server, in_flight = self.server, queue.Queue[tuple[float, bytes]](_PIECES_IN_FLIGHT)
        delivery = threading.Thread(target=_deliver, args=(in_flight, sink), daemon=True)
        delivery.start()
        with suppress(OSError):
            while source.recv(1, socket.MSG_PEEK):  # the rate may change while a connection is idle
                piece = source.recv(min(1 << 18, max(1500, int(server.bytes_per_second * _PIECE_SECONDS))))
                left = server.wire(direction).reserve(len(piece), server.bytes_per_second)
                in_flight.put((left + server.delay, piece))
                _sleep_until(left - _QUEUED_PIECES * _PIECE_SECONDS)
        in_flight.put((0, b""))
        delivery.join()


def _deliver(in_flight: queue.Queue[tuple[float, bytes]], sink: socket.socket) -> None:
    piece = None
    while piece != b"":
        arrival, piece = in_flight.get()
        _sleep_until(arrival)
        with suppress(OSError):
            sink.sendall(piece) if piece else sink.shutdown(socket.SHUT_RDWR)


def _sleep_until(moment: float) -> None:
    if (seconds := moment - time.monotonic()) > 0:
        time.sleep(seconds)


def _serve(control: Connection) -> None:
    server = _Server()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    control.send(server.server_address[1])
    with suppress(EOFError):
        while True:
            server.bytes_per_second, server.delay, server.shared = control.recv()
            wires, server.wires = server.wires, {}
            control.send([wire.carried for wire in list(wires.values())])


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
