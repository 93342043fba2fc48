"""Reciprocals, quotients and square roots, which write a number as m 4^e and apply a curve to m."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.share import concatenate
from mpc_runtime.errors import RangeError
from mpc_runtime.ops.curves import FULL_RESOLUTION, Curve, evaluate
from mpc_runtime.ops.precise import (
    at_most,
    halved,
    magnitude,
    precision,
    room,
    stepped,
    times,
    whole_bits,
    with_fraction,
)
from mpc_runtime.ops.rounding import reached, units
from mpc_runtime.tensor import settling
from mpc_runtime.tensor.formats import BIT, Bounds, Format
from mpc_runtime.tensor.secret import Secret
from mpc_runtime.tensor.sums import add

QUICK_RESOLUTION = 16  # of a mantissa: comparing no more bits than these takes a round less
_ROUNDING_SLACK = 4  # last places by which what should be zero may have been rounded below it
_FEWEST_PLACES = 8  # of a divisor and a quotient, unless their format has fewer
_RADIX = 4  # choices in each stage of the search for an exponent
_FEWEST_STAGED_PLACES = 15  # with fewer, the stages' products cost about what they save
_STAGED_BYTES = 1 << 20  # that stages must save, to pay for their rounds
_DEARER_PRODUCTS = 8  # times as many without a helper, where a small product sends far more than its share
_MARGIN_BITS = 6  # compared under a later stage's lowest threshold


def mantissa_curve(function: Callable[..., Decimal], *parameters: int) -> Curve:
    """For 15/16 <= m <= 4."""
    return Curve(function, 15, 65, 4, parameters=parameters)


_RECIPROCAL, _ROOT = mantissa_curve(lambda m: 1 / m), mantissa_curve(Decimal.sqrt)
_INVERSE_ROOT = mantissa_curve(lambda m: 1 / m.sqrt())


def on_mantissa(curve: Curve, mantissa: Secret, fraction: int, resolution: int = FULL_RESOLUTION) -> Secret:
    return evaluate(curve, mantissa, fraction, resolution, kept=fraction)


def curve_times(curve: Curve, mantissa: Secret, power: Secret, resolution: int = FULL_RESOLUTION) -> Secret:
    """The curve's values must be under 4."""
    fraction = min(precision(power) + 2, room(power) - power.bounds.width - 2)
    return times(power, on_mantissa(curve, mantissa, fraction, resolution))


@dataclass(frozen=True)
class _Term:
    """A part of the exponent: the one that belongs to the last threshold reached."""

    reached: Secret
    exponents: list[int]

    def power(self, factor: int) -> Secret:
        lowest = min(factor * e for e in self.exponents)
        return stepped(self.reached, [1 << factor * e - lowest for e in self.exponents]).but(fraction=-lowest)


def _strides(x: Secret, places: int) -> list[int]:
    """How many powers of four lie between the thresholds of each stage. Stages save bytes, and cost rounds."""
    strides, saved = [1], x.size * (places - 12) * x.bounds.width // 2  # a threshold costs half a byte for each bit
    needed = _STAGED_BYTES * (1 if x.context.engine.round_bytes else _DEARER_PRODUCTS)
    if places >= _FEWEST_STAGED_PLACES and saved > needed:
        while places > (_RADIX + 1) * strides[0]:
            strides.insert(0, _RADIX * strides[0])
    return strides


