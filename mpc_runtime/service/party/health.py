"""A party's account of itself and of its links."""

import time
from collections.abc import Iterator

from mpc_runtime.errors import MpcError, PartyError
from mpc_runtime.service import wire
from mpc_runtime.service.formats.arrays import Body
from mpc_runtime.service.formats.container import rest_of
from mpc_runtime.service.party.context import Party
from mpc_runtime.service.party_pb2 import Call, LinkState, PartyState, Reply, Status
from mpc_runtime.transport.channel import FRAME_BYTES
from mpc_runtime.transport.stream import LinkLostError, Stream
from mpc_runtime.version import __version__

_WAIT_SECONDS = 1
_ANSWER_SECONDS = 2
_FILLER_FRAMES = 8
_FILLER_SECONDS = 1


def answer_status(party: Party, stream: Stream, status: Status) -> None:
    state = PartyState(
        software_version=__version__,
        certificate_expires=party.membership.view.identity.certificate.expires.isoformat(),
        running=len(party.running),
        queued=party.admission.queued,
        models=len(party.store.names()),
        stock=party.stock.report() if status.links and party.membership.cluster.has_dealer else (),
        links=[_probe(party, peer, bandwidth=status.bandwidth) for peer in party.pool.peers] if status.links else (),
    )
    filler = status.bandwidth and not status.links
    wire.send(stream, Reply(state=state), Body.of(bytes(FRAME_BYTES)) if filler else None)


def diagnose(party: Party, error: LinkLostError) -> MpcError:
    """Find who is at fault. A party that loses one peer hangs up on the other, so the first loss can mislead."""
    for link in _all_links(party):
        if link.error:
            return PartyError(link.error)
    return PartyError(str(error))


def _all_links(party: Party) -> Iterator[LinkState]:
    for peer in reversed(party.pool.peers):
        yield _probe(party, peer)
    for peer in party.pool.peers[:-1]:
        yield from _probe(party, peer, onward=True).state.links


def _probe(party: Party, peer: int, *, bandwidth: bool = False, onward: bool = False) -> LinkState:
    link = LinkState(peer=peer)
    try:
        with party.pool.stream(peer, _WAIT_SECONDS) as stream:
            began = time.perf_counter()
            with stream.within(_ANSWER_SECONDS + onward * (_WAIT_SECONDS + _ANSWER_SECONDS)):
                link.state.CopyFrom(wire.ask(stream, Call(status=Status(links=onward))).state)
            link.round_trip_seconds = time.perf_counter() - began
            if bandwidth:
                link.bytes_per_second = _bandwidth(stream, link.round_trip_seconds)
    except MpcError as error:
        link.error = str(error)
    return link


def _bandwidth(stream: Stream, round_trip_seconds: float) -> float:
    """One frame first, and then as many at once as fit in about a second."""
    seconds = _time_filler(stream, 1, round_trip_seconds)
    frames = min(_FILLER_FRAMES, int(_FILLER_SECONDS / seconds))
    return frames * FRAME_BYTES / _time_filler(stream, frames, round_trip_seconds) if frames else FRAME_BYTES / seconds


def _time_filler(stream: Stream, frames: int, round_trip_seconds: float) -> float:
    began = time.perf_counter()
    with stream.within(20):
        for _ in range(frames):
            wire.send(stream, Call(status=Status(bandwidth=True)))
        for _ in range(frames):
            list(rest_of(wire.body_of(stream, wire.receive(stream, Reply), "filler")).chunks)
    seconds = time.perf_counter() - began
    return max(seconds - round_trip_seconds, seconds / 2)
