"""Reading and writing files, so that a crash or a full disk leaves the old content or the new."""

import os
import secrets
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from mpc_runtime.errors import InputError, StorageError

PathLike = str | os.PathLike[str]
Chunks = Iterable[bytes | memoryview]
CHUNK_BYTES = 1 << 20
PARTIAL_SUFFIX = ".partial"
_SMALL_FILE_BYTES = 4 << 20
_T = TypeVar("_T")


@contextmanager
def storage_errors(action: str, path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"cannot {action} {path}: {error.strerror}; check the path, its permissions and the free space"
        ) from None


def make_folder(folder: Path) -> None:
    with storage_errors("create", folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def write_atomically(path: Path, chunks: Chunks, mode: int = 0o600) -> Path:
    make_folder(path.parent)
    partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        with storage_errors("write", path):
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
            _sync_folder(path.parent)
    finally:
        with suppress(OSError):
            partial.unlink()
    return path


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def file_size(path: Path) -> int:
    with storage_errors("read", path):
        return path.stat().st_size


def read_chunks(path: Path) -> Iterator[bytes]:
    with storage_errors("read", path), path.open("rb") as file:
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")


def read_small(path: Path) -> bytes:
    with storage_errors("read", path), path.open("rb") as file:
        data = file.read(_SMALL_FILE_BYTES + 1)
    if len(data) > _SMALL_FILE_BYTES:
        raise InputError(f"{path} is larger than {_SMALL_FILE_BYTES >> 20} MiB; check that it is the right file")
    return data


def read_toml(path: Path, schema: type[_T]) -> _T:
    try:
        return msgspec.convert(tomllib.loads(read_small(path).decode("utf-8-sig")), schema)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is not valid: {error}; correct it and save it as UTF-8") from None
