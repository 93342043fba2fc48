"""Reductions and running totals."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mpc_runtime.model.operators.registry import operator
from mpc_runtime.ops import reduction
from mpc_runtime.ops.integers import divide_whole
from mpc_runtime.ops.logic import absolute
from mpc_runtime.ops.rounding import roomy
from mpc_runtime.ops.shape import flip, pad_with
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Secret, Value

Axes = tuple[int, ...]


def register_reduction(
    name: str, secure: Callable[[Secret, Axes], Secret], clear: Callable[[Words, Axes], Any], **traits: bool
) -> None:
    """Either function may keep or drop the axes."""

    @operator(name, structure=(1,), **traits)
    def reduce(
        x: Value, axes: Words | Sequence[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        named = normalize_axis_tuple([] if axes is None else np.ravel(axes).tolist(), x.ndim, allow_duplicate=True)
        chosen = tuple(sorted(set(named)) if named or noop_with_empty_axes else range(x.ndim))
        result = secure(x, chosen) if isinstance(x, Secret) else np.asarray(clear(x, chosen), x.dtype)
        sizes = [1 if axis in chosen else size for axis, size in enumerate(x.shape) if keepdims or axis not in chosen]
        return result.reshape(tuple(sizes))


def _mean(x: Secret, axes: Axes) -> Secret:
    if not x.integer:
        return x.mean(axes)
    return divide_whole(x.sum(axes), x.lift(math.prod(x.shape[axis] for axis in axes)))[0]


register_reduction("ReduceSum", Secret.sum, np.sum, wraps=True)
register_reduction("ReduceMean", _mean, np.mean)
register_reduction("ReduceProd", reduction.prod, np.prod, wraps=True)
register_reduction("ReduceMax", reduction.reduce_max, np.max)
register_reduction("ReduceMin", reduction.reduce_min, np.min)
register_reduction("ReduceL1", lambda x, axes: absolute(x).sum(axes), lambda x, axes: abs(x).sum(axes), wraps=True)
register_reduction(
    "ReduceSumSquare", lambda x, axes: roomy(x * x).sum(axes), lambda x, axes: (x * x).sum(axes), wraps=True
)


def _register_running(name: str, secure: Callable[[Secret, int], Secret], clear: np.ufunc) -> None:
    @operator(name, structure=(1,), wraps=True)
    def running(x: Value, axis: Words, *, exclusive: int = 0, reverse: int = 0) -> Value:
        (along,) = normalize_axis_tuple(axis.item(), x.ndim)
        x = flip(x, along) if reverse else x
        if exclusive and x.size:
            shifts = [(1, -1) if each == along else (0, 0) for each in range(x.ndim)]
            x = pad_with(x, shifts, value=np.array(clear.identity))
        x = secure(x, along) if isinstance(x, Secret) else clear.accumulate(x, along)
        return flip(x, along) if reverse else x


_register_running("CumSum", reduction.cumsum, np.add)
_register_running("CumProd", lambda x, axis: reduction.accumulate(x, axis, reduction.times), np.multiply)
