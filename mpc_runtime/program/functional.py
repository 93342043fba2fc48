"""Functions over secret tensors, for any rank. Images are [N, C, ...], as in torch and ONNX.

Wherever a tensor is taken, an array is too, and becomes a secret weight.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpc_runtime.errors import InputError, ShapeError
from mpc_runtime.program.operands import as_values
from mpc_runtime.program.tensor import Tensor, apply, lift, where
from mpc_runtime.program.traced import Traced
from mpc_runtime.program.values import fixed, public, recording
from mpc_runtime.program.windows import (
    Padding,
    PerAxis,
    check_channels,
    onnx_pads,
    pad_pairs,
    patches,
    per_axis,
    taps,
    window_attributes,
    window_over,
)
from mpc_runtime.ring.patches import check_columns, tap_places

__all__ = [
    "avg_pool", "batch_norm", "col2im", "concatenate", "conv", "conv_transpose", "einsum", "hard_sigmoid", "im2col",
    "im2row", "layer_norm", "linear", "max_pool", "maximum", "minimum", "pad", "stack", "take", "where",
]  # fmt: skip


def maximum(a: Any, b: Any) -> Tensor:
    return apply("Max", a, b)


def minimum(a: Any, b: Any) -> Tensor:
    return apply("Min", a, b)


def concatenate(tensors: Sequence[Any], axis: int = 0, *, dim: int | None = None) -> Tensor:
    if not len(tensors):
        raise ShapeError("there is nothing to join; pass at least one tensor")
    return apply("Concat", *tensors, least="b", axis=axis if dim is None else dim)


def stack(tensors: Sequence[Any], axis: int = 0, *, dim: int | None = None) -> Tensor:
    chosen = axis if dim is None else dim
    return concatenate([Tensor(x).unsqueeze(chosen) for x in as_values(*tensors, least="b")], chosen)


def take(table: Any, indices: Any, axis: int | None = 0) -> Tensor:
    """Rows of a table. Secret indices stay secret."""
    return lift(table).take(indices, axis)


def einsum(equation: str, *operands: Any) -> Tensor:
    return apply("Einsum", *operands, equation=equation)


def pad(x: Any, padding: Padding, mode: str = "constant", value: Any = None) -> Tensor:
    """As in NumPy, with a (before, after) pair for every axis, from the first."""
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise InputError(f"{mode!r} is no way to pad; choose constant, reflect, edge or wrap")
    graph, (data, *fill) = recording(), as_values(x, *[value] * (value is not None), least="b")
    pads = graph.integers(onnx_pads(pad_pairs(padding, len(data.shape))))
    return Tensor(graph.emit("Pad", data, pads, *fill, mode=mode)) if data.shape else Tensor(data)


def linear(x: Any, weight: Any, bias: Any = None) -> Tensor:
    """The weight is [outputs, inputs], as in torch."""
    y = apply("MatMul", x, lift(weight, "i").T)
    return y if bias is None else y + bias


def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    ceil_mode: bool = False,
) -> Tensor:
    """The weight is [outputs, C / groups, ...]."""
    images, filters, *rest = _convolution_inputs(x, weight, bias, groups, transposed=False)
    window = window_over(images.shape[2:], filters.shape[2:], stride, padding, dilation, not ceil_mode)
    if ceil_mode:
        spatial = [fixed(size) for size in images.shape[2:]]
        (window := window.rounded_up(spatial)).output(spatial)
    return apply("Conv", images, filters, *rest, group=groups, **window_attributes(window))


def conv_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The weight is [C, outputs / groups, ...]. The padding is cut from the result, as in torch."""
    images, filters, *rest = _convolution_inputs(x, weight, bias, groups, transposed=True)
    window = window_over(images.shape[2:], filters.shape[2:], stride, padding, dilation, fits=False)
    extra = per_axis(output_padding, images.ndim - 2, "output padding")
    y = apply("ConvTranspose", images, filters, *rest, group=groups, output_padding=extra, **window_attributes(window))
    if any(isinstance(size, int) and size < 1 for size in y.shape[2:]):
        raise ShapeError(f"{window} turns {images.shape[2:]} into the output size {y.shape[2:]}; use less padding")
    return y


def _convolution_inputs(x: Any, weight: Any, bias: Any, groups: int, transposed: bool) -> list[Tensor]:
    images, filters, *rest = map(Tensor, as_values(x, weight, *[bias] * (bias is not None), least="f"))
    check_channels(images, filters, groups, transposed)
    outputs = fixed(filters.shape[1]) * groups if transposed else filters.shape[0]
    if rest and rest[0].shape != (outputs,):
        raise ShapeError(f"the bias has the shape {rest[0].shape}, but there are {outputs} output channels")
    return [images, filters, *rest]


