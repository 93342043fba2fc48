"""Independent steps of one operator, side by side, which is where the executor looks for rounds to share."""

import heapq
from collections import defaultdict
from itertools import groupby

from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.plan import REPEAT, WHILE
from mpc_runtime.model.structure import private_values

_MOST_EARLY = 16  # results that wait for their first reader, which bounds the memory that this costs


def bring_siblings_together(graph: Graph) -> None:
    """No step enters or leaves a loop."""
    private = private_values(graph)
    runs = groupby(graph.steps, lambda step: step.operator in (WHILE, REPEAT))
    graph.steps = [step for fixed, run in runs for step in (run if fixed else _in_waves(list(run), private))]


def _in_waves(steps: list[Step], private: set[str]) -> list[Step]:
    """In their order, but each step takes along the later ones of its operator whose inputs are there."""
    makers = {name: index for index, step in enumerate(steps) for name in step.outputs if name}
    sources = [{makers[name] for name in step.inputs if name in makers} for step in steps]
    missing, readers = [len(each) for each in sources], defaultdict(list)
    for index, given in enumerate(sources):
        for source in given:
            readers[source].append(index)
    ready: dict[str, list[int]] = defaultdict(list)

    def offer(index: int) -> None:
        if not missing[index] and private.intersection(steps[index].outputs):
            heapq.heappush(ready[steps[index].operator], index)

    for index in range(len(steps)):
        offer(index)
    placed: dict[int, Step] = {}
    early: set[int] = set()
    for index, step in enumerate(steps):
        early.discard(index)
        if index in placed:
            continue
        wave, waiting = [index], ready[step.operator]
        while waiting and len(wave) < _MOST_EARLY and (len(early) < _MOST_EARLY or early & sources[waiting[0]]):
            if (other := heapq.heappop(waiting)) > index:
                wave.append(other)
                early = early - sources[other] | {other}
        for member in wave:
            placed[member] = steps[member]
            for reader in readers[member]:
                missing[reader] -= 1
                offer(reader)
    return list(placed.values())
