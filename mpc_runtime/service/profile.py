"""Where requests spent their time, bytes and rounds, layer by layer. All of it follows from the public plan."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from mpc_runtime.errors import PartyError
from mpc_runtime.model.plan import Plan
from mpc_runtime.service.files import PathLike, write_atomically
from mpc_runtime.service.party_pb2 import Traffic
from mpc_runtime.transport.profiling import OUTPUT, REMAINDER, SET_UP, Span

MAX_TRACED_SPANS = 200_000
_STAGES = {SET_UP: "set-up", OUTPUT: "output", REMAINDER: "further layers"}
_NOTHING = (0, 0, 0, 0)

Timelines = Mapping[int, Sequence[Span]]  # of one request, by party


@dataclass(frozen=True)
class Layer:
    """The times are party 0's. The bytes are all parties'."""

    name: str
    seconds: float
    waiting_seconds: float
    bytes_sent: int
    rounds: int


@dataclass(frozen=True)
class Profile:
    """Profiles of one model can be added."""

    _names: Mapping[int, str] = field(repr=False)
    _totals: Mapping[int, Sequence[int]] = field(repr=False)  # a span's costs, for each layer
    _requests: Sequence[Timelines] = field(repr=False)

    @classmethod
    def of(cls, plan: Plan, traffic: Sequence[Traffic]) -> Self:
        names = _STAGES | {index: f"{node.operator} node {index}" for index, node in enumerate(plan.nodes)}
        timelines = {
            timeline.party: [Span(*(getattr(span, name) for name in Span._fields)) for span in timeline.spans]
            for each in traffic
            for timeline in each.timelines
        }
        if 0 not in timelines or any(span.layer not in names for spans in timelines.values() for span in spans):
            raise PartyError("the parties sent no profile that fits the model; check that all run one release")
        busiest = max(timelines, key=lambda party: sum(span.rounds for span in timelines[party]))
        totals: dict[int, Sequence[int]] = {}
        for party, spans in sorted(timelines.items()):
            for span in spans:
                times = (span.nanoseconds, span.waiting_nanoseconds) if party == 0 else (0, 0)
                _add(totals, span.layer, (*times, span.bytes_sent, span.rounds * (party == busiest)))
        return cls(names, totals, [timelines])

    def __add__(self, other: "Profile") -> Self:
        totals, requests = dict(self._totals), [*self._requests, *other._requests]
        for layer, costs in other._totals.items():
            _add(totals, layer, costs)
        kept = MAX_TRACED_SPANS // sum(map(len, requests[0].values()))
        return replace(self, _totals=totals, _requests=requests[:kept])

    def named(self, labels: Sequence[str]) -> Self:
        """With the owner's name for each node, which the plan does not hold."""
        return replace(self, _names={**self._names, **dict(enumerate(labels))})

    @property
    def layers(self) -> list[Layer]:
        """In the order in which they first ran. A layer that ran several times has their sum."""
        return [_layer(self._names[layer], costs) for layer, costs in self._totals.items()]

    @property
    def total(self) -> Layer:
        return _layer("total", [sum(costs) for costs in zip(*self._totals.values(), strict=True)])

    def table(self) -> str:
        total = self.total
        width = max(len(layer.name) for layer in self.layers)
        lines = [
            f"{layer.name:{width}}{layer.seconds * 1e3:11,.2f}{layer.seconds / total.seconds:7.0%}"
            f"{layer.waiting_seconds * 1e3:12,.2f}{layer.bytes_sent:16,}{layer.rounds:8,}"
            for layer in (*self.layers, total)
        ]
        return "\n".join(
            [f"{'Layer':{width}}{'ms':>11}{'Share':>7}{'Waiting ms':>12}{'Bytes':>16}{'Rounds':>8}", *lines]
        )

    def write_trace(self, path: PathLike) -> None:
        """In the Trace Event format, which Perfetto opens. Each party is a process, and requests follow one another."""
        document = {"displayTimeUnit": "ms", "traceEvents": list(self._events())}
        write_atomically(Path(path), [json.dumps(document).encode()])

    def _events(self) -> Iterator[dict[str, Any]]:
        tracks = {party: {"pid": party + 1, "tid": party + 1} for timelines in self._requests for party in timelines}
        for party, track in tracks.items():
            yield {"ph": "M", "name": "process_name", "args": {"name": f"party {party}"}, **track}
        began = 0
        for number, timelines in enumerate(self._requests):
            ends = []
            for party, spans in timelines.items():
                now = began
                for span in spans:
                    # In whole microseconds, so that no rounding makes neighbours overlap.
                    times = {"ts": now // 1000, "dur": (now + span.nanoseconds) // 1000 - now // 1000}
                    facts = {"request": number, "waiting_ms": span.waiting_nanoseconds / 1e6}
                    facts |= {"bytes_sent": span.bytes_sent, "rounds": span.rounds}
                    yield {"ph": "X", "name": self._names[span.layer], "args": facts, **times, **tracks[party]}
                    now += span.nanoseconds
                ends.append(now)
            began = max(ends)


def _add(totals: dict[int, Sequence[int]], layer: int, costs: Sequence[int]) -> None:
    totals[layer] = [a + b for a, b in zip(totals.get(layer, _NOTHING), costs, strict=True)]


def _layer(name: str, costs: Sequence[int]) -> Layer:
    return Layer(name, costs[0] / 1e9, costs[1] / 1e9, costs[2], costs[3])
