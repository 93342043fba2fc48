"""Bilinear maps of two secrets."""

from collections.abc import Sequence
from typing import TypeVar

from mpc_runtime.engines.base import Bound, Engine, Side
from mpc_runtime.engines.share import Share
from mpc_runtime.ring.bilinear import Bilinear, Elementwise, MatrixProduct
from mpc_runtime.ring.words import Shape
from mpc_runtime.tensor.factors import Factors
from mpc_runtime.tensor.fixed import Fixed, Operand, Origin, common_origin
from mpc_runtime.tensor.formats import Bounds

T = TypeVar("T", bound=Fixed)
_LARGEST_KEPT = 1 << 23  # elements of an input whose operand is kept for a next product, at twice the memory


def product(bilinear: Bilinear, a: T, b: T) -> T:
    """Where their ranges allow the word to wrap, it narrows and checks them."""
    bilinear.shape(a.shape, b.shape)  # refuses operands that do not fit
    factors = Factors(a, b, bilinear.terms(a.shape, b.shape))
    huge_inputs = [x for x in (a, b) if x.is_raw and x.size > _LARGEST_KEPT]
    result = _product(bilinear, a, b, factors.exact, *factors.prepare())
    for x in huge_inputs:
        x.operand = None
    return result


def proved_product(bilinear: Bilinear, a: T, b: T, bounds: Bounds) -> T:
    """Of two tensors as they are held, a weight as its operand. The caller has proved the product's bounds."""
    weights = a.is_weight + b.is_weight
    exact = (a.integer or b.integer) and not weights
    fraction = a.fraction + b.fraction - weights + (not exact)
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
        return common_origin(a.broadcast_origin(shape), b.broadcast_origin(shape))
    batched = isinstance(bilinear, MatrixProduct) and b.ndim == len(shape) > 2
    return common_origin(a.origin_in(shape, a.ndim == len(shape)), b.origin_in(shape, batched))
