"""NumPy's indexing, as Slice, Gather and Unsqueeze."""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mpc_runtime.errors import ShapeError, UnsupportedModelError
from mpc_runtime.model.arrays import as_numbers
from mpc_runtime.program.values import Dynamic, fixed, recording

if TYPE_CHECKING:
    from mpc_runtime.program.traced import Traced

T = TypeVar("T", bound="Traced")
_FAR = 2**63 - 1


def _is_secret(part: Any) -> bool:
    return hasattr(part, "holding")


def _is_integer(part: Any) -> bool:
    return isinstance(part, int | np.integer) and not isinstance(part, bool)


def take(x: T, indices: Any, axis: int) -> T:
    graph, size = recording(), x.shape[axis]
    if _is_secret(indices):
        if indices.dtype.kind not in "iu" or x.scale is not None or indices.scale is not None:
            raise UnsupportedModelError(
                "a secret index must hold integers, outside the exact mode; a secret mask would reveal how many "
                "elements it picks, so use where(mask, x, 0)"
            )
        return x.holding(graph.emit("Gather", x.value, indices.astype(np.int64).value, axis=axis))
    array = as_numbers("an index", indices)
    if array.dtype.kind == "b" and array.shape == (size,):
        array = np.flatnonzero(array)
    if array.size and array.dtype.kind not in "iu":
        raise ShapeError(f"an index of {array.dtype} and shape {array.shape} does not fit axis {axis} of {x.shape}")
    if not isinstance(size, Dynamic) and (outside := array[(array < -size) | (array >= size)]).size:
        raise ShapeError(f"the index {outside[0]} lies outside axis {axis} of {x.shape}")
    return x.moved("Gather", array, axis=axis)


def pick(x: T, index: Any) -> T:
    parts = list(index) if isinstance(index, tuple) else [index]
    picking = [part for part in parts if part is not None and part is not ... and not isinstance(part, slice)]
    arrays = [part for part in picking if not _is_integer(part)]
    masks = [part for part in arrays if not _is_secret(part) and as_numbers("an index", part).dtype.kind == "b"]
    if (arrays and len(picking) > 1) or any(np.ndim(mask) != 1 for mask in masks):
        return _by_position(x, index)
    named = sum(part is not None and part is not ... for part in parts)
    if named > x.ndim or sum(part is ... for part in parts) > 1:
        raise ShapeError(f"the index {index} does not fit a tensor of shape {x.shape}")
    axis = 0
    for part in parts:
        if part is ...:
            axis += _skipped(x, axis, parts)
        elif part is None:
            x, axis = x.unsqueeze(axis), axis + 1
        elif isinstance(part, slice):
            x, axis = slice_along(x, part, axis), axis + 1
        else:
            before, x = x.ndim, take(x, part, axis)
            axis += x.ndim - before + 1
    return x


def _skipped(x: "Traced", axis: int, parts: list[Any]) -> int:
    """How many axes the ellipsis stands for, once those before it are done."""
    after = parts[next(place for place, part in enumerate(parts) if part is ...) + 1 :]
    return x.ndim - axis - sum(part is not None for part in after)


def slice_along(x: T, part: slice, axis: int) -> T:
    if part.start is None and part.stop is None and part.step in (None, 1):
        return x
    size = x.shape[axis]
    try:
        start, stop, step = part.indices(_FAR if isinstance(size, Dynamic) else size)
    except (TypeError, ValueError) as error:
        raise ShapeError(f"{part} does not fit axis {axis} of {x.shape}: {error}") from None
    if isinstance(size, Dynamic) and step < 0 and part.start is not None:
        # ONNX moves a start before the front onto the first element, where NumPy gives nothing.
        forward = slice(~part.start, None if part.stop is None else ~part.stop, -step)
        return slice_along(slice_along(x, slice(None, None, -1), axis), forward, axis)
    if isinstance(size, Dynamic):
        first, last = (0, _FAR) if step > 0 else (-1, -_FAR)
        start, stop = first if part.start is None else part.start, last if part.stop is None else part.stop
    elif not range(start, stop, step):
        start, stop, step = 0, 0, 1
    elif stop < 0:  # past the front, where ONNX would count from the end
        stop = -_FAR
    return x.moved("Slice", [start], [stop], [axis], [step])


def _by_position(x: T, index: Any) -> T:
    """Let NumPy say which elements several arrays or a mask pick."""
    positions = np.arange(x.numel()).reshape([fixed(size) for size in x.shape])
    try:
        return take(x.flatten(), positions[index], 0)
    except IndexError as error:
        raise ShapeError(f"the index does not fit a tensor of shape {x.shape}: {error}") from None