def max_pool(
    x: Tensor,
    size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Padding counts as minus infinity. The stride defaults to the size."""
    return _pool("MaxPool", x, size, stride, padding, dilation, ceil_mode)


def avg_pool(
    x: Tensor,
    size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    return _pool("AveragePool", x, size, stride, padding, 1, ceil_mode, count_include_pad=int(count_include_pad))


def _pool(
    name: str,
    x: Traced,
    size: PerAxis,
    stride: PerAxis | None,
    padding: Padding,
    dilation: PerAxis,
    ceil_mode: bool,
    **attributes: int,
) -> Tensor:
    graph, (images,) = recording(), as_values(x, least="f")
    window = window_over(images.shape[2:], size, stride, padding, dilation, not ceil_mode)
    settings = {"ceil_mode": int(ceil_mode), **attributes, **window_attributes(window)}
    if not ceil_mode:
        return Tensor(graph.emit(name, images, **settings))
    # At this opset ONNX's inference keeps a last window that starts in the padding, which no runtime does.
    spatial = [fixed(each) for each in images.shape[2:]]
    shape = (*images.shape[:2], *window.rounded_up(spatial).output(spatial))
    return Tensor(graph.emit_typed(name, [images], images.dtype, shape, **settings))


def im2col(
    x: Tensor,
    size: PerAxis,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    stride: PerAxis = 1,
    *,
    tile: slice | None = None,
) -> Tensor:
    """[N, C * taps, positions], as torch's unfold gives. A `tile` picks some positions, and the rest are never made."""
    window, rank = window_over(x.shape[2:], size, stride, padding, dilation), x.ndim - 2
    padded, rows = pad(x, [0, 0, *window.pads]), fixed(x.shape[1]) * math.prod(window.sizes)
    if tile is not None:
        spatial = [fixed(each) for each in x.shape[2:]]
        positions, grid = range(math.prod(window.output(spatial)))[tile], window.padded(spatial)
        places = np.ravel_multi_index(tap_places(window, spatial, positions), grid)
        found = padded.reshape(x.shape[0], x.shape[1], math.prod(grid)).take(places, 2)
        return found.reshape(x.shape[0], rows, len(positions))
    tables = taps(window, x.shape[2:])
    ordered = patches(padded, tables, 2).permute(0, 1, *range(2, 2 + 2 * rank, 2), *range(3, 2 + 2 * rank, 2))
    return ordered.reshape(x.shape[0], rows, math.prod(table.shape[1] for table in tables))


def im2row(
    x: Tensor,
    size: PerAxis,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    stride: PerAxis = 1,
    *,
    tile: slice | None = None,
) -> Tensor:
    """[N, positions, C * taps]."""
    return im2col(x, size, dilation, padding, stride, tile=tile).permute(0, 2, 1)


def col2im(
    x: Tensor, shape: Sequence[int], size: PerAxis, dilation: PerAxis = 1, padding: Padding = 0, stride: PerAxis = 1
) -> Tensor:
    """Images [N, C, *shape] from `im2col`'s layout, as torch's fold gives. Where patches overlap, they add up."""
    window = window_over(shape, size, stride, padding, dilation)
    check_columns(tuple(map(fixed, x.shape[1:])), window, tuple(shape))
    attributes = window_attributes(window)
    sizes = [*as_values(public(np.array(shape))), *as_values(public(np.array(attributes.pop("kernel_shape"))))]
    return Tensor(recording().emit("Col2Im", *as_values(x), *sizes, **attributes))


def batch_norm(x: Tensor, mean: Any, variance: Any, weight: Any = 1.0, bias: Any = 0.0, eps: float = 1e-5) -> Tensor:
    """With fixed statistics for each channel, which the owner folds into the product before it."""
    if x.ndim < 2:
        raise ShapeError(f"batch normalisation needs a tensor [N, C, ...], not one of shape {x.shape}")
    statistics = [lift(each, "f").broadcast_to(x.shape[1]) for each in (weight, bias, mean, variance)]
    return apply("BatchNormalization", x, *statistics, least="f", epsilon=eps)


def layer_norm(x: Tensor, weight: Any = None, bias: Any = None, *, axis: int = -1, eps: float = 1e-5) -> Tensor:
    """Over all axes from `axis` on."""
    first = x.axis(axis)
    given = [public(1.0) if weight is None else weight, *[bias] * (bias is not None)]
    factors = [lift(each, "f").broadcast_to(x.shape[first:]) for each in given]
    return apply("LayerNormalization", x, *factors, least="f", axis=first, epsilon=eps)


def hard_sigmoid(x: Tensor, alpha: float = 1 / 6, beta: float = 0.5) -> Tensor:
    return apply("HardSigmoid", x, least="f", alpha=float(alpha), beta=float(beta))
