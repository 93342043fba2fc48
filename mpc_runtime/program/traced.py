"""What real and exact tensors have in common: they move elements as NumPy arrays do, and never show one."""

import copy
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from mpc_runtime.errors import InputError, ShapeError, UnsupportedModelError
from mpc_runtime.model.plan import UNNAMED
from mpc_runtime.program import indexing
from mpc_runtime.program.values import Dynamic, Size, Value, fixed, recording

Axes = int | Sequence[int] | None


class _Count(int):
    """NumPy's `size` is the number of elements, and torch's a method that gives the shape. This is both."""

    shape: tuple[Size, ...]

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]


def listed(sizes: Sequence[Any]) -> tuple[Any, ...]:
    """Arguments that were given one by one, or as one sequence."""
    return tuple(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes)


def _shape(sizes: Sequence[Any]) -> list[Size]:
    return [size if isinstance(size, Dynamic) else operator.index(size) for size in listed(sizes)]


class Traced:
    scale: int | None = None  # of an exact tensor

    def __init__(self, value: Value) -> None:
        self._value, self._recording = value, recording()

    @property
    def value(self) -> Value:
        if self._recording is not recording():
            raise InputError("this tensor was kept from another trace; compute it again inside the function")
        return self._value

    def holding(self, value: Value) -> Self:
        """Another tensor of this kind."""
        other = copy.copy(self)
        other._value = value
        return other

    @property
    def shape(self) -> tuple[Size, ...]:
        return self._value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        if any(isinstance(size, Dynamic) for size in self.shape):
            return lambda dim=None: self.shape if dim is None else self.shape[dim]
        count = _Count(self.numel())
        count.shape = self.shape
        return count

    def numel(self) -> int:
        return math.prod(map(fixed, self.shape))

    def dim(self) -> int:
        return self.ndim

    def __repr__(self) -> str:
        return f"<secret {self.dtype} tensor of shape {self.shape}>"

    def __len__(self) -> int:
        return fixed(self.shape[self.axis(0)])

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise UnsupportedModelError(
            "a branch on a secret (if, while, and, or, not, max, min, sorted) would reveal it; compute both sides and "
            "choose with where(condition, a, b), and combine conditions with &, | and ~"
        )

    def _refuse_to_show(self, *_: object, **__: object) -> NoReturn:
        raise UnsupportedModelError(
            "a secret has no value that Python could read; return it as an output, or use the tensor's own methods "
            "(to index an array by a secret, call take(array, indices))"
        )

    __int__ = __float__ = __index__ = __array__ = __contains__ = item = tolist = numpy = _refuse_to_show

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise UnsupportedModelError(
            "a secret tensor cannot be changed in place; build a new one by where or concatenate"
        )

    def axis(self, axis: int, added: int = 0) -> int:
        """Counted from the front, once `added` axes are there."""
        rank = self.ndim + added
        if not -rank <= operator.index(axis) < rank:
            raise ShapeError(f"a tensor of shape {self.shape} has no axis {axis}")
        return int(axis) % rank

    def axes(self, axes: Axes) -> list[int]:
        given = range(self.ndim) if axes is None else axes if isinstance(axes, Sequence) else [axes]
        if len(set(chosen := [self.axis(axis) for axis in given])) < len(chosen):
            raise ShapeError(f"the axes {axes} name one axis of {self.shape} twice")
        return chosen

    def moved(self, name: str, *integers: Any, **attributes: Any) -> Self:
        """Apply an ONNX operator whose other inputs are structure."""
        graph = recording()
        return self.holding(graph.emit(name, self.value, *map(graph.integers, integers), **attributes))

    def reshape(self, *sizes: Any) -> Self:
        shape = _shape(sizes)
        result = _reshaped(self.shape, shape)
        graph, target = recording(), _sizes_value(shape)
        return self.holding(graph.emit_typed("Reshape", [self.value, target], self.dtype, result, allowzero=1))

    view = reshape

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Self:
        if not self.ndim:
            return self.reshape(1)
        start, end = self.axis(start_dim), self.axis(end_dim) + 1
        merged = self.shape[start:end]
        size = -1 if any(isinstance(each, Dynamic) for each in merged) else math.prod(map(fixed, merged))
        return self.reshape(*self.shape[:start], size, *self.shape[end:])

    def permute(self, *axes: Any) -> Self:
        if len(order := self.axes(listed(axes))) != self.ndim:
            raise ShapeError(f"{listed(axes)} is no order of the axes of {self.shape}")
        return self if order == sorted(order) else self.moved("Transpose", perm=order)

    def transpose(self, *axes: Any) -> Self:
        """An order of all axes, as in NumPy, or two axes to swap, as in torch."""
        given = listed(axes)
        if self.ndim == 2 and self.axes(given) == [0, 1]:
            raise InputError(f"transpose{given} swaps the axes in torch and keeps them in NumPy; write .T to swap them")
        if len(given) == 2 < self.ndim:
            return self.swapaxes(*given)
        return self.permute(given or tuple(reversed(range(self.ndim))))

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        order, first, second = list(range(self.ndim)), self.axis(axis1), self.axis(axis2)
        order[first], order[second] = second, first
        return self.permute(order)

    def moveaxis(self, source: int, destination: int) -> Self:
        order = [axis for axis in range(self.ndim) if axis != self.axis(source)]
        order.insert(self.axis(destination), self.axis(source))
        return self.permute(order)

    def t(self) -> Self:
        return self.transpose()

    T = property(t)

    def squeeze(self, axis: Axes = None, *, dim: Axes = None) -> Self:
        chosen = dim if axis is None else axis
        axes = [i for i, size in enumerate(self.shape) if size == 1] if chosen is None else self.axes(chosen)
        return self.moved("Squeeze", axes) if axes else self

    def unsqueeze(self, dim: int) -> Self:
        return self.moved("Unsqueeze", [self.axis(dim, 1)])

    def broadcast_to(self, *sizes: Any) -> Self:
        shape = _shape(sizes)
        pairs = zip(reversed(self.shape), reversed(shape), strict=False)
        negative = any(isinstance(size, int) and size < 0 for size in shape)
        if negative or len(shape) < self.ndim or any(have not in (1, want) for have, want in pairs):
            raise ShapeError(f"a tensor of shape {self.shape} does not broadcast to {tuple(shape)}")
        return self.holding(recording().emit_typed("Expand", [self.value, _sizes_value(shape)], self.dtype, shape))

    def expand(self, *sizes: Any) -> Self:
        """As in torch, -1 keeps a size."""
        shape = listed(sizes)
        own = (-1,) * (len(shape) - self.ndim) + self.shape
        return self.broadcast_to([have if want == -1 else want for want, have in zip(shape, own, strict=False)])

    def flip(self, axis: Axes = None) -> Self:
        axes = self.axes(axis)
        return self[tuple(slice(None, None, -1 if each in axes else 1) for each in range(self.ndim))]

    def split(self, size_or_sizes: int | Sequence[int], dim: int = 0) -> list[Self]:
        """As in torch: pieces of one size, of which the last may be shorter, or of the given sizes."""
        axis = self.axis(dim)
        length = fixed(self.shape[axis])
        if isinstance(size_or_sizes, Sequence):
            sizes = list(size_or_sizes)
        else:
            sizes = [min(size_or_sizes, length - start) for start in range(0, length, max(1, size_or_sizes))]
        if sum(sizes) != length or min(sizes, default=0) < 0:
            raise ShapeError(f"axis {dim} of {self.shape} cannot be split into pieces of {size_or_sizes}")
        ends = itertools.accumulate(sizes, initial=0)
        return [indexing.slice_along(self, slice(*pair), axis) for pair in itertools.pairwise(ends)]

    def take(self, indices: Any, axis: int | None = None) -> Self:
        """The indices are public, unless they are a secret tensor."""
        x = self.flatten() if axis is None else self
        return indexing.take(x, indices, x.axis(axis or 0))

    def __getitem__(self, index: Any) -> Self:
        return indexing.pick(self, index)


