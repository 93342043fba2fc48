"""Every bilinear map as a correlation along one axis, by moving data alone."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from mpc_runtime.ring.bilinear import (
    Bilinear,
    Convolution,
    Elementwise,
    MatrixProduct,
    TransposedConvolution,
    broadcast,
)
from mpc_runtime.ring.patches import pad
from mpc_runtime.ring.words import Shape, Words


@dataclass(frozen=True)
class Correlation:
    """result[g, o, s] is the sum over c and j of weights[g, o, c, j] * data[g, c, s + offsets[j]], for s < length."""

    groups: int
    inputs: int
    outputs: int
    length: int
    offsets: tuple[int, ...] = (0,)

    @property
    def halo(self) -> int:
        return self.offsets[-1]


class Lowering(Protocol):
    """The data is the operand that gets encrypted; the weights are the other one."""

    @property
    def data_is_left(self) -> bool: ...

    @property
    def correlation(self) -> Correlation: ...

    def data(self, operand: Words) -> Words: ...

    def weights(self, operand: Words) -> Words: ...

    def result(self, correlated: Words) -> Words: ...


@dataclass(frozen=True)
class Contraction:
    """A matrix or elementwise product: the operands broadcast, and then a last axis is summed."""

    is_matrix: bool
    left: Shape
    right: Shape
    data_is_left: bool

    def _aligned(self, is_left: bool) -> Shape:
        shape = self.left if is_left else self.right
        if not self.is_matrix:
            shape = (*shape, 1)
        else:
            shape = (*shape[:-1], 1, shape[-1]) if is_left else (*shape[:-2], 1, shape[-1], shape[-2])
        return (1,) * (max(len(self.left), len(self.right)) + 1 - len(shape)) + shape

    @cached_property
    def _shape(self) -> Shape:
        return broadcast(self._aligned(True), self._aligned(False))[:-1]

    @cached_property
    def _axes(self) -> tuple[list[int], list[int], list[int]]:
        """The result's axes along which both operands vary, only the weights, and only the data."""
        data, weights = self._aligned(self.data_is_left), self._aligned(not self.data_is_left)
        axes = range(len(self._shape))
        return (
            [axis for axis in axes if data[axis] == weights[axis]],
            [axis for axis in axes if data[axis] < weights[axis]],
            [axis for axis in axes if data[axis] > weights[axis]],
        )

    @cached_property
    def correlation(self) -> Correlation:
        groups, outputs, length = (math.prod(self._shape[axis] for axis in axes) for axes in self._axes)
        return Correlation(groups, self._aligned(True)[-1], outputs, length)

    def _align(self, operand: Words, is_left: bool) -> Words:
        return (operand.swapaxes(-1, -2) if self.is_matrix and not is_left else operand).reshape(self._aligned(is_left))

    def data(self, operand: Words) -> Words:
        groups, outputs, positions = self._axes
        moved = self._align(operand, self.data_is_left).transpose(*groups, *outputs, -1, *positions)
        return moved.reshape(self.correlation.groups, self.correlation.inputs, -1)

    def weights(self, operand: Words) -> Words:
        groups, outputs, positions = self._axes
        moved = self._align(operand, not self.data_is_left).transpose(*groups, *outputs, *positions, -1)
        return moved.reshape(self.correlation.groups, self.correlation.outputs, -1, 1)

    def result(self, correlated: Words) -> Words:
        order = [axis for axes in self._axes for axis in axes]
        return correlated.reshape([self._shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


@dataclass(frozen=True)
class _Axis:
    """A spatial axis without its stride. Each phase is a channel, in which the filter's taps lie at some shifts."""

    phases: list[int]
    shifts: list[int]
    taps: list[list[int]]  # for each phase and shift; one past the last tap stands for zero
    stride: int
    size: int


@dataclass(frozen=True)
class Flattening:
    """A convolution over the flattened batch of padded images. On the first `unfolded` axes, taps become channels."""

    convolution: Convolution
    images: Shape
    filters: Shape
    unfolded: int
    data_is_left = True

    @cached_property
    def _shape(self) -> Shape:
        return self.convolution.shape(self.images, self.filters)

    @cached_property
    def _axes(self) -> list[_Axis]:
        window, axes = self.convolution.window, []
        for axis, (size, stride, step) in enumerate(zip(window.sizes, window.strides, window.dilations, strict=True)):
            taps = {(0, j * step) if axis < self.unfolded else divmod(j * step, stride): j for j in range(size)}
            shifts, phases = (sorted(set(values)) for values in zip(*taps, strict=True))
            table = [[taps.get((shift, phase), size) for shift in shifts] for phase in phases]
            axes.append(_Axis(phases, shifts, table, stride, self._shape[2 + axis] + shifts[-1]))
        return axes

    @cached_property
    def correlation(self) -> Correlation:
        offsets, groups = [0], self.convolution.groups
        for axis in self._axes:
            offsets = [offset * axis.size + shift for offset in offsets for shift in axis.shifts]
        inputs = self.filters[1] * math.prod(len(axis.phases) for axis in self._axes)
        cells = self.images[0] * math.prod(axis.size for axis in self._axes)
        return Correlation(groups, inputs, self.filters[0] // groups, cells - offsets[-1], tuple(offsets))

    def data(self, operand: Words) -> Words:
        images = pad(operand, self.convolution.window.pads)
        for index, axis in enumerate(self._axes):
            # What lies past the end meets only zero weights, or results that are cut off.
            places = np.add.outer(axis.phases, np.arange(axis.size) * axis.stride)
            images = np.take(images, places, axis=2 + 2 * index, mode="clip")
        moved = images.transpose(1, *range(2, images.ndim, 2), 0, *range(3, images.ndim, 2))
        return moved.reshape(self.correlation.groups, self.correlation.inputs, -1)

    def weights(self, operand: Words) -> Words:
        filters = pad(operand, [(0, int(np.size(axis.taps) > size)) for axis, size in self._sized_axes()])
        for index, (axis, size) in enumerate(self._sized_axes()):
            if size == np.size(axis.taps) and np.array_equal(np.ravel(axis.taps), range(size)):
                at = 2 + 2 * index
                filters = filters.reshape(*filters.shape[:at], *np.shape(axis.taps), *filters.shape[at + 1 :])
            else:
                filters = np.take(filters, axis.taps, axis=2 + 2 * index)
        moved = filters.transpose(0, 1, *range(2, filters.ndim, 2), *range(3, filters.ndim, 2))
        return moved.reshape(self.correlation.groups, self.correlation.outputs, self.correlation.inputs, -1)

    def _sized_axes(self) -> list[tuple[_Axis, int]]:
        return list(zip(self._axes, self.filters[2:], strict=True))

    def result(self, correlated: Words) -> Words:
        batch, filters, *spatial = self._shape
        grid = pad(correlated, [(0, self.correlation.halo)]).reshape(filters, batch, *(x.size for x in self._axes))
        return grid[tuple(map(slice, (filters, batch, *spatial)))].swapaxes(0, 1)


@dataclass(frozen=True)
class Interleaving:
    """A transposed convolution, as the ordinary one that gives its phases."""

    transposed: TransposedConvolution
    phases: Lowering
    shape: Shape
    data_is_left = True

    @property
    def correlation(self) -> Correlation:
        return self.phases.correlation

    def data(self, operand: Words) -> Words:
        return self.phases.data(operand)

    def weights(self, operand: Words) -> Words:
        return self.phases.weights(self.transposed.phase_filters(operand))

    def result(self, correlated: Words) -> Words:
        return self.transposed.interleave(self.phases.result(correlated), self.shape)


def lowerings(bilinear: Bilinear, left: Shape, right: Shape) -> list[Lowering]:
    if isinstance(bilinear, TransposedConvolution):
        inner = lowerings(bilinear.phases, left, bilinear.phase_filters_shape(right))
        return [Interleaving(bilinear, phases, bilinear.shape(left, right)) for phases in inner]
    if isinstance(bilinear, Convolution):
        return [Flattening(bilinear, left, right, unfolded) for unfolded in range(len(left) - 1)]
    assert isinstance(bilinear, MatrixProduct | Elementwise)
    return [Contraction(isinstance(bilinear, MatrixProduct), left, right, side) for side in (True, False)]
