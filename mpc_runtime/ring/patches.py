"""Images as the patches that a window sees, and back: padding, im2col and col2im on words."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpc_runtime.errors import ShapeError
from mpc_runtime.ring.window import Window
from mpc_runtime.ring.words import Shape, Words, spans

_TILE = 1 << 18  # elements gathered at once


def pad(words: Words, pads: Sequence[tuple[int, int]]) -> Words:
    """Zeros before and after each of the last axes."""
    if not any(map(any, pads)):
        return words
    axes = list(zip(words.shape, [(0, 0)] * (words.ndim - len(pads)) + list(pads), strict=True))
    padded = np.zeros([before + size + after for size, (before, after) in axes], words.dtype)
    padded[tuple(slice(before, before + size) for size, (before, _) in axes)] = words
    return padded


def last_axes(parts: Sequence[Any]) -> Any:
    """An index of so many last axes."""
    return (..., *parts)


def tap_places(window: Window, spatial: Sequence[int], positions: Sequence[int] | Words) -> list[Words]:
    """For each axis of the padded image, what [tap, position] reads at these flat positions of the output."""
    corners = np.unravel_index(np.asarray(positions, np.int64), window.output(spatial))
    taps = np.indices(window.sizes).reshape(len(spatial), -1, 1)
    axes = zip(corners, taps, window.strides, window.dilations, strict=True)
    return [corner * stride + tap * dilation for corner, tap, stride, dilation in axes]


def unfold(images: Words, window: Window, positions: Sequence[int] | Words) -> Words:
    """[N, C * taps, positions]: the patch of [N, C, ...] at each of these flat positions of the output."""
    (batch, channels), spatial, taps = images.shape[:2], images.shape[2:], math.prod(window.sizes)
    columns = np.zeros((batch, channels, taps, len(positions)), images.dtype)
    for span in spans(len(positions) if images.size else 0, _TILE // max(1, batch * channels * taps) + 1):
        axes = zip(tap_places(window, spatial, positions[span]), window.pads, strict=True)
        places = [place - before for place, (before, _) in axes]
        kept = [np.clip(place, 0, size - 1) for place, size in zip(places, spatial, strict=True)]
        np.multiply(images[last_axes(kept)], np.equal(places, kept).all(0), out=columns[..., span])
    return columns.reshape(batch, channels * taps, len(positions))


def check_columns(sizes: Shape, window: Window, spatial: Shape) -> None:
    """`sizes` leaves out the batch."""
    count, taps = math.prod(window.output(spatial)), math.prod(window.sizes)
    if len(sizes) != 2 or sizes[0] % taps or sizes[1] != count:
        raise ShapeError(
            f"a window of {window.sizes} over {spatial} takes columns [N, C * {taps}, {count}], "
            f"not [N, {', '.join(map(str, sizes))}]"
        )


def fold(columns: Words, window: Window, spatial: Shape) -> Words:
    """The adjoint of `unfold`: images [N, C, *spatial] in which each element is the sum of its copies."""
    check_columns(columns.shape[1:], window, spatial)
    grid, taps = window.output(spatial), math.prod(window.sizes)
    patches = columns.reshape(len(columns), columns.shape[1] // taps, *window.sizes, *grid)
    images = np.zeros((*patches.shape[:2], *spatial), columns.dtype)
    for tap in itertools.product(*map(range, window.sizes)):
        axes = zip(tap, window.dilations, window.pads, window.strides, grid, spatial, strict=True)
        overlaps = [overlap(at * step - before, *rest) for at, step, (before, _), *rest in axes]
        sources, targets = zip(*overlaps, strict=True)
        images[last_axes(targets)] += patches[last_axes((*tap, *sources))]
    return images


def overlap(start: int, stride: int, count: int, size: int) -> tuple[slice, slice]:
    """Which of `count` points from `start` on lie in range(size), and where."""
    first, stop = max(0, -(start // stride)), min(count, -((start - size) // stride))
    if stop <= first:
        return slice(0), slice(0)
    return slice(first, stop), slice(start + first * stride, start + (stop - 1) * stride + 1, stride)
