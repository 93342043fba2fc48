"""If, Loop and Scan on public conditions. Each becomes the steps of its body between a `While` and a `Repeat`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mpc_runtime.model.graph import Body, Graph, Step
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.plan import REPEAT, WHILE
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Value

_OPSET = 20  # of the steps that are added here


@operator(WHILE, structure=(0, 1), outputs=None, internal=True)
def begin(trips: Words | None, go: Words | None, *initial: Value) -> list[Value]:
    """A loop's state is its count of trips, whether to go on, and the values that it carries."""
    return [np.array(0), np.array(True) if go is None else go, *initial]


@operator(REPEAT, structure=(1,), outputs=None, internal=True)
def repeat(count: Words, go: Words, *carried: Value) -> list[Value]:
    return [count + 1, go, *carried]


def _loop(
    graph: Graph, step: Step, trips: str, go: str, initial: Sequence[str], trip: Callable[[list[str]], Sequence[str]]
) -> list[str]:
    """`trip` takes the state, and gives all of the next one but the count. Returns the final carried values."""
    state, final = ([graph.new_name() for _ in range(2 + len(initial))] for _ in range(2))
    graph.types |= {inner: graph.types.get(outer, 0) for inner, outer in zip(state[2:], initial, strict=True)}
    graph.steps.append(Step(WHILE, _OPSET, [trips, go, *initial], state, {}, step.label))
    following = trip(state)
    if len(following) != len(state) - 1:
        raise ValueError("its body gives another number of values than it takes")
    graph.steps.append(Step(REPEAT, _OPSET, [state[0], *following], final, {}, step.label))
    graph.types |= {outer: graph.types.get(inner, 0) for outer, inner in zip(final[1:], following, strict=True)}
    return final[2:]


def _give(graph: Graph, step: Step, results: Sequence[str]) -> None:
    if len(results) < len(step.outputs):
        raise ValueError("it has more outputs than its body")
    for result, output in zip(results, step.outputs, strict=False):
        if output:
            graph.then(step, "Identity", [result], output)
            graph.types[output] = graph.types.get(output) or graph.types.get(result, 0)


@operator("If", structure=(0,), lowering=True, outputs=None)
def branch(graph: Graph, step: Step, condition: str, *, then_branch: Body, else_branch: Body) -> None:
    """Each branch is a loop of one trip or none."""
    if condition in graph.constants:
        return _give(graph, step, (then_branch if graph.constants[condition].item() else else_branch).add([]))

    def only_if(go: str, body: Body, otherwise: Sequence[str]) -> list[str]:
        return _loop(graph, step, graph.constant(1), go, otherwise, lambda state: [state[1], *body.add([])])

    first = only_if(condition, then_branch, [condition] * then_branch.outputs)
    _give(graph, step, only_if(graph.then(step, "Not", [condition]), else_branch, first))


def _collecting_loop(
    graph: Graph,
    step: Step,
    limits: tuple[str, str],
    initial: Sequence[str],
    trip: Callable[[list[str]], Sequence[str]],
    collected: Sequence[tuple[int, int]],
) -> None:
    """After the next state, `trip` gives values to stack. `collected` has the axis and the direction of each."""
    carried = 2 + len(initial)

    def collect(state: list[str]) -> list[str]:
        following = trip(state[:carried])
        parts = zip(state[carried:], following[carried - 1 :], collected, strict=True)
        longer = [
            graph.then(step, "SequenceInsert", [earlier, part, graph.constant(0) if backward else ""])
            for earlier, part, (_, backward) in parts
        ]
        return [*following[: carried - 1], *longer]

    empty = [graph.then(step, "SequenceEmpty", []) for _ in collected]
    final = _loop(graph, step, *limits, [*initial, *empty], collect)
    stacks = [
        graph.then(step, "ConcatFromSequence", [parts], axis=axis, new_axis=1)
        for parts, (axis, _) in zip(final[len(initial) :], collected, strict=True)
    ]
    _give(graph, step, [*final[: len(initial)], *stacks])


@operator("Loop", structure=(0, 1), lowering=True, outputs=None)
def loop(graph: Graph, step: Step, trips: str = "", go: str = "", *initial: str, body: Body) -> None:
    _collecting_loop(graph, step, (trips, go), initial, body.add, [(0, 0)] * (body.outputs - 1 - len(initial)))


@operator("Scan", since=9, lowering=True, outputs=None)
def scan(
    graph: Graph,
    step: Step,
    *inputs: str,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> None:
    step, initial, scanned = replace(step, version=_OPSET), inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    unset = [0] * (body.outputs - len(initial))
    axes, backward = (given or [0] * len(scanned) for given in (scan_input_axes, scan_input_directions))
    trips = graph.then(step, "Gather", [graph.then(step, "Shape", [scanned[0]]), graph.constant(axes[0])])

    def trip(state: list[str]) -> list[str]:
        places = [graph.then(step, "Sub", [graph.constant(-1), state[0]]) if back else state[0] for back in backward]
        reads = zip(scanned, places, axes, strict=True)
        elements = [graph.then(step, "Gather", [x, place], axis=axis) for x, place, axis in reads]
        graph.types |= {part: graph.types.get(whole, 0) for part, whole in zip(elements, scanned, strict=True)}
        return [state[1], *body.add([*state[2:], *elements])]

    collected = list(zip(scan_output_axes or unset, scan_output_directions or unset, strict=True))
    _collecting_loop(graph, step, (trips, ""), initial, trip, collected)


@operator("Scan", since=8, lowering=True, outputs=None)
def batched_scan(
    graph: Graph,
    step: Step,
    lengths: str,
    *inputs: str,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> None:
    """A scan of each row in turn. Past a row's length, its outputs are zeros."""
    step, carried = replace(step, version=_OPSET), len(inputs) - num_scan_inputs
    shape = graph.then(step, "Shape", [inputs[carried]])
    rows, longest = (graph.then(step, "Gather", [shape, graph.constant(axis)]) for axis in (0, [1]))

    def gather(x: str, places: str) -> str:
        part = graph.then(step, "Gather", [x, places])
        graph.types[part] = graph.types.get(x, 0)
        return part

    def trip(state: list[str]) -> list[str]:
        row, results = [gather(x, state[0]) for x in inputs], [graph.new_name() for _ in range(body.outputs)]
        if lengths:
            length = gather(lengths, state[0])
            times = graph.then(step, "Range", [graph.constant(0), length, graph.constant(1)])
            row[carried:] = [gather(x, times) for x in row[carried:]]
        inner = replace(step, outputs=results)
        scan(graph, inner, *row, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
        if lengths:
            pads = graph.then(step, "Concat", [graph.constant([0]), graph.then(step, "Sub", [longest, length])], axis=0)
            results[carried:] = [graph.then(step, "Pad", [y, pads, "", graph.constant([0])]) for y in results[carried:]]
        return [state[1], *results]

    _collecting_loop(graph, step, (rows, ""), [], trip, [(0, 0)] * body.outputs)
