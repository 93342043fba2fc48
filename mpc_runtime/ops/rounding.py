"""Exact rounding to whole numbers, and casts between reals and integers."""

import numpy as np

from mpc_runtime.engines.base import Cut
from mpc_runtime.ops.comparison import comparable
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.fixed import public_bounds
from mpc_runtime.tensor.formats import BIT, Bounds, Format
from mpc_runtime.tensor.secret import Secret, Value

_SPARE_PLACES = 3


def units(x: Secret) -> Secret:
    """The integer that stands for x: so many units of its last place."""
    return Secret(x.context, x.verify().share, 0, x.bounds, x.origin, integer=True)


def from_units(count: Secret, like: Secret) -> Secret:
    return like.derive(count.share, count.bounds, origin=count.origin)


def slack(x: Secret) -> int:
    """Half of the format's last place, in x's own units.

    A product carries the error of its factors in bits that the format does not have. Whatever jumps at a threshold
    takes values this close to it as equal to it, so that 6 times a third floors to 2.
    """
    return 1 << x.fraction - x.format.fraction - 1 if x.owes_truncation else 0


def reached(x: Secret, thresholds: Words | list[int]) -> Secret:
    """Along a new last axis, 1 for each whole threshold that x reaches."""
    engine, marks = x.context.engine, np.asarray(thresholds)
    bounds = x.verify().bounds + -public_bounds(marks, 0)
    if x.fraction or not marks.size or bounds.width > engine.ring.bits - 3:  # a difference has to make room
        return (x[..., None] - marks).non_negative()
    bits = engine.reached(x.share, Cut(0, bounds.width), engine.ring.encode(marks, 0))
    return Secret(x.context, bits, 0, BIT, x[..., None].origin, integer=True)


def floor_shift(x: Secret, bits: int) -> Secret:
    """x >> bits, for an integer."""
    if bits <= 0:
        return x * (1 << -bits)
    if x.verify().bounds.width <= bits + 1:
        return x.non_negative() - 1
    bounds = x.bounds.rounded(bits)
    rough = x.derive(x.context.engine.truncate(x.share, Cut(bits, bounds.width + 1)), bounds)
    rest = x.derive(x.share.plus(rough.share, bits, subtract=True), Bounds(-3, 3) << bits - 1)
    exact = rough - 2 + reached(rest, [-1 << bits, 0, 1 << bits]).sum(-1)
    return exact.but(bounds=Bounds(x.bounds.low >> bits, x.bounds.high >> bits))


def split_bits(x: Secret, bits: int) -> tuple[Secret, Secret]:
    """An integer's signed high part, and its low bits."""
    high = floor_shift(x, bits)
    return high, x.derive(x.share.plus(high.share, bits, subtract=True), Bounds(0, (1 << bits) - 1))


def roomy(x: Secret) -> Secret:
    """Held so that a few whole units can be added to it, and without rounding if that can be."""
    bits = x.context.engine.ring.bits
    room = bits - 5
    provable = x.format.width + x.fraction - x.format.fraction + 4  # the width that the guard would vouch for
    if provable <= room < x.bounds.width and not (x.integer or x.fills_word):
        x.bounds = Bounds.of_width(bits - 1)  # so the guard narrows it, where a cut would round
    finer = Format(x.format.fraction + _SPARE_PLACES, x.format.width + _SPARE_PLACES)
    if x.fraction > finer.fraction and provable > room >= finer.width + 2:
        x.settle(finer)  # so that random rounding stays well under the last place
    return x.settle() if max(x.verify().bounds.width, x.fraction + 3) > room else x


def floor(x: Secret) -> Secret:
    """An integer, as are the results of the other roundings."""
    return floor_shift(units(roomy(x)) + slack(x), x.fraction)


def ceil(x: Secret) -> Secret:
    return -floor(-x)


def trunc(x: Secret) -> Secret:
    if roomy(x).fraction <= 0 or x.bounds.low >= 0:
        return floor(x)
    count = units(x)
    return floor_shift(count + slack(x) + (count < 0) * ((1 << x.fraction) - 1 - 2 * slack(x)), x.fraction)


def round_even(x: Secret) -> Secret:
    """To the nearest whole number, and from a half to the even one."""
    if roomy(x).fraction <= 0:
        return floor(x)
    pairs, rest = split_bits(units(x), x.fraction + 1)
    half = 1 << x.fraction - 1
    return pairs * 2 + reached(rest, [half + slack(x) + 1, 3 * half - slack(x)]).sum(-1)


def round_to_format(x: Secret) -> Secret:
    """As `settle` does, but to the nearest value rather than at random."""
    if not roomy(x).owes_truncation:
        return x
    count = floor_shift(units(x) + slack(x), x.fraction - x.format.fraction)
    return x.derive(count.share, count.bounds, x.format.fraction).but(format=x.format)


def as_real(x: Secret) -> Secret:
    return x.but(integer=False, format=x.context.format) if x.integer else x


def wrap(x: Secret, dtype: np.dtype[np.integer]) -> Secret:
    """An integer as a machine type holds it. The ring has no room for a negative uint64, which fails its row."""
    limits = np.iinfo(dtype)
    if limits.bits == 64:
        if x.bounds.low < limits.min == 0:
            (x < 0).forbid()
        return x
    if limits.min <= comparable(x).bounds.low and x.bounds.high <= limits.max:
        return x
    return split_bits(x.verify() - limits.min, limits.bits)[1] + limits.min


def is_integer(x: Value) -> bool:
    return x.integer if isinstance(x, Secret) else x.dtype.kind in "biu"
