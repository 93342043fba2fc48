"""Sums of random subsets of many words, all at once."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from mpc_runtime.ring.jit import In, Out, inline, kernel

SUBSETS = 40
CHOICE_BYTES = SUBSETS // 8
LANES = 8
_CACHE_LINE = 64


def _define_accumulate(_: Any, sums: Any, values: Any, choices: Any, count: Any) -> Any:
    """Add each value to the sums whose bits are set in its choice bytes. The sums stay in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        totals, words, chosen = (
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args[:3], arguments[:3], strict=True)
        )
        bits, index = values.dtype.bitwidth, ir.IntType(64)
        vector = ir.VectorType(ir.IntType(bits), 8)
        places = [builder.gep(builder.bitcast(totals, vector.as_pointer()), [index(i)]) for i in range(CHOICE_BYTES)]
        held = [cgutils.alloca_once_value(builder, builder.load(place, align=bits // 8)) for place in places]
        with cgutils.for_range(builder, arguments[3]) as loop:
            word = builder.load(builder.gep(words, [loop.index]))
            lane = builder.insert_element(vector(ir.Undefined), word, index(0))
            repeated = builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), 8)(None))
            first = builder.mul(loop.index, index(CHOICE_BYTES))
            for i, total in enumerate(held):
                byte = builder.load(builder.gep(chosen, [builder.add(first, index(i))]))
                mask, before = builder.bitcast(byte, ir.VectorType(ir.IntType(1), 8)), builder.load(total)
                builder.store(builder.select(mask, builder.add(before, repeated), before), total)
        for place, total in zip(places, held, strict=True):
            builder.store(builder.load(total), place, align=bits // 8)
        return context.get_dummy_value()

    return numba.void(sums, values, choices, numba.int64), generate


_accumulate = intrinsic(_define_accumulate)


def _define_add_lanes(_: Any, target: Any, place: Any, source: Any, origin: Any) -> Any:
    """target[place] += source[origin], where both count in groups of LANES words."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = target.dtype.bitwidth

        def group(which: int) -> Any:
            data = context.make_array(signature.args[which])(context, builder, arguments[which]).data
            groups = builder.bitcast(data, ir.VectorType(ir.IntType(bits), LANES).as_pointer())
            return builder.gep(groups, [arguments[which + 1]])

        total = builder.add(*(builder.load(group(which), align=bits // 8) for which in (0, 2)))
        builder.store(total, group(0), align=bits // 8)
        return context.get_dummy_value()

    return numba.void(target, numba.int64, source, numba.int64), generate


_add_lanes = intrinsic(_define_add_lanes)


@inline
def _accumulate_in_lanes(sums: Out, values: In, choices: In, count: int, storage: Out) -> None:
    """Each byte of a group's choices picks a bucket. Halving the buckets then gives the sums of its eight bits."""
    buckets, groups = storage[np.int64(-storage.ctypes.data % _CACHE_LINE) // storage.itemsize :], count // LANES
    for byte in range(CHOICE_BYTES):
        buckets[:] = 0
        for group in range(groups):
            _add_lanes(buckets, choices[np.uint64(group * CHOICE_BYTES + byte)], values, group)
        for place in range(groups * LANES, count):
            buckets[choices[groups * CHOICE_BYTES + byte] * LANES + place % LANES] += values[place]
        for bit in range(7, -1, -1):
            for low in range(1 << bit):
                _add_lanes(sums, 8 * byte + bit, buckets, low + (1 << bit))
                _add_lanes(buckets, low, buckets, low + (1 << bit))


@kernel
def add_to_subsets(sums: Out, values: In, choices: In, start: int, row_size: int, segment_size: int) -> None:
    """Add elements `start` onwards of a tensor to sums[row, segment], which has one word for each subset.

    Or it has LANES words for each. So many neighbours then go to a word each, and share their choices.
    """
    done, lanes = 0, sums.shape[2] // SUBSETS
    storage = np.empty(256 * lanes + _CACHE_LINE // sums.itemsize, sums.dtype)
    while done < values.size:
        row, column = divmod(start + done, row_size)
        segment, used = divmod(column, segment_size)
        count = min(values.size - done, row_size - column, segment_size - used)
        if lanes == 1:
            _accumulate(sums[row, segment], values[done:], choices[done * CHOICE_BYTES :], count)
        else:
            own = choices[done // LANES * CHOICE_BYTES :]
            _accumulate_in_lanes(sums[row, segment], values[done:], own, count, storage)
        done += count
