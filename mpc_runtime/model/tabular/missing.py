"""Missing values: the client sends 0 and a secret mask, which follows the table as far as an imputer."""

from collections.abc import Iterator

from msgspec.structs import replace

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.graph import DOUBLE, FLOAT, FLOAT16, Graph, Step
from mpc_runtime.model.passes import drop_unused
from mpc_runtime.model.plan import Port
from mpc_runtime.model.tabular.columns import MOVES

_KEEP_MISSING = ("Add", "Sub", "Mul", "Div")
_REAL_TYPES = (FLOAT, FLOAT16, DOUBLE)


def _carried(graph: Graph, step: Step) -> list[str]:
    """The inputs whose missing values are missing in the result too."""
    if step.operator in MOVES:
        return step.inputs[: None if step.operator == "Concat" else 1]
    with_constant = step.operator in _KEEP_MISSING and step.inputs[1] in graph.constants
    kept = with_constant or (step.operator == "Cast" and step.attributes["to"] in _REAL_TYPES)
    return step.inputs[:1] if kept else []


def _asking(graph: Graph) -> set[str]:
    """The values whose mask something asks for."""
    asked: set[str] = set()
    for step in reversed(graph.steps):
        if step.operator in ("Impute", "IsNaN"):
            asked.add(step.inputs[0])
        elif step.outputs[0] in asked:
            asked.update(_carried(graph, step))
    return asked


def _read(step: Step) -> Iterator[tuple[int, str]]:
    """A step's inputs, but for those whose keys trees read from the port itself."""
    kinds = step.attributes["kinds"] if step.operator == "Trees" else []
    keyed = {len(step.inputs) - len(kinds) + index for index, kind in enumerate(kinds) if kind.startswith("float")}
    return ((index, name) for index, name in enumerate(step.inputs) if index not in keyed)


class _Masks:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._masks: dict[str, str] = {}
        self._values: dict[str, str] = {}
        self._checked: dict[str, str] = {}

    def open(self, port: Port, read: bool, asked: bool) -> Port:
        """Give a port the views that the model needs of it."""
        asked = asked and not port.integer
        if not (port.views or asked):
            return port
        views = (*port.views, *["value"] * read, *["missing"] * asked)
        like = Step("", 1, [], [], {}, f"input {port.name!r}")
        if read:
            self._values[port.name] = self._graph.then(like, "InputValues", [port.name], view=views.index("value"))
        if asked:
            self._masks[port.name] = self._graph.then(like, "InputMask", [port.name], view=len(views) - 1)
        return replace(port, views=views)

    def value(self, name: str) -> str:
        return self._values.get(name, name)

    def present(self, name: str, like: Step) -> str:
        """The value, for a reader that cannot take a missing one. Such a row fails."""
        if name in self._masks and name not in self._checked:
            self._checked[name] = self._graph.then(like, "Present", [self.value(name), self._masks[name]])
        return self._checked.get(name, self.value(name))

    def add(self, step: Step) -> None:
        graph, masks, given = self._graph, self._masks, list(step.inputs)
        absorbs = step.operator in ("Impute", "IsNaN")
        carried = given[:1] if absorbs else _carried(graph, step)
        for index, name in list(_read(step)):
            step.inputs[index] = self.value(name) if name in carried else self.present(name, step)
        if step.operator == "Impute":
            filled = [masks[given[0]], *step.inputs[::-1]] if given[0] in masks else None
            step.operator, step.inputs = ("Where", filled) if filled else ("Identity", step.inputs[:1])
        elif absorbs and given[0] in masks:
            step.operator, step.inputs = "Identity", [masks[given[0]]]
        elif step.operator in MOVES and any(name in masks for name in carried):
            inputs = [masks.get(name) or graph.then(step, "NoneMissing", [self.value(name)]) for name in carried]
            masks[step.outputs[0]] = graph.then(
                step, step.operator, inputs + step.inputs[len(carried) :], **step.attributes
            )
        elif not absorbs and carried and carried[0] in masks:
            masks[step.outputs[0]] = masks[carried[0]]
        graph.steps.append(step)

    def finish(self, port: Port) -> None:
        if any(each.name == port.name and each.views for each in self._graph.inputs):
            raise UnsupportedModelError(f"the input {port.name!r} is also an output; leave that output out")
        if port.name in self._masks:
            self._graph.finish_with(port.name, "Present", self._masks[port.name])


def carry_missing_values(graph: Graph) -> None:
    read = {name for step in graph.steps for _, name in _read(step)}
    asked, masks, steps, graph.steps = _asking(graph), _Masks(graph), graph.steps, []
    graph.inputs = [masks.open(port, port.name in read, port.name in asked) for port in graph.inputs]
    for step in steps:
        masks.add(step)
    for port in graph.outputs:
        masks.finish(port)
    drop_unused(graph)
