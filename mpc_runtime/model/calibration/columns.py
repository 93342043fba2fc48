"""Tables whose columns differ greatly in size. Sums and comparisons take them in one wide format; products cannot."""

from dataclasses import replace

import numpy as np

from mpc_runtime.model.calibration.sizes import UNEVEN_BITS
from mpc_runtime.model.calibration.survey import Survey
from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.ring.words import Words

_STEP_BITS = 3  # columns within so many bits are scaled together, which saves rounds and publishes less


def balance_columns(graph: Graph, survey: Survey) -> Graph | None:
    """Before weights multiply such a table, scale its large columns down, and their weights up. None if none does."""
    balanced = replace(graph, steps=[], constants=dict(graph.constants))
    for step in graph.steps:
        for side, weight in _weights_by_column(graph, step):
            if (shifts := _shifts(survey, step.inputs[1 - side])) is not None:
                inputs = list(step.inputs)
                inputs[1 - side] = balanced.then(step, "ScaleColumns", [inputs[1 - side]], shifts=shifts.tolist())
                by_row = step.operator == "MatMul" and weight.ndim > 1
                inputs[side] = balanced.constant(np.ldexp(weight, shifts[:, None] if by_row else shifts, dtype=float))
                step = replace(step, inputs=inputs)
                break
        balanced.steps.append(step)
    return balanced if len(balanced.steps) > len(graph.steps) else None


def _weights_by_column(graph: Graph, step: Step) -> list[tuple[int, Words]]:
    """The real constants of a step that multiply its other input column by column."""
    sides = {"Mul": (1, 0), "MatMul": (1,), "ScaleChannels": (1,)}.get(step.operator, ())
    constants = ((side, graph.constants.get(step.inputs[side])) for side in sides)
    return [(side, array) for side, array in constants if array is not None and array.dtype.kind == "f"]


def _shifts(survey: Survey, name: str) -> Words | None:
    size = survey.values.get(survey.draft.number(name))
    if size is None or size.columns is None:
        return None
    # No column is scaled below 1, so one that the samples show small by chance still has room.
    excess = np.frexp(size.columns)[1] - max(size.least_exponent, 0)
    return np.maximum(excess, 0) // _STEP_BITS * _STEP_BITS if excess.max(initial=0) >= UNEVEN_BITS else None
