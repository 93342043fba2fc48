"""The sign of x, from c = x + m: compare the low bits of c with those of m, on bit planes.

The helper deals a thermometer code of each digit of m, so comparing one digit needs no message. A tree of
three-way gates then merges the digits, one round for each level.
"""

from functools import cache, partial

import numpy as np

from mpc_runtime.engines.assisted.party import CHUNK, Evaluator, Helper, Party
from mpc_runtime.ring.jit import In, Out, inline, kernel
from mpc_runtime.ring.planes import PLANE_WORD, plane_words, to_planes
from mpc_runtime.ring.words import Words, spans

_DIGIT_BITS = 4
_ONES, _NONE = np.uint64(2**64 - 1), np.uint64(0)


@cache
def digit_sizes(width: int) -> Words:
    """The bits under the sign, from the lowest, cut into a power of three of digits."""
    count = 1
    while count * _DIGIT_BITS < width - 1:
        count *= 3
    return np.array([(width - 1 + digit) // count for digit in range(count)])


@cache
def code_planes(width: int) -> int:
    """The digits' codes, and the top bit."""
    return int(((1 << digit_sizes(width)) - 1).sum()) + 1


def gate_planes(gates: int) -> tuple[int, int]:
    """How many planes a level opens, and how many it is dealt. Nothing reads whether the lowest digits are equal."""
    return 5 * gates - 1, 7 * gates - 3


@inline
def _digit(planes: In, first: int, size: int) -> tuple[Words, Words, Words, Words]:
    """A short digit repeats its top bit, which changes no comparison."""
    top = first + size - 1
    return planes[first], planes[min(first + 1, top)], planes[min(first + 2, top)], planes[min(first + 3, top)]


@inline
def _clear_bit(value: int, bit: int, size: int) -> np.uint64:
    return _NONE if value >> min(bit, size - 1) & 1 else _ONES


@kernel
def _complete_code(planes: In, sizes: In, code: Out) -> None:
    """XOR [digit of m > v] into the code, for every v but the largest."""
    first = row = 0
    for size in sizes:
        m0, m1, m2, m3 = _digit(planes, first, size)
        for v in range((1 << size) - 1):
            k0, k1 = _clear_bit(v, 0, size), _clear_bit(v, 1, size)
            k2, k3 = _clear_bit(v, 2, size), _clear_bit(v, 3, size)
            step = code[row + v]
            for i in range(step.size):
                above = m0[i] & k0
                above = above & m1[i] | k1 & (above | m1[i])
                above = above & m2[i] | k2 & (above | m2[i])
                step[i] ^= above & m3[i] | k3 & (above | m3[i])
        first, row = first + size, row + (1 << size) - 1


@kernel
def _read_code(planes: In, sizes: In, code: In, leaves: Out, start: int, one: np.uint64) -> None:
    """Shares of [digit of c < digit of m] and of their equality: look the public digit up in the shared code."""
    first = row = 0
    count = planes.shape[1]
    bottom, top = np.full(count, one), np.zeros(count, np.uint64)
    for digit, size in enumerate(sizes):
        c0, c1, c2, c3 = _digit(planes, first, size)
        less, equal = leaves[0, digit, start:], leaves[1, digit, start:]
        for v in range(1 << size):
            k0, k1 = _clear_bit(v, 0, size), _clear_bit(v, 1, size)
            k2, k3 = _clear_bit(v, 2, size), _clear_bit(v, 3, size)
            above = code[row + v] if v < (1 << size) - 1 else top
            reaches = code[row + v - 1] if v else bottom
            for i in range(count):
                here = (c0[i] ^ k0) & (c1[i] ^ k1) & (c2[i] ^ k2) & (c3[i] ^ k3)
                less[i] ^= here & above[i]
                equal[i] ^= here & (above[i] ^ reaches[i])
        first, row = first + size, row + (1 << size) - 1


def _gate_inputs(planes: Words) -> list[Words]:
    """The opened inputs of a level, or their masks: e2, e1, l1, l0, and e0 for all gates but the lowest."""
    gates = (len(planes) + 1) // 5
    return [planes[index * gates : (index + 1) * gates] for index in range(5)]


def _open_bits(party: Evaluator, bits: Words) -> tuple[Words, Words]:
    """The bits under a fresh mask, and this party's share of the mask."""
    mask = party.mask(bits.shape, PLANE_WORD)
    masked = bits ^ mask
    party.tell(masked, 64)
    return masked ^ party.hear(masked, 64), mask


def _deal_level(helper: Helper, gates: int, words: int) -> None:
    a2, a1, b1, b0, a0 = _gate_inputs(np.bitwise_xor(*helper.masks((gate_planes(gates)[0], words), PLANE_WORD)))
    both = a2 & a1
    products = np.concatenate([both, a1 & b0, a2 & b0, both & b0 ^ a2 & b1, a1[1:] & a0, a2[1:] & a0, both[1:] & a0])
    helper.deal(products.shape, PLANE_WORD, 64, lambda share: np.bitwise_xor(share, products, out=share))


def _merge_level(party: Evaluator, less: Words, equal: Words) -> tuple[Words, Words]:
    """less = l2 ^ e2 l1 ^ e2 e1 l0 and equal = e2 e1 e0, for each three digits. Capitals are opened."""
    gates, words = len(less) // 3, less.shape[1]
    opened, masks = _open_bits(party, np.concatenate([equal[2::3], equal[1::3], less[1::3], less[0::3], equal[3::3]]))
    (E2, E1, L1, L0, E0), (a2, a1, b1, b0, a0) = _gate_inputs(opened), _gate_inputs(masks)
    dealt = party.dealt((gate_planes(gates)[1], words), PLANE_WORD, 64)
    a2a1, a1b0, a2b0, rest = dealt[: 4 * gates].reshape(4, gates, words)
    a1a0, a2a0, a2a1a0 = dealt[4 * gates :].reshape(3, gates - 1, words)
    E2E1 = E2 & E1
    e2e1 = E2 & a1 ^ E1 & a2 ^ a2a1
    if party.leads:
        e2e1 ^= E2E1
        b1 = b1 ^ L1
    less = less[2::3] ^ E2 & (b1 ^ a1b0) ^ L1 & a2 ^ L0 & e2e1 ^ E2E1 & b0 ^ E1 & a2b0 ^ rest
    equal = np.empty_like(less)
    equal[1:] = E0 & e2e1[1:] ^ E2E1[1:] & a0 ^ E2[1:] & a1a0 ^ E1[1:] & a2a0 ^ a2a1a0
    return less, equal


def _deal_code(planes: Words, sizes: Words, width: int, code: Words) -> None:
    _complete_code(planes, sizes, code)
    code[-1] ^= planes[width - 1]


def shared_sign(party: Party, opened: Words, width: int) -> Words:
    """An evaluator's XOR share of [x < 0]: one plane, chunk after chunk. The helper has none."""
    sizes, words = digit_sizes(width), 0 if isinstance(party, Helper) else plane_words(opened.size)
    tops, leaves = np.empty(words, PLANE_WORD), np.zeros((2, len(sizes), words), PLANE_WORD)
    for span in spans(opened.size, CHUNK):
        planes, start = to_planes(opened[span]), span.start // 64
        shape = (code_planes(width), planes.shape[1])
        if isinstance(party, Helper):
            party.deal(shape, PLANE_WORD, 64, partial(_deal_code, planes, sizes, width))
        else:
            code, one = party.dealt(shape, PLANE_WORD, 64), _ONES if party.leads else _NONE
            _read_code(planes, sizes, code, leaves, start, one)
            tops[start : start + shape[1]] = code[-1] ^ planes[width - 1] & one
    if isinstance(party, Helper):
        gates = len(sizes)
        while gates := gates // 3:
            _deal_level(party, gates, plane_words(opened.size))
        return tops
    less, equal = leaves
    while len(less) > 1:
        less, equal = _merge_level(party, less, equal)
    return less[0] ^ tops  # the borrow from below, and the two top bits


def open_sign(party: Party, opened: Words, width: int) -> Words:
    """[x >= 0] XOR a fresh mask at the evaluators, and that mask at the helper."""
    negative = shared_sign(party, opened, width)
    if isinstance(party, Helper):
        return np.bitwise_xor(*party.masks((plane_words(opened.size),), PLANE_WORD))
    return ~_open_bits(party, negative)[0]
