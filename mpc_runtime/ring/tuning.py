"""Which of several kernels is fastest for a shape, on this machine.

Nothing is run for the sake of measuring. The first real calls take turns with the variants and are timed, the likeliest
first. The winner is then stored, and every process uses it from its first call.
"""

import contextlib
import functools
import hashlib
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from mpc_runtime.ring.jit import target_features

_VERSION = 1
_TRIALS = 2  # of each variant; the first may have found cold caches
_CLEARLY_SLOWER = 1.5  # than the best, and so not worth a second trial
_MOST_SHAPES = 4096
_MOST_BYTES = 4 << 20


class Choices:
    """The winners are kept in one file. If it is corrupt or cannot be written, they are measured again."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._winners = self._read()
        self._times: dict[str, dict[str, list[float]]] = {}

    def pick(self, key: str, variants: Sequence[str]) -> tuple[str, bool]:
        """The variant for this call, and whether it should be timed."""
        with self._lock:
            if self._winners.get(key) in variants:
                return self._winners[key], False
            if key not in self._times and len(self._times) + len(self._winners) >= _MOST_SHAPES:
                return variants[0], False
            times = self._times.setdefault(key, {name: [] for name in variants})
            return next(iter(_untried(times)), variants[0]), True

    def record(self, key: str, variant: str, seconds: float) -> None:
        with self._lock:
            if (times := self._times.get(key)) is None:
                return
            times[variant].append(seconds)
            if not _untried(times):
                del self._times[key]
                # What other processes have stored meanwhile is kept.
                self._winners |= self._read() | {key: min(times, key=lambda name: min(times[name]))}
                self._write()

    def _read(self) -> dict[str, str]:
        try:
            with self._path.open("rb") as file:
                return msgspec.json.decode(file.read(_MOST_BYTES), type=dict[str, str])
        except (OSError, ValueError, msgspec.DecodeError):
            return {}

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
                written = Path(folder, self._path.name)
                written.write_bytes(msgspec.json.encode(self._winners))
                written.replace(self._path)


def _untried(times: dict[str, list[float]]) -> list[str]:
    """The variants that still need a trial, the most needed first."""
    best = min((min(each) for each in times.values() if each), default=0)
    # The likeliest always gets its second trial, since its first pays for what is done once.
    likeliest, *others = times
    hopeful = [likeliest, *(name for name in others if min(times[name], default=0) <= _CLEARLY_SLOWER * best)]
    return [name for name in hopeful if len(times[name]) < _TRIALS]


def cache_file() -> Path:
    """One for each kind of processor, since machines may share a home folder."""
    folder = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    processor = hashlib.sha256(",".join(sorted(target_features())).encode()).hexdigest()[:16]
    return Path(folder, "mpc-runtime", f"variants-v{_VERSION}-{processor}.json")


@functools.cache
def _choices() -> Choices:
    return Choices(cache_file())


@contextlib.contextmanager
def fastest(key: str, variants: Sequence[str], work: int) -> Iterator[str]:
    """The name of the variant that the block should run. Calls with one key may differ in their amount of `work`."""
    variant, timed = _choices().pick(key, variants)
    start = time.thread_time()  # the parties may share cores, which would distort the wall clock
    yield variant
    if timed:
        _choices().record(key, variant, (time.thread_time() - start) / work)
