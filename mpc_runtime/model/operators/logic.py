"""Comparisons and truth values."""

import numpy as np

from mpc_runtime.model.operators.registry import operator
from mpc_runtime.ops import logic
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Secret, Value

operator("Equal", jumps=True)(logic.equal)
operator("Less", jumps=True)(logic.less)
operator("LessOrEqual", jumps=True)(logic.less_equal)
operator("Not")(logic.logical_not)
operator("And")(logic.logical_and)
operator("Or")(logic.logical_or)
operator("Xor")(logic.logical_xor)
operator("Where")(logic.select)


@operator("Greater", jumps=True)
def greater(a: Value, b: Value) -> Value:
    return logic.less(b, a)


@operator("GreaterOrEqual", jumps=True)
def greater_or_equal(a: Value, b: Value) -> Value:
    return logic.less_equal(b, a)


@operator("IsNaN")
def is_nan(x: Value) -> Words:
    """Never true of a secret: what would be NaN or infinite fails its row instead."""
    return np.broadcast_to(False, x.shape) if isinstance(x, Secret) else np.isnan(x)


@operator("IsInf")
def is_infinite(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Words:
    if isinstance(x, Secret):
        return np.broadcast_to(False, x.shape)
    return np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))
