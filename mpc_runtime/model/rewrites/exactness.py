"""Rewrites that keep integers exact, and that keep rounding noise away from operators that jump at a threshold."""

from typing import Literal

import numpy as np

from mpc_runtime.model.graph import ELEMENT_TYPES, Graph, Step
from mpc_runtime.model.operators import find_operator
from mpc_runtime.model.operators.exact import LOW_PART_BITS
from mpc_runtime.model.rewrites.spelled import Reader, become
from mpc_runtime.model.structure import private_values, reachable, sources

_ROOTS = {"ReduceSum": "ReduceL2", "ReduceSumSquare": "ReduceL2", "ReduceMean": "RootMeanSquare"}
_WRAPPING_TYPES = ("int8", "int16", "uint8", "uint16", "uint32", "uint64")  # C leaves the others' overflow undefined


def _has(step: Step, trait: Literal["wraps", "jumps", "approximate"]) -> bool:
    operator = find_operator(step.operator, step.version)
    return operator is not None and getattr(operator, trait)


def _dtype(graph: Graph, name: str) -> str:
    return ELEMENT_TYPES.get(graph.types.get(name, 0), "float32")


def _followed_by(graph: Graph, step: Step, operator: str, **attributes: int) -> None:
    output, step.outputs = step.outputs[0], [graph.new_name()]
    graph.steps.append(step)
    graph.then(step, operator, step.outputs, output, **attributes)


def match_integer_types(graph: Graph) -> None:
    """Integers divide with a remainder, and the short and the unsigned ones wrap."""
    steps, graph.steps = graph.steps, []
    for step in steps:
        dtype = _dtype(graph, step.outputs[0])
        if step.operator == "Div" and "int" in dtype:
            step.operator = "DivideIntegers"
        if (_has(step, "wraps") and dtype in _WRAPPING_TYPES) or (step.operator == "Shrink" and "int" in dtype):
            _followed_by(graph, step, "Cast", to=graph.types[step.outputs[0]])
        else:
            graph.steps.append(step)


def _jumps(step: Step) -> bool:
    return _has(step, "jumps") or (step.operator == "Cast" and "float" not in ELEMENT_TYPES[step.attributes["to"]])


def round_before_jumps(graph: Graph) -> None:
    """A cut rounds at random, so that 3 may become 2.99998 and floor to 2. On the way to a jump, round to nearest."""
    exact = {name for step in graph.steps if not _has(step, "approximate") for name in step.outputs}
    edges = {name: given for name, given in sources(graph).items() if name in exact}
    delicate = reachable((name for step in graph.steps if _jumps(step) for name in step.inputs), edges)
    delicate &= private_values(graph)
    steps, graph.steps = graph.steps, []
    for step in steps:
        name, *others = step.outputs
        if name in delicate and not others and "float" in _dtype(graph, name):
            _sharpen(graph, step)
            _followed_by(graph, step, "RoundToFormat")
        else:
            graph.steps.append(step)


def _sharpen(graph: Graph, step: Step) -> None:
    """A quotient that should be whole must come out within half a place of that: 300 / 3 has to floor to 100."""
    constants = [index for index, name in enumerate(step.inputs) if name in graph.constants]
    if step.operator == "Div":
        step.operator = "DivideExactly"
    elif step.operator == "Mul" and constants:
        factor = graph.constants[step.inputs[constants[0]]].astype(np.float64)
        high = np.ldexp(np.rint(np.ldexp(factor, LOW_PART_BITS)), -LOW_PART_BITS)
        low = np.ldexp(factor - high, LOW_PART_BITS)
        low = low * (abs(low).max(initial=0) > 2.0**-15)  # a weight so small would be refused
        parts = [graph.constant(high), graph.constant(low)]
        if step.inputs[constants[0]] in graph.public:
            graph.public.update(parts)
        step.operator, step.inputs = "ScaleExactly", [step.inputs[1 - constants[0]], *parts]


def recognise_lengths(graph: Graph) -> None:
    """The root of a sum of squares, as one operator. Apart, the root of a rounded zero would be far from zero."""
    reader = Reader(graph)
    for step in graph.steps:
        if step.operator != "Sqrt" or not (total := reader.made_by(step.inputs[0], *_ROOTS)):
            continue
        x: str | None = total.inputs[0]
        if total.operator != "ReduceSumSquare":
            square = reader.made_by(total.inputs[0], "Mul", "Pow")
            a, b = square.inputs if square else ("", "")
            x = a if square and (a == b if square.operator == "Mul" else reader.scalar(b) == 2) else None
        if x and _dtype(graph, x).startswith("float"):
            become(step, _ROOTS[total.operator], [x, *total.inputs[1:]], **total.attributes)
