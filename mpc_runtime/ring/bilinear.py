"""The bilinear maps that a protocol can apply to two secrets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mpc_runtime.errors import ShapeError
from mpc_runtime.ring.gemm import multiply
from mpc_runtime.ring.window import Window
from mpc_runtime.ring.words import Shape, Words


class Bilinear(Protocol):
    def __call__(self, a: Words, b: Words) -> Words:
        """A fresh array."""

    def shape(self, a: Shape, b: Shape) -> Shape:
        """The result's shape, or a ShapeError."""

    def terms(self, a: Shape, b: Shape) -> int:
        """How many products each element of the result sums."""


def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def pad(words: Words, pads: Sequence[tuple[int, int]]) -> Words:
    """Zeros before and after each of the last axes."""
    if not any(map(any, pads)):
        return words
    axes = list(zip(words.shape, [(0, 0)] * (words.ndim - len(pads)) + list(pads), strict=True))
    padded = np.zeros([before + size + after for size, (before, after) in axes], words.dtype)
    padded[tuple(slice(before, before + size) for size, (before, _) in axes)] = words
    return padded


def _offsets(sizes: Sequence[int], steps: Sequence[int]) -> Words:
    """The flat offset of each point of a grid, in C order."""
    offsets = np.zeros(1, np.int64)
    for size, step in zip(sizes, steps, strict=True):
        if size != 1:
            offsets = (offsets[:, None] + np.arange(size) * step).reshape(-1)
    return offsets


def _steps(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@dataclass(frozen=True)
class Elementwise:
    def __call__(self, a: Words, b: Words) -> Words:
        return np.asarray(np.multiply(a, b))

    def shape(self, a: Shape, b: Shape) -> Shape:
        return broadcast(a, b)

    def terms(self, a: Shape, b: Shape) -> int:
        return 1


@dataclass(frozen=True)
class MatrixProduct:
    """[..., M, K] times [..., K, N], with the leading axes broadcast."""

    def __call__(self, a: Words, b: Words) -> Words:
        out = np.empty(self.shape(a.shape, b.shape), a.dtype)
        depth, width = b.shape[-2:]
        if b.ndim == 2:
            starts, rows = np.zeros((1, 3), np.int64), math.prod(a.shape[:-1])
        else:
            firsts = (_offsets(x.shape[:-2], _steps(x.shape)[:-2]).reshape(x.shape[:-2]) for x in (a, b, out))
            starts, rows = np.stack(np.broadcast_arrays(*firsts), axis=-1).reshape(-1, 3), a.shape[-2]
        columns = np.arange(width)
        multiply(a, b, out, starts, np.arange(depth) * width, columns, columns, rows, width)
        return out

    def shape(self, a: Shape, b: Shape) -> Shape:
        if min(len(a), len(b)) < 2 or a[-1] != b[-2]:
            raise ShapeError(f"matrices of shapes {a} and {b} cannot be multiplied")
        return (*broadcast(a[:-2], b[:-2]), a[-2], b[-1])

    def terms(self, a: Shape, b: Shape) -> int:
        return a[-1]


@dataclass(frozen=True)
class Convolution:
    """Images [N, C, ...] by filters [O, C / groups, ...]. Patches are gathered a panel at a time, never whole."""

    window: Window
    groups: int = 1

    def __call__(self, a: Words, b: Words) -> Words:
        out = np.empty(self.shape(a.shape, b.shape), a.dtype)
        images, window = pad(a, self.window.pads), self.window
        image, channel, *steps = _steps(images.shape)
        batch, filters, *spatial = out.shape
        pixels, rows = math.prod(spatial), filters // self.groups
        depths = _offsets(b.shape[1:], [channel, *map(math.prod, zip(steps, window.dilations, strict=True))])
        columns = _offsets([batch, *spatial], [image, *map(math.prod, zip(steps, window.strides, strict=True))])
        places = _offsets([batch, pixels], [filters * pixels, 1])
        starts = np.arange(self.groups)[:, None] * [rows * depths.size, b.shape[1] * channel, rows * pixels]
        multiply(b, images, out, starts, depths, columns, places, rows, pixels)
        return out

    def shape(self, a: Shape, b: Shape) -> Shape:
        if len(a) != len(b) or len(a) < 2 or b[2:] != self.window.sizes:
            raise ShapeError(f"filters of shape {b} do not fit images of shape {a} and a window of {self.window.sizes}")
        if self.groups < 1 or b[0] % self.groups or a[1] != b[1] * self.groups:
            raise ShapeError(
                f"{self.groups} groups need {b[1] * self.groups} input channels and filters in a multiple of "
                f"{self.groups}, but there are {a[1]} channels and {b[0]} filters"
            )
        return (a[0], b[0], *self.window.output(a[2:]))

    def terms(self, a: Shape, b: Shape) -> int:
        return math.prod(b[1:])
