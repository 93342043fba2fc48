"""The sign of x, from c = x + m: compare the low bits of c with those of m, on bit planes.

The helper deals a thermometer code of each digit of m, so comparing one digit needs no message. A tree of
three-way gates then merges the digits, one round for each level.
"""

from functools import cache, partial

import numpy as np

from mpc_runtime.engines.assisted.party import CHUNK, Evaluator, Helper, Party
from mpc_runtime.ring.jit import In, Out, inline, kernel
from mpc_runtime.ring.planes import PLANE_WORD, plane_words, planes_of_differences, to_planes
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


@inline
def _gate_inputs(planes: In, gate: int, i: int) -> tuple[int, int, int, int, int]:
    """One word of a gate's opened inputs, or of their masks: e2, e1, l1, l0, and e0, which the lowest gate lacks."""
    gates = (len(planes) + 1) // 5
    e2, e1, l1, l0 = planes[gate, i], planes[gates + gate, i], planes[2 * gates + gate, i], planes[3 * gates + gate, i]
    return e2, e1, l1, l0, planes[4 * gates + gate - 1, i]


@kernel
def _list_inputs(leaves: In, inputs: Out) -> None:
    less, equal, gates = leaves[0], leaves[1], leaves.shape[1] // 3
    for gate in range(gates):
        for i in range(inputs.shape[1]):
            inputs[gate, i], inputs[gates + gate, i] = equal[3 * gate + 2, i], equal[3 * gate + 1, i]
            inputs[2 * gates + gate, i], inputs[3 * gates + gate, i] = less[3 * gate + 1, i], less[3 * gate, i]
            if gate:
                inputs[4 * gates + gate - 1, i] = equal[3 * gate, i]


@kernel
def _complete_products(masks: In, share: Out) -> None:
    gates = (len(masks) + 1) // 5
    for gate in range(gates):
        for i in range(masks.shape[1]):
            a2, a1, b1, b0, a0 = _gate_inputs(masks, gate, i)
            share[gate, i] ^= a2 & a1
            share[gates + gate, i] ^= a1 & b0
            share[2 * gates + gate, i] ^= a2 & b0
            share[3 * gates + gate, i] ^= a2 & a1 & b0 ^ a2 & b1
            if gate:
                share[4 * gates + gate - 1, i] ^= a1 & a0
                share[5 * gates + gate - 2, i] ^= a2 & a0
                share[6 * gates + gate - 3, i] ^= a2 & a1 & a0


@kernel
def _merge(leaves: In, opened: In, masks: In, dealt: In, merged: Out, one: np.uint64) -> None:
    """less = l2 ^ e2 l1 ^ e2 e1 l0 and equal = e2 e1 e0, for each three digits. Capitals are opened."""
    gates = merged.shape[1]
    for gate in range(gates):
        for i in range(merged.shape[2]):
            E2, E1, L1, L0, E0 = _gate_inputs(opened, gate, i)
            a2, a1, b1, b0, a0 = _gate_inputs(masks, gate, i)
            a2a1, a1b0 = dealt[gate, i], dealt[gates + gate, i]
            a2b0, rest = dealt[2 * gates + gate, i], dealt[3 * gates + gate, i]
            e2e1 = E2 & a1 ^ E1 & a2 ^ a2a1 ^ E2 & E1 & one
            less = leaves[0, 3 * gate + 2, i] ^ E2 & (b1 ^ L1 & one ^ a1b0) ^ L1 & a2
            merged[0, gate, i] = less ^ L0 & e2e1 ^ E2 & E1 & b0 ^ E1 & a2b0 ^ rest
            if gate:
                a1a0, a2a0 = dealt[4 * gates + gate - 1, i], dealt[5 * gates + gate - 2, i]
                a2a1a0 = dealt[6 * gates + gate - 3, i]
                merged[1, gate, i] = E0 & e2e1 ^ E2 & E1 & a0 ^ E2 & a1a0 ^ E1 & a2a0 ^ a2a1a0


def _open_bits(party: Evaluator, bits: Words) -> tuple[Words, Words]:
    """The bits under a fresh mask, and this party's share of the mask."""
    mask = party.mask(bits.shape, PLANE_WORD)
    masked = bits ^ mask
    party.tell(masked, 64)
    return masked ^ party.hear(masked, 64), mask


def _deal_level(helper: Helper, gates: int, words: int) -> None:
    opened, dealt = gate_planes(gates)
    masks = np.bitwise_xor(*helper.masks((opened, words), PLANE_WORD))
    helper.deal((dealt, words), PLANE_WORD, 64, partial(_complete_products, masks))


def _merge_level(party: Evaluator, leaves: Words) -> Words:
    """From shares of [less, equal] for each digit, those for each three digits."""
    gates, words = leaves.shape[1] // 3, leaves.shape[2]
    opened, dealt = gate_planes(gates)
    inputs, merged = np.empty((opened, words), PLANE_WORD), np.empty((2, gates, words), PLANE_WORD)
    _list_inputs(leaves, inputs)
    known = _open_bits(party, inputs)
    _merge(leaves, *known, party.dealt((dealt, words), PLANE_WORD, 64), merged, _ONES if party.leads else _NONE)
    return merged


def _deal_code(planes: Words, sizes: Words, width: int, code: Words) -> None:
    _complete_code(planes, sizes, code)
    code[-1] ^= planes[width - 1]


def chunk_for(thresholds: int) -> int:
    return min(CHUNK, max(64, 4 * CHUNK // thresholds // 64 * 64))


def shared_sign(party: Party, opened: Words, width: int, thresholds: Words | None = None) -> Words:
    """An evaluator's XOR share of [x < 0], or of [x < T] for each threshold: one plane, chunk after chunk.

    The helper has none.
    """
    copies = 1 if thresholds is None else len(thresholds)
    sizes, words = digit_sizes(width), 0 if isinstance(party, Helper) else copies * plane_words(opened.size)
    tops, leaves = np.empty(words, PLANE_WORD), np.zeros((2, len(sizes), words), PLANE_WORD)
    for span in spans(opened.size, chunk_for(copies)):
        shape, start = (code_planes(width), plane_words(span.stop - span.start)), span.start // 64 * copies
        if isinstance(party, Helper):
            party.deal(shape, PLANE_WORD, 64, partial(_deal_code, to_planes(opened[span]), sizes, width))
            continue
        code, one = party.dealt(shape, PLANE_WORD, 64), _ONES if party.leads else _NONE
        planes = to_planes(opened[span])
        if thresholds is not None:
            planes, code = planes_of_differences(planes[:width], thresholds), np.tile(code, copies)
        _read_code(planes, sizes, code, leaves, start, one)
        tops[start : start + code.shape[1]] = code[-1] ^ planes[width - 1] & one
    if isinstance(party, Helper):
        gates = len(sizes)
        while gates := gates // 3:
            _deal_level(party, gates, copies * plane_words(opened.size))
        return tops
    while leaves.shape[1] > 1:
        leaves = _merge_level(party, leaves)
    return leaves[0, 0] ^ tops  # the borrow from below, and the two top bits


def open_sign(party: Party, opened: Words, width: int) -> Words:
    """[x >= 0] XOR a fresh mask at the evaluators, and that mask at the helper."""
    negative = shared_sign(party, opened, width)
    if isinstance(party, Helper):
        return np.bitwise_xor(*party.masks((plane_words(opened.size),), PLANE_WORD))
    return ~_open_bits(party, negative)[0]
