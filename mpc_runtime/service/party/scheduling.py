"""How Linux should schedule a party's threads, which depends on the work in hand.

A small request is a chain of wake-ups. They should take effect at once, and are cheapest within one core. In heavy
work, gRPC's threads would interrupt a kernel for every frame, so a thread that wakes should wait its turn, on any core.
"""

import os
import sys
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from mpc_runtime.model.runner import Cost

_HEAVY_BYTES_A_ROUND = 1 << 20
_HEAVY_BYTES = 64 << 20


def is_heavy(cost: Cost) -> bool:
    return cost.bytes_sent > min(_HEAVY_BYTES, cost.rounds * _HEAVY_BYTES_A_ROUND)


class Scheduling:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._heavy: bool | None = None
        self._cores: dict[bool, Collection[int]] = {}

    def keep_light_work_on(self, cores: Collection[int]) -> None:
        if sys.platform == "linux":
            self._cores = {False: cores, True: os.sched_getaffinity(0)}

    def expect(self, *, heavy: bool) -> None:
        with self._lock:
            if heavy != self._heavy and sys.platform == "linux":
                self._heavy = heavy
                with suppress(OSError):
                    for thread in Path("/proc/self/task").iterdir():
                        self._apply(int(thread.name), heavy)

    def _apply(self, thread: int, heavy: bool) -> None:
        with suppress(OSError):  # the thread may have ended, and a sandbox may refuse
            if self._cores:
                os.sched_setaffinity(thread, self._cores[heavy])
            if os.sched_getscheduler(thread) in (os.SCHED_OTHER, os.SCHED_BATCH):  # any other is the operator's choice
                os.sched_setscheduler(thread, os.SCHED_BATCH if heavy else os.SCHED_OTHER, os.sched_param(0))


scheduling = Scheduling()
