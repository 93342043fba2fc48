"""Numba kernels that compile once for each word type, and are then loaded from disk."""

import functools
import inspect
import threading
from collections.abc import Callable
from itertools import compress
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from filelock import FileLock, Timeout
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numpy.typing import NDArray

from mpc_runtime.errors import MpcError

In = Annotated[NDArray[Any], "read only"]
Out = Annotated[NDArray[Any], "written"]
_COMPILE_SECONDS = 300
_POLL_SECONDS = 0.005
_DTYPE = attrgetter("dtype")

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
    is_array = [annotation in (In, Out) for annotation in annotations]
    compiled: dict[tuple[Any, ...], Any] = {}
    compiling = threading.Lock()

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        key = tuple(map(_DTYPE, compress(arguments, is_array)))
        if key not in compiled:
            with compiling:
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
        dispatcher.compile(signature)
    else:
        # Numba's index is not safe against two writers, and parties that start together should compile only once.
        lock = Path(dispatcher.stats.cache_path, f"{function.__name__}.lock")
        try:
            with FileLock(lock).acquire(_COMPILE_SECONDS, _POLL_SECONDS):
                if not _load(dispatcher, signature):
                    dispatcher.compile(signature)
        except Timeout:
            raise MpcError(f"another process has held {lock} for {_COMPILE_SECONDS} s; stop it and try again") from None
    dispatcher.disable_compile()
    return dispatcher


def _load(dispatcher: Any, signature: tuple[Any, ...]) -> bool:
    """Numba's own way to its cache first imports the whole compiler and SciPy, a third of a party's start."""
    with global_compiler_lock:
        rtsys.initialize(dispatcher.targetctx)
        if stored := dispatcher._cache._load_overload(signature, dispatcher.targetctx):
            dispatcher.add_overload(stored)
    return bool(stored)


def target_features() -> set[str]:
    """The instruction sets that Numba compiles for. They are part of its cache's key."""
    _, _, features = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()
    return {feature[1:] for feature in features.split(",") if feature.startswith("+")}
