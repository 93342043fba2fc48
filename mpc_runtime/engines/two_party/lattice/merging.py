"""Merge `count` ciphertexts, each useful only at every count-th coefficient, into one, under a single key.

The automorphism X -> X^(1 + 2 DEGREE / count) has order `count`. The sum of its powers keeps every count-th
coefficient, times `count`, and cancels the others. The merged ciphertext is the sum over j of X^j times that sum for
the j-th one. Gathered by powers of the automorphism, it is a Fourier transform and then Horner's rule.
"""

import numpy as np

from mpc_runtime.engines.two_party.lattice import kernels
from mpc_runtime.engines.two_party.lattice.parameters import DEGREE, LIMBS, MODULUS_BITS
from mpc_runtime.engines.two_party.lattice.polynomials import (
    EVERY_POSITION,
    Residues,
    automorphism,
    monomial,
    scratch,
    tables,
    to_coefficients,
    zeros,
)
from mpc_runtime.engines.two_party.lattice.scheme import SecretKey, receive_ciphertexts
from mpc_runtime.engines.two_party.peer import Peer


def _generator(count: int) -> int:
    return 1 + 2 * DEGREE // count


def send_merging_key(peer: Peer, key: SecretKey, count: int) -> None:
    """For each prime, an encryption of the permuted secret modulo that prime, and of zero modulo the others."""
    moved = to_coefficients(np.take(key.slots, automorphism(_generator(count)), axis=1))
    messages = zeros(LIMBS)
    messages[range(LIMBS), range(LIMBS)] = moved
    key.send(peer, messages, EVERY_POSITION, MODULUS_BITS)


def receive_merging_key(peer: Peer) -> Residues:
    return receive_ciphertexts(peer, LIMBS, EVERY_POSITION, MODULUS_BITS)


def _evaluate(ciphertexts: Residues, exponent: int) -> dict[int, Residues]:
    """In place: the sum over j of X^(j e) times the j-th ciphertext, for each e = exponent + 2 DEGREE u / count."""
    count = len(ciphertexts)
    if count == 1:
        return {exponent: ciphertexts[0]}
    low, high = ciphertexts[: count // 2], ciphertexts[count // 2 :]
    kernels.butterflies(low.reshape(-1), high.reshape(-1), monomial(exponent * count // 2 % (2 * DEGREE)))
    return _evaluate(low, exponent) | _evaluate(high, exponent + 2 * DEGREE // count)


def merge(ciphertexts: Residues, key: Residues) -> Residues:
    """Coefficient count * i + j of the result's phase is `count` times coefficient count * i of the j-th's."""
    generator = _generator(len(ciphertexts))
    values, order, space = _evaluate(ciphertexts, 1), automorphism(generator), scratch()
    total, *others = (values[pow(generator, -power, 2 * DEGREE)] for power in reversed(range(len(values))))
    for value in others:
        kernels.add_automorphism(value, total, order, key, tables().forward, tables().inverse, space)
        total = value
    return total


def merge_zeros() -> None:
    """Compiles the kernels."""
    merge(zeros(2, 2), zeros(LIMBS, 2))
