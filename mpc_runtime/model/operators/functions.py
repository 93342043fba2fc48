"""Smooth functions, softmax and the normalisations of transformers. docs/functions.md gives errors and costs."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators.arithmetic import divide_public
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.ops import exponential, roots, smooth
from mpc_runtime.ops.normalization import moments
from mpc_runtime.ops.softmax import log_softmax, softmax
from mpc_runtime.tensor.secret import Secret, Value

operator("Exp", clear=np.exp)(exponential.exp)
operator("Log", clear=np.log)(exponential.log)
operator("Reciprocal", clear=np.reciprocal)(roots.reciprocal)
operator("Sqrt", clear=np.sqrt)(roots.sqrt)
operator("InverseRoot", clear=lambda x: 1 / np.sqrt(x), internal=True)(roots.rsqrt)
operator("Sin", clear=np.sin)(smooth.sin)
operator("Cos", clear=np.cos)(smooth.cos)
operator("Erf")(smooth.erf)
operator("Tanh")(smooth.tanh)
operator("Sigmoid")(smooth.sigmoid)
operator("Silu", internal=True)(smooth.silu)


@operator("Div", clear=divide_public)
def divide(a: Value, b: Value) -> Value:
    return roots.divide(a, b)


@operator("Pow", public_if_fixed=(1,), clear=lambda x, exponent: np.power(x, exponent).astype(x.dtype))
def power(x: Secret, exponent: Value) -> Secret:
    return exponential.power(x, exponent)


@operator("Gelu", choices={"approximate": ("none", "tanh")})
def gelu(x: Secret, *, approximate: str = "none") -> Secret:
    return smooth.gelu(x, approximate == "tanh")


@operator("Swish", lowering=True)
def swish(graph: Graph, step: Step, x: str, *, alpha: float | None = None) -> None:
    scaled = x if alpha is None else graph.then(step, "Mul", [x, graph.constant(alpha)])
    graph.then(step, "Mul", [x, graph.then(step, "Sigmoid", [scaled])], step.outputs[0])


def _register_over_axis(name: str, function: Callable[[Secret, int], Secret]) -> None:
    @operator(name)
    def over_all_later_axes(x: Secret, *, axis: int = 1) -> Secret:
        first = normalize_axis_index(axis, x.ndim)
        return function(x.reshape(*x.shape[:first], math.prod(x.shape[first:])), -1).reshape(x.shape)

    @operator(name, since=13)
    def over_one_axis(x: Secret, *, axis: int = -1) -> Secret:
        return function(x, axis)


_register_over_axis("Softmax", softmax)
_register_over_axis("LogSoftmax", log_softmax)


@operator("Standardize", outputs=3, internal=True)
def standardize(
    x: Secret, *, epsilon: float, axes: Sequence[int] = (), axis: int = -1, centre: bool = True
) -> tuple[Secret | None, ...]:
    """Over `axes`, or else over all from `axis` on. The further outputs are the mean and 1 / deviation."""
    return moments(x, tuple(axes or range(normalize_axis_index(axis, x.ndim), x.ndim)), epsilon, centre)


@operator("LayerNormalization", lowering=True, outputs=3)
def layer_normalization(
    graph: Graph,
    step: Step,
    x: str,
    scale: str,
    bias: str = "",
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> None:
    standardized = graph.then(step, "Standardize", [x], axis=axis, epsilon=epsilon)
    graph.steps[-1].outputs += step.outputs[1:]
    scaled = graph.then(step, "Mul", [standardized, scale], "" if bias else step.outputs[0])
    if bias:
        graph.then(step, "Add", [scaled, bias], step.outputs[0])


@operator("RMSNormalization", lowering=True)
def rms_normalization(
    graph: Graph, step: Step, x: str, scale: str, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> None:
    standardized = graph.then(step, "Standardize", [x], axis=axis, epsilon=epsilon, centre=False)
    graph.then(step, "Mul", [standardized, scale], step.outputs[0])
