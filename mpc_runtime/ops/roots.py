"""Reciprocals, quotients and square roots, which write a number as m 4^e and apply a curve to m."""

from collections.abc import Callable
from decimal import Decimal

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.errors import RangeError
from mpc_runtime.ops.curves import FULL_RESOLUTION, Curve, evaluate
from mpc_runtime.ops.precise import (
    at_most,
    halved,
    magnitude,
    precision,
    room,
    rounded,
    stepped,
    times,
    whole_bits,
    with_fraction,
)
from mpc_runtime.ops.rounding import reached, units
from mpc_runtime.tensor import settling
from mpc_runtime.tensor.formats import Bounds, Format
from mpc_runtime.tensor.secret import Secret

QUICK_RESOLUTION = 16  # of a mantissa: comparing no more bits than these takes a round less
_ROUNDING_SLACK = 4  # last places by which what should be zero may have been rounded below it


def mantissa_curve(function: Callable[..., Decimal], *parameters: int) -> Curve:
    """For 1 <= m < 4."""
    return Curve(function, 15, 65, 4, parameters=parameters)


_RECIPROCAL, _ROOT = mantissa_curve(lambda m: 1 / m), mantissa_curve(Decimal.sqrt)
_INVERSE_ROOT = mantissa_curve(lambda m: 1 / m.sqrt())


def on_mantissa(curve: Curve, mantissa: Secret, fraction: int, resolution: int = FULL_RESOLUTION) -> Secret:
    return rounded(evaluate(curve, mantissa, fraction, resolution), fraction)


def curve_times(curve: Curve, mantissa: Secret, power: Secret, resolution: int = FULL_RESOLUTION) -> Secret:
    """The curve's values must be under 4."""
    fraction = min(precision(power) + 2, room(power) - power.bounds.width - 2)
    return times(power, on_mantissa(curve, mantissa, fraction, resolution))


class Scientific:
    """x as m 4^e with 1 <= m < 4, from comparisons with the powers of four that its bounds allow.

    Where x is not positive, the mantissa and every function of the exponent are zero.
    """

    def __init__(self, x: Secret, signed: bool = False) -> None:
        """If `signed`, tell also where x is negative by more than rounding explains."""
        slack = _ROUNDING_SLACK << max(0, x.fraction - x.format.fraction)
        self._x = x = with_fraction(x, x.fraction + x.fraction % 2)
        places = range((max(x.bounds.low, 1).bit_length() - 1) // 2, (max(x.bounds.high, 1).bit_length() + 1) // 2)
        self.exponents = [place - x.fraction // 2 for place in places]
        bits = reached(units(x), [-slack] * signed + [4**place for place in places])
        self.reached = bits[..., int(signed) :]
        self.positive, self.negative = self.reached[..., 0], 1 - bits[..., 0]
        self.scale = self.power(-2)

    def power(self, factor: int) -> Secret:
        """2^(factor e), as an integer with its point moved."""
        lowest = min(factor * e for e in self.exponents)
        whole = stepped(self.reached, [1 << factor * e - lowest for e in self.exponents])
        return whole.but(fraction=-lowest)

    def mantissa(self) -> Secret:
        fraction = self._x.fraction + self.scale.fraction
        return times(self.scale, halved(self._x, 0), Bounds(0, (4 << fraction) - 1))


def unrounded(x: Secret) -> Secret:
    """With as many of a product's extra bits as fit: near zero, they are all that a root or a logarithm has."""
    return at_most(x, room(x) - 2)


def sqrt(x: Secret) -> Secret:
    parts = Scientific(unrounded(x), signed=x.bounds.low < 0)
    if x.bounds.low < 0:
        parts.negative.forbid()
    return curve_times(_ROOT, parts.mantissa(), parts.power(1))


def rsqrt(x: Secret) -> Secret:
    parts = Scientific(unrounded(x))
    (1 - parts.positive).forbid()
    return curve_times(_INVERSE_ROOT, parts.mantissa(), parts.power(-1))


def invert_positive(x: Secret) -> Secret:
    """1 / x, or zero where x is not positive. The word must have room for x's width and `precision` together."""
    parts = Scientific(x)
    return curve_times(_RECIPROCAL, parts.mantissa(), parts.scale, QUICK_RESOLUTION)


def _divisor(x: Secret) -> tuple[Scientific, Callable[[Secret], Secret]]:
    """|x|, and what gives another number the sign of x. A zero fails its row."""
    _, size, not_negative = magnitude(x)
    parts = Scientific(at_most(size.but(format=x.format), room(x) - precision(x)))
    (1 - parts.positive).forbid()
    return parts, lambda other: other if x.bounds.low >= 0 else times(not_negative * 2 - 1, other)


def reciprocal(x: Secret) -> Secret:
    parts, signed = _divisor(x)
    return curve_times(_RECIPROCAL, parts.mantissa(), signed(parts.scale))


def divide(a: Secret | ArrayLike, b: Secret | ArrayLike) -> Secret:
    if not isinstance(b, Secret):
        assert isinstance(a, Secret)
        if not np.all(b):
            raise RangeError("a secret is divided by a public zero; check the divisor")
        return a * np.divide(1.0, b)
    parts, signed = _divisor(b)
    top, scale = a.settle() if isinstance(a, Secret) else b.from_public(b.context, np.asarray(a, float)), parts.scale
    # Scaling comes first, since a small numerator over a small divisor would lose its last places otherwise.
    quotient = b.context.format
    width = min(quotient.width + 4, room(b) - precision(b) - 1)
    kept = Format(width - whole_bits(quotient) - 2, width)
    if not settling.fits(room(b) + 3, top.fraction + scale.fraction, top.bounds * scale.bounds, kept):
        scale = parts.power(-1)  # twice; in between lies the geometric mean of the numerator and the result
        most, whole = room(b) + 1 - scale.bounds.width, (whole_bits(top.format) + whole_bits(kept) + 1) // 2
        top = times(scale, halved(at_most(top, most), 0)).settle(Format(most - whole, most), signed=True)
    moved = times(signed(scale), halved(top, 0)).settle(kept, signed=width < quotient.width + 4)
    return times(moved, on_mantissa(_RECIPROCAL, parts.mantissa(), precision(b)))
