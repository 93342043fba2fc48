"""Operators that only move elements. They send nothing."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpc_runtime.tensor import arithmetic
from mpc_runtime.tensor.secret import Secret, Value


def concatenate(tensors: Sequence[Value], axis: int) -> Value:
    secret = next((x for x in tensors if isinstance(x, Secret)), None)
    if secret is None:
        return np.concatenate([np.asarray(x) for x in tensors], axis)
    return join([secret.lift(x) for x in tensors], axis)


def join(tensors: Sequence[Secret], axis: int) -> Secret:
    return arithmetic.concatenate(tensors, normalize_axis_index(axis, tensors[0].ndim))


def slice_along(x: Secret, axis: int, part: slice | int) -> Secret:
    return x[(*[slice(None)] * normalize_axis_index(axis, x.ndim), part)]


def along_channels(x: Value, ndim: int) -> Value:
    """A vector, shaped to broadcast over the second axis of a tensor with `ndim` axes."""
    return x.reshape(*x.shape, *[1] * (ndim - 1 - x.ndim))
