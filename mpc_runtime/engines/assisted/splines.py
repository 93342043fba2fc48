"""A piecewise quadratic from one opening c = x + m. protocols/3pc-functions.md specifies it.

The helper deals a vector of bits that differs in one place between the evaluators. Rotated by c, it picks the row of
the table, up to a sign that only the helper knows. That sign and the powers of m's low bits are then multiplied in.
"""

from functools import lru_cache, partial

import numpy as np

from mpc_runtime.engines.assisted.comparison import open_sign
from mpc_runtime.engines.assisted.opening import open_cut
from mpc_runtime.engines.assisted.party import CHUNK, SLICE, Evaluator, Helper, Party
from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.spline import Spline
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.planes import from_plane, plane_words
from mpc_runtime.ring.words import Words, spans

SPLINE_SLICE = SLICE // 4  # each element buffers three words
_ONE = np.uint64(1)


def compared_width(cut: Cut, spline: Spline) -> int:
    """The low bits are compared for their borrow. A gate compares the high bits in the same rounds."""
    return max(spline.step + 1, (cut.width - spline.step) * spline.gated)


def selector_shape(count: int, spline: Spline) -> tuple[int, int, int]:
    """For each element, and each value of the masks of the two comparisons, a bit for every piece."""
    return count, 4 if spline.gated else 2, spline.pieces // 32


@lru_cache(64)
def _byte_sums(spline: Spline) -> Words:
    """For each eight rows and each byte, the sum of the rows that the byte's bits pick. Padded to four columns."""
    picks = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    return np.asarray(picks @ np.pad(spline.table, [(0, 0), (0, 1)]).reshape(-1, 8, 4)).reshape(-1)


@kernel
def _split(opened: In, compared: Out, step: np.uint64, lift: np.uint64) -> None:
    low, high = compared[: opened.size], compared[opened.size :]
    for i in range(low.size):
        low[i] = opened[i] & ((_ONE << step) - _ONE)
    for i in range(high.size):
        high[i] = opened[i] >> step << lift


@kernel
def _mark(m: In, low_mask: In, gate_mask: In, factors: Out, step: np.uint64, sent: np.uint64, selector: Out) -> None:
    """Flip the bit of piece -m, and write the sign times 1, -m and m^2. `sent` is the evaluator that is sent this."""
    last = np.uint64(32 * selector.shape[2] - 1)
    for i in range(m.size):
        place, half = (np.uint64(0) - (m[i] >> step)) & last, 2 * gate_mask[i] + low_mask[i]
        word, bit = place >> np.uint64(5), place & np.uint64(31)
        selector[i, half, word] ^= _ONE << bit
        sign = (((selector[i, half, word] >> bit ^ sent) & _ONE) << _ONE) - _ONE
        low = m[i] & ((_ONE << step) - _ONE)
        factors[0, i], factors[1, i], factors[2, i] = sign, np.uint64(0) - sign * low, sign * low * low


@kernel
def _pick(
    c: In, low_bit: In, gate_bit: In, selector: In, sums: In, masks: Out, step: np.uint64, sign: np.uint64
) -> None:
    """Add to the masks this party's share of the piece's value, slope and curvature at c's low bits."""
    unsigned = np.uint64
    words = unsigned(selector.shape[2])
    for i in range(c.size):
        value = slope = curvature = unsigned(0)
        for guess in range(2):  # of the borrow's mask. Under a wrong guess the evaluators' sums cancel.
            borrow, half = unsigned(1 ^ low_bit[i] ^ guess), unsigned(2 * (1 ^ gate_bit[i]) + guess)
            turn = borrow - (c[i] >> step)
            first, offset = turn >> unsigned(5), turn & unsigned(31)
            a = b = square = unsigned(0)
            for word in range(words):
                here = unsigned(word)
                pair = unsigned(selector[i, half, (first + here + _ONE) & (words - _ONE)]) << unsigned(32)
                bits = (pair | selector[i, half, (first + here) & (words - _ONE)]) >> offset
                for byte in range(4):
                    picked = bits >> unsigned(8 * byte) & unsigned(255)
                    row = (here << unsigned(12)) + unsigned(byte << 10) + (picked << unsigned(2))
                    a, b, square = a + sums[row], b + sums[row + _ONE], square + sums[row + unsigned(2)]
            t = (c[i] & ((_ONE << step) - _ONE)) + (borrow << step)
            value, slope = value + a + t * (b + t * square), slope + b + (t * square << _ONE)
            curvature += square
        masks[0, i] += sign * value
        masks[1, i] += sign * slope
        masks[2, i] += sign * curvature


