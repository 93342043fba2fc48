"""Powers of two by the engine's shortcut."""

import math
from dataclasses import replace

from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.power import HELD_BITS, STEP, Power
from mpc_runtime.engines.share import Share
from mpc_runtime.ops.precise import offset, precision, real, room, rounded, scaled, with_fraction
from mpc_runtime.tensor.formats import Bounds
from mpc_runtime.tensor.secret import Secret

PERIOD_BITS = 6  # whole bits of an exponent that count without a gate
_FINEST, _COARSEST = 24, 19  # precision of a power's factors
_EXTRA_BITS = 16  # under the lowest octave: as many as cost nothing
_UNDER = 2  # octaves of a power under the lowest that is asked for
_FEWEST_FRACTION_BITS = 16  # of the argument of an exponential


def has_power(x: Secret, lowest: int, highest: float) -> bool:
    """Whether there is a shortcut to results between 2^lowest and 2^highest."""
    return x.context.engine.shortcuts and 0 <= highest - lowest <= HELD_BITS - _COARSEST - _UNDER


def _power(lowest: int, highest: float, kept: int | None = None) -> Power:
    octaves = math.ceil(highest) - lowest + _UNDER
    if kept is not None:
        return Power(octaves, kept + lowest - _UNDER, _COARSEST)
    return Power(octaves, min(_EXTRA_BITS, HELD_BITS - 4 - octaves), min(_FINEST, HELD_BITS - octaves))


def _result(like: Secret, values: Share, power: Power, lowest: int, highest: float) -> Secret:
    fraction = power.scale - lowest + _UNDER
    most = math.ceil(2 ** (highest + fraction + 2**-10)) + 1
    return real(like, values, fraction, Bounds(-most * power.mirrored, most))


def exponential(x: Secret, lowest: int, highest: float, checked: bool, kept: int | None = None) -> Secret | None:
    """e^x, or zero under 2^lowest; None if there is no shortcut. With `kept`, it is rounded to so many fraction bits.

    Past 2^highest it is undefined, or if `checked`, fails its row within an eighth of an octave.
    """
    limit = math.ceil(8 * (highest - lowest + _UNDER))
    fraction = room(x) - 1 - precision(x) - (x.bounds.width - x.fraction)  # what leaves room for the change of base
    highest = (limit + 1) / 8 + lowest - _UNDER
    if fraction < _FEWEST_FRACTION_BITS or not has_power(x, lowest, highest):
        return None
    power = replace(_power(lowest, highest, kept), gated=True, limit=limit * checked)
    v = offset(with_fraction(scaled(rounded(x, fraction), math.log2(math.e)), STEP), _UNDER - lowest)
    shift = v.fraction - STEP
    compared = v.bounds.rounded(shift) + Bounds(-power.octaves - 1 << STEP, 1 << STEP)
    values, reports = x.context.engine.power(v.share, Cut(shift, max(compared.width, STEP + PERIOD_BITS)), power)
    if checked:
        x.context.engine.guard.flag(reports, x.guard_rows())
    return _result(x, values, power, lowest, highest)


def power_of_two(
    like: Secret, v: Share, fraction: int, lowest: int, highest: int, switch: Share | None, mirrored: bool
) -> Secret:
    """2^v, for lowest - 1/2 <= v <= highest. Only v's six lowest whole bits are read.

    Where the switch is off, it is zero, or if `mirrored` negative. Without fraction bits, it is exact.
    """
    engine, power = like.context.engine, replace(_power(lowest, highest + 0.5), mirrored=mirrored)
    v = v.plus(engine.constant(engine.ring.encode(_UNDER - lowest, fraction)))
    if fraction:
        values = engine.power(v, Cut(fraction - STEP, STEP + PERIOD_BITS), power, switch)[0]
        return _result(like, values, power, lowest, highest)
    power, most = replace(power, scale=-_UNDER, whole=True), 1 << highest - lowest
    values = engine.power(v, Cut(0, PERIOD_BITS), power, switch)[0]
    return real(like, values, -lowest, Bounds(-most * mirrored, most)).but(integer=True)
