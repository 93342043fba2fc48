"""The secret tensor as operators see it: it reads like a NumPy array, and mixes with public ones."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from mpc_runtime.errors import ShapeError, UnsupportedModelError
from mpc_runtime.ring.bilinear import Bilinear, Elementwise, MatrixProduct
from mpc_runtime.ring.patches import pad
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor import products, sums
from mpc_runtime.tensor.fixed import Fixed, Origin

Axes = int | Sequence[int] | None


class Secret(Fixed):
    def lift(self, value: "Secret | ArrayLike") -> "Secret":
        """A secret as it is, or a public value as a tensor that can be added to this one."""
        return value if isinstance(value, Secret) else sums.as_addend(self, value)

    def __add__(self, other: "Secret | ArrayLike") -> "Secret":
        return sums.add(self, self.lift(other))

    def __sub__(self, other: "Secret | ArrayLike") -> "Secret":
        return sums.add(self, self.lift(other), subtract=True)

    def __rsub__(self, other: ArrayLike) -> "Secret":
        return self.lift(other) - self

    def __neg__(self) -> "Secret":
        return sums.scale(self, -1)

    def __mul__(self, other: "Secret | ArrayLike") -> "Secret":
        return self.product(Elementwise(), other) if isinstance(other, Secret) else sums.scale(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def product(self, bilinear: Bilinear, other: "Secret") -> "Secret":
        return products.product(bilinear, self, other)

    def __matmul__(self, other: "Secret | ArrayLike") -> "Secret":
        right = other if isinstance(other, Secret) else self.from_public(self.context, other)
        if self.ndim > 1 and right.ndim > 1:
            return self.product(MatrixProduct(), right)
        result = (self.reshape(1, self.size) if self.ndim == 1 else self).product(
            MatrixProduct(), right.reshape(right.size, 1) if right.ndim == 1 else right
        )
        *batch, rows, columns = result.shape
        return result.reshape(*batch, *[rows] * (self.ndim > 1), *[columns] * (right.ndim > 1))

    def __rmatmul__(self, other: ArrayLike) -> "Secret":
        return self.from_public(self.context, other) @ self

    def __ge__(self, other: "Secret | ArrayLike") -> "Secret":
        return (self - other).non_negative()

    def __le__(self, other: "Secret | ArrayLike") -> "Secret":
        return (self.lift(other) - self).non_negative()

    def __lt__(self, other: "Secret | ArrayLike") -> "Secret":
        return 1 - (self >= other)

    def __gt__(self, other: "Secret | ArrayLike") -> "Secret":
        return 1 - (self <= other)

    def __bool__(self) -> NoReturn:
        raise UnsupportedModelError("a branch on a secret would reveal it; compute both sides and select with `where`")

    def reshape(self, *sizes: Any) -> "Secret":
        """The sizes one by one, or as one tuple."""
        shape = sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple) else sizes
        try:
            reshaped = self.rearrange(lambda words: words.reshape(shape), True)
        except ValueError:
            raise ShapeError(f"a tensor of shape {self.shape} cannot take the shape {shape}") from None
        reshaped.origin, reshaped._laps = self.origin, self.laps
        return reshaped

    def transpose(self, *axes: int) -> "Secret":
        order = normalize_axis_tuple(axes, self.ndim) or tuple(reversed(range(self.ndim)))
        return self._view(lambda words: words.transpose(order), order[:1] == (0,))

    def broadcast_to(self, shape: Sequence[int]) -> "Secret":
        return self._view(lambda words: np.broadcast_to(words, shape), len(shape) == self.ndim)

    def __getitem__(self, index: Any) -> "Secret":
        """Slices, integers, None and an ellipsis. `take` picks by an array."""
        parts = index if isinstance(index, tuple) else (index,)
        named = sum(part is not None and part is not ... for part in parts)
        first = parts[0] if parts else ...
        whole = named < self.ndim if first is ... else isinstance(first, slice) and first == slice(None)
        basic = all(part is None or part is ... or isinstance(part, slice | int) for part in parts)
        return (self._view if basic else self.rearrange)(lambda words: words[index], whole and basic)

    def _view(self, move: Callable[[Words], Words], first_axis_kept: bool) -> "Secret":
        """Follows the rows to another axis, by moving an array in which only theirs has a stride."""
        moved = self.rearrange(move, first_axis_kept)
        if moved.origin is not Origin.ANY_ROW or (axis := self.row_axis) is None:
            return moved
        rows = np.empty((self.shape[axis], *[1] * (self.ndim - 1 - axis)), np.uint8)
        probe = move(np.broadcast_to(rows, self.shape))
        found = [at for at, stride in enumerate(probe.strides) if stride == 1 and probe.shape[at] == len(rows)]
        return moved.with_rows_on(found[0]) if found else moved

    def take(self, indices: Words, axis: int) -> "Secret":
        axis = normalize_axis_index(axis, self.ndim)
        taken = self.rearrange(lambda words: words.take(indices, axis), axis != 0)
        if taken.origin is not Origin.ANY_ROW or (rows := self.row_axis) is None or rows == axis:
            return taken
        return taken.with_rows_on(rows + (taken.ndim - self.ndim) * (rows > axis))

    def pad(self, pads: Sequence[tuple[int, int]]) -> "Secret":
        """Zeros before and after each of the last axes."""
        return sums.add_up(self, lambda words: pad(words, pads), 1, len(pads) < self.ndim or not any(pads[0]))

    def axes(self, axis: Axes) -> tuple[int, ...]:
        return tuple(range(self.ndim)) if axis is None else normalize_axis_tuple(axis, self.ndim)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> "Secret":
        axes = self.axes(axis)
        terms = math.prod(self.shape[axis] for axis in axes)
        return sums.add_up(self, lambda x: x.sum(axes, x.dtype, keepdims=keepdims), terms, 0 not in axes)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> "Secret":
        terms = math.prod(self.shape[axis] for axis in self.axes(axis))
        if not terms:
            raise ShapeError(f"a tensor of shape {self.shape} has no mean over the axes {self.axes(axis)}")
        return self.sum(axis, keepdims) * (1 / terms)


Value = Secret | Words  # shape arithmetic stays public, as NumPy arrays
