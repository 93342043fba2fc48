"""Sequences of tensors inside a model, as exporters write them for lists. Each is a vector of objects."""

from collections.abc import Sequence

import numpy as np

from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.operators.slicing import split_into
from mpc_runtime.ops.shape import concatenate, slice_along, stack
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Value


def _sequence(tensors: Sequence[Value]) -> Words:
    return np.fromiter(tensors, object, len(tensors))


@operator("SequenceEmpty")
def empty(*, dtype: int = 1) -> Words:
    return _sequence([])


@operator("SequenceConstruct")
def construct(*tensors: Value) -> Words:
    return _sequence(tensors)


@operator("SequenceInsert", structure=(2,))
def insert(tensors: Words, x: Value, position: Words | None = None) -> Words:
    at = len(tensors) if position is None else position.item()
    return np.concatenate([tensors[:at], _sequence([x]), tensors[at:]])


@operator("SequenceErase", structure=(1,))
def erase(tensors: Words, position: Words | None = None) -> Words:
    return np.delete(tensors, -1 if position is None else position.item())


@operator("SequenceAt", structure=(1,))
def at(tensors: Words, position: Words) -> Value:
    return tensors[position.item()]


@operator("SequenceLength", shape_only=True)
def length(tensors: Words) -> Words:
    return np.array(len(tensors), np.int64)


@operator("ConcatFromSequence")
def concat_from_sequence(tensors: Words, *, axis: int, new_axis: int = 0) -> Value:
    return (stack if new_axis else concatenate)(list(tensors), axis)


@operator("SplitToSequence", structure=(1,))
def split_to_sequence(x: Value, sizes: Words | None = None, *, axis: int = 0, keepdims: int = 1) -> Words:
    if sizes is not None and sizes.ndim:
        return _sequence(split_into(x, sizes, axis=axis, parts=len(sizes)))
    step, dropped = 1 if sizes is None else sizes.item(), sizes is None and not keepdims
    starts = range(0, x.shape[axis], step)
    return _sequence([slice_along(x, axis, start if dropped else slice(start, start + step)) for start in starts])


@operator("Optional", "OptionalGetElement")
def present(x: Value) -> Value:
    """No input of a model may be optional, so an optional that holds something is that thing."""
    return x


@operator("OptionalHasElement", shape_only=True)
def has_element(x: Value | None = None) -> Words:
    return np.array(x is not None)
