"""Opening users' files, within the stated limits."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from mpc_runtime.errors import InputError

MIB = 1 << 20
MAX_ARRAY_BYTES = 4096 * MIB
MAX_TABLE_BYTES = 1024 * MIB
MAX_JSON_BYTES = 256 * MIB
MAX_IMAGE_BYTES = 256 * MIB
MAX_LIST_BYTES = MIB
MAX_ROWS = 10_000_000


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{path} holds {size // MIB:,} MiB, and the limit is {limit // MIB:,} MiB; split it")


@contextmanager
def reading(path: Path, limit: int) -> Iterator[None]:
    """Refuses what is not a plain file of a sane size, and explains the failures of reading it."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a plain file; save the data to a file first")
        if status.st_size == 0:
            raise InputError(f"{path} is empty")
        check_size(path, status.st_size, limit)
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 (in Excel: 'CSV UTF-8')") from None


@contextmanager
def open_text(path: Path, limit: int) -> Iterator[TextIO]:
    with reading(path, limit), path.open(encoding="utf-8-sig", newline="") as text:
        yield text


def read_names(path: Path) -> tuple[str, ...]:
    """Reads a list with one name on each line, such as a model's labels."""
    with open_text(path, MAX_LIST_BYTES) as text:
        names = [line.strip() for line in text]
    while names and not names[-1]:
        names.pop()
    if not names or "" in names:
        line = names.index("") + 1 if names else 1
        raise InputError(f"{path}, line {line}: the line is empty; write one name on each line")
    return tuple(names)


def stamp(path: Path) -> str:
    """Tells one state of a file from another, without reading it."""
    status = path.stat() if path.exists() else path.lstat()
    return ascii((str(path.resolve()), status.st_size, status.st_mtime_ns))
