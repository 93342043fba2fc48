"""Steps of a kernel that are written as LLVM vector code, where Numba would not find the vectors itself."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import cgutils
from numba.extending import intrinsic


def step(emit: Callable[..., None]) -> Any:
    """Turn `emit(builder, scalar, *pointers)` into what kernels call as `step(scalar, ((array, flat index), ...))`."""

    def declare(_typing: Any, scalar: Any, places: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointers = []
            for kind, place in zip(places, cgutils.unpack_tuple(builder, arguments[1]), strict=True):
                array, index = cgutils.unpack_tuple(builder, place)
                pointers.append(builder.gep(context.make_array(kind[0])(context, builder, array).data, [index]))
            emit(builder, arguments[0], *pointers)
            return context.get_dummy_value()

        return numba.void(scalar, places), generate

    return intrinsic(declare)
