"""A two-way gRPC stream of raw frames, from either end. Frames are read in the caller's thread, with no queue."""

import queue
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import grpc

from mpc_runtime import errors
from mpc_runtime.errors import MpcError, PartyError
from mpc_runtime.transport import grpc_options
from mpc_runtime.transport.scope import Scope, on_cancel

_BACKLOG_FRAMES = 4
_CLOSE_SECONDS = 0.2
_MESSAGE_CHARACTERS = 600  # a status travels in a header, where a character can take twelve bytes
_GRPC_PREAMBLE = re.compile(r"^(.*last error: )?([A-Z_]+: )?(ipv[46]:\S+: )?")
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


def silence(peer: str, seconds: float) -> PartyError:
    return PartyError(f"{peer} did not answer within {seconds:g} s; check that it runs and can be reached")


class Stream(ABC):
    """Implements Link. One thread uses a stream at a time, but any thread may cancel it.

    A `windowed` stream's send blocks while the receiver is a window behind. Otherwise a send never blocks, so two
    peers may both send before they read.
    """

    _incoming: Iterator[bytes]

    def __init__(self, peer: str, *, windowed: bool) -> None:
        self.peer = peer
        self.alive = True
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._windowed = windowed
        self._room: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._on_end: Callable[[], object] | None = None
        self._reason: MpcError | None = None
        self._answered = False

    def send(self, frame: bytes) -> None:
        while self._windowed and self.alive and self._outbox.qsize() >= _BACKLOG_FRAMES:
            self._room.get()
        if not self.alive:
            raise self.error()
        self._outbox.put(frame)

    def receive(self) -> bytes:
        try:
            frame = next(self._incoming)
        except (StopIteration, grpc.RpcError):
            raise self.error() from None
        self._answered = True
        return frame

    @abstractmethod
    def cancel(self) -> None:
        """End the stream at once and without blocking. What is unread is lost."""

    def abandon(self, reason: MpcError) -> None:
        self._reason = self._reason or reason
        self.cancel()

    def close(self) -> None:
        self.cancel()

    def error(self) -> MpcError:
        """Why the stream ended."""
        lost = f"the connection to {self.peer} was lost; check that it runs and can be reached"
        return self._reason or LinkLostError(lost)

    @contextmanager
    def unwindowed(self) -> Iterator[None]:
        """For a stretch in which the two ends compute in lock step, which bounds what piles up."""
        windowed, self._windowed = self._windowed, False
        try:
            yield
        finally:
            self._windowed = windowed

    def cancellable(self) -> AbstractContextManager[None]:
        """End the stream if the current scope is cancelled during the block."""
        return on_cancel(self.cancel)

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """End the stream if the block takes longer."""
        with Scope(seconds, silence(self.peer, seconds)), self.cancellable():
            yield

    @contextmanager
    def on_end(self, callback: Callable[[], object]) -> Iterator[None]:
        """Run the callback, which must not block, if the stream ends during the block. It may run twice."""
        previous, self._on_end = self._on_end, callback
        try:
            if not self.alive:
                callback()
            yield
        finally:
            self._on_end = previous

    def _outgoing(self) -> Iterator[bytes]:
        """A thread of gRPC's runs this, and asks for the next frame once flow control has let the last one go."""
        for frame in iter(self._outbox.get, None):
            self._make_room()
            yield frame

    def _make_room(self) -> None:
        if self._room.empty():
            self._room.put(None)

    def _ended(self, _: object = None) -> None:
        self.alive = False
        self._outbox.put(None)
        self._make_room()
        if callback := self._on_end:
            callback()


class AcceptedStream(Stream):
    """The server's end."""

    def __init__(self, frames: Iterator[bytes], context: grpc.ServicerContext, *, windowed: bool) -> None:
        super().__init__("the caller", windowed=windowed)
        self._incoming, self._context = frames, context
        peer: Any = context.auth_context()
        metadata: dict[str, Any] = dict(context.invocation_metadata())
        self.certificate: bytes = peer.get("x509_pem_cert", [b""])[0]
        self.hello: bytes = metadata.get(_HELLO, b"")
        if not context.add_callback(self._ended):
            self._ended()

    def cancel(self) -> None:
        self._context.cancel()
        self._ended()

    def refuse(self, error: MpcError) -> None:
        """End the stream so that the dialer raises this error."""
        self._context.set_code(next(code for kind, code in _STATUS_CODES.items() if isinstance(error, kind)))
        self._context.set_details(printable(str(error)))
        self._context.set_trailing_metadata(((_KIND_TRAILER, type(error).__name__),))
        self._ended()


def stream_handler(serve: Callable[[AcceptedStream], None], *, windowed: bool) -> "grpc.RpcMethodHandler[bytes, bytes]":
    """`serve` gets a thread of its own, since the server's is busy sending. The stream may outlive it."""

    def behaviour(frames: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        stream = AcceptedStream(frames, context, windowed=windowed)
        threading.Thread(target=serve, args=(stream,), name="stream", daemon=True).start()
        return stream._outgoing()

    return grpc.stream_stream_rpc_method_handler(behaviour)


@dataclass(frozen=True)
class Target:
    peer: str
    address: str
    server_name: str
    credentials: grpc.ChannelCredentials
    proxy: str | None = None


class DialedStream(Stream):
    """The client's end, on a connection of its own: no request waits behind another's data or a reconnect timer."""

    def __init__(self, target: Target, method: str, hello: bytes, *, windowed: bool) -> None:
        super().__init__(f"{target.peer} at {target.address}", windowed=windowed)
        options = grpc_options.dialer(target.server_name, target.proxy)
        self._channel = grpc.secure_channel(f"dns:///{target.address}", target.credentials, options)
        start: Any = self._channel.stream_stream(method)
        self._incoming = self._call = start(self._outgoing(), metadata=((_HELLO, hello),))
        self._call.add_done_callback(self._ended)

    def cancel(self) -> None:
        self._call.cancel()
        self._ended()

    def close(self) -> None:
        self.cancel()
        # Closing waits for a write in progress, which a frozen peer can hold up for a minute.
        closing = threading.Thread(target=self._channel.close, name="closing", daemon=True)
        with suppress(RuntimeError):  # no thread starts while the interpreter exits
            closing.start()
            closing.join(_CLOSE_SECONDS)

    def error(self) -> MpcError:
        code, details = self._call.code(), self._call.details() or ""
        for key, kind in self._call.trailing_metadata() or ():
            if key == _KIND_TRAILER:
                return remote_error(kind, details)
        if code is grpc.StatusCode.CANCELLED:
            return super().error()
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED:
            return errors.RefusedError(f"{self.peer} refused a message: {printable(details)}")
        if "CERTIFICATE_VERIFY_FAILED" in details:
            return PartyError(
                f"{self.peer} failed the TLS handshake: its certificate is not the one pinned for it, or has expired; "
                "check the address, and compare the cluster files"
            )
        cause = printable(_GRPC_PREAMBLE.sub("", details))
        if self._answered or "refused" in cause:
            return PartyError(f"{self.peer} is unreachable ({cause}); check that it runs and can be reached")
        return PartyError(
            f"{self.peer} is unreachable or refused the TLS handshake ({cause}); check that it runs, and that its "
            "cluster.toml and this one pin both certificates"
        )
