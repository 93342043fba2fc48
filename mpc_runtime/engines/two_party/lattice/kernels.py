"""The number-theoretic transform, and the other passes over polynomials.

A polynomial is one row of DEGREE centred residues for each prime. The transform takes three passes, of three, four
and six levels; the last works on 64 values in registers, and leaves them transposed. After a change to lanes.py,
touch this file: Numba's cache notices changes only here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mpc_runtime.engines.two_party.lattice.lanes import (
    LANES,
    LIMIT,
    REDUCED,
    Field,
    Value,
    product_bound,
    subroutine,
    vector_step,
)
from mpc_runtime.engines.two_party.lattice.parameters import DEGREE, LIMBS, PRIMES
from mpc_runtime.ring.jit import In, Out, kernel

LEAF, BRANCH = 64, 1024
# A prime's table of twiddles: the root's tree, each branch's, then each leaf's. A tree is a heap that starts at 1.
BRANCH_TABLE, LEAF_TABLE = 8, 8 + 16 * (DEGREE // BRANCH)
TABLE = LEAF_TABLE + DEGREE
SCRATCH_ROWS = 3
_PRIMES = np.array(PRIMES, np.float64)
_POLYNOMIAL = LIMBS * DEGREE
_CACHED_SUMS = 4  # this many sums' rows stay in a second-level cache of 1 MiB


def _split(field: Field, values: list[Value], twiddle: Callable[[int], Value], node: int = 1) -> list[Value]:
    """Cooley-Tukey butterflies, down a tree of twiddles."""
    if len(values) == 1:
        return values
    half, factor = len(values) // 2, twiddle(node)
    pairs = [
        (field.within(a, LIMIT - product_bound(b)), field.multiply(b, factor))
        for a, b in zip(values[:half], values[half:], strict=True)
    ]
    low, high = [field.add(*pair) for pair in pairs], [field.subtract(*pair) for pair in pairs]
    return _split(field, low, twiddle, 2 * node) + _split(field, high, twiddle, 2 * node + 1)


def _join(field: Field, values: list[Value], twiddle: Callable[[int], Value], node: int = 1) -> list[Value]:
    """Gentleman-Sande butterflies, up a tree of inverse twiddles."""
    if len(values) == 1:
        return values
    half = len(values) // 2
    low, high = _join(field, values[:half], twiddle, 2 * node), _join(field, values[half:], twiddle, 2 * node + 1)
    pairs, factor = list(zip(low, high, strict=True)), twiddle(node)
    return [field.add(*pair) for pair in pairs] + [field.multiply(field.subtract(*pair), factor) for pair in pairs]


def _load(field: Field, array: Any, count: int, stride: int, bound: float) -> list[Value]:
    return [field.load(array, index * stride, bound) for index in range(count)]


def _store(field: Field, array: Any, values: list[Value], stride: int, bound: float) -> None:
    for index, value in enumerate(values):
        field.store(array, index * stride, value, bound)


@vector_step
def _split_root(field: Field, source: Any, out: Any, table: Any) -> None:
    values = _load(field, source, DEGREE // BRANCH, BRANCH, 1.0)
    _store(field, out, _split(field, values, lambda node: field.load_scalar(table, node)), BRANCH, LIMIT)


@vector_step
def _split_branch(field: Field, source: Any, out: Any, table: Any) -> None:
    values = _load(field, source, BRANCH // LEAF, LEAF, LIMIT)
    _store(field, out, _split(field, values, lambda node: field.load_scalar(table, node)), LEAF, LIMIT)


@vector_step
def _split_leaf(field: Field, source: Any, out: Any, table: Any) -> None:
    values = _split(field, _load(field, source, LANES, LANES, LIMIT), lambda node: field.load_scalar(table, node))
    _store(field, out, field.transpose(values), LANES, LIMIT)


@vector_step
def _split_lanes(field: Field, row: Any, table: Any) -> None:
    values = _split(field, _load(field, row, LANES, LANES, LIMIT), lambda node: field.load(table, LANES * node))
    _store(field, row, values, LANES, REDUCED)


@vector_step
def _join_leaf(field: Field, source: Any, out: Any, table: Any) -> None:
    values = _join(field, _load(field, source, LANES, LANES, REDUCED), lambda node: field.load(table, LANES * node))
    values = field.transpose([field.within(value, 1.0) for value in values])
    _store(field, out, _join(field, values, lambda node: field.load_scalar(table, node)), LANES, 1.0)


@vector_step
def _join_branch(field: Field, row: Any, table: Any) -> None:
    values = _load(field, row, BRANCH // LEAF, LEAF, 1.0)
    _store(field, row, _join(field, values, lambda node: field.load_scalar(table, node)), LEAF, 1.0)


@vector_step
def _join_root(field: Field, row: Any, table: Any) -> None:
    """The heap's unused first place holds 1 / DEGREE."""
    values = _join(field, _load(field, row, DEGREE // BRANCH, BRANCH, 1.0), lambda node: field.load_scalar(table, node))
    _store(field, row, [field.multiply(value, field.load_scalar(table)) for value in values], BRANCH, REDUCED)


@vector_step
def _add_product(field: Field, out: Any, a: Any, b: Any) -> None:
    field.store(out, 0, field.add(field.load(out), field.multiply(field.load(a), field.load(b))))


@vector_step
def _add_multiple(field: Field, out: Any, digits: Any, factor: Any) -> None:
    product = field.multiply(field.load(digits, 0, LIMIT), field.load_scalar(factor))
    field.store(out, 0, field.add(field.load(out, 0, 1.0), product))


@vector_step
def _peel_digit(field: Field, out: Any, digit: Any, inverse: Any) -> None:
    difference = field.subtract(field.load(out), field.load(digit, 0, 1.0))
    field.store(out, 0, field.multiply(difference, field.load_scalar(inverse)))


@vector_step
def _butterfly(field: Field, low: Any, high: Any, twiddles: Any) -> None:
    values = _split(field, [field.load(low), field.load(high)], lambda _: field.load(twiddles))
    field.store(low, 0, values[0])
    field.store(high, 0, values[1])


@vector_step
def _add_permuted(field: Field, out: Any, row: Any, indices: Any) -> None:
    field.store(out, 0, field.add(field.load(out), field.gather(row, indices)))


@subroutine
def _forward(rows: Out, source: int, length: int, at: int, tables: In, limb: int) -> None:
    """Transform the row at `source`, which is zero past `length`. A short one skips passes that would only copy it."""
    prime, table = _PRIMES[limb], limb * TABLE
    if length > BRANCH:
        for i in range(0, BRANCH, LANES):
            _split_root(prime, ((rows, source + i), (rows, at + i), (tables, table)))
    for branch in range(0, DEGREE, BRANCH):
        if length > LEAF:
            first, twiddles = at + branch if length > BRANCH else source, table + BRANCH_TABLE + branch // LEAF
            for i in range(0, LEAF, LANES):
                _split_branch(prime, ((rows, first + i), (rows, at + branch + i), (tables, twiddles)))
        for leaf in range(branch, branch + BRANCH, LEAF):
            first = at + leaf if length > LEAF else source
            _split_leaf(prime, ((rows, first), (rows, at + leaf), (tables, table + LEAF_TABLE + leaf)))
        for leaf in range(branch, branch + BRANCH, LEAF):
            _split_lanes(prime, ((rows, at + leaf), (tables, table + LEAF_TABLE + leaf)))


@subroutine
def _inverse(rows: Out, at: int, tables: In, limb: int) -> None:
    prime, table = _PRIMES[limb], limb * TABLE
    for branch in range(0, DEGREE, BRANCH):
        for leaf in range(branch, branch + BRANCH, LEAF):
            _join_leaf(prime, ((rows, at + leaf), (rows, at + leaf), (tables, table + LEAF_TABLE + leaf)))
        for i in range(0, LEAF, LANES):
            _join_branch(prime, ((rows, at + branch + i), (tables, table + BRANCH_TABLE + branch // LEAF)))
    for i in range(0, BRANCH, LANES):
        _join_root(prime, ((rows, at + i), (tables, table)))


@kernel
def transform(rows: Out, tables: In, inverse: bool) -> None:
    """Transform flat rows in place. Their primes follow one another in a cycle."""
    for row in range(rows.size // DEGREE):
        limb = row % LIMBS
        if inverse:
            _inverse(rows, row * DEGREE, tables, limb)
        else:
            _forward(rows, row * DEGREE, DEGREE, row * DEGREE, tables, limb)


@kernel
def add_product(out: Out, a: In, b: In) -> None:
    """Flat out += a * b, where b is one polynomial."""
    for start in range(0, out.size, DEGREE):
        prime, row = _PRIMES[start // DEGREE % LIMBS], start % _POLYNOMIAL
        for i in range(0, DEGREE, LANES):
            _add_product(prime, ((out, start + i), (a, start + i), (b, row + i)))


@kernel
def add_digits(out: Out, digits: In, places: In) -> None:
    """out[limb] += the sum of digits[j] * places[limb, j]. Digits are under 2^51, and the places are public."""
    for limb in range(LIMBS):
        for j in range(len(digits)):
            if places[limb, j]:
                place = (places, limb * len(digits) + j)
                for i in range(0, DEGREE, LANES):
                    _add_multiple(_PRIMES[limb], ((out, limb * DEGREE + i), (digits, j * DEGREE + i), place))


@kernel
def to_digits(rows: Out, primes: In, inverses: In) -> None:
    """Garner's algorithm, in place: residues become centred mixed-radix digits, lowest first."""
    for limb in range(1, len(primes)):
        for lower in range(limb):
            inverse = (inverses, limb * len(primes) + lower)
            for i in range(0, DEGREE, LANES):
                _peel_digit(primes[limb], ((rows, limb * DEGREE + i), (rows, lower * DEGREE + i), inverse))


@kernel
def butterflies(low: Out, high: Out, twiddles: In) -> None:
    """Flat low, high = low + twiddles * high, low - twiddles * high, where the twiddles are one polynomial."""
    for limb in range(LIMBS):  # outermost, so that a row of twiddles stays in the cache
        for start in range(0, low.size, _POLYNOMIAL):
            for i in range(limb * DEGREE, (limb + 1) * DEGREE, LANES):
                _butterfly(_PRIMES[limb], ((low, start + i), (high, start + i), (twiddles, i)))


@kernel
def add_automorphism(out: Out, cipher: In, order: In, key: In, tables: In, inverse_tables: In, scratch: Out) -> None:
    """Add to `out` the ciphertext whose slots are permuted by `order`, switched back to the usual secret.

    Each residue of the second polynomial is one digit of the key switch.
    """
    moved, digit, spread = 0, DEGREE, 2 * DEGREE
    for source in range(LIMBS):
        row = source * DEGREE
        for i in range(0, DEGREE, LANES):
            _add_permuted(_PRIMES[source], ((out, row + i), (cipher, row), (order, i)))
        for i in range(DEGREE):
            scratch[moved + i] = scratch[digit + i] = cipher[1, source, order[i]]
        _inverse(scratch, digit, inverse_tables, source)
        for limb in range(LIMBS):
            if limb != source:
                _forward(scratch, digit, DEGREE, spread, tables, limb)
            factor = moved if limb == source else spread
            for at in range(limb * DEGREE, 2 * _POLYNOMIAL, _POLYNOMIAL):
                start = 2 * source * _POLYNOMIAL + at
                for i in range(0, DEGREE, LANES):
                    _add_product(_PRIMES[limb], ((out, at + i), (key, start + i), (scratch, factor + i)))


@kernel
def add_weighted(sums: Out, ciphers: In, weights: In, positions: In, places: In, tables: In, scratch: Out) -> None:
    """sums[tile, output] += the sum over blocks of ciphers[tile, block] * a polynomial.

    It has the signed words weights[output, block] at `positions`. `places` has the values of their two halves.
    """
    tiles, outputs, blocks, count = len(sums), len(weights), weights.shape[1], len(positions)
    length, together = positions.max() + 1, max(_CACHED_SUMS // tiles, 1)
    sparse, dense, residues = 0, DEGREE, 2 * DEGREE
    halves = np.zeros((2, DEGREE))
    for i in range(DEGREE):
        scratch[sparse + i] = 0.0
    for limb in range(LIMBS):
        prime = _PRIMES[limb]
        for first in range(0, outputs, together):
            for block in range(blocks):
                for output in range(first, min(first + together, outputs)):
                    words = weights[output, block]
                    for i in range(count):
                        halves[0, i], halves[1, i] = words[i] & 0xFFFFFFFF, words[i] >> 32
                    for i in range(count + LANES - 1 & -LANES):
                        scratch[residues + i] = 0.0
                    for i in range(0, count, LANES):
                        _add_multiple(prime, ((scratch, residues + i), (halves, i), (places, 2 * limb)))
                        _add_multiple(prime, ((scratch, residues + i), (halves, DEGREE + i), (places, 2 * limb + 1)))
                    for i in range(count):
                        scratch[sparse + positions[i]] = scratch[residues + i]
                    _forward(scratch, sparse, length, dense, tables, limb)
                    for tile in range(tiles):
                        to = 2 * (tile * outputs + output) * _POLYNOMIAL + limb * DEGREE
                        start = 2 * (tile * blocks + block) * _POLYNOMIAL + limb * DEGREE
                        for i in range(0, DEGREE, LANES):
                            factor, j = (scratch, dense + i), _POLYNOMIAL + i
                            _add_product(prime, ((sums, to + i), (ciphers, start + i), factor))
                            _add_product(prime, ((sums, to + j), (ciphers, start + j), factor))
