"""Scaling to unit variance, for rows of any size and any magnitude.

The squares of a large row do not fit the word, and a small row needs all its bits. So the squares are summed twice:
exactly but modulo the ring, and from fewer bits. The coarse sum tells whether the exact one has wrapped.
"""

import math
from decimal import Decimal
from typing import NamedTuple

from mpc_runtime.engines.share import Share, concatenate
from mpc_runtime.errors import RangeError, ShapeError
from mpc_runtime.ops.precise import at_most, halved, precision, real, room, rounded, stepped, times, with_fraction
from mpc_runtime.ops.roots import QUICK_RESOLUTION, Scientific, curve_times, mantissa_curve
from mpc_runtime.ops.rounding import reached
from mpc_runtime.ops.shape import stack
from mpc_runtime.ring.bilinear import Elementwise
from mpc_runtime.tensor.fixed import Operand
from mpc_runtime.tensor.formats import Bounds, Format
from mpc_runtime.tensor.secret import Axes, Secret

_EXTRA_BITS = 4  # beyond the format, because a small row is magnified
_FEWEST_COARSE_BITS = 6  # in a typical element of the smallest row that the coarse sum serves
_LEAST_DEVIATION = 8  # last places, in the 32-bit ring; under that, rounding is over 5% of a result


class Moments(NamedTuple):
    standardized: Secret
    mean: Secret | None
    inverse_deviation: Secret


