"""Exact division with a remainder, and operations on the bits of integers."""

import numpy as np

from mpc_runtime.ops.comparison import where
from mpc_runtime.ops.rounding import from_units, split_bits, units
from mpc_runtime.ops.shape import join
from mpc_runtime.tensor.formats import BIT, Bounds
from mpc_runtime.tensor.secret import Secret

_DIGIT_BITS = 2  # of long division: each digit costs a comparison's rounds, and 2^bits - 1 comparisons


def _digits(x: Secret, size: int) -> Secret:
    """Digits of `size` bits along a new last axis, lowest first. Only the highest may be negative."""
    width = max(size, 1 << (x.verify().bounds.width - 1).bit_length())
    x = x[..., None]
    while width > size:
        width //= 2
        high, low = split_bits(x, width)
        x = join([low[..., None], high[..., None]], -1).reshape(*x.shape[:-1], 2 * x.shape[-1])
    return x


def bits(x: Secret, width: int) -> Secret:
    """The lowest bits of an integer in two's complement, along a new last axis, lowest first."""
    digits = _digits(x, 1)
    count = digits.shape[-1]
    unsigned = digits * np.array([1] * (count - 1) + [-1])
    return unsigned.take(np.minimum(np.arange(width), count - 1), -1).but(bounds=BIT)


def bitwise_and(a: Secret, b: Secret) -> Secret:
    width = max(x.settle(signed=True).bounds.width for x in (a, b))
    places = np.array([*(1 << place for place in range(width - 1)), -1 << width - 1])
    return (bits(a, width) * bits(b, width) * places).sum(-1).but(bounds=Bounds.of_width(width))


def _magnitude(x: Secret) -> tuple[Secret, Secret]:
    """|x|, and 1 where x is negative."""
    negative = x.verify() < 0
    return where(negative, -x, x).but(bounds=Bounds(0, x.bounds.magnitude)), negative


def divide_whole(a: Secret, b: Secret, floored: bool = False) -> tuple[Secret, Secret]:
    """The quotient, rounded towards zero or `floored`, and the remainder. A divisor of zero fails its row."""
    return _long_division(a.settle(signed=True), b.settle(signed=True), floored)


def remainder(a: Secret, b: Secret, floored: bool = False) -> Secret:
    """Of integers or reals. It has the sign of a, or if `floored` that of b."""
    finer = max(a.settle(signed=True), b.settle(signed=True), key=lambda x: x.fraction)
    left, right = (units(x) * (1 << finer.fraction - x.fraction) for x in (a, b))
    return from_units(_long_division(left, right, floored)[1], finer)


def _long_division(a: Secret, b: Secret, floored: bool) -> tuple[Secret, Secret]:
    (dividend, a_negative), (divisor, b_negative) = _magnitude(a), _magnitude(b)
    (divisor < 1).forbid()
    base, width = 1 << _DIGIT_BITS, dividend.bounds.width
    digits, multiples = _digits(dividend, _DIGIT_BITS), divisor[..., None] * np.arange(1, base)
    quotient = rest = a.lift(0)
    for place in reversed(range(min(width // _DIGIT_BITS, digits.shape[-1]))):
        rest = rest * base + digits[..., place]
        digit = (rest[..., None] >= multiples).sum(-1)
        rest = (rest - digit * divisor).but(bounds=divisor.bounds)
        quotient = (quotient * base + digit).but(bounds=dividend.bounds)
    opposite = (a_negative + b_negative - a_negative * b_negative * 2).but(bounds=BIT)
    overshot = opposite * (rest >= 1) if floored else None
    quotient, rest = where(opposite, -quotient, quotient), where(a_negative, -rest, rest)
    if overshot is None:
        return quotient, rest
    return quotient - overshot, (rest + overshot * b).but(bounds=rest.bounds)
