"""The entry of the largest of a few numbers, from a comparison of every pair.

Each number is opened once, since the difference of two masked numbers is a masked difference. The results stay XOR
shares: dealt tables tell whether an entrant lost at all, four results at a time, and that bit selects its entry.
"""

import math
from functools import cache

import numpy as np

from mpc_runtime.engines.assisted.comparison import chunk_for, shared_sign
from mpc_runtime.engines.assisted.opening import open_cut
from mpc_runtime.engines.assisted.party import Evaluator, Helper, Party
from mpc_runtime.engines.base import Cut
from mpc_runtime.ring.planes import from_plane, plane_words
from mpc_runtime.ring.words import Shape, Words, spans

_ONE = np.uint16(1)


@cache
def _pairs(size: int) -> tuple[Words, Words, Words, Words]:
    """Of each pair, the earlier and the later. Then by [opponent, entrant]: their pair, and 1 for a later entrant."""
    earlier, later = np.triu_indices(size, 1)
    pair, others = np.zeros((size, size), int), ~np.eye(size, dtype=bool)
    pair[earlier, later] = pair[later, earlier] = np.arange(len(earlier))
    is_later = np.tri(size, dtype=np.uint8)[others].reshape(size, -1, 1).swapaxes(0, 1)
    return earlier, later, pair[others].reshape(size, -1).T, is_later


def table_levels(size: int) -> list[int]:
    """How many tables each entrant reads in each round."""
    return [-(-(size - 1) // 4), 1] if size > 5 else [1]


def _deal_any(helper: Helper, shape: Shape) -> None:
    """A bit for each opened value, which is 0 only where that equals the mask."""
    masks = np.bitwise_xor(*helper.masks(shape, np.uint8)) & 15
    helper.deal(shape, np.uint16, 16, lambda share: np.bitwise_xor(share, ~(_ONE << masks), out=share))


def _any_of_four(party: Evaluator, bits: Words, shape: Shape) -> Words:
    masked = party.mask(shape, np.uint8)
    for place in range(min(4, len(bits))):
        part = bits[place::4]
        masked[: len(part)] ^= part << place
    party.tell(masked, 8)
    opened = (masked ^ party.hear(masked, 8)) & 15
    return (party.dealt(shape, np.uint16, 16) >> opened).astype(np.uint8) & 1


def _losers(party: Party, x: Words, spread: bool, width: int) -> Words | None:
    """An evaluator's XOR shares of 1 for each entrant but the first largest."""
    earlier, later, pair, is_later = _pairs(len(x))
    opened = open_cut(party, x.reshape(-1), Cut(0, width), spread).reshape(x.shape)
    differences = (opened[earlier] - opened[later]).reshape(-1)
    plane, shapes = shared_sign(party, differences, width), [(count, *x.shape) for count in table_levels(len(x))]
    if isinstance(party, Helper):
        for shape in shapes:
            _deal_any(party, shape)
        return None
    chunks = spans(differences.size, chunk_for(1))
    less = np.concatenate([from_plane(plane[c.start // 64 : plane_words(c.stop)], differences[c]) for c in chunks])
    lost = less.reshape(len(earlier), -1)[pair]
    if party.leads:
        lost ^= is_later
    for shape in shapes:
        lost = _any_of_four(party, lost, shape)
    return lost[0]


def at_largest(party: Party, x: Words, spread: bool, width: int, entries: Words) -> Words | None:
    """x is [entrant, contest], and `entries`, which is not spread, has one more axis in front.

    The evaluators open E = lost ^ alpha and e = entry - a. The helper deals alpha and alpha a, which gives alpha times
    the entry. That is the winner's part if E = 1, and otherwise the rest of the entry is.
    """
    lost, ring, shape = _losers(party, x, spread, width), party.ring, (1 + len(entries), *x.shape)
    if isinstance(party, Helper):
        alpha = np.bitwise_xor(*party.masks(x.shape, np.uint8)) & 1
        factors = np.concatenate([alpha[None], alpha * np.add(*party.masks(entries.shape, ring.dtype))])
        party.deal_words(factors.reshape(-1))
        return None
    flipped, opened = party.mask(x.shape, np.uint8) ^ lost, entries - party.mask(entries.shape, ring.dtype)
    party.tell(flipped, 8)
    party.tell(opened, ring.bits)
    flipped = (flipped ^ party.hear(flipped, 8)) & 1
    opened += party.hear(opened, ring.bits)
    factors = party.dealt_words(math.prod(shape)).reshape(shape)
    part = opened * factors[0] + factors[1:]
    rest = entries - part
    return (rest + flipped * (part - rest)).sum(1, ring.dtype)
