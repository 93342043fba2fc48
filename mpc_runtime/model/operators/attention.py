"""Attention, whole and in the parts that the passes make of it."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpc_runtime.errors import ShapeError, UnsupportedModelError
from mpc_runtime.model.graph import BOOL, Graph, Step
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.ops import logic
from mpc_runtime.ops.precise import at_most, room, with_fraction
from mpc_runtime.ops.rounding import reached, units
from mpc_runtime.ops.shape import concatenate, join, pad_with, stack
from mpc_runtime.ops.smooth import tanh
from mpc_runtime.ops.softmax import EmptyRow, Mask, attend, softmax
from mpc_runtime.ring.bilinear import broadcast
from mpc_runtime.tensor.secret import Secret, Value

_TOLERANCE_BITS = 8


@operator("Hidden", clear=lambda count: count > 0, internal=True)
def hidden_by(count: Secret) -> Secret:
    """1 where a score has the mask's fill added to it, once or more. Any other multiple of the fill fails its row."""
    if count.fraction == 0 and count.bounds.low >= 0:
        return units(count) if count.bounds.high <= 1 else count >= 1
    count = with_fraction(at_most(count, room(count) - 2), 1)
    slack = 1 << count.fraction >> _TOLERANCE_BITS
    bits = reached(units(count), [-slack, slack + 1, (1 << count.fraction) - slack])
    (1 - bits[..., 0] + bits[..., 1] - bits[..., 2]).forbid()
    return bits[..., 2]


@operator("MaskedSoftmax", internal=True, approximate=True)
def masked_softmax(
    x: Secret,
    hidden: Secret | None = None,
    values: Secret | None = None,
    *,
    axis: int,
    flat: bool,
    fill: float = math.inf,
    empty: EmptyRow = "plain",
) -> Secret:
    """Over `axis`, or if `flat`, over all axes from it on. With `values`, the matrix product with them."""
    shape = x.shape if hidden is None else broadcast(x.shape, hidden.shape)
    axis, mask = normalize_axis_index(axis, len(shape)), None if hidden is None else Mask(hidden, fill, empty)
    if values is not None and axis == len(shape) - 1 and min(len(shape), values.ndim) > 1:
        return attend(x, values, mask)
    if flat:
        rows = (*shape[:axis], math.prod(shape[axis:]))
        x = x.broadcast_to(shape).reshape(rows)
        mask = mask and Mask(mask.hidden.broadcast_to(shape).reshape(rows), fill, empty)
    weights = softmax(x, axis, mask).reshape(shape)
    return weights if values is None else weights @ values


