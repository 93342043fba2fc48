"""Scaling to unit variance, for rows of any size and any magnitude.

The squares of a large row do not fit the word, and a small row needs all its bits. So the squares are summed twice:
exactly but modulo the ring, and from fewer bits. The coarse sum tells whether the exact one has wrapped.
"""

import math
from decimal import Decimal
from typing import NamedTuple

from mpc_runtime.engines.share import Share, concatenate
from mpc_runtime.errors import RangeError, ShapeError
from mpc_runtime.ops.precise import at_most, halved, real, room, rounded, scaled, stepped, times, with_fraction
from mpc_runtime.ops.roots import QUICK_RESOLUTION, Scientific, curve_times, mantissa_curve
from mpc_runtime.ops.shape import stack
from mpc_runtime.ring.bilinear import Elementwise
from mpc_runtime.tensor.fixed import Operand
from mpc_runtime.tensor.formats import Bounds, Format
from mpc_runtime.tensor.secret import Axes, Secret

_EXTRA_BITS = 4  # beyond the format, because a small row is magnified
_FEWEST_COARSE_BITS = 6  # in a typical element of the smallest row that the coarse sum serves


class Moments(NamedTuple):
    standardized: Secret
    mean: Secret | None
    inverse_deviation: Secret


def _scaled_inverse_root(m: Decimal, count: int) -> Decimal:
    return (Decimal(count) / 4 ** (count.bit_length() // 2) / m).sqrt()


def _deviations(x: Secret, axes: tuple[int, ...], count: int, centre: bool) -> tuple[Secret, Secret | None, int]:
    """x less its mean, the mean, and the extra fraction bits that they have."""
    extra = max(0, min(_EXTRA_BITS, room(x) - 12 - count.bit_length() - x.format.width))
    fine = Format(x.format.fraction + extra, x.format.width + extra)
    if x.is_raw and extra:
        x.verify()
    else:
        x = x.settle(fine) if x.fraction > fine.fraction and extra else x.settle(signed=not extra)
    x = at_most(with_fraction(x, fine.fraction).but(format=fine), room(x) - count.bit_length())
    if not centre:
        return halved(x, 0), None, extra
    places = count.bit_length() - 1
    rough = rounded(halved(halved(x, 0).sum(axes, keepdims=True), places), x.fraction)
    mean = rounded(scaled(rough, 2**places / count), x.fraction)
    return x - mean, mean, extra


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


def moments(x: Secret, axes: Axes, epsilon: float, centre: bool = True) -> Moments:
    axes = x.axes(axes)
    count = math.prod(x.shape[axis] for axis in axes)
    if not count:
        raise ShapeError(f"a tensor of shape {x.shape} has no variance over the axes {axes}")
    if not 0 <= epsilon < math.inf:
        raise RangeError(f"epsilon is {epsilon}; set it to a small positive number")
    d, mean, extra = _deviations(x, axes, count, centre)
    floor = max(round(math.ldexp(epsilon, 2 * d.fraction)), 4**extra)  # no variance is finer than the format
    sums, lacking = _sums_of_squares(d, axes, count, floor)
    parts = Scientific(sums, staged=False)
    lowest, highest = ((2 * count * floor).bit_length() - 1) // 2, parts.exponents[-1] + lacking
    exact, *coarse = (
        stepped(parts.reached[..., index, :], [(e + bits >= lowest - 1) << highest - e - bits for e in parts.exponents])
        for index, bits in enumerate((0, lacking)[: sums.shape[-1]])
    )
    mantissas = parts.mantissa()
    mantissa, power = mantissas[..., 0], exact
    if coarse:
        wrapped = parts.reached[..., 1, max(0, len(parts.exponents) - 1 - lacking)]
        changes = stack([mantissas[..., 1] - mantissa, (coarse[0] - exact).but(fraction=mantissa.fraction)], -1)
        assert isinstance(changes, Secret)
        chosen = times(wrapped[..., None], changes).share
        mantissa = real(mantissa, mantissa.share.plus(chosen[..., 0]), mantissa.fraction, mantissa.bounds)
        power = exact.derive(exact.share.plus(chosen[..., 1]), exact.bounds | coarse[0].bounds)
    power = power.but(fraction=highest - d.fraction - (2 * count).bit_length() // 2)
    inverse = curve_times(mantissa_curve(_scaled_inverse_root, 2 * count), mantissa, power, QUICK_RESOLUTION)
    largest = 2 * math.isqrt(count) + 2  # no element exceeds the root of the count
    inverse = rounded(inverse, room(x) - 2 - largest.bit_length() - d.fraction)
    bounds = Bounds(-largest, largest) << d.fraction + inverse.fraction
    return Moments(times(d, inverse, bounds), mean, inverse)


def standardize(x: Secret, axes: Axes, epsilon: float, centre: bool = True) -> Secret:
    """(x - mean) / sqrt(variance + epsilon); or without `centre`, x / sqrt(mean square + epsilon)."""
    return moments(x, axes, epsilon, centre).standardized