def _scaled_inverse_root(m: Decimal, count: int) -> Decimal:
    return (Decimal(count) / 4 ** (count.bit_length() // 2) / m).sqrt()


def _mean(x: Secret, axes: tuple[int, ...], count: int) -> tuple[Secret, int]:
    """The mean, and how many of its last bits are noise. That of equal values is exact, or a norm would magnify it."""
    engine, places = x.context.engine, count.bit_length() - 1
    total = x.sum(axes, keepdims=True)
    if total.share.spread:  # a cut could then move a number that has no bits to lose
        total = real(total, engine.refreshed(total.share), total.fraction, total.bounds)
    if count == 1 << places:
        return rounded(halved(total, places), x.fraction), 0
    # 1 / count is not exact, so it multiplies only the distances from the first element.
    first = x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    pivot = engine.refreshed(first.share) if first.share.spread else first.share
    distances = total.share.plus(pivot.times(engine.ring.encode(count, 0)), subtract=True)
    span, bits = x.bounds + -x.bounds, precision(x)
    lost = max(0, span.width + bits - room(x) - 1)
    rough = rounded(real(total, distances, x.fraction + places, span * count), x.fraction - lost)
    factor = round(2 ** (places + bits) / count)
    product = rough.share.times(engine.ring.encode(factor, 0))
    offset = rounded(real(total, product, rough.fraction + bits, rough.bounds * factor), x.fraction)
    error = (span.magnitude >> bits) + (3 << lost)
    return real(total, pivot.plus(offset.share), x.fraction, x.bounds + Bounds(-error, error)), lost


def _deviations(x: Secret, axes: tuple[int, ...], count: int, centre: bool) -> tuple[Secret, Secret | None, int, int]:
    """x less its mean, the mean, the extra fraction bits that they have, and how many of their last bits are noise."""
    extra = max(0, min(_EXTRA_BITS, room(x) - 12 - count.bit_length() - x.format.width))
    fine = Format(x.format.fraction + extra, x.format.width + extra)
    if x.is_raw and extra:
        x.verify()
    else:
        x = x.settle(fine) if x.fraction > fine.fraction and extra else x.settle(signed=not extra)
    noisy = extra + (x.fraction < fine.fraction)  # a truncation may give up the last place
    x = at_most(with_fraction(x, fine.fraction).but(format=fine), room(x) - count.bit_length())
    if not centre:
        return halved(x, 0), None, extra, noisy
    mean, lost = _mean(halved(x, 0), axes, count)
    return x - mean, mean, extra, max(noisy, lost)


def _forbid_faint(exact: Secret, wrapped: Secret | None, flat: int, clear: int) -> None:
    """Fail the rows whose sum of squares is over `flat` and under `clear`: rounding would decide their results."""
    bits = reached(exact, [flat + 1, min(clear, exact.bounds.high)])
    faint = bits[..., 0] - bits[..., 1]
    (faint if wrapped is None else faint * (1 - wrapped)).forbid()


def _sums_of_squares(d: Secret, axes: tuple[int, ...], count: int, floor: int) -> tuple[Secret, int]:
    """Twice the sums, with `floor` added to each square, along a new last axis: the exact one, and if that could wrap,
    the coarse one, which lacks twice so many bits as the number returned.
    """
    engine, most = d.context.engine, room(d) - 2
    largest = (d.bounds.magnitude + 2) ** 2 + floor
    lacking = max(0, ((4 * count * largest).bit_length() - most + 1) // 2)
    # Where too few bits would be left to square, the squares are rounded instead.
    late = (most - count.bit_length()) // 2 - lacking < _FEWEST_COARSE_BITS
    early = max(0, ((4 * largest).bit_length() - most + 1) // 2) if late else lacking
    versions = [d, rounded(d, d.fraction - early)] if early else [d]
    operands = engine.operands(*(each.share for each in versions))
    d.operand = Operand(operands[0], d.fraction, d.bounds)
    squares = [engine.product(Elementwise(), words, words) for words in operands]
    if lacking > early:
        coarse = real(d, squares[-1], 0, Bounds(0, 4 * largest >> 2 * early))
        squares = [squares[0], rounded(coarse, 2 * (early - lacking)).share]

    def total(share: Share, bits: int) -> Share:
        added = engine.constant(engine.ring.encode([2 * count * floor >> 2 * bits & (1 << room(d)) - 1], 0))
        return share.map(lambda words: words.sum(axes, words.dtype, keepdims=True)[..., None]).plus(added)

    sums = concatenate([total(share, bits) for share, bits in zip(squares, (0, lacking), strict=False)], d.ndim)
    origin = d.origin_in(sums.shape, 0 not in axes)
    return Secret(d.context, sums, 0, Bounds(-(1 << most), (1 << most) - 1), origin), lacking


def moments(x: Secret, axes: Axes, epsilon: float, centre: bool = True, strict: bool = True) -> Moments:
    """If `strict`, the 32-bit ring fails a row that varies too little for its format, unless epsilon hides that."""
    axes = x.axes(axes)
    count = math.prod(x.shape[axis] for axis in axes)
    if not count:
        raise ShapeError(f"a tensor of shape {x.shape} has no variance over the axes {axes}")
    if not 0 <= epsilon < math.inf:
        raise RangeError(f"epsilon is {epsilon}; set it to a small positive number")
    d, mean, extra, noisy = _deviations(x, axes, count, centre)
    floor = max(round(math.ldexp(epsilon, 2 * d.fraction)), 4**extra)  # no variance is finer than the format
    sums, lacking = _sums_of_squares(d, axes, count, floor)
    parts = Scientific(sums, staged=False)
    lowest, highest = ((2 * count * floor).bit_length() - 1) // 2, parts.exponents[-1] + lacking
    exact, *coarse = (
        stepped(parts.reached[..., index, :], [(e + bits >= lowest - 1) << highest - e - bits for e in parts.exponents])
        for index, bits in enumerate((0, lacking)[: sums.shape[-1]])
    )
    mantissas = parts.mantissa()
    mantissa, power, wrapped = mantissas[..., 0], exact, None
    if coarse:
        wrapped = parts.reached[..., 1, max(0, len(parts.exponents) - 1 - lacking)]
        changes = stack([mantissas[..., 1] - mantissa, (coarse[0] - exact).but(fraction=mantissa.fraction)], -1)
        assert isinstance(changes, Secret)
        chosen = times(wrapped[..., None], changes).share
        mantissa = real(mantissa, mantissa.share.plus(chosen[..., 0]), mantissa.fraction, mantissa.bounds)
        power = exact.derive(exact.share.plus(chosen[..., 1]), exact.bounds | coarse[0].bounds)
    least_variance = (_LEAST_DEVIATION << noisy) ** 2
    if strict and x.context.engine.ring.bits == 32 and floor < least_variance:
        _forbid_faint(sums[..., 0], wrapped, 2 * count * floor, 2 * count * least_variance)
    power = power.but(fraction=highest - d.fraction - (2 * count).bit_length() // 2)
    inverse = curve_times(mantissa_curve(_scaled_inverse_root, 2 * count), mantissa, power, QUICK_RESOLUTION)
    largest = 2 * math.isqrt(count) + 2  # no element exceeds the root of the count
    inverse = rounded(inverse, room(x) - 2 - largest.bit_length() - d.fraction)
    bounds = Bounds(-largest, largest) << d.fraction + inverse.fraction
    return Moments(times(d, inverse, bounds), mean, inverse)


def standardize(x: Secret, axes: Axes, epsilon: float, centre: bool = True) -> Secret:
    """(x - mean) / sqrt(variance + epsilon); or without `centre`, x / sqrt(mean square + epsilon)."""
    return moments(x, axes, epsilon, centre).standardized
