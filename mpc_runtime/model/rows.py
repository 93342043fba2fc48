"""Whether rows may be computed together or apart with the same answers, by comparing two runs on shapes alone.

A tensor's origin says that no row reads another. The comparison adds that no row reads its own position or the size of
the batch: a model may use that size only as a shape.
"""

import enum
import math
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from mpc_runtime.engines.clear import DryEngine
from mpc_runtime.engines.protocol import Arrays
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.errors import MpcError
from mpc_runtime.model.executor import Observer, execute
from mpc_runtime.model.plan import REPEAT, WHILE, Node, Plan, Request
from mpc_runtime.model.positions import reads_positions
from mpc_runtime.model.sharing import FRACTIONS, on_one_scale
from mpc_runtime.ring.words import Ring, Shape, Words
from mpc_runtime.tensor.fixed import Context, Origin
from mpc_runtime.tensor.secret import Secret, Value

_SIZES_INPUT = {"Reshape": 1, "Expand": 1, "Tile": 1, "Resize": 3}  # it says nothing but the result's shape
_PICKS = ("Gather", "Slice", "SplitInto")  # these can take the other sizes out of a shape


class Separation(enum.IntEnum):
    NONE = enum.auto()
    ANSWERS = enum.auto()  # each row's answer is the same in any batch
    VERDICTS = enum.auto()  # and an overflow fails only its own row


class _Step(NamedTuple):
    node: Node
    results: list[Words | Shape]  # of a secret, the shape


class _MixedError(Exception):
    pass


def with_rows(request: Request, rows: int) -> Request:
    return Request({name: (rows, *shape[1:]) for name, shape in request.shapes.items()})


def has_rows(request: Request) -> bool:
    """Whether all inputs are secret and have one first axis."""
    return not request.public and {shape[:1] for shape in request.shapes.values()} == {(request.rows,)}


def separation(plan: Plan, request: Request, rows: int) -> Separation:
    """How a run on more `rows` keeps them apart. Raises if the request itself does not fit the plan."""
    steps: list[_Step] = []
    of_weights: set[int] = set()

    def record(index: int, values: Mapping[int, Value]) -> None:
        results = {value: values[value] for value in plan.nodes[index].outputs if value is not None}
        steps.append(_Step(plan.nodes[index], [x.shape if isinstance(x, Secret) else x for x in results.values()]))
        of_weights.update(value for value, x in results.items() if isinstance(x, Secret) and x.origin is Origin.NONE)

    _dry_run(plan, request, record)
    comparison = _Comparison(plan, iter(steps), request.rows, rows)
    try:
        _dry_run(plan, with_rows(request, rows), comparison.observe)
    except (_MixedError, MpcError):
        return Separation.NONE
    if any(port.value in of_weights for port in plan.outputs):  # one verdict then stands for all rows
        return min(comparison.conclusion(), Separation.ANSWERS)
    return comparison.conclusion()


def stacked(parts: Sequence[Arrays]) -> Arrays:
    """Shares of inputs or of answers, one below the other."""
    parts = on_one_scale(parts)
    return {name: x if name == FRACTIONS else np.concatenate([p[name] for p in parts]) for name, x in parts[0].items()}


def rows_of(arrays: Arrays, span: slice, rows: int) -> Arrays:
    """A part of the shares of `rows` rows. An output may have several entries for each."""
    return {
        name: x if name == FRACTIONS else x[span.start * len(x) // rows : span.stop * len(x) // rows]
        for name, x in arrays.items()
    }


def _dry_run(plan: Plan, request: Request, observer: Observer) -> None:
    execute(plan, DryEngine(PROTOCOLS["3pc"].tariff(Ring(plan.ring))), request, {}, {}, observer)


class _Comparison:
    """Holds each result of the run on `many` rows against that of the run on `few`."""

    def __init__(self, plan: Plan, steps: Iterator[_Step], few: int, many: int) -> None:
        self._plan, self._steps, self._few, self._many = plan, steps, few, many
        self._outputs = {port.value for port in plan.outputs}
        self._counting: set[int | None] = set()  # public values that tell the size of the batch, or a position in it
        self._by_row = {port.value for port in plan.inputs}  # secrets whose first axis counts the rows
        self._context: Context | None = None

    def observe(self, index: int, values: Mapping[int, Value]) -> None:
        node, step = self._plan.nodes[index], next(self._steps, None)
        sizes = _SIZES_INPUT.get(node.operator)
        counted = [place for place, value in enumerate(node.inputs) if value in self._counting and place != sizes]
        if step is None or step.node is not node or (counted and node.operator in (WHILE, REPEAT)):
            raise _MixedError
        for value, before in zip((each for each in node.outputs if each is not None), step.results, strict=True):
            x = values[value]
            if isinstance(x, Secret) and isinstance(before, tuple) and not counted:
                cast(MutableMapping[int, Value], values)[value] = self._secret(node, values, value, x, before)
            elif isinstance(x, Secret) or isinstance(before, tuple):
                raise _MixedError
            elif np.array_equal(x, before):
                if counted and (node.operator not in _PICKS or counted != [0]):
                    self._counting.add(value)
            elif counted or not self._repeats(x, before):
                self._counting.add(value)

    def conclusion(self) -> Separation:
        context = self._context
        if next(self._steps, None) or not context or context.rows != self._many or not self._outputs <= self._by_row:
            return Separation.NONE
        return Separation.ANSWERS if context.pooled else Separation.VERDICTS

    def _secret(self, node: Node, values: Mapping[int, Value], value: int, x: Secret, before: Shape) -> Secret:
        self._context = x.context
        if x.origin is Origin.NONE and x.shape == before:
            return x
        axis = self._grown_axis(x.shape, before)
        if axis is not None and x.origin is Origin.NONE and node.operator != "Resize":
            x = x.with_rows_on(axis)  # a weight that is repeated for each row, and may be summed over them later
        if axis is None or not x.laps or x.laps % max(1, math.prod(x.shape[:axis])):
            raise _MixedError
        if reads_positions(node, values, x.ndim, axis):
            raise _MixedError
        if axis == 0 and x.origin is Origin.OWN_ROW:
            self._by_row.add(value)
        return x

    def _repeats(self, x: Words, before: Words) -> bool:
        """Whether a public array holds the same block for each row."""
        if (axis := self._grown_axis(x.shape, before.shape)) is None:
            return False
        first, *others = np.split(before, self._few, axis) + np.split(x, self._many, axis)
        return all(np.array_equal(first, block) for block in others)

    def _grown_axis(self, shape: Shape, before: Shape) -> int | None:
        """The one axis that differs, if it grows in step with the rows."""
        axes = [axis for axis, (new, old) in enumerate(zip(shape, before, strict=False)) if new != old]
        if len(shape) != len(before) or len(axes) != 1:
            return None
        new, old = shape[axes[0]], before[axes[0]]
        return axes[0] if old % self._few == 0 and new * self._few == old * self._many else None
