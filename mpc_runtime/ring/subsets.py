"""Sums of random subsets of many words, all at once."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from mpc_runtime.ring.jit import In, Out, kernel

SUBSETS = 40
CHOICE_BYTES = SUBSETS // 8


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


@kernel
def add_to_subsets(sums: Out, values: In, choices: In, start: int, row_size: int, segment_size: int) -> None:
    """Add elements `start` onwards of a tensor to sums[row, segment], which has one word for each subset."""
    done = 0
    while done < values.size:
        row, column = divmod(start + done, row_size)
        segment, used = divmod(column, segment_size)
        count = min(values.size - done, row_size - column, segment_size - used)
        _accumulate(sums[row, segment], values[done:], choices[done * CHOICE_BYTES :], count)
        done += count
