"""Running a plan on one party's shares. Sizes are found as it runs, so they may change from request to request."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from mpc_runtime.engines.base import Engine
from mpc_runtime.engines.protocol import Arrays, Weights
from mpc_runtime.engines.rounding import rounding_exactly
from mpc_runtime.engines.share import Share
from mpc_runtime.errors import ModelError, MpcError, PartyError, ShapeError
from mpc_runtime.model.operators import Operator, find_operator
from mpc_runtime.model.plan import MAX_ELEMENTS, Node, Plan, Port, Request, Weight, check_clear_operands
from mpc_runtime.model.schedule import schedule, siblings
from mpc_runtime.model.sharing import FRACTIONS, VERDICTS
from mpc_runtime.ring.words import Shape
from mpc_runtime.tensor.fixed import Context, Fixed, Operand, Origin
from mpc_runtime.tensor.formats import BIT, Bounds
from mpc_runtime.tensor.output import release
from mpc_runtime.tensor.secret import Secret, Value
from mpc_runtime.tensor.turns import together

# Called after each node with its position, and the values that are then alive.
Observer = Callable[[int, Mapping[int, Value]], None]


class _Values(dict[int, Value]):
    """A weight joins when it is first read, since a party may hold it as a seed."""

    def __init__(self, plan: Plan, context: Context, held: Weights) -> None:
        super().__init__({constant.value: constant.array for constant in plan.constants})
        self._weights = {weight.value: weight for weight in plan.weights}
        self._context, self._held, self._format = context, held, plan.format

    def __missing__(self, value: int) -> Value:
        weight = self._weights[value]
        x = weight_tensor(self._context, weight, _share(self._context.engine, self._held, weight.name, weight.shape))
        return self.setdefault(value, x.but(format=self._format) if weight.gain else x)


def execute(
    plan: Plan,
    engine: Engine,
    request: Request,
    weights: Weights,
    inputs: Arrays,
    observer: Observer | None = None,
    witness: Callable[[Fixed], None] | None = None,
    consume: bool = False,
) -> Arrays:
    """This party's answer to the client. A share that is missing from `weights` or `inputs` is blank.

    With `consume`, `inputs` is emptied, so that each is freed after its last use.
    """
    if plan.exact_rounding or engine.trusts_inputs:  # a client may then be a party
        engine = rounding_exactly(engine)
    context = Context(engine, plan.format, plan.integer_format, plan.weight_fraction, _independent_rows(plan, request))
    context.calibrated, context.witness = plan.calibrated, witness
    values = _Values(plan, context, weights)
    values |= {constant.value: constant.array for constant in request.public.values()}
    for port in plan.inputs:
        if not port.public:
            values[port.value] = _input(context, port, _share(engine, inputs, port.name, request.shapes[port.name]))
    if consume:
        inputs.clear()
    ahead: set[int] = set()  # the nodes that have run beside an earlier one
    for index in schedule(plan.nodes, plan.outputs, values):
        if index not in ahead:
            # Calibration has to know whose tensor is being cut.
            group = [index] if witness else siblings(plan.nodes, index, values, ahead)
            ahead.update(group)
            _run_group(plan, context, group, values)
        ahead.remove(index)
        context.format = plan.nodes[index].format or plan.format
        if observer:
            observer(index, values)
    outputs = (values[port.value] for port in plan.outputs)
    results = [x if isinstance(x, Secret) else Secret.from_public(context, x) for x in outputs]
    if (released := release(context, results)) is None:
        return {}
    verdicts, *shares = released
    if len(verdicts) < context.rows:
        verdicts = verdicts.repeat(context.rows, axis=0)
    answer = {str(index): share for index, share in enumerate(shares)}
    return answer | {VERDICTS: verdicts, FRACTIONS: np.array([x.fraction for x in results], np.int64)}


def _run_group(plan: Plan, context: Context, group: list[int], values: _Values) -> None:
    def run(index: int) -> dict[int, Value]:
        node = plan.nodes[index]
        context.format = node.format or plan.format
        arguments = [None if value is None else values[value] for value in node.inputs]
        if len(group) > 1:  # weights are all that siblings have in common, and one may settle them in place
            copies = {id(x): x.but() for x in arguments if isinstance(x, Secret) and x.origin is Origin.NONE}
            arguments = [copies.get(id(x), x) for x in arguments]
        return run_node(context, index, node, arguments)

    for results in together(context, [partial(run, index) for index in group]) if len(group) > 1 else map(run, group):
        values |= results


def _independent_rows(plan: Plan, request: Request) -> int:
    """The common first axis of the inputs. A lone vector of fixed length is one row."""
    shapes = request.shapes.values()
    common = all(shape[:1] == (request.rows,) for shape in shapes)
    return request.rows if common and (plan.batched or any(len(shape) > 1 for shape in shapes)) else 1


def _share(engine: Engine, arrays: Weights, name: str, shape: Shape) -> Share:
    return Share(np.asarray(arrays[name])) if name in arrays else engine.zeros(shape)


def weight_tensor(context: Context, weight: Weight, share: Share) -> Secret:
    fraction, bounds = weight.format.fraction, BIT if weight.kind == "bit" else Bounds.of_width(weight.format.width)
    if weight.gain:
        return Secret.from_weight(context, Operand(share.words, fraction, bounds, weight.gain, weight.terms))
    return Secret(context, share, fraction, bounds, integer=weight.kind != "real").but(format=weight.format)


def _input(context: Context, port: Port, share: Share) -> Secret:
    """Unless the client is one of them, the parties do not take its word for a range: the first cut checks it."""
    assert port.format is not None
    if port.dtype == "bool":  # whatever the words are, this makes bits of them
        return Secret(context, share, 0, BIT, Origin.OWN_ROW, integer=True) >= 1
    bounds = Bounds.of_width(port.format.width if context.engine.trusts_inputs else context.engine.ring.bits)
    return Secret(context, share, port.format.fraction, bounds, Origin.OWN_ROW, port.integer).but(format=port.format)


def run_node(context: Context, index: int, node: Node, arguments: list[Value | None]) -> dict[int, Value]:
    operator = find_operator(node.operator, node.version)
    if operator is None:
        raise ModelError(f"this release has no operator {node.operator!r}; upgrade the parties")
    try:
        results: Any = _apply(context, operator, arguments, node.attributes)
    except PartyError:
        raise
    except MpcError as error:
        raise type(error)(f"node {index} ({node.operator}): {error}") from None
    except MemoryError:
        raise ShapeError(f"node {index} ({node.operator}) needs more memory than there is; check its sizes") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        # NumPy and Python complain of shapes and attributes, which are public. Nothing fails on a share's value.
        shapes = ", ".join(str(x.shape) for x in arguments if x is not None)
        raise ShapeError(f"node {index} ({node.operator}) cannot take inputs of shapes {shapes}: {error}") from None
    results = results if isinstance(results, tuple | list) else [results]
    values = {value: _stored(x) for value, x in zip(node.outputs, results, strict=False) if value is not None}
    if len(values) < sum(value is not None for value in node.outputs):
        raise ModelError(f"node {index} ({node.operator}) has more outputs than the operator gives")
    if any(x.size > MAX_ELEMENTS for x in values.values()):
        raise ShapeError(f"node {index} ({node.operator}) gives over {MAX_ELEMENTS} elements; send smaller batches")
    return values


def _apply(context: Context, operator: Operator, arguments: list[Any], attributes: Mapping[str, Any]) -> Any:
    if not any(isinstance(x, Secret) for x in arguments):
        check_clear_operands([x.shape for x in arguments if isinstance(x, np.ndarray)])
        if operator.clear:
            with np.errstate(all="ignore"):
                return operator.clear(*arguments, **attributes)
    lifted = (
        Secret.from_public(context, x) if index in operator.secret_inputs and isinstance(x, np.ndarray) else x
        for index, x in enumerate(arguments)
    )
    return operator.run(*lifted, **attributes)


def _stored(x: Any) -> Value:
    if not isinstance(x, Secret):
        return np.asarray(x)
    if x.operand and x.operand.gain:  # the owner checked its sums along other axes
        return x.derive(x.share, x.bounds)
    return x
