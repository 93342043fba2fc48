"""Operators that only move elements. They send nothing."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpc_runtime.ring.words import Shape, Words
from mpc_runtime.tensor import sums
from mpc_runtime.tensor.secret import Secret, Value

V = TypeVar("V", Secret, Words, Value)


def concatenate(tensors: Sequence[Value], axis: int) -> Value:
    secret = next((x for x in tensors if isinstance(x, Secret)), None)
    if secret is None:
        return np.concatenate([np.asarray(x) for x in tensors], axis)
    return join([secret.lift(x) for x in tensors], axis)


def join(tensors: Sequence[Secret], axis: int) -> Secret:
    return sums.concatenate(tensors, normalize_axis_index(axis, tensors[0].ndim))


def slice_along(x: V, axis: int, part: slice | int) -> V:
    return x[(*[slice(None)] * normalize_axis_index(axis, x.ndim), part)]


def along_channels(x: Value, ndim: int) -> Value:
    """A vector, shaped to broadcast over the second axis of a tensor with `ndim` axes."""
    return x.reshape(*x.shape, *[1] * (ndim - 1 - x.ndim))


def move(x: Value, rearrange: Callable[[Words], Words], first_axis_kept: bool) -> Value:
    """Apply a NumPy function that only picks, repeats and reorders elements."""
    return x.rearrange(rearrange, first_axis_kept) if isinstance(x, Secret) else rearrange(x)


def positions(shape: Shape) -> Words:
    """The flat position of each element."""
    return np.arange(math.prod(shape)).reshape(shape)


def pick(x: Value, flat: Words) -> Value:
    """The elements at public flat positions."""
    rows = x.shape[0] if x.size and x.ndim and x.shape[:1] == flat.shape[:1] else 0
    kept = rows > 0 and bool((flat.reshape(rows, -1) // (x.size // rows) == np.arange(rows)[:, None]).all())
    return move(x, lambda words: words.reshape(-1)[flat], kept)


def broadcast_to(x: Value, shape: Shape) -> Value:
    return x.broadcast_to(shape) if isinstance(x, Secret) else np.broadcast_to(x, shape)


def unsqueeze(x: V, axis: int | Sequence[int]) -> V:
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), axis).shape)


def stack(tensors: Sequence[Value], axis: int) -> Value:
    return concatenate([unsqueeze(x, axis) for x in tensors], axis)


def move_axis(x: V, source: int, destination: int) -> V:
    order = list(range(x.ndim))
    order.insert(normalize_axis_index(destination, x.ndim), order.pop(normalize_axis_index(source, x.ndim)))
    return x if order == sorted(order) else x.transpose(*order)


def flip(x: V, axis: int) -> V:
    return slice_along(x, axis, slice(None, None, -1))


def pad_with(x: Value, pads: Sequence[tuple[int, int]], mode: str = "constant", value: Value | None = None) -> Value:
    """As np.pad, with a pair for each axis. A negative padding crops."""
    if mode == "constant" and any(min(pair) < 0 < max(pair) for pair in pads):  # a crop may reach into the padding
        x = pad_with(x, [(max(0, before), max(0, after)) for before, after in pads], mode, value)
        pads = [(min(0, before), min(0, after)) for before, after in pads]
    for axis, (before, after) in enumerate(pads):
        if before < 0 or after < 0:
            x = slice_along(x, axis, slice(max(0, -before), max(0, x.shape[axis] + min(0, after))))
    pads = [(max(0, before), max(0, after)) for before, after in pads]
    if mode == "constant" and value is None:
        return x.pad(pads) if isinstance(x, Secret) else np.pad(x, pads)
    for axis, widths in enumerate(pads):
        if any(widths) and mode != "constant":
            x = x.take(np.pad(np.arange(x.shape[axis]), widths, mode), axis)  # type: ignore[call-overload]
        elif any(widths) and value is not None:
            left, right = (broadcast_to(value.reshape(()), (*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in widths)
            x = concatenate([left, x, right], axis)
    return x
