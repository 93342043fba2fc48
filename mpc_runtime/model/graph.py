"""A model as its owner edits it: named values, and constants in the clear. Importers build it; passes rewrite it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.plan import Port, Weight
from mpc_runtime.ring.words import Words

# By ONNX's numbers. Every real type is held in the same fixed point, so bfloat16 needs no type of its own.
ELEMENT_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "float32",
}
FLOAT, UINT8, INT64, BOOL, FLOAT16, DOUBLE = 1, 2, 7, 9, 10, 11


@dataclass
class Step:
    operator: str
    version: int
    inputs: list[str]  # "" stands for one that is left out
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    label: str = ""  # for the owner's error messages


@dataclass(frozen=True)
class Body:
    """A branch or a loop's body, as an attribute."""

    outputs: int
    add: Callable[[Sequence[str]], list[str]]  # appends its steps, for these arguments, and returns its results


@dataclass
class Graph:
    inputs: list[Port]  # each is the value of its own name; `value` and `format` are filled in later
    outputs: list[Port]
    steps: list[Step] = field(default_factory=list)
    constants: dict[str, Words] = field(default_factory=dict)
    public: set[str] = field(default_factory=set)  # the constants that their author has marked so
    ranks: dict[str, int] = field(default_factory=dict)  # of the values whose rank is known
    types: dict[str, int] = field(default_factory=dict)  # ONNX's element types, where known
    stated: dict[str, Weight] = field(default_factory=dict)  # the constants whose format their author has fixed
    texts: tuple[str, ...] = ()
    _made: int = 0

    def element_type(self, name: str) -> int:
        if self.types.get(name) not in ELEMENT_TYPES:
            raise UnsupportedModelError("an unknown or unsupported element type")
        return self.types[name]

    def new_name(self) -> str:
        self._made += 1
        return f"\0{self._made}"

    def constant(self, value: ArrayLike) -> str:
        name = self.new_name()
        self.constants[name] = np.asarray(value)
        return name

    def then(self, like: Step, operator: str, inputs: Sequence[str], output: str = "", **attributes: Any) -> str:
        """Append a step that does part of the work of `like`, and return its output."""
        output = output or self.new_name()
        self.steps.append(Step(operator, like.version, list(inputs), [output], attributes, like.label))
        return output

    def finish_with(self, output: str, operator: str, *others: str) -> None:
        """Pass an output through one more step. It keeps its name, so the step that gave it gives another."""
        step, renamed = next(step for step in self.steps if output in step.outputs), self.new_name()
        for each in self.steps:
            each.inputs = [renamed if name == output else name for name in each.inputs]
        step.outputs[step.outputs.index(output)] = renamed
        self.then(step, operator, [renamed, *others], output)

    def readers(self) -> Counter[str]:
        return Counter([*(name for step in self.steps for name in step.inputs), *(port.name for port in self.outputs)])
