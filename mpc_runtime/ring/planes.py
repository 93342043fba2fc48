"""Bit planes: row j holds bit j of many values, so that one machine instruction is hundreds of gates.

The values of one call lie in a plane in an order of their own, which `from_plane` undoes.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.words import Words

PLANE_WORD = np.dtype(np.uint64)


def plane_words(count: int) -> int:
    return -(-count // 64)


def _define_transpose(_: Any, values: Any, planes: Any, source: Any, target: Any, vector_bytes: Any) -> Any:
    """Transpose a vector's worth of columns, each a square matrix of bits, by swapping ever smaller corners."""
    if not isinstance(vector_bytes, numba.types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = values.dtype.bitwidth
        vector = ir.VectorType(ir.IntType(bits), vector_bytes.literal_value * 8 // bits)

        def places(which: int) -> list[Any]:
            array = context.make_array(signature.args[which])(context, builder, arguments[which])
            stride, column = builder.extract_value(array.shape, 1), arguments[2 + which]
            offsets = (builder.add(builder.mul(stride.type(row), stride), column) for row in range(bits))
            return [builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer()) for offset in offsets]

        rows, step = [builder.load(place, align=1) for place in places(0)], bits
        while step := step // 2:
            shift = vector([step] * vector.count)
            keep = vector([sum(1 << bit for bit in range(bits) if not bit & step)] * vector.count)
            for low in (row for row in range(bits) if not row & step):
                swap = builder.and_(builder.xor(builder.lshr(rows[low], shift), rows[low + step]), keep)
                rows[low] = builder.xor(rows[low], builder.shl(swap, shift))
                rows[low + step] = builder.xor(rows[low + step], swap)
        for row, place in zip(rows, places(1), strict=True):
            builder.store(row, place, align=1)
        return context.get_dummy_value()

    return numba.void(values, planes, numba.int64, numba.int64, vector_bytes), generate


_transpose_columns = intrinsic(_define_transpose)


@kernel
def _transpose(values: In, planes: Out) -> None:
    # Planes that lie a power of two apart share their cache sets, so they are written a run of vectors at a time.
    lanes = 64 // values.itemsize
    staged = np.empty((len(planes), 8 * lanes), planes.dtype)
    for start in range(0, values.shape[1], 8 * lanes):
        count = min(8 * lanes, values.shape[1] - start)
        for column in range(0, count - count % lanes, lanes):
            _transpose_columns(values, staged, start + column, column, 64)
        for column in range(count - count % lanes, count, lanes // 8):
            _transpose_columns(values, staged, start + column, column, 8)
        for row in range(len(planes)):
            source, target = staged[row], planes[row, start:]
            for column in range(count):
                target[column] = source[column]


@kernel
def _spread(plane: In, bits: Out) -> None:
    for row in range(len(bits)):
        line = bits[row]
        for i in range(plane.size):
            line[i] = (plane[i] >> plane.dtype.type(row)) & plane.dtype.type(1)


@kernel
def _xor_bits(values: In, plane: Out, place: np.uint64) -> None:
    word = plane.dtype.type
    for row in range(8 * plane.itemsize):
        line = values[row * plane.size : (row + 1) * plane.size]
        for i in range(line.size):
            plane[i] ^= word(word(line[i] >> word(place)) & word(1)) << word(row)


def xor_into_plane(plane: Words, values: Words, place: int) -> None:
    """plane ^= to_planes(values)[place], without making the other planes."""
    _xor_bits(values, plane.view(values.dtype), np.uint64(place))


def to_planes(values: Words) -> Words:
    """One plane for each bit of the values' type."""
    if values.size % 64:
        values = np.concatenate([values, np.zeros(-values.size % 64, values.dtype)])
    planes = np.empty((values.itemsize * 8, values.size // (values.itemsize * 8)), values.dtype)
    _transpose(values.reshape(planes.shape), planes)
    return planes.view(PLANE_WORD)


def from_plane(plane: Words, like: Words) -> Words:
    """A byte of 0 or 1 for each of the values `like`, from a plane in their order."""
    bits = np.empty(plane.size * 64, np.uint8)
    _spread(plane.view(like.dtype), bits.reshape(like.itemsize * 8, -1))
    return bits[: like.size]


@kernel
def _subtract(planes: In, subtracted: In, differences: Out) -> None:
    borrow = np.empty(planes.shape[1], np.uint64)
    for index in range(subtracted.size):
        borrow[:] = 0
        for bit in range(len(planes)):
            taken = np.uint64(0) - (subtracted[index] >> np.uint64(bit) & np.uint64(1))
            plane, difference = planes[bit], differences[bit, index]
            for i in range(plane.size):
                difference[i] = plane[i] ^ taken ^ borrow[i]
                borrow[i] = ~plane[i] & (taken | borrow[i]) | taken & borrow[i]


def planes_of_differences(planes: Words, subtracted: Words) -> Words:
    """From the planes of some values, those of the values less each of some numbers, side by side."""
    differences = np.empty((len(planes), len(subtracted), planes.shape[1]), PLANE_WORD)
    _subtract(planes, subtracted.astype(np.uint64), differences)
    return differences.reshape(len(planes), -1)


def as_columns(flat: Words, count: int, like: Words) -> Words:
    """What `from_plane` gives for `count` planes side by side, with a row for each of the values `like`."""
    return flat.reshape(like.itemsize * 8, count, -1).swapaxes(1, 2).reshape(-1, count)
