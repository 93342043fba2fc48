"""Exponentials, logarithms and powers."""

import math
from decimal import Decimal

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.errors import RangeError
from mpc_runtime.ops import logic
from mpc_runtime.ops.curves import Curve, evaluate
from mpc_runtime.ops.precise import at_most, halved, magnitude, offset, precision, room, times, whole_bits
from mpc_runtime.ops.roots import Scientific, mantissa_curve, on_mantissa, reciprocal, rsqrt, sqrt, unrounded
from mpc_runtime.ops.rounding import floor, round_to_format, split_bits
from mpc_runtime.tensor.formats import Format
from mpc_runtime.tensor.secret import Secret

_LN2 = 0.6931471805599453
_LOGARITHM = mantissa_curve(Decimal.ln)
_EXPONENT_BITS = 6  # of a secret whole exponent of an integer


def exp(x: Secret) -> Secret:
    """Its curve spans the result's format: from under the last place up to the end of the range."""
    result = x.context.format
    first, top = math.floor(-8 * _LN2 * (result.fraction + 2)), math.ceil(8 * _LN2 * (whole_bits(result) - 1))
    x = at_most(x, room(x) - 1)
    if math.ldexp(x.bounds.high, 3 - x.fraction) >= top:
        offset(x, -top / 8).non_negative().forbid()
    else:  # a shorter table is cheaper
        top = max(0, math.ceil(math.ldexp(x.bounds.high, 3 - x.fraction)))
    return evaluate(Curve(Decimal.exp, first, top + 1, 3, gated=True), x, result.fraction + 1)


def logarithm(parts: Scientific) -> Secret:
    """Undefined where the number is not positive."""
    fraction = precision(parts.positive)
    whole = parts.exponent_times(math.ldexp(2 * _LN2, fraction))
    return halved(whole, fraction) + on_mantissa(_LOGARITHM, parts.mantissa(), fraction)


def log(x: Secret) -> Secret:
    parts = Scientific(unrounded(x))
    (1 - parts.positive).forbid()
    return logarithm(parts)


def _whole_power(x: Secret, exponent: int) -> Secret:
    """By squaring. A partial power gets its share of the result's range, and is rounded to nearest."""
    if not exponent:
        return x * 0 + 1
    result, reached, final = x, 1, x.context.format
    for bit in f"{exponent:b}"[1:]:
        for factor in (result, x)[: 1 + int(bit)]:
            result, reached = result * factor, reached + (1 if factor is x else reached)
            if not x.integer and reached < exponent:
                whole = -((1 - whole_bits(final)) * reached // exponent) + 2
                result = round_to_format(result.but(format=Format(final.width - whole, final.width)))
    return result


def _power_of_integers(x: Secret, exponent: Secret) -> Secret:
    rest, bits = exponent, []
    for _ in range(_EXPONENT_BITS):
        rest, bit = split_bits(rest, 1)
        bits.append(bit)
    excess = logic.non_zero(rest)
    assert isinstance(excess, Secret)
    excess.forbid()
    x = x.settle()
    result = bits[-1] * (x - 1) + 1
    for bit in reversed(bits[:-1]):
        result = (result * result).settle() * (bit * (x - 1) + 1).but(bounds=x.bounds | bit.bounds)
    return result


def _real_power(x: Secret, exponent: Secret) -> Secret:
    """exp(y log |x|), with the sign and the zeros put right. What has no real value fails its row."""
    _, size, not_negative = magnitude(x)
    parts = Scientific(size)
    y = at_most(exponent.settle(signed=True), room(x) // 2 + 3)
    product = times(times(parts.positive, at_most(logarithm(parts), room(x) - y.bounds.width)), halved(y, 0))
    result = exp(product.but(format=Format(product.fraction, product.bounds.width))).settle()
    whole = floor(y)
    fractional, odd = logic.less(whole, y), split_bits(whole, 1)[1]
    failed = (1 - not_negative) * fractional + (1 - parts.positive) * logic.less(y, np.array(0))
    failed.forbid()
    vanishes = (1 - parts.positive) * logic.less(np.array(0), y)
    return result * (1 - vanishes - (1 - not_negative) * odd * 2)


def power(x: Secret, exponent: Secret | ArrayLike) -> Secret:
    """Exact for integers. A real result has the error of `exp`, unless the exponent is public and a common one."""
    if not isinstance(exponent, Secret):
        array = np.asarray(exponent)
        if not np.isfinite(array).all():
            raise RangeError("an exponent is infinite or NaN; replace it with a number")
        if array.size and array.min() == array.max():
            y = array.min().item()
            common = {0.5: sqrt, -0.5: rsqrt, -1: reciprocal}.get(y)
            if (y >= 0 and y % 1 == 0) or (common and not x.integer):
                result = common(x) if common else _whole_power(x, int(y))
                return result.broadcast_to(np.broadcast_shapes(x.shape, array.shape))
        held = array.astype(np.int64) if not (array % 1).any() else array
        fraction = precision(x) if held.dtype.kind == "f" else 0
        exponent = x.from_public(x.context, held, fraction)
        exponent = exponent.but(format=Format(fraction, exponent.bounds.width))
    if not x.integer:
        return _real_power(x, exponent)
    if exponent.integer:
        return _power_of_integers(x, exponent)
    return floor(_real_power(x, exponent) * (1 + 2.0**-13))
