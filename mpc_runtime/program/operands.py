"""Secret tensors and constants as the inputs of one operator, in a common type."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpc_runtime.errors import InputError
from mpc_runtime.model.arrays import as_numbers
from mpc_runtime.program.traced import Traced
from mpc_runtime.program.values import Public, Value, recording
from mpc_runtime.ring.words import Words

_BOOL, _INTEGER, _REAL = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)


def clear(operand: Any) -> Words:
    return operand.values if isinstance(operand, Public) else as_numbers("a constant", operand)


def common_type(operands: tuple[Any, ...], least: str) -> np.dtype[Any]:
    """`least` is the simplest kind that the operator takes: "b", "i" or "f". Constants never widen a real type."""
    if any(getattr(x, "scale", None) is not None for x in operands):
        raise InputError("exact words cannot meet real tensors; the exact mode has its functions in mpc.ezpc")
    secrets = [x.dtype for x in operands if isinstance(x, Traced)]
    kinds = {least, *(x.dtype.kind if isinstance(x, Traced) else clear(x).dtype.kind for x in operands)}
    if "f" in kinds:
        return np.result_type(_REAL, *(dtype for dtype in secrets if dtype.kind == "f"))
    return _BOOL if kinds == {"b"} else _INTEGER


def as_value(operand: Any, dtype: DTypeLike) -> Value:
    from onnx.helper import np_dtype_to_tensor_dtype

    graph, wanted = recording(), np.dtype(dtype)
    if isinstance(operand, Traced):
        same = operand.dtype == wanted
        return operand.value if same else graph.emit("Cast", operand.value, to=np_dtype_to_tensor_dtype(wanted))
    array = clear(operand)
    if array.dtype == np.uint64 and wanted.kind == "i" and array.max(initial=0) >> 63:
        raise InputError(f"a constant is {array.max()}, past the range of int64; scale it down")
    return graph.public(array.astype(wanted)) if isinstance(operand, Public) else graph.weight(array, wanted)


def as_values(*operands: Any, least: str = "i") -> list[Value]:
    dtype = common_type(operands, least)
    return [as_value(x, dtype) for x in operands]
