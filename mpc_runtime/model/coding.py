"""What a client does around a model of tables: text becomes codes, floats become keys, and scores become maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpc_runtime.errors import InputError
from mpc_runtime.model.plan import Port
from mpc_runtime.ring.words import Words

KEY_BITS = {"float32": 32, "float64": 56}


def first_place(mask: Words) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))


def ordinals(values: Words) -> Words:
    """Consecutive integers for consecutive floats. Both zeros give 0."""
    magnitudes = np.abs(values).view(f"i{values.itemsize}").astype(np.int64)
    return np.where(values < 0, -magnitudes, magnitudes)


def from_ordinals(numbers: Words, dtype: str) -> Words:
    magnitudes = np.abs(numbers).astype(f"i{np.dtype(dtype).itemsize}").view(dtype)
    return np.where(numbers < 0, -magnitudes, magnitudes)


def as_keys(numbers: Words, dtype: str) -> Words:
    """Ordinals in KEY_BITS. A double that loses bits gets an odd key, so it never ties with a single."""
    lost = 8 * np.dtype(dtype).itemsize - KEY_BITS[dtype]
    return numbers >> lost | (numbers & (1 << lost) - 1 != 0)


def key_view(port: Port, array: Words, missing_is_high: bool) -> Words:
    """Integers that order as the floats do, with a missing value below or above all others."""
    with np.errstate(over="ignore"):
        floats = array.astype(port.dtype)
    if (infinite := np.isinf(floats)).any():
        raise InputError(
            f"input {port.name!r} is infinite as a {port.dtype} at {first_place(infinite)}; replace or drop such values"
        )
    end = (1 << KEY_BITS[port.dtype] - 1) - 1
    return np.where(np.isnan(floats), end if missing_is_high else -end, as_keys(ordinals(floats), port.dtype))


def text_codes(port: Port, texts: Sequence[str], value: Any) -> Words:
    """Each text's place among the model's. All others get the next code, which matches nothing."""
    cells = np.asarray(value, object)
    if (other := np.reshape([not isinstance(cell, str) for cell in cells.flat], cells.shape)).any():
        raise InputError(f"input {port.name!r} takes text, but has something else at {first_place(other)}")
    known = {text: code for code, text in enumerate(texts)}
    codes = np.array([known.get(cell, len(texts)) for cell in cells.flat], np.int64).reshape(cells.shape)
    if port.categories and (unknown := ~np.isin(codes, port.categories)).any():
        listed = ", ".join(repr(texts[code][:60]) for code in port.categories[:8])
        raise InputError(
            f"input {port.name!r} has a category at {first_place(unknown)} that the model was not trained on; it knows "
            f"{listed}{' and more' * (len(port.categories) > 8)}"
        )
    return codes


def code_texts(texts: Sequence[str], codes: Words) -> Words:
    return np.asarray(np.array(texts, object).take(codes, mode="clip"), object)


def as_maps(keys: Sequence[int | str], scores: Words) -> Words:
    """What ZipMap gives: a dictionary for each row."""
    return np.array([dict(zip(keys, row, strict=True)) for row in scores.reshape(-1, len(keys)).tolist()], object)


def holds_maps(output: Words) -> bool:
    return output.dtype == object and output.size > 0 and isinstance(output.flat[0], dict)


def without_maps(output: Words) -> Words:
    """The scores of ZipMap's dictionaries as a matrix. Any other output as it is."""
    return np.array([list(row.values()) for row in output], np.float32) if holds_maps(output) else output
