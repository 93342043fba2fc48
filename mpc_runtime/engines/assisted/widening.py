"""From shares modulo 2^width back to shares of whole words.

Each evaluator keeps its share's bits under the top one. What their sum lacks is a multiple of 2^(width-1), and follows
from the XOR of their top bits and the sign of the number.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mpc_runtime.engines.assisted.bits import MaskedBits
from mpc_runtime.engines.assisted.comparison import shared_sign
from mpc_runtime.engines.assisted.opening import drop_bits, open_numbers
from mpc_runtime.engines.assisted.party import CHUNK, Evaluator, Helper, Party
from mpc_runtime.engines.base import Cut
from mpc_runtime.ring.jit import In, Out, inline, kernel
from mpc_runtime.ring.words import Words, spans

# For each chunk, its span and the evaluator's share of x there. The helper has none.
Values = Iterator[tuple[slice, Words | None]]
_ONE = np.uint64(1)


@inline
def _lifted(opened: int, mask: int, product: int, one: np.uint64) -> np.uint64:
    share = np.uint64(mask) - np.uint64(product) - np.uint64(product)
    return one - share if opened else share


@kernel
def _take_off(opened: In, masks: In, products: In, total: Out, one: np.uint64, place: np.uint64) -> None:
    for i in range(total.size):
        total[i] -= _lifted(opened[i], masks[i], products[i], one) << place


@kernel
def _complete_factors(m: In, beta: In, shares: Out) -> None:
    first, second = shares[0], shares[1]
    for i in range(m.size):
        first[i] = beta[i] - first[i]
        second[i] = beta[i] * m[i] - second[i]


@kernel
def _split(c: In, factors: In, first: Out, second: Out, sign: np.uint64) -> None:
    """From shares of x in `second`, those of beta x and of (1 - beta) x. P1 negates its own."""
    beta, beta_m = factors[0], factors[1]
    for i in range(c.size):
        part = beta[i] * c[i] - beta_m[i]
        first[i], second[i] = sign * part, sign * (second[i] - part)


@kernel
def _choose(
    flipped: In,
    first: In,
    opened0: In,
    masks0: In,
    products0: In,
    second: In,
    opened1: In,
    masks1: In,
    products1: In,
    relu: Out,
    value: Out,
    one: np.uint64,
    top: np.uint64,
) -> None:
    """One part is ReLU(x), whose borrow is added. The other is at most zero, and its borrow is taken off."""
    sign, low = one + one - _ONE, (_ONE << top) - _ONE
    for i in range(relu.size):
        low0, borrow0 = sign * (first[i] & low), _lifted(opened0[i], masks0[i], products0[i], one) << top
        low1, borrow1 = sign * (second[i] & low), _lifted(opened1[i], masks1[i], products1[i], one) << top
        positive = low0 + borrow0 if flipped[i] else low1 + borrow1
        negative = low1 - borrow1 if flipped[i] else low0 - borrow0
        relu[i], value[i] = positive, positive + negative


def _gather(party: Party, numbers: Words, width: int, spread: bool) -> None:
    """The helper deals its share out, and the evaluators add that to theirs."""
    if spread and isinstance(party, Helper):
        party.deal(numbers.shape, numbers.dtype, width, lambda share: np.subtract(numbers, share, out=share))
    elif spread and isinstance(party, Evaluator):
        numbers += party.dealt(numbers.shape, numbers.dtype, width)


def _rebuild(party: Party, numbers: Words, bits: MaskedBits, cut: Cut, spread: bool, offset: int, out: Words) -> Values:
    """The shares' low bits, less 2^(width-1) for each of `bits`. The first is the carry, once the top bits are in."""
    top = cut.width - 1
    for span in spans(numbers.size, CHUNK):
        _gather(party, numbers[span], cut.width, spread)
        if isinstance(party, Evaluator):
            if offset and party.leads:
                numbers[span] += offset
            bits.add_bit(0, span, numbers[span], top)
    bits.open()
    for span in spans(numbers.size, CHUNK):
        lifts = [bits.lift(row, span, top) for row in range(len(bits))]
        if isinstance(party, Helper):
            yield span, None
            continue
        value = out[span]
        value[:] = numbers[span] & (1 << top) - 1
        if offset and party.leads:
            value -= offset
        for lift in lifts:
            _take_off(*lift, value, np.uint64(party.leads), np.uint64(top))
        yield span, value


