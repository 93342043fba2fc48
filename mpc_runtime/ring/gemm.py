"""Matrix products modulo 2^k. The right matrix is gathered through offset tables, so this is convolution too."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from mpc_runtime.ring.jit import In, Out, inline, kernel, target_features
from mpc_runtime.ring.process import in_parallel
from mpc_runtime.ring.words import Shape, Words

_MULTIPLIES_WORDS = "avx512dq" in target_features()  # vectors of 64-bit words, in one instruction


def _tile_shape() -> tuple[int, int, int]:
    """Rows, vectors a row, and bytes a vector: as many sums as the registers hold beside the operands."""
    if _MULTIPLIES_WORDS:
        return 6, 4, 64
    return 4, 2, 32 if "avx2" in target_features() else 16


_ROWS, _VECTORS, _VECTOR_BYTES = _tile_shape()
_DEPTH = 1024  # of one panel, which then stays in the second-level cache
_FEW_ROWS, _STREAMS = 12, 16  # rows that do not repay packing a panel; rows of the right matrix read side by side
_PRODUCTS_PER_THREAD = 1 << 22
_MOST_KEPT_OFFSETS = 1 << 13


class _Sum:
    """A vector of sums of products, in a register."""

    def __init__(self, builder: Any, vector: Any) -> None:
        self._builder, self._total = builder, cgutils.alloca_once_value(builder, vector(None))

    def add(self, a: Any, b: Any) -> None:
        self._builder.store(self._builder.add(self.total(), self._builder.mul(a, b)), self._total)

    def total(self) -> Any:
        return self._builder.load(self._total)


class _SumOfHalves:
    """For processors that cannot multiply vectors of 64-bit words. Both cross terms take one 32-bit multiplication,
    and are shifted into place once, at the end. That is half of what the compiler would emit.
    """

    def __init__(self, builder: Any, vector: Any) -> None:
        self._builder, self._vector, self._halves = builder, vector, ir.VectorType(ir.IntType(32), 2 * vector.count)
        self._low, self._cross = _Sum(builder, vector), _Sum(builder, self._halves)

    def add(self, a: Any, b: Any) -> None:
        builder, low = self._builder, self._vector([2**32 - 1] * self._vector.count)
        self._low.add(builder.and_(a, low), builder.and_(b, low))
        self._cross.add(self._swapped(builder.bitcast(a, self._halves)), builder.bitcast(b, self._halves))

    def total(self) -> Any:
        builder, cross = self._builder, self._cross.total()
        both = builder.bitcast(builder.add(cross, self._swapped(cross)), self._vector)
        return builder.add(self._low.total(), builder.shl(both, self._vector([32] * self._vector.count)))

    def _swapped(self, halves: Any) -> Any:
        return self._builder.shuffle_vector(halves, halves, self._halves([i ^ 1 for i in range(self._halves.count)]))


def _emit_tile(builder: Any, rows: int, vectors: int, bits: int, arguments: list[Any]) -> None:
    if bits == 32 or _MULTIPLIES_WORDS:
        _emit_rows(builder, range(rows), vectors, bits, _Sum, arguments)
    else:  # each sum takes two registers
        for first in range(0, rows, 2):
            _emit_rows(builder, range(rows)[first : first + 2], vectors, bits, _SumOfHalves, arguments)


def _emit_rows(
    builder: Any, rows: range, vectors: int, bits: int, kind: type[_Sum | _SumOfHalves], arguments: list[Any]
) -> None:
    left, left_stride, panel, lines, depth, out, out_stride, accumulate = arguments
    lanes = _VECTOR_BYTES * 8 // bits
    vector, index = ir.VectorType(ir.IntType(bits), lanes), ir.IntType(64)

    def vector_at(base: Any, row: Any, stride: Any, column: int) -> Any:
        offset = builder.add(builder.mul(row, stride), index(column * lanes))
        return builder.bitcast(builder.gep(base, [offset]), vector.as_pointer())

    sums = {(row, column): kind(builder, vector) for row in rows for column in range(vectors)}
    with cgutils.for_range(builder, depth) as loop:
        packed = builder.mul(loop.index, index(_VECTORS * lanes))
        line = packed if lines is None else builder.load(builder.gep(lines, [loop.index]))
        places = [vector_at(panel, line, index(1), column) for column in range(vectors)]
        right = [builder.load(place, align=bits // 8) for place in places]
        for row in rows:
            word = builder.load(builder.gep(left, [builder.add(builder.mul(index(row), left_stride), loop.index)]))
            lane = builder.insert_element(vector(ir.Undefined), word, index(0))
            repeated = builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), lanes)(None))
            for column in range(vectors):
                sums[row, column].add(repeated, right[column])
    results = [(each.total(), vector_at(out, index(row), out_stride, column)) for (row, column), each in sums.items()]
    with builder.if_else(accumulate) as (adding, replacing):
        with adding:
            for total, target in results:
                builder.store(builder.add(total, builder.load(target, align=bits // 8)), target, align=bits // 8)
        with replacing:
            for total, target in results:
                builder.store(total, target, align=bits // 8)


def _define_tile(
    _: Any,
    rows: Any,
    vectors: Any,
    left: Any,
    left_stride: Any,
    panel: Any,
    lines: Any,
    depth: Any,
    out: Any,
    out_stride: Any,
    accumulate: Any,
) -> Any:
    """out[:rows, :vectors] (+)= left[:rows, :depth] @ panel, in registers. `rows` is _ROWS, 2 or 1.

    With `lines`, row k of the panel starts at lines[k], and the tile has its full width. With None it is packed.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, numba.types.Array) else value
            for kind, value in zip(signature.args[2:], values[2:], strict=True)
        ]
        packed = lines == numba.types.none
        arguments[3] = None if packed else arguments[3]
        for height in (_ROWS, 2, 1):
            for width in range(1 if packed else _VECTORS, _VECTORS + 1):
                tall = builder.icmp_signed("==", values[0], values[0].type(height))
                wide = builder.icmp_signed("==", values[1], values[1].type(width))
                with builder.if_then(builder.and_(tall, wide)):
                    _emit_tile(builder, height, width, left.dtype.bitwidth, arguments)
        return context.get_dummy_value()

    size = numba.int64
    return numba.void(size, size, left, size, panel, lines, size, out, size, numba.boolean), generate


