"""Numbers as m 4^e by the engine's shortcuts. Each step runs in part of a word, and powers come from logarithms."""

import math
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from itertools import pairwise

import numpy as np

from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.staircase import Staircase
from mpc_runtime.ops.curves import Curve, overlapping
from mpc_runtime.ops.octaves import PERIOD_BITS, has_power, power_of_two
from mpc_runtime.ops.precise import precision, real, rounded
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.formats import Bounds
from mpc_runtime.tensor.secret import Secret

_LEAST_WIDTH = 32  # of a stage, and so of what is known of each bit
_CURVE_WIDTH = 40
_MANTISSA_BITS, _READ_BITS = 21, 19  # of the fraction: those that the stages keep, and that a curve reads
_MARGIN_BITS = 4  # compared under a later stage's lowest threshold
_STRIDES = (15, 5)  # powers of four between the thresholds of the earlier stages
_STAGE_ROUNDS, _STAGE_THRESHOLDS = 4, 4  # what a further stage costs


def _logarithm(m: Decimal, halves: int) -> Decimal:
    """In base 2, times so many halves."""
    return m.ln() * halves / Decimal(4).ln()


def _reciprocal(m: Decimal) -> Decimal:
    return 1 / m


def places_of(x: Secret) -> range:
    """The powers of four that x may reach, in its own units."""
    return range((max(x.bounds.low, 1).bit_length() - 1) // 2, (max(x.bounds.high, 1).bit_length() + 1) // 2)


def _strides(x: Secret, places: int) -> list[int]:
    """How many powers of four lie between the thresholds of each stage. Stages save bytes, and cost rounds."""
    strides, each = [1], x.size * x.bounds.width // 3  # a threshold costs a byte for three bits
    for stride in reversed(_STRIDES):
        saved = -(-places // strides[0]) - -(-places // stride) - _STAGE_THRESHOLDS + (stride > _STRIDES[-1]) * 2
        if saved * each <= _STAGE_ROUNDS * x.context.engine.round_bytes:
            break
        strides.insert(0, stride)
    return strides


def _weighed(weights: Words, bits: Words) -> Words:
    return np.asarray(np.einsum("i,i...", weights, bits))


class Staged:
    """x as m 4^e with 15/16 < m <= 4. Each stage compares with a few powers of four, and scales x up."""

    @staticmethod
    def serves(x: Secret, halves: int) -> bool:
        """Whether x can be taken to the power of so many halves."""
        return has_power(x, 0, abs(halves) * len(places_of(x)) + 1)

    def __init__(self, x: Secret, slack: int | None = None) -> None:
        """x has an even number of fraction bits. With a `slack`, its row fails if it is more than that under zero."""
        self._x, self._engine, places = x, x.context.engine, places_of(x)
        self.exponents = [place - x.fraction // 2 for place in places]
        self._lowest, self._highest = self.exponents[0], self.exponents[-1]
        self._mantissa, self._fraction = x.share, 2 * places.stop - 2
        self._exponent = self._constant(self._highest)
        self._may_vanish, strides = x.bounds.low <= 0, _strides(x, len(places))
        steps = list(range(0, len(places), strides[0])[::-1])
        # The last stage tells more cheaply whether x is positive, if no x that gets there is far under zero.
        near = slack is not None and len(strides) == 2 and slack <= 2 * 4 ** (places.stop - 1 - steps[0])
        late = len(strides) > 1 and (near or x.bounds.low >= 0)
        edges = ([] if slack is None else [-slack]) + ([] if late else [4**places.start])
        starts = edges + [4 ** (places.stop - step) for step in steps[:-1]]
        width = (x.bounds + Bounds(-starts[-1], slack or 0)).width
        cut = Cut(0, max(width, self._fraction + 3, _LEAST_WIDTH))
        bits = self._climb(cut, starts, steps, 0, width)
        if slack is not None:
            self._require(bits[0])
        refined = [self._refine(span, stride, late and stride == 1) for span, stride in pairwise(strides)]
        self._positive = refined[-1][0] if late else bits[len(edges) - 1]

    def _refine(self, span: int, stride: int, from_zero: bool) -> Share:
        """A later stage, which compares only the top bits. With `from_zero`, its first bit says that x is positive."""
        steps = list(range(0, span, stride)[::-1])
        shift = max(0, self._fraction - max(_LEAST_WIDTH - 3, _MANTISSA_BITS + 2 * span - 2))
        self._fraction -= shift
        places = [self._fraction + 2 - 2 * step for step in steps[:-1]]
        coarse = places[0] - _MARGIN_BITS
        starts = [1 << _MARGIN_BITS - 3] * from_zero + [1 << place - coarse for place in places]
        cut = Cut(shift, max(self._fraction + 3, _LEAST_WIDTH))
        return self._climb(cut, starts, steps, coarse, self._fraction + 3 - coarse)

    def _constant(self, value: int, fraction: int = 0) -> Share:
        return self._engine.constant(self._engine.ring.encode(value, fraction))

    def _climb(self, cut: Cut, starts: list[int], steps: list[int], coarse: int, width: int) -> Share:
        """Scale by 4^step. The last step holds from the last of the `starts`, and under them all the factor is zero."""
        ring, zeros = self._engine.ring, [0] * (len(starts) + 1 - len(steps))
        factors, drops = zeros + [4**step for step in steps], zeros + [-step for step in steps]
        thresholds, rises, changes = (ring.encode(each, 0) for each in (starts, np.diff(factors), np.diff(drops)))
        stairs = Staircase(thresholds, rises, factors[0], coarse, width)
        self._mantissa, bits = self._engine.staircase(self._mantissa, cut, stairs)
        terms = self._engine.zeros(self._x.shape) if bits.blank else bits.map(partial(_weighed, changes))
        self._exponent = terms.plus(self._exponent.plus(self._constant(drops[0])))
        return bits

    def _require(self, bits: Share) -> None:
        missing = self._constant(1).plus(bits, subtract=True).times(self._engine.ring.encode(1, 64 - _LEAST_WIDTH))
        self._engine.guard.flag(missing, self._x.guard_rows())

    def require_positive(self) -> None:
        self._require(self._positive)
        self._may_vanish = False

    def _curve(self, whole: int, function: Callable[..., Decimal], *parameters: int) -> tuple[Share, int]:
        """At the mantissa, right in so many whole bits; and its fraction bits."""
        spare, fraction = self._fraction - _READ_BITS, _CURVE_WIDTH - whole
        m = self._mantissa if spare >= 0 else self._mantissa.times(self._engine.ring.encode(1, -spare))
        spline = overlapping(Curve(function, 29, 130, 5, parameters=parameters), _READ_BITS, fraction, _CURVE_WIDTH)
        return self._engine.spline(m, Cut(max(spare, 0), spline.period_bits), spline), fraction

    def logarithm(self) -> Secret:
        """Undefined where x is not positive."""
        ends = Bounds(math.floor(self._lowest * math.log(4) - 0.1), math.ceil((self._highest + 1) * math.log(4) + 0.1))
        curve, fraction = self._curve(max(ends.width + 2, _CURVE_WIDTH - _LEAST_WIDTH), Decimal.ln)
        unknown = _CURVE_WIDTH - _LEAST_WIDTH  # the exponent's top bits must not count
        each = self._engine.ring.encode(round(math.ldexp(math.log(4), fraction - unknown)), unknown)
        total = real(self._x, curve.plus(self._exponent.times(each)), fraction, ends << fraction)
        return rounded(total, precision(total))

    def inverse_mantissa(self) -> Secret:
        curve, fraction = self._curve(4, _reciprocal)
        return rounded(real(self._x, curve, fraction, Bounds(0, 9 << fraction - 3)), precision(self._x))

    def power(self, factor: int, sign: Secret | None = None) -> Secret:
        """2^(factor e), as an integer with its point moved; negative where `sign` is 0."""
        lowest, highest = sorted((factor * self._lowest, factor * self._highest))
        v = self._exponent.times(self._engine.ring.encode(factor, 0))
        return power_of_two(self._x, v, 0, lowest, highest, None if sign is None else sign.share, sign is not None)

    def raised(self, halves: int, sign: Secret | None = None, resolution: int = _READ_BITS) -> Secret:
        """x^(halves / 2); negative where `sign` is 0. Without one it is zero where x is not positive.

        A lower `resolution` would save nothing here.
        """
        curve, fraction = self._curve(PERIOD_BITS, _logarithm, halves)
        v = curve.plus(self._exponent.times(self._engine.ring.encode(halves, fraction)))
        lowest, highest = sorted((halves * self._lowest, halves * (self._highest + 1)))
        switch = sign.share if sign is not None else self._positive if self._may_vanish else None
        return power_of_two(self._x, v, fraction, lowest, highest, switch, sign is not None)
