"""Pools over images [N, C, ...], one spatial axis after another: far fewer comparisons than window by window."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial, reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mpc_runtime.errors import ShapeError
from mpc_runtime.ops.comparison import amax, comparable, may_settle_first, where
from mpc_runtime.ops.contest import group_size
from mpc_runtime.ops.shape import move_axis, positions, slice_along
from mpc_runtime.ring.window import Window
from mpc_runtime.ring.words import Shape, Words
from mpc_runtime.tensor.formats import Bounds
from mpc_runtime.tensor.secret import Secret
from mpc_runtime.tensor.sums import add_up

_SHORT_WINDOW = 16  # NumPy sums so short an axis slowly


def _taps(window: Window, spatial: Shape) -> Iterator[Words]:
    """For each axis, the positions [tap, output] that the windows read. Those in the padding lie outside the axis."""
    axes = zip(window.sizes, window.strides, window.dilations, window.pads, window.output(spatial), strict=True)
    for size, stride, dilation, (before, _), count in axes:
        yield np.arange(size)[:, None] * dilation + np.arange(count) * stride - before


@lru_cache(64)
def _inner_taps(window: Window, spatial: Shape) -> tuple[Words, ...]:
    """For a maximum, where padding counts as minus infinity."""
    tables = []
    for size, taps in zip(spatial, _taps(window, spatial), strict=True):
        inside = (taps >= 0) & (taps < size)
        if not inside.any(0).all():
            raise ShapeError(f"with the padding {window.pads}, a window of {window.sizes} holds no element")
        # Reading an element twice changes no maximum, and needs no stand-in for infinity.
        nearest = taps.clip(np.where(inside, taps, size).min(0), np.where(inside, taps, 0).max(0))
        tables.append(np.where(inside, taps, nearest))
    return tuple(tables)


@lru_cache(64)
def _flat_taps(window: Window, spatial: Shape) -> Words:
    """The flat positions [*outputs, tap] that a maximum reads."""
    found = positions(spatial)
    for axis, taps in enumerate(_inner_taps(window, spatial)):
        found = move_axis(found.take(taps, axis), axis, -1)
    return found.reshape(*window.output(spatial), -1)


def max_pool(x: Secret, window: Window, rectified: bool = False) -> Secret:
    """If `rectified`, a ReLU follows, and this may do its work too."""
    shape, count = (*x.shape[:2], *window.output(x.shape[2:])), math.prod(window.sizes)
    if may_settle_first(x) and group_size(x, math.prod(shape), count + rectified) > 2:
        x = x.settle() if x.owes_truncation else comparable(x)
        x = x.reshape(*x.shape[:2], -1).take(_flat_taps(window, x.shape[2:]), 2)
        largest = amax(x.pad([(0, 1)]) if rectified else x, -1).reshape(shape)
        return largest.but(bounds=Bounds(0, largest.bounds.high)) if rectified else largest
    for axis, taps in enumerate(_inner_taps(window, x.shape[2:]), 2):
        x = slice_along(amax(comparable(x).take(taps, axis), axis), axis, 0)
    return x


def max_pool_labels(x: Secret, window: Window, labels: Words) -> Secret:
    """Of public whole numbers in x's shape, the one at each window's first maximum."""
    found = x.lift(labels)
    for axis, taps in reversed(list(enumerate(_inner_taps(window, x.shape[2:]), 2))):
        x, found = comparable(x).verify().take(taps, axis), found.take(taps, axis)
        best, label = slice_along(x, axis, 0), slice_along(found, axis, 0)
        for tap in range(1, len(taps)):
            later = slice_along(x, axis, tap) > best
            best, label = (
                where(later, slice_along(x, axis, tap), best),
                where(later, slice_along(found, axis, tap), label),
            )
        x, found = best, label
    return found


def _sliding_sums(axis: int, size: int, stride: int, dilation: int, count: int, words: Words) -> Words:
    windows = sliding_window_view(words, (size - 1) * dilation + 1, axis)[..., ::dilation]
    windows = slice_along(windows, axis, slice(0, count * stride, stride))
    if size > _SHORT_WINDOW:
        return windows.sum(-1, words.dtype)
    return reduce(np.add, (windows[..., tap] for tap in range(size)))


def sum_pool(x: Secret, window: Window) -> Secret:
    axes = zip(window.sizes, window.strides, window.dilations, window.output(x.shape[2:]), strict=True)
    x = x.with_room().pad(window.pads)
    for axis, (size, stride, dilation, count) in enumerate(axes, 2):
        x = add_up(x, partial(_sliding_sums, axis, size, stride, dilation, count), size, True)
    return x


def average_pool(x: Secret, window: Window, counted: tuple[tuple[int, int], ...] | None = None) -> Secret:
    """The divisor counts a window's elements, and its zeros in the `counted` padding, which defaults to all of it."""
    axes = zip(_taps(window, x.shape[2:]), x.shape[2:], window.pads if counted is None else counted, strict=True)
    counts = [((taps >= -before) & (taps < size + after)).sum(0) for taps, size, (before, after) in axes]
    counts = [each[:1] if (each == each[0]).all() else each for each in counts]
    return sum_pool(x, window) * (1 / np.maximum(reduce(np.multiply.outer, counts), 1))
