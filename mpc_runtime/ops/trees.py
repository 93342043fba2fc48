"""Tree ensembles as three products with secret matrices, and two layers of comparisons between them.

The first product picks each comparison's feature. The second counts, for each leaf, the turns that lead away from it.
The third adds up the scores of the leaves that were reached. All is exact: nothing is rounded on the way.
"""

from mpc_runtime.errors import ShapeError
from mpc_runtime.ops.precise import times
from mpc_runtime.ops.rounding import floor_shift, units
from mpc_runtime.ring.bilinear import MatrixProduct
from mpc_runtime.ring.words import spans
from mpc_runtime.tensor.formats import Bounds, Format
from mpc_runtime.tensor.secret import Secret

SCORES = Format(26, 58)  # of the leaves and of their sums
REAL_FRACTION = 20
COMPUTED_BITS = {"whole": 36, "real": 48}  # of the features that the parties compute
_AT_ONCE = 1 << 19  # comparisons, which bounds the memory


def checked_integers(x: Secret, bits: int) -> Secret:
    """Whatever does not fit so many bits fails its row."""
    return x if x.bounds.width <= bits else x.but(format=Format(0, bits)).settle()


def computed_keys(x: Secret, kind: str) -> Secret:
    """A table that the parties have computed, rounded to whole numbers or to REAL_FRACTION bits."""
    lost = x.verify().fraction - REAL_FRACTION * (kind == "real")
    if x.bounds.width - min(lost, 0) > x.context.engine.ring.bits - 3:
        lost -= x.fraction - x.settle().fraction
    keys = floor_shift(units(x) + (1 << lost - 1) if lost > 0 else units(x), lost)
    return checked_integers(keys, COMPUTED_BITS[kind])


def forest_scores(
    keys: Secret, selectors: Secret, thresholds: Secret, ways: Secret, offsets: Secret, scores: Secret
) -> Secret:
    """`keys` has a row for each example. The weights have a first axis of blocks."""
    blocks, size, width = selectors.shape
    if keys.ndim != 2 or keys.shape[1] != width:
        raise ShapeError(f"the trees take rows of {width} keys, not the shape {keys.shape}")
    columns, rows, product = keys.transpose(), keys.shape[0], MatrixProduct()
    whole = Bounds.of_width(SCORES.width)
    total = None
    for span in spans(blocks, max(1, _AT_ONCE // (size * max(rows, 1)))):
        count = span.stop - span.start
        features = times(selectors[span].reshape(count * size, width), columns, keys.bounds, product)
        holds = features.reshape(count, size, rows) >= thresholds[span]
        astray = times(ways[span], holds, Bounds(-size, size), product) + offsets[span]
        reached = astray.but(bounds=Bounds(-size, 0)).non_negative()  # at most size / 2 turns, and a product doubles
        leaves = scores[span].reshape(count * size, scores.shape[2]).transpose()
        part = times(leaves, reached.reshape(count * size, rows), whole, product)
        total = part if total is None else (total + part).but(bounds=part.bounds)  # the owner has bounded the sum
    assert total is not None
    return total.transpose().but(origin=keys.origin)
