"""Measuring this runtime and its peers in the same way. Linux only. docs/benchmarks.md describes the method."""

import argparse
import json
import os
import statistics
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
from rich.console import Console
from rich.table import Table

import mpc_runtime as mpc
from mpc_runtime.engines.protocols import PROTOCOLS

PEER_SECONDS = 900


@dataclass(frozen=True)
class Measurement:
    seconds: float
    bytes_sent: int
    rounds: int
    peak_mib: float
    error: float
    loopback_bytes: int | None = None
    cpu_seconds: float | None = None
    first_run: tuple[float, int] | None = None  # seconds and bytes, with any one-off set-up


@dataclass(frozen=True)
class Workload:
    """NAME.onnx, with NAME.input.npy and the float answer in NAME.expected.npy."""

    stem: Path

    def file(self, suffix: str) -> Path:
        return self.stem.with_name(self.stem.name + suffix)


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--workloads", type=Path, required=True, help="the folder of models, inputs and answers")
    parser.add_argument("--peers", type=Path, help="the folder of the peers' virtual environments, crypten/ and spu/")
    parser.add_argument("--drivers", type=Path, help="the folder of run_crypten.py and run_spu.py")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs after one warm-up")
    return parser


def peak_mib(process: psutil.Process) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def _counters(parties: list[psutil.Process]) -> np.ndarray:
    cpu = sum(sum(party.cpu_times()[:2]) for party in parties)
    return np.array([time.perf_counter(), cpu, psutil.net_io_counters(pernic=True)["lo"].bytes_sent])


def measure(workload: Workload, repeats: int, protocol: str = "3pc", **options: object) -> Measurement:
    """As a client sees it: sharing the input and opening the output are part of the time."""
    with mpc.LocalCluster(protocol=protocol) as cluster:
        model = cluster.deploy(workload.file(".onnx"), **options)
        if not PROTOCOLS[protocol].client_computes:
            return time_requests(model, workload, repeats, cluster.pids)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(
                _as_party, cluster.folder / "client", model.name, workload, repeats, cluster.pids
            ).result()


def _as_party(folder: Path, name: str, workload: Workload, repeats: int, servers: list[int]) -> Measurement:
    """A client that computes has a process of its own, which counts like any other party's."""
    with mpc.connect(folder) as client:
        return time_requests(client.model(name), workload, repeats, [*servers, os.getpid()])


def time_requests(model: "mpc.RemoteModel", workload: Workload, repeats: int, pids: list[int]) -> Measurement:
    x, expected = (np.load(workload.file(f".{part}.npy")) for part in ("input", "expected"))
    parties, inputs = list(map(psutil.Process, pids)), {model.plan.inputs[0].name: x}
    runs, errors = [], []
    for _ in range(1 + repeats):
        before = _counters(parties)
        result = model.infer(inputs)
        runs.append(_counters(parties) - before)
        errors.append(float(abs(next(iter(result.outputs.values())) - expected).max()))
    seconds, cpu, loopback = map(statistics.median, zip(*runs[1:], strict=True))
    stats, peak = result.stats, sum(map(peak_mib, parties))
    first = float(runs[0][0]), stats.bytes_sent
    return Measurement(seconds, stats.bytes_sent, stats.rounds, peak, max(errors), round(loopback), cpu, first)


def measure_peer(
    arguments: argparse.Namespace,
    workload: Workload,
    peer: str,
    protocol: str,
    *flags: str,
    wrapper: Path | None = None,
) -> Measurement | None:
    """None without --peers and --drivers, or if the peer fails or passes the cap on time."""
    if not (arguments.peers and arguments.drivers):
        return None
    command = [
        arguments.peers / peer / "bin" / "python",
        *filter(None, [wrapper]),
        arguments.drivers / f"run_{peer}.py",
    ]
    command += [workload.file(".onnx"), workload.file(".input.npy"), protocol, f"--repeats={arguments.repeats}", *flags]
    # `timeout` signals the whole process group, so the peer's parties end with it.
    run = subprocess.run(["timeout", str(PEER_SECONDS), *command], capture_output=True, text=True, check=False)
    if run.returncode:
        print(f"{peer} {protocol} failed with status {run.returncode}: {run.stderr[-300:]}")
        return None
    line = json.loads(run.stdout.splitlines()[-1])
    figures = (line[field] for field in ("seconds", "bytes", "rounds", "peak_rss_mb", "max_abs_err"))
    return Measurement(*figures, first_run=(line["seconds_per_run"][0], line["first_run_bytes"]))


def show(title: str, measurements: dict[str, Measurement | None]) -> None:
    """The first entry is ours."""
    columns = {name: each for name, each in measurements.items() if each}
    ours, table = next(iter(columns.values())), Table("", *columns, title=title)
    rows = {
        "Time": lambda each: f"{each.seconds:.3f} s",
        "Time, relative": lambda each: f"{each.seconds / ours.seconds:.1f}x",
        "CPU time": lambda each: each.cpu_seconds and f"{each.cpu_seconds:.2f} s",
        "Sent by all parties": lambda each: f"{each.bytes_sent / 1e6:,.1f} MB",
        "Counted by loopback": lambda each: each.loopback_bytes and f"{each.loopback_bytes / 1e6:,.1f} MB",
        "First run": lambda each: each.first_run and f"{each.first_run[0]:.2f} s, {each.first_run[1] / 1e6:,.1f} MB",
        "Rounds": lambda each: str(each.rounds),
        "Largest error": lambda each: f"{each.error:.1e}",
        "Peak memory": lambda each: f"{each.peak_mib / 1024:.2f} GiB",
    }
    for name, cell in rows.items():
        table.add_row(name, *(cell(each) or "" for each in columns.values()))
    Console().print(table)
