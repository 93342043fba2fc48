"""Handing results to the client, withheld wherever the guard failed."""

from collections.abc import Sequence

from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.fixed import Context, Fixed, Origin


def release(context: Context, results: Sequence[Fixed]) -> tuple[list[Words | None], Words | None]:
    """This party's shares of the results, and of a 1 for each row that passed. One entry stands for all rows."""
    engine = context.engine
    for x in results:
        if x.owes_truncation or x.fills_word:
            x.settle()
    rows = context.rows if all(x.origin is Origin.OWN_ROW for x in results) else 1
    passed = engine.guard.verdict(engine, rows)
    if passed is None:
        return [engine.release(x.share) for x in results], engine.release(engine.constant(engine.ring.encode([1], 0)))
    shares = []
    for x in results:
        kept = engine.withhold(passed.reshape(rows, 1), x.share.reshape(rows, x.size // rows))
        shares.append(engine.release(kept.reshape(*x.shape)))
    return shares, engine.release(passed)
