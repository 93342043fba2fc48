"""Measuring this runtime as a client sees it: sharing the input and opening the output are part of the time."""

import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import mpc_runtime as mpc
from benchmarks import floor, processes
from benchmarks.clusters import Parties
from benchmarks.graph import INPUT
from benchmarks.results import Machine, Measurement, Setting
from benchmarks.workloads import Workload
from mpc_runtime.engines.protocols import PROTOCOLS

_FEWEST_RUNS, _MOST_RUNS, _AIM_SECONDS, _LONGEST_SECONDS = 5, 30, 0.4, 8
_DEALT_RUNS = 3

Request = Callable[[], tuple[np.ndarray, int, int]]  # gives the output, the bytes and the rounds


def measure(parties: Parties, work: Workload, setting: Setting, repeats: int | None, machine: Machine) -> Measurement:
    protocol, x = PROTOCOLS[setting.protocol], work.input
    options = {"ring": 32, "calibrate": [{INPUT: x}]} if setting.ring == 32 else {}
    with mpc.connect(parties.folder / "owner") as owner:
        began = time.perf_counter()
        plan = owner.deploy(work.model, work.name, **options).plan
        deploy_seconds = time.perf_counter() - began
        if protocol.has_dealer:
            result = _from_stock(parties, work, setting, repeats or _DEALT_RUNS)
        elif protocol.client_computes and setting.via == "api":
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                result = pool.submit(_as_party, parties, work, repeats).result()
        else:
            result = _through(setting.via, parties, work, repeats)
        owner.remove(work.name)
    result.deploy_seconds = deploy_seconds
    result.floor_seconds = floor.seconds(machine, plan, protocol, x, result.bytes_sent)
    return result


def _from_stock(parties: Parties, work: Workload, setting: Setting, repeats: int) -> Measurement:
    """The online phase, with the material dealt beforehand."""
    began, units = time.perf_counter(), 1 + repeats
    dealt = mpc.deal(parties.folder / "dealer", work.name, units, shapes={INPUT: work.input.shape})
    dealing_seconds = (time.perf_counter() - began) / units
    result = _through(setting.via, parties, work, repeats, profile=False)
    result.dealing_seconds, result.stored_bytes = dealing_seconds, dealt.size // units
    return result


def _as_party(parties: Parties, work: Workload, repeats: int | None) -> Measurement:
    """A client that computes has a process of its own, whose memory counts like any other party's."""
    result = _through("api", parties, work, repeats, profile=False)
    result.peak_mib += processes.peak_mib([os.getpid()])
    return result


def _through(via: str, parties: Parties, work: Workload, repeats: int | None, profile: bool = True) -> Measurement:
    if via == "cli":
        with tempfile.TemporaryDirectory() as scratch:
            return _timed(lambda: _command(parties, work, Path(scratch, "output.npy")), parties, work, repeats)
    with mpc.connect(parties.folder / "client") as client:
        model, inputs = client.model(work.name), {INPUT: work.input}

        def request() -> tuple[np.ndarray, int, int]:
            answer = model.infer(inputs)
            return next(iter(answer.outputs.values())), answer.stats.bytes_sent, answer.stats.rounds

        result = _timed(request, parties, work, repeats)
        if profile and result.seconds < _LONGEST_SECONDS / _FEWEST_RUNS:  # the client's part of a slower one is slight
            runs = range(_FEWEST_RUNS if result.seconds < _AIM_SECONDS / _FEWEST_RUNS else 1)
            result.parties_seconds = statistics.median(
                model.infer(inputs, profile=True).profile.total.seconds for _ in runs
            )
        return result


def _command(parties: Parties, work: Workload, output: Path) -> tuple[np.ndarray, int, int]:
    command = [sys.executable, "-m", "mpc_runtime", "infer", parties.folder / "client", work.name, "--json"]
    printed = subprocess.check_output([*command, "--input", work.file("input.npy"), "--output", output], timeout=3600)
    stats = json.loads(printed)["stats"]
    return np.load(output), stats["bytes_sent"], stats["rounds"]


def _timed(request: Request, parties: Parties, work: Workload, repeats: int | None) -> Measurement:
    def clocks() -> np.ndarray:
        commands = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return np.array([time.perf_counter(), processes.cpu_seconds([*parties.pids, os.getpid()]) + commands])

    expected, runs, errors = work.expected, [], []
    for done in itertools.count():
        before = clocks()
        output, bytes_sent, rounds = request()
        runs.append(clocks() - before)
        errors.append(float(abs(output - expected).max()))
        if done >= (repeats or _runs_for(runs[-1][0])):
            break
    seconds, cpu_seconds = (float(statistics.median(clock)) for clock in zip(*runs[1:], strict=True))
    times, peak = [round(float(run[0]), 5) for run in runs], processes.peak_mib(parties.pids)
    return Measurement(seconds, times, cpu_seconds, bytes_sent, rounds, peak, max(errors))


def _runs_for(seconds: float) -> int:
    """More of a quick request, whose time varies more, and fewer of a very slow one."""
    fewest = np.clip(_LONGEST_SECONDS // seconds, 1, _FEWEST_RUNS)
    return int(np.clip(_AIM_SECONDS // seconds, fewest, _MOST_RUNS))
