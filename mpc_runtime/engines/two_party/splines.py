"""A public piecewise quadratic at a shared number.

The parties make XOR shares u0, u1 of the piece's one-hot vector. As integers, u0 - u1 is that vector or its negative,
so they hold additive shares of the table's row up to its sign, for no message. The sign is put right at the end.
"""

import numpy as np

from mpc_runtime.engines.spline import Spline
from mpc_runtime.engines.two_party.carry import GENERATES, carry
from mpc_runtime.engines.two_party.cuts import bit_at, signs_of, widen_small
from mpc_runtime.engines.two_party.gates import Bits, Gates
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.words import Words

_GROUP = 32  # entries of a one-hot vector in one word
_BLOCK = 512  # elements whose sums stay in the first cache


def doublings(spline: Spline) -> list[tuple[int, int]]:
    """For each bit of the piece's number: how many words the one-hot vector has so far, and their width."""
    sizes = (1 << bit for bit in range(spline.period_bits - spline.step))
    return [(max(size // _GROUP, 1), min(size, _GROUP)) for size in sizes]


def value_width(spline: Spline) -> int:
    """Enough bits for any value and for `widen_small`. The products need no more."""
    bits = 8 * spline.table.itemsize
    largest = np.abs(spline.table.view(f"i{bits // 8}").astype(float)) @ np.ldexp(1.0, np.arange(3) * spline.step)
    return min(max(int(1.001 * largest.max()).bit_length(), spline.step) + 2, bits)


@kernel
def _sum_rows(hot: In, table: In, sums: Out) -> None:
    for start in range(0, hot.shape[1], _BLOCK):
        span = slice(start, start + _BLOCK)
        a, b, c = sums[0, span], sums[1, span], sums[2, span]
        for piece in range(len(table)):
            words, place = hot[piece // _GROUP, span], np.uint64(piece % _GROUP)
            first, second, third = table[piece, 0], table[piece, 1], table[piece, 2]
            for i in range(words.size):
                mask = np.uint64(0) - (words[i] >> place & np.uint64(1))
                a[i] += first & mask
                b[i] += second & mask
                c[i] += third & mask


def _one_hot(gates: Gates, numbers: Words, spline: Spline, carries: Bits, wanted: Bits) -> Words:
    """Add the shares' piece numbers bit by bit, and with each bit of the sum double the vector. A round a bit."""
    hot: Words = wanted.astype(np.uint64)[None]
    levels = doublings(spline)
    orders = [((words + 1) * numbers.size, np.uint64) for words, _ in levels]
    for place, ((words, width), ots) in enumerate(zip(levels, gates.take(*orders), strict=True), spline.step):
        own = bit_at(numbers, place)
        first = own * gates.peer.other  # party 0's bit, as a shared one
        # The last row is the next carry: party 0's bit if the two bits agree, else the old carry.
        bits = np.concatenate([np.tile(own ^ carries, words), own])
        products = gates.both(bits, np.concatenate([hot.reshape(-1), first ^ carries]), width, ots)
        upper, carries = products[: hot.size].reshape(hot.shape), first ^ bit_at(products[hot.size :], 0)
        hot = hot ^ upper | upper << width if width < _GROUP else np.concatenate([hot ^ upper, upper])
    return hot


def _times_offset(gates: Gates, factor: Words, low: Words, carries: Bits, step: int, width: int) -> Words:
    """A shared word times t, which is the sum of the parties' `low` bits less 2^step for its carry."""
    bits = np.stack([*(bit_at(low, place) for place in range(step)), carries])
    own = carries * factor
    crossed = gates.shifted_sum(bits, np.stack([*[factor] * step, (own << 1) - factor]), width)
    return low * factor - (own << step) + crossed


def evaluate(gates: Gates, numbers: Words, width: int, spline: Spline) -> Words:
    """Shares of the spline's exact value, from shares modulo 2^width of its argument."""
    count, step, me = numbers.size, spline.step, gates.peer.me
    wanted = signs_of(gates, numbers, width)[1] if spline.gated else np.full(count, me, np.uint8)
    carries = carry(gates, numbers, step) & GENERATES if step else np.zeros(count, np.uint8)
    hot = _one_hot(gates, numbers, spline, carries, wanted)

    row, ones = np.zeros((3, count), numbers.dtype), np.bitwise_count(hot).sum(axis=0, dtype=np.uint8)
    _sum_rows(hot, np.ascontiguousarray(spline.table), row)
    (value, b, c), ones = (-row, -ones) if me else (row, ones)
    if step:
        low, bits = numbers & (1 << step) - 1, value_width(spline)
        slope = b + _times_offset(gates, c, low, carries, step, bits)
        value = widen_small(gates, value + _times_offset(gates, slope, low, carries, step, bits), bits)
    # The counts of ones add up to 1 or -1. One of them is even, so their second bits share the sign by XOR.
    return value - (gates.select(bit_at(ones, 1), value, *gates.take((count, value.dtype))) << 1)
