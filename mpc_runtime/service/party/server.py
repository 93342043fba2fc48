"""An evaluator's open port: mutual TLS, and who is on each stream."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from mpc_runtime.errors import BusyError, InputError, MpcError, RefusedError
from mpc_runtime.service import wire
from mpc_runtime.service.party import logs, requests
from mpc_runtime.service.party.context import Party
from mpc_runtime.service.party.health_service import HealthService
from mpc_runtime.service.party.sessions import Sessions
from mpc_runtime.service.party_pb2 import Call, Hello
from mpc_runtime.service.trust.certificates import Certificate
from mpc_runtime.service.trust.membership import View
from mpc_runtime.transport.stream import AcceptedStream, Method, listen
from mpc_runtime.version import __version__

_IDLE_SECONDS = 60
_REPEAT_SECONDS = 10
_MAX_SESSIONS = 1024
_MAX_SESSIONS_A_MEMBER = 256
_STOP_SECONDS = 5


class Server:
    def __init__(self, party: Party, sessions: Sessions) -> None:
        self._party, self._sessions = party, sessions
        self._lock = threading.Lock()
        self._open: Counter[str] = Counter()
        self._last_failure: object = None
        self._tls_view = party.membership.view
        self._health = HealthService()

    def start(self, address: str) -> None:
        fetch: Any = self._changed_tls  # its None, for no change, is missing from gRPC's type stubs
        credentials = grpc.dynamic_ssl_server_credentials(_tls(self._tls_view), fetch, True)
        methods = {wire.SESSION: Method(self._session, windowed=True), wire.LINK: Method(self._link)}
        try:
            self._listener = listen(address, credentials, methods | self._health.methods)
        except OSError:
            raise InputError(
                f"cannot listen on {address}; stop whatever uses that port, or set another address to listen on"
            ) from None

    def announce_shutdown(self) -> None:
        self._health.announce_shutdown()

    def stop(self) -> None:
        self._listener.stop(_STOP_SECONDS)

    def _changed_tls(self) -> grpc.ServerCertificateConfiguration | None:
        view = self._party.membership.view
        if view is self._tls_view:
            return None
        self._tls_view = view
        try:
            return _tls(view)
        except MpcError as error:
            logs.warning("kept the previous TLS certificates", error=str(error))
            return None

    def _link(self, stream: AcceptedStream) -> None:
        party = self._party
        with self._refusing(stream):
            member, hello = self._member(stream), self._hello(stream)
            if member.party is None or member.party not in party.pool.peers:
                raise RefusedError(f"{member.name} has the role {member.role}, which may not open a link to this party")
            if hello.software_version != __version__:
                raise RefusedError(
                    f"party {party.number} runs release {__version__}, and party {member.party} "
                    f"{hello.software_version[:40]}; all parties must run the same"
                )
            stream.peer = f"party {member.party}"
            wire.send(stream, Call())
            party.pool.add(member.party, stream, member, hello)

    def _session(self, stream: AcceptedStream) -> None:
        with self._refusing(stream):
            member = self._member(stream)
            self._hello(stream)
            with self._counted(member):
                while call := self._next_call(stream):
                    with requests.time_limit(self._party) as scope, stream.on_end(scope.cancel):
                        self._sessions.answer(self._member(stream), stream, call)

    def _next_call(self, stream: AcceptedStream) -> Call | None:
        try:
            with stream.within(_IDLE_SECONDS):
                return wire.receive(stream, Call)
        except InputError:
            raise
        except MpcError:
            return None

    def _member(self, stream: AcceptedStream) -> Certificate:
        view = self._party.membership.view
        member = view.cluster.member(stream.certificate)
        stream.peer = member.name
        _ = view.identity  # refuses once this party's own certificate has expired
        return member

    def _hello(self, stream: AcceptedStream) -> Hello:
        party = self._party
        try:
            hello = Hello.FromString(stream.hello)
        except DecodeError:
            hello = Hello()
        if hello.wire_version != wire.WIRE_VERSION:
            raise RefusedError(f"party {party.number} runs release {__version__}, which speaks differently; install it")
        if hello.cluster != party.membership.cluster.id:
            raise RefusedError(f"party {party.number} belongs to another cluster; compare the cluster files")
        if hello.lane != party.settings.lane:
            raise RefusedError(
                f"party {party.number} at this address serves lane {party.settings.lane}, not {hello.lane}; "
                "compare the addresses and the lane settings"
            )
        return hello

    @contextmanager
    def _counted(self, member: Certificate) -> Iterator[None]:
        with self._lock:
            if self._open[member.name] >= _MAX_SESSIONS_A_MEMBER or self._open.total() >= _MAX_SESSIONS:
                raise BusyError(f"party {self._party.number} has too many connections open; send fewer at a time")
            self._open[member.name] += 1
        try:
            yield
        finally:
            with self._lock:
                self._open[member.name] -= 1

    @contextmanager
    def _refusing(self, stream: AcceptedStream) -> Iterator[None]:
        try:
            yield
        except Exception as cause:
            error = logs.public_error(cause, self._party.number)
            self._party.metrics.errors.labels(type(error).__name__).inc()
            self._log_failure(stream.peer, error)
            stream.refuse(error)

    def _log_failure(self, caller: str, error: MpcError) -> None:
        """A peer that is refused dials again at once, so repeats are left to the metrics."""
        failure = (caller, str(error), time.monotonic() // _REPEAT_SECONDS)
        if failure != self._last_failure:
            self._last_failure = failure
            logs.warning("call failed", caller=caller, type=type(error).__name__, error=str(error))


def _tls(view: View) -> grpc.ServerCertificateConfiguration:
    identity = view.identity
    pinned = b"".join(certificate.pem for certificate in view.cluster.certificates)
    return grpc.ssl_server_certificate_configuration([(identity.key_pem, identity.certificate.pem)], pinned)
