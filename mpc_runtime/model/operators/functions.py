"""Smooth functions and softmax. docs/functions.md gives errors and costs."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.ops import exponential, roots, smooth
from mpc_runtime.ops.softmax import log_softmax, softmax
from mpc_runtime.tensor.secret import Secret

operator("Exp", clear=np.exp, approximate=True)(exponential.exp)
operator("Log", clear=np.log, approximate=True)(exponential.log)
operator("Reciprocal", clear=np.reciprocal)(roots.reciprocal)
operator("Sqrt", clear=np.sqrt)(roots.sqrt)
operator("InverseRoot", clear=lambda x: 1 / np.sqrt(x), internal=True, approximate=True)(roots.rsqrt)
operator("Sin", clear=np.sin, approximate=True)(smooth.sin)
operator("Cos", clear=np.cos, approximate=True)(smooth.cos)
operator("Erf", approximate=True)(smooth.erf)
operator("Tanh", approximate=True)(smooth.tanh)
operator("Sigmoid", approximate=True)(smooth.sigmoid)
operator("Silu", internal=True, approximate=True)(smooth.silu)


@operator("Gelu", choices={"approximate": ("none", "tanh")}, approximate=True)
def gelu(x: Secret, *, approximate: str = "none") -> Secret:
    return smooth.gelu(x, approximate == "tanh")


@operator("Swish", lowering=True)
def swish(graph: Graph, step: Step, x: str, *, alpha: float | None = None) -> None:
    scaled = x if alpha is None else graph.then(step, "Mul", [x, graph.constant(alpha)])
    graph.then(step, "Mul", [x, graph.then(step, "Sigmoid", [scaled])], step.outputs[0])


def _register_over_axis(name: str, function: Callable[[Secret, int], Secret]) -> None:
    @operator(name, approximate=True)
    def over_all_later_axes(x: Secret, *, axis: int = 1) -> Secret:
        first = normalize_axis_index(axis, x.ndim)
        return function(x.reshape(*x.shape[:first], math.prod(x.shape[first:])), -1).reshape(x.shape)

    @operator(name, since=13, approximate=True)
    def over_one_axis(x: Secret, *, axis: int = -1) -> Secret:
        return function(x, axis)


_register_over_axis("Softmax", softmax)
_register_over_axis("LogSoftmax", log_softmax)
