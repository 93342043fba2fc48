"""A model as one party holds it."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from mpc_runtime.engines.clear import DryEngine
from mpc_runtime.engines.protocol import EVALUATOR_COUNT, Arrays, Protocol, Weights
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.engines.warm_up import compile_kernels
from mpc_runtime.errors import InputError, ModelError, MpcError, ShapeError
from mpc_runtime.model.executor import execute
from mpc_runtime.model.plan import Plan, Request
from mpc_runtime.model.rows import Separation, has_rows, rows_of, separation, stacked, with_rows
from mpc_runtime.ring import process
from mpc_runtime.ring.devices import resident
from mpc_runtime.ring.words import Ring, Shape
from mpc_runtime.tensor.fixed import Origin
from mpc_runtime.tensor.secret import Secret, Value
from mpc_runtime.transport.channel import Channel
from mpc_runtime.transport.profiling import marking

_FORMS = 2  # a live tensor may be held both as a share and as an operand
_SCRATCH_COPIES = 4  # of the largest tensor, within one operator
BUFFER_BYTES = 4 << 20
SLICE_BYTES = 128 << 20  # a batch whose tensors would take more runs in slices
_FEWEST_ROWS = 2  # in a slice, since some models drop an axis of length one


@dataclass(frozen=True)
class Cost:
    bytes_sent: int  # by all parties, exactly
    rounds: int
    memory_bytes: int  # predicted for one party, beside the weights that it stores
    row_bytes: int  # the part of that which more rows would multiply
    output_bytes: int
    slices: int = 1


def prepare_process(threads: int, protocol: Protocol = PROTOCOLS["3pc"]) -> None:
    """Once, as a party starts."""
    for bits in (64, 32):
        compile_kernels(protocol, Ring(bits))
    process.use_threads(threads)


def estimate(plan: Plan, protocol: Protocol, request: Request) -> Cost:
    """Run the plan on shapes alone. Whatever could go wrong with them goes wrong here, before a share is touched."""
    request.check(plan)
    try:
        whole = _dry_run(plan, protocol, request)
    except ShapeError:  # a tensor may be past the limit on elements only because there are so many rows
        if not _divisible(plan, request):
            raise
        few = _dry_run(plan, protocol, with_rows(request, _FEWEST_ROWS))
        return _sliced(plan, protocol, request, few.row_bytes * request.rows // _FEWEST_ROWS)
    if whole.row_bytes > SLICE_BYTES and _divisible(plan, request):
        return _sliced(plan, protocol, request, whole.row_bytes)
    return whole


def _divisible(plan: Plan, request: Request) -> bool:
    if has_rows(request) and request.rows >= 2 * _FEWEST_ROWS:
        with suppress(MpcError):
            return separation(plan, with_rows(request, _FEWEST_ROWS), _FEWEST_ROWS + 1) >= Separation.ANSWERS
    return False


def _sliced(plan: Plan, protocol: Protocol, request: Request, row_bytes: int) -> Cost:
    """Each slice is a run of its own. All the inputs are held meanwhile, and the outputs twice as they are joined."""
    slices = min(-(-row_bytes // SLICE_BYTES), request.rows // _FEWEST_ROWS)
    rows, longer = divmod(request.rows, slices)
    short, long = (_dry_run(plan, protocol, with_rows(request, count)) for count in (rows, rows + 1))
    bytes_sent = short.bytes_sent * (slices - longer) + long.bytes_sent * longer
    rounds = short.rounds * (slices - longer) + long.rounds * longer
    outputs = short.output_bytes * request.rows // rows
    held = sum(map(math.prod, request.shapes.values())) * plan.ring // 8 + 2 * outputs
    largest = long if longer else short
    return Cost(bytes_sent, rounds, largest.memory_bytes + held, largest.row_bytes + held, outputs, slices)


def _slices(rows: int, count: int) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise(rows * number // count for number in range(count + 1)))


def _dry_run(plan: Plan, protocol: Protocol, request: Request) -> Cost:
    tariff = protocol.tariff(Ring(plan.ring))
    engine = DryEngine(tariff)
    alive = by_row = sum(map(math.prod, request.shapes.values()))

    def observe(_: int, values: Mapping[int, Value]) -> None:
        nonlocal alive, by_row
        alive = max(alive, sum(x.size for x in values.values()))
        secrets = (x for x in values.values() if isinstance(x, Secret))
        by_row = max(by_row, sum(x.size for x in secrets if x.origin is not Origin.NONE))

    answer = execute(plan, engine, request, {}, {}, observe)
    row_bytes = (_FORMS * by_row + _SCRATCH_COPIES * engine.largest) * plan.ring // 8
    memory = (_FORMS * alive + _SCRATCH_COPIES * engine.largest) * plan.ring // 8 + BUFFER_BYTES + tariff.working_bytes
    return Cost(
        engine.traffic.bytes_sent, engine.traffic.rounds, memory, row_bytes, sum(x.nbytes for x in answer.values())
    )


def _keeps_apart(plan: Plan, request: Request) -> bool:
    with suppress(MpcError):
        return separation(plan, with_rows(request, 1), max(2, request.rows)) is Separation.VERDICTS
    return False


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
        shapes = {weight.name: weight.shape for weight in weights if weight.gain or party < EVALUATOR_COUNT}
        held = {**arrays, **protocol.load_operands(party, self._ring, operands, arrays)}
        if not _holds(held, shapes, self._ring):
            raise ModelError("the weights do not match the plan; share the model again")
        self._weights = {name: resident(held[name]) if name in operands else held[name] for name in shapes}
        self._estimate = functools.lru_cache(256)(lambda data: estimate(plan, protocol, Request.from_bytes(data)))
        self._keeps_apart = functools.lru_cache(1024)(lambda data: _keeps_apart(plan, Request.from_bytes(data)))

    def estimate(self, request: Request) -> Cost:
        return self._estimate(request.to_bytes())

    def check(self, request: Request, inputs: Arrays) -> None:
        request.check(self._plan)
        shapes = request.shapes if self._party < EVALUATOR_COUNT else {}
        if len(inputs) != len(shapes) or not _holds(inputs, shapes, self._ring):
            raise InputError("the input shares do not match the request; share the input again")

    def run(self, channel: Channel, request: Request, inputs: Arrays, consume: bool = False) -> Arrays:
        """This party's part in one request. A party that is no evaluator has no inputs, and gives no answer."""
        self.check(request, inputs)
        if request.rows < 2 * _FEWEST_ROWS or (count := self.estimate(request).slices) == 1:
            return self._run(channel, request, inputs, consume)
        answers = [
            self._run(channel, with_rows(request, span.stop - span.start), rows_of(inputs, span, request.rows), True)
            for span in _slices(request.rows, count)
        ]
        return stacked(answers)

    def run_together(self, channel: Channel, request: Request, inputs: Arrays) -> Arrays:
        """`run` for the rows of several requests, which may be more than the model declares."""
        return self._run(channel, request, inputs, True)

    def keeps_apart(self, request: Request) -> bool:
        """Whether each row's answer and verdict are just what it would get alone."""
        return has_rows(request) and self._keeps_apart(request.to_bytes())

    def _run(self, channel: Channel, request: Request, inputs: Arrays, consume: bool) -> Arrays:
        channel.start_run()
        engine = self._protocol.engine(self._party, self._ring, channel)
        with marking(channel) as observer:
            answer = execute(self._plan, engine, request, self._weights, inputs, observer, consume=consume)
            channel.flush()
        return answer
