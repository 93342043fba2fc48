"""Polynomials modulo X^DEGREE + 1 and MODULUS, as coefficients or, after the transform, as slots."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mpc_runtime.engines.two_party.lattice import kernels
from mpc_runtime.engines.two_party.lattice.lanes import LANES
from mpc_runtime.engines.two_party.lattice.parameters import DEGREE, LIMBS, MODULUS, PRIMES
from mpc_runtime.ring.words import Words

Residues = NDArray[np.float64]
Indices = NDArray[np.int64]
EVERY_POSITION = np.arange(DEGREE)
ALL_LIMBS = tuple(range(LIMBS))
_UNITS = [MODULUS // prime * pow(MODULUS // prime, -1, prime) for prime in PRIMES]


def aligned(*shape: int) -> Residues:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    space = np.zeros(size + LANES)
    start = -space.__array_interface__["data"][0] // space.itemsize % LANES
    return space[start : start + size].reshape(shape)


def zeros(*leading: int) -> Residues:
    return aligned(*leading, LIMBS, DEGREE)


def scratch() -> Residues:
    return aligned(kernels.SCRATCH_ROWS * DEGREE)


def centred(value: int, prime: int) -> int:
    return (value + prime // 2) % prime - prime // 2


@functools.lru_cache(maxsize=256)
def place_values(*places: int) -> Residues:
    return np.array([[centred(place, prime) for place in places] for prime in PRIMES], np.float64)


def _root_powers(prime: int) -> list[int]:
    """The powers of a root of X^DEGREE + 1."""
    roots = (pow(base, (prime - 1) // (2 * DEGREE), prime) for base in itertools.count(2))
    root = next(root for root in roots if pow(root, DEGREE, prime) == prime - 1)
    return list(itertools.accumulate(range(1, 2 * DEGREE), lambda x, _: centred(x * root, prime), initial=1))


def _subtrees(roots: Indices, size: int) -> Indices:
    """For each root in a heap, the nodes of its subtree, as a heap of `size` places."""
    depths = np.array([max(node.bit_length() - 1, 0) for node in range(size)])
    return ((roots[..., None] - 1) << depths) + np.maximum(np.arange(size), 1)


@dataclass(frozen=True)
class Tables:
    powers: Residues  # of each prime's root
    exponents: Indices  # a slot is the polynomial's value at the root to this power
    forward: Residues
    inverse: Residues


@functools.cache
def tables() -> Tables:
    powers = np.array([_root_powers(prime) for prime in PRIMES], np.float64)
    bits = DEGREE.bit_length() - 1
    reversed_bits = sum((EVERY_POSITION >> bit & 1) << (bits - 1 - bit) for bit in range(bits))
    assert isinstance(reversed_bits, np.ndarray)
    branches, leaves = (np.arange(DEGREE // size, 2 * DEGREE // size) for size in (kernels.BRANCH, kernels.LEAF))
    leaf_nodes = _subtrees(leaves[:, None] * LANES + np.arange(LANES), LANES).swapaxes(1, 2).copy()
    leaf_nodes[:, 0] = _subtrees(leaves, LANES)
    nodes = np.concatenate([np.arange(kernels.BRANCH_TABLE), _subtrees(branches, 16).ravel(), leaf_nodes.ravel()])
    forward, inverse = aligned(2, LIMBS, kernels.TABLE)
    forward[:], inverse[:] = powers[:, reversed_bits[nodes]], powers[:, -reversed_bits[nodes]]
    inverse[:, 0] = [centred(pow(DEGREE, -1, prime), prime) for prime in PRIMES]
    exponents = (2 * reversed_bits + 1).reshape(-1, LANES, LANES).swapaxes(1, 2).ravel()
    return Tables(powers, exponents, forward, inverse)


def to_slots(rows: Residues) -> Residues:
    """In place."""
    kernels.transform(rows.reshape(-1), tables().forward, False)
    return rows


def to_coefficients(rows: Residues) -> Residues:
    """In place."""
    kernels.transform(rows.reshape(-1), tables().inverse, True)
    return rows


def add_product(out: Residues, polynomials: Residues, factor: Residues) -> Residues:
    kernels.add_product(out.reshape(-1), polynomials.reshape(-1), factor.reshape(-1))
    return out


def add_digits(out: Residues, digits: Words | Sequence[Words], *places: int) -> Residues:
    """Add the sum of digits[j] * places[j]. A row of digits has DEGREE integers under 2^51."""
    kernels.add_digits(out, np.ascontiguousarray(digits, np.float64), place_values(*places))
    return out


def add_words(out: Residues, words: Words, factor: int = 1) -> Residues:
    """Add DEGREE integers of any 64-bit type, times a factor."""
    return add_digits(out, [words & 0xFFFFFFFF, words >> 32], factor, factor << 32)


def scaled(rows: Residues, factor: int) -> Residues:
    """A new polynomial. Each row's place is the factor modulo its own prime, and zero modulo the others."""
    return add_digits(zeros(), rows, *(factor * unit for unit in _UNITS))


@functools.cache
def _garner_constants(limbs: tuple[int, ...]) -> tuple[Residues, Residues]:
    primes = [PRIMES[limb] for limb in limbs]
    inverses = [[centred(pow(lower, prime - 2, prime), prime) for lower in primes] for prime in primes]
    return np.array(primes, np.float64), np.array(inverses, np.float64)


def to_digits(rows: Residues, limbs: tuple[int, ...] = ALL_LIMBS) -> Residues:
    """In place: the centred integers that have these residues, as mixed-radix digits over the limbs' primes."""
    kernels.to_digits(rows, *_garner_constants(limbs))
    return rows


def word_of_digits(digits: Residues) -> Words:
    """The integers that have these mixed-radix digits over the first primes, modulo 2^64."""
    *lower, words = digits.astype(np.int64)
    for limb in reversed(range(len(lower))):
        words = words * PRIMES[limb] + lower[limb]
    return words.view(np.uint64)


def to_words(rows: Residues) -> Words:
    """The centred integers that have these residues for the first primes, modulo 2^64. Overwrites the rows."""
    return word_of_digits(to_digits(rows, ALL_LIMBS[: len(rows)]))


@functools.lru_cache(maxsize=64)
def monomial(exponent: int) -> Residues:
    """The slots of X^exponent."""
    return np.take(tables().powers, tables().exponents * exponent % (2 * DEGREE), axis=1, out=zeros())


@functools.cache
def automorphism(exponent: int) -> Indices:
    """The slots of f(X^exponent) are those of f(X) in this order."""
    exponents = tables().exponents
    return np.argsort(exponents)[exponents * exponent % (2 * DEGREE) // 2]
