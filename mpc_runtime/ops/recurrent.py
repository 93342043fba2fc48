"""Recurrent layers. The inputs' part of every step is one product; both directions share the rounds of the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mpc_runtime.ops.comparison import clip
from mpc_runtime.ops.logic import less, select
from mpc_runtime.ops.shape import flip, join
from mpc_runtime.ops.smooth import sigmoid, tanh
from mpc_runtime.tensor.secret import Secret, Value

Activation = Callable[[Secret], Secret]
State = tuple[Secret, ...]  # each is [batch, directions, hidden]; the first is the output


@dataclass(frozen=True)
class Cell:
    """What a step needs beside its input and state."""

    recurrence: Secret  # [directions, hidden, gates * hidden]
    activations: Sequence[Sequence[Activation]]  # for each role, one for each direction
    limit: float | None = None

    def activate(self, role: int, x: Secret, limited: bool = True) -> Secret:
        x = clip(x, -self.limit, self.limit) if self.limit and limited else x
        functions = self.activations[role]
        if len(set(functions)) == 1:
            return functions[0](x)
        return join([function(x[:, index : index + 1]) for index, function in enumerate(functions)], 1)

    def gates(self, x: Secret) -> list[Secret]:
        hidden = self.recurrence.shape[1]
        return [x[..., start : start + hidden] for start in range(0, x.shape[-1], hidden)]


def _times(h: Secret, weights: Secret) -> Secret:
    """Each direction by its own matrix. The batch comes first again, so that each row gets a verdict of its own."""
    if h.owes_truncation or h.fills_word:
        h.settle()
    return (h.transpose(1, 0, 2) @ weights).transpose(1, 0, 2).but(origin=h.origin)


def rnn_step(cell: Cell, x: Secret, state: State) -> State:
    return (cell.activate(0, x + _times(state[0], cell.recurrence)),)


def gru_step(cell: Cell, x: Secret, state: State, inner_bias: Value | None) -> State:
    """With an `inner_bias`, the reset gate acts after the recurrence and that bias; without, before."""
    (h,), split = state, 2 * cell.recurrence.shape[1]
    sums = _times(h, cell.recurrence[..., :split] if inner_bias is None else cell.recurrence)
    update, reset = cell.gates(cell.activate(0, x[..., :split] + sums[..., :split]))
    if inner_bias is None:
        recurrent = _times(reset * h, cell.recurrence[..., split:])
    else:
        recurrent = reset * (sums[..., split:] + inner_bias)
    candidate = cell.activate(1, x[..., split:] + recurrent)
    return (candidate + update * (h - candidate),)


def lstm_step(cell: Cell, x: Secret, state: State, peepholes: Value | None, coupled: bool) -> State:
    (h, c), hidden = state, cell.recurrence.shape[1]
    sums = x + _times(h, cell.recurrence)
    if (
        peepholes is None
        and not cell.limit
        and {*cell.activations[0]} == {sigmoid}
        and {*cell.activations[1]} == {tanh}
    ):
        # tanh(x) = 2 sigmoid(2x) - 1, so one call serves all four gates.
        entering, leaving, forgetting, half = cell.gates(sigmoid(sums.settle() * np.repeat([1, 1, 1, 2], hidden)))
        candidate, output = half * 2 - 1, None
    else:
        entering, output, forgetting, candidate = cell.gates(sums)
        if peepholes is not None:
            entering, forgetting = entering + c * peepholes[..., :hidden], forgetting + c * peepholes[..., 2 * hidden :]
        entering, forgetting = cell.gates(cell.activate(0, join([entering, forgetting], -1)))
        candidate = cell.activate(1, candidate)
    kept, added = cell.gates(join([1 - entering if coupled else forgetting, entering], -1) * join([c, candidate], -1))
    c = (kept + added).settle()
    if output is not None:
        leaving = cell.activate(0, output if peepholes is None else output + c * peepholes[..., hidden : 2 * hidden])
    return leaving * cell.activate(2, c, limited=False), c


def unroll(
    step: Callable[[Secret, State], State], x: Secret, state: State, backward: Sequence[bool], lengths: Value | None
) -> tuple[Secret, State]:
    """x and the outputs are [batch, time, directions, ...]. Past a row's length its state stays and its output is 0."""

    def in_reading_order(tensor: Secret) -> Secret:
        parts = [tensor[:, :, index : index + 1] for index in range(len(backward))]
        return join([flip(part, 1) if back else part for part, back in zip(parts, backward, strict=True)], 2)

    times = np.stack([np.arange(x.shape[1])[:: -1 if back else 1] for back in backward], 1)
    live = None if lengths is None else less(times[..., None], lengths[:, None, None, None])
    x, outputs = in_reading_order(x), []
    for time in range(x.shape[1]):
        following = tuple(part.settle() for part in step(x[:, time], state))
        outputs.append(following[0][:, None])
        if live is not None:
            following = tuple(x.lift(select(live[:, time], *pair)) for pair in zip(following, state, strict=True))
        state = following
    result = join(outputs, 1)
    return in_reading_order(result if live is None else result * live), state
