"""The client for asyncio. Calls run in threads, and cancelling a task cancels its request at the parties."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from mpc_runtime.errors import InputError, MpcError
from mpc_runtime.model.plan import Plan
from mpc_runtime.service.client.client import Client
from mpc_runtime.service.client.model import RemoteModel, batches_at_once
from mpc_runtime.service.files import PathLike
from mpc_runtime.service.formats.headers import ModelInfo
from mpc_runtime.service.formats.shares import Inputs
from mpc_runtime.service.results import Result
from mpc_runtime.transport.scope import Scope

_THREADS = 64  # further calls wait here, rather than overflow the parties' queue
_P = ParamSpec("_P")
_T = TypeVar("_T")


class _Threaded:
    def __init__(self, target: Any, threads: ThreadPoolExecutor) -> None:
        self._target, self._threads = target, threads

    async def _run(self, call: Callable[[], _T]) -> _T:
        scope = Scope()

        def run() -> _T:
            with scope:
                return call()

        try:
            future = self._threads.submit(run)
        except RuntimeError:
            raise InputError("this connection is closed; connect again, or stay inside the `with` block") from None
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            scope.cancel()
            raise


def _awaited(method: Callable[Concatenate[Any, _P], _T]) -> Callable[Concatenate[Any, _P], Coroutine[Any, Any, _T]]:
    async def call(self: _Threaded, /, *args: _P.args, **keywords: _P.kwargs) -> _T:
        return await self._run(lambda: method(self._target, *args, **keywords))

    call.__doc__ = method.__doc__
    return call


def _awaited_model(
    method: Callable[Concatenate[Any, _P], RemoteModel],
) -> Callable[Concatenate[Any, _P], Coroutine[Any, Any, "AsyncModel"]]:
    async def call(self: _Threaded, /, *args: _P.args, **keywords: _P.kwargs) -> AsyncModel:
        return AsyncModel(await _awaited(method)(self, *args, **keywords), self._threads)

    call.__doc__ = method.__doc__
    return call


class AsyncModel(_Threaded):
    """A RemoteModel whose calls are awaited."""

    name: str
    version: str
    plan: Plan
    notes: dict[str, Any]
    info: ModelInfo
    lanes: int

    infer = _awaited(RemoteModel.infer)
    infer_jointly = _awaited(RemoteModel.infer_jointly)
    share_input = _awaited(RemoteModel.share_input)

    def __getattr__(self, name: str) -> Any:
        if name not in AsyncModel.__annotations__:
            raise AttributeError(name)
        return getattr(self._target, name)

    async def infer_many(
        self, batches: Iterable[Inputs], *, timeout: float | None = None, concurrency: int | None = None
    ) -> AsyncIterator[Result | MpcError]:
        async def run(batch: Inputs) -> Result | MpcError:
            try:
                return await self.infer(batch, timeout=timeout)
            except MpcError as error:
                return error

        width, pending = batches_at_once(self.lanes, concurrency), deque[asyncio.Task[Result | MpcError]]()
        try:
            for batch in batches:
                pending.append(asyncio.create_task(run(batch)))
                if len(pending) >= width:
                    yield await pending.popleft()
            while pending:
                yield await pending.popleft()
        finally:
            for task in pending:
                task.cancel()


class AsyncClient(_Threaded):
    """A Client whose calls are awaited."""

    model = _awaited_model(Client.model)
    models = _awaited(Client.models)
    status = _awaited(Client.status)
    submit = _awaited(Client.submit)
    fetch = _awaited(Client.fetch)
    deploy = _awaited_model(Client.deploy)
    deploy_bundles = _awaited_model(Client.deploy_bundles)
    activate = _awaited_model(Client.activate)
    remove = _awaited(Client.remove)
    set_row_cap = _awaited(Client.set_row_cap)
    usage = _awaited(Client.usage)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._threads.shutdown(wait=False)
        await asyncio.to_thread(self._target.close)


def connect_async(folder: PathLike, *, proxy: str | None = None) -> AsyncClient:
    """`connect` for asyncio."""
    return AsyncClient(Client(folder, proxy=proxy), ThreadPoolExecutor(_THREADS, "mpc-runtime"))
