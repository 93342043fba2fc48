"""Products, extremes and running totals along axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpc_runtime.ops.comparison import amax
from mpc_runtime.ops.rounding import round_to_format
from mpc_runtime.ops.shape import join, slice_along
from mpc_runtime.tensor import sums
from mpc_runtime.tensor.secret import Secret, Value


def over_axes(x: Secret, axes: Sequence[int], reduce_last: Callable[[Secret], Secret]) -> Secret:
    """Reduce the axes as if they were one, and the last. They stay, with size 1."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    merged = x.transpose(*kept, *axes).reshape(*(x.shape[a] for a in kept), math.prod(x.shape[a] for a in axes))
    return reduce_last(merged).reshape(tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)))


def reduce_max(x: Secret, axes: Sequence[int]) -> Secret:
    return over_axes(x, axes, lambda merged: amax(merged, -1))


def reduce_min(x: Secret, axes: Sequence[int]) -> Secret:
    return -reduce_max(-x, axes)


def times(a: Value, b: Value) -> Any:
    """For a chain of products. Random rounding would turn a zero into a last place, which later factors magnify."""
    product = a * b
    return round_to_format(product) if isinstance(product, Secret) else product


def prod(x: Secret, axes: Sequence[int]) -> Secret:
    def multiply_halves(x: Secret) -> Secret:
        if not x.shape[-1]:
            return x.sum(-1, keepdims=True) + 1
        while half := x.shape[-1] // 2:
            products = times(x[..., :half], x[..., half : 2 * half])
            x = join([products, x[..., 2 * half :]], -1) if x.shape[-1] % 2 else products
        return x

    return over_axes(x, axes, multiply_halves)


def cumsum(x: Secret, axis: int) -> Secret:
    axis = normalize_axis_index(axis, x.ndim)
    return sums.add_up(x, lambda words: np.cumsum(words, axis, words.dtype), x.shape[axis], axis != 0)


def accumulate(x: Secret, axis: int, combine: Callable[[Secret, Secret], Secret]) -> Secret:
    """The running results of an associative operation, in a logarithmic number of steps."""
    for level in range(max(0, x.shape[axis] - 1).bit_length()):
        reach = 1 << level
        later = combine(slice_along(x, axis, slice(None, -reach)), slice_along(x, axis, slice(reach, None)))
        x = join([slice_along(x, axis, slice(reach)), later], axis)
    return x
