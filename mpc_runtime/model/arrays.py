"""Users' arrays, whichever library they come from."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from mpc_runtime.errors import InputError
from mpc_runtime.ring.words import Words


def is_torch(value: object, kind: str = "Tensor") -> bool:
    """Never imports torch: a program that has one of its objects has imported it."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module if kind == "Module" else getattr(torch, kind))


def from_torch(value: Any) -> Any:
    """A torch tensor as an array, from any device and whether or not it tracks gradients. Other values as they are."""
    if not is_torch(value):
        return value
    narrow = value.is_floating_point() and value.element_size() < 4  # NumPy has no bfloat16
    return (value.float() if narrow else value).numpy(force=True)


def like_inputs(array: Words, inputs: Iterable[Any]) -> Any:
    """A torch tensor, on the device of the first input that is one; else the array."""
    example = next(filter(is_torch, inputs), None)
    return array if example is None else sys.modules["torch"].from_numpy(array).to(example.device)


def as_numbers(what: str, value: Any) -> Words:
    try:
        array = np.asarray(from_torch(value))
    except (ValueError, TypeError):
        raise InputError(f"{what} is not a rectangular array of numbers") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} holds {array.dtype} values; pass real numbers")
    return array
