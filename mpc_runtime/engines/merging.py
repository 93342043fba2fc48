"""Independent calls of a primitive as one call on joined tensors, which takes the rounds of one."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from mpc_runtime.engines.base import Engine
from mpc_runtime.engines.share import Share, concatenate

# In the order in which operators tend to need them. All but two take a share and a cut, element by element.
PRIMITIVES = ("confine", "truncate", "widen", "relu", "split_sign", "non_negative", "at_largest", "spline", "operands")
LARGEST_JOINED = 1 << 17  # elements; copying more takes longer than the round that it saves


class Call(NamedTuple):
    primitive: str
    arguments: tuple[Any, ...]

    @property
    def kind(self) -> Hashable:
        """Calls of one kind can be joined."""
        if self.primitive == "operands":
            return self.primitive
        if self.primitive == "at_largest":
            x, width, entries = self.arguments
            return self.primitive, x.spread, width, entries.spread, entries.shape[:2]
        x, *others = self.arguments
        joinable = self.primitive in PRIMITIVES and 0 < x.size <= LARGEST_JOINED
        return (self.primitive, x.spread, *others) if joinable else id(self)


def answers(engine: Engine, calls: Sequence[Call]) -> list[Any]:
    """What the engine gives for each call."""
    if len(calls) == 1:
        return _joined(engine, calls)
    kinds = defaultdict(list)
    found: dict[int, Any] = {}
    for index, call in enumerate(calls):
        kinds[call.kind].append(index)
    for indices in kinds.values():
        found.update(zip(indices, _joined(engine, [calls[index] for index in indices]), strict=True))
    return [found[index] for index in range(len(calls))]


def _joined(engine: Engine, calls: Sequence[Call]) -> list[Any]:
    name, arguments = calls[0]
    if len(calls) == 1:
        return [getattr(engine, name)(*arguments)]
    if name == "operands":
        forms = iter(engine.operands(*(x for call in calls for x in call.arguments)))
        return [[next(forms) for _ in call.arguments] for call in calls]
    if name == "at_largest":
        xs, _, entries = zip(*(call.arguments for call in calls), strict=True)
        picked = engine.at_largest(concatenate(xs, 1), arguments[1], concatenate(entries, 2))
        counts = [x.shape[1] for x in xs]
        return [picked[:, end - count : end] for count, end in zip(counts, accumulate(counts), strict=True)]
    shares: list[Share] = [call.arguments[0] for call in calls]
    rows = arguments[1].rows or 1  # side by side, so that the guard still tells them apart
    whole = getattr(engine, name)(concatenate([x.reshape(rows, -1) for x in shares], 1), *arguments[1:])

    def part(result: Share | tuple[Share, ...], x: Share, end: int) -> Any:
        if isinstance(result, tuple):
            return tuple(part(each, x, end) for each in result)
        return result[:, end - x.size // rows : end].reshape(*x.shape)

    return [part(whole, x, end) for x, end in zip(shares, accumulate(x.size // rows for x in shares), strict=True)]
