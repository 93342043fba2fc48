"""Opening a cut: the evaluators learn c = x + m modulo 2^width, and the helper knows m."""

import numpy as np

from mpc_runtime.engines.assisted.party import CHUNK, Helper, Party
from mpc_runtime.engines.base import Cut
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.words import Words, spans


@kernel
def _mask_share(z: In, pad: In, blur: In, mask: Out, sign: np.uint64, centre: np.uint64, shift: np.uint64) -> None:
    word = z.dtype.type
    for i in range(z.size):
        mask[i] += word(z[i] + sign * pad[i] + blur[i] + centre) >> word(shift)


@kernel
def _whole_mask(
    z: In, blur0: In, blur1: In, first: Out, second: In, centre: np.uint64, shift: np.uint64, keep: np.uint64
) -> None:
    word = z.dtype.type
    for i in range(z.size):
        first[i] = (first[i] + second[i] - (word(z[i] + centre - blur0[i] - blur1[i]) >> word(shift))) & keep


def open_cut(party: Party, z: Words, cut: Cut, spread: bool) -> Words:
    """c at the evaluators, m at the helper, whose own share of z hides in m.

    That share is a function of the weights and of what one evaluator knows, and its rounding shows in the answer. So
    each evaluator first takes a mask off it, the blur.
    """
    ring, blurred = party.ring, spread and cut.shift > 0
    no_blur = np.zeros(0 if blurred else min(z.size, CHUNK), ring.holder(cut.shift))
    opened = np.empty(z.size, ring.holder(cut.width))
    shift, keep = np.uint64(cut.shift), np.uint64((1 << cut.width) - 1)
    if isinstance(party, Helper):
        for span in spans(z.size, CHUNK):
            first, second = party.masks(opened[span].shape, opened.dtype)
            blur0, blur1 = party.masks(first.shape, no_blur.dtype) if blurred else (no_blur, no_blur)
            half = np.uint64(1 << cut.shift >> 1)
            _whole_mask(np.ascontiguousarray(z[span]), blur0, blur1, first, second, half, shift, keep)
            opened[span] = first
        return opened
    # One evaluator rounds up and the other down, and the refresh makes the cut between them uniform.
    sign, centre = (1, (1 << cut.shift) - 1) if party.leads else (-1, 0)
    for span in spans(z.size, CHUNK):
        mask = party.mask(opened[span].shape, opened.dtype)
        pad = party.refresh_pad(mask.shape, ring.holder(cut.shift))
        blur = party.mask(mask.shape, pad.dtype) if blurred else no_blur
        _mask_share(np.ascontiguousarray(z[span]), pad, blur, mask, np.uint64(sign % 2**64), np.uint64(centre), shift)
        party.tell(mask, cut.width)
        opened[span] = mask
    for span in spans(z.size, CHUNK):
        opened[span] += party.hear(opened[span], cut.width)
    if cut.width < 8 * opened.itemsize:
        opened &= opened.dtype.type(keep)
    return opened
