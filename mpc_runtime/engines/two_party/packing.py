"""Fields of any width, packed without gaps for the wire."""

import numpy as np
from numpy.typing import DTypeLike

from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.words import Words


def packed_words(count: int, width: int) -> int:
    return -(-count * width // 64)


def holder(width: int) -> np.dtype[np.unsignedinteger]:
    """The type that holds fields of this width. Few types mean few kernels to compile."""
    return np.dtype(np.uint8 if width <= 8 else np.uint32 if width <= 32 else np.uint64)


@kernel
def _pack(fields: In, width: int, words: Out) -> None:
    mask = ~np.uint64(0) >> np.uint64(64 - width)
    word, used, done = np.uint64(0), 0, 0
    for i in range(fields.size):
        field = np.uint64(fields[i]) & mask
        word |= field << np.uint64(used)
        used += width
        if used >= 64:
            words[done] = word
            done += 1
            used -= 64
            word = field >> np.uint64(1) >> np.uint64(width - used - 1)
    if used:
        words[done] = word


@kernel
def _unpack(words: In, width: int, fields: Out) -> None:
    mask = ~np.uint64(0) >> np.uint64(64 - width)
    for i in range(fields.size):
        start = np.uint64(i * width)
        shift = start & np.uint64(63)
        low = words[start >> np.uint64(6)] >> shift
        high = words[(start + np.uint64(width - 1)) >> np.uint64(6)] << np.uint64(1) << (np.uint64(63) - shift)
        fields[i] = (low | high) & mask


def pack(fields: Words, width: int) -> Words:
    """The low `width` bits of each field, and none of the others."""
    words = np.empty(packed_words(fields.size, width), np.uint64)
    _pack(fields.reshape(-1), width, words)
    return words


def unpack(words: Words, width: int, count: int, dtype: DTypeLike) -> Words:
    fields = np.empty(count, dtype)
    _unpack(words, width, fields)
    return fields