def _sizes_value(shape: Sequence[Size]) -> Value:
    graph, dtype = recording(), np.dtype(np.int64)
    if not any(isinstance(size, Dynamic) for size in shape):
        return graph.integers(shape)
    parts = [
        graph.emit_typed("Shape", [Value(size.source, dtype, ())], dtype, [1], start=size.axis, end=size.axis + 1)
        if isinstance(size, Dynamic)
        else graph.integers([size])
        for size in shape
    ]
    return graph.emit("Concat", *parts, axis=0)


def _reshaped(old: Sequence[Size], new: Sequence[Size]) -> list[Size | str]:
    """The new shape, with -1 worked out."""
    left = [size for size in old if isinstance(size, Dynamic)]
    foreign = False
    for size in new:
        if isinstance(size, Dynamic):
            foreign |= size not in left
            left = left if size not in left else left[: left.index(size)] + left[left.index(size) + 1 :]
    total, given = (math.prod(s for s in shape if isinstance(s, int) and s != -1) for shape in (old, new))
    open_sizes, decided = sum(size == -1 for size in new), not (left or foreign)
    fits = given > 0 and (total % given == 0 or not decided) if open_sizes else total == given or not decided
    if not fits or open_sizes > 1 or any(isinstance(size, int) and size < -1 for size in new):
        raise ShapeError(f"a tensor of shape {tuple(old)} cannot take the shape {tuple(new)}")
    lone = left[0] if len(left) == 1 and total == given and not foreign else UNNAMED
    return [(total // given if decided else lone) if size == -1 else size for size in new]
