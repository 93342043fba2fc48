"""Convolution and the pools."""

import math
from collections.abc import Sequence

from mpc_runtime.errors import ShapeError, UnsupportedModelError
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.plan import within_limits
from mpc_runtime.ops.comparison import amax
from mpc_runtime.ops.convolution import convolve
from mpc_runtime.ops.pooling import average_pool, max_pool
from mpc_runtime.ring.window import Window
from mpc_runtime.tensor.secret import Secret

Ints = Sequence[int]
PADDINGS = {"auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")}


def window_of(x: Secret, sizes: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str) -> Window:
    if auto_pad.startswith("SAME"):
        window = explicit_window(sizes, strides, dilations, ())
        axes = zip(window.padded(x.shape[2:]), window.strides, window.extents, strict=True)
        totals = [max(0, (size - 1) // stride * stride + extent - size) for size, stride, extent in axes]
        before = [(total + (auto_pad == "SAME_LOWER")) // 2 for total in totals]
        pads = [*before, *(total - first for total, first in zip(totals, before, strict=True))]
    window = explicit_window(sizes, strides, dilations, () if auto_pad == "VALID" else pads)
    within_limits((*x.shape[:2], *window.padded(x.shape[2:])))
    return window


def explicit_window(sizes: Ints, strides: Ints, dilations: Ints, pads: Ints) -> Window:
    """From ONNX's attributes, which list all the paddings before and then all those after."""
    rank = len(sizes)
    pads = pads or [0] * 2 * rank
    if len(pads) != 2 * rank:
        raise ShapeError(f"{rank} spatial axes need {2 * rank} paddings, not {list(pads)}")
    pairs = tuple(zip(pads[:rank], pads[rank:], strict=True))
    return Window(tuple(sizes), tuple(strides or [1] * rank), tuple(dilations or [1] * rank), pairs)


@operator("Conv", factors={1: lambda rank: tuple(range(1, rank))}, choices=PADDINGS)
def conv(
    x: Secret,
    w: Secret,
    b: Secret | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Secret:
    return convolve(x, w, window_of(x, kernel_shape or w.shape[2:], strides, dilations, pads, auto_pad), group, b)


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
    window = window_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    return max_pool(x, window.rounded_up(x.shape[2:]) if ceil_mode else window)


def _dilated_overhang(window: Window, spatial: tuple[int, ...]) -> bool:
    return max(window.dilations) > 1 and window.rounded_up(spatial).output(spatial) != window.output(spatial)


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
    window = window_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode and count_include_pad and _dilated_overhang(window, x.shape[2:]):
        raise UnsupportedModelError(
            "ONNX's reference and ONNX Runtime disagree on ceil_mode with dilations and count_include_pad; pad first"
        )
    counted = window.pads if count_include_pad else ((0, 0),) * len(kernel_shape)
    return average_pool(x, window.rounded_up(x.shape[2:]) if ceil_mode else window, counted)


@operator("GlobalAveragePool")
def global_average_pool(x: Secret) -> Secret:
    return x.mean(range(2, x.ndim), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Secret) -> Secret:
    return amax(x.reshape(*x.shape[:2], math.prod(x.shape[2:])), 2).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
