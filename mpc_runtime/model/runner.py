"""A model as one party holds it."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from mpc_runtime.engines.clear import DryEngine
from mpc_runtime.engines.protocol import EVALUATORS, Arrays, Protocol, Weights
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.engines.warm_up import compile_kernels
from mpc_runtime.errors import InputError, ModelError
from mpc_runtime.model.executor import execute
from mpc_runtime.model.plan import Plan, Request
from mpc_runtime.ring import process
from mpc_runtime.ring.devices import resident
from mpc_runtime.ring.words import Ring, Shape
from mpc_runtime.tensor.secret import Value
from mpc_runtime.transport.channel import Channel

_FORMS = 2  # a live tensor may be held both as a share and as an operand
_SCRATCH_COPIES = 4  # of the largest tensor, within one operator
BUFFER_BYTES = 4 << 20


@dataclass(frozen=True)
class Cost:
    bytes_sent: int  # by all parties, exactly
    rounds: int
    memory_bytes: int  # predicted for one party, beside the weights that it stores


def prepare_process(threads: int, protocol: Protocol = PROTOCOLS["3pc"]) -> None:
    """Once, as a party starts."""
    process.reuse_freed_memory()
    process.run_without_preemption()
    for bits in (64, 32):
        compile_kernels(protocol, Ring(bits))
    process.use_threads(threads)


def estimate(plan: Plan, protocol: Protocol, request: Request) -> Cost:
    """Run the plan on shapes alone. Whatever could go wrong with them goes wrong here, before a share is touched."""
    request.check(plan)
    tariff = protocol.tariff(Ring(plan.ring))
    engine = DryEngine(tariff)
    alive = sum(map(math.prod, request.shapes.values()))

    def observe(_: int, values: Mapping[int, Value]) -> None:
        nonlocal alive
        alive = max(alive, sum(x.size for x in values.values()))

    execute(plan, engine, request, {}, {}, observe)
    memory = (_FORMS * alive + _SCRATCH_COPIES * engine.largest) * plan.ring // 8 + BUFFER_BYTES + tariff.working_bytes
    return Cost(engine.traffic.bytes_sent, engine.traffic.rounds, memory)


def _holds(arrays: Weights, shapes: Mapping[str, Shape], ring: Ring) -> bool:
    return all(
        name in arrays and (arrays[name].shape, arrays[name].dtype) == (shape, ring.dtype)
        for name, shape in shapes.items()
    )


class LoadedModel:
    """Concurrent requests may share one."""

    def __init__(self, plan: Plan, protocol: Protocol, party: int, arrays: Arrays) -> None:
        self._plan, self._protocol, self._party, self._ring = plan, protocol, party, Ring(plan.ring)
        weights = plan.weights if party < protocol.holders else ()
        operands = {weight.name: weight.shape for weight in weights if weight.gain}
        shapes = {weight.name: weight.shape for weight in weights if weight.gain or party < EVALUATORS}
        held = {**arrays, **protocol.load_operands(party, self._ring, operands, arrays)}
        if not _holds(held, shapes, self._ring):
            raise ModelError("the weights do not match the plan; share the model again")
        self._weights = {name: resident(held[name]) if name in operands else held[name] for name in shapes}
        self._estimate = functools.lru_cache(256)(lambda data: estimate(plan, protocol, Request.from_bytes(data)))

    def estimate(self, request: Request) -> Cost:
        return self._estimate(request.to_bytes())

    def check(self, request: Request, inputs: Arrays) -> None:
        request.check(self._plan)
        shapes = request.shapes if self._party < EVALUATORS else {}
        if len(inputs) != len(shapes) or not _holds(inputs, shapes, self._ring):
            raise InputError("the input shares do not match the request; share the input again")

    def run(self, channel: Channel, request: Request, inputs: Arrays, consume: bool = False) -> Arrays:
        """This party's part in one request. A party that is no evaluator has no inputs, and gives no answer."""
        self.check(request, inputs)
        engine = self._protocol.engine(self._party, self._ring, channel)
        answer = execute(self._plan, engine, request, self._weights, inputs, consume=consume)
        channel.flush()
        return answer
