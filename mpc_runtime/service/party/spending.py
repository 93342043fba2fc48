"""How the evaluators agree on the units of material for one request, and spend each only once.

Party 0 proposes units, for one request at a time. Party 1 takes them only if all are above its own marks; otherwise
party 0 drops what party 1 has spent or lost, and proposes again. Both marks are on disk before either sends
anything masked. A mark can go back with a backup, so one party at least must hold the very file that was dealt.
"""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from mpc_runtime.errors import MaterialError, PartyError, StorageError
from mpc_runtime.model.fitting import UNITS_AT_ONCE, Fitting, paddable
from mpc_runtime.model.plan import Plan, Request
from mpc_runtime.model.runner import BUFFER_BYTES
from mpc_runtime.service import wire
from mpc_runtime.service.formats.arrays import Body
from mpc_runtime.service.formats.headers import ModelCard
from mpc_runtime.service.formats.material import Playback
from mpc_runtime.service.party import logs
from mpc_runtime.service.party.context import Party
from mpc_runtime.service.party.loaded import Loaded
from mpc_runtime.service.party.stock import Series, series_name
from mpc_runtime.service.party_pb2 import Reply
from mpc_runtime.transport.channel import Link
from mpc_runtime.transport.stream import Stream

_Units = list[tuple[str, str]]  # each with its series


class _Position(msgspec.Struct):
    """Party 0's proposal. Party 1 answers with the same units, or with all that it holds."""

    marks: dict[str, str]
    units: _Units
    accepted: bool = False
    copies: _Units = []  # those of the proposal that are not party 0's original files


def memory_needed(party: Party, loaded: Loaded, request: Request) -> int:
    """For the units that would be spent now. Refuses a request that the stock cannot serve."""
    series = party.stock.series(loaded.card.name, loaded.card.version)
    try:
        units = _choose(loaded.card, request, series, {name: each.units() for name, each in series.items()})
    except MaterialError as error:
        if count := party.stock.outdated(loaded.card.name, loaded.card.version):
            raise MaterialError(
                f"{error}. Another release dealt {count} more, whose steps are not this one's"
            ) from None
        raise
    costs = {name: loaded.model.estimate(series[name].request) for name in dict(units)}
    # A small unit cannot fill its buffers: they hold its messages, and about as much again from the dealer.
    sizes = {name: cost.memory_bytes - max(0, BUFFER_BYTES - 4 * cost.bytes_sent) for name, cost in costs.items()}
    return sum(sizes[name] for name, _ in units[:UNITS_AT_ONCE])


@contextmanager
def spent(party: Party, card: ModelCard, request: Request, peer: Stream) -> Iterator[list[tuple[Request, Link]]]:
    """The units for this request, each with its shapes. They are erased afterwards, whatever happens."""
    with ExitStack() as cleanup:
        taken = (_propose if party.number == 0 else _consider)(party, card, request, peer, cleanup)
        view, units = party.membership.view, list[tuple[Request, Link]]()
        for (series, unit), path in taken:
            link = Playback(view, party.number, party.settings.lane, path)
            if (link.header.version, series_name(link.header.recipe, link.header.request), link.header.unit) != (
                card.version,
                series,
                unit,
            ):
                raise StorageError(f"party {party.number} held material under another unit's name; never copy material")
            units.append((Request.from_bytes(link.header.request), link))
        yield units


_Taken = list[tuple[tuple[str, str], Path]]


def _propose(party: Party, card: ModelCard, request: Request, peer: Stream, cleanup: ExitStack) -> _Taken:
    with party.stock.exclusively():
        while True:
            series = party.stock.series(card.name, card.version)
            held = {name: each.units() for name, each in series.items()}
            units = _choose(card, request, series, held)
            marks = {name: each.mark for name, each in series.items()}
            _send(peer, _Position(marks, units, copies=_copies(series, units)))
            answer = _receive(peer)
            if answer.accepted:
                taken = _take(party, series, units, cleanup)
                _skip_to(series, answer.marks)  # after a restore, this party may be behind in other series
                return taken
            _skip_to(series, answer.marks)
            # Party 1 gets each unit first, so one that it lacks now will never come.
            theirs = set(answer.units)
            for name, each in series.items():
                each.erase(unit for unit in held[name] if (name, unit) not in theirs)
            logs.warning("skipped material that party 1 has spent or lost", model=card.name)


