"""Pools over images [N, C, ...], one spatial axis after another: far fewer comparisons than window by window."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from mpc_runtime.errors import ShapeError
from mpc_runtime.ops.comparison import amax, comparable
from mpc_runtime.ops.shape import slice_along
from mpc_runtime.ring.window import Window
from mpc_runtime.ring.words import Shape, Words
from mpc_runtime.tensor.secret import Secret


def _taps(window: Window, spatial: Shape) -> Iterator[Words]:
    """For each axis, the positions [tap, output] that the windows read. Those in the padding lie outside the axis."""
    axes = zip(window.sizes, window.strides, window.dilations, window.pads, window.output(spatial), strict=True)
    for size, stride, dilation, (before, _), count in axes:
        yield np.arange(size)[:, None] * dilation + np.arange(count) * stride - before


def max_pool(x: Secret, window: Window) -> Secret:
    """Padding counts as minus infinity."""
    for axis, taps in enumerate(_taps(window, x.shape[2:]), 2):
        inside = (taps >= 0) & (taps < x.shape[axis])
        if not inside.any(0).all():
            raise ShapeError(f"with the padding {window.pads}, a window of {window.sizes} holds no element")
        # Reading an element twice changes no maximum, and needs no stand-in for infinity.
        taps = np.where(inside, taps, np.where(inside, taps, 0).max(0))
        x = slice_along(amax(comparable(x).take(taps, axis), axis), axis, 0)
    return x


def sum_pool(x: Secret, window: Window) -> Secret:
    tables = list(_taps(window, x.shape[2:]))
    x = (x.settle() if x.fills_word else x).pad(window.pads)
    for axis, (taps, (before, _)) in enumerate(zip(tables, window.pads, strict=True), 2):
        x = x.take(taps + before, axis).sum(axis)
    return x


def average_pool(x: Secret, window: Window, counted: tuple[tuple[int, int], ...] | None = None) -> Secret:
    """The divisor counts a window's elements, and its zeros in the `counted` padding, which defaults to all of it."""
    axes = zip(_taps(window, x.shape[2:]), x.shape[2:], window.pads if counted is None else counted, strict=True)
    counts = [((taps >= -before) & (taps < size + after)).sum(0) for taps, size, (before, after) in axes]
    return sum_pool(x, window) * (1 / np.maximum(reduce(np.multiply.outer, counts), 1))
