"""Attention masks, whose fill is too large for fixed point.

A value that may hold the fill is followed as finite - fill * count, from the constant to the softmax, which then gets
the finite part and a bit for each hidden score. The steps that made the value stay until nothing reads them, so a fill
that reaches any other operator is still refused.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.rewrites.spelled import Reader, become, either_order

_ABSORBING = 9.9e8  # from here on, float32 loses the scores in the fill
_SMALLER_FILLS = (65504, 1e5, 1e6, 1e7, 1e8)
_FILL_IN_RANGE = 1e4
_BOOL = 9
# The operators that only pick and move, and the inputs whose elements they move.
_MOVERS = {
    **dict.fromkeys(["Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"], (0,)),
    **dict.fromkeys(["Slice", "Gather", "GatherND", "Trilu"], (0,)),
    "Where": (1, 2),
    "ScatterND": (0, 2),
}


@dataclass(frozen=True)
class _Parts:
    finite: str  # empty where it is zero
    count: str
    fill: float
    same_shape: bool = True  # else the parts only broadcast together
    solid: bool = False  # the count is nowhere zero


class _Splitter:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.reader = graph, Reader(graph)
        self.known: dict[str, _Parts | None] = {}
        self.bits: dict[str, str] = {}

    def public(self, value: Any) -> str:
        name = self.graph.constant(value)
        self.graph.public.add(name)
        return name

    def parts(self, name: str) -> _Parts | None:
        if name not in self.known:
            self.known[name] = self._of_constant(name)
        return self.known[name]

    def _of_constant(self, name: str) -> _Parts | None:
        array = self.graph.constants.get(name)
        if array is None or array.dtype.kind != "f" or not array.size:
            return None
        fill = abs(float(array.item())) if array.size == 1 else -float(array.min())
        if not (fill >= _ABSORBING or fill in _SMALLER_FILLS):
            return None
        if array.size == 1:
            return _Parts("", self.public(-np.sign(array).astype(np.int64)), fill, solid=True)
        hidden = array <= -min(fill, _ABSORBING)
        finite = np.where(hidden, 0, array)
        return _Parts(self.graph.constant(finite) if finite.any() else "", self.graph.constant(hidden), fill)

    def hidden(self, step: Step, count: str) -> str:
        if count not in self.bits:
            self.bits[count] = self.graph.then(step, "Hidden", [count])
        return self.bits[count]

    def like(self, step: Step, name: str, other: str) -> str:
        return self.graph.then(step, "Expand", [name, self.graph.then(step, "Shape", [other])])

    def aligned(self, step: Step, parts: _Parts) -> _Parts:
        if parts.same_shape or not parts.finite:
            return parts
        count = self.like(step, self.hidden(step, parts.count), parts.finite)
        return replace(parts, finite=self.like(step, parts.finite, count), count=count, same_shape=True)

    def again(self, step: Step, inputs: list[str]) -> str:
        return self.graph.then(step, step.operator, inputs, **step.attributes)

    def moved(self, step: Step, positions: tuple[int, ...]) -> _Parts | None:
        """Each part goes through the operator by itself."""
        given = {index: self.parts(step.inputs[index]) for index in positions}
        found = [parts for parts in given.values() if parts]
        if not found:
            return None
        fill, selects = min(parts.fill for parts in found), step.operator == "Where"
        finites, counts, plain = list(step.inputs), list(step.inputs), []
        for index, parts in given.items():
            name = step.inputs[index]
            if parts is None:
                counts[index] = self.public(0) if selects else self.like(step, self.public(0), name)
                plain += [] if selects and self.reader.scalar(name) == 0 and not self.reader.rank(name) else [name]
            else:
                parts = parts if selects else self.aligned(step, parts)
                zeros = self.public(0.0) if selects else self.like(step, self.public(0.0), parts.count)
                finites[index], counts[index] = parts.finite or zeros, parts.count
                plain += [parts.finite] * bool(parts.finite)
        solid = [parts.solid for parts in found]
        if selects and any(solid) and fill >= _ABSORBING and len(plain) == 1:
            finite = plain[0]  # what lies under the fill does not matter
        else:
            finite = self.again(step, finites) if plain else ""
        all_solid = len(found) == len(given) and all(solid) and step.operator != "Trilu"
        return _Parts(finite, self.again(step, counts), fill, not selects, all_solid)

    def added(self, step: Step) -> _Parts | None:
        left, right = map(self.parts, step.inputs)
        if not (left or right):
            return None

        def combined(a: str, b: str) -> str:
            if not a and b and step.operator == "Sub":
                return self.graph.then(step, "Neg", [b])
            return self.again(step, [a, b]) if a and b else a or b

        finite = combined(left.finite if left else step.inputs[0], right.finite if right else step.inputs[1])
        count = combined(left.count if left else "", right.count if right else "")
        return _Parts(finite, count, min(parts.fill for parts in (left, right) if parts), same_shape=False)

    def scaled(self, step: Step) -> _Parts | None:
        for name, factor in either_order(step)[: 1 + (step.operator == "Mul")]:
            if (parts := self.parts(name)) is None or self.parts(factor):
                continue
            if parts.fill >= _ABSORBING and (self.reader.scalar(factor) or 0) > 1e-3:
                return replace(parts, finite=parts.finite and self.again(step, [parts.finite, factor]))
            if not parts.finite and step.operator == "Mul" and factor not in self.graph.constants:
                return _Parts("", self.again(step, [parts.count, factor]), parts.fill)
        return None

    def follow(self, step: Step) -> _Parts | None:
        if step.operator == "Concat":
            return self.moved(step, tuple(range(len(step.inputs))))
        if step.operator in _MOVERS and step.attributes.get("reduction", "none") == "none":
            return self.moved(step, _MOVERS[step.operator])
        if step.operator in ("Add", "Sub"):
            return self.added(step)
        if step.operator in ("Mul", "Div"):
            return self.scaled(step)
        if step.operator == "Max" and len(step.inputs) == 2:  # keeps a sum of fills finite
            for name, floor in either_order(step):
                if (self.reader.scalar(floor) or 0) <= -_ABSORBING:
                    return self.parts(name)
        return None

    def read(self, step: Step) -> None:
        """Make a step that ends a mask's way read the parts instead."""
        parts = self.parts(step.inputs[3 if step.operator == "MaskedAttention" else 0]) if step.inputs else None
        if step.operator == "Equal":
            sides = [self.parts(name) for name in step.inputs]
            zero = [self.reader.scalar(name) == 0 for name in step.inputs]
            if any(sides) and all(not side.finite if side else plain for side, plain in zip(sides, zero, strict=True)):
                step.inputs = [side.count if side else name for side, name in zip(sides, step.inputs, strict=True)]
        elif parts is None:
            return
        elif step.operator == "Shape" or (step.attributes.get("to") == _BOOL and not parts.finite):
            step.inputs = [self.aligned(step, parts).count]
        elif step.operator == "Softmax" and parts.finite:
            as_masked(step, [parts.finite, self.hidden(step, parts.count)], **_treatment(parts.fill, "fail"))
        elif step.operator == "MaskedAttention":
            parts = self.aligned(step, parts)
            step.inputs[3:5] = parts.finite, self.hidden(step, parts.count)
            step.attributes |= _treatment(parts.fill, "zero")


def _treatment(fill: float, of_infinity: str) -> dict[str, Any]:
    if fill == math.inf:
        return {"empty": of_infinity}
    return {"empty": "uniform"} if fill >= _ABSORBING else {"empty": "plain", "fill": fill}


def as_masked(softmax: Step, inputs: list[str], **attributes: Any) -> None:
    flat = softmax.version < 13
    axis = softmax.attributes.get("axis", 1 if flat else -1)
    become(softmax, "MaskedSoftmax", inputs, axis=axis, flat=flat, **attributes)


def split_masks(graph: Graph) -> None:
    splitter, steps, graph.steps = _Splitter(graph), graph.steps, []
    for step in steps:
        if step.operator in ("Softmax", "MaskedAttention", "Shape", "Cast", "Equal"):
            splitter.read(step)
        splitter.known[step.outputs[0]] = splitter.follow(step)
        graph.steps.append(step)
        for other, factor in either_order(step) if step.operator == "Mul" else ():
            if abs(splitter.reader.scalar(factor) or 0) == _FILL_IN_RANGE:  # a number, but too large for a weight
                step.inputs = [other, splitter.public(graph.constants[factor])]
