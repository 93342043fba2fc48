"""Measuring CrypTen and SPU through their drivers, under caps on time and memory."""

import json
import os
import queue
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.families import FAMILIES
from benchmarks.networks import BEYOND_THE_PEERS
from benchmarks.results import Case, Measurement, Outcome
from benchmarks.workloads import Workload

_POLL_SECONDS = 0.25
_QUICK_SECONDS, _QUICK_REPEATS = 0.03, 3


@dataclass(frozen=True)
class Peer:
    name: str
    runtime: str
    arguments: tuple[str, ...]


_CHEETAH = Peer("Cheetah", "spu", ("cheetah",))
# CrypTen's party 0 makes the triples under `tfp`, which is insecure and is its fastest setting.
_PEERS = {
    "3pc": [Peer("CrypTen", "crypten", ("tfp",)), Peer("SPU", "spu", ("aby3",))],
    "2pc": [_CHEETAH],
    "2pc-owner": [Peer(_CHEETAH.name, _CHEETAH.runtime, (*_CHEETAH.arguments, "--private"))],
}


def peers_of(case: Case) -> list[Peer]:
    setting = case.setting
    comparable = (setting.ring, setting.via) == (64, "api") and case.workload not in BEYOND_THE_PEERS
    return _PEERS.get(setting.protocol, []) if comparable else []


def repeats_beside(ours: Outcome) -> int:
    return _QUICK_REPEATS if isinstance(ours, Measurement) and ours.seconds < _QUICK_SECONDS else 1


@dataclass(frozen=True)
class Caps:
    seconds: float  # for all runs of one workload, with their set-up
    gib: float


class Worker:
    """One peer's peer_worker.py. It starts when it is first needed, and again after a failure."""

    def __init__(self, runtime: str, environments: Path, drivers: Path, caps: Caps) -> None:
        self._python, self._caps = environments / runtime / "bin" / "python", caps
        self._variables = {
            "PEER": runtime,
            "PYTHONPATH": os.pathsep.join(map(str, [Path(__file__).parents[1], drivers])),
        }
        self._process: subprocess.Popen[str] | None = None

    def measure(self, peer: Peer, work: Workload, repeats: int) -> Outcome:
        process = self._process or self._start()
        # Importing would take longer than a family's layer. But a forked party's memory leaves out unused libraries.
        start = "forkserver" if work.name in FAMILIES else "spawn"
        arguments = [start, str(work.model), str(work.file("input.npy")), *peer.arguments, f"--repeats={repeats}"]
        with suppress(BrokenPipeError):  # it will be found to have ended
            print(json.dumps(arguments), file=process.stdin, flush=True)
        deadline = time.monotonic() + self._caps.seconds
        while True:
            with suppress(queue.Empty):
                return _measurement(json.loads(self._answers.get(timeout=_POLL_SECONDS)))
            if failure := self._failure(process, deadline):
                self.close()
                return failure

    def close(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._log.close()
            self._process = None

    def _start(self) -> "subprocess.Popen[str]":
        self._answers, self._log = queue.Queue[str](), tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [self._python, "-c", "from benchmarks.peer_worker import main; main()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | self._variables,
            text=True,
            process_group=0,
        )
        threading.Thread(target=_collect, args=(self._process, self._answers), daemon=True).start()
        return self._process

    def _failure(self, process: "subprocess.Popen[str]", deadline: float) -> str | None:
        if process.poll() is not None:
            self._log.seek(0)
            lines = self._log.read().splitlines()
            return f"failed: {next((line for line in reversed(lines) if 'Error' in line), ''.join(lines[-1:]))[:120]}"
        if time.monotonic() > deadline:
            return f"passed the cap of {self._caps.seconds:g} s"
        resident = 0
        with suppress(psutil.NoSuchProcess):
            resident = sum(child.memory_info().rss for child in psutil.Process(process.pid).children(recursive=True))
        return f"passed the cap of {self._caps.gib:g} GiB" if resident > self._caps.gib * 2**30 else None


def _collect(process: "subprocess.Popen[str]", answers: "queue.Queue[str]") -> None:
    for line in process.stdout:
        if line.startswith("{"):  # SPU logs here too
            answers.put(line)


def _measurement(line: dict) -> Measurement:
    fields = ("seconds", "seconds_per_run", "cpu_seconds", "bytes", "rounds", "peak_rss_mb", "max_abs_err")
    return Measurement(*(line[field] for field in fields), first_bytes=line["first_run_bytes"])
