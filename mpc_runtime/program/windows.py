"""Windows as users give them, and the patches under them."""

import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from mpc_runtime.errors import ShapeError
from mpc_runtime.program.traced import Traced
from mpc_runtime.program.values import Size, fixed
from mpc_runtime.ring.window import Window
from mpc_runtime.ring.words import Words

T = TypeVar("T", bound=Traced)
PerAxis = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]]  # for each axis, one number for both sides or a (before, after) pair


def per_axis(given: Any, rank: int, what: str) -> tuple[Any, ...]:
    if isinstance(given, int | np.integer):
        return (int(given),) * rank
    if isinstance(given, str) or len(given) != rank:
        raise ShapeError(f"{rank} axes need one {what}, or {rank} of them, but got {given!r}")
    return tuple(int(each) if isinstance(each, np.integer) else each for each in given)


def pad_pairs(padding: Padding, rank: int) -> tuple[tuple[int, int], ...]:
    pairs = [per_axis(each, 2, "padding") for each in per_axis(padding, rank, "padding")]
    if any(min(pair) < 0 for pair in pairs):
        raise ShapeError(f"the padding {padding} is negative; slice the tensor instead")
    return tuple((operator.index(before), operator.index(after)) for before, after in pairs)


def onnx_pads(pairs: Sequence[tuple[int, int]]) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in pairs]


def window_over(
    spatial: Sequence[Size],
    size: Any,
    stride: PerAxis | None,
    padding: Padding,
    dilation: PerAxis = 1,
    fits: bool = True,
) -> Window:
    """No stride means the size. With `fits`, a window that gives no output is refused in the line that asked."""
    rank = len(spatial)
    if not rank:
        raise ShapeError("a window needs images with a batch axis, a channel axis and at least one spatial axis")
    sizes = tuple(map(fixed, per_axis(size, rank, "window size")))
    strides = sizes if stride is None else per_axis(stride, rank, "stride")
    window = Window(sizes, strides, per_axis(dilation, rank, "dilation"), pad_pairs(padding, rank))
    if fits and all(isinstance(each, int) for each in spatial):
        window.output([fixed(each) for each in spatial])
    return window


def window_attributes(window: Window) -> dict[str, Any]:
    return {
        "kernel_shape": list(window.sizes),
        "strides": list(window.strides),
        "dilations": list(window.dilations),
        "pads": onnx_pads(window.pads),
    }


def check_channels(x: Traced, filters: Traced, groups: int, transposed: bool) -> None:
    """Both are in ONNX's layout."""
    if x.ndim != filters.ndim or x.ndim < 3:
        raise ShapeError(f"images with {x.ndim} axes and filters with {filters.ndim} need the same number, at least 3")
    channels, first, second = fixed(x.shape[1]), fixed(filters.shape[0]), fixed(filters.shape[1])
    if groups < 1 or channels % groups or first % groups:
        raise ShapeError(f"{groups} groups do not divide {channels} channels and {first} filters")
    if channels != (taken := first if transposed else second * groups):
        raise ShapeError(f"the images have {channels} channels, but filters in {groups} groups take {taken}")


def taps(window: Window, spatial: Sequence[Size]) -> list[Words]:
    """For each axis, the positions [tap, output] that the windows read in the padded image."""
    counts = window.output([fixed(size) for size in spatial])
    axes = zip(window.sizes, window.dilations, window.strides, counts, strict=True)
    return [
        np.add.outer(np.arange(size) * dilation, np.arange(count) * stride) for size, dilation, stride, count in axes
    ]


def patches(padded: T, tables: Sequence[Words], first: int) -> T:
    """Each spatial axis, from `first` on, becomes two: the tap and the output."""
    for axis, table in enumerate(tables):
        padded = padded.take(table, first + 2 * axis)
    return padded
