"""2^x from one opening c = x + m, as 2^c times 2^-m. protocols/3pc-functions.md specifies it.

The helper deals 2^-m modulo 2^64 - 1, where doubling is a rotation and whole exponents count modulo 64. The evaluators
rotate by c's whole part, and multiply by the power of its fraction as they widen the result.
"""

import math
from functools import cache, partial

import numpy as np

from mpc_runtime.engines.assisted.bits import MaskedBits
from mpc_runtime.engines.assisted.comparison import chunk_for, shared_sign
from mpc_runtime.engines.assisted.opening import drop_bits, open_numbers
from mpc_runtime.engines.assisted.party import CHUNK, SLICE, Evaluator, Helper, Party
from mpc_runtime.engines.assisted.thresholds import lifted
from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.power import EDGE_STEP, STEP, Power
from mpc_runtime.engines.share import Share
from mpc_runtime.ring.jit import In, Out, inline, kernel
from mpc_runtime.ring.planes import plane_words
from mpc_runtime.ring.words import Words, spans

POWER_SLICE = SLICE // 2  # each element may be compared twice
_HALF_STEP = STEP // 2
_ONE, _OFFSET = np.uint64(1), np.uint64(1 << 62)


def dropped_bits(power: Power) -> int:
    """Of the product of the two factors."""
    return 2 * power.precision - power.scale


