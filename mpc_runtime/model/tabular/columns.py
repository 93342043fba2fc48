"""Where the columns of a table come from, so that trees can compare the client's own floats.

A scaler or an imputer before a tree keeps or reverses the order of a column. So the owner moves each threshold back
through such steps, in the model's own floating point, to the first input at which the comparison changes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from dataclasses import replace as changed
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from mpc_runtime.errors import ModelError, RangeError, UnsupportedModelError
from mpc_runtime.model import coding
from mpc_runtime.model.graph import ELEMENT_TYPES, Graph, Step
from mpc_runtime.model.passes import drop_unused
from mpc_runtime.model.plan import Weight
from mpc_runtime.model.tabular.forest import Comparison, Forest, cut_into_blocks, largest_sum
from mpc_runtime.ops import trees
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.formats import Format

MOST_SELECTORS = 1 << 27  # comparisons times columns
_DEEPEST = 64  # steps that a column is followed through
_ORDERLY: dict[str, Callable[[Words, Words], Words]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Greater": np.greater,
    "Impute": lambda x, value: np.where(np.isnan(x), value, x),
}
_MOVES = ("Concat", "Reshape", "Flatten", "Gather", "Select", "Slice", "Squeeze", "Unsqueeze", "Cast")


@dataclass(frozen=True)
class _Source:
    """A table that the parties compare: an input's keys, or else a value that they have computed."""

    name: str
    width: int
    kind: str  # an input's type, "whole" or "real"

    @property
    def bits(self) -> int:
        return trees.COMPUTED_BITS[self.kind] if self.kind in trees.COMPUTED_BITS else coding.KEY_BITS[self.kind]

    @property
    def keyed(self) -> bool:
        return self.kind in coding.KEY_BITS

    @property
    def last(self) -> int:
        return int(coding.ordinals(np.array(np.finfo(self.kind).max))) if self.keyed else (1 << self.bits - 1) - 2

    def values(self, ordinals: Words) -> Words:
        if self.keyed:
            return coding.from_ordinals(ordinals, self.kind)
        return np.ldexp(ordinals, -trees.REAL_FRACTION * (self.kind == "real"))


@dataclass(frozen=True)
class _Part:
    """Those columns of a table that one chain of steps makes from a source's."""

    source: _Source
    places: Words  # in the table
    columns: Words  # in the source
    chain: tuple[tuple[Callable[[Words, Words], Words], Words], ...] = ()  # each with a constant for each column

    def take(self, which: Words, places: Words) -> "_Part":
        return _Part(self.source, places, self.columns[which], tuple((f, c[which]) for f, c in self.chain))

    def then(self, function: Callable[[Words, Words], Words], constants: Words) -> "_Part":
        return changed(self, chain=(*self.chain, (function, constants[self.places])))

    def apply(self, values: Words) -> Words:
        with np.errstate(all="ignore"):
            for function, constants in self.chain:
                values = function(values, constants)
                if values.dtype.kind == "f":  # an infinity times 0 would pass for a missing value
                    values = values.clip(np.finfo(values.dtype).min, np.finfo(values.dtype).max)
        return values


def _width(parts: list[_Part]) -> int:
    return sum(len(part.places) for part in parts)


def _pick(parts: list[_Part], indices: Words) -> list[_Part]:
    """The parts of the table whose columns are those at `indices`. A part may be left with none."""
    picked = []
    for part in parts:
        own = np.full(_width(parts), -1)
        own[part.places] = np.arange(len(part.places))
        places = np.flatnonzero(own[indices] >= 0)
        picked.append(part.take(own[indices][places], places))
    return picked


def _cast(dtype: str) -> Callable[[Words, Words], Words]:
    return lambda x, _: x.astype(dtype)


