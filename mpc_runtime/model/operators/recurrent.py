"""RNN, GRU and LSTM."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators.registry import elementwise, operator
from mpc_runtime.ops import activations, recurrent, smooth
from mpc_runtime.ops.shape import move_axis
from mpc_runtime.tensor.secret import Secret, Value

# Each activation, and the defaults of the coefficients that it takes: its alpha, then its beta.
_ACTIVATIONS: dict[str, tuple[Any, tuple[float, ...]]] = {
    "relu": (Secret.relu, ()),
    "tanh": (smooth.tanh, ()),
    "sigmoid": (smooth.sigmoid, ()),
    "softsign": (activations.softsign, ()),
    "softplus": (smooth.softplus, ()),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: smooth.tanh(x * beta) * alpha, (1.0, 1.0)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (activations.leaky_relu, (0.01,)),
    "thresholdedrelu": (activations.thresholded_relu, (1.0,)),
    "elu": (activations.elu, (1.0,)),
}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_INPUTS = 8  # of the LSTM, which has the most


@operator(*_USUAL, public_if_fixed=(4,), lowering=True, outputs=3, choices={"direction": _BACKWARD})
def with_secret_coefficients(
    graph: Graph,
    step: Step,
    *inputs: str,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> None:
    usual = _USUAL[step.operator] * len(_BACKWARD[direction])
    names = [name.lower() for name in activations[: len(usual)]] or usual
    if len(names) != len(usual) or not _ACTIVATIONS.keys() >= set(names):
        raise UnsupportedModelError(f"activations {', '.join(activations)}")
    given = iter(activation_alpha), iter(activation_beta)
    coefficients = [next(*pair) for name in names for pair in zip(given, _ACTIVATIONS[name][1], strict=False)]
    attributes = {
        "kind": step.operator,
        "names": names,
        "backward": _BACKWARD[direction],
        "limit": clip,
        "batch_first": bool(layout),
        "variant": bool(input_forget or linear_before_reset),
    }
    padded = [*inputs, *[""] * (_INPUTS - len(inputs)), *map(graph.constant, coefficients)]
    graph.steps.append(replace(step, operator="Recurrent", inputs=padded, attributes=attributes))


def _bound(name: str, coefficients: list[Value]) -> recurrent.Activation:
    """Takes its coefficients off the front of the list."""
    function, defaults = _ACTIVATIONS[name]
    own = [coefficients.pop(0) for _ in defaults]
    return (lambda x: function(x, *own)) if own else function


def _last_axis(rank: int) -> tuple[int, ...]:
    return (rank - 1,)


@operator(
    "Recurrent",
    factors={1: _last_axis, 2: _last_axis, 7: elementwise},
    public_if_fixed=(4,),
    outputs=3,
    internal=True,
    approximate=True,
)
def run_recurrent(
    x: Secret,
    w: Secret,
    r: Secret,
    b: Value | None,
    lengths: Value | None,
    h: Secret | None,
    c: Secret | None,
    peepholes: Value | None,
    *coefficients: Value,
    kind: str,
    names: Sequence[str],
    backward: Sequence[bool],
    limit: float | None,
    batch_first: bool,
    variant: bool,
) -> list[Secret]:
    """`variant` is the GRU's linear_before_reset, or the LSTM's input_forget."""
    x = x if batch_first else x.transpose(1, 0, 2)
    (batch, time, features), (directions, width, hidden) = x.shape, r.shape
    waiting, roles = list(coefficients), len(_USUAL[kind])
    functions = [_bound(name, waiting) for name in names]
    recurrence = r.transpose(0, 2, 1).rearrange(np.ascontiguousarray, False)
    cell = recurrent.Cell(recurrence, [functions[role::roles] for role in range(roles)], limit)
    sums = x.reshape(batch * time, features) @ w.reshape(directions * width, features).transpose()
    sums = sums.reshape(batch, time, directions, width)
    inner_bias: Value | None = np.zeros(()) if variant else None
    if b is not None:
        outer = np.arange(width) < (2 * hidden if kind == "GRU" and variant else width)
        sums = sums + (b[:, :width] + b[:, width:] * outer)
        inner_bias = b[:, -hidden:] if variant else None
    steps = {
        "RNN": functools.partial(recurrent.rnn_step, cell),
        "GRU": functools.partial(recurrent.gru_step, cell, inner_bias=inner_bias),
        "LSTM": functools.partial(recurrent.lstm_step, cell, peepholes=peepholes, coupled=variant),
    }
    zeros = Secret.from_public(x.context, np.zeros((batch, directions, hidden)))
    state = tuple(zeros if part is None else part if batch_first else part.transpose(1, 0, 2) for part in (h, c))
    outputs, state = recurrent.unroll(steps[kind], sums, state[: 1 + (kind == "LSTM")], backward, lengths)
    return [part if batch_first else move_axis(part, 0, -2) for part in (outputs, *state)]
