"""The order in which a plan's nodes run, and when each value can be dropped. Only public values steer it."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from mpc_runtime.engines.merging import LARGEST_JOINED
from mpc_runtime.errors import ModelError, ShapeError
from mpc_runtime.model.plan import MAX_NESTING, MAX_NODES, MAX_TRIPS, REPEAT, WHILE, Node, Port
from mpc_runtime.tensor.fixed import Fixed, Origin

_MAX_NODES_RUN = 2 * MAX_NODES
_MOST_SIBLINGS = 16


def schedule(nodes: Sequence[Node], outputs: Sequence[Port], values: MutableMapping[int, Any]) -> Iterator[int]:
    """Yields the position of each node to run. The caller adds its results to `values` before it asks for the next."""
    ends = _loop_ends(nodes)
    starts, dead = {end: start for start, end in ends.items()}, _dead_after(nodes, outputs, ends)
    limits: dict[int, float] = {}
    index = trips = ran = 0
    while index < len(nodes):
        yield index
        node, finished, ran = nodes[index], [index], ran + 1
        state = []
        if index in ends:
            limits[index] = np.inf if node.inputs[0] is None else _public_number(values[node.inputs[0]])
        if index in ends or index in starts:
            start, state = starts.get(index, index), [values[value] for value in node.outputs if value is not None]
            if _public_number(state[1]) and _public_number(state[0]) < limits[start]:
                # What dies at a loop's end is kept until its last trip.
                finished, index, trips = [index] if index == start else [], start, trips + 1
            else:
                finished, index = list({index, ends[start]}), ends[start]
            if trips > MAX_TRIPS or ran > _MAX_NODES_RUN:
                raise ShapeError(
                    f"the model's loops run past the limit of {MAX_TRIPS} trips or {_MAX_NODES_RUN} nodes in one "
                    "request; send a shorter input"
                )
        for position in finished:
            for value in dead[position]:
                values.pop(value, None)
        if state:
            named = zip(nodes[index].outputs, state, strict=True)
            values.update((value, x) for value, x in named if value is not None)
        index += 1


def siblings(nodes: Sequence[Node], first: int, values: Mapping[int, Any], done: Container[int]) -> list[int]:
    """A node, and the next of its operator that can share its rounds: small ones, on tensors of their own."""
    operator = nodes[first].operator
    if operator in (WHILE, REPEAT) or first + 1 == len(nodes) or nodes[first + 1].operator != operator:
        return [first]
    group: list[int] = []
    made: set[int | None] = set()
    read: set[int] = set()
    for index, node in enumerate(nodes[first : first + _MOST_SIBLINGS], first):
        if node.operator != operator:
            break
        if index not in done and made.isdisjoint(node.inputs):
            given = (values.get(value) for value in node.inputs if value is not None)
            sizes = {id(x): x.size for x in given if isinstance(x, Fixed) and x.origin is not Origin.NONE}
            if read.isdisjoint(sizes) and 0 < sum(sizes.values()) <= LARGEST_JOINED:
                group.append(index)
                read.update(sizes)
        made.update(value for value in node.outputs if value is not None)
    return group if first in group else [first]


def _public_number(x: Any) -> Any:
    if not isinstance(x, np.ndarray) or x.size != 1 or x.dtype.kind not in "biu":
        raise ShapeError("a condition or a count of trips is not one public whole number")
    return x.item()


def _loop_ends(nodes: Sequence[Node]) -> dict[int, int]:
    ends, opened, sound = {}, [], True
    for index, node in enumerate(nodes):
        if node.operator == WHILE:
            opened.append(index)
        elif node.operator == REPEAT and opened:
            ends[start := opened.pop()] = index
            sound &= len(node.outputs) == len(nodes[start].outputs) >= 2
            sound &= None not in (*node.outputs, *nodes[start].outputs)
        sound &= len(opened) <= MAX_NESTING
    if opened or not sound:
        raise ModelError("the plan is corrupt (its loops do not fit together); share the model again")
    return ends


def _dead_after(nodes: Sequence[Node], outputs: Sequence[Port], ends: dict[int, int]) -> dict[int, list[int]]:
    """A value that a loop reads from outside lives until the loop's end."""
    last_use: dict[int | None, int] = {}
    depths: dict[int | None, int] = {}
    enclosing: list[int] = []
    for index, node in enumerate(nodes):
        for value in node.inputs:
            last_use[value] = max([index, *enclosing[depths.get(value, 0) :]])
        if index in ends:
            enclosing.append(ends[index])
        elif enclosing[-1:] == [index]:
            enclosing.pop()
        for value in node.outputs:
            last_use[value], depths[value] = index, len(enclosing)
    kept, dead = {None, *(port.value for port in outputs)}, defaultdict(list)
    for value, index in last_use.items():
        if value is not None and value not in kept:
            dead[index].append(value)
    return dead
