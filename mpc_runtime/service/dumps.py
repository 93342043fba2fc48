"""Keeping a crash from writing keys, shares or weights to the disk."""

import sys
from contextlib import suppress
from pathlib import Path


def forbid_core_dumps() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # Linux ignores the limit where dumps go to a program; this leaves the memory out of those
        Path("/proc/self/coredump_filter").write_text("0")
