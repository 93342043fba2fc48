"""The scheme's distributions. Only `uniform`, whose seed is public, takes a time that depends on what it draws."""

import numpy as np

from mpc_runtime.engines.two_party.lattice.parameters import DEGREE, DIGIT_BITS, ERROR_COINS, PRIMES
from mpc_runtime.engines.two_party.lattice.polynomials import Residues, add_digits
from mpc_runtime.ring.prg import Prg
from mpc_runtime.ring.words import Words

_WIDE_DIGIT_BITS = 50


def ternary(prg: Prg) -> Words:
    words = prg.draw(DEGREE, np.uint64)
    return (words - words // 3 * 3).view(np.int64) - 1  # NumPy divides by a constant in vectors, unlike %


def error(prg: Prg) -> Words:
    """A centred binomial."""
    coins = prg.draw(DEGREE, np.uint64) >> (64 - 2 * ERROR_COINS)
    return np.bitwise_count(coins).view(np.int8) - ERROR_COINS


def uniform(prg: Prg, out: Residues) -> None:
    """Exactly uniform residues, by rejection."""
    for row, prime in zip(out, PRIMES, strict=True):
        values = (prg.draw(DEGREE, np.uint64) >> (64 - DIGIT_BITS)).view(np.int64)
        while values.max() >= prime:
            rejected = np.flatnonzero(values >= prime)
            values[rejected] = prg.draw(len(rejected), np.uint64) >> (64 - DIGIT_BITS)
        np.subtract(values, prime // 2, out=row)


def _wide_integers(prg: Prg, bits: int) -> tuple[Words, list[int]]:
    """Uniform integers below 2^bits, as digits and their place values."""
    shifts = range(0, bits, _WIDE_DIGIT_BITS)
    digits = prg.draw((len(shifts), DEGREE), np.uint64)
    for row, shift in zip(digits, shifts, strict=True):
        row >>= 64 - min(bits - shift, _WIDE_DIGIT_BITS)
    return digits.view(np.int64), [1 << shift for shift in shifts]


def add_flood(prg: Prg, out: Residues, bits: int) -> Residues:
    """Add to each coefficient the difference of two uniform integers below 2^bits."""
    (plus, places), (minus, _) = _wide_integers(prg, bits), _wide_integers(prg, bits)
    return add_digits(out, plus - minus, *places)
