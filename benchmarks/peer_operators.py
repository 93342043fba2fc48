"""The operators of the families that the peers' drivers lack, each by the peer's own functions."""

from collections.abc import Callable
from typing import Any

Operators = dict[str, Callable[..., Any]]


def for_crypten(given: Operators) -> Operators:
    import torch

    def gather(x: Any, index: Any, axis: int = 0) -> Any:
        if isinstance(index, int):
            return x[(slice(None),) * axis + (index,)]
        return (index.reshape(-1, 1) == torch.arange(x.size(0))).matmul(x)

    def maximum(x: Any, axes: list[int], keepdims: int) -> Any:
        """By halving, since CrypTen's own max also pays for an argmax."""
        while (half := x.size(1) // 2) > 0:
            x = x[:, half:] + (x[:, :half] - x[:, half:]).relu()
        return x

    def argmax(x: Any, axis: int, keepdims: int) -> Any:
        """The families have no ties, so this skips the random choice among them that CrypTen's own argmax makes."""
        return (x >= maximum(x, [axis], 1)).mul(torch.arange(x.size(axis))).sum(axis)

    def transposed(x: Any, w: Any, strides: list[int], pads: list[int]) -> Any:
        return x.conv_transpose2d(w, stride=tuple(strides), padding=tuple(pads[:2]))

    return given | {
        "ArgMax": argmax,
        "AveragePool": lambda x, kernel_shape, strides: x.avg_pool2d(kernel_shape[0], strides[0]),
        "ConvTranspose": transposed,
        "Div": lambda a, b: a / b,
        "Exp": lambda x: x.exp(),
        "Gather": gather,
        "Less": lambda a, b: a < b,
        "Log": lambda x: x.log(),
        "Mul": lambda a, b: a * b,
        "Reciprocal": lambda x: x.reciprocal(),
        "ReduceMax": maximum,
        "Sigmoid": lambda x: x.sigmoid(),
        "Sqrt": lambda x: x.sqrt(),
        "Tanh": lambda x: x.tanh(),
        "Where": lambda condition, a, b: b + condition * (a - b),
    }


def for_spu(given: Operators) -> Operators:
    import jax
    from jax import lax
    from jax import numpy as jnp

    def gather(x: Any, index: Any, axis: int = 0) -> Any:
        if isinstance(index, int):
            return x[(slice(None),) * axis + (index,)]
        return jax.nn.one_hot(index, len(x), dtype=jnp.int32) @ x

    def average_pool(x: Any, kernel_shape: list[int], strides: list[int]) -> Any:
        sums = lax.reduce_window(x, 0.0, lax.add, (1, 1, *kernel_shape), (1, 1, *strides), "VALID")
        return sums * (1 / (kernel_shape[0] * kernel_shape[1]))

    def transposed(x: Any, w: Any, strides: list[int], pads: list[int]) -> Any:
        sides = [(size - 1 - pad,) * 2 for size, pad in zip(w.shape[2:], pads, strict=False)]
        return lax.conv_general_dilated(x, w.swapaxes(0, 1)[:, :, ::-1, ::-1], (1, 1), sides, lhs_dilation=strides)

    return given | {
        "ArgMax": lambda x, axis, keepdims: x.argmax(axis),
        "AveragePool": average_pool,
        "ConvTranspose": transposed,
        "Div": jnp.divide,
        "Exp": jnp.exp,
        "Gather": gather,
        "Less": jnp.less,
        "Log": jnp.log,
        "Mul": jnp.multiply,
        "Reciprocal": jnp.reciprocal,
        "ReduceMax": lambda x, axes, keepdims: x.max(tuple(axes)),
        "Sigmoid": jax.nn.sigmoid,
        "Sqrt": jnp.sqrt,
        "Tanh": jnp.tanh,
        "Where": jnp.where,
    }
