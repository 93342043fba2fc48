"""Ring words with a scale: in the clear, and as the secret tensor of an exact program."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpc_runtime.errors import InputError, RangeError, UnsupportedModelError
from mpc_runtime.model.arrays import as_numbers
from mpc_runtime.model.plan import EXACT_DOMAIN
from mpc_runtime.program import tracing
from mpc_runtime.program.traced import Traced
from mpc_runtime.program.values import Size, Value, recording

DEFAULT_SCALE = 12
_MAX_SCALE = 128


def word_type(ring: int) -> np.dtype[Any]:
    if ring not in (32, 64):
        raise InputError(f"there is no ring of {ring} bits; choose 32 or 64")
    return np.dtype(f"int{ring}")


def checked_scale(scale: int) -> int:
    if not (isinstance(scale, int | np.integer) and abs(scale) <= _MAX_SCALE):
        raise InputError(f"a scale is a whole number of bits within ±{_MAX_SCALE}, not {scale!r}; scale products down")
    return int(scale)


class Words:
    """Signed integers in the clear. Each stands for its value divided by 2^scale."""

    __array_ufunc__ = None  # NumPy's arithmetic would drop the scale

    def __init__(self, values: ArrayLike, scale: int = DEFAULT_SCALE, ring: int = 64) -> None:
        array, dtype = as_numbers("the words", values), word_type(ring)
        if array.size and array.dtype.kind == "f":
            raise InputError("words are whole numbers of at most 64 bits; for reals, call Words.from_real")
        limits = np.iinfo(dtype)
        for end in (int(array.min(initial=0)), int(array.max(initial=0))):
            if not limits.min <= end <= limits.max:
                raise RangeError(f"{end} does not fit a signed word of {ring} bits; use a lower scale or a wider ring")
        self.values: NDArray[Any] = array.astype(dtype, copy=False)
        self.scale, self.ring = checked_scale(scale), ring

    @classmethod
    def from_real(cls, values: ArrayLike, scale: int = DEFAULT_SCALE, ring: int = 64) -> Self:
        """Times 2^scale and cut toward zero, as EzPC encodes."""
        with np.errstate(over="ignore"):
            whole = np.trunc(np.ldexp(as_numbers("the values", values).astype(np.float64), checked_scale(scale)))
        limit = -float(np.iinfo(word_type(ring)).min)
        if not ((whole >= -limit) & (whole < limit)).all():
            raise RangeError(
                f"a value is NaN or outside ±{limit / 2.0**scale:g}, the range of {ring} bits at scale {scale}; use a "
                "lower scale or a wider ring"
            )
        return cls(whole.astype(np.int64), scale, ring)

    def to_real(self) -> NDArray[np.float64]:
        return np.ldexp(self.values.astype(np.float64), -self.scale)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def reshape(self, *sizes: Any) -> Self:
        return type(self)(self.values.reshape(*sizes), self.scale, self.ring)

    def transpose(self, *axes: Any) -> Self:
        return type(self)(self.values.transpose(*axes), self.scale, self.ring)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.values[index], self.scale, self.ring)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<Words of shape {self.shape}, scale {self.scale}, {self.ring} bits>"

    def as_input(self) -> "Input":
        return Input(self.shape, self.scale, self.ring)


class Input(tracing.Input):
    """Stands in for example `Words`. A size that is text is dynamic."""

    def __init__(self, shape: Sequence[int | str], scale: int = DEFAULT_SCALE, ring: int = 64) -> None:
        super().__init__(shape, word_type(ring))
        self.scale = checked_scale(scale)

    def tensor(self, name: str) -> "ExactTensor":
        return ExactTensor(recording().input(name, self.dtype, self.shape, self.scale), self.scale)


class ExactTensor(Traced):
    """Its scale is bookkeeping that changes no word: products add scales, and sums need equal ones."""

    scale: int
    __array_ufunc__ = None

    def __init__(self, value: Value, scale: int) -> None:
        super().__init__(value)
        self.scale = checked_scale(scale)

    @property
    def ring(self) -> int:
        return 8 * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"<secret words of shape {self.shape}, scale {self.scale}, {self.ring} bits>"

    def with_scale(self, scale: int) -> "ExactTensor":
        """The same words, read at another scale."""
        return ExactTensor(self.value, scale)

    def through(self, name: str, shape: Sequence[Size] | None = None, /, **attributes: Any) -> "ExactTensor":
        """Apply an exact operator that takes one tensor."""
        result = self.shape if shape is None else shape
        operation = f"{EXACT_DOMAIN}.{name}"
        return self.holding(recording().emit_typed(operation, [self.value], self.dtype, result, **attributes))

    def along(self, name: str, axis: int) -> "ExactTensor":
        """Apply one that reduces an axis."""
        axis = self.axis(axis)
        return self.through(name, self.shape[:axis] + self.shape[axis + 1 :], axis=axis)

    def times(self, factor: int) -> "ExactTensor":
        half = 1 << self.ring - 1
        return self.through("Times", factor=(factor + half) % (2 * half) - half)

    def _addend(self, other: Any) -> "ExactTensor":
        """A plain integer is a word at this tensor's scale."""
        return secret(Words(other, self.scale, self.ring) if isinstance(other, int | np.integer) else other)

    def __add__(self, other: Any) -> "ExactTensor":
        return combine("Add", [self, self._addend(other)])

    def __sub__(self, other: Any) -> "ExactTensor":
        return combine("Sub", [self, self._addend(other)])

    def __rsub__(self, other: Any) -> "ExactTensor":
        return self._addend(other) - self

    def __neg__(self) -> "ExactTensor":
        return self.times(-1)

    def __mul__(self, other: Any) -> "ExactTensor":
        """A plain integer is a word at scale 0."""
        factor = Words(other, 0, self.ring) if isinstance(other, int | np.integer) else other
        return combine("Mul", [self, factor], product=True)

    def __matmul__(self, other: Any) -> "ExactTensor":
        right = secret(other)
        left = self.unsqueeze(0) if self.ndim == 1 else self
        y = combine("MatMul", [left, right.unsqueeze(1) if right.ndim == 1 else right], product=True)
        return y.squeeze([axis for axis, x in ((-2, self), (-1, right)) if x.ndim == 1])

    def __rmatmul__(self, other: Any) -> "ExactTensor":
        return secret(other) @ self

    __radd__, __rmul__ = __add__, __mul__

    def _refuse_to_compare(self, other: object) -> Any:
        raise UnsupportedModelError("the exact mode compares only by relu, argmax and max_pool, and never branches")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_to_compare
    __hash__ = Traced.__hash__

    def sum(self, axis: int | Sequence[int] | None = None) -> "ExactTensor":
        total = self
        for each in sorted(self.axes(axis), reverse=True):
            total = total.along("SumAlong", each)
        return total


