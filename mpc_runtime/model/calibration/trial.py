"""From a survey to a model that is known to work on its samples."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.errors import RangeError
from mpc_runtime.model.calibration.sizes import Size, policy_for
from mpc_runtime.model.calibration.survey import Owner, Survey, clear_engine
from mpc_runtime.model.executor import execute
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import Plan, Weight
from mpc_runtime.model.sharing import Model, combine_outputs, encode_inputs
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.fixed import Fixed
from mpc_runtime.tensor.formats import Format
from mpc_runtime.tensor.settling import NARROW

_MOST_WIDENING_BITS = 12
_REACH_BITS = 3  # a product makes so much room for the sums that follow it; a larger one truncates it first
_BIAS_BITS = 4  # a bias is added before the product is truncated, so its extra bits are free
_TOLERATED_ERROR = 0.1  # root mean square, relative to an output's
_INTEGERS: Owner = ("integers", 0)


class _Formats:
    def __init__(self, survey: Survey, options: Options, widened: Mapping[Owner, int]) -> None:
        self._survey, self._options, self._policy, self._draft = survey, options, policy_for(options), survey.draft
        self._formats = {owner: self._real(owner, size, widened[owner]) for owner, size in survey.sizes.items()}
        width = max(options.integer_format.width, self._policy.integer(survey.integers).width)
        self._integer = Format(0, min(width + widened[_INTEGERS], options.ring - 3))

    def _real(self, owner: Owner, size: Size, widened: int) -> Format:
        format = self._policy.real(Size((size.peak or 1) * 2**widened, size.count, size.columns))
        finest = self._survey.finest.get(owner[1], format.fraction) if owner[0] == "node" else format.fraction
        return Format(min(format.fraction, finest), format.width)

    def plan(self) -> Plan:
        inputs = {
            port.value: self._policy.integer(self._survey.values[port.value])
            if port.integer
            else self._formats["input", port.value]
            for port in self._draft.inputs
            if not port.public
        }
        # A branch that no sample took keeps the usual format.
        nodes = {
            index: self._formats.get(("node", index), self._options.format) for index in range(len(self._draft.nodes))
        }
        return self._draft.plan(self._options, self._integer, inputs, nodes, self._weights(nodes))

    def _weights(self, nodes: Mapping[int, Format]) -> list[Weight]:
        policy, parameters = self._policy, self._draft.parameters
        weights: dict[int, Weight] = {}
        reach: dict[int | None, Format] = {}  # the widest format in which a value is added up before it is cut
        for index, node in reversed(list(enumerate(self._draft.nodes))):
            own = nodes[index]
            result = max([own, *(reach.get(value, own) for value in node.outputs)], key=lambda format: format.limit)
            result = result if result.limit <= own.limit * 2**_REACH_BITS else own
            for value in node.inputs if index not in self._survey.paying else ():
                reach[value] = max(reach.get(value, result), result, key=lambda format: format.limit)
            others = [self._formats[self._survey.owners[v]] for v in node.inputs if v in self._survey.owners] or [own]
            used = [parameters[value] for value in node.inputs if value in parameters]
            multiplies = any(parameter.summed is not None for parameter in used)
            for parameter in used:
                if parameter.summed is None:
                    # What is compared must be rounded alike, or equal values would differ.
                    fraction = own.fraction + _BIAS_BITS if multiplies else max(f.fraction for f in (own, *others))
                    choices, best = [policy.addend(parameter, fraction)], max
                else:
                    choices, best = [policy.factor(parameter, other, result) for other in others], min
                choices += [weights[parameter.value]] if parameter.value in weights else []
                weights[parameter.value] = best(choices, key=lambda weight: weight.format.fraction)
        return [
            weights.get(value) or policy.addend(parameter, policy.real(Size(parameter.largest)).fraction)
            for value, parameter in parameters.items()
        ]


class _Overflow(Exception):
    def __init__(self, owner: Owner) -> None:
        self.owner = owner


def fit(survey: Survey, options: Options) -> Model:
    """The real ring may truncate where the survey had no need to. A format that then overflows is widened."""
    widened: Counter[Owner] = Counter()
    while True:
        model = survey.draft.model(_Formats(survey, options, widened).plan())
        try:
            outputs = [_simulate(model, sample) for sample in survey.samples]
        except RangeError as error:
            raise RangeError(f"even with calibration, {str(error).replace(NARROW, _advice(options))}") from None
        except _Overflow as overflow:
            (kind, index), bits = overflow.owner, widened[overflow.owner]
            widened[kind, index] += max(1, bits // 2)
            if bits >= _MOST_WIDENING_BITS:
                place = model.labels[index] if kind == "node" else f"one of the model's {kind.rstrip('s')}s"
                raise RangeError(f"{place} overflows on the samples in every format; {_advice(options)}") from None
        else:
            _compare(survey, options, outputs)
            return model


def _advice(options: Options) -> str:
    return "use the 64-bit ring" if options.ring == 32 else "scale the model's inputs and weights closer to 1"


def _simulate(model: Model, sample: Mapping[str, ArrayLike]) -> dict[str, Words]:
    plan, engine = model.plan, clear_engine(model.plan.ring)
    owners = {id(port.format): ("input", port.value) for port in plan.inputs if not port.integer}
    owners |= {id(node.format): ("node", index) for index, node in enumerate(plan.nodes)}
    position, suspect = 0, None

    def check() -> None:
        if engine.failed:
            raise _Overflow(suspect if engine.overflowed and suspect else ("node", min(position, len(plan.nodes) - 1)))

    def witness(x: Fixed) -> None:
        nonlocal suspect
        check()
        suspect = _INTEGERS if x.integer else owners.get(id(x.format))

    def observe(index: int, _: object) -> None:
        nonlocal position
        check()
        position = index + 1

    request, encoded = encode_inputs(plan, sample)
    answer = execute(plan, engine, request, model.weights, encoded, observe, witness)
    check()
    return combine_outputs(plan, [answer, {name: np.zeros_like(words) for name, words in answer.items()}])


def _compare(survey: Survey, options: Options, outputs: list[dict[str, Words]]) -> None:
    """Refuse formats that hold the samples but lose their answers."""
    for position, port in enumerate(survey.draft.outputs):
        if port.integer or any(precise[position] is None for precise in survey.outputs):
            continue
        precise = np.concatenate([np.ravel(np.asarray(each[position])) for each in survey.outputs])
        error = np.linalg.norm(np.concatenate([np.ravel(each[port.name]) for each in outputs]) - precise)
        if options.ring == 32 and error > _TOLERATED_ERROR * np.linalg.norm(precise) > 0:
            raise RangeError(
                f"in {options.ring} bits, output {port.name!r} is off by {error / np.linalg.norm(precise):.0%} on the "
                f"samples; {_advice(options)}"
            )
