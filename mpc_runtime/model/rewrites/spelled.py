"""Functions that an exporter spelled out. As one operator each is cheaper, and its inner values cannot overflow.

The only values read are scalars that define the function, such as GELU's one half, and a norm's epsilon.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mpc_runtime.model.graph import ELEMENT_TYPES, Graph, Step
from mpc_runtime.ring.words import Words

_erf = np.vectorize(math.erf)
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Neg": np.negative,
    "Erf": _erf,
    "Tanh": np.tanh,
}
_LONGEST_SPELLING = 10  # steps from a GELU's input to its output
_PROBES = np.array([-3000, -50, *np.linspace(-6, 6, 49), 50, 3000])
_GELU = {
    "none": _PROBES / 2 * (1 + _erf(_PROBES / math.sqrt(2))),
    "tanh": _PROBES / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (_PROBES + 0.044715 * _PROBES**3))),
}


class Reader:
    """Looks behind values."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.producers = {step.outputs[0]: step for step in graph.steps}

    def made_by(self, name: str, *operators: str) -> Step | None:
        step = self.producers.get(name)
        return step if step is not None and step.operator in operators else None

    def scalar(self, name: str) -> float | None:
        array = self.graph.constants.get(name)
        return float(array.item()) if array is not None and array.size == 1 and array.dtype.kind in "fi" else None

    def rank(self, name: str) -> int:
        return self.graph.constants[name].ndim if name in self.graph.constants else self.graph.ranks.get(name, 0)


def become(step: Step, operator: str, inputs: list[str], **attributes: Any) -> None:
    step.operator, step.inputs, step.attributes = operator, inputs, attributes


def either_order(step: Step) -> list[list[str]]:
    return [step.inputs, step.inputs[::-1]]


def drop_real_casts(graph: Graph) -> None:
    """All real types are held alike."""
    reals = [number for number, name in ELEMENT_TYPES.items() if name.startswith("float")]
    for step in graph.steps:
        if step.operator == "Cast" and step.attributes["to"] in reals and graph.types.get(step.inputs[0]) in reals:
            become(step, "Identity", step.inputs)


def _behind(reader: Reader, name: str) -> Iterator[str]:
    """The values from which few elementwise steps lead here."""
    level = [name]
    for _ in range(_LONGEST_SPELLING):
        steps = filter(None, (reader.made_by(each, *_ELEMENTWISE) for each in level))
        level = list(dict.fromkeys(each for step in steps for each in step.inputs))
        yield from (each for each in level if each not in reader.graph.constants)


def _probe(reader: Reader, name: str, source: str, depth: int = _LONGEST_SPELLING) -> Words | float | None:
    """What the value is where `source` is the probes, if it depends on nothing else."""
    if name == source:
        return _PROBES
    step = reader.made_by(name, *_ELEMENTWISE)
    if step is None or not depth:
        return reader.scalar(name) if reader.rank(name) <= reader.rank(source) else None
    arguments = []
    for each in step.inputs:
        if (argument := _probe(reader, each, source, depth - 1)) is None:
            return None
        arguments.append(argument)
    with np.errstate(all="ignore"):
        return np.asarray(_ELEMENTWISE[step.operator](*arguments))


def _find_gelu(reader: Reader, step: Step) -> None:
    """Exporters order GELU's factors in many ways, so it is known by its values."""
    behind = list(dict.fromkeys(_behind(reader, step.outputs[0])))
    for form, operator in (("none", "Erf"), ("tanh", "Tanh")):
        for source in behind if any(reader.made_by(name, operator) for name in behind) else ():
            values = _probe(reader, step.outputs[0], source)
            if values is not None and np.allclose(values, _GELU[form], 0, 5e-5):
                return become(step, "Gelu", [source], approximate=form)
    return None


def recognise_activations(graph: Graph) -> None:
    reader = Reader(graph)
    for step in graph.steps:
        if step.operator == "Mul":
            for x, gate in either_order(step):
                if (sigmoid := reader.made_by(gate, "Sigmoid")) and sigmoid.inputs == [x]:
                    become(step, "Silu", [x])
        if step.operator in ("Mul", "Div"):
            _find_gelu(reader, step)
        elif step.operator == "Log" and (softmax := reader.made_by(step.inputs[0], "Softmax")):
            become(step, "LogSoftmax", list(softmax.inputs), **softmax.attributes)
            step.version = softmax.version


def _mean(reader: Reader, name: str) -> tuple[str, list[int]] | None:
    """What is averaged, and over which axes, if they stay."""
    step = reader.made_by(name, "ReduceMean")
    if step is None or not step.attributes.get("keepdims", 1):
        return None
    axes = reader.graph.constants.get(step.inputs[1], ()) if len(step.inputs) > 1 else step.attributes.get("axes", ())
    return (step.inputs[0], np.ravel(axes).tolist()) if np.size(axes) else None


def _centred(reader: Reader, name: str, axes: list[int]) -> str | None:
    step = reader.made_by(name, "Sub")
    return step.inputs[0] if step and _mean(reader, step.inputs[1]) == (step.inputs[0], axes) else None


def _squared(reader: Reader, name: str) -> str | None:
    step = reader.made_by(name, "Pow", "Mul")
    square = step and (reader.scalar(step.inputs[1]) == 2 if step.operator == "Pow" else len(set(step.inputs)) == 1)
    return step.inputs[0] if step and square else None


def _find_norm(reader: Reader, step: Step, top: str, under_root: str) -> None:
    total = reader.made_by(under_root, "Add")
    for variance, small in either_order(total) if total else ():
        epsilon, mean = reader.scalar(small), _mean(reader, variance)
        if epsilon is None or not 0 <= epsilon < 1 or mean is None or not (base := _squared(reader, mean[0])):
            continue
        source = _centred(reader, base, mean[1])
        if top == base or (source and source == _centred(reader, top, mean[1])):
            become(step, "Standardize", [source or base], axes=mean[1], epsilon=epsilon, centre=bool(source))


def _under_inverse_root(reader: Reader, step: Step) -> str | None:
    if step.operator == "Pow":
        return step.inputs[0] if reader.scalar(step.inputs[1]) == -0.5 else None
    inverts = step.operator == "Reciprocal" or (step.operator == "Div" and reader.scalar(step.inputs[0]) == 1)
    root = reader.made_by(step.inputs[-1], "Sqrt") if inverts else None
    return root.inputs[0] if root else None


def recognise_norms(graph: Graph) -> None:
    """LayerNorm and RMSNorm, up to their scale and bias; and any other reciprocal of a root."""
    reader = Reader(graph)
    for step in graph.steps:
        under = _under_inverse_root(reader, step)
        if under and all(reader.rank(name) <= reader.rank(under) for name in step.inputs if name in graph.constants):
            become(step, "InverseRoot", [under])
        elif step.operator == "Div" and (root := reader.made_by(step.inputs[1], "Sqrt")):
            _find_norm(reader, step, step.inputs[0], root.inputs[0])
        elif step.operator == "Mul":
            for top, factor in either_order(step):
                if root := reader.made_by(factor, "InverseRoot"):
                    _find_norm(reader, step, top, root.inputs[0])
