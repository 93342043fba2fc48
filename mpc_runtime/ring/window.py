"""The geometry of a sliding window, for convolutions and pools with any number of spatial axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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

    def padded(self, spatial: Sequence[int]) -> Shape:
        if len(spatial) != len(self.sizes):
            raise ShapeError(f"a window of {self.sizes} does not fit the spatial axes {tuple(spatial)}")
        return tuple(size + sum(pad) for size, pad in zip(spatial, self.pads, strict=True))

    def output(self, spatial: Sequence[int]) -> Shape:
        axes = zip(self.padded(spatial), self.extents, self.strides, strict=True)
        sizes = tuple((size - extent) // stride + 1 for size, extent, stride in axes)
        if min(sizes, default=1) < 1:
            raise ShapeError(
                f"a window that spans {self.extents} over {tuple(spatial)} with padding {self.pads} and strides "
                f"{self.strides} gives the output size {sizes}; use a larger input or more padding"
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
