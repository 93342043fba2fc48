"""Arithmetic modulo a prime below 2^50, on integers held exactly in doubles, as portable LLVM vector code.

A fused multiply-add gives the low half of a product, so every step is exact. This code runs while a kernel is
compiled, and tracks a bound on each value, in multiples of the prime: it adds a reduction wherever one is needed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

from mpc_runtime.engines.two_party.steps import step

LANES = 8
LIMIT = 4.0  # below this, the quotient of a product with a reduced value is under 2^51
REDUCED = 0.5
_ROUNDER = 1.5 * 2.0**52  # adding this to a number under 2^51 rounds it to an integer
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


@dataclass(frozen=True)
class Value:
    """A vector of integers, each at most `bound` times the prime in magnitude."""

    code: Any
    bound: float


def product_bound(value: Value) -> float:
    """Half the prime from rounding the quotient, and 2^-52 of the product from its two inexact factors."""
    return REDUCED + value.bound / 8


class Field:
    """Emits vector instructions modulo one prime."""

    def __init__(self, builder: Any, prime: Any) -> None:
        self.builder = builder
        self._prime = self._spread(prime)
        self._reciprocal = self._spread(builder.fdiv(ir.DoubleType()(1.0), prime))

    def load(self, array: Any, offset: int = 0, bound: float = REDUCED) -> Value:
        return Value(self.builder.load(self._vector_at(array, offset), align=8), bound)

    def load_scalar(self, array: Any, offset: int = 0) -> Value:
        return Value(self._spread(self.builder.load(self.at(array, offset))), REDUCED)

    def gather(self, array: Any, indices: Any) -> Value:
        code = _VECTOR(ir.Undefined)
        for lane in range(LANES):
            place = self.builder.gep(array, [self.builder.load(self.at(indices, lane))])
            code = self.builder.insert_element(code, self.builder.load(place), ir.IntType(32)(lane))
        return Value(code, REDUCED)

    def store(self, array: Any, offset: int, value: Value, bound: float = REDUCED) -> None:
        self.builder.store(self.within(value, bound).code, self._vector_at(array, offset), align=8)

    def at(self, array: Any, offset: int) -> Any:
        return self.builder.gep(array, [ir.IntType(64)(offset)])

    def within(self, value: Value, bound: float) -> Value:
        """The value itself if it is small enough, or else its residue nearest to zero."""
        return value if value.bound <= bound else Value(self._remainder(value.code), REDUCED)

    def add(self, a: Value, b: Value) -> Value:
        a, b = self._summable(a, b)
        return Value(self.builder.fadd(a.code, b.code), a.bound + b.bound)

    def subtract(self, a: Value, b: Value) -> Value:
        a, b = self._summable(a, b)
        return Value(self.builder.fsub(a.code, b.code), a.bound + b.bound)

    def multiply(self, a: Value, reduced: Value) -> Value:
        assert a.bound <= LIMIT and reduced.bound <= REDUCED
        high = self.builder.fmul(a.code, reduced.code)
        low = self._fused(a.code, reduced.code, self.builder.fneg(high))
        return Value(self.builder.fadd(self._remainder(high), low), product_bound(a))

    def transpose(self, rows: list[Value]) -> list[Value]:
        codes = [row.code for row in rows]
        mask = ir.VectorType(ir.IntType(32), LANES)
        for bit in (1, 2, 4):
            upper = mask([LANES + lane - bit if lane & bit else lane for lane in range(LANES)])
            lower = mask([LANES + lane if lane & bit else lane + bit for lane in range(LANES)])
            codes = [
                self.builder.shuffle_vector(codes[row & ~bit], codes[row | bit], lower if row & bit else upper)
                for row in range(LANES)
            ]
        return [Value(code, max(row.bound for row in rows)) for code in codes]

    def _summable(self, a: Value, b: Value) -> tuple[Value, Value]:
        if a.bound + b.bound > LIMIT:
            a = self.within(a, REDUCED)
        return a, self.within(b, LIMIT - a.bound)

    def _remainder(self, code: Any) -> Any:
        rounder = _VECTOR([_ROUNDER] * LANES)
        quotient = self.builder.fsub(self._fused(code, self._reciprocal, rounder), rounder)
        return self._fused(self.builder.fneg(quotient), self._prime, code)

    def _fused(self, a: Any, b: Any, c: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.fma.v{LANES}f64")
        return self.builder.call(function, [a, b, c])

    def _spread(self, scalar: Any) -> Any:
        first = self.builder.insert_element(_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    def _vector_at(self, array: Any, offset: int) -> Any:
        return self.builder.bitcast(self.at(array, offset), _VECTOR.as_pointer())


def vector_step(emit: Callable[..., None]) -> Any:
    """A step of `emit(field, *pointers)`, whose scalar is the prime."""
    return step(lambda builder, prime, *pointers: emit(Field(builder, prime), *pointers))


def subroutine(function: Callable[..., None]) -> Callable[..., None]:
    """A part of several kernels that is too large to inline."""
    return numba.njit(nogil=True)(function)