def truncate(party: Party, z: Words, cut: Cut, spread: bool, value: Words) -> Values:
    """x + offset is not negative, so there is nothing to compare.

    Just past that range, it depends on the shares whether the result is right. So all their bits are refreshed.
    """
    numbers = drop_bits(party, z, cut, spread, party.ring.bits)
    return _rebuild(party, numbers, MaskedBits(party, 1, numbers), cut, spread, 1 << cut.width - 2, value)


def _compare(party: Party, z: Words, cut: Cut, spread: bool, rows: int) -> tuple[Words, Words, Words, MaskedBits]:
    """This party's share of x; c or m; its share of [x < 0], as a plane; and rows for the round that follows."""
    numbers = drop_bits(party, z, cut, spread, cut.shift)
    opened = open_numbers(party, numbers, cut.width)
    return numbers, opened, shared_sign(party, opened, cut.width), MaskedBits(party, rows, numbers)


def widen(party: Party, z: Words, cut: Cut, spread: bool, value: Words) -> Values:
    numbers, _, negative, bits = _compare(party, z, cut, spread, 2)
    bits.add_plane(slice(2), negative)
    return _rebuild(party, numbers, bits, cut, spread, 0, value)


def lift_sign(party: Party, bits: MaskedBits, span: slice, sign: Words) -> None:
    """Write shares of [x >= 0], from the last row."""
    lift = bits.lift(len(bits) - 1, span, 0)
    if isinstance(party, Evaluator):
        sign[:] = party.leads
        _take_off(*lift, sign, np.uint64(party.leads), np.uint64(0))


def non_negative(party: Party, z: Words, cut: Cut, spread: bool, sign: Words) -> Values:
    _, _, negative, bits = _compare(party, z, cut, spread, 1)
    bits.add_plane(0, negative)
    bits.open()
    for span in spans(z.size, CHUNK):
        lift_sign(party, bits, span, sign[span])
    return iter(())


def _deal_factors(helper: Helper, m: Words, beta: Words, width: int) -> None:
    """beta and beta m, modulo 2^width."""
    helper.deal((2, m.size), m.dtype, width, partial(_complete_factors, m, beta))


def _dealt_factors(party: Evaluator, c: Words, width: int) -> Words:
    return party.dealt((2, c.size), c.dtype, width)


def rectify(party: Party, z: Words, cut: Cut, spread: bool, relu: Words, *rest: Words) -> Values:
    """Write the ReLU, and into `rest`, if it is given, x and [x >= 0].

    The sign will be opened under a mask beta, and that will tell which of beta x and (1 - beta) x is the ReLU. Both are
    widened in the same round.
    """
    second, opened, negative, bits = _compare(party, z, cut, spread, 3)
    first, top = np.empty_like(second), cut.width - 1
    bits.add_plane(2, negative)
    for span in spans(z.size, CHUNK):
        _gather(party, second[span], cut.width, spread)
        if isinstance(party, Helper):
            _deal_factors(party, opened[span], bits.known(2, span), cut.width)
        else:
            factors = _dealt_factors(party, opened[span], cut.width)
            _split(opened[span], factors, first[span], second[span], _ONE if party.leads else ~np.uint64(0))
            bits.add_bit(0, span, first[span], top)
            bits.add_bit(1, span, second[span], top)
    bits.open()
    for span in spans(z.size, CHUNK):
        parts, value = (first[span], *bits.lift(0, span, top), second[span], *bits.lift(1, span, top)), None
        if isinstance(party, Evaluator):
            value = rest[0][span] if rest else np.empty_like(relu[span])
            _choose(bits.known(2, span), *parts, relu[span], value, np.uint64(party.leads), np.uint64(top))
        if rest:
            lift_sign(party, bits, span, rest[1][span])
        yield span, value


def rectify_narrowly(party: Party, z: Words, cut: Cut, spread: bool, relu: Words) -> Values:
    """Write the ReLU modulo 2^width: `rectify`, but that nothing is widened."""
    numbers, opened, negative, bits = _compare(party, z, cut, spread, 1)
    bits.add_plane(0, negative)
    bits.open()
    for span in spans(z.size, CHUNK):
        _gather(party, numbers[span], cut.width, spread)
        if isinstance(party, Helper):
            _deal_factors(party, opened[span], bits.known(0, span), cut.width)
        else:
            beta, beta_m = _dealt_factors(party, opened[span], cut.width)
            part, flipped = beta * opened[span] - beta_m, bits.known(0, span)
            rest = numbers[span] - part
            relu[span] = rest + flipped * (part - rest)
    return iter(())
