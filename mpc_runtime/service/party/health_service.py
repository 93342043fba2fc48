"""grpc.health.v1 on an evaluator's port."""

import threading
from collections.abc import Callable

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from mpc_runtime.errors import MpcError
from mpc_runtime.service import wire
from mpc_runtime.transport.grpc_core import Status
from mpc_runtime.transport.scope import Scope, wait_until
from mpc_runtime.transport.stream import AcceptedStream, Method

_MAX_CALLS = 256
_ASK_SECONDS = 10


class HealthService:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._serving = True
        self._room = threading.Semaphore(_MAX_CALLS)
        self.methods = {
            "/grpc.health.v1.Health/Check": self._method(self._check),
            "/grpc.health.v1.Health/Watch": self._method(self._watch),
        }

    def announce_shutdown(self) -> None:
        with self._changed:
            self._serving = False
            self._changed.notify_all()

    def _method(self, answer: Callable[[AcceptedStream, bool], None]) -> Method:
        def serve(stream: AcceptedStream) -> None:
            if not self._room.acquire(blocking=False):
                stream.finish(Status(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many health checks are open"))
                return
            try:
                with stream.within(_ASK_SECONDS):
                    service = HealthCheckRequest.FromString(stream.receive()).service
                answer(stream, service in ("", wire.SERVICE))
            except (MpcError, DecodeError):
                stream.cancel()
            finally:
                self._room.release()

        return Method(serve)

    def _check(self, stream: AcceptedStream, known: bool) -> None:
        if known:
            stream.send(_response("SERVING" if self._serving else "NOT_SERVING"))
        stream.finish(Status(grpc.StatusCode.OK if known else grpc.StatusCode.NOT_FOUND))

    def _watch(self, stream: AcceptedStream, known: bool) -> None:
        """Until the caller hangs up."""
        with Scope() as scope, stream.on_end(scope.cancel), self._changed:
            if known and self._serving:
                stream.send(_response("SERVING"))
                wait_until(self._changed, lambda: not self._serving)
            stream.send(_response("NOT_SERVING" if known else "SERVICE_UNKNOWN"))
            wait_until(self._changed, lambda: False)


def _response(status: str) -> bytes:
    return HealthCheckResponse(status=status).SerializeToString()
