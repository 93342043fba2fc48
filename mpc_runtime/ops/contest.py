"""The largest of a few, by comparing every pair at once.

A tournament sends less, but takes the rounds of a comparison for each halving. A contest takes those of one comparison
and three more, so it suits small tensors and a tournament's last levels.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.share import Share, concatenate
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Secret

_LARGEST_GROUP = 16  # so that a count of losses is one digit of a comparison
_CONTEST_ROUNDS = 7
_PAIR_BYTES, _ENTRANT_BYTES, _MATCH_BYTES = 40, 36, 50


@lru_cache(1024)
def _cheapest(rows: int, length: int, round_bytes: int, level_rounds: int) -> tuple[int, int]:
    """The least cost of finding each row's maximum, in bytes, and the size of the first groups."""
    if length == 1:
        return 0, 1
    costs = {2: level_rounds * round_bytes + rows * (length // 2) * _MATCH_BYTES}
    for size in range(3, min(length, _LARGEST_GROUP) + 1):
        entrants = rows * -(-length // size) * size
        costs[size] = _CONTEST_ROUNDS * round_bytes + entrants * (_PAIR_BYTES * (size - 1) // 2 + _ENTRANT_BYTES)
    return min(
        (cost + _cheapest(rows, -(-length // size), round_bytes, level_rounds)[0], size) for size, cost in costs.items()
    )


def group_size(x: Secret, rows: int, length: int, level_rounds: int = 4) -> int:
    """How many of each row's `length` should compete at once; 2 stands for a level of a tournament."""
    round_bytes = x.context.engine.round_bytes
    return _cheapest(rows, length, round_bytes, level_rounds)[1] if round_bytes and rows else min(length, 2)


def in_groups(x: Secret, size: int) -> Secret:
    """The last axis as two. The last group is filled up with its last element."""
    length = x.shape[-1]
    return x.take(np.minimum(np.arange(length + -length % size), length - 1).reshape(-1, size), -1)


@lru_cache(2 * _LARGEST_GROUP)
def _pairs(size: int, last: bool) -> tuple[Words, Words, Words]:
    """Of each pair, the one that wins a tie and the other; and for each entrant, the results that are its losses."""
    favoured, other = np.triu_indices(size, 1)[:: -1 if last else 1]
    losses = np.zeros((size, size), int)
    losses[other, favoured] = np.arange(len(other))
    losses[favoured, other] = np.arange(len(other)) + len(other)
    return favoured, other, losses[~np.eye(size, dtype=bool)].reshape(size, size - 1)


def _winners(x: Secret, last: bool) -> Share:
    """Along the last axis, 1 at the first or last maximum. Nothing is rounded, so exactly one entrant never loses."""
    engine, size = x.context.engine, x.shape[-1]
    favoured, other, losses = _pairs(size, last)
    differences = x.share[..., favoured].plus(x.share[..., other], subtract=True)
    wins = engine.non_negative(differences, Cut(0, (x.bounds + -x.bounds).width))
    results = concatenate([wins, engine.constant(engine.ring.encode(1, 0)).plus(wins, subtract=True)], x.ndim - 1)
    lost = results.map(lambda bits: bits[..., losses].sum(-1, bits.dtype))
    return engine.non_negative(engine.zeros(()).plus(lost, subtract=True), Cut(0, (size - 1).bit_length() + 1))


def at_largest(x: Secret, tensors: Sequence[Secret], last: bool = False) -> list[Secret]:
    """Each tensor's element where x has its first or last maximum along the last axis, which goes."""
    winners = _winners(x, last)[..., None]
    entries = concatenate([each.share[..., None] for each in tensors], x.ndim)
    picked = x.context.engine.select(winners, entries).map(lambda words: words.sum(-2, words.dtype))
    origin = x.origin_in(picked.shape[:-1], x.ndim > 1)
    return [each.derive(picked[..., index], each.bounds, origin=origin) for index, each in enumerate(tensors)]
