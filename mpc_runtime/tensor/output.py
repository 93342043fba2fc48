"""Handing results to the client, withheld wherever the guard failed."""

from collections.abc import Sequence
from dataclasses import replace

from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.fixed import Context, Fixed, Origin


def release(context: Context, results: Sequence[Fixed]) -> list[Words] | None:
    """An evaluator's shares of the verdicts, and then of each result. One verdict may stand for all rows."""
    engine, waiting = context.engine, []
    for x in dict.fromkeys(results):
        if x.is_raw:
            x.verify()
        plan = x.plan_cut(x.format, signed=True) if x.owes_truncation else None
        if plan and x.bounds.magnitude <= plan.confined.high:  # a check would prove no more
            plan = replace(plan, checked=False)
        if plan and (not plan.checked or x.gains_by_confining(plan)):
            x.round_off(plan)  # takes no round, and leaves it to the client to move the point
        elif plan or x.fills_word:
            waiting.append((x, x.format))
    Fixed.settle_all(waiting, final=True)
    rows = context.rows if all(x.origin is Origin.OWN_ROW for x in results) else 1
    return engine.deliver(rows, engine.guard.faults(engine, rows), [x.share for x in results])
