"""Which of a graph's values are public: those that operators need as structure, and all that those come from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators import Operator, find_operator
from mpc_runtime.model.plan import REPEAT, WHILE


class SecretStructureError(UnsupportedModelError):
    def __init__(self, inputs: list[str], label: str) -> None:
        super().__init__(
            f"a shape, an axis, a count or a condition of {label} depends on the inputs {inputs}, and parties must "
            "know it in the clear; export the model with constants there, or if those inputs hold nothing private, "
            "declare them with --public-input (public_inputs= in Python)"
        )
        self.inputs = inputs


def operator_of(step: Step) -> Operator:
    operator = find_operator(step.operator, step.version)
    assert operator is not None
    return operator


def sources(graph: Graph) -> dict[str, list[str]]:
    """The values on whose content each value's content depends."""
    found: dict[str, list[str]] = {}
    loops: list[Step] = []
    for step in graph.steps:
        if step.operator == WHILE:
            loops.append(step)
        elif step.operator == REPEAT:  # each carried value comes from its own first and next values alone
            start = loops.pop()
            for inner, final, *given in zip(start.outputs, step.outputs, start.inputs, step.inputs, strict=True):
                found[inner] = found[final] = given
        elif not operator_of(step).shape_only:
            found |= dict.fromkeys(filter(None, step.outputs), step.inputs)
    return found


def reachable(starts: Iterable[str], edges: Mapping[str, list[str]]) -> set[str]:
    seen, waiting = {""}, list(starts)
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            waiting += edges.get(name, ())
    return seen - {""}


def private_values(graph: Graph) -> set[str]:
    """Those that depend on what the secret inputs hold."""
    readers = defaultdict(list)
    for name, given in sources(graph).items():
        for source in given:
            readers[source].append(name)
    return reachable((port.name for port in graph.inputs if not port.public), readers)


def structural_values(graph: Graph) -> set[str]:
    private, origins = private_values(graph), sources(graph)
    needed = {
        name: step.label
        for step in reversed(graph.steps)
        for index, name in enumerate(step.inputs)
        if index in operator_of(step).structure or (index in operator_of(step).public_if_fixed and name not in private)
    }
    structural = reachable([*needed, *graph.public], origins)
    if secret := [port.name for port in graph.inputs if port.name in structural and not port.public]:
        raise SecretStructureError(secret, next(needed[name] for name in reversed(needed) if name in private))
    return structural
