"""The secret tensor that a traced function computes with. It reads like a NumPy array or a torch tensor."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mpc_runtime.errors import InputError, ShapeError, UnsupportedModelError
from mpc_runtime.program.operands import as_value, as_values, clear, common_type
from mpc_runtime.program.traced import Axes, Traced
from mpc_runtime.program.values import Public, fixed, public, recording


def apply(operator: str, *operands: Any, least: str = "i", **attributes: Any) -> "Tensor":
    """An ONNX operator on tensors and constants of one type."""
    return Tensor(recording().emit(operator, *as_values(*operands, least=least), **attributes))


def lift(operand: Any, least: str = "b") -> "Tensor":
    """A tensor of at least that kind, even of a constant."""
    if isinstance(operand, Tensor) and "bif".find(operand.dtype.kind) >= "bif".find(least):
        return operand
    return Tensor(*as_values(operand, least=least))


def _unary(operator: str, least: str = "f") -> Callable[["Tensor"], "Tensor"]:
    return lambda x: apply(operator, x, least=least)


def _rounding(operator: str) -> Callable[["Tensor"], "Tensor"]:
    return lambda x: apply(operator, x) if x.dtype.kind == "f" else x


def _binary(operator: str, reflected: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda x, other: apply(operator, other, x) if reflected else apply(operator, x, other)


def _logical(operator: str) -> Callable[["Tensor", Any], "Tensor"]:
    def run(x: "Tensor", other: Any) -> "Tensor":
        kind = common_type((x, other), "b").kind
        if kind == "f":
            raise InputError("&, | and ^ take conditions or integers, not reals; put each comparison in brackets")
        return apply(operator if kind == "b" else f"Bitwise{operator}", x, other, least="b")

    return run


def _reduction(operator: str, least: str = "i") -> Callable[..., "Tensor"]:
    def run(
        x: "Tensor", axis: Axes = None, keepdims: bool = False, *, dim: Axes = None, keepdim: bool = False
    ) -> "Tensor":
        x, axes = lift(x, least), x.axes(dim if axis is None else axis)
        if operator not in ("ReduceSum", "ReduceProd") and any(x.shape[each] == 0 for each in axes):
            raise ShapeError(f"the axes {axes} of {x.shape} hold nothing, so {operator} has no answer")
        return x.moved(operator, axes, keepdims=int(keepdims or keepdim)) if axes else x

    return run


def _position(operator: str) -> Callable[..., "Tensor"]:
    def run(
        x: "Tensor", axis: int | None = None, keepdims: bool = False, *, dim: int | None = None, keepdim: bool = False
    ) -> "Tensor":
        chosen, kept = dim if axis is None else axis, keepdims or keepdim
        if chosen is None:
            return run(x.flatten(), 0).reshape([1] * x.ndim * kept)
        if x.shape[x.axis(chosen)] == 0:
            raise ShapeError(f"axis {chosen} of {x.shape} is empty, so {operator} has no answer")
        return apply(operator, x, axis=x.axis(chosen), keepdims=int(kept))

    return run


class Extremes(NamedTuple):
    values: "Tensor"
    indices: "Tensor"


def _extreme(values: Callable[..., "Tensor"], indices: Callable[..., "Tensor"]) -> Callable[..., Any]:
    def run(x: "Tensor", *unnamed: Any, dim: int | None = None, **options: Any) -> Any:
        if unnamed:
            raise InputError(
                "with an axis, NumPy's max and min give values, and torch's give (values, indices); write axis= for "
                "the first or dim= for the second"
            )
        return values(x, **options) if dim is None else Extremes(values(x, dim, **options), indices(x, dim, **options))

    return run


def divide(a: Any, b: Any) -> "Tensor":
    if isinstance(b, Traced):
        return apply("Div", a, b, least="f")
    if not (divisor := clear(b)).all():
        raise InputError("a secret is divided by a constant that holds a zero; check the divisor")
    inverse = 1 / divisor.astype(np.float64)  # the owner inverts once, so that the parties only multiply
    return apply("Mul", a, public(inverse) if isinstance(b, Public) else inverse, least="f")


def remainder(a: Any, b: Any) -> "Tensor":
    if common_type((a, b), "i").kind == "f":
        raise UnsupportedModelError("// and % take integers here; for reals, write (a / b).floor()")
    return apply("Mod", a, b)


def floor_divide(a: Any, b: Any) -> "Tensor":
    return apply("Div", apply("Sub", a, remainder(a, b)), b)


def power(base: Any, exponent: Any) -> "Tensor":
    """A constant exponent is public: it decides which products are taken."""
    return apply("Pow", base, exponent if isinstance(exponent, Traced | Public) else public(exponent))


def where(condition: Any, a: Any, b: Any) -> "Tensor":
    """a where the condition holds, else b. Both are computed, so nobody learns which was taken."""
    return Tensor(recording().emit("Where", lift(condition).astype(bool).value, *as_values(a, b, least="b")))


class Tensor(Traced):
    """Methods take NumPy's `axis` and `keepdims`, or torch's `dim` and `keepdim`."""

    __add__ = __radd__ = add = _binary("Add")
    __mul__ = __rmul__ = mul = _binary("Mul")
    __sub__ = sub = _binary("Sub")
    __rsub__ = _binary("Sub", reflected=True)
    __matmul__ = matmul = _binary("MatMul")
    __rmatmul__ = _binary("MatMul", reflected=True)
    __truediv__ = div = divide
    __floordiv__, __mod__ = floor_divide, remainder
    __pow__ = pow = power
    __lt__ = lt = _binary("Less")
    __le__ = le = _binary("LessOrEqual")
    __gt__ = gt = _binary("Greater")
    __ge__ = ge = _binary("GreaterOrEqual")
    __and__ = __rand__ = _logical("And")
    __or__ = __ror__ = _logical("Or")
    __xor__ = __rxor__ = _logical("Xor")
    __neg__ = neg = _unary("Neg", "i")
    __abs__ = abs = _unary("Abs", "i")
    maximum, minimum = _binary("Max"), _binary("Min")
    relu, sign = _unary("Relu", "i"), _unary("Sign", "i")
    exp, log, sqrt, reciprocal = _unary("Exp"), _unary("Log"), _unary("Sqrt"), _unary("Reciprocal")
    sigmoid, tanh, erf, gelu = _unary("Sigmoid"), _unary("Tanh"), _unary("Erf"), _unary("Gelu")
    sin, cos = _unary("Sin"), _unary("Cos")
    floor, ceil, round = _rounding("Floor"), _rounding("Ceil"), _rounding("Round")
    sum, prod, mean = _reduction("ReduceSum"), _reduction("ReduceProd"), _reduction("ReduceMean", "f")
    amax, amin = _reduction("ReduceMax"), _reduction("ReduceMin")
    argmax, argmin = _position("ArgMax"), _position("ArgMin")
    max, min = _extreme(amax, argmax), _extreme(amin, argmin)

    def __rtruediv__(self, other: Any) -> "Tensor":
        return divide(other, self)

    def __rfloordiv__(self, other: Any) -> "Tensor":
        return floor_divide(other, self)

    def __rmod__(self, other: Any) -> "Tensor":
        return remainder(other, self)

    def __rpow__(self, other: Any) -> "Tensor":
        return power(other, self)

    def __pos__(self) -> "Tensor":
        return self

    def __invert__(self) -> "Tensor":
        if self.dtype.kind == "f":
            raise InputError("~ takes a condition or integers, not reals; put the comparison in brackets")
        return apply("Not", self, least="b") if self.dtype.kind == "b" else public(-1) - self

    def __eq__(self, other: Any) -> "Tensor":  # type: ignore[override]
        return apply("Equal", self, other, least="b")

    def __ne__(self, other: Any) -> "Tensor":  # type: ignore[override]
        return ~(self == other)

    eq, ne, __hash__ = __eq__, __ne__, Traced.__hash__

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **options: Any) -> Any:
        from mpc_runtime.program.numpy_names import call

        return call(function.__name__ if method == "__call__" else f"{function.__name__}.{method}", operands, options)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        from mpc_runtime.program.numpy_names import call

        return call(function.__name__, operands, options)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        if np.dtype(dtype).kind not in "biuf":
            raise InputError(f"a secret tensor cannot hold {np.dtype(dtype)}; choose a real, integer or bool type")
        return Tensor(as_value(self, dtype))

    def square(self) -> "Tensor":
        return self * self

    def rsqrt(self) -> "Tensor":
        return self**-0.5

    def dot(self, other: Any) -> "Tensor":
        if self.ndim == 0 or (other := lift(other, "i")).ndim not in (1, 2):
            raise ShapeError("dot takes vectors and matrices; use * for scalars, and @ or einsum for more axes")
        return self @ other

    def clip(self, min: Any = None, max: Any = None) -> "Tensor":
        """Bounds that are plain numbers are public, as ONNX's are."""
        x = self
        for bound, operator in ((min, "Max"), (max, "Min")):
            x = x if bound is None else apply(operator, x, public(bound) if isinstance(bound, int | float) else bound)
        return x

    clamp = clip

    def where(self, condition: Any, other: Any) -> "Tensor":
        return where(condition, self, other)

    def softmax(self, axis: int = -1, *, dim: int | None = None) -> "Tensor":
        return apply("Softmax", self, least="f", axis=self.axis(axis if dim is None else dim))

    def log_softmax(self, axis: int = -1, *, dim: int | None = None) -> "Tensor":
        return apply("LogSoftmax", self, least="f", axis=self.axis(axis if dim is None else dim))

    def cumsum(self, axis: int | None = None, *, dim: int | None = None) -> "Tensor":
        chosen = dim if axis is None else axis
        x = lift(self.flatten() if chosen is None else self, "i")
        return x.moved("CumSum", x.axis(chosen or 0))

    def any(self, *axis: Any, **options: Any) -> "Tensor":
        return self.astype(bool).sum(*axis, **options) > public(0)

    def all(self, *axis: Any, **options: Any) -> "Tensor":
        return ~(~self.astype(bool)).any(*axis, **options)

    def var(
        self,
        axis: Axes = None,
        *,
        ddof: int | None = None,
        keepdims: bool = False,
        dim: Axes = None,
        keepdim: bool = False,
        unbiased: bool | None = None,
    ) -> "Tensor":
        """The divisor is n, as in NumPy. With torch's `dim` it is n - 1, as there, unless `unbiased` is false."""
        axes = self.axes(dim if axis is None else axis)
        lost = int(dim is not None if unbiased is None else unbiased) if ddof is None else ddof
        variance = (self - self.mean(axes, True)).square().mean(axes, keepdims or keepdim)
        if not lost:
            return variance
        if (count := math.prod(fixed(self.shape[each]) for each in axes)) <= lost:
            raise ShapeError(f"the axes {axes} of {self.shape} hold too few elements for a variance with ddof={lost}")
        return variance * public(count / (count - lost))

    def std(self, *axis: Any, **options: Any) -> "Tensor":
        return self.var(*axis, **options).sqrt()
