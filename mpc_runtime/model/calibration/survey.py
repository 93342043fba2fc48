"""The sizes of a model's tensors on sample inputs.

Each node runs alone, in the clear and in 64 bits, on inputs that were just given a format to suit them. If it
overflows it runs again in a wider one. So the survey needs nothing of an operator but its handler.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.engines.base import Bound
from mpc_runtime.engines.clear import ClearEngine
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.engines.share import Share
from mpc_runtime.errors import InputError, RangeError
from mpc_runtime.model.arrays import from_torch
from mpc_runtime.model.calibration.rounding import Moments
from mpc_runtime.model.calibration.sizes import UNEVEN_BITS, Policy, Size
from mpc_runtime.model.draft import Draft
from mpc_runtime.model.executor import run_node, weight_tensor
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import Node
from mpc_runtime.model.schedule import schedule
from mpc_runtime.model.sharing import encode_inputs
from mpc_runtime.ring.bilinear import Bilinear
from mpc_runtime.ring.words import Ring, Words
from mpc_runtime.tensor.fixed import Context, Fixed, Origin
from mpc_runtime.tensor.formats import Bounds, Format
from mpc_runtime.tensor.secret import Secret

_RING = Ring(64)
_GAIN_BITS = 28
_WIDENING_BITS, _WIDENINGS, _REFINEMENTS = 4, 14, 3
_LARGEST = 2.0**62

Owner = tuple[str, int]  # of a format: ("input", its value) or ("node", its position)


class Simulator(ClearEngine):
    def __init__(self, bits: int) -> None:
        super().__init__(PROTOCOLS["3pc"].tariff(Ring(bits)))
        self.latest: tuple[Bilinear, Words, Words] | None = None  # product with a weight

    def weighted(self, bilinear: Bilinear, a: Words, b: Words, bound: Bound) -> Share:
        self.latest = bilinear, a, b
        return super().weighted(bilinear, a, b, bound)


def numbers(x: Fixed) -> Words:
    return x.context.engine.ring.decode(x.share.words, x.fraction)


@dataclass
class _Run:
    """What one node gave in one format."""

    format: Format
    results: dict[int, Any] = field(default_factory=dict)
    inner: float = 0.0  # the largest value that it cut to that format on the way
    rounds_off: bool = False
    free: bool = False


class Survey:
    def __init__(self, draft: Draft, options: Options) -> None:
        self.draft, self.samples = draft, options.calibrate or ()
        self.sizes: dict[Owner, Size] = defaultdict(Size)
        self.values: dict[int, Size] = defaultdict(Size)
        self.owners: dict[int, Owner] = {}  # whose format each real value has
        self.integers = Size()
        self.paying: set[int] = set()  # the nodes that send something
        self.row_sizes: dict[int, int] = {}  # the fewest values that each node gave for one row
        self.finest: dict[Owner, int] = {}  # the fraction, for nodes that failed with more
        self.moments: dict[int, Moments] = {}  # by a weight's value; the 64-bit ring has no need of them
        self._narrow = options.ring == 32
        self._policy, self._options = Policy(Options()), Options(calibrate=self.samples)
        usual = self._options
        self._context = Context(Simulator(64), usual.format, usual.integer_format, usual.weight_fraction, 1, True)
        self._start: dict[int, Any] = {constant.value: constant.array for constant in draft.constants}
        self._start |= {value: self._weight(value) for value in draft.parameters}
        for value, (weight, array) in draft.stated.items():
            share = Share(_RING.encode(array, weight.format.fraction))
            self._start[value] = weight_tensor(self._context, weight, share)
        self.outputs = [self._follow(index, sample) for index, sample in enumerate(self.samples)]

    def _weight(self, value: int) -> Secret:
        parameter, policy = self.draft.parameters[value], self._policy
        if parameter.largest >= (_LARGEST if parameter.real else _LARGEST / 8):
            raise RangeError(f"a weight of {parameter.label} is {parameter.largest:g}, which no format holds")
        if parameter.summed is None:
            weight = policy.addend(parameter, policy.real(Size().see(parameter.array, table=True)).fraction)
        else:
            weight = policy.with_fraction(parameter, policy.fraction_for_gain(parameter, _GAIN_BITS))
        return weight_tensor(self._context, weight, Share(_RING.encode(parameter.array, weight.format.fraction)))

    def _follow(self, number: int, sample: Mapping[str, ArrayLike]) -> list[Words | None]:
        """Run one sample, and return the real outputs."""
        try:
            values = self._start | self._inputs(sample)
        except (InputError, RangeError) as error:
            raise type(error)(f"calibration sample {number}: {error}") from None
        for index in schedule(self.draft.nodes, self.draft.outputs, values):
            values |= self._node(index, values)
        outputs = [values[port.value] for port in self.draft.outputs]
        return [numbers(x) if isinstance(x, Secret) and not x.integer else None for x in outputs]

    def _inputs(self, sample: Mapping[str, ArrayLike]) -> dict[int, Any]:
        formats = {}
        for port in self.draft.inputs:
            size = _size_of_input(port.name, sample.get(port.name, ()), port.integer)
            formats[port.value] = (self._policy.integer if port.integer else self._policy.real)(size)
        plan = self.draft.plan(self._options, self._options.integer_format, formats, {}, ())
        request, encoded = encode_inputs(plan, sample)
        values: dict[int, Any] = {constant.value: constant.array for constant in request.public.values()}
        for port in (port for port in plan.inputs if not port.public):
            assert port.format is not None
            bounds = Bounds(0, 1) if port.dtype == "bool" else Bounds.of_width(port.format.width)
            x = Secret(self._context, Share(encoded[port.name]), port.format.fraction, bounds, integer=port.integer)
            if port.views:  # only the values have a size, and the words must stay as they are
                plain = x[..., port.views.index("value")] if "value" in port.views else x[..., 0] * 0
                self._keep(port.value, plain, ("input", port.value), table=True)
                values[port.value] = x.but(format=port.format, origin=Origin.ANY_ROW)
            else:
                values[port.value] = self._keep(port.value, x, ("input", port.value), table=True)
        return values

    def _node(self, index: int, values: Mapping[int, Any]) -> dict[int, Any]:
        sources = _secret_inputs(self.draft.nodes[index], values)
        known = [value for value in sources if value in self.owners]
        incoming = max((self.values[value] for value in known), key=lambda size: size.peak, default=Size())
        run = self._refine(index, values, self._widen(index, values, incoming))
        owner = "node", index
        inherited = {id(sources[value].format): self.owners[value] for value in known}
        table = any(self.values[value].uneven for value in known)
        if self.draft.nodes[index].operator == "Concat" and known:  # columns that came as inputs of their own
            table |= incoming.exponent - min(self.values[value].exponent for value in known) >= UNEVEN_BITS
        results = {
            value: self._keep(value, x, inherited.get(id(x.format), owner), table) if isinstance(x, Secret) else x
            for value, x in run.results.items()
        }
        self.sizes[owner].include(Size(run.inner))
        if owner not in map(self.owners.get, results):  # it compares or moves its inputs, in their format
            self.sizes[owner].include(incoming)
        rows = [math.prod(x.shape[1:]) for x in results.values() if isinstance(x, Secret)] or [0]
        self.row_sizes[index] = min(*rows, self.row_sizes.get(index, rows[0]))
        if not run.free:
            self.paying.add(index)
        return results

    def _widen(self, index: int, values: Mapping[int, Any], incoming: Size) -> _Run:
        for step in range(_WIDENINGS):
            size = Size(math.ldexp(incoming.peak or 1, step * _WIDENING_BITS))
            if step:
                size.peak = max(size.peak, 2.0 ** (step * _WIDENING_BITS - 8))
            if run := self._try(index, values, self._policy.real(size), step * _WIDENING_BITS):
                return run
        raise RangeError(
            f"{self.draft.labels[index]} fails on a calibration sample in every format; check that the samples are "
            "scaled as the model expects, and that its float result is finite"
        )

    def _refine(self, index: int, values: Mapping[int, Any], run: _Run) -> _Run:
        """A result that is small beside the node's inputs may have been rounded away."""
        for _ in range(_REFINEMENTS * run.rounds_off):
            reals = [numbers(x) for x in run.results.values() if isinstance(x, Secret) and not x.integer]
            finer = self._policy.real(Size(max([run.inner, *(Size().see(x).peak for x in reals)])))
            if not reals or finer.fraction <= run.format.fraction:
                break
            if not (again := self._try(index, values, finer, 0)):
                self.finest["node", index] = run.format.fraction
                break
            run = again
        return run

    def _try(self, index: int, values: Mapping[int, Any], format: Format, integer_bits: int) -> _Run | None:
        node, context, run = self.draft.nodes[index], self._context, _Run(format)
        copies = {value: x.but() for value, x in _secret_inputs(node, values).items()}
        given = {id(x.format) for x in copies.values()}

        def witness(x: Fixed) -> None:
            run.rounds_off = True
            if not x.integer and id(x.format) not in given:
                run.inner = max(run.inner, Size().see(numbers(x)).peak * min(1, format.limit / x.format.limit))

        context.engine = engine = Simulator(64)
        context.format, context.witness, idle = format, witness, engine.traffic
        context.integer_format = Format(0, min(max(32, self._policy.integer(self.integers).width) + integer_bits, 61))
        try:
            arguments = [None if value is None else copies.get(value, values[value]) for value in node.inputs]
            run.results = run_node(context, index, node, arguments)
            run.free, context.witness = engine.traffic == idle, None
            for x in run.results.values():
                if isinstance(x, Secret):
                    x.verify()
        except RangeError:
            return None
        if engine.failed:
            return None
        if self._narrow and engine.latest:
            self._note_product(list(copies.items()), *engine.latest)
        return run

    def _note_product(self, inputs: list[tuple[int, Secret]], bilinear: Bilinear, left: Words, right: Words) -> None:
        """If a node multiplied its first input by its second, a weight, just as they are."""
        if len(inputs) < 2:
            return
        (_, x), (value, weight) = inputs[:2]
        parameter = self.draft.parameters.get(value)
        if parameter and x.operand and x.operand.words is left and weight.operand and weight.operand.words is right:
            if value not in self.moments and Moments.suit(parameter, bilinear):
                self.moments[value] = Moments(parameter, bilinear)
            if value in self.moments:
                self.moments[value].see(bilinear, _RING.signed(left), x.operand.fraction)

    def _keep(self, value: int, x: Secret, owner: Owner, table: bool) -> Secret:
        """Note a tensor's size, and give it the format that suits that."""
        reals = numbers(x)
        size = Size().see(reals, table and not x.integer)
        self.values[value].include(size)
        if x.integer:
            self.integers.include(size)
            format = self._policy.integer(size)
            bounds = min(x.bounds, Bounds.of_width(format.width), key=lambda bounds: bounds.magnitude)
            return x.but(bounds=bounds, format=format, origin=Origin.ANY_ROW)
        self.owners[value] = owner
        self.sizes[owner].include(size)
        format = self._policy.real(size)
        share, most = Share(_RING.encode(reals, format.fraction)), 1 << size.exponent + format.fraction
        bounds = Bounds(0 if x.bounds.low >= 0 else -most, most)
        return Secret(self._context, share, format.fraction, bounds, Origin.ANY_ROW).but(format=format)


def _secret_inputs(node: Node, values: Mapping[int, Any]) -> dict[int, Secret]:
    return {value: x for value in node.inputs if value is not None and isinstance(x := values.get(value), Secret)}


def _size_of_input(name: str, value: ArrayLike, integer: bool) -> Size:
    """What is not a finite number is left to the encoder, which knows what the port allows."""
    try:
        array = np.asarray(from_torch(value), np.float64)
    except (ValueError, TypeError):
        return Size()
    size = Size().see(np.where(np.isfinite(array), array, 0), table=True)
    if size.peak >= (_LARGEST / 8 if integer else _LARGEST):
        raise RangeError(f"input {name!r} holds {size.peak:g}, which no format holds; scale it")
    return size
