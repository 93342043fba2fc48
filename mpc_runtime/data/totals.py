"""Rows of totals, which a spreadsheet puts among the examples and a model would score like any other."""

import re
from collections.abc import Sequence

import numpy as np

_LABEL = re.compile(
    r"(?:grand |sub-?)?totals?|totale|totaal|sum|summe|somme|suma|gesamt\w*|ergebnis|average|mean|合計|合计|总计|итого",
    re.IGNORECASE,
)
LEAST_TERMS = 3  # of three small numbers, one is too often the sum of the others


def is_label(cell: str) -> bool:
    return bool(_LABEL.fullmatch(cell.strip().rstrip(":")))


def ends_in_sums(tensors: Sequence[np.ndarray]) -> bool:
    """Whether each number in the last row is the sum of its column, but for the rounding of what a sheet shows."""
    convincing = False
    for values in tensors:
        for column in values.T:
            if not np.isfinite(last := column[-1]):
                continue
            terms = column[:-1][np.isfinite(column[:-1])].astype(np.float64)
            with np.errstate(all="ignore"):
                if not np.isclose(terms.sum(), last, rtol=1e-3, atol=1e-9 * abs(terms).max(initial=0)):
                    return False
            convincing |= bool(last != 0 and np.count_nonzero(terms) >= LEAST_TERMS)
    return convincing
