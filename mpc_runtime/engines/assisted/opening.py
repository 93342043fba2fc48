"""Opening a cut: the evaluators learn c = x + m modulo 2^width, and the helper knows m."""

import numpy as np

from mpc_runtime.engines.assisted.party import CHUNK, Helper, Party
from mpc_runtime.engines.base import Cut
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.words import Words, spans


@kernel
def _mask_share(z: In, pad: In, mask: Out, sign: np.uint64, centre: np.uint64, shift: np.uint64) -> None:
    word = z.dtype.type
    for i in range(z.size):
        mask[i] += word(z[i] + sign * pad[i] + centre) >> word(shift)


@kernel
def _whole_mask(z: In, first: Out, second: In, centre: np.uint64, shift: np.uint64, keep: np.uint64) -> None:
    word = z.dtype.type
    for i in range(z.size):
        first[i] = (first[i] + second[i] - (word(z[i] + centre) >> word(shift))) & keep


def open_cut(party: Party, z: Words, cut: Cut) -> Words:
    """c at the evaluators, m at the helper, whose own share of z hides in m."""
    ring = party.ring
    opened = np.empty(z.size, ring.holder(cut.width))
    shift, keep = np.uint64(cut.shift), np.uint64((1 << cut.width) - 1)
    if isinstance(party, Helper):
        for span in spans(z.size, CHUNK):
            first, second = party.masks(opened[span].shape, opened.dtype)
            _whole_mask(np.ascontiguousarray(z[span]), first, second, np.uint64(1 << cut.shift >> 1), shift, keep)
            opened[span] = first
        return opened
    # One evaluator rounds up and the other down, and the refresh makes the cut between them uniform.
    sign, centre = (1, (1 << cut.shift) - 1) if party.leads else (-1, 0)
    for span in spans(z.size, CHUNK):
        mask = party.mask(opened[span].shape, opened.dtype)
        pad = party.refresh_pad(mask.shape, ring.holder(cut.shift))
        _mask_share(np.ascontiguousarray(z[span]), pad, mask, np.uint64(sign % 2**64), np.uint64(centre), shift)
        party.tell(mask, cut.width)
        opened[span] = mask
    for span in spans(z.size, CHUNK):
        opened[span] += party.hear(opened[span], cut.width)
    if cut.width < 8 * opened.itemsize:
        opened &= opened.dtype.type(keep)
    return opened
