"""Gathering and scattering. Public indices move elements for free; secret ones touch every element alike."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpc_runtime.errors import ShapeError
from mpc_runtime.ops import logic, reduction, roots
from mpc_runtime.ops.comparison import comparable, where
from mpc_runtime.ops.integers import divide_whole
from mpc_runtime.ops.lookup import one_hot
from mpc_runtime.ops.rounding import as_real, is_integer, reached
from mpc_runtime.ops.shape import broadcast_to, concatenate, flip, join, move_axis, pick, positions
from mpc_runtime.ring.words import Shape, Words
from mpc_runtime.tensor.formats import BIT, Bounds
from mpc_runtime.tensor.secret import Secret, Value
from mpc_runtime.tensor.sums import add_up

COMBINATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "none": lambda old, new: new,
    "add": lambda old, new: old + new,
    "mul": reduction.times,
    "max": logic.largest,
    "min": logic.smallest,
}
REDUCTIONS = (*COMBINATIONS, "mean")


def indicator(x: Secret, values: range) -> Secret:
    """Along a new last axis, 1 for the one of the consecutive values that an integer equals, if any."""
    steps = reached(x, np.arange(values.start, values.stop + 1))
    return (steps[..., :-1] - steps[..., 1:]).but(bounds=BIT)


def _flat_index(coordinates: Secret, sizes: Shape) -> Secret:
    """Coordinates lie along the last axis, and may count from the end. One that is out of range fails its row."""
    if len(sizes) == 1:
        return coordinates[..., 0]
    coordinates = coordinates + (comparable(coordinates) < 0) * np.array(sizes)
    (join([-1 - coordinates, coordinates - np.array(sizes)], -1) >= 0).forbid()
    strides = np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))])
    return (coordinates.but(bounds=Bounds(0, max(sizes) - 1)) * strides).sum(-1)


def _reached_part(shape: Shape, indices: Shape, axis: int) -> Words:
    """The positions that indices of this shape can name along an axis, which is moved last."""
    if len(shape) != len(indices) or any(
        a < b for i, (a, b) in enumerate(zip(shape, indices, strict=True)) if i != axis
    ):
        raise ShapeError(f"indices of shape {indices} do not fit data of shape {shape}")
    part = tuple(slice(None if each == axis else size) for each, size in enumerate(indices))
    return np.moveaxis(positions(shape)[part], axis, -1)


def _element_positions(shape: Shape, indices: Words, axis: int) -> Words:
    part = _reached_part(shape, indices.shape, axis)
    return np.moveaxis(np.take_along_axis(part, np.moveaxis(indices, axis, -1), -1), -1, axis)


def _slice_positions(shape: Shape, indices: Words, batch_axes: int = 0) -> Words:
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_axes]
    return positions(shape)[(*batch, *np.moveaxis(indices, -1, 0))]


def gather_elements(x: Value, indices: Value, axis: int) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    if not isinstance(indices, Secret):
        return pick(x, _element_positions(x.shape, indices, axis))
    rows = pick(x, _reached_part(x.shape, indices.shape, axis))
    return move_axis((one_hot(move_axis(indices, axis, -1), x.shape[axis]) @ rows[..., None])[..., 0], -1, axis)


def gather_nd(x: Value, indices: Value, batch_axes: int = 0) -> Value:
    if not isinstance(indices, Secret):
        return pick(x, _slice_positions(x.shape, indices, batch_axes))
    end = batch_axes + indices.shape[-1]
    batch, sizes, rest = x.shape[:batch_axes], x.shape[batch_axes:end], x.shape[end:]
    flat = _flat_index(indices, sizes).reshape(*batch, math.prod(indices.shape[batch_axes:-1]))
    found = one_hot(flat, math.prod(sizes)) @ x.reshape(*batch, math.prod(sizes), math.prod(rest))
    return found.reshape(*indices.shape[:-1], *rest)


def scatter_elements(x: Value, indices: Value, updates: Value, axis: int, combination: str = "none") -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    if not isinstance(indices, Secret):
        return scatter_flat(x, _element_positions(x.shape, indices, axis), updates, combination)
    part = _reached_part(x.shape, indices.shape, axis)
    chosen = one_hot(move_axis(indices, axis, -1), x.shape[axis])
    changed = _scatter_chosen(pick(x, part)[..., None], chosen, move_axis(updates, axis, -1)[..., None], combination)
    return move_axis(changed[..., 0], -1, axis) if part.size == x.size else scatter_flat(x, part, changed[..., 0])


def scatter_nd(x: Value, indices: Value, updates: Value, combination: str = "none") -> Value:
    if not isinstance(indices, Secret):
        return scatter_flat(x, _slice_positions(x.shape, indices), updates, combination)
    sizes, rest = x.shape[: indices.shape[-1]], math.prod(x.shape[indices.shape[-1] :])
    chosen = one_hot(_flat_index(indices, sizes).reshape(-1), math.prod(sizes))
    rows = x.reshape(math.prod(sizes), rest)
    return _scatter_chosen(rows, chosen, updates.reshape(chosen.shape[0], rest), combination).reshape(x.shape)


def scatter_flat(x: Value, flat: Words, updates: Value, combination: str = "none") -> Value:
    """At public flat positions. Of updates that replace one element, the last wins."""
    if flat.shape != updates.shape:
        raise ShapeError(f"the indices ask for updates of shape {flat.shape}, not {updates.shape}")
    targets, sources = flat.reshape(-1), np.arange(x.size)
    if combination == "mean":
        return _mean(scatter_flat(x, flat, updates, "add"), np.bincount(targets, minlength=x.size).reshape(x.shape) + 1)
    if combination == "add" and isinstance(updates, Secret):

        def add_at(words: Words) -> Words:
            sums = np.zeros(x.size, words.dtype)
            np.add.at(sums, targets, words.reshape(-1))
            return sums.reshape(x.shape)

        return x + add_up(updates, add_at, int(np.bincount(targets).max(initial=0)), False)
    waiting = np.arange(targets.size)[::-1]
    while waiting.size:  # one update of each element at a time
        places, first = np.unique(targets[waiting], return_index=True)
        changed = COMBINATIONS[combination](pick(x, places), pick(updates, waiting[first]))
        chosen = sources.copy()
        chosen[places] = x.size + np.arange(places.size)
        x = pick(concatenate([x.reshape(-1), changed], 0), chosen.reshape(x.shape))
        waiting = waiting[:0] if combination == "none" else np.delete(waiting, first)
    return x


def _scatter_chosen(x: Value, chosen: Secret, updates: Value, combination: str) -> Value:
    """x is [..., N, D] and the updates [..., U, D]. `chosen` [..., U, N] marks the row of x that each one is for."""
    if not chosen.shape[-2]:
        return x
    if combination == "mean":
        return _mean(_scatter_chosen(x, chosen, updates, "add"), chosen.sum(-2)[..., None] + 1)
    if combination == "add":
        return x + move_axis(chosen, -1, -2) @ updates
    if combination == "none":
        touched = flip(reduction.cumsum(flip(chosen, -2), -2), -2) >= 1  # by this update or a later one
        last = (touched - touched[..., 1:, :].pad([(0, 1), (0, 0)])).but(bounds=BIT)
        return where(touched[..., 0, :, None], move_axis(last, -1, -2) @ updates, x)
    if combination == "mul" and chosen.context.engine.ring.bits == 32 and _is_smaller(updates, x):
        return _multiplied_in_turn(x, chosen, updates)
    neutral = np.array(1) if combination == "mul" else x[..., None, :, :]
    candidates = where(chosen[..., None], updates[..., None, :], neutral)
    reduce = {"mul": reduction.prod, "max": reduction.reduce_max, "min": reduction.reduce_min}[combination]
    return COMBINATIONS[combination](x, reduce(candidates, [candidates.ndim - 3])[..., 0, :, :])


def _is_smaller(a: Value, b: Value) -> bool:
    """Of reals, by what is public."""
    first, second = (x.format.limit if isinstance(x, Secret) else np.abs(x).max(initial=0) for x in (a, b))
    return not is_integer(a) and bool(first < second)


def _multiplied_in_turn(x: Value, chosen: Secret, updates: Value) -> Value:
    """A rounding is magnified by whatever is multiplied later. In a short word, that must be the smaller side."""
    for index in range(chosen.shape[-2]):
        here, update = chosen[..., index, :, None], updates[..., index, None, :]
        factor = (here * update).but(format=update.format) if isinstance(update, Secret) else here * update
        x = where(here, reduction.times(factor, x), x)
    return x


def _mean(sums: Value, counts: Value) -> Value:
    """That of integers is rounded down."""
    if not isinstance(sums, Secret):
        return sums // np.asarray(counts) if is_integer(sums) else sums / np.asarray(counts)
    if sums.integer:
        return divide_whole(sums, sums.lift(broadcast_to(counts, sums.shape)), floored=True)[0]
    return roots.divide(sums, as_real(counts) if isinstance(counts, Secret) else counts)
