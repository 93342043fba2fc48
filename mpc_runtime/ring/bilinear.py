"""The bilinear maps that a protocol can apply to two secrets."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from mpc_runtime.errors import ShapeError
from mpc_runtime.ring.convolving import Variant, convolve
from mpc_runtime.ring.gemm import multiply, offsets, steps
from mpc_runtime.ring.patches import overlap, pad
from mpc_runtime.ring.window import Window
from mpc_runtime.ring.words import Shape, Words

# Takes the products that a device could compute, once `devices.use_device` has chosen one.
offload: Callable[["MatrixProduct | Convolution", Words, Words], Words] | None = None


class Bilinear(Protocol):
    def __call__(self, a: Words, b: Words) -> Words:
        """A fresh array."""

    def shape(self, a: Shape, b: Shape) -> Shape:
        """The result's shape, or a ShapeError."""

    def terms(self, a: Shape, b: Shape) -> int:
        """How many products each element of the result sums."""


def broadcast(*shapes: Shape) -> Shape:
    if len(shapes) == 2 and (shapes[0] == shapes[1] or not shapes[1]):
        return tuple(shapes[0])
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast") from None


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
        return offload(self, a, b) if offload else self.on_cpu(a, b)

    def on_cpu(self, a: Words, b: Words) -> Words:
        out = np.empty(self.shape(a.shape, b.shape), a.dtype)
        depth, width = b.shape[-2:]
        if b.ndim == 2:
            starts, rows = np.zeros((1, 3), np.int64), math.prod(a.shape[:-1])
        else:
            firsts = (offsets(x.shape[:-2], steps(x.shape)[:-2]).reshape(x.shape[:-2]) for x in (a, b, out))
            starts, rows = np.stack(np.broadcast_arrays(*firsts), axis=-1).reshape(-1, 3), a.shape[-2]
        columns = offsets((width,), (1,))
        multiply(a, b, out, starts, offsets((depth,), (width,)), columns, columns, rows, width)
        return out

    def shape(self, a: Shape, b: Shape) -> Shape:
        if min(len(a), len(b)) < 2 or a[-1] != b[-2]:
            raise ShapeError(f"matrices of shapes {a} and {b} cannot be multiplied")
        return (*broadcast(a[:-2], b[:-2]), a[-2], b[-1])

    def terms(self, a: Shape, b: Shape) -> int:
        return a[-1]


@dataclass(frozen=True)
class Convolution:
    """Images [N, C, ...] by filters [O, C / groups, ...]. The variant is a local choice, and changes no result."""

    window: Window
    groups: int = 1
    variant: Variant | None = field(default=None, compare=False)

    def __call__(self, a: Words, b: Words) -> Words:
        return offload(self, a, b) if offload else self.on_cpu(a, b)

    def on_cpu(self, a: Words, b: Words) -> Words:
        out = np.empty(self.shape(a.shape, b.shape), a.dtype)
        convolve(a, b, out, self.window, self.groups, self.variant)
        return out

    def shape(self, a: Shape, b: Shape) -> Shape:
        _check_window(a, b, self.window)
        if self.groups < 1 or b[0] % self.groups or a[1] != b[1] * self.groups:
            raise ShapeError(
                f"{self.groups} groups need {b[1] * self.groups} input channels and filters in a multiple of "
                f"{self.groups}, but there are {a[1]} channels and {b[0]} filters"
            )
        return (a[0], b[0], *self.window.output(a[2:]))

    def terms(self, a: Shape, b: Shape) -> int:
        return math.prod(b[1:])


def _check_window(images: Shape, filters: Shape, window: Window) -> None:
    if len(images) != len(filters) or len(images) < 2 or filters[2:] != window.sizes:
        raise ShapeError(
            f"filters of shape {filters} do not fit images of shape {images} and a window of {window.sizes}"
        )


