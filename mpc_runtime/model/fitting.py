"""Serving a request from a dealer's material, which was made for fixed shapes.

A batch is cut into pieces, one for each unit. The last piece repeats its last row to fill its unit. A sequence is
lengthened only with the values that the model's owner has declared. Each evaluator does both to its own share.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from mpc_runtime.engines.protocol import HELPER, Arrays
from mpc_runtime.errors import InputError, ModelError, MpcError
from mpc_runtime.model.plan import UNNAMED, Plan, Port, Request
from mpc_runtime.model.runner import LoadedModel
from mpc_runtime.model.sharing import FRACTIONS, encode_input, on_one_scale
from mpc_runtime.ring.words import Ring, Words, spans
from mpc_runtime.transport.channel import Channel, Link
from mpc_runtime.transport.lockstep import in_lockstep

UNITS_AT_ONCE = 256  # each takes a thread


def paddable(plan: Plan) -> list[str]:
    """The inputs that have a length to pad, if each output names its dynamic axes after theirs and can be cut back."""

    def lengths(*ports: Port) -> set[str]:
        return {size for port in ports for size in port.shape[1:] if isinstance(size, str)}

    known = lengths(*(port for port in plan.inputs if not port.public)) - {UNNAMED}
    if not lengths(*plan.outputs) <= known or any(port.any_rank for port in plan.outputs):
        return []
    return [
        port.name for port in plan.inputs if lengths(port) and not (port.public or port.views or port.dtype == "str")
    ]


def with_padding(plan: Plan, padding: Mapping[str, float]) -> Plan:
    if wrong := [name for name in padding if name not in paddable(plan)]:
        raise InputError(
            f"{wrong[0]!r} cannot be padded, and the inputs that can are {paddable(plan)}. Such an input is secret and "
            "has a dynamic axis after its first, and the outputs' dynamic axes must be named like the inputs'"
        )
    for port in plan.inputs:
        try:
            encode_input(Ring(plan.ring), port, np.array([padding.get(port.name, 0)], float))
        except (MpcError, OverflowError):
            raise InputError(
                f"{port.name!r} cannot be padded with {padding[port.name]}; give a {port.dtype} value in its range"
            ) from None
    ports = (replace(port, padding=float(padding[port.name])) if port.name in padding else port for port in plan.inputs)
    return replace(plan, inputs=tuple(ports))


@dataclass(frozen=True)
class Fitting:
    plan: Plan
    request: Request

    def choose(self, stock: Sequence[tuple[Request, int]]) -> list[int] | None:
        """From the number of units of each shape, the shapes to spend one of, by position. None if too few fit."""
        groups: dict[tuple[tuple[int, ...], ...], list[int]] = {}
        for index, (unit, count) in enumerate(stock):
            if count and unit == self.request:
                return [index]
            if self._fits(unit):
                groups.setdefault(tuple(shape[1:] for _, shape in sorted(unit.shapes.items())), []).append(index)
        for _, group in sorted(groups.items()):
            if chosen := self._cover({index: (stock[index][0].rows, stock[index][1]) for index in group}):
                return chosen
        return None

    def run(
        self, model: LoadedModel, party: int, channel: Channel, units: Sequence[tuple[Request, Link]], inputs: Arrays
    ) -> Arrays:
        """An evaluator's part. Each unit comes with the dealer's frames."""
        peer, shapes = 1 - party, [unit for unit, _ in units]

        def work(unit: Request, dealer: Link, share: Arrays, link: Link) -> Arrays:
            own = Channel({peer: link, HELPER: dealer})
            if any(dealer is first for _, first in units[::UNITS_AT_ONCE]):  # the others keep step with it
                own.mark = channel.mark
            return model.run(own, unit, share)

        works = [
            partial(work, *unit, share) for unit, share in zip(units, self._cut(party, shapes, inputs), strict=True)
        ]
        waves = spans(len(works), UNITS_AT_ONCE)
        return self._join(shapes, [answer for wave in waves for answer in in_lockstep(channel, peer, works[wave])])

    @property
    def _divisible(self) -> bool:
        plan, request = self.plan, self.request
        return (
            plan.batched
            and not plan.mixes_rows
            and all(shape[0] == request.rows for shape in request.shapes.values())
            and all(port.any_rank or (port.shape and isinstance(port.shape[0], str)) for port in plan.outputs)
        )

    @property
    def _lengths(self) -> dict[str, int]:
        """The request's size along each named axis."""
        ports, shapes = self.plan.inputs, self.request.shapes
        axes = (pair for port in ports for pair in zip(port.shape, shapes.get(port.name, ()), strict=False))
        return {name: size for name, size in axes if isinstance(name, str) and name != UNNAMED}

    def _fits(self, unit: Request) -> bool:
        if unit.public != self.request.public:
            return False
        padded = {port.name for port in self.plan.inputs if port.padding is not None}
        for name, shape in self.request.shapes.items():
            room = unit.shapes[name]
            if len(room) != len(shape) or room[:1] != ((unit.rows,) if self._divisible else shape[:1]):
                return False
            if room[1:] != shape[1:] and not (name in padded and np.greater_equal(room[1:], shape[1:]).all()):
                return False
        return True

    def _cover(self, stock: Mapping[int, tuple[int, int]]) -> list[int]:
        """The largest units that the rows fill, and then the smallest that holds the rest."""
        chosen, spare, left = list[int](), list[int](), self.request.rows
        for index, (rows, count) in sorted(stock.items(), key=lambda item: -item[1][0]):
            taken = min(count, left // rows)
            chosen += [index] * taken
            spare += [index] * (taken < count)
            left -= taken * rows
        if not left:
            return chosen
        if not spare:
            return []
        while chosen and left + stock[chosen[-1]][0] <= stock[spare[-1]][0]:
            left += stock[chosen.pop()][0]
        return [*chosen, spare[-1]]

    def _cut(self, party: int, units: Sequence[Request], inputs: Arrays) -> Iterator[Arrays]:
        ports, start = {port.name: port for port in self.plan.inputs}, 0
        for unit in units:
            rows = np.arange(start, start + unit.rows).clip(max=self.request.rows - 1)
            piece = {name: x[rows] if self._divisible else x for name, x in inputs.items()}
            yield {name: self._padded(party, ports[name], x, unit.shapes[name]) for name, x in piece.items()}
            start += unit.rows

    def _padded(self, party: int, port: Port, x: Words, shape: Sequence[int]) -> Words:
        if x.shape == shape:
            return x
        assert port.format is not None and port.padding is not None
        value = port.padding if party == 0 else 0
        padded = np.full(shape, Ring(self.plan.ring).encode(value, port.format.fraction), x.dtype)
        padded[tuple(map(slice, x.shape))] = x
        return padded

    def _join(self, units: Sequence[Request], answers: Sequence[Arrays]) -> Arrays:
        answers = on_one_scale(answers)
        joined, lengths = dict(answers[0]), self._lengths
        if self._divisible:
            for name in joined.keys() - {FRACTIONS}:
                parts = [answer[name] for answer in answers]
                if any(part.shape != (unit.rows, *parts[0].shape[1:]) for part, unit in zip(parts, units, strict=True)):
                    raise _indivisible()
                joined[name] = np.concatenate(parts)[: self.request.rows]
        if any(units[0].shapes[name][1:] != shape[1:] for name, shape in self.request.shapes.items()):
            for index, port in enumerate(self.plan.outputs):
                kept = (slice(lengths.get(size) if isinstance(size, str) else None) for size in port.shape[1:])
                joined[str(index)] = joined[str(index)][(slice(None), *kept)] if port.shape else joined[str(index)]
        return joined


def _indivisible() -> ModelError:
    return ModelError(
        "this model's outputs cannot be put together row by row; deal material of the request's own shape"
    )
