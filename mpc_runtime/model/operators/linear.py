"""Sums, products and batch normalisation."""

import numpy as np

from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators.registry import elementwise, operator
from mpc_runtime.ops.shape import V, along_channels, move_axis
from mpc_runtime.tensor.secret import Secret, Value


@operator("Add", wraps=True)
def add(a: Value, b: Value) -> Value:
    return a + b


@operator("Sub", wraps=True)
def subtract(a: Value, b: Value) -> Value:
    return a - b


@operator("Mul", factors={0: elementwise, 1: elementwise}, wraps=True)
def multiply(a: Value, b: Value) -> Value:
    return a * b


@operator("MatMul", factors={0: lambda rank: (rank - 1,), 1: lambda rank: (max(rank - 2, 0),)}, wraps=True)
def matmul(a: Value, b: Value) -> Value:
    return a @ b


@operator("SwapLastAxes", internal=True)
def swap_last_axes(x: V) -> V:
    return move_axis(x, -1, -2) if x.ndim > 1 else x


@operator("Gemm", lowering=True)
def gemm(
    graph: Graph,
    step: Step,
    a: str,
    b: str,
    c: str = "",
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> None:
    def prepared(name: str, transposed: int, scale: float) -> str:
        if (array := graph.constants.get(name)) is not None:
            array = np.ascontiguousarray(swap_last_axes(array)) if transposed else array
            return graph.constant(array if scale == 1 else array * np.float64(scale))
        name = graph.then(step, "SwapLastAxes", [name]) if transposed else name
        return name if scale == 1 else graph.then(step, "Mul", [name, graph.constant(scale)])

    c = c if beta else ""
    factors = [prepared(a, transA, 1), prepared(b, transB, alpha)]
    product = graph.then(step, "MatMul", factors, "" if c else step.outputs[0])
    graph.ranks[product] = graph.ranks.get(a, 2)
    if c:
        graph.then(step, "Add", [product, prepared(c, 0, beta)], step.outputs[0])


@operator("BatchNormalization", lowering=True, choices={"training_mode": (0,)})
def batch_normalization(
    graph: Graph,
    step: Step,
    x: str,
    *statistics: str,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> None:
    if not all(name in graph.constants for name in statistics):
        graph.then(step, "NormalizeChannels", [x, *statistics], step.outputs[0], epsilon=epsilon)
        return
    gamma, beta, mean, variance = (graph.constants[name].astype(np.float64) for name in statistics)
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + epsilon)
    graph.then(step, "ScaleChannels", [x, graph.constant(scale), graph.constant(beta - mean * scale)], step.outputs[0])


@operator("ScaleChannels", factors={1: elementwise}, internal=True)
def scale_channels(x: Secret, scale: Secret, shift: Secret) -> Secret:
    return x * along_channels(scale, x.ndim) + along_channels(shift, x.ndim)
