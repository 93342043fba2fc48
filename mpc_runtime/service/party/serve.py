"""A party's life: start, housekeeping, and a graceful stop."""

import gc
import os
import signal
import threading
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from typing import Any

from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.errors import MpcError, RefusedError
from mpc_runtime.model.runner import prepare_process
from mpc_runtime.ring.devices import use_device
from mpc_runtime.ring.process import return_freed_memory, reuse_freed_memory
from mpc_runtime.service import wire
from mpc_runtime.service.dumps import forbid_core_dumps
from mpc_runtime.service.files import PathLike
from mpc_runtime.service.party import health, logs, requests
from mpc_runtime.service.party.catalog import Catalog
from mpc_runtime.service.party.context import Party
from mpc_runtime.service.party.metrics import StockCollector
from mpc_runtime.service.party.peers import Dialer
from mpc_runtime.service.party.readiness import mark_ready, sole_use
from mpc_runtime.service.party.server import Server
from mpc_runtime.service.party.sessions import Sessions, change_catalog
from mpc_runtime.service.party.settings import load_settings, state_folder
from mpc_runtime.service.party_pb2 import Call, Hello, Reply
from mpc_runtime.service.trust.membership import Membership
from mpc_runtime.transport.stream import Stream
from mpc_runtime.version import __version__

_HOUSEKEEPING_SECONDS = 0.5
_IDLE_SECONDS = 3
_LINGER_SECONDS = 1  # for a peer to read the last frames of a request that has ended here


def serve_party(folder: PathLike, **settings: Any) -> None:
    """Serve until SIGTERM or SIGINT, finish the requests in hand, and return. Call it in the main thread."""
    forbid_core_dumps()
    reuse_freed_memory()  # before any thread gets a heap of its own
    membership, chosen = Membership(folder), load_settings(folder, **settings)
    party = Party(membership, chosen, state_folder(folder, chosen))
    _ = membership.view.identity  # refuses to start on a certificate that is expired or not pinned
    logs.log_as_json(party=party.number, lane=chosen.lane)
    with sole_use(party.state), ExitStack() as cleanup:
        _Service(party).run(cleanup)
    logs.info("stopped")


class _Service:
    def __init__(self, party: Party) -> None:
        self._party = party
        self._catalog = Catalog(party)
        self._sessions = Sessions(party, self._catalog) if party.is_evaluator else None
        self._server = Server(party, self._sessions) if self._sessions else None
        settings = party.settings
        hello = Hello(
            wire_version=wire.WIRE_VERSION,
            cluster=party.membership.cluster.id,
            lane=settings.lane,
            software_version=__version__,
            memory_bytes=settings.memory_bytes,
            max_running=settings.max_running,
        )
        self._dialers = [
            Dialer(party.membership, peer, hello, settings.proxy, self._answer_peer, windowed=not party.is_evaluator)
            for peer in range(party.number)
        ]
        self._ready = self._stopping = self._idle = False

    def run(self, cleanup: ExitStack) -> None:
        party, settings = self._party, self._party.settings
        for number in (signal.SIGTERM, signal.SIGINT):
            cleanup.callback(signal.signal, number, signal.signal(number, self._stop))
        if settings.metrics:
            self._add_gauges()
            http = party.metrics.serve(settings.metrics, lambda: self._ready)
            cleanup.callback(http.server_close)
            cleanup.callback(http.shutdown)
        party.store.sweep()
        use_device(settings.device)
        prepare_process(settings.threads, protocol_named(party.membership.cluster.protocol))
        # The compiler leaves many objects that live for ever, and each full collection would stall a request on them.
        gc.freeze()
        gc.enable()
        address = None
        if self._server and self._sessions:
            address = settings.listening_address(party.membership.cluster.lanes[settings.lane][party.number])
            cleanup.callback(self._sessions.ledger.close)
            self._server.start(address)
            cleanup.callback(self._server.stop)
        for peer in party.pool.peers:
            cleanup.enter_context(party.pool.heartbeat(peer).beating())
        for dialer in self._dialers:
            dialer.start()
            cleanup.callback(dialer.stop)
        threading.Thread(target=self._catalog.preload, name="preload", daemon=True).start()
        self._set_ready(True)
        logs.info("ready", listen=address, version=__version__)
        while not self._stopping:
            self._keep_house()
            time.sleep(_HOUSEKEEPING_SECONDS)
        self._drain()

    def _stop(self, number: int, frame: object) -> None:
        if not self._ready:  # still compiling, or a second signal: nothing to wait for
            os._exit(128 + number if self._stopping else 0)
        self._stopping = self._party.activity.draining = True

    def _drain(self) -> None:
        logs.info("draining")
        self._set_ready(False)
        if self._server:
            self._server.announce_shutdown()
        self._party.activity.drain(self._party.settings.drain_seconds, _LINGER_SECONDS)

    def _set_ready(self, ready: bool) -> None:
        self._ready = ready
        mark_ready(self._party.state, ready)

    def _keep_house(self) -> None:
        cluster = self._party.membership.cluster
        self._party.pool.prune(cluster)
        for dialer in self._dialers:
            dialer.prune(cluster)
        idle = self._party.activity.idle_seconds > _IDLE_SECONDS
        if idle and not self._idle:
            return_freed_memory(self._party.models.size)
        self._idle = idle
        if self._sessions:
            try:
                self._sessions.submissions.expire()
                self._sessions.ledger.forget_old_requests()
            except MpcError as error:
                logs.warning("housekeeping failed", error=str(error))

    def _answer_peer(self, peer: int, stream: Stream, call: Call) -> None:
        party, action = self._party, call.WhichOneof("action")
        if action == "status":
            health.answer_status(party, stream, call.status)
        elif action == "start" and peer == 0 and not party.is_evaluator:
            requests.assist(party, stream, call.start)
        elif action == "start":
            party.meeting.lend(call.start, stream)
        elif action == "batch" and peer == 0 and self._sessions:
            self._sessions.batching.take_part(stream, call.batch)
        elif action == "forget" and self._sessions:
            self._sessions.submissions.forget(call.forget.client, call.forget.id)
            wire.send(stream, Reply())
        elif peer == 0:
            wire.send(stream, change_catalog(self._catalog, stream, call, None))
        else:
            raise RefusedError("only party 0 changes which models are served")

    def _add_gauges(self) -> None:
        party, gauge = self._party, self._party.metrics.gauge
        gauge("mpc_requests_running", "Requests being computed", lambda: len(party.running))
        gauge("mpc_requests_queued", "Requests waiting at party 0", lambda: party.admission.queued)
        gauge("mpc_reserved_bytes", "Memory predicted for admitted requests", lambda: party.admission.reserved_bytes)
        gauge("mpc_models", "Models being served", lambda: len(party.store.names()))
        gauge("mpc_loaded_bytes", "Memory taken by loaded models", lambda: party.models.size)
        gauge("mpc_certificate_seconds", "Time until this party's certificate expires", self._certificate_seconds)
        if party.membership.cluster.has_dealer:
            party.metrics.registry.register(StockCollector(party.stock.report))
        for peer in party.pool.peers:
            party.metrics.links.labels(peer).set_function(partial(party.pool.connected, peer))

    def _certificate_seconds(self) -> float:
        try:
            return (self._party.membership.view.identity.certificate.expires - datetime.now(UTC)).total_seconds()
        except RefusedError:
            return 0
