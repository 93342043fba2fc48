"""A two-way gRPC stream of raw frames, from either end."""

import math
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import grpc

from mpc_runtime import errors
from mpc_runtime.errors import MpcError, PartyError
from mpc_runtime.transport import grpc_options
from mpc_runtime.transport.grpc_core import AcceptedCall, Call, DialedCall, Listener, Status
from mpc_runtime.transport.pump import Pump
from mpc_runtime.transport.scope import Scope, on_cancel

_BACKLOG_BYTES = 4 << 20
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


class Stream:
    """Implements Link. One thread uses a stream at a time, but any thread may cancel it.

    A `windowed` stream's send blocks while the receiver is a window behind. Otherwise a send never blocks, so two
    peers may both send before they read.
    """

    def __init__(self, peer: str, call: Call, *, windowed: bool) -> None:
        self.peer = peer
        self._windowed = windowed
        self._on_end: Callable[[], object] | None = None
        self._reason: MpcError | None = None
        self._answered = False
        self._pump = Pump(call, self._ended)

    @property
    def alive(self) -> bool:
        return self._pump.alive

    def send(self, frame: bytes) -> None:
        if not self._pump.send(frame, _BACKLOG_BYTES if self._windowed else math.inf):
            raise self.error()

    def receive(self) -> bytes:
        return self._received(self._pump.receive())

    def exchange(self, frame: bytes) -> bytes:
        """`send` and then `receive`, at less cost. It also waits until the peer's window has taken the frame."""
        return self._received(self._pump.receive(frame))

    def _received(self, frame: bytes | None) -> bytes:
        if frame is None:
            raise self.error()
        self._answered = True
        return frame

    def cancel(self) -> None:
        """End the stream at once and without blocking. What is unread is lost."""
        self._pump.cancel()
        self._ended()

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

    def _ended(self) -> None:
        if callback := self._on_end:
            callback()


class AcceptedStream(Stream):
    """The server's end."""

    def __init__(self, call: AcceptedCall, *, windowed: bool) -> None:
        super().__init__("the caller", call, windowed=windowed)
        self.certificate = call.certificate
        self.hello: bytes = call.metadata.get(_HELLO, b"")

    def finish(self, status: Status) -> None:
        """End the stream, after what has been sent."""
        self._pump.finish(status)
        self._ended()

    def refuse(self, error: MpcError) -> None:
        """End the stream so that the dialer raises this error."""
        code = next(code for kind, code in _STATUS_CODES.items() if isinstance(error, kind))
        self.finish(Status(code, printable(str(error)), {_KIND_TRAILER: type(error).__name__}))


class Method(NamedTuple):
    serve: Callable[[AcceptedStream], None]  # in a thread of its own. The stream may outlive it
    windowed: bool = False


def listen(address: str, credentials: grpc.ServerCredentials, methods: Mapping[str, Method]) -> Listener:
    unknown = Method(lambda stream: stream.finish(Status(grpc.StatusCode.UNIMPLEMENTED, "there is no such method")))

    def accept(call: AcceptedCall) -> None:
        serve, windowed = methods.get(call.method, unknown)
        try:
            stream = AcceptedStream(call, windowed=windowed)
            threading.Thread(target=serve, args=(stream,), name="stream", daemon=True).start()
        except RuntimeError:  # no thread is to be had now, but the listener must go on
            call.cancel()

    return Listener(address, credentials, grpc_options.SERVER, accept)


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
        options = grpc_options.dialer(target.server_name, target.proxy)
        call = DialedCall(target.address, target.credentials, options, method, {_HELLO: hello})
        super().__init__(f"{target.peer} at {target.address}", call, windowed=windowed)

    def close(self) -> None:
        self.cancel()
        self._pump.join(_CLOSE_SECONDS)

    def error(self) -> MpcError:
        status = self._pump.status() or Status(grpc.StatusCode.CANCELLED)
        code, details = status.code, status.details
        if kind := status.trailers.get(_KIND_TRAILER):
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
            "cluster.toml and this one pin both certificates. A revoked certificate looks like this"
        )
