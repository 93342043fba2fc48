"""The largest of a few, by comparing every pair at once.

A tournament sends less, but takes the rounds of a comparison for each halving. A contest takes those of one comparison
and one or two more, so it suits small tensors and a tournament's last levels.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mpc_runtime.engines.base import LARGEST_CONTEST
from mpc_runtime.engines.share import concatenate
from mpc_runtime.tensor.secret import Secret

_PAIR_BYTES, _ENTRANT_BYTES, _MATCH_BYTES = 24, 48, 50


@lru_cache(1024)
def _cheapest(rows: int, length: int, round_bytes: int, level_rounds: int) -> tuple[int, int]:
    """The least cost of finding each row's maximum, in bytes, and the size of the first groups."""
    if length == 1:
        return 0, 1
    costs = {2: level_rounds * round_bytes + rows * (length // 2) * _MATCH_BYTES}
    for size in range(3, min(length, LARGEST_CONTEST) + 1):
        entrants, rounds = rows * -(-length // size) * size, 5 + (size > 5)
        costs[size] = rounds * round_bytes + entrants * (_PAIR_BYTES * (size - 1) // 2 + _ENTRANT_BYTES)
    return min(
        (cost + _cheapest(rows, -(-length // size), round_bytes, level_rounds)[0], size) for size, cost in costs.items()
    )


def group_size(x: Secret, rows: int, length: int, level_rounds: int = 4) -> int:
    """How many of each row's `length` should compete at once; 2 stands for a level of a tournament."""
    round_bytes = x.context.engine.round_bytes
    return _cheapest(rows, length, round_bytes, level_rounds)[1] if round_bytes and rows else min(length, 2)


def in_groups(x: Secret, size: int) -> Secret:
    """The last axis as two. The last group is filled up with its last element."""
    *others, length = x.shape
    if not length % size:
        return x.reshape(*others, length // size, size)
    return x.take(np.minimum(np.arange(length + -length % size), length - 1).reshape(-1, size), -1)


def at_largest(x: Secret, tensors: Sequence[Secret], last: bool = False) -> list[Secret]:
    """Each tensor's element where x has its first or last maximum along the last axis, which goes."""
    *shape, size = x.shape
    rivals, *entries = (
        each.share.reshape(1, -1, size).map(lambda words: words.swapaxes(1, 2)[:, :: -1 if last else 1])
        for each in (x, *tensors)
    )
    picked = x.context.engine.at_largest(rivals[0], (x.bounds + -x.bounds).width, concatenate(entries, 0))
    origin = x.origin_in(tuple(shape), x.ndim > 1)
    return [
        each.derive(picked[index].reshape(*shape), each.bounds, origin=origin) for index, each in enumerate(tensors)
    ]
