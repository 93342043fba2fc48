"""What model/rewrites/exactness.py puts on the way to an operator that jumps."""

import numpy as np

from mpc_runtime.model.operators.registry import elementwise, operator
from mpc_runtime.ops.logic import equal, select
from mpc_runtime.ops.roots import divide
from mpc_runtime.ops.rounding import as_real, round_even, round_to_format
from mpc_runtime.tensor.secret import Secret, Value

LOW_PART_BITS = 12

operator("RoundToFormat", clear=np.asarray, internal=True)(round_to_format)


@operator("ScaleExactly", factors={1: elementwise, 2: elementwise}, internal=True)
def scale_exactly(x: Secret, high: Value, low: Value) -> Secret:
    """By a constant in two parts, which has more bits than one weight can."""
    return x * high + (x * low).settle() * 2.0**-LOW_PART_BITS


@operator("DivideExactly", clear=np.divide, internal=True)
def divide_exactly(a: Secret, b: Secret) -> Value:
    """A quotient that is whole comes out so."""
    quotient = divide(a, b)
    whole = round_even(quotient)
    return select(equal(whole * b, a), as_real(whole), round_to_format(quotient))