@dataclass(frozen=True)
class TransposedConvolution:
    """Images [N, C, ...] by filters [C, O / groups, ...]; the window's padding is cut from the result.

    Each phase of the strides is an ordinary convolution with some of the taps, so no zeros are put between the pixels.
    """

    window: Window
    groups: int = 1
    output_padding: Shape = ()
    variant: Variant | None = field(default=None, compare=False)

    def __call__(self, a: Words, b: Words) -> Words:
        shape = self.shape(a.shape, b.shape)
        if not (a.size and b.size):
            return np.zeros(shape, a.dtype)
        return self.interleave(self.phases(a, self.phase_filters(b)), shape)

    def shape(self, a: Shape, b: Shape) -> Shape:
        _check_window(a, b, self.window)
        if self.groups < 1 or a[1] != b[0] or a[1] % self.groups:
            raise ShapeError(
                f"filters for {b[0]} channels in {self.groups} groups do not fit images of {a[1]} channels; the "
                "counts must be equal, and a multiple of the groups"
            )
        return (a[0], b[1] * self.groups, *self.window.transposed_output(a[2:], self.output_padding))

    def terms(self, a: Shape, b: Shape) -> int:
        return b[0] // self.groups * self.window.overlap

    @cached_property
    def _axes(self) -> list[tuple[Words, int, int]]:
        """For each axis: the tap of each [phase, shift], or one past the last; and the spacing of phases and shifts."""
        axes = []
        for size, stride, dilation in zip(self.window.sizes, self.window.strides, self.window.dilations, strict=True):
            shifts, phases = np.divmod(np.arange(size) * dilation, stride)
            phase_step, shift_step = math.gcd(stride, dilation), int(np.gcd.reduce(shifts)) or 1
            taps = np.full((phases.max() // phase_step + 1, shifts[-1] // shift_step + 1), size)
            taps[phases // phase_step, shifts // shift_step] = np.arange(size)
            axes.append((taps[:, ::-1], phase_step, shift_step))
        return axes

    @cached_property
    def phases(self) -> Convolution:
        """Gives each phase of each output channel as a channel."""
        sizes, dilations = tuple(taps.shape[1] for taps, *_ in self._axes), tuple(axis[2] for axis in self._axes)
        pads = tuple(((size - 1) * step,) * 2 for size, step in zip(sizes, dilations, strict=True))
        return Convolution(Window(sizes, (1,) * len(sizes), dilations, pads), self.groups, self.variant)

    def phase_filters_shape(self, b: Shape) -> Shape:
        phases = math.prod(len(taps) for taps, *_ in self._axes)
        return (self.groups * b[1] * phases, b[0] // self.groups, *self.phases.window.sizes)

    def phase_filters(self, b: Words) -> Words:
        rank = len(self._axes)
        gaps = [(0, int(taps.max() == size)) for (taps, *_), size in zip(self._axes, b.shape[2:], strict=True)]
        padded = pad(b, gaps)
        # Each axis's table, broadcast over [phases..., shifts...]
        tables = [
            np.expand_dims(taps, [other for other in range(2 * rank) if other % rank != axis])
            for axis, (taps, *_) in enumerate(self._axes)
        ]
        places = np.ravel_multi_index(tables, padded.shape[2:]).reshape(-1, math.prod(self.phases.window.sizes))
        picked = padded.reshape(self.groups, len(b) // self.groups, b.shape[1], -1).take(places, 3)
        return picked.transpose(0, 2, 3, 1, 4).reshape(self.phase_filters_shape(b.shape))

    def interleave(self, phases: Words, shape: Shape) -> Words:
        counts = [len(taps) for taps, *_ in self._axes]
        phases, out = phases.reshape(*shape[:2], *counts, *phases.shape[2:]), np.zeros(shape, phases.dtype)
        sizes = list(zip(self.window.strides, phases.shape[2 + len(counts) :], shape[2:], strict=True))
        for phase in np.ndindex(*counts):
            axes = zip(phase, self._axes, self.window.pads, sizes, strict=True)
            overlaps = [overlap(at * step - before, *rest) for at, (_, step, _), (before, _), rest in axes]
            out[:, :, *(target for _, target in overlaps)] = phases[:, :, *phase, *(source for source, _ in overlaps)]
        return out
