"""A plan before its number formats: what is public, what is secret, and the number of each value."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import PLAN_VERSION, Constant, Node, Plan, Port, Weight
from mpc_runtime.model.sharing import Model
from mpc_runtime.model.structure import operator_of, structural_values
from mpc_runtime.model.weights import Parameter
from mpc_runtime.ring.words import Ring, Words
from mpc_runtime.tensor.formats import Format


class Draft:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._structural = graph, structural_values(graph)
        self._numbers: dict[tuple[str, tuple[int, ...] | None], int] = {}
        self.constants: list[Constant] = []
        self.parameters: dict[int, Parameter] = {}
        self.stated: dict[int, tuple[Weight, Words]] = {}  # no option and no calibration changes their formats
        self.inputs = [replace(port, value=self.number(port.name)) for port in graph.inputs]
        self.nodes = list(map(self._node, graph.steps))
        self.outputs = [replace(port, value=self.number(port.name, f"output {port.name!r}")) for port in graph.outputs]
        self.labels = tuple(step.label for step in graph.steps)

    def number(self, name: str, label: str = "", summed: tuple[int, ...] | None = None) -> int:
        """A constant is stored once for each way in which it is used."""
        if (name, summed) not in self._numbers:
            value = self._numbers[name, summed] = len(self._numbers)
            array = self._graph.constants.get(name)
            if array is not None and name in self._structural:
                self.constants.append(Constant.of(value, array))
            elif array is not None and name in self._graph.stated:
                self.stated[value] = replace(self._graph.stated[name], value=value), array
            elif array is not None:
                self.parameters[value] = Parameter(value, array, label, summed)
        return self._numbers[name, summed]

    def _node(self, step: Step) -> Node:
        inputs: list[int | None] = []
        for index, name in enumerate(step.inputs):
            array, summed_axes = self._graph.constants.get(name), operator_of(step).factors.get(index)
            multiplied = summed_axes and array is not None and array.dtype.kind == "f" and name not in self._structural
            summed = summed_axes(array.ndim) if multiplied and summed_axes and array is not None else None
            inputs.append(self.number(name, step.label, summed) if name else None)
        outputs = tuple(self.number(name) if name else None for name in step.outputs)
        return Node(step.operator, operator_of(step).since, tuple(inputs), outputs, step.attributes)

    def plan(
        self,
        options: Options,
        integer_format: Format,
        inputs: Mapping[int, Format],
        nodes: Mapping[int, Format],
        weights: Sequence[Weight],
    ) -> Plan:
        """Formats go by an input's value and a node's position. What has none gets that of the options."""

        def formatted(port: Port) -> Port:
            usual = integer_format if port.integer else options.format
            return replace(port, format=Format(0, 2) if port.dtype == "bool" else inputs.get(port.value, usual))

        return Plan(
            PLAN_VERSION,
            options.ring,  # type: ignore[arg-type]
            options.format,
            integer_format,
            options.weight_fraction,
            tuple(map(formatted, self.inputs)),
            tuple(self.outputs),
            (*weights, *(weight for weight, _ in self.stated.values())),
            tuple(self.constants),
            tuple(replace(node, format=nodes.get(index)) for index, node in enumerate(self.nodes)),
            calibrated=options.calibrate is not None,
            exact_rounding=bool(options.exact_rounding),
            texts=self._graph.texts,
        )

    def model(self, plan: Plan, rounded: Mapping[int, Parameter] | None = None) -> Model:
        ring, parameters = Ring(plan.ring), {**self.parameters, **(rounded or {})}
        arrays = {value: each.array for value, each in parameters.items()}
        arrays |= {value: array for value, (_, array) in self.stated.items()}
        encoded = {w.name: ring.encode(arrays[w.value], w.format.fraction) for w in plan.weights}
        # The owner runs exactly what the parties will read.
        return Model(Plan.from_bytes(plan.to_bytes()), encoded, self.labels)
