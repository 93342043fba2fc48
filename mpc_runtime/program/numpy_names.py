"""NumPy's own functions, when an argument is a secret tensor."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mpc_runtime.errors import ShapeError, UnsupportedModelError
from mpc_runtime.program import functional, tensor
from mpc_runtime.program.indexing import slice_along
from mpc_runtime.program.tensor import Tensor, lift
from mpc_runtime.program.values import fixed

_SAME_NAME = """all any argmax argmin ceil cos cumsum dot exp flip floor log mean moveaxis prod reciprocal sign sin
    sqrt square squeeze std sum swapaxes take tanh var add matmul maximum minimum amax amin"""
_METHODS = {name: name for name in _SAME_NAME.split()} | {
    "subtract": "sub", "multiply": "mul", "negative": "neg", "positive": "__pos__", "absolute": "abs", "rint": "round",
    "round": "round", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq",
    "not_equal": "ne", "bitwise_and": "__and__", "bitwise_or": "__or__", "bitwise_xor": "__xor__",
    "invert": "__invert__", "max": "amax", "min": "amin",
}  # fmt: skip


def _split(x: Tensor, sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    length = fixed(x.shape[x.axis(axis)])
    if isinstance(sections, int):
        if sections < 1 or length % sections:
            raise ShapeError(f"axis {axis} of {x.shape} does not split into {sections} equal parts")
        return x.split([length // sections] * sections, axis)
    cuts = itertools.pairwise([None, *sections, None])
    return [slice_along(x, slice(*cut), x.axis(axis)) for cut in cuts]


def _pad(x: Tensor, pad_width: Any, mode: str = "constant", constant_values: float | None = None) -> Tensor:
    one_pair = isinstance(pad_width, Sequence) and isinstance(pad_width[0], int)
    widths = [(pad_width[0], pad_width[-1])] * x.ndim if one_pair else pad_width
    return functional.pad(x, widths, mode, constant_values)


def _logical(method: str) -> Callable[..., Tensor]:
    return lambda *operands: getattr(Tensor, method)(*(lift(x).astype(bool) for x in operands))


_TAKE_CONSTANTS = {
    **{name: getattr(functional, name) for name in ("concatenate", "stack", "where", "einsum")},
    **{name: getattr(tensor, name) for name in ("divide", "floor_divide", "remainder", "power")},
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(Tensor, method) for name, method in _METHODS.items()},
    **_TAKE_CONSTANTS,
    **{f"logical_{name}": _logical(f"__{name}__") for name in ("and", "or", "xor")},
    "logical_not": _logical("__invert__"),
    "clip": lambda x, a_min=None, a_max=None: x.clip(a_min, a_max),
    "reshape": lambda x, shape: x.reshape(shape),
    "broadcast_to": lambda x, shape: x.broadcast_to(shape),
    "transpose": lambda x, axes=None: x.T if axes is None else x.permute(axes),
    "expand_dims": lambda x, axis: x.unsqueeze(axis),
    "ravel": lambda x: x.flatten(),
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "split": _split,
    "pad": _pad,
}


def call(name: str, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if (function := _FUNCTIONS.get(name)) is None:
        raise UnsupportedModelError(f"numpy.{name} does not take secret tensors; docs/tensors.md lists what does")
    try:
        inspect.signature(function).bind(*operands, **options)
    except TypeError as error:
        advice = "write a = a + x rather than a += x" if "out" in options else "see docs/tensors.md"
        raise UnsupportedModelError(f"numpy.{name} on a secret tensor: {error}; {advice}") from None
    first = operands[0] if name in _TAKE_CONSTANTS else lift(operands[0])
    return function(first, *operands[1:], **options)