def report_bits(count: int) -> int:
    """Enough that no sum of so many reports wraps to zero."""
    return -(-count.bit_length() // 8) * 8


@cache
def _roots() -> Words:
    """2^(31 + f) for each high half of a fraction f, and for each low half. Integers are the same on every machine."""
    roots, one = [2 << 96], 1 << 96
    for _ in range(STEP):
        roots.append(math.isqrt(roots[-1] * one))
    rows = [[one], [one]]
    for row, root in zip(rows, (roots[_HALF_STEP], roots[STEP]), strict=True):
        while len(row) < 1 << _HALF_STEP:
            row.append(row[-1] * root // one)
    return np.array([[(value >> 64) + 1 >> 1 for value in row] for row in rows], np.uint64)


@inline
def _fractional_power(v: np.uint64, roots: In, precision: np.uint64) -> np.uint64:
    half = np.uint64((1 << _HALF_STEP) - 1)
    product = roots[0, v >> np.uint64(_HALF_STEP) & half] * roots[1, v & half]
    return np.uint64((product >> np.uint64(61) - precision) + _ONE >> _ONE)


@inline
def _times_whole_power(word: np.uint64, v: np.uint64) -> np.uint64:
    turn = v >> np.uint64(STEP) & np.uint64(63)
    return word << turn | word >> (np.uint64(64) - turn & np.uint64(63))


@kernel
def _complete(
    m: In,
    flipped: In,
    roots: In,
    precision: np.uint64,
    carry: np.uint64,
    mirrored: np.uint64,
    sent: np.uint64,
    dealt: Out,
) -> None:
    """P0's word less P1's is 2^-m in the row that is read if the switch is on. The other has 0, or -2^-m."""
    for i in range(m.size):
        v = np.uint64(0) - m[i]
        negative = ~_times_whole_power(_fractional_power(v, roots, precision), v) if mirrored else np.uint64(0)
        v -= carry * flipped[i]
        positive = _times_whole_power(_fractional_power(v, roots, precision), v)
        for row in range(len(dealt)):
            value = (positive if flipped[i] == row else negative) ^ np.uint64(0) - sent
            total = dealt[row, i] + value
            dealt[row, i] = total + np.uint64(total < value)


@kernel
def _rotate(c: In, on: In, dealt: In, words: Out, offset: np.uint64) -> None:
    """Add this party's word of the power to its refresh pad."""
    for i in range(c.size):
        words[i] += _times_whole_power(dealt[1 ^ on[i], i], c[i]) + offset


@kernel
def _widen(c: In, borrows: In, roots: In, precision: np.uint64, dropped: np.uint64, one: np.uint64, words: Out) -> None:
    """The words' low 63 bits, their borrow and the offset, each times the power of c's fraction."""
    unsigned, spare = np.uint64, np.uint64(30) - precision
    for i in range(c.size):
        factor = _fractional_power(c[i], roots, precision)
        high, low = words[i] << _ONE >> unsigned(33), words[i] & unsigned(0xFFFFFFFF)
        part = high * (factor << spare) + (low * (factor << spare) >> unsigned(32)) >> dropped + spare - unsigned(32)
        wrapped = (borrows[i] + borrows[i] - one) * factor << unsigned(62) - dropped
        words[i] = (one + one - _ONE) * part + wrapped


def _gate(party: Party, opened: Words, cut: Cut, power: Power, reported: int, reports: Words) -> Words:
    """[the gate is open], masked at the evaluators, and its mask at the helper. Reports go into the top bits."""
    width, count, evaluates = cut.width - EDGE_STEP, len(power.edges), isinstance(party, Evaluator)
    compared = (opened >> EDGE_STEP).astype(party.ring.holder(width))
    plane, under = shared_sign(party, compared, width, np.array(power.edges)), MaskedBits(party, count, compared)
    if evaluates:
        pieces = spans(plane.size, count * plane_words(chunk_for(count)))
        under.add_plane(slice(count), np.concatenate([plane[span].reshape(count, -1) for span in pieces], 1))
    under.open()
    chunks = list(spans(opened.size, chunk_for(count)))
    for span in chunks if power.limit else ():
        within = lifted(party, under, 1, span, reported)
        if isinstance(party, Evaluator):
            np.left_shift(np.uint64(party.leads) - within, 64 - reported, out=reports[span])
    return np.concatenate([under.known(0, span) ^ np.uint8(evaluates) for span in chunks])


def _open(party: Party, z: Words, cut: Cut, spread: bool, switch: Words | None) -> Words:
    """A switch travels as a further last place."""
    numbers = drop_bits(party, z, cut, spread, cut.shift)
    if switch is None:
        return open_numbers(party, numbers, cut.width)
    holder = party.ring.holder(cut.width + 1)
    return open_numbers(party, (numbers.astype(holder, copy=False) << 1) + switch.astype(holder), cut.width + 1)


def _evaluate(party: Party, opened: Words, on: Words | None, power: Power, result: Words) -> None:
    """`on` is masked at the evaluators, and is its mask at the helper."""
    borrows, roots, precision = MaskedBits(party, 1, opened), _roots(), np.uint64(power.precision)
    rows, dropped = 1 if on is None else 2, dropped_bits(power)
    switched, mirrored = on is not None and not power.gated, np.uint64(power.mirrored)
    carry = np.uint64(switched << STEP * power.whole)  # from the switch's place
    on = np.full(opened.size, isinstance(party, Evaluator), np.uint8) if on is None else on
    for span in spans(opened.size, CHUNK):
        shape = rows, span.stop - span.start
        if isinstance(party, Helper):
            sent = np.uint64(party.recipient)
            complete = partial(_complete, opened[span], on[span], roots, precision, carry, mirrored, sent)
            party.deal(shape, np.uint64, 64, complete)
        else:
            result[span] = party.refresh_pad(shape[1:], np.uint64)
            _rotate(opened[span], on[span], party.dealt(shape, np.uint64, 64), result[span], _OFFSET * party.leads)
            borrows.add_bit(0, span, result[span], 63)
    borrows.open()
    for span in spans(opened.size, CHUNK):
        borrow = lifted(party, borrows, 0, span, dropped + 1)
        if isinstance(party, Evaluator):
            _widen(opened[span], borrow, roots, precision, np.uint64(dropped), np.uint64(party.leads), result[span])


def evaluate(party: Party, x: Share, cut: Cut, power: Power, switch: Share | None) -> tuple[Share, Share]:
    words, evaluates, blank = x.words.reshape(-1), isinstance(party, Evaluator), Share.zeros(x.shape, x.words.dtype)
    switches, reported = None if switch is None else switch.words.reshape(-1), report_bits(x.size)
    values, reports = np.empty(x.size, words.dtype), np.empty(x.size * bool(power.limit), words.dtype)
    for part in spans(x.size, POWER_SLICE):
        opened, on = _open(party, words[part], cut, x.spread, None if switches is None else switches[part]), None
        if switch is not None:
            opened, on = opened >> 1, opened.astype(np.uint8) & 1
        elif power.gated:
            on = _gate(party, opened, cut, power, reported, reports[part])
        opened = opened.astype(np.uint64, copy=False)
        _evaluate(party, opened << STEP if power.whole else opened, on, power, values[part])
    if not evaluates:
        return blank, blank
    return Share(values.reshape(x.shape)), Share(reports.reshape(x.shape)) if power.limit else blank
