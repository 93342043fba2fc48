"""Sums and products. Each first makes room in the word, by settling operands only as far as it must."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.engines.base import Bound, Engine, Side
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.share import concatenate as concatenate_shares
from mpc_runtime.errors import ShapeError
from mpc_runtime.ring.bilinear import Bilinear, Elementwise, MatrixProduct, broadcast
from mpc_runtime.ring.words import Shape, Words
from mpc_runtime.tensor import settling
from mpc_runtime.tensor.fixed import Fixed, Operand, Origin, common_origin, public_bounds
from mpc_runtime.tensor.formats import RESERVED_BITS, ZERO, Bounds, Format

T = TypeVar("T", bound=Fixed)
# An input of this size enters a product as a hidden value does, without its last place. That spares a comparison.
_LARGE_INPUT = 1 << 16
# The largest input may round up out of its range, and then fails with probability 2^-width. A narrow one gets more.
_LEAST_TIGHT_WIDTH = 26


def _fits(x: Fixed, fraction: int, bounds: Bounds, integer: bool) -> bool:
    context = x.context
    return settling.fits(
        context.engine.ring.bits, fraction, bounds, context.integer_format if integer else context.format
    )


def _likely_fits(x: Fixed, fraction: int, integer: bool) -> bool:
    return not integer and settling.likely_fits(x.context.engine.ring.bits, fraction, x.context.format)


def _make_room(tensors: Sequence[Fixed], result: Callable[[], tuple[int, Bounds]], integer: bool) -> tuple[int, Bounds]:
    """Settle tensors, the most swollen first, until the result's fraction and bounds fit."""
    waiting = sorted(tensors, key=lambda x: (x.owes_truncation or x.fills_word, x.bounds.width - x.fraction))
    raw = [x for x in tensors if x.is_raw]
    while not _fits(tensors[0], *(outcome := result()), integer):
        if raw:
            raw.pop().verify()  # needs no comparison, as settling it would
            continue
        # In the 32-bit ring, settling a product before it is added up would cost much of its precision.
        full = [x for x in tensors if x.fills_word]
        if full and all(x.owes_truncation for x in full) and _likely_fits(tensors[0], outcome[0], integer):
            tensors[0].context.engine.guard.unproved += all(_fits(x, x.fraction, x.bounds, False) for x in full)
            break
        if not waiting:
            raise settling.unprovable(tensors[0].context.format)
        waiting.pop().settle()
    return outcome


def _coarse_enough(x: T) -> T:
    """A term whose format is far finer than the sum's must settle further. A copy does, so x keeps its bits."""
    context, own = x.context, x.format
    excess = min(x.fraction, own.fraction) - context.format.fraction
    if x.integer or excess <= 0 or context.format.width + excess <= context.engine.ring.bits - RESERVED_BITS - 2:
        return x
    return x.but(format=Format(context.format.fraction, max(4, own.width - own.fraction + context.format.fraction)))


def _broadcast_origin(x: Fixed, shape: Shape) -> Origin:
    return x.origin if x.shape == shape else x.origin_in(shape, x.ndim == len(shape))


def _shifted(x: Fixed, fraction: int) -> Share:
    return x.share if x.fraction == fraction else x.share.times(x.context.engine.ring.encode(1, fraction - x.fraction))


def as_addend(x: T, values: ArrayLike) -> T:
    """Public values, as precise as x is."""
    array, usual = np.asarray(values), x.context.format.fraction
    if array.dtype.kind != "f":
        return x.from_public(x.context, array)
    roomy = public_bounds(array, x.fraction).width <= x.context.engine.ring.bits - 3
    return x.from_public(x.context, array, x.fraction if roomy and x.fraction >= usual - 1 else usual)


def add(a: T, b: T, subtract: bool = False) -> T:
    shape, integer = broadcast(a.shape, b.shape), a.integer and b.integer
    a, b = _coarse_enough(a), _coarse_enough(b)

    def result() -> tuple[int, Bounds]:
        fraction = max(a.fraction, b.fraction)
        return fraction, (a.bounds << fraction - a.fraction) + (
            (-b.bounds if subtract else b.bounds) << fraction - b.fraction
        )

    fraction, bounds = _make_room((a, b), result, integer)
    first, second = (b, a) if b.fraction > a.fraction and not subtract else (a, b)
    share = _shifted(first, fraction).plus(second.share, fraction - second.fraction, subtract)
    origin = common_origin(_broadcast_origin(a, shape), _broadcast_origin(b, shape))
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
    origin = common_origin(*(_broadcast_origin(x, shape) for x in (bits, a, b)))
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
        bits = range(x.context.weight_fraction)
        extra = next((bit for bit in bits if not (np.ldexp(array, bit) % 1).any()), len(bits))
    return _times(x, np.rint(np.ldexp(array, extra)) if extra else array, extra, integer).but(
        origin=_broadcast_origin(x, shape)
    )


def _times(x: T, whole: Words, extra: int, integer: bool) -> T:
    factor = public_bounds(whole, 0)
    fraction, bounds = _make_room([x], lambda: (x.fraction + extra, x.bounds * factor), integer)
    unit = whole.ndim == 0 and whole == 1
    share = x.share if unit else x.share.times(x.context.engine.ring.encode(whole, 0))
    return type(x)(x.context, share, fraction, bounds, x.origin, integer)