class _Tracer:
    def __init__(self, graph: Graph, widths: Mapping[str, int]) -> None:
        self._graph, self._widths = graph, widths
        self._producers = {name: step for step in graph.steps for name in step.outputs}
        self._ports = {port.name: port for port in graph.inputs}
        self._known: dict[str, list[_Part] | None] = {}

    def parts(self, name: str, depth: int = 0) -> list[_Part] | None:
        if name not in self._known:
            step = self._producers.get(name)
            followed = self._follow(step, depth + 1) if step and depth < _DEEPEST else None
            self._known[name] = followed or self._as_source(name)
        return self._known[name]

    def _as_source(self, name: str) -> list[_Part] | None:
        if name not in self._widths or name in self._graph.constants:
            return None
        dtype = self._ports[name].dtype if name in self._ports else ""
        kind = dtype if dtype in coding.KEY_BITS else "whole" if self._is_whole(name, 0) else "real"
        columns = np.arange(self._widths[name])
        return [_Part(_Source(name, len(columns), kind), columns, columns)]

    def _is_whole(self, name: str, depth: int) -> bool:
        if name in self._ports:
            return self._ports[name].integer
        step = self._producers.get(name)
        if step is None or step.operator not in _MOVES or depth > 8:
            return step is not None and step.operator == "Match"
        return all(self._is_whole(each, depth + 1) for each in step.inputs[: None if step.operator == "Concat" else 1])

    def _follow(self, step: Step, depth: int) -> list[_Part] | None:
        if step.operator == "Concat" and step.attributes.get("axis") in (1, -1):
            joined: list[_Part] = []
            for name in step.inputs:
                if (more := self.parts(name, depth)) is None:
                    return None
                start = _width(joined)
                joined += [changed(part, places=part.places + start) for part in more]
            return joined if len(joined) <= MOST_SELECTORS >> 12 else None
        if step.operator not in (*_ORDERLY, *_MOVES) or (parts := self.parts(step.inputs[0], depth)) is None:
            return None
        width, constant = _width(parts), self._graph.constants.get(step.inputs[-1])
        if step.operator == "Cast" and (dtype := ELEMENT_TYPES[step.attributes["to"]]) in coding.KEY_BITS:
            return [part.then(_cast(dtype), np.zeros(width)) for part in parts]
        if constant is None or len(step.inputs) != 2:
            return None
        if step.operator == "Reshape" and constant.tolist() in ([-1, width], [0, width], [0, -1]):
            return parts
        by_column = step.operator == "Gather" and step.attributes.get("axis") in (1, -1) and constant.ndim == 1
        if by_column or step.operator == "Select":
            return _pick(parts, constant.reshape(-1))
        fits = constant.shape in ((), (1,), (1, 1), (width,), (1, width)) and constant.dtype.kind == "f"
        if step.operator in _ORDERLY and fits and (step.operator != "Div" or constant.all()):
            constants = np.broadcast_to(constant.reshape(-1), width)
            return [part.then(_ORDERLY[step.operator], constants) for part in parts]
        return None


def _boundaries(part: _Part, values: Words, strict: Words, if_missing: Words) -> tuple[Words, Words, Words]:
    """For one comparison on each column: the key at which it changes, whether it holds below that key rather than
    from it on, and whether a missing value belongs above.
    """
    source = part.source

    def holds(inputs: Words) -> Words:
        features = part.apply(inputs).astype(np.float64)
        return np.where(np.isnan(features), if_missing, np.where(strict, features > values, features >= values))

    below, above = np.full(len(values), -source.last), np.full(len(values), source.last + 1)
    at_first = holds(source.values(below))
    for _ in range(source.last.bit_length() + 2):
        middle = (below >> 1) + (above >> 1) + (below & above & 1)
        same = holds(source.values(middle)) == at_first
        below, above = np.where(same, middle, below), np.where(same, above, middle)
    if not source.keyed:
        return above, at_first, np.zeros(len(values), bool)
    # Where a key stands for several doubles, it goes the way of the one that equals the threshold.
    keys = np.where(strict != at_first, coding.as_keys(below, source.kind) + 1, coding.as_keys(above, source.kind))
    return keys, at_first, holds(np.full(len(values), np.nan, source.kind)) != at_first


def _locate(parts: list[_Part], comparisons: list[Comparison]) -> tuple[list[_Source], Words, Words, Words]:
    """The sources, and for each comparison its column among theirs, its key, and whether it is reversed."""
    sources = list(dict.fromkeys(part.source for part in parts))
    starts = np.cumsum([0, *(source.width * (1 + source.keyed) for source in sources)])
    start_of = dict(zip(sources, starts, strict=False))
    features, values, strict, if_missing = np.array(comparisons, np.float64).reshape(-1, 4).T
    columns, keys, reversed_ = (np.zeros(len(features), np.int64) for _ in range(3))
    for part in _pick(parts, features.astype(np.int64)):
        at = part.places
        keys[at], reversed_[at], high = _boundaries(part, values[at], strict[at] != 0, if_missing[at] != 0)
        columns[at] = start_of[part.source] + part.columns + high * part.source.width
    return sources, columns, keys, reversed_


