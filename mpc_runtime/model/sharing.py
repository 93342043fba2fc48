"""The coordinator's work: splitting weights and inputs into shares, and combining the shares of outputs."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.engines.delivery import read_verdicts, verdict_shape
from mpc_runtime.engines.protocol import EVALUATOR_COUNT, Arrays, Protocol, Stored, split_lazily
from mpc_runtime.errors import InputError, PublicInputWarning, RangeError
from mpc_runtime.model import coding
from mpc_runtime.model.arrays import as_numbers
from mpc_runtime.model.coding import first_place
from mpc_runtime.model.plan import Constant, Plan, Port, Request, View
from mpc_runtime.ring.words import Ring, Words, by_pieces

# An evaluator's answer holds its share of each output under the output's position, and these two.
VERDICTS, FRACTIONS = "verdicts", "fractions"
_LISTED_ROWS = 10
_MOST_FRACTION_BITS = 1 << 10  # past any that a double can show
WIDEN = "pass typical inputs with --calibrate (calibrate= in Python), or a larger --range, when sharing the model"
REFUSED = ". The cause may also be a missing value or a category that the model cannot take"
_FAINT = ". In the 32-bit ring a norm also fails if its values are nearly equal; use the 64-bit ring for that"


@dataclass(frozen=True)
class Model:
    """A plan with its encoded weights in the clear. Only the owner has one."""

    plan: Plan
    weights: Arrays = field(repr=False)
    labels: tuple[str, ...]  # what the owner calls each node


def split_weights(model: Model, protocol: Protocol) -> list[Stored]:
    """What each party stores."""
    weights = model.plan.weights
    stored = protocol.split_operands({weight.name: model.weights[weight.name] for weight in weights if weight.gain})
    for weight in weights:
        if not weight.gain:
            for arrays, share in zip(stored, protocol.split_addends(model.weights[weight.name]), strict=False):
                arrays[weight.name] = share
    return stored


def encode_inputs(plan: Plan, inputs: Mapping[str, ArrayLike]) -> tuple[Request, Arrays]:
    if not isinstance(inputs, Mapping):
        raise InputError(f"pass the inputs as a dictionary with the keys {[port.name for port in plan.inputs]}")
    ports = {port.name: port for port in plan.inputs}
    arrays = {
        name: coding.text_codes(ports[name], plan.texts, value)
        if name in ports and ports[name].dtype == "str"
        else as_numbers(f"input {name!r}", value)
        for name, value in inputs.items()
    }
    shapes = {name: ports[name].shared_shape(x.shape) if name in ports else x.shape for name, x in arrays.items()}
    public = {p.name: public_constant(p, arrays[p.name]) for p in plan.inputs if p.public and p.name in arrays}
    request = Request({name: shape for name, shape in shapes.items() if name not in public}, public)
    request.check(plan)
    for port in plan.inputs:
        _check_words(plan.ring, port, inputs[port.name], arrays[port.name])
    return request, {
        port.name: _encode_views(Ring(plan.ring), port, arrays[port.name]) for port in plan.inputs if not port.public
    }


def public_constant(port: Port, array: Words) -> Constant:
    with np.errstate(all="ignore"):
        held = array.astype(port.dtype)
    if port.integer and (held != array).any():
        raise InputError(
            f"input {port.name!r} takes {port.dtype} values, and has another at {first_place(held != array)}"
        )
    return Constant.of(port.value, held)


def _check_words(ring: int, port: Port, given: Any, array: Words) -> None:
    """The exact mode's words know their scale and their ring. Plain integers are taken at the port's."""
    scale, bits = (given.scale, given.ring) if hasattr(given, "as_input") else (port.scale, ring)
    if port.scale is None and scale is not None:
        raise InputError(f"input {port.name!r} takes real values, not words at scale {scale}; call to_real() on them")
    if (scale, bits) != (port.scale, ring) or (scale is not None and array.dtype.kind == "f" and array.size):
        got = "reals" if array.dtype.kind == "f" else f"words of {bits} bits at scale {scale}"
        raise InputError(
            f"input {port.name!r} takes words of {ring} bits at scale {port.scale}, but got {got}; make them with "
            "ezpc.read_inp or ezpc.Words.from_real"
        )


def public_input_notice(plan: Plan) -> str:
    names = [port.name for port in plan.inputs if port.public]
    return f"the model's owner has declared the inputs {names} public, so every party sees them" if names else ""


def split_inputs_lazily(plan: Plan, inputs: Mapping[str, ArrayLike]) -> tuple[Request, list[Stored]]:
    """The public description, and a share for each evaluator. Party 0's is only keys."""
    request, encoded = encode_inputs(plan, inputs)
    if notice := public_input_notice(plan):
        warnings.warn(notice, PublicInputWarning, stacklevel=2)
    shares = {name: split_lazily(words) for name, words in encoded.items()}
    return request, [{name: pair[party] for name, pair in shares.items()} for party in range(EVALUATOR_COUNT)]


def split_inputs(plan: Plan, inputs: Mapping[str, ArrayLike]) -> tuple[Request, list[Arrays]]:
    request, shares = split_inputs_lazily(plan, inputs)
    return request, [{name: np.asarray(words) for name, words in share.items()} for share in shares]


def _encode_views(ring: Ring, port: Port, array: Words) -> Words:
    if not port.views:
        return encode_input(ring, port, array)
    missing = np.isnan(array)

    def view(kind: View) -> Words:
        if kind == "value":
            return encode_input(ring, port, np.where(missing, 0, array) if "missing" in port.views else array)
        return ring.encode(missing if kind == "missing" else coding.key_view(port, array, kind == "high"), 0)

    return np.stack(list(map(view, port.views)), -1)


