"""From a survey to a model that is known to work on its samples."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.errors import RangeError
from mpc_runtime.model.calibration.choice import INTEGERS, Chooser
from mpc_runtime.model.calibration.survey import Owner, Survey, Simulator
from mpc_runtime.model.executor import execute
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import Plan, Weight
from mpc_runtime.model.sharing import Model, combine_outputs, encode_inputs
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.fixed import Fixed
from mpc_runtime.tensor.formats import Format
from mpc_runtime.tensor.settling import NARROW

_MOST_WIDENING_BITS = 12
_TOLERATED_ERROR = 0.1  # root mean square, relative to an output's


class _Overflow(Exception):
    def __init__(self, owner: Owner) -> None:
        self.owner = owner


def fit(survey: Survey, options: Options) -> Model:
    """The real ring may truncate where the survey had no need to. A format that then overflows is widened."""
    widened: Counter[Owner] = Counter()
    chooser = Chooser(survey, options)
    while True:
        model = chooser.model(widened)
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
    plan, engine = model.plan, Simulator(model.plan.ring)
    owners = {id(port.format): ("input", port.value) for port in plan.inputs if not port.integer}
    owners |= {id(node.format): ("node", index) for index, node in enumerate(plan.nodes)}
    position, suspect = 0, None

    def check() -> None:
        if engine.failed:
            raise _Overflow(suspect if engine.overflowed and suspect else ("node", min(position, len(plan.nodes) - 1)))

    def witness(x: Fixed) -> None:
        nonlocal suspect
        check()
        suspect = INTEGERS if x.integer else owners.get(id(x.format))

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
