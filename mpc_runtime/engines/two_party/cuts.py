"""From shares modulo 2^width back to shares of whole words, with the sign on the way."""

import numpy as np

from mpc_runtime.engines.two_party.carry import GENERATES, carry
from mpc_runtime.engines.two_party.gates import Bits, Gates, half
from mpc_runtime.engines.two_party.ot.supply import Transfers
from mpc_runtime.engines.two_party.packing import holder
from mpc_runtime.ring.words import Words


def bit_at(numbers: Words, place: int) -> Bits:
    return (numbers >> place).astype(np.uint8) & 1


def widen_small(gates: Gates, numbers: Words, width: int) -> Words:
    """Right for numbers in [-2^(width-2), 2^(width-2)), with no comparison.

    Moved up by that much they have no top bit, so their shares wrapped just if either share has one.
    """
    spare = 8 * numbers.itemsize - width
    if not spare:
        return numbers
    offset = 0 if gates.peer.me else 1 << width - 2
    moved = (numbers + offset) & (1 << width) - 1
    tops = bit_at(moved, width - 1)
    wraps = tops - gates.private_and(tops, spare, *gates.take((half(tops.size), holder(spare))))
    return moved - offset - (wraps.astype(numbers.dtype) << width)


def signs_of(gates: Gates, numbers: Words, width: int) -> tuple[Bits, Bits]:
    """The carry into the top bit, and 1 where the top bit is 0."""
    carries = carry(gates, numbers, width - 1) & GENERATES
    return carries, carries ^ bit_at(numbers, width - 1) ^ gates.peer.me


def non_negative(gates: Gates, numbers: Words, width: int) -> Words:
    _, signs = signs_of(gates, numbers, width)
    (ots,) = gates.take((half(signs.size), numbers.dtype))
    return gates.to_words(signs, 8 * numbers.itemsize - 1, numbers.dtype, ots)


def bit_width(ring_bits: int, width: int, whole_sign: bool) -> int:
    """The width at which the carry and the sign turn into words. Most of their bits are shifted out."""
    return ring_bits - 1 if whole_sign else max(ring_bits - width, 1)


def _rebuild(
    gates: Gates, numbers: Words, width: int, bits: tuple[Bits, Bits], spare: int, ots: Transfers
) -> tuple[Words, Words]:
    """The number, which is the sum of the shares below their top bits, less 2^(width-1) for the carry and for the sign.

    Also the sign as a word, modulo 2^(spare+1).
    """
    carries, signs = np.split(gates.to_words(np.concatenate(bits), spare, numbers.dtype, ots), 2)
    return (numbers & (1 << width - 1) - 1) - (carries + gates.peer.me - signs << width - 1), signs


def widen(gates: Gates, numbers: Words, width: int) -> Words:
    bits, spare = signs_of(gates, numbers, width), bit_width(8 * numbers.itemsize, width, whole_sign=False)
    return _rebuild(gates, numbers, width, bits, spare, *gates.take((numbers.size, holder(spare))))[0]


def rectify(gates: Gates, numbers: Words, width: int, whole_sign: bool) -> tuple[Words, Words, Words]:
    """The ReLU, the number, and 1 where it is not negative; the last is right only if `whole_sign` asks for it."""
    bits, spare = signs_of(gates, numbers, width), bit_width(8 * numbers.itemsize, width, whole_sign)
    for_bits, for_select = gates.take((numbers.size, holder(spare)), (numbers.size, numbers.dtype))
    value, signs = _rebuild(gates, numbers, width, bits, spare, for_bits)
    return gates.select(bits[1], value, for_select), value, signs
