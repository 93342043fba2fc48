"""Thresholds and a product from one opening c = x + m. protocols/3pc-functions.md specifies it."""

import numpy as np

from mpc_runtime.engines.assisted.opening import drop_bits, open_numbers
from mpc_runtime.engines.assisted.party import CHUNK, Evaluator, Party
from mpc_runtime.engines.assisted.thresholds import compare, slice_for
from mpc_runtime.engines.assisted.widening import gather_numbers
from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.staircase import Staircase
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.words import Words, spans


@kernel
def _add_rises(bits: In, start: int, rises: In, factors: Out) -> None:
    for row in range(len(bits)):
        line, rise = bits[row, start:], rises[row]
        for i in range(factors.size):
            factors[i] += rise * line[i]


@kernel
def _multiply(x: In, c: In, mask: In, own: In, other: In, product: Out) -> None:
    for i in range(product.size):
        product[i] = x[i] * (own[i] + other[i]) - c[i] * mask[i]


def _scale(
    party: Evaluator, x: Words, c: Words, bits: Words, start: int, stairs: Staircase, width: int, out: Words
) -> None:
    """The evaluators open E = factor + r, and take x E - c r."""
    kept = []
    for span in spans(x.size, CHUNK):
        mask = party.mask(x[span].shape, x.dtype)
        masked = mask + x.dtype.type(stairs.floor * party.leads)
        _add_rises(bits, start + span.start, stairs.rises, masked)
        party.tell(masked, width)
        kept.append((span, mask, masked))
    for span, mask, masked in kept:
        _multiply(x[span], c[span], mask, masked, party.hear(masked, width), out[span])


def climb(party: Party, x: Share, cut: Cut, stairs: Staircase) -> tuple[Share, Share]:
    words, count, evaluates = x.words.reshape(-1), len(stairs.thresholds), isinstance(party, Evaluator)
    scaled, bits = np.empty(x.size, words.dtype), np.empty((count, x.size * evaluates), words.dtype)
    for part in spans(x.size, slice_for(count)):
        numbers = drop_bits(party, words[part], cut, x.spread, cut.shift)
        for span in spans(numbers.size, CHUNK):
            gather_numbers(party, numbers[span], cut.width, x.spread)
        numbers *= evaluates  # the helper has dealt its own out
        opened = open_numbers(party, numbers, cut.width)
        compared = (opened >> stairs.coarse).astype(party.ring.holder(stairs.width), copy=False)
        compare(party, compared, stairs.width, stairs.thresholds, cut.width, bits[:, part])
        if isinstance(party, Evaluator):
            _scale(party, numbers, opened, bits, part.start, stairs, cut.width, scaled[part])
            continue
        for span in spans(opened.size, CHUNK):  # m r completes the product
            np.multiply(np.add(*party.masks(opened[span].shape, opened.dtype)), opened[span], out=scaled[part][span])
    shape = count, *x.shape
    reached = Share(bits.reshape(shape)) if evaluates else Share.zeros(shape, words.dtype)
    return Share(scaled.reshape(x.shape), spread=True), reached
