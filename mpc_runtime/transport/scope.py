"""Deadlines and cancellation for threads that block."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import Self

from mpc_runtime.errors import DeadlineError, MpcError

_TICK_SECONDS = 0.05
_current: ContextVar["Scope | None"] = ContextVar("scope", default=None)


class Scope:
    """A block of work that a deadline, another thread or an enclosing scope can cancel.

    Cancelling runs callbacks that wake whatever the block waits for. The block then fails with the first reason
    given, rather than with one of its consequences.
    """

    def __init__(self, seconds: float | None = None, overdue: MpcError | None = None) -> None:
        self.deadline = math.inf if seconds is None else time.monotonic() + seconds
        self.reason: MpcError | None = None
        self._overdue = overdue
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], object]] = []

    def __enter__(self) -> Self:
        self._parent = _current.get()
        self._token = _current.set(self)
        if self._parent:
            self._parent._add(self._follow_parent)
        if self.deadline < math.inf:
            _watchdog.watch(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        _watchdog.scopes.discard(self)
        _current.reset(self._token)
        if self._parent:
            self._parent._remove(self._follow_parent)
        if self.reason and isinstance(error, MpcError) and error is not self.reason:
            raise self.reason from None

    def cancel(self, reason: MpcError | None = None) -> None:
        with self._lock:
            if self.reason:
                return
            self.reason = reason or DeadlineError("the request was cancelled")
            callbacks = list(self._callbacks)
        for callback in callbacks:
            callback()

    def check(self) -> None:
        if self.reason:
            raise self.reason

    def _follow_parent(self) -> None:
        self.cancel(self._parent.reason if self._parent else None)

    def _add(self, callback: Callable[[], object]) -> None:
        with self._lock:
            self._callbacks.append(callback)
            cancelled = self.reason is not None
        if cancelled:
            callback()

    def _remove(self, callback: Callable[[], object]) -> None:
        with self._lock:
            self._callbacks.remove(callback)


@contextmanager
def on_cancel(callback: Callable[[], object]) -> Iterator[None]:
    """Run the callback, which must not block, if the current scope is cancelled during the block."""
    scope = _current.get()
    if scope is None:
        yield
        return
    scope._add(callback)
    try:
        yield
    finally:
        scope._remove(callback)


def wait_until(condition: threading.Condition, predicate: Callable[[], object], seconds: float | None = None) -> bool:
    """Condition.wait_for, but it raises when the current scope is cancelled. The condition's lock must be reentrant."""
    if predicate():
        return True
    scope = _current.get() or Scope()

    def wake() -> None:
        with condition:
            condition.notify_all()

    with on_cancel(wake):
        condition.wait_for(lambda: scope.reason or predicate(), seconds)
    scope.check()
    return bool(predicate())


class _Watchdog:
    """One thread for all deadlines: a timer thread for each would cost more than a small request does."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.scopes: set[Scope] = set()
        self._lock = threading.Lock()
        self._running = False

    def watch(self, scope: Scope) -> None:
        with self._lock:
            self.scopes.add(scope)
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="deadlines", daemon=True).start()

    def _run(self) -> None:
        while self._keep_running():
            for _ in range(20):
                time.sleep(_TICK_SECONDS)
                now = time.monotonic()
                for scope in self.scopes.copy():
                    if scope.deadline <= now:
                        scope.cancel(scope._overdue)

    def _keep_running(self) -> bool:
        with self._lock:
            self._running = bool(self.scopes)
            return self._running


_watchdog = _Watchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watchdog.reset)
