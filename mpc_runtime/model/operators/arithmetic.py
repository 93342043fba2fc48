"""Elementwise arithmetic beyond sums and products, rounding, casts and bits."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mpc_runtime.model.graph import ELEMENT_TYPES, Graph, Step
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.ops import exponential, integers, logic, roots, rounding
from mpc_runtime.ops.precise import stepped
from mpc_runtime.ops.rounding import as_real
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Secret, Value

operator("Abs", clear=np.abs, wraps=True)(logic.absolute)
operator("Sign", clear=np.sign, jumps=True)(logic.sign)


@operator("Neg", wraps=True)
def negate(x: Value) -> Value:
    return -x


@operator("Sum", wraps=True)
def total(first: Value, *others: Value) -> Value:
    return sum(others, first)


@operator("Mean")
def mean(first: Value, *others: Value) -> Value:
    return sum(others, first) * (1 / (1 + len(others)))


@operator("Max")
def largest(*tensors: Value) -> Value:
    return functools.reduce(logic.largest, tensors)


@operator("Min")
def smallest(*tensors: Value) -> Value:
    return functools.reduce(logic.smallest, tensors)


def _divide_public(a: Words, b: Words) -> Words:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise ZeroDivisionError("a size is divided by zero")
    return (a - np.fmod(a, b)) // b


@operator("Div", clear=_divide_public)
def divide(a: Value, b: Value) -> Value:
    return roots.divide(a, b)


@operator("Pow", public_if_fixed=(1,), clear=lambda x, exponent: np.power(x, exponent).astype(x.dtype), wraps=True)
def power(x: Secret, exponent: Value) -> Secret:
    return exponential.power(x, exponent)


@operator("DivideIntegers", clear=_divide_public, internal=True, wraps=True)
def divide_integers(a: Secret, b: Secret) -> Secret:
    return integers.divide_whole(a, b)[0]


@operator("Mod", clear=lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b), jumps=True)
def modulo(a: Secret, b: Secret, *, fmod: int = 0) -> Secret:
    return integers.remainder(a, b, floored=not fmod)


def _register_rounding(name: str, secure: Callable[[Secret], Secret], clear: Callable[[Words], Words]) -> None:
    @operator(name, clear=clear, jumps=True)
    def rounded(x: Secret) -> Secret:
        return as_real(secure(x))


_register_rounding("Floor", rounding.floor, np.floor)
_register_rounding("Ceil", rounding.ceil, np.ceil)
_register_rounding("Round", rounding.round_even, np.rint)


@operator("Cast", choices={"to": ELEMENT_TYPES})
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    dtype: np.dtype[Any] = np.dtype(ELEMENT_TYPES[to])
    if not isinstance(x, Secret):
        with np.errstate(invalid="ignore"):  # T5 casts the logarithm of zero, and then selects another value
            return x.astype(dtype)
    if dtype.kind == "b":
        return logic.non_zero(x)
    return as_real(x) if dtype.kind == "f" else rounding.wrap(x if x.integer else rounding.trunc(x), dtype)


@operator("CastLike", lowering=True)
def cast_like(graph: Graph, step: Step, x: str, like: str, *, saturate: int = 1, round_mode: str = "up") -> None:
    graph.then(step, "Cast", [x], step.outputs[0], to=graph.element_type(like))


operator("BitwiseAnd", clear=np.bitwise_and)(integers.bitwise_and)


@operator("BitwiseOr", clear=np.bitwise_or)
def bitwise_or(a: Secret, b: Secret) -> Secret:
    return -integers.bitwise_and(a, b) + a + b


@operator("BitwiseXor", clear=np.bitwise_xor)
def bitwise_xor(a: Secret, b: Secret) -> Secret:
    return integers.bitwise_and(a, b) * -2 + a + b


@operator("BitwiseNot", clear=np.invert, wraps=True)
def bitwise_not(x: Secret) -> Secret:
    return -1 - x


@operator(
    "BitShift",
    choices={"direction": ("LEFT", "RIGHT")},
    clear=lambda x, count, direction: (np.left_shift if direction == "LEFT" else np.right_shift)(x, count),
    wraps=True,
)
def bit_shift(x: Secret, count: Secret, *, direction: str) -> Secret:
    """A count that is negative, or that the integers' format cannot hold as a power of two, fails its row."""
    most = x.context.integer_format.width - 1
    steps = rounding.reached(count, np.arange(most + 1))
    (1 - steps[..., 0] + steps[..., most]).forbid()
    power = stepped(steps[..., :most], [1 << place for place in range(most)])
    return x * power if direction == "LEFT" else integers.divide_whole(x, power, floored=True)[0]