def encode_input(ring: Ring, port: Port, array: Words) -> Words:
    assert port.format is not None
    least, most = (array.min(), array.max()) if array.size else (0, 0)  # a NaN shows in both
    if not (np.isfinite(least) and np.isfinite(most)):
        where = first_place(~np.isfinite(array))
        raise InputError(f"input {port.name!r} is NaN or infinite at {where}; replace or drop such values")
    if port.integer and array.dtype.kind == "f" and (array % 1).any():
        raise InputError(
            f"input {port.name!r} takes whole numbers, but has a fraction at {first_place(array % 1 != 0)}"
        )
    if port.dtype == "bool" and ((array != 0) & (array != 1)).any():
        raise InputError(f"input {port.name!r} takes only 0 and 1, or False and True")
    limit, unit = np.float64(port.format.limit), 2.0**-port.format.fraction
    low: Any = -limit
    high: Any = limit - unit / 2
    if port.scale is not None:  # doubles cannot tell the ends of a 64-bit word apart
        low, high = -int(limit), int(limit)
    if np.asarray(least) < low or np.asarray(most) >= high:
        outside = np.asarray((array < low) | (array >= high))
        raise RangeError(
            f"input {port.name!r} is outside its range of ±{limit:g} at {first_place(outside)}; scale it, or {WIDEN}",
            rows=np.flatnonzero(outside.reshape(len(outside), -1).any(1)).tolist() if outside.ndim else (),
        )
    return ring.encode(array, port.format.fraction)


def on_one_scale(answers: Sequence[Arrays]) -> list[Arrays]:
    """One party's answers for parts of a batch. Operators suit their method to a part's size, and with it its point."""
    if FRACTIONS not in answers[0]:
        return list(answers)
    finest = np.max([answer[FRACTIONS] for answer in answers], axis=0)

    def scaled(answer: Arrays) -> Arrays:
        shifts = enumerate((finest - answer[FRACTIONS]).tolist())
        return answer | {FRACTIONS: finest} | {str(index): answer[str(index)] << bits for index, bits in shifts if bits}

    return list(map(scaled, answers))


def combine_outputs(plan: Plan, shares: Sequence[Arrays]) -> dict[str, Words]:
    """The outputs by name, in the model's types."""
    ring, (first, second) = Ring(plan.ring), shares
    names = [VERDICTS, *map(str, range(len(plan.outputs)))]
    if not (
        set(first) == set(second) == {*names, FRACTIONS}
        and all(first[name].shape == second[name].shape for name in names)
        and all(arrays[name].dtype == ring.dtype for name in names for arrays in shares)
        and first[FRACTIONS].shape == (len(plan.outputs),)
        and first[FRACTIONS].tolist() == second[FRACTIONS].tolist()
        and all(abs(fraction) <= _MOST_FRACTION_BITS for fraction in first[FRACTIONS].tolist())
        and first[VERDICTS].shape[1:] == verdict_shape(ring, 0)[1:]
        and (passed := read_verdicts(first[VERDICTS] + second[VERDICTS])) is not None
    ):
        raise InputError("these output shares do not belong together; fetch both shares of one request")
    outputs = {}
    for index, (port, fraction) in enumerate(zip(plan.outputs, first[FRACTIONS].tolist(), strict=True)):
        halves = [first[str(index)], second[str(index)]]
        if not passed.all():  # a withheld row may be noise
            kept = passed[:, None] if passed.any() else passed[:1, None]
            halves = [(x.reshape(len(kept), x.size // len(kept)) * kept).reshape(x.shape) for x in halves]
        outputs[port.name] = _opened(plan, port, fraction, halves)
    if not passed.all():
        raise overflow(passed, outputs, refuses_rows(plan), plan.ring == 32)
    return outputs


def clear_outputs(plan: Plan, answer: Arrays) -> dict[str, Words]:
    """The outputs of a run in the clear, whose answer is whole."""
    nothing = {name: words if name == FRACTIONS else np.zeros_like(words) for name, words in answer.items()}
    return combine_outputs(plan, [answer, nothing])


def _opened(plan: Plan, port: Port, fraction: int, halves: Sequence[Words]) -> Words:
    ring = Ring(plan.ring)

    def numbers(first: Words, second: Words) -> Words:
        words = np.asarray(np.add(first, second))
        return ring.signed(words) if port.integer and not fraction else ring.decode(words, fraction)

    if port.dtype == "str":
        return coding.code_texts(plan.texts, by_pieces(numbers, np.int64, *halves))
    values = by_pieces(numbers, port.dtype, *halves)
    return coding.as_maps(port.keys, values) if port.keys else values


def refuses_rows(plan: Plan) -> bool:
    """Whether the parties also fail a row for a missing value or an unknown category."""
    return any(node.operator == "Present" or node.attributes.get("strict") for node in plan.nodes)


def overflow(
    passed: Words, outputs: Mapping[str, Words] | None = None, or_refused: bool = False, narrow: bool = False
) -> RangeError:
    rows = np.flatnonzero(passed == 0).tolist()
    listed = ", ".join(map(str, rows[:_LISTED_ROWS])) + (" and more" if len(rows) > _LISTED_ROWS else "")
    where = f" in row{'s' * (len(rows) > 1)} {listed}" if len(passed) > 1 else ""
    return RangeError(
        f"a value inside the model left its range{where}, so there is no answer for it; check how the input "
        f"is scaled, or {WIDEN}{REFUSED * or_refused}{_FAINT * narrow}",
        rows,
        outputs,
    )
