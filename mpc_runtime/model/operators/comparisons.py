"""Operators that compare."""

from dataclasses import replace

import numpy as np

from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.ops.comparison import argmax, clip
from mpc_runtime.ops.logic import largest, smallest
from mpc_runtime.ops.shape import slice_along
from mpc_runtime.tensor.secret import Secret, Value


@operator("Relu")
def relu(x: Secret) -> Secret:
    return x.relu()


@operator("Clip", lowering=True)
def clip_by_attributes(graph: Graph, step: Step, x: str, *, min: float = -np.inf, max: float = np.inf) -> None:
    graph.then(replace(step, version=11), "Clip", [x, graph.constant(min), graph.constant(max)], step.outputs[0])


@operator("Clip", since=11, public_if_fixed=(1, 2))
def onnx_clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if isinstance(x, Secret) and not isinstance(low, Secret) and not isinstance(high, Secret):
        return clip(x, -np.inf if low is None else low.item(), np.inf if high is None else high.item())
    x = x if low is None else largest(x, low.reshape(()))
    return x if high is None else smallest(x, high.reshape(()))


@operator("ArgMax")
def onnx_argmax(x: Secret, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Secret:
    index = argmax(x, axis, bool(select_last_index))
    return index if keepdims else slice_along(index, axis, 0)


@operator("ArgMin")
def argmin(x: Secret, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Secret:
    return onnx_argmax(-x, axis=axis, keepdims=keepdims, select_last_index=select_last_index)
