"""Comparisons, truth values and signs, of secrets and public arrays alike. A secret truth value is 0 or 1."""

import numpy as np

from mpc_runtime.ops.comparison import maximum, where
from mpc_runtime.ops.rounding import as_real, reached, slack, units
from mpc_runtime.ops.shape import broadcast_to, concatenate, pick, positions
from mpc_runtime.ring.bilinear import broadcast
from mpc_runtime.tensor.formats import BIT, Bounds
from mpc_runtime.tensor.secret import Secret, Value


def less_equal(a: Value, b: Value) -> Value:
    if not isinstance(a, Secret) and not isinstance(b, Secret):
        return a <= b
    difference = b - a
    assert isinstance(difference, Secret)
    return units(difference) >= -slack(difference)


def less(a: Value, b: Value) -> Value:
    return logical_not(less_equal(b, a))


def _sides(x: Secret) -> tuple[Secret, Secret]:
    """Whether x is at least zero, and whether it is above."""
    both = reached(units(x), [-slack(x), slack(x) + 1])
    return both[..., 0], both[..., 1]


def _is_bit(x: Value) -> bool:
    return x.integer and x.bounds | BIT == BIT if isinstance(x, Secret) else x.dtype == bool


def equal(a: Value, b: Value) -> Value:
    if not isinstance(a, Secret) and not isinstance(b, Secret):
        return np.equal(a, b)
    if _is_bit(a) and _is_bit(b):
        return logical_not(logical_xor(a, b))
    difference = a - b
    assert isinstance(difference, Secret)
    at_least, above = _sides(difference)
    return _truth(at_least - above)


def non_zero(x: Value) -> Value:
    return x if _is_bit(x) else logical_not(equal(x, np.array(0)))


def _truth(x: Value) -> Value:
    return x.but(bounds=BIT) if isinstance(x, Secret) else np.asarray(x, bool)


def _number(x: Value) -> Value:
    return x if isinstance(x, Secret) else x.astype(np.int64)


def logical_not(x: Value) -> Value:
    return _truth(1 - _number(x))


def logical_and(a: Value, b: Value) -> Value:
    return a * b


def logical_or(a: Value, b: Value) -> Value:
    return _truth(_number(a) + _number(b) - _number(a * b))


def logical_xor(a: Value, b: Value) -> Value:
    return _truth(_number(a) + _number(b) - _number(a * b) * 2)


def select(condition: Value, a: Value, b: Value) -> Value:
    """a where the condition holds, else b. That is free unless both the condition and a choice are secret."""
    public = not isinstance(a, Secret) and not isinstance(b, Secret)
    if isinstance(condition, Secret):
        if not public:
            return where(condition, a, b)
        first, second = condition.lift(a), condition.lift(b)
        chosen = second + condition * np.subtract(np.asarray(a), np.asarray(b), dtype=int if first.integer else float)
        return chosen.but(bounds=first.bounds | second.bounds) if chosen.integer else chosen
    if public:
        return np.where(condition, np.asarray(a), np.asarray(b))
    shape = broadcast(condition.shape, a.shape, b.shape)
    both = concatenate([broadcast_to(x, shape)[..., None] for x in (a, b)], -1)
    return pick(both, 2 * positions(shape) + ~condition.astype(bool))


def absolute(x: Secret) -> Secret:
    if x.bounds.low >= 0:
        return x
    positive, value, _ = x.split_sign()
    return (positive * 2 - value).but(bounds=Bounds(0, value.bounds.magnitude))


def sign(x: Secret) -> Secret:
    at_least, above = _sides(x)
    result = at_least + above - 1
    return result if x.integer else as_real(result)


def largest(a: Value, b: Value) -> Value:
    if isinstance(a, Secret):
        return maximum(a, b)
    return maximum(b, a) if isinstance(b, Secret) else np.maximum(a, b)


def smallest(a: Value, b: Value) -> Value:
    if not isinstance(a, Secret) and not isinstance(b, Secret):
        return np.minimum(a, b)
    return -largest(*(-x if isinstance(x, Secret) or x.dtype.kind == "f" else -_number(x) for x in (a, b)))
