"""Serving a request from a dealer's material, which was made for fixed shapes.

A batch is cut into pieces, one for each unit. The last piece repeats its last row to fill its unit. A sequence is
lengthened only with the values that the model's owner has declared. Each evaluator does both to its own share.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np

from mpc_runtime.engines.assisted.party import HELPER
from mpc_runtime.engines.protocol import Arrays
from mpc_runtime.errors import ModelError
from mpc_runtime.model.plan import UNNAMED, Plan, Port, Request
from mpc_runtime.model.runner import LoadedModel
from mpc_runtime.model.sharing import FRACTIONS
from mpc_runtime.ring.words import Ring, Words, spans
from mpc_runtime.transport.channel import Channel, Link
from mpc_runtime.transport.lockstep import in_lockstep

PADDING_NOTE = "padding"
UNITS_AT_ONCE = 256  # each takes a thread


@dataclass(frozen=True)
class Fitting:
    plan: Plan
    notes: Mapping[str, Any]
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
            return model.run(Channel({peer: link, HELPER: dealer}), unit, share)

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
    def _padding(self) -> dict[str, float]:
        try:
            return msgspec.convert(self.notes.get(PADDING_NOTE, {}), dict[str, float])
        except msgspec.ValidationError:
            raise ModelError(f"the note {PADDING_NOTE!r} must give a number for each input; deploy again") from None

    @property
    def _lengths(self) -> dict[str, int]:
        """The request's size along each named axis."""
        ports, shapes = self.plan.inputs, self.request.shapes
        axes = (pair for port in ports for pair in zip(port.shape, shapes.get(port.name, ()), strict=False))
        return {name: size for name, size in axes if isinstance(name, str) and name != UNNAMED}

    def _fits(self, unit: Request) -> bool:
        if unit.public != self.request.public:
            return False
        for name, shape in self.request.shapes.items():
            room = unit.shapes[name]
            if len(room) != len(shape) or room[:1] != ((unit.rows,) if self._divisible else shape[:1]):
                return False
            if room[1:] != shape[1:] and not (self._may_pad(name) and np.greater_equal(room[1:], shape[1:]).all()):
                return False
        return True

    def _may_pad(self, name: str) -> bool:
        """Only if the outputs name their dynamic axes after the inputs', so that they can be cut back."""
        outputs = self.plan.outputs
        dynamic = {size for port in outputs for size in port.shape[1:] if isinstance(size, str)}
        return name in self._padding and dynamic <= set(self._lengths) and not any(port.any_rank for port in outputs)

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
        assert port.format is not None
        value = self._padding[port.name] if party == 0 else 0
        padded = np.full(shape, Ring(self.plan.ring).encode(value, port.format.fraction), x.dtype)
        padded[tuple(map(slice, x.shape))] = x
        return padded

    def _join(self, units: Sequence[Request], answers: Sequence[Arrays]) -> Arrays:
        joined, lengths = dict(answers[0]), self._lengths
        if self._divisible:
            for name in joined.keys() - {FRACTIONS}:
                parts = [answer[name] for answer in answers]
                if any(part.shape != (unit.rows, *parts[0].shape[1:]) for part, unit in zip(parts, units, strict=True)):
                    raise _indivisible()
                joined[name] = np.concatenate(parts)[: self.request.rows]
        if any((answer[FRACTIONS] != joined[FRACTIONS]).any() for answer in answers):
            raise _indivisible()
        if any(units[0].shapes[name][1:] != shape[1:] for name, shape in self.request.shapes.items()):
            for index, port in enumerate(self.plan.outputs):
                kept = (slice(lengths.get(size) if isinstance(size, str) else None) for size in port.shape[1:])
                joined[str(index)] = joined[str(index)][(slice(None), *kept)] if port.shape else joined[str(index)]
        return joined


def _indivisible() -> ModelError:
    return ModelError(
        "this model's outputs cannot be put together row by row; deal material of the request's own shape"
    )