def product(bilinear: Bilinear, a: T, b: T) -> T:
    """Any bilinear map of two secrets. Where their ranges allow the word to wrap, it narrows and checks them."""
    bilinear.shape(a.shape, b.shape)  # refuses operands that do not fit
    terms = bilinear.terms(a.shape, b.shape)
    engine, integer = a.context.engine, a.integer and b.integer
    tensors = [a] if a is b else [a, b]
    free = [x for x in tensors if not (x.operand and x.operand.gain)]
    # An integer adds no fraction bits, so its exact product owes no truncation.
    exact = (a.integer or b.integer) and len(free) == len(tensors)
    targets: dict[int, Format] = {id(x): x.format for x in free if x.owes_truncation and not exact}

    def scale_of(x: T) -> tuple[int, Bounds]:
        if x not in free:
            assert x.operand is not None
            return x.operand.fraction, x.operand.bounds
        forecast = x.forecast(targets[id(x)]) if id(x) in targets else None
        return (forecast[0].fraction, forecast[0].bounds) if forecast else (x.fraction, x.bounds)

    def result() -> tuple[int, Bounds]:
        (left_fraction, left), (right_fraction, right) = scale_of(a), scale_of(b)
        bounds = left * right * terms
        for weight, other in ((a.operand, right), (b.operand, left)):
            if weight and weight.gain and terms <= weight.terms:
                bounds = min(bounds, Bounds(-weight.gain, weight.gain) * other, key=lambda bounds: bounds.magnitude)
        return left_fraction + right_fraction + (not exact), bounds * (1 if exact else 2)

    def spare_bits(x: T) -> tuple[bool, int]:
        fraction, bounds = scale_of(x)
        return (id(x) not in targets, bounds.width) if a.context.calibrated else (False, bounds.width - fraction)

    while not _fits(a, *(outcome := result()), integer):
        if engine.ring.bits == 32 and not integer:
            if len(targets) < len(free):
                targets = {id(x): x.format for x in free}
                continue
            if _likely_fits(a, outcome[0], integer):
                engine.guard.unproved += 1
                break
        widest = max(free, key=spare_bits, default=None)
        if widest is None or targets.get(id(widest), widest.format).width <= 4:
            raise settling.unprovable(a.context.format)
        target = targets.get(id(widest))
        coarser = a.context.calibrated and not widest.integer
        targets[id(widest)] = Format(target.fraction - coarser, target.width - 1) if target else widest.format
    settled = {id(x): x for x in tensors}
    for x in free:
        if (target := targets.get(id(x))) and x.is_raw and x.size >= _LARGE_INPUT and not (exact or x.integer):
            targets[id(x)] = Format(target.fraction - 1, target.width - (target.width >= _LEAST_TIGHT_WIDTH))
            if _fits(a, *result(), integer):
                outcome, settled[id(x)] = result(), x.but()  # a copy, so that x keeps its last place for comparisons
            else:
                targets[id(x)] = target
    Fixed.settle_all([(settled[id(x)], targets[id(x)]) for x in free if id(x) in targets])
    if copies := [settled[id(x)] for x in free if settled[id(x)] is not x]:
        _enter(list(settled.values()))
        for copy in copies:
            copy.forget_share()
    return _product(bilinear, settled[id(a)], settled[id(b)], exact, *outcome)


def proved_product(bilinear: Bilinear, a: T, b: T, bounds: Bounds) -> T:
    """Of two tensors as they are held, a weight as its operand. The caller has proved the product's bounds."""
    weights = [x.operand for x in (a, b) if x.operand and x.operand.gain]
    exact = (a.integer or b.integer) and not weights
    fraction = a.fraction + b.fraction - len(weights) + (not exact)
    return _product(bilinear, a, b, exact, fraction, bounds * (1 if exact else 2))


def _product(bilinear: Bilinear, a: T, b: T, exact: bool, fraction: int, bounds: Bounds) -> T:
    engine, tensors = a.context.engine, [a] if a is b else [a, b]
    if exact and isinstance(bilinear, Elementwise) and (_is_bit(a) or _is_bit(b)):
        share = engine.select(a.share, b.share) if _is_bit(a) else engine.select(b.share, a.share)
    elif exact:
        share = engine.exact_product(bilinear, a.share, b.share)
    else:
        _enter(tensors)
        assert a.operand is not None and b.operand is not None
        share = _multiply(engine, bilinear, a.operand, b.operand, bilinear.terms(a.shape, b.shape))
    origin = _product_origin(bilinear, a, b, share.shape)
    return type(a)(a.context, share, fraction, bounds, origin, a.integer and b.integer)


def _enter(tensors: Sequence[Fixed]) -> None:
    """Give each its operand, in one round."""
    entering = [x for x in tensors if x.operand is None]
    for x, words in zip(entering, tensors[0].context.engine.operands(*(x.share for x in entering)), strict=True):
        x.operand = Operand(words, x.fraction, x.bounds)


def _is_bit(x: Fixed) -> bool:
    return x.bounds.low >= 0 and x.bounds.high <= 1


def _multiply(engine: Engine, bilinear: Bilinear, a: Operand, b: Operand, terms: int) -> Share:
    side: Side = "right" if b.gain else "left"
    weight = b if b.gain else a
    if not weight.gain:
        return engine.product(bilinear, a.words, b.words)
    norm = weight.gain if terms <= weight.terms else weight.bounds.magnitude * terms
    return engine.weighted(bilinear, a.words, b.words, Bound(side, norm))


def _product_origin(bilinear: Bilinear, a: Fixed, b: Fixed, shape: Shape) -> Origin:
    if isinstance(bilinear, Elementwise):
        return common_origin(_broadcast_origin(a, shape), _broadcast_origin(b, shape))
    batched = isinstance(bilinear, MatrixProduct) and b.ndim == len(shape) > 2
    return common_origin(a.origin_in(shape, a.ndim == len(shape)), b.origin_in(shape, batched))
