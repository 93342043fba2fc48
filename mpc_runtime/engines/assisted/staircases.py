"""Thresholds and a product from one opening c = x + m. protocols/3pc-functions.md specifies it."""

import numpy as np

from mpc_runtime.engines.assisted.opening import drop_bits, open_numbers
from mpc_runtime.engines.assisted.party import CHUNK, Evaluator, Party
from mpc_runtime.engines.assisted.thresholds import compare, slice_for
from mpc_runtime.engines.assisted.widening import gather_numbers
from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.share import Share, concatenate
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


def _scale(party: Evaluator, x: Words, c: Words, bits: Words, stairs: Staircase, width: int, out: Words) -> None:
    """The evaluators open E = factor + r, and take x E - c r."""
    kept = []
    for span in spans(x.size, CHUNK):
        mask = party.mask(x[span].shape, x.dtype)
        masked = mask + x.dtype.type(stairs.floor * party.leads)
        _add_rises(bits, span.start, stairs.rises, masked)
        party.tell(masked, width)
        kept.append((span, mask, masked))
    for span, mask, masked in kept:
        _multiply(x[span], c[span], mask, masked, party.hear(masked, width), out[span])


def _numbers(party: Party, z: Words, cut: Cut, spread: bool) -> Words:
    """The evaluators' shares of the cut. The helper deals its own out, and keeps zeros."""
    if cut.shift:
        numbers = drop_bits(party, z, cut, spread, cut.shift)
    else:  # nothing is rounded, so nothing needs a refresh
        numbers = z.astype(party.ring.holder(cut.width), copy=spread or not z.flags.c_contiguous)
    for span in spans(numbers.size, CHUNK):
        gather_numbers(party, numbers[span], cut.width, spread)
    return numbers if isinstance(party, Evaluator) else np.broadcast_to(numbers.dtype.type(0), numbers.shape)


def climb(party: Party, x: Share, cut: Cut, stairs: Staircase) -> tuple[Share, Share]:
    words, shape = x.words.reshape(-1), (len(stairs.thresholds), *x.shape)
    scaled, parts = np.empty(x.size, words.dtype), []
    for part in spans(x.size, slice_for(shape[0])):
        numbers = _numbers(party, words[part], cut, x.spread)
        opened = open_numbers(party, numbers, cut.width)
        compared = (opened >> stairs.coarse).astype(party.ring.holder(stairs.width), copy=False)
        bits = compare(party, compared, stairs.width, stairs.thresholds, cut.width)
        if isinstance(party, Evaluator):
            _scale(party, numbers, opened, bits, stairs, cut.width, scaled[part])
            parts.append(Share(bits))
            continue
        for span in spans(opened.size, CHUNK):  # m r completes the product
            np.multiply(np.add(*party.masks(opened[span].shape, opened.dtype)), opened[span], out=scaled[part][span])
    reached = concatenate(parts, 1) if len(parts) > 1 else parts[0] if parts else Share.zeros(shape, words.dtype)
    return Share(scaled.reshape(x.shape), spread=True), reached.reshape(*shape)
