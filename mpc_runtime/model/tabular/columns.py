"""Where the columns of a table come from, and which of them a model keeps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from dataclasses import replace as changed

import numpy as np

from mpc_runtime.errors import ModelError
from mpc_runtime.model import coding
from mpc_runtime.model.graph import ELEMENT_TYPES, Graph, Step
from mpc_runtime.ops import trees
from mpc_runtime.ring.words import Words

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
MOVES = ("Concat", "Reshape", "Flatten", "Gather", "Select", "Slice", "Squeeze", "Unsqueeze", "SelectByMatrix")


@dataclass(frozen=True)
class Source:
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
    def keys(self) -> int:
        """An input has two for each column: a missing value is below all others in one, and above them in the other."""
        return self.width * (1 + self.keyed)

    @property
    def last(self) -> int:
        return int(coding.ordinals(np.array(np.finfo(self.kind).max))) if self.keyed else (1 << self.bits - 1) - 2

    def values(self, ordinals: Words) -> Words:
        if self.keyed:
            return coding.from_ordinals(ordinals, self.kind)
        return np.ldexp(ordinals, -trees.REAL_FRACTION * (self.kind == "real"))


@dataclass(frozen=True)
class Part:
    """Those columns of a table that one chain of steps makes from a source's."""

    source: Source
    places: Words  # in the table
    columns: Words  # in the source
    chain: tuple[tuple[Callable[[Words, Words], Words], Words], ...] = ()  # each with a constant for each column

    def take(self, which: Words, places: Words) -> "Part":
        return Part(self.source, places, self.columns[which], tuple((f, c[which]) for f, c in self.chain))

    def then(self, function: Callable[[Words, Words], Words], constants: Words) -> "Part":
        return changed(self, chain=(*self.chain, (function, constants[self.places])))

    def apply(self, values: Words) -> Words:
        with np.errstate(all="ignore"):
            for function, constants in self.chain:
                values = function(values, constants)
                if values.dtype.kind == "f":  # an infinity times 0 would pass for a missing value
                    values = values.clip(np.finfo(values.dtype).min, np.finfo(values.dtype).max)
        return values


def width_of(parts: list[Part]) -> int:
    return sum(len(part.places) for part in parts)


def pick(parts: list[Part], indices: Words) -> list[Part]:
    """The parts of the table whose columns are those at `indices`. A part may be left with none."""
    picked = []
    for part in parts:
        own = np.full(width_of(parts), -1)
        own[part.places] = np.arange(len(part.places))
        places = np.flatnonzero(own[indices] >= 0)
        picked.append(part.take(own[indices][places], places))
    return picked


def _cast(dtype: str) -> Callable[[Words, Words], Words]:
    return lambda x, _: x.astype(dtype)


class Tracer:
    def __init__(self, graph: Graph, widths: Mapping[str, int]) -> None:
        self._graph, self._widths = graph, widths
        self._producers = {name: step for step in graph.steps for name in step.outputs}
        self._ports = {port.name: port for port in graph.inputs}
        self._known: dict[str, list[Part] | None] = {}

    def parts(self, name: str, depth: int = 0) -> list[Part] | None:
        if name not in self._known:
            step = self._producers.get(name)
            followed = self._follow(step, depth + 1) if step and depth < _DEEPEST else None
            self._known[name] = followed or self._as_source(name)
        return self._known[name]

    def _as_source(self, name: str) -> list[Part] | None:
        if name not in self._widths or name in self._graph.constants:
            return None
        dtype = self._ports[name].dtype if name in self._ports else ""
        kind = dtype if dtype in coding.KEY_BITS else "whole" if self._is_whole(name, 0) else "real"
        columns = np.arange(self._widths[name])
        return [Part(Source(name, len(columns), kind), columns, columns)]

    def _is_whole(self, name: str, depth: int) -> bool:
        if name in self._ports:
            return self._ports[name].integer
        step = self._producers.get(name)
        if step is None or step.operator not in (*MOVES, "Cast") or depth > 8:
            return step is not None and step.operator == "Match"
        return all(self._is_whole(each, depth + 1) for each in step.inputs[: None if step.operator == "Concat" else 1])

    def _follow(self, step: Step, depth: int) -> list[Part] | None:
        if step.operator == "Concat" and step.attributes.get("axis") in (1, -1):
            joined: list[Part] = []
            for name in step.inputs:
                if (more := self.parts(name, depth)) is None:
                    return None
                start = width_of(joined)
                joined += [changed(part, places=part.places + start) for part in more]
            return joined if len(joined) <= MOST_SELECTORS >> 12 else None
        if step.operator not in (*_ORDERLY, *MOVES, "Cast") or (parts := self.parts(step.inputs[0], depth)) is None:
            return None
        width, constant = width_of(parts), self._graph.constants.get(step.inputs[-1])
        if step.operator == "Cast" and (dtype := ELEMENT_TYPES[step.attributes["to"]]) in coding.KEY_BITS:
            return [part.then(_cast(dtype), np.zeros(width)) for part in parts]
        if constant is None or len(step.inputs) != 2:
            return None
        if step.operator == "Reshape" and constant.tolist() in ([-1, width], [0, width], [0, -1]):
            return parts
        by_column = step.operator == "Gather" and step.attributes.get("axis") in (1, -1) and constant.ndim == 1
        if by_column or step.operator == "Select":
            return pick(parts, constant.reshape(-1))
        fits = constant.shape in ((), (1,), (1, 1), (width,), (1, width)) and constant.dtype.kind == "f"
        if step.operator in _ORDERLY and fits and (step.operator != "Div" or constant.all()):
            constants = np.broadcast_to(constant.reshape(-1), width)
            return [part.then(_ORDERLY[step.operator], constants) for part in parts]
        return None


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
