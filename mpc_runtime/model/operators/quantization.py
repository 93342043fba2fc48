"""Quantised models. Their weights are dequantised by the owner; their activations are rounded as the model says."""

from typing import Any

import numpy as np

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.graph import ELEMENT_TYPES, UINT8, Graph, Step
from mpc_runtime.model.operators.registry import OPERATORS, elementwise, operator
from mpc_runtime.ops import logic, rounding
from mpc_runtime.ops.comparison import clip
from mpc_runtime.ops.reduction import reduce_max
from mpc_runtime.ops.roots import divide
from mpc_runtime.ops.shape import V, join
from mpc_runtime.ring.words import Shape
from mpc_runtime.tensor.secret import Secret, Value

_BOOST = 32  # scales are small, and the integers that they multiply leave room for more of their bits


def _spread(parameter: V, shape: Shape, axis: int, block: int = 0) -> V:
    """A scale or a zero point of the whole tensor, of each slice along an axis, or of each block along it."""
    if parameter.size == 1:
        return parameter.reshape(())
    if block:
        return parameter.take(np.arange(shape[axis]) // block, axis)
    return parameter.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape))) if parameter.ndim == 1 else parameter


def _rounded_ratio(a: Secret, b: Secret, estimate: Secret) -> Secret:
    """a / b to the nearest whole number, or the even one, for a positive b and an estimate that is within a half."""
    even = rounding.round_even(estimate * 0.5) * 2
    twice_rest = ((a - even * b) * 2)[..., None]
    beyond = join([twice_rest, -twice_rest], -1) > b[..., None]
    return even + beyond[..., 0] - beyond[..., 1]


def _saturated(count: Secret, zero: Value | None, dtype: str) -> Secret:
    return clip(count if zero is None else count + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)


@operator("Quantize", factors={1: elementwise}, internal=True, jumps=True)
def quantize(x: Secret, inverse: Value, zero: Value | None, *, axis: int, block: int, dtype: str) -> Secret:
    count = rounding.round_even(x * _spread(inverse, x.shape, axis, block))
    return _saturated(count, None if zero is None else _spread(zero, x.shape, axis, block), dtype)


@operator("QuantizeByRatio", internal=True, jumps=True)
def quantize_by_ratio(x: Secret, scale: Secret, zero: Value | None, *, axis: int, block: int, dtype: str) -> Secret:
    step = _spread(scale, x.shape, axis, block)
    count = _rounded_ratio(x, step, divide(x, step))
    return _saturated(count, None if zero is None else _spread(zero, x.shape, axis, block), dtype)


@operator("Dequantize", factors={1: elementwise}, internal=True)
def dequantize(x: Secret, scale: Value, zero: Value | None, *, axis: int, block: int, boost: int) -> Secret:
    centred = x if zero is None else x - _spread(zero, x.shape, axis, block)
    return centred * _spread(scale, x.shape, axis, block) * (1 / boost)


@operator("QuantizeLinear", lowering=True, choices={"output_dtype": (0, *ELEMENT_TYPES)})
def quantize_linear(
    graph: Graph,
    step: Step,
    x: str,
    scale: str,
    zero: str = "",
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> None:
    dtype = ELEMENT_TYPES[graph.element_type(zero) if zero else output_dtype or UINT8]
    name = "Quantize" if scale in graph.constants else "QuantizeByRatio"
    if scale in graph.constants:
        with np.errstate(divide="ignore"):
            scale = graph.constant(1 / graph.constants[scale].astype(np.float64))
    graph.then(step, name, [x, scale, zero], step.outputs[0], axis=axis, block=block_size, dtype=dtype)


def dequantized(graph: Graph, step: Step, x: str, scale: str, zero: str, axis: int, block: int = 0) -> str:
    if all(name in graph.constants for name in (x, scale, zero) if name):
        whole = graph.constants[x].astype(np.float64)
        shift = _spread(graph.constants[zero], whole.shape, axis, block) if zero else 0
        return graph.constant((whole - shift) * _spread(graph.constants[scale], whole.shape, axis, block))
    boost = _BOOST if scale in graph.constants else 1
    scale = graph.constant(graph.constants[scale].astype(np.float64) * boost) if boost > 1 else scale
    return graph.then(step, "Dequantize", [x, scale, zero], axis=axis, block=block, boost=boost)


@operator("DequantizeLinear", lowering=True)
def dequantize_linear(
    graph: Graph,
    step: Step,
    x: str,
    scale: str,
    zero: str = "",
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> None:
    graph.then(step, "Identity", [dequantized(graph, step, x, scale, zero, axis, block_size)], step.outputs[0])


@operator("DynamicQuantizeLinear", outputs=3, jumps=True)
def dynamic_quantize_linear(x: Secret) -> tuple[Secret, Secret, Secret]:
    flat = rounding.round_to_format(x).settle(signed=True).reshape(1, x.size)
    high, depth = (reduce_max(join([flat, -flat], 0), [1]).relu()[side] for side in (0, 1))
    span = high + depth
    span = span + logic.equal(span, np.array(0)) * 255
    both = join([flat[0], depth], 0)
    counts = _rounded_ratio(both * 255, span, both * divide(255.0, span))
    zero = clip(counts[-1], 0, 255)
    return _saturated(counts[:-1].reshape(x.shape), zero, "uint8"), span.reshape(()) * (1 / 255), zero


@operator("CentreIntegers", internal=True)
def centre_integers(x: Value, zero: Value, *, axis: int) -> Value:
    return x - _spread(zero if isinstance(zero, Secret) else zero.astype(np.int64), x.shape, axis)


_PRODUCTS = {"MatMul": (-2, -1), "Conv": (1, 0)}  # the axes along which each operand's zero point may vary


def _product(graph: Graph, step: Step, name: str, operands: list[str], output: str, attributes: dict[str, Any]) -> str:
    OPERATORS[name][0].add_to(graph, Step(name, step.version, operands, [output], attributes, step.label))
    return output


@operator("MatMulInteger", "ConvInteger", lowering=True)
def integer_product(
    graph: Graph, step: Step, a: str, b: str, a_zero: str = "", b_zero: str = "", **attributes: Any
) -> None:
    name = step.operator.removesuffix("Integer")
    operands = [
        graph.then(step, "CentreIntegers", [x, zero], axis=axis) if zero else x
        for x, zero, axis in zip((a, b), (a_zero, b_zero), _PRODUCTS[name], strict=True)
    ]
    _product(graph, step, name, operands, step.outputs[0], attributes)


@operator("QLinearMatMul", "QLinearConv", lowering=True)
def quantized_product(graph: Graph, step: Step, *inputs: str, **attributes: Any) -> None:
    name = step.operator.removeprefix("QLinear")
    (a, a_scale, a_zero, b, b_scale, b_zero, scale, zero, *bias), axes = inputs, _PRODUCTS[name]
    operands = [
        dequantized(graph, step, a, a_scale, a_zero, axes[0]),
        dequantized(graph, step, b, b_scale, b_zero, axes[1]),
    ]
    if not all(each in graph.constants for each in (a_scale, b_scale, scale)):
        raise UnsupportedModelError("scales that are not constants")
    if bias:
        unit = graph.constant(graph.constants[a_scale].astype(np.float64) * graph.constants[b_scale])
        operands.append(dequantized(graph, step, bias[0], unit, "", 0))
    quantize_linear(
        graph, step, _product(graph, step, name, operands, graph.new_name(), attributes), scale, zero, axis=axes[0]
    )
