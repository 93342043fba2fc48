"""Numba kernels that compile once for each word type, and are then loaded from disk."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from mpc_runtime.errors import MpcError

In = Annotated[NDArray[Any], "read only"]
Out = Annotated[NDArray[Any], "written"]
_COMPILE_SECONDS = 300

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


def inline(function: F) -> F:
    """A piece of a kernel. Keep it in the kernel's file: Numba's cache notices changes only there."""
    return cast(F, numba.njit(inline="always")(function))


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function of C-contiguous `In` and `Out` arrays and scalars. It runs without the GIL.

    Plain Numba would compile anew for each mix of read-only and writable arguments.
    """
    parameters = inspect.signature(function).parameters.values()
    annotations = [parameter.annotation for parameter in parameters]
    arrays = [index for index, annotation in enumerate(annotations) if annotation in (In, Out)]
    compiled: dict[tuple[Any, ...], Any] = {}

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        key = tuple([arguments[index].dtype for index in arrays])
        if key not in compiled:
            compiled[key] = _compile(function, tuple(map(_numba_type, annotations, arguments)))
        return compiled[key](*arguments)

    return cast(Callable[P, R], call)


def _numba_type(annotation: Any, value: Any) -> Any:
    if annotation in (In, Out):
        return numba.types.Array(numba.from_dtype(value.dtype), value.ndim, "C", readonly=annotation == In)
    return numba.from_dtype(np.dtype(annotation))


def _compile(function: Callable[..., Any], signature: tuple[Any, ...]) -> Any:
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # no folder can be written, so each process compiles for itself
        turn: AbstractContextManager[Any] = nullcontext()
    else:
        # Numba's index is not safe against two writers, and parties that start together should compile only once.
        turn = FileLock(Path(dispatcher.stats.cache_path, f"{function.__name__}.lock"), timeout=_COMPILE_SECONDS)
    try:
        with turn:
            dispatcher.compile(signature)
    except Timeout as held:
        raise MpcError(
            f"another process has held {held.lock_file} for {_COMPILE_SECONDS} s; stop it and try again"
        ) from None
    dispatcher.disable_compile()
    return dispatcher


def target_features() -> set[str]:
    """The instruction sets that Numba compiles for. They are part of its cache's key."""
    _, _, features = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()
    return {feature[1:] for feature in features.split(",") if feature.startswith("+")}
