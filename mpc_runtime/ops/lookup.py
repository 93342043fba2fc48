"""Reading a table at secret indices: a product with a vector that is 1 in one place."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpc_runtime.errors import ShapeError
from mpc_runtime.ops.precise import at_most, room, stepped, times
from mpc_runtime.ops.rounding import reached
from mpc_runtime.ops.shape import move_axis
from mpc_runtime.ring.bilinear import MatrixProduct
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.fixed import Origin
from mpc_runtime.tensor.formats import BIT, Bounds
from mpc_runtime.tensor.secret import Secret, Value

_FEW = 64  # so many places are compared one by one
_THRESHOLD_BYTES, _ROUNDS_SAVED = 40, 3  # by comparing a few indices with every place, from either end, at once


def _between(bits: Secret) -> Secret:
    return (bits[..., :-1] - bits[..., 1:]).but(bounds=BIT)


def _in_range(indices: Secret, depth: int) -> Secret:
    """From 0 up to depth. A negative index counts from the end, and one outside the table fails its row."""
    bits = reached(indices, [-depth, 0, depth])
    (1 - bits[..., 0] + bits[..., 2]).forbid()
    return (indices + (1 - bits[..., 1]) * depth).but(bounds=Bounds(0, depth - 1))


def one_hot(indices: Secret, depth: int) -> Secret:
    """Along a new last axis. A long one is the outer product of two short ones, one for each digit of the index."""
    if depth < 1:
        raise ShapeError("an empty axis has no element to look up")
    if 2 * depth * indices.size * _THRESHOLD_BYTES < _ROUNDS_SAVED * indices.context.engine.round_bytes:
        bits = reached(indices, np.arange(-depth, depth + 1))
        (1 - bits[..., 0] + bits[..., -1]).forbid()
        places = _between(bits)
        return (places[..., :depth] + places[..., depth:]).but(bounds=BIT)
    indices = _in_range(indices, depth)
    if depth <= _FEW:
        return _between(reached(indices, np.arange(depth + 1)))
    base = math.isqrt(depth - 1) + 1
    starts = np.arange(0, depth + base, base)
    high = reached(indices, starts)
    rest = (indices - stepped(high, starts.tolist())).but(bounds=Bounds(0, base - 1))
    low = _between(reached(rest, np.arange(base + 1)))
    grid = times(_between(high)[..., None], low[..., None, :], BIT, MatrixProduct())
    return grid.reshape(*indices.shape, (len(starts) - 1) * base)[..., :depth]


def take(table: Value, indices: Secret, axis: int = 0) -> Secret:
    """As np.take. Exact, and no party learns an index."""
    axis = normalize_axis_index(axis, table.ndim)
    rows = move_axis(table, axis, 0)
    depth, entry = rows.shape[0], rows.shape[1:]
    chosen, flat = one_hot(indices, depth), rows.reshape(depth, math.prod(entry))
    found = _picked(chosen[..., None, :], flat).reshape(*indices.shape, *entry)
    if isinstance(table, Secret) and table.origin is not Origin.NONE:
        found = found.but(origin=Origin.ANY_ROW)
    leading = range(indices.ndim, indices.ndim + axis)
    return found.transpose(*leading, *range(indices.ndim), *range(indices.ndim + axis, found.ndim))


def _picked(chosen: Secret, table: Secret | Words) -> Secret:
    if not isinstance(table, Secret):
        return _picked(chosen, chosen.from_public(chosen.context, table))
    if not (table.operand and table.operand.gain):
        table = at_most(table, room(table))
        return times(chosen, table.but(operand=None), table.bounds, MatrixProduct()).but(format=table.format)
    return times(chosen, table, table.operand.bounds, MatrixProduct())
