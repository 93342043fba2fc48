"""Who is reachable, and how well."""

import time
from functools import partial

import msgspec

from mpc_runtime.errors import MpcError
from mpc_runtime.model.plan import Request
from mpc_runtime.service import wire
from mpc_runtime.service.client.connections import Connections, in_parallel
from mpc_runtime.service.party_pb2 import Call, LinkState, PartyState, Status
from mpc_runtime.service.trust.certificates import CertificateInfo
from mpc_runtime.service.trust.cluster import EVALUATORS
from mpc_runtime.transport.stream import printable

_ANSWER_SECONDS = 8
_LINKS_SECONDS = 90


class PartyStatus(msgspec.Struct, frozen=True):
    lane: int
    party: int
    address: str | None
    reachable: bool
    error: str | None = None
    version: str | None = None
    certificate_expires: str | None = None
    round_trip_seconds: float | None = None
    running: int | None = None
    queued: int | None = None
    models: int | None = None


class LinkStatus(msgspec.Struct, frozen=True):
    lane: int
    parties: tuple[int, int]
    up: bool
    error: str | None = None
    round_trip_seconds: float | None = None
    bytes_per_second: float | None = None


class StockStatus(msgspec.Struct, frozen=True):
    """One party's unspent material for one shape of request."""

    lane: int
    party: int
    model: str
    version: str
    shapes: str
    units: int
    size: int


class ClusterStatus(msgspec.Struct, frozen=True):
    cluster: str
    protocol: str
    healthy: bool
    parties: list[PartyStatus]
    links: list[LinkStatus]
    certificates: list[CertificateInfo]
    stock: list[StockStatus]


def cluster_status(connections: Connections, bandwidth: bool) -> ClusterStatus:
    cluster = connections.membership.cluster
    places = [(lane, party) for lane in connections.lanes for party in cluster.evaluators]
    seen = dict(zip(places, in_parallel([partial(_ask, connections, *at, bandwidth) for at in places]), strict=True))
    parties, links = [], []
    for lane in connections.lanes:
        to_helper = []
        for party in cluster.evaluators:
            direct = seen[lane, party]
            parties.append(_party(lane, party, cluster.lanes[lane][party], direct))
            reported = {link.peer: link for link in direct.state.links}
            for peer in range(party + 1, cluster.parties):
                link = reported.get(peer, LinkState(error=f"unknown, since party {party} did not answer"))
                links.append(_link(lane, (party, peer), link))
                to_helper += [link] * (peer not in EVALUATORS)
        if to_helper:
            parties.append(_party(lane, len(EVALUATORS), None, min(to_helper, key=lambda link: bool(link.error))))
    healthy = all(party.reachable for party in parties) and all(link.up for link in links)
    certificates = [certificate.info for certificate in cluster.certificates]
    stock = [
        StockStatus(*place, each.model, each.version, Request.from_bytes(each.request).label, each.units, each.size)
        for place, link in seen.items()
        for each in link.state.stock
    ]
    return ClusterStatus(cluster.id, cluster.protocol, healthy, parties, links, certificates, stock)


def _ask(connections: Connections, lane: int, party: int, bandwidth: bool) -> LinkState:
    """The state of our own link to an evaluator."""
    try:
        with connections.session(lane, party) as stream:
            with stream.within(_ANSWER_SECONDS):
                wire.ask(stream, Call(status=Status()))  # pays for the handshake
                began = time.perf_counter()
                wire.ask(stream, Call(status=Status()))
                seconds = time.perf_counter() - began
            with stream.within(_LINKS_SECONDS):
                state = wire.ask(stream, Call(status=Status(links=True, bandwidth=bandwidth))).state
    except MpcError as error:
        return LinkState(error=str(error), state=PartyState())
    return LinkState(round_trip_seconds=seconds, state=state)


def _party(lane: int, party: int, address: str | None, link: LinkState) -> PartyStatus:
    if link.error:
        return PartyStatus(lane, party, address, False, printable(link.error))
    state = link.state
    version, expires = printable(state.software_version), printable(state.certificate_expires)
    counts = state.running, state.queued, state.models
    return PartyStatus(lane, party, address, True, None, version, expires, link.round_trip_seconds, *counts)


def _link(lane: int, parties: tuple[int, int], link: LinkState) -> LinkStatus:
    if link.error:
        return LinkStatus(lane, parties, False, printable(link.error))
    return LinkStatus(lane, parties, True, None, link.round_trip_seconds, link.bytes_per_second or None)
