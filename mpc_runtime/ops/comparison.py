"""Maxima, clipping and selection."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpc_runtime.errors import ShapeError
from mpc_runtime.ops.contest import at_largest, group_size, in_groups
from mpc_runtime.ops.shape import join, move_axis, slice_along
from mpc_runtime.tensor import sums
from mpc_runtime.tensor.formats import ZERO, Bounds, Format
from mpc_runtime.tensor.secret import Secret, Value


def _bounds_at(x: Secret, fraction: int) -> Bounds:
    return x.bounds << fraction - x.fraction if fraction >= x.fraction else x.bounds.rounded(x.fraction - fraction)


def _one_of(result: Secret, *choices: Secret, error: int = 0) -> Secret:
    """A result that is known to equal one of the choices need not carry the bounds of the sum that made it."""
    first, second = (_bounds_at(x, result.fraction) for x in choices)
    return result.but(bounds=(first | second) + Bounds(-error, error))


def comparable(x: Secret) -> Secret:
    """Settle an input once and whole, rather than in each of the overlapping parts that are compared."""
    return x if x.owes_truncation else x.with_room()


def may_settle_first(x: Secret) -> bool:
    """Whether rounding all the candidates does no harm. A fitted format may suit only their maximum."""
    return not x.owes_truncation or (x.context.engine.ring.bits == 64 and not x.context.calibrated)


def where(condition: Secret, a: Value, b: Value) -> Secret:
    """a where the condition is 1, and b where it is 0."""
    first = a if isinstance(a, Secret) else (b if isinstance(b, Secret) else condition).lift(a)
    return sums.choose(condition, first, first.lift(b))


def maximum(a: Secret, b: Value) -> Secret:
    """Exact for settled values. Products are compared as they are, so that only the winner has to be truncated."""
    other = comparable(a).lift(b)
    if other.owes_truncation and not a.owes_truncation:  # build on the settled one, so that a floor holds exactly
        a, other = other, a
    difference = sums.add(a, comparable(other), subtract=True, rough=True)
    fraction, width = difference.format.fraction, difference.format.width
    if difference.owes_truncation:
        # Twice the range, in as many bits. The 32-bit ring's last place is too coarse to be rounded at every level.
        finer = 4 if a.context.engine.ring.bits == 32 else 0
        excess = difference.but(format=Format(fraction - 1 + finer, width + finer)).relu()
    else:
        excess = difference.but(format=Format(fraction, width + 3)).relu()
    result = other + excess
    return _one_of(result, a, other, error=2 << result.fraction - excess.fraction if difference.owes_truncation else 0)


def minimum(a: Secret, b: Value) -> Secret:
    return -maximum(-a, -b)


def clip(x: Secret, low: float = -np.inf, high: float = np.inf) -> Secret:
    """To public bounds. As in ONNX, `high` wins if it is the smaller."""
    limit = x.format.limit
    if high <= low or high <= -limit or low >= limit:
        return x * 0 + (high if high <= max(low, -limit) else x.settle(signed=True).lift(low))
    if low <= -limit and high >= limit:
        return x.settle(signed=True)  # checks that x lies between them
    if low <= -limit or high >= limit:
        bound, sign = (high, -1) if low <= -limit else (low, 1)
        return _excess(x.settle(signed=True) * sign, bound * sign) * sign + bound
    above = _excess(x, low)
    span = above.lift(high - low)
    capped = above - (above - span).but(format=above.format).relu()
    capped = capped.but(bounds=_bounds_at(span, capped.fraction) | ZERO)
    return capped + low if low else capped


def _excess(x: Secret, threshold: float) -> Secret:
    """Always settled, even where it cannot be negative, so that capping it rounds nothing and keeps to its bounds."""
    if threshold:
        x = (x - threshold).but(format=Format(x.format.fraction, x.format.width + 1))
    return (x.but(bounds=x.bounds | Bounds(-1, 0)) if x.owes_truncation else x).relu()


def _contested(x: Secret, axis: int) -> int:
    axis = normalize_axis_index(axis, x.ndim)
    if not x.shape[axis]:
        raise ShapeError(f"axis {axis} of a tensor of shape {x.shape} is empty, so it has no maximum")
    return axis


def _pairs(x: Secret, axis: int) -> tuple[Secret, Secret, list[Secret]]:
    """Neighbours along an axis, and the odd one out."""
    even = x.shape[axis] // 2 * 2
    odd = [slice_along(x, axis, slice(even, None))] if even < x.shape[axis] else []
    return slice_along(x, axis, slice(0, even, 2)), slice_along(x, axis, slice(1, even, 2)), odd


def amax(x: Secret, axis: int) -> Secret:
    """The maximum along an axis, which stays, with size 1."""
    axis, x = _contested(x, axis), comparable(x)
    while (length := x.shape[axis]) > 1:
        if may_settle_first(x) and (size := group_size(x, x.size // length, length)) > 2:
            groups = in_groups(move_axis(x.settle() if x.owes_truncation else x, axis, -1), size)
            x = move_axis(at_largest(groups, [groups])[0], -1, axis)
        else:
            left, right, odd = _pairs(x, axis)
            x = join([maximum(left, right), *odd], axis) if odd else maximum(left, right)
    return x


def argmax(x: Secret, axis: int, last: bool = False) -> Secret:
    """The index of the first or last maximum along an axis, which stays, with size 1."""
    axis = _contested(x, axis)
    positions = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    index = x.lift(np.broadcast_to(positions, x.shape)).but(origin=x.origin)
    x = comparable(x).verify()
    while (length := x.shape[axis]) > 1:
        roomy = (x.bounds + -x.bounds).width <= x.context.engine.ring.bits  # a contest makes no room for differences
        if roomy and (size := group_size(x, x.size // length, length, level_rounds=6)) > 2:
            groups = [in_groups(move_axis(each, axis, -1), size) for each in (x, index)]
            found = [move_axis(each, -1, axis) for each in at_largest(groups[0], groups[size == length :], last)]
            x, index = found[0], found[-1]
            continue
        (left, right, odd), (left_index, right_index, odd_index) = _pairs(x, axis), _pairs(index, axis)
        later = right >= left if last else right > left
        index = join([where(later, right_index, left_index), *odd_index], axis)
        x = join([where(later, right, left), *odd], axis) if index.shape[axis] > 1 else index
    return index