def _plant(graph: Graph, step: Step, forest: Forest, parts: list[_Part]) -> None:
    if any(not 0 <= branch.feature < _width(parts) for branch in forest.branches.values()):
        raise ModelError(f"{step.label} reads a column that its input does not have; export the model again")
    if not largest_sum(forest) < trees.SCORES.limit:
        raise RangeError(f"the leaves of {step.label} could sum past ±{trees.SCORES.limit:g}; scale the targets down")
    size, blocks = cut_into_blocks(forest)
    sources, columns, keys, reversed_ = _locate(parts, [each for block in blocks for each in block.comparisons])
    width = sum(source.width * (1 + source.keyed) for source in sources)
    if len(blocks) * size * max(width, size, forest.leaves.shape[1]) > MOST_SELECTORS:
        raise UnsupportedModelError(
            f"{step.label} makes {len(blocks) * size} comparisons over {width} keys, which takes over {MOST_SELECTORS} "
            "weights; train fewer or smaller trees, or select fewer features before exporting"
        )
    selectors, ways = np.zeros((len(blocks), size, width), np.int8), np.zeros((len(blocks), size, size), np.int16)
    thresholds, offsets = np.zeros((2, len(blocks), size, 1), np.int64)
    scores = np.zeros((len(blocks), size, forest.leaves.shape[1]))
    ends = pairwise(np.cumsum([0, *(len(block.comparisons) for block in blocks)]))
    for index, (block, (start, end)) in enumerate(zip(blocks, ends, strict=True)):
        count, leaves = end - start, len(block.leaves)
        selectors[index, np.arange(count), columns[start:end]] = 1
        thresholds[index, :count, 0] = keys[start:end]
        for leaf, factors in enumerate(block.ways):
            ways[index, leaf, list(factors)] = list(factors.values())
        offsets[index, :leaves, 0] = block.offsets + ways[index, :leaves, :count] @ reversed_[start:end]
        ways[index, :, :count] *= 1 - 2 * reversed_[start:end]
        scores[index, :leaves] = forest.leaves[block.leaves]

    def stated(array: Words, format: Format, gain: int = 0, terms: int = 0) -> str:
        name = graph.constant(array)
        graph.stated[name] = Weight(0, array.shape, format, "real" if gain else "integer", gain, terms)
        return name

    small = Format(0, size.bit_length() + 1)
    weights = [
        stated(selectors, Format(0, 2), 1, width),
        stated(thresholds, Format(0, max(source.bits for source in sources))),
        stated(ways, small, size // 2, size),
        stated(offsets, small),
        stated(scores, trees.SCORES, 1 << trees.SCORES.width - 1, 1),
    ]
    kinds = [source.kind for source in sources]
    graph.then(step, "Trees", [*weights, *(source.name for source in sources)], step.outputs[0], kinds=kinds)
    keyed = {source.name for source in sources if source.keyed}
    graph.inputs = [replace(port, views=("low", "high")) if port.name in keyed else port for port in graph.inputs]


def plant_forests(graph: Graph, widths: Mapping[str, int]) -> None:
    tracer, steps, graph.steps = _Tracer(graph, widths), graph.steps, []
    for step in steps:
        if step.operator != "Forest":
            graph.steps.append(step)
            continue
        try:
            parts = tracer.parts(step.inputs[0])
        except IndexError:
            raise ModelError(f"a step before {step.label} picks a column that is not there; export again") from None
        if parts is None:
            raise UnsupportedModelError(
                f"{step.label} needs a table whose number of columns is fixed; export the model with the shape "
                "[None, columns]"
            )
        _plant(graph, step, step.attributes["forest"], parts)
    drop_unused(graph)


def select_columns(graph: Graph, widths: Mapping[str, int]) -> None:
    """Which columns a model keeps is learned, and so secret. From a known width, one product picks them."""
    for step in graph.steps:
        if step.operator == "Select" and step.inputs[1] in graph.constants and step.inputs[0] in widths:
            indices, width = graph.constants[step.inputs[1]].reshape(-1), widths[step.inputs[0]]
            if ((indices < 0) | (indices >= width)).any():
                raise ModelError(f"{step.label} picks a column that is not there; export the model again")
            if width * len(indices) <= MOST_SELECTORS:
                chosen = graph.constant(np.arange(width)[:, None] == indices)
                step.operator, step.inputs = "SelectByMatrix", [step.inputs[0], chosen]
