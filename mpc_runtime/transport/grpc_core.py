"""Calls of gRPC's core, through the Cython layer on which grpcio's public API is built.

That API hands each message through two more threads, which more than doubles the cost of a round. The layer is
private, so this file alone touches it, and pyproject.toml allows only the releases of grpcio that pass the tests.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined]

from mpc_runtime.transport.grpc_options import Options

_NO_FLAGS = 0
_CODES = {code.value[0]: code for code in grpc.StatusCode}


class Step(IntEnum):
    """What a call can be asked to do. It takes each step again only after `next_step` has returned it."""

    OPEN = auto()
    SEND = auto()
    RECEIVE = auto()
    NOTHING = auto()  # finishes at once, behind the steps that have finished already
    END = auto()


@dataclass(frozen=True)
class Status:
    code: grpc.StatusCode
    details: str = ""
    trailers: Mapping[str, str] = field(default_factory=dict)


class Call(ABC):
    """A two-way stream of messages, on which OPEN and END are under way from the start. Only `next_step` blocks."""

    def __init__(self) -> None:
        self.under_way = {Step.OPEN, Step.END}  # whoever calls `next_step` removes the step

    def send(self, message: bytes) -> None:
        self._start(Step.SEND, cygrpc.SendMessageOperation(message, _NO_FLAGS))

    def finish(self, status: Status) -> None:
        """A server's last SEND."""
        trailers, code, details = tuple(status.trailers.items()), status.code.value[0], status.details.encode()
        self._start(Step.SEND, cygrpc.SendStatusFromServerOperation(trailers, code, details, _NO_FLAGS))

    def receive(self) -> None:
        self._start(Step.RECEIVE, cygrpc.ReceiveMessageOperation(_NO_FLAGS))

    def exchange(self, message: bytes) -> None:
        """A RECEIVE that also sends. No SEND may be under way meanwhile."""
        sending = cygrpc.SendMessageOperation(message, _NO_FLAGS)
        self._start(Step.RECEIVE, cygrpc.ReceiveMessageOperation(_NO_FLAGS), sending)

    def do_nothing(self) -> None:
        self._start(Step.NOTHING)

    def next_step(self) -> tuple[Step, bytes | Status | None]:
        """Wait for a step to finish. RECEIVE brings a message unless there are no more, and a dialer's END a status."""
        while (event := self._next_event()).tag is None:  # with GRPC_ENABLE_FORK_SUPPORT, a wait lasts only a second
            pass
        if event.tag is Step.RECEIVE:
            return event.tag, event.batch_operations[0].message()
        if event.tag is Step.END and isinstance(
            end := event.batch_operations[0], cygrpc.ReceiveStatusOnClientOperation
        ):
            code = _CODES.get(end.code(), grpc.StatusCode.UNKNOWN)
            return event.tag, Status(code, end.details() or "", dict(end.trailing_metadata() or ()))
        return event.tag, None

    @abstractmethod
    def cancel(self) -> None:
        """Every step under way finishes, though a SEND to a frozen peer may take a minute."""

    @abstractmethod
    def release(self) -> None:
        """Once no step is under way."""

    def _start(self, step: Step, *operations: Any) -> None:
        if self._operate(operations, step):
            self.under_way.add(step)

    @abstractmethod
    def _operate(self, operations: tuple[Any, ...], step: Step) -> bool:
        """False if the call is over."""

    @abstractmethod
    def _next_event(self) -> Any: ...


class DialedCall(Call):
    """On a connection of its own."""

    def __init__(
        self, address: str, credentials: Any, options: Options, method: str, metadata: Mapping[str, bytes]
    ) -> None:
        super().__init__()
        self._channel = cygrpc.Channel(f"dns:///{address}".encode(), tuple(options), credentials._credentials)
        headers = tuple(metadata.items())
        opening = cygrpc.SendInitialMetadataOperation(headers, _NO_FLAGS), cygrpc.ReceiveInitialMetadataOperation(0)
        steps = (opening, Step.OPEN), ((cygrpc.ReceiveStatusOnClientOperation(_NO_FLAGS),), Step.END)
        self._call = self._channel.integrated_call(_NO_FLAGS, method.encode(), None, None, headers, None, steps)

    def cancel(self) -> None:
        self._call.cancel(cygrpc.StatusCode.cancelled, "cancelled")

    def release(self) -> None:
        self._channel.close(cygrpc.StatusCode.cancelled, "closed")

    def _operate(self, operations: tuple[Any, ...], step: Step) -> bool:
        return self._call.operate(operations, step)

    def _next_event(self) -> Any:
        return self._channel.next_call_event()


class AcceptedCall(Call):
    def __init__(self, arrival: Any, queue: Any) -> None:
        super().__init__()
        self._call, self._queue = arrival.call, queue
        self.method: str = arrival.call_details.method.decode(errors="replace")
        self.metadata: dict[str, Any] = dict(arrival.invocation_metadata)
        self.certificate: bytes = cygrpc.auth_context(self._call).get(b"x509_pem_cert", [b""])[0]
        self._start(Step.OPEN, cygrpc.SendInitialMetadataOperation(None, _NO_FLAGS))
        self._start(Step.END, cygrpc.ReceiveCloseOnServerOperation(_NO_FLAGS))

    def cancel(self) -> None:
        if call := self._call:
            call.cancel()

    def release(self) -> None:
        self._call = self._queue = None  # a server cannot stop while one of its calls is referred to

    def _operate(self, operations: tuple[Any, ...], step: Step) -> bool:
        return self._call.start_server_batch(operations, step) == cygrpc.CallError.ok

    def _next_event(self) -> Any:
        return self._queue.poll()


class Listener:
    """Passes each call to `accept`, which must not block. A call has its own queue of events, to wait on alone."""

    def __init__(
        self, address: str, credentials: Any, options: Options, accept: Callable[[AcceptedCall], None]
    ) -> None:
        self._server, self._queue = cygrpc.Server(tuple(options), False), cygrpc.CompletionQueue()
        self._server.register_completion_queue(self._queue)
        self.port: int = self._server.add_http2_port(address.encode(), credentials._credentials)
        if not self.port:
            raise OSError(f"cannot listen on {address}")
        self._server.start()
        self._lock, self._stopping = threading.Lock(), False
        self._thread = threading.Thread(target=self._listen, args=(accept,), name="listener", daemon=True)
        self._thread.start()

    def stop(self, seconds: float) -> None:
        """Cancel every call, and wait so long for them to be released."""
        with self._lock:
            self._stopping = True
            self._server.shutdown(self._queue, Step.END)
            self._server.cancel_all_calls()
        self._thread.join(seconds)

    def _listen(self, accept: Callable[[AcceptedCall], None]) -> None:
        awaited, stopped = None, False
        while awaited or not stopped:
            with self._lock:
                if not (awaited or self._stopping):
                    awaited = cygrpc.CompletionQueue()
                    self._server.request_call(awaited, self._queue, Step.OPEN)
            event = self._queue.poll()
            if event.tag is Step.END:
                stopped = True
            else:
                if event.success:
                    accept(AcceptedCall(event, awaited))
                awaited = None
            del event
