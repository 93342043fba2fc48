"""Comparing one number with several public thresholds.

x - T opens as c - T under the same mask, so one opening and one thermometer code serve them all.
"""

import numpy as np

from mpc_runtime.engines.assisted.bits import MaskedBits
from mpc_runtime.engines.assisted.comparison import chunk_for, shared_sign
from mpc_runtime.engines.assisted.opening import open_cut
from mpc_runtime.engines.assisted.party import SLICE, Evaluator, Party
from mpc_runtime.engines.assisted.widening import lift_sign
from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.share import Share
from mpc_runtime.ring.planes import as_columns, plane_words
from mpc_runtime.ring.words import Words, spans

FEWEST_ELEMENTS = 128  # with fewer, filling each threshold's plane up to whole words would cost too much


def slice_for(thresholds: int) -> int:
    return max(64, SLICE // thresholds // 64 * 64)


def reached(party: Party, x: Share, cut: Cut, thresholds: Words) -> Share:
    words, count, shape = x.words.reshape(-1), len(thresholds), (*x.shape, len(thresholds))
    result = np.empty((x.size * isinstance(party, Evaluator), count), words.dtype)
    for part in spans(x.size, slice_for(count)):
        opened = open_cut(party, words[part], cut, x.spread)
        compared = np.broadcast_to(opened[0], 64 * count * plane_words(opened.size))  # stands for them in size and type
        negative, bits = shared_sign(party, opened, cut.width, thresholds), MaskedBits(party, 1, compared)
        bits.add_plane(0, negative)
        bits.open()
        for span in spans(opened.size, chunk_for(count)):
            whole = slice(span.start * count, 64 * plane_words(span.stop) * count)
            signs = np.empty(whole.stop - whole.start, words.dtype)
            lift_sign(party, bits, whole, signs)
            if isinstance(party, Evaluator):
                result[part][span] = as_columns(signs, count, opened)[: span.stop - span.start]
    return Share(result.reshape(shape)) if isinstance(party, Evaluator) else Share.zeros(shape, words.dtype)
