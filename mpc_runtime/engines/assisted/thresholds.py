"""Comparing one number with several public thresholds.

x - T opens as c - T under the same mask, so one opening and one thermometer code serve them all.
"""

import numpy as np

from mpc_runtime.engines.assisted.bits import MaskedBits
from mpc_runtime.engines.assisted.comparison import chunk_for, shared_sign
from mpc_runtime.engines.assisted.opening import open_cut
from mpc_runtime.engines.assisted.party import SLICE, Evaluator, Party
from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.share import Share
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.planes import plane_words
from mpc_runtime.ring.words import Words, spans

FEWEST_ELEMENTS = 128  # with fewer, filling each threshold's plane up to whole words would cost too much


def slice_for(thresholds: int) -> int:
    return max(64, SLICE // thresholds // 64 * 64)


@kernel
def _lift(opened: In, masks: In, products: In, one: np.uint64, lanes: int, start: int, shares: Out) -> None:
    """Planes that lie side by side are interleaved, in so many lanes. Each fills its row of the shares."""
    run = opened.size // (lanes * len(shares))
    for lane in range(lanes):
        for row in range(len(shares)):
            first, line = (lane * len(shares) + row) * run, shares[row, start + lane * run : start + (lane + 1) * run]
            flipped, mask, product = opened[first:], masks[first:], products[first:]
            for i in range(line.size):
                share = np.uint64(mask[i]) - np.uint64(product[i]) - np.uint64(product[i])
                line[i] = one - share if flipped[i] else share


def lifted(party: Party, bits: MaskedBits, row: int, span: slice, width: int) -> Words:
    """An evaluator's shares of opened bits, modulo 2^width. The helper has none."""
    lift = bits.lift(row, span, party.ring.bits - width)
    shares = np.empty((1, (span.stop - span.start) * isinstance(party, Evaluator)), party.ring.dtype)
    if isinstance(party, Evaluator):
        _lift(*lift, np.uint64(party.leads), 1, 0, shares)
    return shares[0]


def compare(party: Party, opened: Words, width: int, thresholds: Words, lifted_width: int) -> Words:
    """For each threshold, a row of an evaluator's shares modulo 2^lifted_width. The helper's rows are empty."""
    count = len(thresholds)
    compared = np.broadcast_to(opened[0], 64 * count * plane_words(opened.size))  # stands for them in size and type
    negative, bits = shared_sign(party, opened, width, thresholds), MaskedBits(party, 1, compared)
    bits.add_plane(0, ~negative if isinstance(party, Evaluator) and party.leads else negative)
    bits.open()
    shares = np.empty((count, opened.size * isinstance(party, Evaluator)), party.ring.dtype)
    for span in spans(opened.size, chunk_for(count)):
        whole = slice(span.start * count, 64 * plane_words(span.stop) * count)
        lift = bits.lift(0, whole, party.ring.bits - lifted_width)
        if isinstance(party, Evaluator):
            _lift(*lift, np.uint64(party.leads), 8 * opened.itemsize, span.start, shares)
    return shares


def reached(party: Party, x: Share, cut: Cut, thresholds: Words) -> Share:
    words, count, shape = x.words.reshape(-1), len(thresholds), (*x.shape, len(thresholds))
    result = np.empty((x.size * isinstance(party, Evaluator), count), words.dtype)
    for part in spans(x.size, slice_for(count)):
        opened = open_cut(party, words[part], cut, x.spread)
        result[part] = compare(party, opened, cut.width, thresholds, party.ring.bits).T
    return Share(result.reshape(shape)) if isinstance(party, Evaluator) else Share.zeros(shape, words.dtype)
