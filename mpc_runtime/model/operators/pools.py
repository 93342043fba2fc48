"""The pools."""

import math
from typing import Any

import numpy as np

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.operators.windows import PADDINGS, Ints, window_of
from mpc_runtime.model.plan import within_limits
from mpc_runtime.ops.comparison import amax
from mpc_runtime.ops.exponential import power
from mpc_runtime.ops.indexing import scatter_elements
from mpc_runtime.ops.logic import absolute
from mpc_runtime.ops.pooling import average_pool, max_pool, max_pool_labels, sum_pool
from mpc_runtime.ops.precise import room
from mpc_runtime.ops.roots import sqrt
from mpc_runtime.ops.rounding import roomy, round_to_format
from mpc_runtime.ops.shape import positions
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Secret, Value


@operator("MaxPool", second_output="MaxPoolIndices", choices=PADDINGS)
def onnx_max_pool(
    x: Secret,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> Secret:
    return max_pool(x, window_of(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode))


@operator("MaxPoolBeforeRelu", internal=True)
def max_pool_before_relu(x: Secret, *, storage_order: int = 0, **window: Any) -> Secret:
    return max_pool(x, window_of(x, **window), rectified=True)


@operator("MaxPoolIndices", internal=True)
def max_pool_indices(x: Secret, *, storage_order: int = 0, **window: Any) -> Secret:
    labels = positions(x.shape)
    if storage_order:
        labels = positions((*x.shape[:2], *x.shape[:1:-1])).transpose(0, 1, *range(x.ndim - 1, 1, -1))
    return max_pool_labels(x, window_of(x, **window), labels)


@operator("MaxUnpool", structure=(2,))
def max_unpool(
    x: Secret, indices: Secret, shape: Words | None = None, *, kernel_shape: Ints, pads: Ints = (), strides: Ints = ()
) -> Value:
    """An index must lie in the channel of its value, as those of MaxPool do."""
    window = window_of(x, kernel_shape, strides, pads=pads)
    axes = zip(x.shape[2:], window.strides, window.sizes, window.pads, strict=True)
    sizes = within_limits([*x.shape[:2], *((n - 1) * stride + size - sum(pad) for n, stride, size, pad in axes)])
    if shape is not None and tuple(shape.tolist()) != sizes:
        raise UnsupportedModelError("ONNX's reference and ONNX Runtime disagree on a larger output_shape; pad instead")
    planes, plane = math.prod(sizes[:2]), math.prod(sizes[2:])
    places = indices.reshape(planes, -1) - np.arange(planes)[:, None] * plane
    (places < 0).forbid()
    return scatter_elements(np.zeros((planes, plane)), places, x.reshape(planes, -1), 1).reshape(sizes)


@operator("AveragePool", choices=PADDINGS)
def onnx_average_pool(
    x: Secret,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Secret:
    stated, window = (window_of(x, kernel_shape, strides, dilations, pads, auto_pad, mode) for mode in (0, ceil_mode))
    if count_include_pad and max(window.dilations) > 1 and window.output(x.shape[2:]) != stated.output(x.shape[2:]):
        raise UnsupportedModelError(
            "ONNX's reference and ONNX Runtime disagree on ceil_mode with dilations and count_include_pad; pad first"
        )
    return average_pool(x, window, stated.pads if count_include_pad else ((0, 0),) * len(kernel_shape))


def _raised(x: Secret, p: int, terms: int) -> Secret:
    """Squares keep all their bits if their sum has room. Random rounding could take a sum of zeros below zero."""
    if p != 2:
        return absolute(x) if p == 1 else power(absolute(x), np.array(float(p)))
    squares = roomy(x * x)
    fits = not x.context.calibrated and (squares.bounds * terms).width <= room(x) - 2
    return squares if fits else round_to_format(squares)


def _root(x: Secret, p: int) -> Secret:
    return sqrt(x) if p == 2 else x if p == 1 else power(x, np.array(1 / p))


@operator("LpPool", choices=PADDINGS)
def lp_pool(
    x: Secret,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Secret:
    window = window_of(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return _root(sum_pool(_raised(x, p, math.prod(window.sizes)), window), p)


@operator("GlobalAveragePool")
def global_average_pool(x: Secret) -> Secret:
    return x.mean(range(2, x.ndim), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Secret) -> Secret:
    return amax(x.reshape(*x.shape[:2], math.prod(x.shape[2:])), 2).reshape(*x.shape[:2], *[1] * (x.ndim - 2))


@operator("GlobalLpPool")
def global_lp_pool(x: Secret, *, p: int = 2) -> Secret:
    return _root(_raised(x, p, math.prod(x.shape[2:])).sum(range(2, x.ndim), keepdims=True), p)
