"""How a party's process uses its cores and its memory."""

import ctypes
import mmap
import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from mpc_runtime.ring.words import spans

_threads = 1
_pool: ThreadPoolExecutor | None = None

# From glibc's malloc.h
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_PROGRAM_BYTES = 256 << 20  # the interpreter, its libraries and the kernels
_SPARE_BYTES = 256 << 20  # of freed memory, which an idle party may keep


def use_threads(count: int) -> None:
    global _threads, _pool
    _threads = count
    _pool = ThreadPoolExecutor(count - 1, "kernel") if count > 1 else None


def thread_count() -> int:
    return _threads


def in_parallel(work: Callable[[slice], None], size: int, grain: int) -> None:
    """Cover range(size) with calls of `work` on this process's threads, cutting only at multiples of `grain`."""
    if _pool is None or size <= grain:
        work(slice(0, size))
        return
    first, *others = spans(size, -(-size // (grain * _threads)) * grain)
    pending = [(span, _pool.submit(work, span)) for span in others]
    work(first)
    # Other requests may be keeping the pool busy, so this thread takes back whatever has not started.
    for span, future in reversed(pending):
        if future.cancel():
            work(span)
        else:
            future.result()


def reuse_freed_memory() -> None:
    """Keep freed arrays in the heap, however large: faulting in fresh pages costs more than the arithmetic on them."""
    if _is_glibc():
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)


def return_freed_memory(weight_bytes: int) -> None:
    """Give the system back what a large request, or a model that has gone, has left in the heap."""
    if _is_glibc():
        with suppress(OSError):
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
            if resident > _PROGRAM_BYTES + weight_bytes + _SPARE_BYTES:
                ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))


def _is_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
