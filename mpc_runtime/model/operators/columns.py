"""The operator that calibration puts before a product, when a table's columns differ greatly in size."""

from collections.abc import Sequence

import numpy as np

from mpc_runtime.errors import ShapeError
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.ops.shape import join
from mpc_runtime.tensor.secret import Secret


@operator("ScaleColumns", internal=True)
def scale_columns(x: Secret, *, shifts: Sequence[int]) -> Secret:
    """Divide each column by 2^shift, and bring all into one narrow format."""
    if x.shape[-1:] != (len(shifts),):
        raise ShapeError(f"the model was calibrated on {len(shifts)} columns, and this table has the shape {x.shape}")
    groups = {shift: np.flatnonzero(np.equal(shifts, shift)) for shift in sorted(set(shifts))}
    parts = [(x.take(columns, -1), x.fraction + shift) for shift, columns in groups.items()]
    return join([part.derive(part.share, part.bounds, fraction).settle() for part, fraction in parts], -1).take(
        np.argsort(np.concatenate(list(groups.values()))), -1
    )