def _consider(party: Party, card: ModelCard, request: Request, peer: Stream, cleanup: ExitStack) -> _Taken:
    while True:
        proposal = _receive(peer)
        with party.stock.exclusively():
            series = party.stock.series(card.name, card.version)
            _skip_to(series, proposal.marks)
            if proposal.copies and set(proposal.copies).intersection(_copies(series, _held(series))):
                for each in series.values():
                    each.erase([unit for unit in each.units() if each.is_copy(unit)])
                logs.warning("erased material that both parties have from a backup or a copy", model=card.name)
            held = _held(series)
            accepted = len(set(held).intersection(proposal.units)) == len(proposal.units)
            taken = _take(party, series, proposal.units, cleanup) if accepted else []
            marks = {name: each.mark for name, each in series.items()}
        _send(peer, _Position(marks, proposal.units if accepted else held, accepted))
        if accepted:
            return taken


def _held(series: Mapping[str, Series]) -> _Units:
    return [(name, unit) for name, each in series.items() for unit in each.units()]


def _copies(series: Mapping[str, Series], units: _Units) -> _Units:
    return [(name, unit) for name, unit in units if series[name].is_copy(unit)]


def _skip_to(series: Mapping[str, Series], marks: Mapping[str, str]) -> None:
    for name, each in series.items():
        if marks.get(name, "") > each.mark:
            each.raise_mark(marks[name])
            each.erase()


def _take(party: Party, series: Mapping[str, Series], units: _Units, cleanup: ExitStack) -> _Taken:
    highest, taken = dict(sorted(units)), _Taken()
    for name, unit in highest.items():
        series[name].raise_mark(unit)
    for name, unit in units:
        path = party.stock.withdraw(series[name], unit)
        cleanup.callback(path.unlink, missing_ok=True)
        taken.append(((name, unit), path))
    for name in highest:
        series[name].erase()
    return taken


def _choose(card: ModelCard, request: Request, series: Mapping[str, Series], held: Mapping[str, list[str]]) -> _Units:
    names = [name for name in series if held[name]]
    stock = [(series[name].request, len(held[name])) for name in names]
    chosen = Fitting(card.plan, request).choose(stock)
    if chosen is None:
        left = "; ".join(f"{count} for {unit.label}" for unit, count in stock[:8]) or "none"
        raise MaterialError(
            f"the parties have too little material to run {card.name} on {request.label} (units left: {left}); the "
            f"dealer makes more with `mpc-runtime deal DIR {card.name} --units N {_flags(request)}`{_hint(card.plan)}"
        )
    oldest = {name: iter(held[name]) for name in names}
    return [(names[index], next(oldest[names[index]])) for index in chosen]


def _flags(request: Request) -> str:
    shapes = [("--shape", f"{name}={','.join(map(str, shape))}") for name, shape in request.shapes.items()]
    public = [("--public", f"{name}={json.dumps(x.array.tolist())[:200]}") for name, x in request.public.items()]
    return shlex.join(word for flag in shapes + public for word in flag)


def _hint(plan: Plan) -> str:
    names = [port.name for port in plan.inputs if port.name in paddable(plan) and port.padding is None]
    flags = shlex.join(word for name in names for word in ("--padding", f"{name}=VALUE"))
    return f". Longer material also serves if the owner deploys the model with `{flags}`" if names else ""


def _send(peer: Stream, position: _Position) -> None:
    wire.send(peer, Reply(), Body.of(msgspec.json.encode(position)))


def _receive(peer: Stream) -> _Position:
    body = wire.body_of(peer, wire.receive(peer, Reply), "the other party's list of material")
    try:
        return msgspec.json.decode(body.read(body.remaining), type=_Position)
    except msgspec.DecodeError:
        raise PartyError(f"{peer.peer} is out of step; check that both parties run one release") from None