_tile = intrinsic(_define_tile)


@inline
def _is_run(table: In) -> bool:
    consecutive = True
    for q in range(table.size):
        consecutive &= table[q] == table[0] + np.uint64(q)
    return consecutive


@inline
def _height(rows: int) -> int:
    return _ROWS if rows >= _ROWS else min(2, rows)


@inline
def _stream(left: In, right: In, out: Out, depths: In, rows: int, columns: int, out_stride: int) -> None:
    """Read the right matrix in the order of memory. With few rows, that is all the time that a product takes."""
    for k in range(0, depths.size, _STREAMS):
        lines = depths[k : k + _STREAMS]
        for j in range(0, columns, _VECTORS * _VECTOR_BYTES // left.itemsize):
            i = 0
            while i < rows:
                height, factors, sums = _height(rows - i), left[i * depths.size + k :], out[i * out_stride + j :]
                _tile(height, _VECTORS, factors, depths.size, right[j:], lines, lines.size, sums, out_stride, k > 0)
                i += height


@kernel
def _multiply(
    left: In, right: In, out: Out, starts: In, depths: In, columns: In, places: In, rows: int, out_stride: int
) -> None:
    lanes = _VECTOR_BYTES // left.itemsize
    width = _VECTORS * lanes
    storage = np.zeros((min(_DEPTH, depths.size) + 1) * width, left.dtype)
    panel = storage[np.int64(-storage.ctypes.data % _VECTOR_BYTES) // left.itemsize :]
    edge = np.empty(_ROWS * width, left.dtype)
    streams = rows <= _FEW_ROWS and _is_run(columns) and _is_run(places)
    streamed = columns.size - columns.size % width if streams else 0
    for product in range(len(starts)):
        source, target = starts[product, 1] + np.int64(columns[0]), starts[product, 2] + np.int64(places[0])
        _stream(left[starts[product, 0] :], right[source:], out[target:], depths, rows, streamed, out_stride)
        for j in range(streamed, columns.size, width):
            sources, targets = columns[j : j + width], places[j : j + width]
            count = sources.size
            dense_source, dense_target = count == width and _is_run(sources), count == width and _is_run(targets)
            for k in range(0, depths.size, _DEPTH):
                depth = min(_DEPTH, depths.size - k)
                for p in range(depth):
                    base, line = np.uint64(starts[product, 1]) + depths[k + p], np.uint64(p * width)
                    if dense_source:
                        base += sources[0]
                        for q in range(width):
                            panel[line + np.uint64(q)] = right[base + np.uint64(q)]
                    else:
                        for q in range(count):
                            panel[line + np.uint64(q)] = right[base + sources[q]]
                i = 0
                while i < rows:
                    height = _height(rows - i)
                    factors = left[starts[product, 0] + i * depths.size + k :]
                    corner = starts[product, 2] + i * out_stride
                    sums = out[corner + np.int64(targets[0]) :] if dense_target else edge
                    stride = out_stride if dense_target else width
                    vectors = (count + lanes - 1) // lanes
                    continued = dense_target and k > 0
                    _tile(height, vectors, factors, depths.size, panel, None, depth, sums, stride, continued)
                    if not dense_target:
                        for r in range(height):
                            base, line = np.uint64(corner + r * out_stride), np.uint64(r * width)
                            for q in range(count):
                                total = edge[line + np.uint64(q)]
                                out[base + targets[q]] = out[base + targets[q]] + total if k else total
                    i += height


@kernel
def _slide(left: In, right: In, out: Out, depths: In, products: int, groups: int, rows: int, step: int) -> None:
    length = out.size // (products * rows)
    for product in range(products):
        for j in range(0, length, _VECTORS * _VECTOR_BYTES // left.itemsize):
            runs, i = right[product * step + j :], 0
            while i < rows:
                height = _height(rows - i)
                factors = left[(product % groups * rows + i) * depths.size :]
                sums = out[(product * rows + i) * length + j :]
                _tile(height, _VECTORS, factors, depths.size, runs, depths, depths.size, sums, length, False)
                i += height


def run_length(length: int, dtype: np.dtype[Any]) -> int:
    """Rounded up to whole tiles."""
    return length + -length % (_VECTORS * _VECTOR_BYTES // dtype.itemsize)


def slide(left: Words, right: Words, out: Words, depths: Words, groups: int, step: int) -> None:
    """With `left` as [groups, rows, k] and `out` as [n, groups, rows, j], whose last size is a `run_length`:

    out[n, g, i, j] = sum_k left[g, i, k] * right[(n * groups + g) * step + depths[k] + j]
    """
    _slide(left.reshape(-1), right, out.reshape(-1), depths, len(out) * groups, groups, out.shape[1] // groups, step)


def offsets(sizes: Sequence[int], steps: Sequence[int]) -> Words:
    """The flat offset of each point of a grid, in C order. Not to be written to."""
    return (_kept_offsets if math.prod(sizes) <= _MOST_KEPT_OFFSETS else _offsets)(tuple(sizes), tuple(steps))


def _offsets(sizes: Shape, steps: Shape) -> Words:
    table = np.zeros(1, np.int64)
    for size, step in zip(sizes, steps, strict=True):
        if size != 1:
            table = (table[:, None] + np.arange(size) * step).reshape(-1)
    table.flags.writeable = False
    return table


_kept_offsets = functools.lru_cache(512)(_offsets)


def steps(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def multiply(
    left: Words,
    right: Words,
    out: Words,
    starts: Words,
    depths: Words,
    columns: Words,
    places: Words,
    rows: int,
    out_stride: int,
) -> None:
    """For each row (a, b, c) of `starts`, with the three arrays taken as flat:

    out[c + i * out_stride + places[j]] = sum_k left[a + i * len(depths) + k] * right[b + depths[k] + columns[j]]
    """
    if not (out.size and depths.size):
        out[...] = 0
        return
    arrays = np.ascontiguousarray(left).reshape(-1), np.ascontiguousarray(right).reshape(-1), out.reshape(-1)
    depths, columns, places = depths.view(np.uint64), columns.view(np.uint64), places.view(np.uint64)
    if out.size * depths.size <= _PRODUCTS_PER_THREAD:
        _multiply(*arrays, starts, depths, columns, places, rows, out_stride)
        return

    def by_products(span: slice) -> None:
        _multiply(*arrays, starts[span], depths, columns, places, rows, out_stride)

    def by_columns(span: slice) -> None:
        _multiply(*arrays, starts, depths, columns[span], places[span], rows, out_stride)

    def by_rows(span: slice) -> None:
        shifted = starts + span.start * np.array([depths.size, 0, out_stride])
        _multiply(*arrays, shifted, depths, columns, places, span.stop - span.start, out_stride)

    width = _VECTORS * _VECTOR_BYTES // left.itemsize
    cuts = [(by_products, len(starts), 1), (by_columns, columns.size, width), (by_rows, rows, 8 * _ROWS)]
    work, size, grain = max(cuts, key=lambda cut: cut[1] / cut[2])
    in_parallel(work, size, grain * (1 + _PRODUCTS_PER_THREAD * size // (out.size * depths.size * grain)))
