"""Words modulo 2^k, and real numbers as words."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Words = NDArray[Any]
Shape = tuple[int, ...]
_PIECE = 1 << 15


@dataclass(frozen=True)
class Ring:
    bits: int

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"u{self.bits // 8}")

    def word(self, value: int) -> Any:
        """Any Python integer, reduced."""
        return self.dtype.type(value % (1 << self.bits))

    def signed(self, words: Words) -> Words:
        return words.view(f"i{self.bits // 8}")

    def holder(self, bits: int) -> np.dtype[Any]:
        """The type in which kernels hold values of so many bits: a half word or a whole one."""
        return self._half if bits <= self.bits // 2 else self.dtype

    @cached_property
    def _half(self) -> np.dtype[Any]:
        return np.dtype(f"u{self.bits // 16}")

    def encode(self, values: ArrayLike, fraction: int) -> Words:
        """The words nearest to values * 2^fraction. The caller has checked that they fit."""
        array = np.asarray(values)
        if array.dtype.kind in "biu" and fraction >= 0:
            return np.asarray(array.astype(self.dtype) << fraction)

        def nearest(part: Words) -> Words:
            return np.asarray(np.rint(np.multiply(part, 2.0**fraction, dtype=np.float64)), np.int64).view(np.uint64)

        return by_pieces(nearest, self.dtype, array)

    def decode(self, words: Words, fraction: int) -> NDArray[np.float64]:
        return np.asarray(np.multiply(self.signed(words), 2.0**-fraction, dtype=np.float64))


def by_pieces(function: Callable[..., Words], dtype: DTypeLike, *arrays: Words) -> Words:
    """An elementwise function of arrays of one shape. Whole temporaries would cost more in page faults than it does."""
    if arrays[0].size <= _PIECE:
        return np.asarray(function(*arrays), dtype)
    result, flat = np.empty(arrays[0].size, dtype), [array.reshape(-1) for array in arrays]
    for span in spans(result.size, _PIECE):
        result[span] = function(*(array[span] for array in flat))
    return result.reshape(arrays[0].shape)


def spans(size: int, step: int) -> Iterator[slice]:
    """Consecutive slices of at most `step` that cover range(size)."""
    if 0 < size <= step:
        return iter((slice(0, size),))
    return (slice(start, min(start + step, size)) for start in range(0, size, step))
