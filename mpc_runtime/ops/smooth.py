"""Activations and periodic functions. Each is a curve where it bends, and its asymptotes elsewhere."""

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

import numpy as np

from mpc_runtime.ops.curves import FULL_RESOLUTION, PI, Curve, evaluate, series
from mpc_runtime.ops.precise import (
    at_most,
    magnitude,
    offset,
    parts_by_sign,
    precision,
    real,
    room,
    rounded,
    times,
    whole_bits,
    with_fraction,
)
from mpc_runtime.ops.roots import divide
from mpc_runtime.tensor.formats import Bounds, Format
from mpc_runtime.tensor.secret import Secret


def _sigmoid(x: Decimal) -> Decimal:
    return 1 / (1 + (-x).exp())


def _softplus(x: Decimal) -> Decimal:
    return (1 + x.exp()).ln()


def _erf(x: Decimal) -> Decimal:
    return 2 / PI.sqrt() * (-x * x).exp() * series(x, lambda n: 2 * x * x / (2 * n + 1))


def _gelu(x: Decimal) -> Decimal:
    return x * (1 + _erf(x / Decimal(2).sqrt())) / 2


def _gelu_by_tanh(x: Decimal) -> Decimal:
    return x * _sigmoid((8 / PI).sqrt() * (x + Decimal("0.044715") * x**3))


def _sine(x: Decimal) -> Decimal:
    return series(x, lambda n: -x * x / (2 * n * (2 * n + 1)))


def _arctangent(x: Decimal) -> Decimal:
    return series(x / (1 + x * x), lambda n: 2 * n * x * x / ((2 * n + 1) * (1 + x * x)))


# These end one piece past the point at which x is capped, or past zero.
_SIGMOID = Curve(_sigmoid, -48, 49, 2, gated=True)
_TANH_PLUS_ONE = Curve(lambda x: 2 * _sigmoid(2 * x), -56, 57, 3, gated=True)
_ERF_PLUS_ONE = Curve(lambda x: 1 + _erf(x), -28, 29, 3, gated=True)
_MISH = Curve(lambda x: x * (2 * _sigmoid(2 * _softplus(x)) - 1), -128, 65, 3, gated=True)
_SILU = Curve(lambda x: x * _sigmoid(x), -62, 1, 2, gated=True)
_SOFTPLUS = Curve(_softplus, -62, 1, 2, gated=True)
# Functions of 3x, which fits their bend into the smallest table.
_GELU = Curve(lambda u: _gelu(u / 3), -30, 1, 1, gated=True)
_TANH_GELU = Curve(lambda u: _gelu_by_tanh(u / 3), -30, 1, 1, gated=True)

_SINE_OF_TURNS = Curve(lambda x: _sine(2 * PI * x), 0, 64, 6)
_COSINE_OF_TURNS = Curve(lambda x: _sine(PI / 2 - 2 * PI * x), 0, 64, 6)
_ARCTANGENT = Curve(_arctangent, -8, 24, 4)


def _on(curve: Curve, x: Secret, resolution: int = FULL_RESOLUTION) -> Secret:
    return evaluate(curve, x, min(x.context.format.fraction + 2, precision(x)), resolution)


def _rounded_on(curve: Curve, x: Secret, resolution: int) -> Secret:
    kept = x.context.format.fraction
    return evaluate(curve, x, min(kept + 1, precision(x)), resolution, kept)


def _less(x: Secret, top: float) -> Secret:
    """x - top, in a format that holds it."""
    fraction = min(x.format.fraction, precision(x))
    wide = Format(fraction, fraction + max(whole_bits(x.format), math.frexp(top)[1] + 1) + 1)
    if x.owes_truncation and x.fraction + whole_bits(wide) + 4 <= room(x):  # the next cut checks the product itself
        return (x - float(top)).but(format=wide)
    return offset(with_fraction(x, 0), -top).but(format=wide)


def _split_at(x: Secret, top: float) -> tuple[Secret, Secret, Secret]:
    """min(x, top), what x has over that, and 1 where x reaches it."""
    excess, value, reached = _less(x, top).split_sign()
    below = real(x, value.share.plus(excess.share, subtract=True), value.fraction, Bounds(value.bounds.low, 0))
    return offset(below, top), excess, reached


def _capped(curve: Curve, x: Secret, read: Callable[[Curve, Secret, int], Secret] = _on) -> tuple[Secret, Secret]:
    """The curve at x or near the start of its last piece, and how far x lies past that."""
    top = (curve.stop - 1) / 2**curve.fineness
    excess, below = parts_by_sign(_less(x, top), curve.fineness + 2)
    resolution = min(FULL_RESOLUTION, max(x.format.fraction, curve.fineness + 1))
    return read(curve, offset(below, top), resolution), excess


def _mirrored(curve: Curve, x: Secret, stretch: int = 1) -> Secret:
    """For a function with f(x) = x + f(-x), only the negative half needs a curve."""
    positive, rest = parts_by_sign(x)
    shift = rest.fraction - positive.fraction
    bounds = rest.bounds | Bounds(-(positive.bounds.high + 2 * bool(shift) << shift), 0)
    mirrored = real(x, rest.share.plus(positive.share, shift, subtract=True), rest.fraction, bounds)
    resolution = min(FULL_RESOLUTION, positive.fraction - (stretch - 1).bit_length())  # no wider than x
    return _rounded_on(curve, mirrored * stretch, resolution) + positive


def sigmoid(x: Secret) -> Secret:
    return _capped(_SIGMOID, x)[0]


def tanh(x: Secret) -> Secret:
    return offset(_capped(_TANH_PLUS_ONE, x)[0], -1)


def erf(x: Secret) -> Secret:
    return offset(_capped(_ERF_PLUS_ONE, x)[0], -1)


def mish(x: Secret) -> Secret:
    bend, line = _capped(_MISH, x, _rounded_on)
    return bend + line


def gelu(x: Secret, tanh_form: bool = False) -> Secret:
    return _mirrored(_TANH_GELU if tanh_form else _GELU, x, 3)


def silu(x: Secret) -> Secret:
    return _mirrored(_SILU, x)


def softplus(x: Secret) -> Secret:
    return _mirrored(_SOFTPLUS, x)


def _turns(x: Secret) -> Secret:
    """x / 2 pi with the whole word as its fraction, so that the word's own wrapping drops the full turns."""
    ring = x.context.engine.ring
    x = at_most(x, ring.bits // 2 + 4)
    x = rounded(x, room(x) - precision(x))
    factor = ring.word(round(Fraction(2) ** (ring.bits - x.fraction - 1) / Fraction(PI)))
    return real(x, x.share.times(np.asarray(factor)), ring.bits, Bounds.of_width(ring.bits))


def sin(x: Secret) -> Secret:
    return _on(_SINE_OF_TURNS, _turns(x))


def cos(x: Secret) -> Secret:
    return _on(_COSINE_OF_TURNS, _turns(x))


def atan(x: Secret) -> Secret:
    """Past 1, it is a right angle less the arctangent of 1 / x."""
    _, size, sign = magnitude(x)
    small, excess, steep = _split_at(size.but(format=x.format), 1)
    wide = excess.format
    ratio = divide(small.but(format=wide), offset(excess, 1).but(format=wide))
    angle = rounded(_on(_ARCTANGENT, ratio), precision(x))
    angle = angle + times(steep, offset(angle * -2, math.pi / 2))
    return times(sign * 2 - 1, angle)
