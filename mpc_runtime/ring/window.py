"""The geometry of a sliding window, for convolutions and pools with any number of spatial axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from mpc_runtime.errors import ShapeError
from mpc_runtime.ring.words import Shape


@dataclass(frozen=True)
class Window:
    """Each field has one entry for each spatial axis; a padding is a (before, after) pair."""

    sizes: Shape
    strides: Shape
    dilations: Shape
    pads: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        if not len(self.sizes) == len(self.strides) == len(self.dilations) == len(self.pads):
            raise ShapeError(f"{self} needs a stride, a dilation and a padding for each axis")
        if min((*self.sizes, *self.strides, *self.dilations), default=1) < 1 or min(sum(self.pads, (0,))) < 0:
            raise ShapeError(f"{self} needs positive sizes, strides and dilations, and no negative padding")

    @property
    def extents(self) -> Shape:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations, strict=True))

    @property
    def overlap(self) -> int:
        """The most positions of the window that hold one element."""
        axes = zip(self.sizes, self.strides, self.dilations, strict=True)
        return math.prod(-(-size * math.gcd(stride, dilation) // stride) for size, stride, dilation in axes)

    def _check_rank(self, spatial: Sequence[int | str]) -> None:
        if len(spatial) != len(self.sizes):
            raise ShapeError(f"a window of {self.sizes} does not fit the spatial axes {tuple(spatial)}")

    def padded(self, spatial: Sequence[int]) -> Shape:
        self._check_rank(spatial)
        return tuple(size + sum(pad) for size, pad in zip(spatial, self.pads, strict=True))

    def output(self, spatial: Sequence[int]) -> Shape:
        return cast(Shape, self.symbolic_output(spatial))

    def symbolic_output(self, spatial: Sequence[int | str], ceil_mode: bool = False) -> tuple[int | str, ...]:
        """A size that is a name, or a formula, gives a formula in Python's syntax."""
        self._check_rank(spatial)
        results: list[int | str] = []
        for size, extent, stride, (before, after) in zip(spatial, self.extents, self.strides, self.pads, strict=True):
            room = min(after - extent + stride - 1, -1) if ceil_mode else after - extent
            results.append(_affine(size, 1, before + room + stride, stride))
        if not _positive(sizes := tuple(results)):
            raise ShapeError(
                f"a window that spans {self.extents} over {tuple(spatial)} with padding {self.pads} and strides "
                f"{self.strides} gives the output size {sizes}; use a larger input or more padding"
            )
        return sizes

    def transposed_output(self, spatial: Sequence[int], output_padding: Sequence[int] = ()) -> Shape:
        return cast(Shape, self.symbolic_transposed_output(spatial, output_padding))

    def symbolic_transposed_output(
        self, spatial: Sequence[int | str], output_padding: Sequence[int] = ()
    ) -> tuple[int | str, ...]:
        self._check_rank(spatial)
        extra = output_padding or [0] * len(spatial)
        if len(extra) != len(spatial) or min(extra, default=0) < 0:
            raise ShapeError(f"the output padding {tuple(extra)} must be {len(spatial)} numbers, none negative")
        axes = zip(spatial, self.strides, self.extents, self.pads, extra, strict=True)
        sizes = tuple(_affine(n, stride, extent - stride - sum(pad) + more, 1) for n, stride, extent, pad, more in axes)
        if not _positive(sizes):
            raise ShapeError(
                f"a transposed window that spans {self.extents} over {tuple(spatial)} with padding {self.pads} and "
                f"strides {self.strides} gives the output size {sizes}; use a larger input or less padding"
            )
        return sizes

    def rounded_up(self, spatial: Sequence[int]) -> "Window":
        """Ceil mode, as more padding: a last window may hang over the end, if it starts before the padding there."""
        pads = []
        axes = zip(spatial, self.padded(spatial), self.extents, self.strides, self.pads, strict=True)
        for size, padded, extent, stride, (before, after) in axes:
            start = min(-(-(padded - extent) // stride), (before + size - 1) // stride) * stride
            pads.append((before, after if start < 0 else max(0, start + extent - before - size)))
        return replace(self, pads=tuple(pads))


def _positive(sizes: Sequence[int | str]) -> bool:
    return all(isinstance(size, str) or size > 0 for size in sizes)


def _affine(size: int | str, factor: int, offset: int, divisor: int) -> int | str:
    """(size * factor + offset) // divisor"""
    if not isinstance(size, str):
        return (size * factor + offset) // divisor
    text = size if factor == 1 else f"{factor} * {_grouped(size)}"
    text += f" {'-' if offset < 0 else '+'} {abs(offset)}" if offset else ""
    return text if divisor == 1 else f"{_grouped(text)} // {divisor}"


def _grouped(formula: str) -> str:
    return formula if formula.isidentifier() else f"({formula})"
