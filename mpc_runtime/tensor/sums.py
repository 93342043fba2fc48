"""Sums, and products with public values. Each first makes room in the word, by settling only as far as it must."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.engines.share import Share
from mpc_runtime.engines.share import concatenate as concatenate_shares
from mpc_runtime.errors import ShapeError
from mpc_runtime.ring.bilinear import broadcast
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor import settling
from mpc_runtime.tensor.fixed import Fixed, Origin, common_origin, public_bounds
from mpc_runtime.tensor.formats import RESERVED_BITS, ZERO, Bounds, Format

T = TypeVar("T", bound=Fixed)


def _make_room(tensors: Sequence[Fixed], result: Callable[[], tuple[int, Bounds]], integer: bool) -> tuple[int, Bounds]:
    """Settle tensors, the most swollen first, until the result's fraction and bounds fit."""
    waiting = sorted(tensors, key=lambda x: (x.owes_truncation or x.fills_word, x.bounds.width - x.fraction))
    context, raw = tensors[0].context, [x for x in tensors if x.is_raw]
    while not context.fits(*(outcome := result()), integer):
        if raw:
            raw.pop().verify()  # needs no comparison, as settling it would
            continue
        # In the 32-bit ring, settling a product before it is added up would cost much of its precision.
        full = [x for x in tensors if x.fills_word]
        if full and all(x.owes_truncation for x in full) and not integer and context.likely_fits(outcome[0]):
            context.engine.guard.unproved += all(context.fits(x.fraction, x.bounds) for x in full)
            break
        if not waiting:
            raise settling.unprovable(context.format)
        waiting.pop().settle()
    return outcome


def _free_top_bits(x: Fixed) -> None:
    """Two products of loosely checked inputs are just too large to add. A check mends that, and rounds nothing."""
    bits, needed = x.context.engine.ring.bits, x.format.width + x.fraction - x.format.fraction
    if bits == 64 and needed <= bits - 4 and settling.guard_can_tell(bits, x.bounds, bits - 4):
        x.confine(settling.Settlement(0, bits - 4, True, x.fraction, x.bounds))


def _coarse_enough(x: T) -> T:
    """A term whose format is far finer than the sum's must settle further. A copy does, so x keeps its bits."""
    context, own = x.context, x.format
    excess = min(x.fraction, own.fraction) - context.format.fraction
    if x.integer or excess <= 0 or context.format.width + excess <= context.engine.ring.bits - RESERVED_BITS - 2:
        return x
    return x.but(format=Format(context.format.fraction, max(4, own.width - own.fraction + context.format.fraction)))


def _shifted(x: Fixed, fraction: int) -> Share:
    return x.share if x.fraction == fraction else x.share.times(x.context.engine.ring.encode(1, fraction - x.fraction))


def as_addend(x: T, values: ArrayLike) -> T:
    """Public values, as precise as x is."""
    array, usual = np.asarray(values), x.context.format.fraction
    if array.dtype.kind != "f":
        return x.from_public(x.context, array)
    roomy = public_bounds(array, x.fraction).width <= x.context.engine.ring.bits - 3
    return x.from_public(x.context, array, x.fraction if roomy and x.fraction >= usual - 1 else usual)


def add(a: T, b: T, subtract: bool = False, rough: bool = False) -> T:
    """If `rough`, the result is about to be rounded as coarsely as a term would be."""
    shape, integer = broadcast(a.shape, b.shape), a.integer and b.integer
    a, b = _coarse_enough(a), _coarse_enough(b)

    def result() -> tuple[int, Bounds]:
        fraction = max(a.fraction, b.fraction)
        return fraction, (a.bounds << fraction - a.fraction) + (
            (-b.bounds if subtract else b.bounds) << fraction - b.fraction
        )

    if a.owes_truncation and b.owes_truncation and not rough:
        for x in (a, b):
            if x.fills_word and not x.context.fits(*result()):
                _free_top_bits(x)
    fraction, bounds = _make_room((a, b), result, integer)
    first, second = (b, a) if b.fraction > a.fraction and not subtract else (a, b)
    share = _shifted(first, fraction).plus(second.share, fraction - second.fraction, subtract)
    origin = common_origin(a.broadcast_origin(shape), b.broadcast_origin(shape))
    return type(a)(a.context, share, fraction, bounds, origin, integer)


