"""A rough estimate of each tensor's size and rounding error, from the weights alone, to find what is worth a trial."""

import math
from typing import NamedTuple

import numpy as np

from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.plan import WHILE
from mpc_runtime.model.structure import operator_of, private_values
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.formats import Format

_SUSPECT = 2.0**-8  # an error: absolute, or relative where the values are under 1
_NORMALISING = ("Standardize", "InstanceNormalization", "GroupNormalization", "LpNormalization")
_RECTIFIERS = ("Relu", "Clip", "Gelu", "Silu", "HardSwish")  # trained biases switch most of their units off
_PRODUCTS = ("Mul", "MatMul", "Conv", "Einsum")


class _Spread(NamedTuple):
    """Root mean squares."""

    size: float
    error: float


def may_magnify(graph: Graph, format: Format) -> bool:
    """For inputs of about 1."""
    rounding, private = 2.0**-format.fraction / 2, private_values(graph)
    spreads = {port.name: _Spread(1, 0 if port.integer else rounding) for port in graph.inputs}
    for step in graph.steps:
        if step.operator == WHILE:  # the number of trips is not known
            return True
        if any(name in private for name in step.outputs):
            size, error = _after(graph, step, spreads, rounding)
            if error > _SUSPECT * min(1, size):
                return True
            spreads |= dict.fromkeys(step.outputs, _Spread(size, error))
    return False


def _after(graph: Graph, step: Step, spreads: dict[str, _Spread], rounding: float) -> _Spread:
    given = [spreads[name] for name in step.inputs if name and name in spreads] or [_Spread(1, 0)]
    size, error = (math.hypot(*column) for column in zip(*given, strict=True))
    if step.operator in _NORMALISING:
        size, error = 1, error / (size or 1)
    elif step.operator in _RECTIFIERS:
        size, error = size / 2, error / 2
    elif step.operator in _PRODUCTS and len(given) == 2:
        a, b = given
        size, error = a.size * b.size, math.hypot(a.size * b.error, b.size * a.error, rounding)
    operator = operator_of(step)
    for index, name in enumerate(step.inputs):
        array = graph.constants.get(name)
        if array is None or array.dtype.kind != "f" or not array.size or index in operator.structure:
            continue
        if summed_axes := operator.factors.get(index):
            gain = _root_mean_square(array) * math.sqrt(math.prod(array.shape[i] for i in summed_axes(array.ndim)))
            size, error = size * gain, math.hypot(error * gain, rounding)
        elif step.operator in ("Add", "Sub", "Conv"):
            size = math.hypot(size, _root_mean_square(array))
    return _Spread(size, error)


def _root_mean_square(array: Words) -> float:
    flat = array.ravel("K").astype(np.result_type(array, np.float32), copy=False)
    return math.sqrt(np.einsum("i,i", flat, flat) / flat.size)
