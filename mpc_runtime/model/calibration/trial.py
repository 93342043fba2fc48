"""From a survey to a model that is known to work on its samples."""

import contextlib
from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.errors import RangeError
from mpc_runtime.model.calibration.choice import INTEGERS, Chooser
from mpc_runtime.model.calibration.sizes import FinePolicy, NarrowPolicy, Policy
from mpc_runtime.model.calibration.survey import Owner, Simulator, Survey
from mpc_runtime.model.coding import without_maps
from mpc_runtime.model.executor import execute
from mpc_runtime.model.noise.probing import dithering_error
from mpc_runtime.model.options import Options
from mpc_runtime.model.sharing import WIDEN, Model, clear_outputs, encode_inputs
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.fixed import Fixed
from mpc_runtime.tensor.settling import NARROW

_MOST_WIDENING_BITS = 24
# Root mean squares, relative to an output's
_GOOD_ERROR, _TOLERATED_ERROR = 0.01, 0.05
_ADVICE = {32: "use the 64-bit ring", 64: "scale the model's inputs and weights closer to 1"}

Outputs = list[dict[str, Words]]


class _Misfit(Exception):
    """A sample does not run in the formats that were chosen."""

    def __init__(self, owner: Owner, reason: str) -> None:
        self.owner, self.reason = owner, reason


def fit(survey: Survey, options: Options) -> Model:
    if options.ring == 64:
        return _working_model(survey, options, Policy(options))[0]
    model, outputs = _working_model(survey, options, NarrowPolicy(options))
    error, name = _error(survey, model, outputs)
    if error > _GOOD_ERROR:
        with contextlib.suppress(RangeError):
            finer, outputs = _working_model(survey, options, FinePolicy(options))
            if (found := _error(survey, finer, outputs))[0] < error / 2:
                model, (error, name) = finer, found
    if error > _TOLERATED_ERROR:
        raise RangeError(f"in 32 bits, output {name!r} is off by {error:.0%} on the samples; {_ADVICE[32]}")
    return model


def _working_model(survey: Survey, options: Options, policy: Policy) -> tuple[Model, Outputs]:
    """The real ring may truncate where the survey had no need to. A format that then overflows is widened."""
    widened: Counter[Owner] = Counter()
    chooser, advice = Chooser(survey, options, policy), _ADVICE[options.ring]
    while True:
        model = chooser.model(widened)
        try:
            return model, [_simulate(model, sample) for sample in survey.samples]
        except RangeError as error:
            raise RangeError(f"even with calibration, {str(error).replace(WIDEN, advice)}") from None
        except _Misfit as misfit:
            if widened[misfit.owner] >= _MOST_WIDENING_BITS:
                raise RangeError(f"even with calibration, {misfit.reason}; {advice}") from None
            widened[misfit.owner] += max(1, widened[misfit.owner] // 2)


def _simulate(model: Model, sample: Mapping[str, ArrayLike]) -> dict[str, Words]:
    plan, engine = model.plan, Simulator(model.plan.ring)
    owners = {id(port.format): ("input", port.value) for port in plan.inputs if not port.integer}
    owners |= {id(node.format): ("node", index) for index, node in enumerate(plan.nodes)}
    position, suspect = 0, None

    def misfit(owner: Owner | None, reason: str) -> _Misfit:
        label = model.labels[position] if position < len(plan.nodes) else "the output"
        return _Misfit(owner or ("node", min(position, len(plan.nodes) - 1)), f"{label} {reason}")

    def check() -> None:
        if engine.failed:
            reason = "overflows on the samples" if engine.overflowed else "fails on the samples in this ring"
            raise misfit(suspect if engine.overflowed else None, reason)

    def witness(x: Fixed) -> None:
        nonlocal suspect
        check()
        suspect = INTEGERS if x.integer else owners.get(id(x.format))

    def observe(index: int, _: object) -> None:
        nonlocal position
        check()
        position = index + 1

    request, encoded = encode_inputs(plan, sample)
    try:
        answer = execute(plan, engine, request, model.weights, encoded, observe, witness)
    except RangeError as error:
        raise misfit(None, "could wrap the word" if NARROW in str(error) else f"fails ({error})") from None
    check()
    return clear_outputs(plan, answer)


def _error(survey: Survey, model: Model, outputs: Outputs) -> tuple[float, str]:
    """Random rounding always adds a little, which is not worth a wider format. It counts if it spoils an output."""
    steady, dithered = _worst_error(survey, outputs), dithering_error(model, survey.samples)
    return max(steady, dithered) if dithered[0] > _TOLERATED_ERROR else steady


def _worst_error(survey: Survey, outputs: Outputs) -> tuple[float, str]:
    """Among the real outputs, against the survey's answers; and that output's name."""
    errors = [(0.0, "")]
    for position, port in enumerate(survey.draft.outputs):
        if not port.integer and all(precise[position] is not None for precise in survey.outputs):
            precise = np.concatenate([np.ravel(np.asarray(each[position])) for each in survey.outputs])
            found = np.concatenate([np.ravel(without_maps(each[port.name])) for each in outputs])
            error = np.linalg.norm(found - precise)
            errors.append((float(error / (np.linalg.norm(precise) or 1)), port.name))
    return max(errors)
