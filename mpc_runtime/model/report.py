"""What `check` tells a model's owner: the exact cost, and what fixed point makes of given inputs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.engines.clear import ClearEngine, DryEngine
from mpc_runtime.engines.protocol import Protocol
from mpc_runtime.errors import InputError, RangeError, ShapeError
from mpc_runtime.model.executor import execute
from mpc_runtime.model.plan import Plan, Request
from mpc_runtime.model.runner import Cost, estimate
from mpc_runtime.model.sharing import Model, clear_outputs, encode_inputs
from mpc_runtime.ring.words import Ring, Words
from mpc_runtime.tensor.secret import Secret, Value


@dataclass(frozen=True)
class Report:
    cost: Cost
    request: Request
    operators: dict[str, int]
    outputs: dict[str, Words] | None = None
    overflow: str | None = None  # the first node that overflows, and how
    unproved: tuple[str, ...] = ()  # the nodes whose overflow the guard is likely, but not certain, to catch


def smallest_request(plan: Plan) -> Request:
    """Every dynamic size is 1."""
    return Request(
        {port.name: port.shared_shape([1 if isinstance(n, str) else n for n in port.shape]) for port in plan.inputs}
    )


def sample_request(plan: Plan, inputs: Mapping[str, ArrayLike] | None) -> Request:
    if inputs is not None:
        return encode_inputs(plan, inputs)[0]
    if any(port.public for port in plan.inputs):
        raise InputError("the cost depends on what the public inputs hold, so pass a sample input")
    return smallest_request(plan)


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


class _Watch:
    """A result may be checked many nodes after it left its range. So the blame is traced back from the check."""

    def __init__(self, model: Model, engine: ClearEngine) -> None:
        self._model, self._engine = model, engine
        self._outside: dict[int | None, tuple[int, str]] = {}  # for such a value: the first node to blame, and why
        self._found: str | None = None

    def _blamed(self, values: Iterable[int | None]) -> tuple[int, str] | None:
        return min((self._outside[value] for value in values if value in self._outside), default=None)

    def observe(self, index: int, values: Mapping[int, Value]) -> None:
        if self._found:
            return
        node, label = self._model.plan.nodes[index], self._model.labels[index]
        earlier = self._blamed(node.inputs)
        if self._engine.failed:
            cause = (
                "overflows on the way to its result"
                if self._engine.overflowed
                else "is given a value outside its domain"
            )
            self._found = earlier[1] if earlier else f"{label}, which {cause}"
        for value in node.outputs:
            self._outside.pop(value, None)
            if value is not None and isinstance(x := values[value], Secret):
                peak = float(np.abs(self._engine.ring.decode(x.share.words, x.fraction)).max(initial=0))
                if peak >= x.format.limit:
                    why = f"{label}, which gives {peak:g} where the range is ±{x.format.limit:g}"
                    self._outside[value] = earlier or (index, why)

    def culprit(self) -> str:
        blamed = self._blamed(port.value for port in self._model.plan.outputs)
        return self._found or (blamed[1] if blamed else "the model's output")


def check_model(model: Model, protocol: Protocol, inputs: Mapping[str, ArrayLike] | None = None) -> Report:
    plan = model.plan
    operators = dict(Counter(node.operator for node in plan.nodes).most_common())
    if inputs is None:
        request = sample_request(plan, None)
        try:
            cost = estimate(plan, protocol, request)
        except ShapeError as error:
            raise InputError(f"the cost depends on the input's size, so pass a sample input ({error})") from None
        return Report(cost, request, operators, unproved=_unproved(model, protocol, request))
    request, encoded = encode_inputs(plan, inputs)
    cost, engine = estimate(plan, protocol, request), ClearEngine(protocol.tariff(Ring(plan.ring)))
    watch, overflow = _Watch(model, engine), None
    answer = execute(plan, engine, request, model.weights, encoded, watch.observe)
    try:
        outputs = clear_outputs(plan, answer)
    except RangeError as error:
        outputs, overflow = error.outputs, watch.culprit()
    return Report(cost, request, operators, outputs, overflow, _unproved(model, protocol, request))