class Scientific:
    """x as m 4^e with 15/16 < m < 4, from comparisons with the powers of four that its bounds allow.

    Where x is not positive, the mantissa and every power are zero. A large tensor's exponent is found in stages, each
    of which compares with a few powers and then scales x up.
    """

    def __init__(self, x: Secret, signed: bool = False, staged: bool = True) -> None:
        """If `signed`, tell also where x is negative by more than rounding explains."""
        slack = _ROUNDING_SLACK << max(0, x.fraction - x.format.fraction)
        self._x = x = with_fraction(x, x.fraction + x.fraction % 2)
        places = range((max(x.bounds.low, 1).bit_length() - 1) // 2, (max(x.bounds.high, 1).bit_length() + 1) // 2)
        self.exponents = [place - x.fraction // 2 for place in places]
        strides = _strides(x, len(places)) if staged else [1]
        ends = range(places.stop, places.start, -strides[0])[::-1]
        bits = reached(units(x), [-slack] * signed + [4**place for place in (places.start, *ends[:-1])])
        self.reached = bits[..., int(signed) :]  # with one stage, there is a bit for each of the exponents
        self.positive, self.negative = self.reached[..., 0], 1 - bits[..., 0]
        self._terms = [_Term(self.reached, [end - 1 - x.fraction // 2 for end in ends])]
        for span, stride in pairwise(strides):
            self._x = self.mantissa()
            self._terms.append(_refined(self._x, list(range(stride - span, 1, stride))))

    def power(self, factor: int) -> Secret:
        """2^(factor e), as an integer with its point moved."""
        power = reduce(times, (term.power(factor) for term in self._terms))
        return power.but(bounds=Bounds(0, 1 << max(factor * e for e in self.exponents) + power.fraction))

    def exponent_times(self, factor: float) -> Secret:
        """To the nearest integer in each stage. Undefined where x is not positive."""
        return reduce(add, (stepped(each.reached, [round(factor * e) for e in each.exponents]) for each in self._terms))

    def mantissa(self) -> Secret:
        scale = self._terms[-1].power(-2)
        return times(scale, halved(self._x, 0), Bounds(0, (4 << self._x.fraction + scale.fraction) - 1))


def _refined(x: Secret, exponents: list[int]) -> _Term:
    """Of an x under 4. Only its top bits are compared, so one just under a threshold may count as reaching it."""
    engine, places = x.context.engine, [x.fraction + 2 * e + 2 for e in exponents[:-1]]
    shift = max(0, places[0] - _MARGIN_BITS)
    thresholds = engine.ring.encode([(1 << place - shift) - 2 * bool(shift) for place in places], 0)
    bits = engine.reached(x.share, Cut(shift, x.fraction + 3 - shift), thresholds)
    always = engine.constant(np.ones((*x.shape, 1), engine.ring.dtype))
    return _Term(Secret(x.context, concatenate([always, bits], x.ndim), 0, BIT, x.origin, integer=True), exponents)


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
    return curve_times(_RECIPROCAL, parts.mantissa(), parts.power(-2), QUICK_RESOLUTION)


def _check_places(x: Secret, chosen: Format, left: int) -> None:
    """A wide range leaves a quotient few fraction bits. Calibration judges that on its samples."""
    if x.context.engine.ring.bits == 64 and not x.context.calibrated and left < min(chosen.fraction, _FEWEST_PLACES):
        raise RangeError(
            f"with a range of ±{chosen.limit:g}, dividing by a secret would lose most fraction bits; {settling.NARROW}"
        )


def _divisor(x: Secret) -> tuple[Scientific, Callable[[Secret], Secret]]:
    """|x|, and what gives another number the sign of x. A zero fails its row."""
    _check_places(x, x.format, room(x) - precision(x) - whole_bits(x.format))
    _, size, not_negative = magnitude(x)
    parts = Scientific(at_most(size.but(format=x.format), room(x) - precision(x)))
    (1 - parts.positive).forbid()
    return parts, lambda other: other if x.bounds.low >= 0 else times(not_negative * 2 - 1, other)


def reciprocal(x: Secret) -> Secret:
    parts, signed = _divisor(x)
    return curve_times(_RECIPROCAL, parts.mantissa(), signed(parts.power(-2)))


def _numerator(a: Secret) -> Secret:
    """In its format, or close enough. An input has no bit to drop, and so needs no comparison."""
    if a.is_raw and a.context.engine.round_bytes and a.can_confine(plan := a.plan_cut(a.format, signed=True)):
        a.confine(plan)
        return a
    return a.settle()


def divide(a: Secret | ArrayLike, b: Secret | ArrayLike) -> Secret:
    if not isinstance(b, Secret):
        assert isinstance(a, Secret)
        if not np.all(b):
            raise RangeError("a secret is divided by a public zero; check the divisor")
        return a * np.divide(1.0, b)
    parts, signed = _divisor(b)
    top = _numerator(a) if isinstance(a, Secret) else b.from_public(b.context, np.asarray(a, float))
    scale = parts.power(-2)
    # Scaling comes first, since a small numerator over a small divisor would lose its last places otherwise.
    quotient = b.context.format
    width = min(quotient.width + 4, room(b) - precision(b) - 1)
    kept = Format(width - whole_bits(quotient) - 2, width)
    _check_places(b, quotient, kept.fraction)
    if not settling.fits(room(b) + 3, top.fraction + scale.fraction, top.bounds * scale.bounds, kept):
        scale = parts.power(-1)  # twice; in between lies the geometric mean of the numerator and the result
        most, whole = room(b) + 1 - scale.bounds.width, (whole_bits(top.format) + whole_bits(kept) + 1) // 2
        top = times(scale, halved(at_most(top, most), 0)).settle(Format(most - whole, most), signed=True)
    moved = times(signed(scale), halved(top, 0)).settle(kept, signed=width < quotient.width + 4)
    return times(moved, on_mantissa(_RECIPROCAL, parts.mantissa(), precision(b)))
