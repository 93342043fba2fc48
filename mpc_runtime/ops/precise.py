"""Steps inside a function, which choose their own precision and prove their own bounds rather than follow a format."""

import math
from collections.abc import Sequence

import numpy as np

from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.share import Share
from mpc_runtime.ring.bilinear import Bilinear, Elementwise
from mpc_runtime.tensor import products
from mpc_runtime.tensor.formats import Bounds, Format
from mpc_runtime.tensor.secret import Secret


def room(x: Secret) -> int:
    """The widest number that any cut can still take."""
    return x.context.engine.ring.bits - 3


def precision(x: Secret) -> int:
    """Significant bits of an approximation: 22 in the 64-bit ring, and 11 in the 32-bit one."""
    return x.context.engine.ring.bits * 11 // 32


def whole_bits(chosen: Format) -> int:
    """Those before the point, with the sign."""
    return chosen.width - chosen.fraction


def real(like: Secret, share: Share, fraction: int, bounds: Bounds) -> Secret:
    return Secret(like.context, share, fraction, bounds, like.origin)


def halved(x: Secret, times: int) -> Secret:
    """x / 2^times, by moving the point."""
    return real(x, x.share, x.fraction + times, x.bounds)


def with_fraction(x: Secret, fraction: int) -> Secret:
    """With at least so many fraction bits."""
    if fraction <= x.fraction:
        return x
    shift = fraction - x.fraction
    return real(x, x.share.times(x.context.engine.ring.encode(1, shift)), fraction, x.bounds << shift)


def rounded(x: Secret, fraction: int) -> Secret:
    """With at most so many fraction bits. The bounds must leave `room`."""
    if fraction >= x.fraction:
        return x
    shift = min(x.fraction - fraction, room(x) - 1)
    bounds = x.bounds.rounded(shift)
    return real(x, x.context.engine.truncate(x.share, Cut(shift, bounds.width + 1)), x.fraction - shift, bounds)


def at_most(x: Secret, width: int) -> Secret:
    """In `width` bits. It gives up what lies outside x's format first, then its last places."""
    if x.bounds.width > width and x.fraction + whole_bits(x.format) + 3 <= width:
        x.verify()
    if x.bounds.width > width:
        x.settle()
    while x.bounds.width > width:
        x = rounded(x, x.fraction - (x.bounds.width - width)).but(format=x.format)
    return x


def offset(x: Secret, value: float) -> Secret:
    """x + value, to x's last place."""
    x = at_most(x, room(x) - 1)
    x = rounded(x, room(x) - 2 - math.frexp(value)[1]) if value else x
    units, engine = round(math.ldexp(value, x.fraction)), x.context.engine
    share = x.share.plus(engine.constant(np.asarray(engine.ring.word(units))))
    return real(x, share, x.fraction, x.bounds + Bounds(units, units))


def times(a: Secret, b: Secret, proved: Bounds | None = None, bilinear: Bilinear | None = None) -> Secret:
    """The product of two tensors as they are."""
    return products.proved_product(bilinear or Elementwise(), a, b, proved or a.bounds * b.bounds)


def stepped(reached: Secret, values: Sequence[int]) -> Secret:
    """From the bits that `rounding.reached` gives: the value that belongs to the last threshold reached, else 0."""
    ring = reached.context.engine.ring
    changes = np.array([ring.word(new - old) for old, new in zip([0, *values], values, strict=False)], ring.dtype)
    share = reached.share.map(lambda bits: bits @ changes)
    return Secret(reached.context, share, 0, Bounds(min(0, *values), max(0, *values)), reached.origin, integer=True)


def magnitude(x: Secret) -> tuple[Secret, Secret, Secret]:
    """The ReLU, |x|, and 1 where x is not negative."""
    positive, value, sign = x.split_sign()
    share = positive.share.plus(positive.share).plus(value.share, subtract=True)
    return positive, real(x, share, value.fraction, Bounds(0, value.bounds.magnitude)), sign


def parts_by_sign(x: Secret, coarse: int | None = None) -> tuple[Secret, Secret]:
    """max(x, 0), and the rest of x.

    Where the word allows, the rest keeps all of x's bits, and so may pass zero by the rounding of the first. That then
    needs only `coarse` fraction bits.
    """
    fraction = x.format.fraction if coarse is None else min(coarse, x.format.fraction)
    rough = x.but(format=Format(fraction, fraction + whole_bits(x.format)))
    plan = rough.plan_cut(rough.format, signed=True)
    bounds = Bounds(min(0, plan.bounds.low), 0) + Bounds(-2, 2) * bool(plan.shift) << plan.shift
    if x.bounds.low < 0 and bounds.width + 4 <= room(x):
        positive = rough.relu()
        return positive, real(x, x.share.plus(positive.share, plan.shift, subtract=True), x.fraction, bounds)
    positive, value, _ = x.split_sign()
    rest = value.share.plus(positive.share, subtract=True)
    return positive, real(x, rest, value.fraction, Bounds(min(0, value.bounds.low), 0))