def _heads_first(x: Secret, heads: int | None) -> Secret:
    if x.ndim == 4:
        return x
    if not heads:
        raise ShapeError("inputs with three axes need the attributes q_num_heads and kv_num_heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def _allowed(queries: int, keys: int, start: Value, left: int, right: int, lengths: Value | None) -> list[Value]:
    """Conditions on the keys that a query sees: within a window around its position, and before the padding."""
    ahead = np.arange(keys) - np.arange(queries)[:, None]
    conditions = [logic.less_equal(ahead - right, start)] if right >= 0 else []
    conditions += [logic.less_equal(start, ahead + left)] if left >= 0 else []
    return conditions if lengths is None else [*conditions, logic.less(np.arange(keys), lengths)]


@operator("Attention", lowering=True, outputs=4, choices={"qk_matmul_output_mode": range(4)})
def attention(
    graph: Graph,
    step: Step,
    *inputs: str,
    is_causal: int = 0,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 1,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> None:
    """A bool mask and a real one get an input each."""
    q, k, v, mask, past_key, past_value, lengths = (*inputs, *[""] * 4)[:7]
    is_bool = bool(mask) and graph.element_type(mask) == BOOL
    bias, hidden = ("", graph.then(step, "Not", [mask])) if is_bool else (mask, "")
    attributes: dict[str, Any] = {
        "heads": [q_num_heads, kv_num_heads],
        "window": [left_window_size, 0 if is_causal else right_window_size],
        "scale": scale,
        "softcap": softcap,
        "shown": qk_matmul_output_mode if len(step.outputs) > 3 else None,
    }
    graph.then(step, "MaskedAttention", [q, k, v, bias, hidden, past_key, past_value, lengths], **attributes)
    graph.steps[-1].outputs = step.outputs


@operator("MaskedAttention", outputs=4, internal=True, approximate=True)
def masked_attention(
    q: Secret,
    k: Secret,
    v: Secret,
    bias: Value | None = None,
    hidden: Value | None = None,
    past_key: Secret | None = None,
    past_value: Secret | None = None,
    lengths: Value | None = None,
    *,
    heads: list[int | None],
    window: list[int],
    scale: float | None,
    softcap: float,
    shown: int | None,
    fill: float = math.inf,
    empty: EmptyRow = "zero",
) -> tuple[Value | None, ...]:
    query, keys, values = _heads_first(q, heads[0]), _heads_first(k, heads[1]), _heads_first(v, heads[1])
    start: Value = np.array(0)
    if past_key is not None and past_value is not None:
        start = np.array(past_key.shape[2])
        keys, values = join([past_key, keys], 2), join([past_value, values], 2)
    elif lengths is not None:
        lengths = lengths.reshape(-1, 1, 1, 1)
        start = lengths - query.shape[2]
    (batch, count, queries, size), (groups, width) = query.shape, keys.shape[1:3]

    def grouped(x: Secret) -> Secret:
        """The queries that share keys, as more rows."""
        return x.reshape(batch, groups, count // groups * queries, x.shape[-1])

    scaled = (query * (size**-0.5 if scale is None else scale)).but(format=query.format)
    stages = [(grouped(scaled) @ keys.transpose(0, 1, 3, 2)).reshape(batch, count, queries, width)]
    stages.append(tanh(stages[0] * (1 / softcap)) * softcap if softcap > 0 else stages[0])
    given = min((x.shape[-1] for x in (bias, hidden) if x is not None), default=width)
    allowed = _allowed(queries, width, start, window[0], window[1], lengths)
    allowed += [np.arange(width) < given] * (given < width)
    allowed += [] if hidden is None else [logic.logical_not(_widened(hidden, width))]
    stages.append(stages[1] if bias is None else stages[1] + _widened(bias, width))
    if allowed and shown == 2:
        raise UnsupportedModelError("masked scores are infinite, which fixed point cannot hold; drop that output")
    mask = None
    if allowed:
        visible = functools.reduce(logic.logical_and, allowed)
        mask = Mask(q.lift(logic.logical_not(visible)), fill, empty)
    if shown == 3:
        stages.append(softmax(stages[2], -1, mask))
    y = attend(stages[2], values.take(np.arange(count) // (count // groups), 1), mask)
    if q.ndim == 3:
        y = y.transpose(0, 2, 1, 3).reshape(batch, queries, count * y.shape[-1])
    return y, keys, values, None if shown is None else stages[shown]


def _widened(x: Value, width: int) -> Value:
    return pad_with(x, [(0, 0)] * (x.ndim - 1) + [(0, width - x.shape[-1])]) if x.shape[-1] < width else x


@operator("RotaryEmbedding", lowering=True)
def rotary_embedding(
    graph: Graph,
    step: Step,
    x: str,
    cosines: str,
    sines: str,
    positions: str = "",
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> None:
    angles = [graph.then(step, "Gather", [table, positions]) if positions else table for table in (cosines, sines)]
    attributes: dict[str, Any] = {"interleaved": bool(interleaved), "heads": num_heads, "turned": rotary_embedding_dim}
    graph.then(step, "Rotate", [x, *angles], step.outputs[0], **attributes)


@operator("Rotate", internal=True)
def rotate(x: Secret, cosines: Secret, sines: Secret, *, interleaved: bool, heads: int, turned: int) -> Value:
    split = _heads_first(x, heads)
    turned = turned or split.shape[-1]
    part = split[..., :turned].settle()
    first, second = (
        (part[..., ::2], part[..., 1::2]) if interleaved else (part[..., : turned // 2], part[..., turned // 2 :])
    )
    cosines, sines = cosines[:, None], sines[:, None]
    pairs = stack([first * cosines - second * sines, first * sines + second * cosines], -1 if interleaved else -2)
    y = concatenate([pairs.reshape(*part.shape), split[..., turned:]], -1)
    return y if x.ndim == 4 else y.transpose(0, 2, 1, 3).reshape(*x.shape)