@kernel
def _add_products(a: In, b: In, sign: np.uint64, total: Out) -> None:
    a0, a1, a2, b0, b1, b2 = a[0], a[1], a[2], b[0], b[1], b[2]
    for i in range(total.size):
        total[i] += sign * (a0[i] * b0[i] + a1[i] * b1[i] + a2[i] * b2[i])


def _complete(words: Words, share: Words) -> None:
    np.subtract(words, share, out=share)


def _compare(party: Party, opened: Words, cut: Cut, spline: Spline) -> tuple[Words, Words]:
    """[no borrow from the low bits] and [the gate is open]: masked at the evaluators, and their masks at the helper."""
    width = compared_width(cut, spline)
    compared = np.empty(opened.size << spline.gated, party.ring.holder(width))
    _split(opened, compared, np.uint64(spline.step), np.uint64(max(0, width - cut.width + spline.step)))
    plane = open_sign(party, compared, width)
    chunks = spans(compared.size, CHUNK)
    bits = np.concatenate([from_plane(plane[s.start // 64 : plane_words(s.stop)], compared[s]) for s in chunks])
    always_open = np.full(opened.size * (not spline.gated), isinstance(party, Evaluator), np.uint8)
    return bits[: opened.size], bits[opened.size :] if spline.gated else always_open


def _deal(helper: Helper, m: Words, low_mask: Words, gate_mask: Words, spline: Spline, result: Words) -> None:
    ring, bits = helper.ring, helper.ring.bits - spline.unread
    for span in spans(m.size, CHUNK):
        factors = np.empty((3, span.stop - span.start), ring.dtype)
        arguments = m[span], low_mask[span], gate_mask[span], factors, np.uint64(spline.step)
        mark = partial(_mark, *arguments, np.uint64(helper.recipient))
        helper.deal(selector_shape(factors.shape[1], spline), np.uint32, 32, mark)
        for masks in helper.masks(factors.shape, ring.dtype):
            _add_products(masks, factors, ~np.uint64(0), result[span])
        helper.deal(factors.shape, ring.dtype, bits, partial(_complete, factors))


def _read(party: Evaluator, c: Words, low_bit: Words, gate_bit: Words, spline: Spline, result: Words) -> None:
    ring, sums, sign, kept = party.ring, _byte_sums(spline), _ONE if party.leads else ~np.uint64(0), []
    bits = ring.bits - spline.unread
    for span in spans(c.size, CHUNK):
        selector = party.dealt(selector_shape(span.stop - span.start, spline), np.uint32, 32)
        masked = party.mask((3, len(selector)), ring.dtype)
        _pick(c[span], low_bit[span], gate_bit[span], selector, sums, masked, np.uint64(spline.step), sign)
        party.tell(masked, bits)
        factors = party.dealt(masked.shape, ring.dtype, bits)
        _add_products(masked, factors, _ONE, result[span])
        kept.append((span, factors))
    for span, factors in kept:
        _add_products(party.hear(factors, bits), factors, _ONE, result[span])


def evaluate(party: Party, x: Share, cut: Cut, spline: Spline) -> Share:
    words, result = x.words.reshape(-1), np.zeros(x.size, party.ring.dtype)
    for part in spans(x.size, SPLINE_SLICE):
        opened = open_cut(party, words[part], cut, x.spread)
        bits = _compare(party, opened, cut, spline)
        if isinstance(party, Helper):
            _deal(party, opened, *bits, spline, result[part])
        else:
            _read(party, opened, *bits, spline, result[part])
    return Share(result.reshape(x.shape), spread=True)
