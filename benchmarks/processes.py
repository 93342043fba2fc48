"""What Linux counts of other processes."""

import ctypes
import time
from collections.abc import Iterable
from pathlib import Path


def cpu_seconds(pids: Iterable[int]) -> float:
    """From each process's own clock, since /proc counts only hundredths of a second."""
    total, clock, libc = 0.0, ctypes.c_int(), ctypes.CDLL(None)
    for pid in pids:
        if libc.clock_getcpuclockid(pid, ctypes.byref(clock)):
            raise ProcessLookupError(f"process {pid} has ended")
        total += time.clock_gettime(clock.value)
    return total


def _mib(pids: Iterable[int], field: str) -> float:
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def peak_mib(pids: Iterable[int]) -> float:
    return _mib(pids, "VmHWM")


def resident_mib(pids: Iterable[int]) -> float:
    return _mib(pids, "VmRSS")


def reset_peaks(pids: Iterable[int]) -> None:
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")
