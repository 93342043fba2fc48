"""The start of a cut: each party drops its share's low bits, and the evaluators may open c = x + m modulo 2^width."""

import numpy as np

from mpc_runtime.engines.assisted.party import CHUNK, Helper, Party
from mpc_runtime.engines.base import Cut
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.words import Words, spans

_PLUS, _MINUS = np.uint64(1), ~np.uint64(0)


@kernel
def _drop(
    z: In, a: In, b: In, numbers: Out, a_sign: np.uint64, b_sign: np.uint64, centre: np.uint64, shift: np.uint64
) -> None:
    word = z.dtype.type
    for i in range(z.size):
        numbers[i] = word(z[i] + a_sign * a[i] + b_sign * b[i] + centre) >> word(shift)


def drop_bits(party: Party, z: Words, cut: Cut, spread: bool, refreshed_bits: int) -> Words:
    """This party's share of x modulo 2^width. The evaluators first refresh at least so many low bits of theirs.

    The helper's share is a function of the weights and of what one evaluator knows, and its rounding shows in the
    answer. So each evaluator first takes a mask off it, the blur.
    """
    ring, blurred, shift = party.ring, spread and cut.shift > 0, np.uint64(cut.shift)
    no_blur = np.zeros(0 if blurred else min(z.size, CHUNK), ring.holder(cut.shift))
    numbers = np.empty(z.size, ring.holder(cut.width))
    for span in spans(z.size, CHUNK):
        chunk = np.ascontiguousarray(z[span])
        if isinstance(party, Helper):
            blur0, blur1 = party.masks(chunk.shape, no_blur.dtype) if blurred else (no_blur, no_blur)
            _drop(chunk, blur0, blur1, numbers[span], _MINUS, _MINUS, np.uint64(1 << cut.shift >> 1), shift)
        else:
            pad = party.refresh_pad(chunk.shape, ring.holder(refreshed_bits))
            blur = party.mask(chunk.shape, no_blur.dtype) if blurred else no_blur
            # One evaluator rounds up and the other down, and the refresh makes the cut between them uniform.
            sign, centre = (_PLUS, (1 << cut.shift) - 1) if party.leads else (_MINUS, 0)
            _drop(chunk, pad, blur, numbers[span], sign, _PLUS, np.uint64(centre), shift)
    return numbers


def open_numbers(party: Party, numbers: Words, width: int) -> Words:
    """c at the evaluators, m at the helper, whose own share hides in m."""
    opened = np.empty_like(numbers)
    for span in spans(numbers.size, CHUNK):
        chunk = opened[span]
        if isinstance(party, Helper):
            np.add(*party.masks(chunk.shape, chunk.dtype), out=chunk)
            chunk -= numbers[span]
        else:
            party.tell(np.add(party.mask(chunk.shape, chunk.dtype), numbers[span], out=chunk), width)
    if not isinstance(party, Helper):
        for span in spans(numbers.size, CHUNK):
            opened[span] += party.hear(opened[span], width)
    if width < 8 * opened.itemsize:
        opened &= opened.dtype.type((1 << width) - 1)
    return opened


def open_cut(party: Party, z: Words, cut: Cut, spread: bool) -> Words:
    return open_numbers(party, drop_bits(party, z, cut, spread, cut.shift), cut.width)
