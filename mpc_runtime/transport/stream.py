"""A two-way gRPC stream of raw frames, from either end. Frames are read in the caller's thread, with no queue."""

import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import grpc

from mpc_runtime import errors
from mpc_runtime.errors import MpcError, PartyError
from mpc_runtime.transport import grpc_options
from mpc_runtime.transport.scope import Scope, on_cancel

_BACKLOG_FRAMES = 4
_MESSAGE_CHARACTERS = 600  # a status travels in a header, where a character can take twelve bytes
_HELLO = "hello-bin"
_KIND_TRAILER = "mpc-error"


class LinkLostError(PartyError):
    """A stream ended early. Its other end may only have reacted to a failure elsewhere."""


_ERRORS = {name: kind for name, kind in vars(errors).items() if isinstance(kind, type) and issubclass(kind, MpcError)}
_ERRORS[LinkLostError.__name__] = LinkLostError
_STATUS_CODES = {
    errors.BusyError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.QuotaError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.RefusedError: grpc.StatusCode.PERMISSION_DENIED,
    errors.DeadlineError: grpc.StatusCode.DEADLINE_EXCEEDED,
    errors.InputError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.PartyError: grpc.StatusCode.ABORTED,
    errors.MpcError: grpc.StatusCode.FAILED_PRECONDITION,
}


def printable(text: str) -> str:
    """Another machine's words, made safe for a terminal or a log."""
    return "".join(character if character.isprintable() else " " for character in text[:_MESSAGE_CHARACTERS])


def remote_error(kind: str, message: str) -> MpcError:
    return _ERRORS.get(kind, MpcError)(printable(message))


class Stream(ABC):
    """Implements Link. One thread uses a stream at a time, but any thread may cancel it."""

    def __init__(self, peer: str) -> None:
        self.peer = peer
        self.alive = True
        self._on_end: Callable[[], object] | None = None

    @abstractmethod
    def send(self, frame: bytes) -> None: ...

    @abstractmethod
    def receive(self) -> bytes: ...

    @abstractmethod
    def cancel(self) -> None:
        """End the stream at once and without blocking. What is unread is lost."""

    def close(self) -> None:
        self.cancel()

    def error(self) -> MpcError:
        """Why the stream ended."""
        return LinkLostError(f"the connection to {self.peer} was lost; check that it runs and can be reached")

    def cancellable(self) -> AbstractContextManager[None]:
        """End the stream if the current scope is cancelled during the block."""
        return on_cancel(self.cancel)

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """End the stream if the block takes longer."""
        silence = PartyError(f"{self.peer} did not answer within {seconds:g} s; check that it runs and can be reached")
        with Scope(seconds, silence), self.cancellable():
            yield

    @contextmanager
    def on_end(self, callback: Callable[[], object]) -> Iterator[None]:
        """Run the callback, which must not block, if the stream ends during the block."""
        previous, self._on_end = self._on_end, callback
        try:
            if not self.alive:
                callback()
            yield
        finally:
            self._on_end = previous

    def _ended(self, _: object = None) -> None:
        self.alive = False
        if callback := self._on_end:
            callback()


class AcceptedStream(Stream):
    """The server's end. A send returns once gRPC has taken the frame, which a dialer's wide window always lets it."""

    def __init__(self, frames: Iterator[bytes], context: grpc.ServicerContext, send: Callable[[Any], None]) -> None:
        super().__init__("the caller")
        self._context, self._frames, self._send = context, frames, send
        peer: Any = context.auth_context()
        self.certificate: bytes = peer.get("x509_pem_cert", [b""])[0]
        metadata: dict[str, Any] = dict(context.invocation_metadata())
        self.hello: bytes = metadata.get(_HELLO, b"")
        self.alive = context.add_callback(self._ended)

    def send(self, frame: bytes) -> None:
        if not self.alive:
            raise self.error()
        self._send(frame)

    def receive(self) -> bytes:
        try:
            return next(self._frames)
        except (StopIteration, grpc.RpcError):
            raise self.error() from None

    def cancel(self) -> None:
        self.alive = False
        self._context.cancel()

    def refuse(self, error: MpcError) -> None:
        """End the stream so that the dialer raises this error."""
        self._context.set_code(next(code for kind, code in _STATUS_CODES.items() if isinstance(error, kind)))
        self._context.set_details(printable(str(error)))
        self._context.set_trailing_metadata(((_KIND_TRAILER, type(error).__name__),))
        self._send(None)


def stream_handler(serve: Callable[[AcceptedStream], None]) -> "grpc.RpcMethodHandler[bytes, bytes]":
    """The stream outlives `serve`, and holds no server thread after it returns."""

    def behaviour(frames: Iterator[bytes], context: grpc.ServicerContext, send: Callable[[Any], None]) -> None:
        serve(AcceptedStream(frames, context, send))

    # gRPC's own health service asks for a send function in this way.
    behaviour.experimental_non_blocking = True  # type: ignore[attr-defined]
    return grpc.stream_stream_rpc_method_handler(behaviour)


@dataclass(frozen=True)
class Target:
    peer: str
    address: str
    server_name: str
    credentials: grpc.ChannelCredentials
    proxy: str | None = None


class DialedStream(Stream):
    """The client's end, on a connection of its own: no request waits behind another's data, or for a reconnect timer.

    A `windowed` stream's send blocks while the receiver is a window behind. Otherwise a send never blocks.
    """

    def __init__(self, target: Target, method: str, hello: bytes, *, windowed: bool) -> None:
        super().__init__(f"{target.peer} at {target.address}")
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(_BACKLOG_FRAMES) if windowed else None
        self._answered = False
        options = grpc_options.dialer(target.server_name, target.proxy)
        self._channel = grpc.secure_channel(f"dns:///{target.address}", target.credentials, options)
        start: Any = self._channel.stream_stream(method)
        self._call = start(self._frames(), metadata=((_HELLO, hello),))
        self._call.add_done_callback(self._ended)

    def send(self, frame: bytes) -> None:
        if self._room and self.alive:
            self._room.acquire()
        if not self.alive:
            raise self.error()
        self._outbox.put(frame)

    def receive(self) -> bytes:
        try:
            frame = next(self._call)
        except (StopIteration, grpc.RpcError):
            raise self.error() from None
        self._answered = True
        return frame

    def cancel(self) -> None:
        self._call.cancel()
        self._stop_sending()

    def close(self) -> None:
        self.cancel()
        self._channel.close()

    def error(self) -> MpcError:
        code, details = self._call.code(), self._call.details() or ""
        for key, kind in self._call.trailing_metadata() or ():
            if key == _KIND_TRAILER:
                return remote_error(kind, details)
        if code is grpc.StatusCode.CANCELLED:
            return super().error()
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED:
            return errors.RefusedError(f"{self.peer} refused a message: {printable(details)}")
        cause = printable(details.rpartition("last error: ")[2])
        if self._answered or "refused" in cause:
            return PartyError(f"{self.peer} is unreachable ({cause}); check that it runs and can be reached")
        return PartyError(
            f"{self.peer} is unreachable or refused the TLS handshake ({cause}); check that it runs, and that its "
            "cluster.toml and this one pin both certificates"
        )

    def _frames(self) -> Iterator[bytes]:
        for frame in iter(self._outbox.get, None):
            yield frame
            if self._room:
                self._room.release()

    def _stop_sending(self) -> None:
        self.alive = False
        self._outbox.put(None)
        if self._room:
            self._room.release()

    def _ended(self, _: object = None) -> None:
        self._stop_sending()
        super()._ended()
