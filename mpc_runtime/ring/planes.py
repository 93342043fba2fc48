"""Bit planes: row j holds bit j of many values, so that one machine instruction is hundreds of gates.

The values of one call lie in a plane in an order of their own, which `from_plane` undoes.
"""

import numpy as np

from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.words import Words

PLANE_WORD = np.dtype(np.uint64)


def plane_words(count: int) -> int:
    return -(-count // 64)


@kernel
def _transpose(block: Out) -> None:
    """Transpose each column, as a square matrix of bits, by swapping ever smaller corners."""
    step = len(block) // 2
    mask = (np.uint64(1) << np.uint64(step)) - np.uint64(1)
    while step:
        for row in range(len(block)):
            if not row & step:
                low, high = block[row], block[row + step]
                shift, keep = block.dtype.type(step), block.dtype.type(mask)
                for i in range(low.size):
                    swap = block.dtype.type(((low[i] >> shift) ^ high[i]) & keep)
                    high[i] ^= swap
                    low[i] ^= swap << shift
        step //= 2
        mask ^= mask << np.uint64(step)


@kernel
def _spread(plane: In, bits: Out) -> None:
    for row in range(len(bits)):
        line = bits[row]
        for i in range(plane.size):
            line[i] = (plane[i] >> plane.dtype.type(row)) & plane.dtype.type(1)


def to_planes(values: Words) -> Words:
    """One plane for each bit of the values' type."""
    block = np.empty(plane_words(values.size) * 64, values.dtype)
    block[: values.size] = values
    block[values.size :] = 0
    planes = block.reshape(values.itemsize * 8, -1)
    _transpose(planes)
    return planes.view(PLANE_WORD)


def from_plane(plane: Words, like: Words) -> Words:
    """A byte of 0 or 1 for each of the values `like`, from a plane in their order."""
    bits = np.empty(plane.size * 64, np.uint8)
    _spread(plane.view(like.dtype), bits.reshape(like.itemsize * 8, -1))
    return bits[: like.size]
