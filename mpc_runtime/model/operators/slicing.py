"""Operators that cut, repeat, pad and fill."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from mpc_runtime.errors import ShapeError
from mpc_runtime.model.graph import ELEMENT_TYPES, Graph, Step
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.plan import MAX_CLEAR_ELEMENTS, MAX_ELEMENTS, MAX_NODES, within_limits
from mpc_runtime.ops.shape import broadcast_to, move, pad_with, slice_along
from mpc_runtime.ring.bilinear import broadcast
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Value

Ints = Words | Sequence[int]  # an input, or in older opsets an attribute


def integers(values: Ints) -> list[int]:
    return np.ravel(values).astype(np.int64).tolist()


@operator("Slice", structure=(1, 2, 3, 4))
def onnx_slice(x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Value:
    parts, count = [slice(None)] * x.ndim, len(integers(starts))
    chosen = normalize_axis_tuple(range(count) if axes is None else integers(axes), x.ndim)
    strides = [1] * count if steps is None else integers(steps)
    for axis, start, end, step in zip(chosen, integers(starts), integers(ends), strides, strict=True):
        # Python takes a backward slice that starts before the first element as empty; ONNX starts it there.
        part = slice(max(start, -x.shape[axis]), end, step)
        parts[axis] = slice(None) if part.indices(x.shape[axis]) == (0, x.shape[axis], 1) else part
    return x[tuple(parts)]


@operator("Split", structure=(1,), lowering=True, outputs=None)
def split_evenly_by_default(
    graph: Graph, step: Step, x: str, sizes: str = "", *, axis: int = 0, split: Ints = (), num_outputs: int = 0
) -> None:
    if num_outputs > MAX_NODES:
        raise ValueError(f"it asks for {num_outputs} parts, and the limit is {MAX_NODES}")
    inputs = [x, graph.constant(split) if len(split) else sizes]
    attributes = {"axis": axis, "parts": num_outputs or len(step.outputs)}
    graph.steps.append(replace(step, operator="SplitInto", inputs=inputs, attributes=attributes))


@operator("SplitInto", structure=(1,), outputs=None, internal=True)
def split_into(x: Value, sizes: Words | None, *, axis: int, parts: int) -> list[Value]:
    length = x.shape[normalize_axis_index(axis, x.ndim)]
    if sizes is None:
        edges = [part * -(-length // parts) for part in range(within_limits((parts,))[0] + 1)]
    elif sizes.sum() == length and (sizes >= 0).all():
        edges = [0, *itertools.accumulate(integers(sizes))]
    else:
        raise ShapeError(f"an axis of {length} cannot be split into {integers(sizes)}")
    return [slice_along(x, axis, slice(*edge)) for edge in itertools.pairwise(edges)]


@operator("Expand", structure=(1,))
def expand(x: Value, shape: Words) -> Value:
    return broadcast_to(x, within_limits(broadcast(x.shape, tuple(integers(shape)))))


@operator("Tile", structure=(1,))
def tile(x: Value, repeats: Words) -> Value:
    most = MAX_CLEAR_ELEMENTS if isinstance(x, np.ndarray) else MAX_ELEMENTS
    within_limits([size * count for size, count in zip(x.shape, integers(repeats), strict=True)], most)
    return move(x, lambda words: np.tile(words, integers(repeats)), True)


@operator("ConstantOfShape", structure=(0,), lowering=True)
def constant_of_shape(graph: Graph, step: Step, shape: str, *, value: Words | None = None) -> None:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    graph.then(step, "Expand", [graph.constant(fill), shape], step.outputs[0])


@operator("Range", structure=(0, 1, 2))
def onnx_range(start: Words, limit: Words, delta: Words, *, stash_type: int = 1) -> Words:
    (count,) = within_limits([max(0, math.ceil((limit.item() - start.item()) / delta.item()))], MAX_CLEAR_ELEMENTS)
    return (start.item() + np.arange(count) * delta.item()).astype(start.dtype)


@operator("Size", shape_only=True)
def size(x: Value) -> Words:
    return np.array(x.size, np.int64)


@operator("EyeLike", lowering=True, choices={"dtype": ELEMENT_TYPES})
def eye_like(graph: Graph, step: Step, x: str, *, dtype: int = 0, k: int = 0) -> None:
    graph.then(step, "Eye", [x], step.outputs[0], dtype=dtype or graph.element_type(x), k=k)


@operator("Eye", shape_only=True, internal=True)
def eye(x: Value, *, dtype: int, k: int) -> Words:
    rows, columns = x.shape
    return np.eye(rows, columns, k, ELEMENT_TYPES[dtype])


@operator("Trilu", structure=(1,))
def triangle(x: Value, k: Words | None = None, *, upper: int = 1) -> Value:
    rows, columns = x.shape[-2:]
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    kept = (np.greater_equal if upper else np.less_equal)(offsets, 0 if k is None else k.item())
    return np.where(kept, x, np.zeros((), x.dtype)) if isinstance(x, np.ndarray) else x * kept


_PADDINGS = {"mode": ("constant", "reflect", "edge", "wrap")}


@operator("Pad", lowering=True, choices=_PADDINGS)
def pad_by_attributes(
    graph: Graph, step: Step, x: str, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0
) -> None:
    inputs = [x, graph.constant(pads), graph.constant(value)]
    graph.then(replace(step, version=11), "Pad", inputs, step.outputs[0], mode=mode)


@operator("Pad", since=11, structure=(1, 3), choices=_PADDINGS)
def pad(
    x: Value, pads: Words, value: Value | None = None, axes: Words | None = None, *, mode: str = "constant"
) -> Value:
    chosen = normalize_axis_tuple(range(x.ndim) if axes is None else integers(axes), x.ndim)
    named = dict(zip(chosen, zip(*pads.reshape(2, -1).tolist(), strict=True), strict=True))
    widths = [named.get(axis, (0, 0)) for axis in range(x.ndim)]
    within_limits([size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)])
    return pad_with(x, widths, mode, value)


@operator("CenterCropPad", structure=(1,))
def center_crop_pad(x: Value, shape: Words, *, axes: Sequence[int] | None = None) -> Value:
    wanted = dict(zip(normalize_axis_tuple(axes or range(x.ndim), x.ndim), integers(shape), strict=True))
    changes = [wanted.get(axis, size) - size for axis, size in enumerate(x.shape)]
    before = [int(change / 2) for change in changes]
    return pad(x, np.array([before, np.subtract(changes, before)]))


@operator("DepthToSpace", choices={"mode": ("DCR", "CRD")})
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    if mode == "DCR":
        x = x.reshape(batch, *block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, depth, *block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, depth, height * blocksize, width * blocksize)


@operator("SpaceToDepth", choices={"mode": ("DCR", "CRD")})
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    x = x.reshape(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    x = x.transpose(0, 3, 5, 1, 2, 4) if mode == "DCR" else x.transpose(0, 1, 3, 5, 2, 4)
    return x.reshape(batch, channels * blocksize**2, height // blocksize, width // blocksize)
