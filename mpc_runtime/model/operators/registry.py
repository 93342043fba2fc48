"""How an operator declares itself."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from mpc_runtime.errors import ModelError, UnsupportedModelError
from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.tensor.secret import Secret

Handler = TypeVar("Handler", bound=Callable[..., Any])
SummedAxes = Callable[[int], tuple[int, ...]]


@dataclass(frozen=True)
class Operator:
    """`run` takes a node's inputs in order, as secrets or public arrays, and its attributes by name.

    A lowering is different: the owner calls it once, with the graph and the step, and it appends other steps instead.
    That is where learned attributes become secret constants.
    """

    run: Callable[..., Any]
    since: int = 1  # the first opset with this meaning
    structure: Collection[int] = ()  # the inputs that must be public
    public_if_fixed: Collection[int] = ()  # the inputs that are public unless they depend on a secret input
    # The inputs that are multiplied with a secret. For a weight of a given rank, the axes that one result sums over:
    # the owner bounds those sums, so `run` must multiply it in just that way.
    factors: Mapping[int, SummedAxes] = field(default_factory=dict)
    outputs: int | None = 1  # the most that it gives
    second_output: str = ""  # the operator that gives it, from the same inputs and attributes
    choices: Mapping[str, Collection[Any]] = field(default_factory=dict)  # attributes with only some values supported
    learned: Mapping[str, float] = field(default_factory=dict)  # attributes that become the last inputs, by default
    clear: Callable[..., Any] | None = None  # runs instead where every input is public
    wraps: bool = False  # an integer result may leave its type's range, and is then brought back into it
    jumps: bool = False  # it changes at a threshold, so what leads to it is rounded to nearest, not at random
    approximate: bool = False  # no exact value passes it, so what leads to it needs no such care
    shape_only: bool = False  # the result is public, whatever the inputs
    lowering: bool = False
    internal: bool = False  # lowerings may name it, and models may not

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.run)

    @cached_property
    def secret_inputs(self) -> list[int]:
        """Those that `run` takes only as secrets. A public array given there is shared first."""
        hints = [parameter.annotation for parameter in self.signature.parameters.values()]
        return [index for index, hint in enumerate(hints) if hint in (Secret, Secret | None)]

    def add_to(self, graph: Graph, step: Step) -> None:
        """Raises an UnsupportedModelError of a few words."""
        signature = self.signature
        if self.learned:
            values = [step.attributes.pop(name, default) for name, default in self.learned.items()]
            step.inputs += [graph.constant(value) for value in values]
        open_ended = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        if unknown := [name for name in step.attributes if name not in signature.parameters and not open_ended]:
            raise UnsupportedModelError(f"attribute {', '.join(unknown)}")
        for name, supported in self.choices.items():
            if name in step.attributes and step.attributes[name] not in list(supported):
                raise UnsupportedModelError(f"{name} = {step.attributes[name]}")
        if self.second_output and len(step.outputs) == 2:
            graph.then(step, self.second_output, step.inputs, step.outputs.pop(), **step.attributes)
        if self.outputs is not None and len(step.outputs) > self.outputs:
            raise UnsupportedModelError(f"output {self.outputs + 1}")
        try:
            signature.bind(*[None] * (2 * self.lowering), *step.inputs, **step.attributes)
            if self.lowering:
                self.run(graph, step, *step.inputs, **step.attributes)
            else:
                graph.steps.append(step)
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            raise ModelError(f"{step.label} is not valid ({error}); export the model again") from None


OPERATORS: dict[str, list[Operator]] = defaultdict(list)


def operator(*names: str, **traits: Any) -> Callable[[Handler], Handler]:
    def register(run: Handler) -> Handler:
        for name in names:
            OPERATORS[name].append(Operator(run, **traits))
        return run

    return register


def find_operator(name: str, version: int) -> Operator | None:
    fitting = (each for each in OPERATORS.get(name, ()) if each.since <= version)
    return max(fitting, key=lambda each: each.since, default=None)


def elementwise(rank: int) -> tuple[int, ...]:
    return ()
