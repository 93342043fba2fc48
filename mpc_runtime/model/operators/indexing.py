"""Operators that take or give indices."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.plan import within_limits
from mpc_runtime.ops import indexing, logic
from mpc_runtime.ops.comparison import argmax
from mpc_runtime.ops.integers import remainder
from mpc_runtime.ops.rounding import as_real, is_integer, trunc
from mpc_runtime.ops.shape import broadcast_to, move_axis
from mpc_runtime.ops.sorting import top_k
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Secret, Value

_REDUCTIONS = {"reduction": indexing.REDUCTIONS}


@operator("GatherElements", public_if_fixed=(1,))
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return indexing.gather_elements(x, indices, axis)


@operator("GatherND", public_if_fixed=(1,))
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return indexing.gather_nd(x, indices, batch_dims)


@operator("Scatter", "ScatterElements", public_if_fixed=(1,), choices=_REDUCTIONS, wraps=True)
def scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none") -> Value:
    return indexing.scatter_elements(x, indices, updates, axis, reduction)


@operator("ScatterND", public_if_fixed=(1,), choices=_REDUCTIONS, wraps=True)
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return indexing.scatter_nd(x, indices, updates, reduction)


@operator("TensorScatter", public_if_fixed=(2,), choices={"mode": ("linear", "circular")})
def tensor_scatter(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    axis = normalize_axis_index(axis, cache.ndim)
    places: Value = np.arange(update.shape[axis]).reshape(-1, *[1] * (cache.ndim - 1 - axis))
    if starts is not None:
        places = starts.reshape(-1, *[1] * (cache.ndim - 1)) + places
    if mode == "circular":
        length = cache.shape[axis]
        places = remainder(places, places.lift(length), True) if isinstance(places, Secret) else places % length
    return indexing.scatter_elements(cache, broadcast_to(places, update.shape), update, axis)


@operator("ReverseSequence", public_if_fixed=(1,))
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    times = np.arange(x.shape[time_axis]).reshape(-1, *[1] * (x.ndim - 1 - time_axis))
    ends = lengths.reshape(-1, *[1] * (x.ndim - 1 - batch_axis))
    sources = logic.select(logic.less(times, ends), ends - 1 - times, times)
    return indexing.gather_elements(x, broadcast_to(sources, x.shape), time_axis)


@operator("OneHot", structure=(1,), jumps=True)
def one_hot(indices: Value, depth: Words, values: Value, *, axis: int = -1) -> Value:
    """An index that is out of range marks nothing."""
    count = within_limits([*indices.shape, int(depth.item())])[-1]
    if isinstance(indices, Secret):
        indices = indices if is_integer(indices) else trunc(indices)
        hot: Value = indexing.indicator(indices + (indices < 0) * count, range(count))
    else:
        hot = indices.astype(np.int64)[..., None] == np.arange(-count, count).reshape(2, *[1] * indices.ndim, count)
        hot = np.any(hot, 0)
    return move_axis(logic.select(hot, values[1], values[0]), -1, axis)


@operator("Compress", structure=(1,))
def compress(x: Value, condition: Words, *, axis: int | None = None) -> Value:
    return (x.reshape(-1) if axis is None else x).take(np.flatnonzero(condition), axis or 0)


@operator("NonZero", structure=(0,))
def non_zero(x: Words) -> Words:
    return np.argwhere(x).T.astype(np.int64)


@operator("Hardmax", since=13)
def hardmax(x: Secret, *, axis: int = -1) -> Secret:
    winners = argmax(move_axis(x, axis, -1), -1)[..., 0]
    return move_axis(as_real(indexing.indicator(winners, range(x.shape[axis]))), -1, axis)


@operator("Hardmax")
def hardmax_of_rows(x: Secret, *, axis: int = 1) -> Secret:
    return hardmax(x.reshape(*x.shape[:axis], -1)).reshape(x.shape)


@operator("TopK", lowering=True, outputs=2, jumps=True)
def top_k_by_attribute(graph: Graph, step: Step, x: str, *, k: int, axis: int = -1) -> None:
    graph.steps.append(Step("TopK", 10, [x, graph.constant([k])], step.outputs, {"axis": axis}, step.label))


@operator("TopK", since=10, structure=(1,), outputs=2, jumps=True)
def onnx_top_k(x: Secret, k: Words, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Secret, Secret]:
    return top_k(x, k.item(), axis, bool(largest))
