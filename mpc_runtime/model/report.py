"""What `check` tells a model's owner: the exact cost, and what fixed point makes of given inputs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.engines.clear import ClearEngine, DryEngine
from mpc_runtime.engines.protocol import Protocol
from mpc_runtime.errors import InputError, RangeError, ShapeError
from mpc_runtime.model.executor import execute
from mpc_runtime.model.plan import Plan, Request
from mpc_runtime.model.runner import Cost, estimate
from mpc_runtime.model.sharing import Model, combine_outputs, encode_inputs
from mpc_runtime.ring.words import Ring, Shape, Words
from mpc_runtime.tensor.secret import Value


@dataclass(frozen=True)
class Report:
    cost: Cost
    shapes: dict[str, Shape]
    operators: dict[str, int]
    outputs: dict[str, Words] | None = None
    overflow: str | None = None  # the first node at which a value was found out of range
    unproved: tuple[str, ...] = ()  # the nodes whose overflow the guard is likely, but not certain, to catch


def smallest_request(plan: Plan) -> Request:
    """Every dynamic size is 1."""
    return Request({port.name: tuple(1 if isinstance(n, str) else n for n in port.shape) for port in plan.inputs})


def _unproved(model: Model, protocol: Protocol, request: Request) -> tuple[str, ...]:
    """Only the 32-bit ring goes on where the bounds allow a word to wrap."""
    if model.plan.ring == 64:
        return ()
    engine, labels = DryEngine(protocol.tariff(Ring(model.plan.ring))), []

    def observe(index: int, _: Mapping[int, Value]) -> None:
        if engine.guard.unproved:
            labels.append(model.labels[index])
        engine.guard.unproved = 0

    execute(model.plan, engine, request, {}, {}, observe)
    return tuple(dict.fromkeys(labels))


def check_model(model: Model, protocol: Protocol, inputs: Mapping[str, ArrayLike] | None = None) -> Report:
    plan = model.plan
    operators = dict(Counter(node.operator for node in plan.nodes).most_common())
    if inputs is None:
        if any(port.public for port in plan.inputs):
            raise InputError("the cost depends on what the public inputs hold, so pass a sample input")
        request = smallest_request(plan)
        try:
            cost = estimate(plan, protocol, request)
        except ShapeError as error:
            raise InputError(f"the cost depends on the input's size, so pass a sample input ({error})") from None
        return Report(cost, request.shapes, operators, unproved=_unproved(model, protocol, request))
    request, encoded = encode_inputs(plan, inputs)
    cost, engine = estimate(plan, protocol, request), ClearEngine(protocol.tariff(Ring(plan.ring)))
    overflow = None

    def observe(index: int, _: Mapping[int, Value]) -> None:
        nonlocal overflow
        if engine.failed and overflow is None:
            overflow = f"the input of {model.labels[index]}"

    answer = execute(plan, engine, request, model.weights, encoded, observe)
    try:
        outputs = combine_outputs(plan, [answer, {name: np.zeros_like(words) for name, words in answer.items()}])
    except RangeError as error:
        outputs, overflow = error.outputs, overflow or "the model's output"
    return Report(cost, request.shapes, operators, outputs, overflow, _unproved(model, protocol, request))