def _aligned(tensors: Sequence[T], integer: bool) -> tuple[list[Share], int, Bounds]:
    """Their shares at one fraction, that fraction, and bounds that hold for all of them."""
    tensors = list(map(_coarse_enough, tensors))

    def result() -> tuple[int, Bounds]:
        fraction = max(x.fraction for x in tensors)
        aligned = [x.bounds << fraction - x.fraction for x in tensors]
        return fraction, Bounds(min(bounds.low for bounds in aligned), max(bounds.high for bounds in aligned))

    fraction, bounds = _make_room(tensors, result, integer)
    return [_shifted(x, fraction) for x in tensors], fraction, bounds


def choose(bits: T, a: T, b: T) -> T:
    """a where `bits` holds 1, and b where it holds 0. Their difference is never cut, so it needs no range."""
    integer, shape = a.integer and b.integer, broadcast(bits.shape, broadcast(a.shape, b.shape))
    (first, second), fraction, bounds = _aligned((a, b), integer)
    share = second.plus(a.context.engine.select(bits.share, first.plus(second, subtract=True)))
    origin = common_origin(*(x.broadcast_origin(shape) for x in (bits, a, b)))
    return type(a)(a.context, share, fraction, bounds, origin, integer)


def concatenate(tensors: Sequence[T], axis: int) -> T:
    first, integer = tensors[0], all(x.integer for x in tensors)
    if len({(x.ndim, *x.shape[:axis], *x.shape[axis + 1 :]) for x in tensors}) > 1:
        raise ShapeError(f"the shapes {', '.join(str(x.shape) for x in tensors)} cannot be joined on axis {axis}")
    shares, fraction, bounds = _aligned(tensors, integer)
    share = concatenate_shares(shares, axis)
    origin = common_origin(*(x.origin_in(share.shape, axis != 0) for x in tensors))
    joined = type(first)(first.context, share, fraction, bounds, origin, integer)
    if origin is not Origin.ANY_ROW:
        return joined
    rows, *others = {x.row_axis for x in tensors if x.origin is not Origin.NONE}
    return joined if others or rows is None or rows == axis else joined.with_rows_on(rows)


def add_up(x: T, linear: Callable[[Words], Words], terms: int, first_axis_kept: bool) -> T:
    """Apply a NumPy function each of whose results is a sum of at most `terms` elements."""
    _, bounds = _make_room([x], lambda: (x.fraction, x.bounds * terms | ZERO), x.integer)
    share = x.share.map(linear)
    return x.derive(share, bounds, origin=x.origin_in(share.shape, first_axis_kept))


def scale(x: T, values: ArrayLike) -> T:
    """Multiply by public values. Whole numbers and powers of two cost no fraction bits."""
    array = np.asarray(values)
    shape, integer = broadcast(x.shape, array.shape), x.integer and array.dtype.kind != "f"
    extra = 0
    if array.dtype.kind == "f" and array.any():
        public_bounds(array, 0)
        # Move the point first, so that a sum of many terms is a mean again by the time that it has to settle.
        if (exponent := -math.frexp(abs(array).max())[1]) > 0:
            x, array = _times(x, np.array(1), exponent, False), np.ldexp(array, exponent)
        extra = _fraction_bits(array, x.context.weight_fraction)
    return _times(x, np.rint(np.ldexp(array, extra)) if extra else array, extra, integer).but(
        origin=x.broadcast_origin(shape)
    )


def _fraction_bits(array: Words, most: int) -> int:
    """The fewest that hold every value, but no more than `most`."""
    units = np.ldexp(np.abs(array, dtype=np.float64) % 1, most)
    if (units % 1).any():
        return most
    ones = int(np.bitwise_or.reduce(units.astype(np.int64), None)) | 1 << most
    return most + 1 - (ones & -ones).bit_length()


def _times(x: T, whole: Words, extra: int, integer: bool) -> T:
    factor = public_bounds(whole, 0)
    fraction, bounds = _make_room([x], lambda: (x.fraction + extra, x.bounds * factor), integer)
    unit = whole.ndim == 0 and whole == 1
    share = x.share if unit else x.share.times(x.context.engine.ring.encode(whole, 0))
    return type(x)(x.context, share, fraction, bounds, x.origin, integer)
