"""From a graph to its public plan and its encoded weights: what is public, and in which format the rest is held."""

import math

import numpy as np
from msgspec.structs import replace

from mpc_runtime.errors import ModelError, RangeError, UnsupportedModelError
from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators import Operator, find_operator
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import PLAN_VERSION, Constant, Node, Plan, Port, Weight
from mpc_runtime.model.sharing import Model
from mpc_runtime.ring.words import Ring, Words
from mpc_runtime.tensor.formats import Format

_SURVIVING_BITS = 6
_CALIBRATE = "pass typical inputs with --calibrate (calibrate= in Python), which picks a format for each tensor"


def _operator(step: Step) -> Operator:
    operator = find_operator(step.operator, step.version)
    assert operator is not None
    return operator


def _private_values(graph: Graph) -> set[str]:
    """Those that depend on what the inputs hold."""
    private = {port.name for port in graph.inputs}
    for step in graph.steps:
        if private.intersection(step.inputs) and not _operator(step).shape_only:
            private.update(filter(None, step.outputs))
    return private


def structural_values(graph: Graph) -> set[str]:
    """The values that operators need as structure, with all that those are computed from. They are public."""
    needed: set[str] = set()
    private = _private_values(graph)
    for step in reversed(graph.steps):
        operator = _operator(step)
        if needed.intersection(filter(None, step.outputs)) and not operator.shape_only:
            needed.update(step.inputs)
        needed.update(name for index, name in enumerate(step.inputs) if index in operator.structure)
        needed.update({name for index, name in enumerate(step.inputs) if index in operator.public_if_fixed} - private)
    if secret := [port.name for port in graph.inputs if port.name in needed]:
        raise UnsupportedModelError(
            f"a shape, an axis, an index or a bound depends on the inputs {secret}, and parties must know those in "
            "the clear; export the model with constants there"
        )
    return needed


class _Planner:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options, self.ring = graph, options, Ring(options.ring)
        self.integer_format = Format(0, options.ring // 2)
        self.structural = structural_values(graph)
        self.numbers: dict[tuple[str, tuple[int, ...] | None], int] = {}
        self.weights: list[Weight] = []
        self.constants: list[Constant] = []
        self.encoded: dict[str, Words] = {}

    def number(self, name: str, label: str = "", summed: tuple[int, ...] | None = None) -> int:
        """A constant is stored once for each way in which it is used."""
        if (name, summed) not in self.numbers:
            value = self.numbers[name, summed] = len(self.numbers)
            array = self.graph.constants.get(name)
            if array is not None and name in self.structural:
                self.constants.append(Constant(value, array.dtype.name, array.shape, array.tobytes()))  # type: ignore[arg-type]
            elif array is not None:
                self.add_weight(value, array, label, summed)
        return self.numbers[name, summed]

    def node(self, step: Step) -> Node:
        inputs: list[int | None] = []
        for index, name in enumerate(step.inputs):
            array, summed_axes = self.graph.constants.get(name), _operator(step).factors.get(index)
            multiplied = summed_axes and array is not None and array.dtype.kind == "f" and name not in self.structural
            summed = summed_axes(array.ndim) if multiplied and summed_axes and array is not None else None
            inputs.append(self.number(name, step.label, summed) if name else None)
        outputs = tuple(self.number(name) if name else None for name in step.outputs)
        return Node(step.operator, _operator(step).since, tuple(inputs), outputs, step.attributes)

    def input(self, port: Port) -> Port:
        chosen = Format(0, 2) if port.dtype == "bool" else self.integer_format if port.integer else self.options.format
        return replace(port, value=self.number(port.name), format=chosen)

    def add_weight(self, value: int, array: Words, label: str, summed: tuple[int, ...] | None) -> None:
        if array.dtype.kind not in "biuf":
            raise UnsupportedModelError(f"{label} has a constant of type {array.dtype}, which is not a real number")
        largest = max(abs(float(array.min(initial=0))), abs(float(array.max(initial=0))))
        if not math.isfinite(largest):
            raise ModelError(f"a weight of {label} is NaN or infinite; check the training run and export it again")
        if summed is not None:
            weight = self.factor(value, array, label, summed, largest)
        elif array.dtype.kind == "f":
            weight = Weight(value, array.shape, self.options.format)
        else:
            weight = Weight(value, array.shape, self.integer_format, "bit" if array.dtype.kind == "b" else "integer")
        if largest >= weight.format.limit - 2.0**-weight.format.fraction / 2:
            raise RangeError(
                f"a weight of {label} is {largest:g}, past the range of ±{weight.format.limit:g}; {_CALIBRATE}"
            )
        self.weights.append(weight)
        self.encoded[weight.name] = self.ring.encode(array, weight.format.fraction)

    def factor(self, value: int, array: Words, label: str, summed: tuple[int, ...], largest: float) -> Weight:
        """Every model gets the same gain: just under half the word for a product, so that two can be added."""
        fraction, terms = self.options.weight_fraction, math.prod(array.shape[axis] for axis in summed)
        gain = (31 << self.ring.bits - 1 - self.options.format.width) // 32
        worst = float(np.abs(array).sum(summed, np.float64).max(initial=0))
        if worst * 2**fraction + terms / 2 > gain:
            raise RangeError(
                f"the weights of {label} could wrap the word: their magnitudes sum to {worst:g} for one output, and "
                f"the limit is {gain / 2**fraction:g}; {_CALIBRATE}"
            )
        if 0 < largest * 2**fraction < 2 ** (_SURVIVING_BITS - 1):
            raise RangeError(
                f"the weights of {label} are at most {largest:g}, so under {_SURVIVING_BITS} of their bits would "
                f"survive; {_CALIBRATE}"
            )
        return Weight(value, array.shape, Format(fraction, gain.bit_length() + 1), gain=gain, terms=terms)


def make_model(graph: Graph, options: Options) -> Model:
    planner = _Planner(graph, options)
    inputs = tuple(map(planner.input, graph.inputs))
    nodes = tuple(map(planner.node, graph.steps))
    outputs = tuple(replace(port, value=planner.number(port.name, f"output {port.name!r}")) for port in graph.outputs)
    plan = Plan(
        PLAN_VERSION,
        options.ring,  # type: ignore[arg-type]
        options.format,
        planner.integer_format,
        options.weight_fraction,
        inputs,
        outputs,
        tuple(planner.weights),
        tuple(planner.constants),
        nodes,
    )
    # The owner runs exactly what the parties will read.
    return Model(Plan.from_bytes(plan.to_bytes()), planner.encoded, tuple(step.label for step in graph.steps))
