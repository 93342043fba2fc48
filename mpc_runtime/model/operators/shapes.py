"""Operators that only move elements, and the arithmetic on shapes that exporters write for a dynamic batch."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators.registry import elementwise, operator
from mpc_runtime.ops.lookup import take
from mpc_runtime.ops.shape import concatenate
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Secret, Value


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("Dropout", lowering=True, outputs=2)
def dropout(
    graph: Graph, step: Step, x: str, rate: str = "", training: str = "", *, ratio: float = 0.5, seed: int = 0
) -> None:
    if training and (training not in graph.constants or graph.constants[training].any()):
        raise UnsupportedModelError("training mode")
    graph.then(step, "Identity", [x], step.outputs[0])
    for mask in step.outputs[1:]:
        graph.then(step, "AllTrue", [x], mask)


@operator("AllTrue", shape_only=True, internal=True)
def all_true(x: Value) -> Words:
    return np.broadcast_to(True, x.shape)


@operator("Shape", shape_only=True)
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Words:
    return np.array(x.shape[start:end], np.int64)


@operator("Reshape", structure=(1,))
def reshape(x: Value, sizes: Words, *, allowzero: int = 0) -> Value:
    return x.reshape(tuple(size if size or allowzero else x.shape[axis] for axis, size in enumerate(sizes.tolist())))


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze", structure=(1,))
def squeeze(x: Value, axes: Words | Sequence[int] | None = None) -> Value:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = normalize_axis_tuple(ones if axes is None else np.ravel(axes).tolist(), x.ndim)
    return x.reshape(tuple(size for axis, size in enumerate(x.shape) if axis not in dropped))


@operator("Unsqueeze", structure=(1,))
def unsqueeze(x: Value, axes: Words | Sequence[int]) -> Value:
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), np.ravel(axes).tolist()).shape)


@operator("Transpose")
def transpose(x: Value, *, perm: Sequence[int] = ()) -> Value:
    return x.transpose(*perm)


@operator("Concat")
def concat(*tensors: Value, axis: int) -> Value:
    return concatenate(tensors, axis)


@operator("Gather", public_if_fixed=(1,))
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return take(x, indices, axis) if isinstance(indices, Secret) else x.take(indices, axis)


@operator("Embedding", factors={0: elementwise}, internal=True)
def embedding(table: Secret, indices: Secret, *, axis: int = 0) -> Secret:
    """A Gather whose table is stored ready to be multiplied."""
    return take(table, indices, axis)
