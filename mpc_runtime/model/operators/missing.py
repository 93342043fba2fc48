"""What model/tabular/missing.py puts in, to read an input's views and to carry its missing values."""

import numpy as np

from mpc_runtime.model.operators.registry import operator
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.formats import BIT
from mpc_runtime.tensor.secret import Secret, Value


@operator("InputValues", internal=True)
def input_values(views: Secret, *, view: int) -> Secret:
    return views[..., view]


@operator("InputMask", internal=True)
def input_mask(views: Secret, *, view: int) -> Secret:
    """Whatever the client's words are, this makes bits of them."""
    return Secret(views.context, views[..., view].share, 0, BIT, views.origin, integer=True) >= 1


@operator("NoneMissing", shape_only=True, internal=True)
def none_missing(x: Value) -> Words:
    return np.broadcast_to(False, x.shape)


@operator("Present", internal=True)
def present(x: Value, missing: Secret) -> Value:
    missing.forbid()
    return x
