"""The exact mode's operators. They take integers as raw ring words, and wrap where a result does not fit.

Those with an ONNX name take that operator's inputs and attributes.
"""

import functools
from collections.abc import Callable
from typing import Any

from mpc_runtime.errors import InputError, ShapeError
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.operators.windows import Ints, explicit_window
from mpc_runtime.model.plan import EXACT_DOMAIN, within_limits
from mpc_runtime.ops import words
from mpc_runtime.ring import bilinear, patches
from mpc_runtime.tensor.fixed import Context, Origin, common_origin, public_bounds
from mpc_runtime.tensor.formats import Bounds, Format
from mpc_runtime.tensor.secret import Secret, Value
from mpc_runtime.tensor.wrapping import Wrapping, join

Handler = Callable[..., Wrapping]


def _as_words(context: Context, x: Value) -> Wrapping:
    engine = context.engine
    if (not x.integer or x.fraction) if isinstance(x, Secret) else x.dtype.kind == "f":
        raise InputError("the exact mode takes whole words, not reals")
    if isinstance(x, Secret):
        return Wrapping(engine, x.share, x.bounds).within(x.bounds)
    return Wrapping(engine, engine.constant(engine.ring.encode(x, 0)), bounds := public_bounds(x, 0)).within(bounds)


def _as_secret(context: Context, x: Wrapping, origin: Origin) -> Secret:
    """Its format is the whole word, so it is never settled."""
    return Secret(context, x.share, 0, x.bounds, origin, integer=True).but(format=Format(0, context.engine.ring.bits))


def _on_words(name: str, mixes_rows: Callable[..., bool] = lambda *_, **__: False) -> Callable[[Handler], Handler]:
    """Register a function of `Wrapping`s. `mixes_rows` takes the same arguments."""

    def register(handler: Handler) -> Handler:
        @functools.wraps(handler)
        def run(*inputs: Value, **attributes: Any) -> Secret:
            secrets = [x for x in inputs if isinstance(x, Secret)]
            if not secrets:
                raise InputError("an operator of the exact mode needs a secret input; compute this with NumPy")
            context = secrets[0].context
            result = handler(*(_as_words(context, x) for x in inputs), **attributes)
            shape, kept = result.share.shape, not mixes_rows(*inputs, **attributes)
            origins = (x.origin_in(shape, kept and x.ndim >= len(shape)) for x in secrets)
            return _as_secret(context, result, common_origin(*origins))

        operator(f"{EXACT_DOMAIN}.{name}")(run)
        return handler

    return register


def _second_has_rows(_: Value, second: Value, **__: Any) -> bool:
    return isinstance(second, Secret) and second.origin is not Origin.NONE


def _pairs(pads: Ints) -> tuple[tuple[int, int], ...]:
    return tuple(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def _along_first(*_: Value, axis: int) -> bool:
    return axis == 0


@_on_words("Add")
def add(a: Wrapping, b: Wrapping) -> Wrapping:
    return a + b


@_on_words("Sub")
def subtract(a: Wrapping, b: Wrapping) -> Wrapping:
    return a - b


@_on_words("Mul")
def multiply(a: Wrapping, b: Wrapping) -> Wrapping:
    return a.product(bilinear.Elementwise(), b)


@_on_words("Times")
def times(x: Wrapping, *, factor: int) -> Wrapping:
    return x * factor


@_on_words("MatMul", _second_has_rows)
def matmul(a: Wrapping, b: Wrapping) -> Wrapping:
    return a.product(bilinear.MatrixProduct(), b)


@_on_words("Conv", _second_has_rows)
def conv(
    x: Wrapping, w: Wrapping, *, kernel_shape: Ints, strides: Ints, dilations: Ints, pads: Ints, group: int
) -> Wrapping:
    return x.product(bilinear.Convolution(explicit_window(kernel_shape, strides, dilations, pads), group), w)


@_on_words("ConvTranspose", _second_has_rows)
def conv_transpose(
    x: Wrapping, w: Wrapping, *, kernel_shape: Ints, strides: Ints, dilations: Ints, pads: Ints, group: int
) -> Wrapping:
    return x.product(bilinear.TransposedConvolution(explicit_window(kernel_shape, strides, dilations, pads), group), w)


@_on_words("Concat", _along_first)
def concatenate(*tensors: Wrapping, axis: int) -> Wrapping:
    return join(tensors, axis)


@_on_words("PadZeros", lambda _, *, pads: any(_pairs(pads)[0]))
def pad(x: Wrapping, *, pads: Ints) -> Wrapping:
    pairs = _pairs(pads)
    if min(pads) < 0:
        raise ShapeError(f"the padding {pairs} is negative")
    within_limits([size + sum(pair) for size, pair in zip(x.share.shape, pairs, strict=True)])
    return x.map(lambda words: patches.pad(words, pairs), terms=1)


@_on_words("SumAlong", _along_first)
def add_up(x: Wrapping, *, axis: int) -> Wrapping:
    return x.map(lambda words: words.sum(axis, words.dtype), max(1, x.share.shape[axis]))


@_on_words("MaxAlong", _along_first)
def largest(x: Wrapping, *, axis: int) -> Wrapping:
    return words.largest(x, axis)


@_on_words("ArgMaxAlong", _along_first)
def first_largest(x: Wrapping, *, axis: int) -> Wrapping:
    return words.largest(x, axis, position=True)


@_on_words("Relu")
def relu(x: Wrapping) -> Wrapping:
    return x.relu()


@_on_words("ShiftRight")
def shift_right(x: Wrapping, *, bits: int) -> Wrapping:
    return x.split(bits)[0]


@_on_words("ClearLowBits")
def clear_low_bits(x: Wrapping, *, bits: int) -> Wrapping:
    if not 0 < bits < x.engine.ring.bits:
        raise InputError(f"{bits} low bits of a word cannot be cleared")
    cleared = Bounds(x.bounds.low >> bits, x.bounds.high >> bits) << bits
    return (x - x.low_bits(bits)).within(cleared)


@_on_words("DivideBy")
def divide(x: Wrapping, *, divisor: int, floor: int = 0) -> Wrapping:
    if divisor < 1 if floor else not divisor:
        raise InputError(f"words cannot be divided by {divisor}")
    return (words.floor_divide if floor else words.divide)(x, divisor)


@operator(f"{EXACT_DOMAIN}.ToReal")
def to_real(x: Secret, *, scale: int) -> Secret:
    """The real number that a word stands for, checked against the format's range. It keeps what bits it can."""
    context = x.context
    usual, spare = context.format, context.engine.ring.bits - 8 - context.format.width
    extra = max(0, min(scale - usual.fraction, spare))
    real = Secret(context, x.share, scale, x.bounds, x.origin)
    return real.but(format=Format(usual.fraction + extra, usual.width + extra)).settle(signed=True)


@operator(f"{EXACT_DOMAIN}.FromReal")
def from_real(x: Secret, *, scale: int) -> Secret:
    """The nearest word."""
    x = x.verify()
    whole, extra = Wrapping(x.context.engine, x.share, x.bounds), x.fraction - scale
    nearest = (whole + (1 << extra - 1)).split(extra)[0] if extra > 0 else whole * (1 << -extra)
    return _as_secret(x.context, nearest, x.origin)
