"""Handing results to the client, withheld wherever the guard failed."""

from collections.abc import Sequence

import numpy as np

from mpc_runtime.engines.base import Engine
from mpc_runtime.engines.share import Share
from mpc_runtime.ring.words import Words, spans
from mpc_runtime.tensor.fixed import Context, Fixed, Origin

_PIECE = 1 << 21


def release(context: Context, results: Sequence[Fixed]) -> tuple[list[Words | None], Words | None]:
    """This party's shares of the results, and of a 1 for each row that passed. One entry stands for all rows."""
    engine = context.engine
    for x in results:
        if x.is_raw:
            x.verify()
        elif x.owes_truncation or x.fills_word:
            x.settle(final=True)
    rows = context.rows if all(x.origin is Origin.OWN_ROW for x in results) else 1
    passed = engine.guard.verdict(engine, rows)
    if passed is None:
        return [engine.release(x.share) for x in results], engine.release(engine.constant(engine.ring.encode([1], 0)))
    return [_release_passed(engine, passed.reshape(rows, 1), x.share) for x in results], engine.release(passed)


def _release_passed(engine: Engine, passed: Share, x: Share) -> Words | None:
    """A piece at a time, since withholding takes several copies of what it is given."""
    table, whole = x.reshape(passed.size, x.size // passed.size), None
    for span in list(spans(table.shape[1], max(1, _PIECE // passed.size))) or [slice(0)]:
        kept = engine.withhold(passed, table[:, span])
        if (words := engine.release(kept)) is not None:
            whole = np.zeros(table.shape, words.dtype) if whole is None else whole
            if not kept.blank:  # a run on shapes alone touches no memory
                whole[:, span] = words
    return None if whole is None else whole.reshape(x.shape)
