"""Chosen coefficients of a polynomial, rounded to their top bits and packed into words."""

import functools
import math

import numpy as np

from mpc_runtime.engines.two_party.lattice.parameters import DEGREE, PRIMES, digit_step, digit_widths
from mpc_runtime.engines.two_party.lattice.polynomials import Indices, Residues, add_digits, to_digits
from mpc_runtime.engines.two_party.packing import packed_words
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.words import Words


@kernel
def _pack(digits: In, positions: In, widths: In, steps: In, out: Out) -> None:
    word, filled, at = 0, 0, 0
    for row in range(len(widths)):
        width, step, values = widths[row], steps[row], digits[row]
        for position in positions:
            level = np.int64(np.rint(values[position] / step)) & ((1 << width) - 1)
            word |= level << filled
            filled += width
            if filled >= 64:
                out[at], filled, at = word, filled - 64, at + 1
                word = level >> (width - filled)
    if filled:
        out[at] = word


@kernel
def _unpack(words: In, positions: In, widths: In, out: Out) -> None:
    bit, last = 0, len(words) - 1
    for row in range(len(widths)):
        spare, values = 64 - widths[row], out[row]
        for position in positions:
            at, shift = bit >> 6, bit & 63
            low = np.int64(np.uint64(words[at]) >> np.uint64(shift))
            values[position] = (low | words[min(at + 1, last)] << 1 << (63 - shift)) << spare >> spare
            bit += 64 - spare


@functools.cache
def _format(width: int) -> tuple[Indices, Residues, list[int]]:
    """The width, rounding step and place value of each digit that is sent."""
    sent = [(limb, bits) for limb, bits in enumerate(digit_widths(width)) if bits]
    places = [digit_step(limb, bits) * math.prod(PRIMES[:limb]) for limb, bits in sent]
    return np.array([bits for _, bits in sent]), np.array([digit_step(*digit) for digit in sent], np.float64), places


def compress(coefficients: Residues, positions: Indices, width: int) -> Words:
    """Overwrites the coefficients."""
    widths, steps, _ = _format(width)
    words = np.empty(packed_words(len(positions), width), np.int64)
    _pack(to_digits(coefficients)[-len(widths) :], positions, widths, steps, words)
    return words


def add_received(out: Residues, peer: Peer, positions: Indices, width: int) -> Residues:
    """Add the coefficients that the peer compressed."""
    widths, _, places = _format(width)
    words = peer.receive(packed_words(len(positions), width), np.int64)
    digits = np.zeros((len(widths), DEGREE))
    _unpack(words, positions, widths, digits)
    return add_digits(out, digits, *places)
