"""EzPC's operators that need no window, each for any rank. Wherever a tensor is taken, `Words` are too."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpc_runtime.errors import InputError, ShapeError
from mpc_runtime.ezpc.tensor import ExactTensor, combine, secret
from mpc_runtime.model.plan import EXACT_DOMAIN
from mpc_runtime.program.tensor import Tensor
from mpc_runtime.program.values import fixed, recording
from mpc_runtime.program.windows import Padding, onnx_pads, pad_pairs


def _shift(x: ExactTensor, bits: int) -> int:
    if not (isinstance(bits, int | np.integer) and 0 <= bits < x.ring):
        raise InputError(f"words of {x.ring} bits can be shifted by 0 to {x.ring - 1} bits, not {bits!r}")
    return int(bits)


def scale_up(x: Any, bits: int) -> ExactTensor:
    x = secret(x)
    return x.times(1 << _shift(x, bits)).with_scale(x.scale + bits)


def scale_down(x: Any, bits: int) -> ExactTensor:
    """An arithmetic shift, which is a floor: -1 stays -1."""
    x = secret(x)
    return x.through("ShiftRight", bits=_shift(x, bits)).with_scale(x.scale - bits) if bits else x


def floor(x: Any) -> ExactTensor:
    """Clear the fraction bits, and keep the scale."""
    x = secret(x)
    return x.through("ClearLowBits", bits=_shift(x, x.scale)) if x.scale > 0 else x


def divide(x: Any, divisor: int, *, floor: bool = False) -> ExactTensor:
    """By a public integer, toward zero; or with `floor`, by a positive one, downward."""
    x = secret(x)
    limit = 1 << x.ring - 1
    if not (isinstance(divisor, int | np.integer) and divisor and (0 if floor else -limit) < divisor < limit):
        kind = "a positive whole number" if floor else "a whole number other than 0"
        raise InputError(f"a divisor must be {kind} that fits {x.ring} bits, not {divisor!r}")
    return x.through("DivideBy", divisor=int(divisor), floor=int(floor))


def matmul(a: Any, b: Any) -> ExactTensor:
    return secret(a) @ b


def fused_batch_norm(x: Any, multiplier: Any, bias: Any, shift_down: int, bias_shift_up: int = 0) -> ExactTensor:
    """(x * multiplier >> shift_down) + (bias << bias_shift_up), along the last axis."""
    x, multiplier, bias = secret(x), secret(multiplier), secret(bias)
    if not multiplier.shape == bias.shape == x.shape[-1:]:
        raise ShapeError(f"a multiplier {multiplier.shape} and a bias {bias.shape} do not fit the end of {x.shape}")
    return scale_down(x * multiplier, shift_down) + scale_up(bias, bias_shift_up)


def relu(x: Any, shift_down: int = 0) -> ExactTensor:
    """max(x, 0), and then a shift."""
    return scale_down(x, shift_down).through("Relu")  # the two commute, and this order compares fewer bits


def argmax(x: Any, axis: int = -1) -> ExactTensor:
    """The position of the first maximum, at scale 0."""
    x = secret(x)
    if x.shape[x.axis(axis)] == 0:
        raise ShapeError(f"axis {axis} of {x.shape} is empty, so it has no maximum")
    return x.along("ArgMaxAlong", axis).with_scale(0)


def reduce_mean(x: Any, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> ExactTensor:
    """The ring sum, divided toward zero."""
    x = secret(x)
    axes = x.axes(axis)
    if not (count := math.prod(fixed(x.shape[each]) for each in axes)):
        raise ShapeError(f"the axes {axes} of {x.shape} hold nothing, so they have no mean")
    mean = divide(x.sum(axes), count)
    return mean.moved("Unsqueeze", axes) if keepdims and axes else mean


def concatenate(tensors: Sequence[Any], axis: int = 0) -> ExactTensor:
    if not len(tensors):
        raise ShapeError("there is nothing to join; pass at least one tensor")
    first, *others = map(secret, tensors)
    return combine("Concat", [first, *others], axis=first.axis(axis))


def pad(x: Any, padding: Padding, *, onnx_order: bool = False) -> ExactTensor:
    """Zeros: a (before, after) pair for each axis, or with `onnx_order` all the befores and then all the afters."""
    x = secret(x)
    if onnx_order:
        flat = np.ravel(padding).tolist()
        if len(flat) != 2 * x.ndim:
            raise ShapeError(f"a tensor of shape {x.shape} needs {2 * x.ndim} paddings, not {flat}")
        padding = list(zip(flat[: x.ndim], flat[x.ndim :], strict=True))
    pairs = pad_pairs(padding, x.ndim)
    if not any(map(any, pairs)):
        return x
    shape = [fixed(size) + sum(pair) if any(pair) else size for size, pair in zip(x.shape, pairs, strict=True)]
    return x.through("PadZeros", shape, pads=onnx_pads(pairs))


def hard_sigmoid(x: Any) -> ExactTensor:
    """x / 6 + 1/2, cut to [0, 1]. The division rounds toward zero."""
    x = secret(x)
    if not 0 < x.scale < x.ring - 2:
        raise InputError(f"at scale {x.scale}, words of {x.ring} bits cannot hold 1/2 and 1; change the scale")
    half = 1 << x.scale - 1
    line = relu(divide(x, 6) + half)
    return line - relu(line - 2 * half)


def _approximated(function: Callable[[Tensor], Tensor]) -> Callable[[Any], ExactTensor]:
    def run(x: Any) -> ExactTensor:
        """EzPC fixes no bits for this function. It runs in checked fixed point, and returns to the nearest word."""
        graph, x = recording(), secret(x)
        if not 0 <= x.scale < x.ring - 2:
            raise InputError(f"words of {x.ring} bits at scale {x.scale} cannot hold this function; change the scale")
        real = graph.emit_typed(f"{EXACT_DOMAIN}.ToReal", [x.value], np.dtype(np.float32), x.shape, scale=x.scale)
        result = function(Tensor(real)).value
        return x.holding(graph.emit_typed(f"{EXACT_DOMAIN}.FromReal", [result], x.dtype, x.shape, scale=x.scale))

    return run


tanh, sigmoid, sqrt, rsqrt = map(_approximated, (Tensor.tanh, Tensor.sigmoid, Tensor.sqrt, Tensor.rsqrt))
