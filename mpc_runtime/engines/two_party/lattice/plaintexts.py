"""The two kinds of plaintext modulus t. A message m is encoded as m * MODULUS / t, and dividing undoes that."""

from dataclasses import dataclass

import numpy as np

from mpc_runtime.engines.two_party.lattice.parameters import DEGREE, DIGIT_BITS, LIMBS, MODULUS, PRIMES
from mpc_runtime.engines.two_party.lattice.polynomials import (
    Indices,
    Residues,
    add_digits,
    add_words,
    scaled,
    to_digits,
    word_of_digits,
    zeros,
)
from mpc_runtime.ring.prg import Prg
from mpc_runtime.ring.words import Ring, Words

Quotients = tuple[Words, Residues]  # the nearest integers modulo t, and the fractions left over


@dataclass(frozen=True)
class PowerOfTwo:
    bits: int

    def encode(self, words: Words, prg: Prg) -> Residues:
        """Rounded up or down at random, without bias."""
        ring = Ring(self.bits)
        remainders = words * ring.word(MODULUS)
        out = add_words(zeros(), remainders.astype(np.uint64), -pow(1 << self.bits, -1, MODULUS))
        return add_digits(out, [prg.draw(DEGREE, ring.dtype) < remainders], 1)

    def divide(self, coefficients: Residues, positions: Indices) -> Quotients:
        """If coefficient * t = whole * MODULUS + rest, then whole = -rest / MODULUS modulo t."""
        rest = to_digits(scaled(coefficients, 1 << self.bits)).take(positions, axis=1)
        wholes = word_of_digits(rest) * np.uint64(-pow(MODULUS, -1, 1 << 64) % (1 << 64))
        return wholes.view(np.int64), rest[-1] / PRIMES[-1]


@dataclass(frozen=True)
class Prime:
    """One of the primes of MODULUS."""

    limb: int
    bits = DIGIT_BITS

    def encode(self, coefficients: Residues) -> Residues:
        return add_digits(zeros(), [coefficients], MODULUS // PRIMES[self.limb])

    def divide(self, coefficients: Residues, positions: Indices) -> Quotients:
        """With this prime last, the top digit is the whole part, and the next one leads the fraction."""
        order = (*(other for other in range(LIMBS) if other != self.limb), self.limb)
        fractions, wholes = to_digits(coefficients[list(order)], order)[-2:].take(positions, axis=1)
        return wholes.astype(np.int64), fractions / PRIMES[order[-2]]


PlainModulus = PowerOfTwo | Prime