def secret(operand: Any) -> ExactTensor:
    """`Words` as a secret weight of the program that is being traced."""
    if isinstance(operand, ExactTensor):
        return operand
    if not isinstance(operand, Words):
        raise InputError(
            f"the exact mode takes words with a scale, not a {type(operand).__name__}; make inputs and weights with "
            "ezpc.read_inp, ezpc.Words or ezpc.Words.from_real"
        )
    return ExactTensor(recording().weight(operand.values, operand.values.dtype), operand.scale)


def combine(name: str, operands: Sequence[Any], product: bool = False, **attributes: Any) -> ExactTensor:
    """An exact operator whose result has the shape that ONNX's of that name gives."""
    graph, tensors = recording(), [secret(each) for each in operands]
    rings, scales = [x.ring for x in tensors], [x.scale for x in tensors]
    if len(set(rings)) > 1:
        raise InputError(f"{name} got words of {' and '.join(map(str, rings))} bits; read all with the same ring=")
    if not product and len(set(scales)) > 1:
        raise InputError(
            f"{name} got the scales {' and '.join(map(str, scales))}; bring them together with scale_up or scale_down, "
            "or call with_scale if the words are meant as they are"
        )
    reals = [Value(x.value.name, np.dtype(np.float32), x.shape) for x in tensors]
    shape = graph.infer(name, *reals, **attributes)[1]
    value = graph.emit_typed(f"{EXACT_DOMAIN}.{name}", reals, tensors[0].dtype, shape, **attributes)
    return ExactTensor(value, sum(scales) if product else scales[0])
