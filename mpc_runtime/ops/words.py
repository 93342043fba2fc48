"""Comparison and division of integers that fill the word, where a difference may wrap."""

import numpy as np

from mpc_runtime.errors import ShapeError
from mpc_runtime.tensor.formats import BIT, Bounds
from mpc_runtime.tensor.wrapping import Wrapping, join

_THRESHOLDS = 4  # comparing with so many multiples of a divisor costs less than another fold


def _may_wrap(a: Wrapping, b: Wrapping) -> bool:
    return (a.bounds + -b.bounds).width > a.engine.ring.bits


def _at_least(a: Wrapping, b: Wrapping, signs: tuple[Wrapping, Wrapping] | None = None) -> Wrapping:
    """A difference can wrap only where the signs differ, and there they decide. `signs` are 1 where not negative."""
    ahead = (a - b).non_negative()
    if not _may_wrap(a, b):
        return ahead
    first, second = signs or (a.non_negative(), b.non_negative())
    # The majority of first, ahead and not second: the first and the last agree just where the signs differ.
    last = (1 - second).within(BIT)
    both = first.masked(last)
    return (both + ahead.masked((first + last - both * 2).within(BIT))).within(BIT)


def _choose(bits: Wrapping, a: Wrapping, b: Wrapping) -> Wrapping:
    return (b + (a - b).masked(bits)).within(a.bounds | b.bounds)


def _part(x: Wrapping, part: slice) -> Wrapping:
    return x.map(lambda words: words[part])


def largest(x: Wrapping, axis: int, position: bool = False) -> Wrapping:
    """The maximum along an axis, which goes; or the position of the first maximum."""
    count = x.share.shape[axis]
    if not count:
        raise ShapeError(f"axis {axis} of a tensor of shape {x.share.shape} is empty, so it has no maximum")
    x = x.map(lambda words: np.moveaxis(words, axis, 0))
    # What each contestant carries along.
    carried = {"value": x}
    if count > 1 and _may_wrap(x, x):
        carried["sign"] = x.non_negative()
    if position:
        places = np.arange(count, dtype=x.engine.ring.dtype).reshape(-1, *[1] * (len(x.share.shape) - 1))
        carried["place"] = x.holding(x.engine.constant(np.broadcast_to(places, x.share.shape)), Bounds(0, count - 1))
    while count > 1:
        even = count // 2 * 2
        left, right, odd = (
            {name: _part(each, part) for name, each in carried.items()}
            for part in (slice(0, even, 2), slice(1, even, 2), slice(even, None))
        )
        if len(carried) == 1:
            winners = {"value": (right["value"] + (left["value"] - right["value"]).relu()).within(x.bounds)}
        else:
            signs = (left["sign"], right["sign"]) if "sign" in carried else None
            stays = _at_least(left["value"], right["value"], signs)
            needed = carried if count > 2 else ["place" if position else "value"]
            winners = {name: _choose(stays, left[name], right[name]) for name in needed}
        carried = {name: join([each, odd[name]], 0) for name, each in winners.items()}
        count -= even // 2
    return carried["place" if position else "value"].map(lambda words: words[0, ...])


def floor_divide(x: Wrapping, divisor: int) -> Wrapping:
    """By a positive public number.

    With x = high * 2^s + low and 2^s = q * divisor + r, the quotient is high * q plus that of high * r + low, which
    has about half as many bits to spare. Such folds go on until a product with the inverse has room in the word.
    """
    bits, bounds = x.engine.ring.bits, Bounds(x.bounds.low // divisor, x.bounds.high // divisor)
    if not divisor & divisor - 1:
        return x.split(min(divisor.bit_length(), bits) - 1)[0]
    quotient = x * 0
    while (multiples := range(x.bounds.low // divisor + 1, x.bounds.high // divisor + 1))[_THRESHOLDS:]:
        raised = x - (multiples[0] - 1) * divisor
        shift = (raised.bounds.high * divisor).bit_length()
        inverse = -(-(1 << shift) // divisor)
        if raised.bounds.low >= 0 and (raised.bounds * inverse).width <= bits:
            return (quotient + (raised * inverse).split(shift)[0] + (multiples[0] - 1)).within(bounds)
        folded, shift = min((_folded(x.bounds, divisor, s).magnitude, s) for s in range(1, x.bounds.width - 1))
        if 4 * folded > 3 * x.bounds.magnitude:
            break
        (high, low), (whole, rest) = x.split(shift), _nearest(1 << shift, divisor)
        quotient, x = quotient + high * whole, high * rest + low
    if multiples:
        reached = join([(_at_least(x, x.lift(j * divisor))).map(lambda words: words[None]) for j in multiples], 0)
        quotient = quotient + reached.map(lambda words: words.sum(0, words.dtype), len(multiples))
    return (quotient + x.bounds.low // divisor).within(bounds)


def _nearest(number: int, divisor: int) -> tuple[int, int]:
    whole = (number + divisor // 2) // divisor
    return whole, number - whole * divisor


def _folded(bounds: Bounds, divisor: int, shift: int) -> Bounds:
    high = Bounds(bounds.low >> shift, bounds.high >> shift)
    return high * _nearest(1 << shift, divisor)[1] + Bounds(0, (1 << shift) - 1)


def divide(x: Wrapping, divisor: int) -> Wrapping:
    """By a public number other than zero, rounding toward zero."""
    size = abs(divisor)
    if size > 1 and x.bounds.low < 0:
        raised = Bounds(x.bounds.low, max(x.bounds.high, size - 2))
        x = (x + (1 - x.non_negative()) * (size - 1)).within(raised)
    return floor_divide(x, size) * (1 if divisor > 0 else -1)
