"""The lock that gives a state folder to one process, and the mark that says it is ready. Quick to import."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mpc_runtime.errors import InputError
from mpc_runtime.service.files import PathLike, make_folder, storage_errors
from mpc_runtime.service.party.settings import load_settings, state_folder

_LOCK_FILE = "lock"
_READY_FILE = "ready"
_LOCK_SECONDS = 2  # outlasts a health check, which takes the lock for an instant


@contextmanager
def sole_use(state: Path) -> Iterator[None]:
    make_folder(state)
    lock = FileLock(state / _LOCK_FILE, mode=0o600)
    with storage_errors("lock", state):
        try:
            lock.acquire(_LOCK_SECONDS)
        except Timeout:
            raise InputError(f"another party is running on {state}; stop it, or give this one its own state") from None
    try:
        mark_ready(state, False)
        yield
    finally:
        lock.release()


def mark_ready(state: Path, ready: bool) -> None:
    with storage_errors("write", state / _READY_FILE):
        if ready:
            (state / _READY_FILE).touch(0o600)
        else:
            (state / _READY_FILE).unlink(missing_ok=True)


def party_ready(folder: PathLike, *, state: PathLike | None = None) -> bool:
    """Whether the party runs, has compiled its kernels and is not shutting down. Uses no network."""
    return is_ready(state_folder(folder, load_settings(folder, state=state)))


def is_ready(state: Path) -> bool:
    with storage_errors("read", state):
        if not (state / _READY_FILE).exists():
            return False
        try:
            with FileLock(state / _LOCK_FILE, timeout=0, mode=0o600):
                return False
        except Timeout:
            return True
