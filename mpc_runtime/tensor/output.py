"""Handing results to the client, withheld wherever the guard failed."""

from collections.abc import Sequence

from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.fixed import Context, Fixed, Origin


def release(context: Context, results: Sequence[Fixed]) -> list[Words] | None:
    """An evaluator's shares of the verdicts, and then of each result. One verdict may stand for all rows."""
    engine = context.engine
    for x in results:
        if x.is_raw:
            x.verify()
    Fixed.settle_all([(x, x.format) for x in results if x.owes_truncation or x.fills_word], final=True)
    rows = context.rows if all(x.origin is Origin.OWN_ROW for x in results) else 1
    return engine.deliver(rows, engine.guard.faults(engine, rows), [x.share for x in results])
