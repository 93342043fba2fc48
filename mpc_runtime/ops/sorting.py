"""The largest few along an axis, by a bitonic network: the comparisons do not depend on the values."""

import numpy as np

from mpc_runtime.errors import ShapeError
from mpc_runtime.ops.rounding import from_units, split_bits, units
from mpc_runtime.ops.shape import flip, join, move_axis
from mpc_runtime.tensor.formats import Format
from mpc_runtime.tensor.secret import Secret


def _ordered(a: Secret, b: Secret) -> tuple[Secret, Secret]:
    """The larger and the smaller of integers."""
    difference = a - b
    excess = difference.but(format=Format(0, difference.bounds.width)).relu()
    return (b + excess).but(bounds=a.bounds | b.bounds), (a - excess).but(bounds=a.bounds | b.bounds)


def _sort_bitonic(runs: Secret) -> Secret:
    """Into falling order, along the last axis."""
    *outer, length = runs.shape
    for level in range(1, length.bit_length()):
        halves = runs.reshape(*outer, 1 << level - 1, 2, length >> level)
        runs = join(_ordered(halves[..., 0, :], halves[..., 1, :]), -1).reshape(*outer, length)
    return runs


def top_k(x: Secret, k: int, axis: int = -1, largest: bool = True) -> tuple[Secret, Secret]:
    """The values, sorted, and their indices. Of equal values the first comes first."""
    x = move_axis(x.settle(signed=True), axis, -1)
    *outer, count = x.shape
    if not 0 <= k <= count:
        raise ShapeError(f"an axis of {count} elements has no top {k}")
    # With its index in the low bits, each key is distinct, and carries its index through the network for free.
    index_bits, kept = (count - 1).bit_length(), 1 << max(k - 1, 0).bit_length()
    keys = units(x) * ((1 if largest else -1) << index_bits) + ((1 << index_bits) - 1 - np.arange(count))
    filler = np.full((*outer, -count % kept), keys.bounds.low)
    runs = join([keys, keys.lift(filler)], -1)[..., None]
    while (pairs := runs.shape[-2] // 2) and k:
        first, second = runs[..., :pairs, :], flip(runs[..., pairs : 2 * pairs, :], -1)
        if runs.shape[-1] < kept:
            runs = _sort_bitonic(join([first, second], -1))
        else:
            runs = join([_sort_bitonic(_ordered(first, second)[0]), runs[..., 2 * pairs :, :]], -2)
    values, low = split_bits(runs.reshape(*outer, runs.shape[-2] * runs.shape[-1])[..., :k], index_bits)
    values = from_units(values if largest else -values, x).but(bounds=x.bounds, format=x.format)
    return move_axis(values, -1, axis), move_axis((1 << index_bits) - 1 - low, -1, axis)
