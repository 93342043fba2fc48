"""Independent computations in the same rounds.

They take turns. Each runs until it calls a primitive that communicates, and calls of one kind are then made as one.
Only one runs at any time, in an order that depends on public values alone, so all parties make the same calls.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar, cast

from mpc_runtime.engines.base import Engine
from mpc_runtime.engines.merging import PRIMITIVES, Call, answers
from mpc_runtime.tensor.fixed import Context

T = TypeVar("T")
_LOCAL = ("zeros", "constant", "doubled")


class _Stopped(BaseException):
    """Unwinds a computation, past the handlers of its errors."""


class _Relay:
    """Stands in for an engine, and hands each call that may communicate to `ask`."""

    def __init__(self, engine: Engine, ask: Callable[[Call], Any]) -> None:
        self._engine, self._ask = engine, ask

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._engine, name)
        return (
            (lambda *arguments: self._ask(Call(name, arguments))) if callable(member) and name not in _LOCAL else member
        )


class _Turn(Generic[T]):
    """A computation whose thread runs only while `resume` waits for it, and never touches the network."""

    result: T

    def __init__(self, context: Context, work: Callable[[], T]) -> None:
        self.call: Call | None = None
        self._context, self._format = context, context.format
        self._engine = cast(Engine, _Relay(context.engine, self._ask))
        self._answer: Any = None
        self._error: BaseException | None = None
        self._running, self._paused = threading.Lock(), threading.Lock()
        self._running.acquire()
        self._paused.acquire()
        self._thread = threading.Thread(target=self._work, args=(work,), name="turn", daemon=True)

    def resume(self, answer: Any = None) -> None:
        context, outer = self._context, (self._context.engine, self._context.format)
        context.engine, context.format, self._answer = self._engine, self._format, answer
        if self.call:
            self._running.release()
        else:
            self._thread.start()
        self._paused.acquire()
        self._format, (context.engine, context.format) = context.format, outer
        if self._error:
            raise self._error

    def _ask(self, call: Call) -> Any:
        self.call = call
        self._paused.release()
        self._running.acquire()
        if self._answer is _Stopped:
            raise _Stopped
        return self._answer

    def _work(self, work: Callable[[], T]) -> None:
        try:
            self.result = work()
        except _Stopped:
            pass
        except BaseException as error:
            self._error = error
        self.call = None
        self._paused.release()


def _local_results(context: Context, works: Sequence[Callable[[], T]]) -> dict[int, T]:
    """Most computations take no round, and need no thread. Any other is stopped before it has changed a value."""
    results, engine = {}, context.engine

    def ask(call: Call) -> Any:
        if call.primitive == "confine" and engine.round_bytes:  # a protocol that counts rounds takes none for this
            return engine.confine(*call.arguments)
        raise _Stopped

    context.engine = cast(Engine, _Relay(engine, ask))
    try:
        for index, work in enumerate(works):
            with suppress(_Stopped):
                results[index] = work()
    finally:
        context.engine = engine
    return results


def _urgency(turn: _Turn[Any]) -> int:
    """One that lags behind the others goes first, so that they fall into step."""
    assert turn.call
    return PRIMITIVES.index(turn.call.primitive) if turn.call.primitive in PRIMITIVES else -1


def together(context: Context, works: Sequence[Callable[[], T]]) -> list[T]:
    """The results of computations that have no tensor in common."""
    done = _local_results(context, works)
    if len(works) - len(done) < 2:
        return [done[index] if index in done else work() for index, work in enumerate(works)]
    turns = {index: _Turn(context, work) for index, work in enumerate(works) if index not in done}
    try:
        for turn in turns.values():
            turn.resume()
        while waiting := [turn for turn in turns.values() if turn.call]:
            first = min(map(_urgency, waiting))
            due = [turn for turn in waiting if _urgency(turn) == first]
            for turn, answer in zip(due, answers(context.engine, [cast(Call, each.call) for each in due]), strict=True):
                turn.resume(answer)
    finally:
        for turn in turns.values():
            if turn.call:
                turn.resume(_Stopped)
    return [done[index] if index in done else turns[index].result for index in range(len(works))]
