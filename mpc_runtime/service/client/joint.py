"""What a client checks before it sends a share into a request with other clients."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from mpc_runtime.errors import InputError, RefusedError
from mpc_runtime.model.plan import Plan
from mpc_runtime.service.formats.terms import Terms

Receivers = Mapping[str, str | Collection[str]]


def terms_of(senders: Mapping[str, str], receivers: Receivers) -> Terms:
    try:
        listed = {name: [each] if isinstance(each, str) else list(each) for name, each in receivers.items()}
        return msgspec.convert({"senders": dict(senders), "receivers": listed}, Terms)
    except (TypeError, ValueError, AttributeError):
        raise InputError("senders maps each input to a client's name, and receivers each output to names") from None


def approve(plan: Plan, program: Any, trust_weights: bool, options: Mapping[str, Any]) -> None:
    """The deployed plan must be the one that the client's own copy of the program gives."""
    if plan.weights and not trust_weights:
        raise RefusedError(
            f"the program has {len(plan.weights)} secret weights, by which its owner decides what the outputs reveal "
            "of your input; have the constants marked with mpc.public, or pass trust_weights=True"
        )
    if (expected := _digest(plan, program, options)) != plan.digest:
        raise RefusedError(
            f"the cluster runs the plan {plan.digest[:16]}, and your program gives {expected[:16]}; nothing was sent. "
            "Compare the code, the options and the releases with the owner's"
        )


def _digest(plan: Plan, program: Any, options: Mapping[str, Any]) -> str:
    if isinstance(program, str) and re.fullmatch("[0-9a-f]{64}", program):
        return program
    from mpc_runtime.model.loading import load_model
    from mpc_runtime.model.options import Options
    from mpc_runtime.program.tracing import Input, trace

    if callable(program):
        if any(port.scale is not None for port in plan.inputs):
            raise InputError("for an exact program, pass mpc.trace(function, example_inputs) as the program")
        program = trace(program, {port.name: Input(port.shape, port.dtype) for port in plan.inputs})
    try:
        chosen = Options(**{"ring": plan.ring, **options})
    except TypeError as error:
        raise InputError(f"the options are not those of deploy ({error})") from None
    return load_model(program, chosen).plan.digest
