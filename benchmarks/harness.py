"""Measuring this runtime and its peers in the same way. Linux only. docs/benchmarks.md describes the method."""

import argparse
import json
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from rich.console import Console
from rich.table import Table

import mpc_runtime as mpc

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


def _peak_mib(process: psutil.Process) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def _counters(parties: list[psutil.Process]) -> np.ndarray:
    cpu = sum(sum(party.cpu_times()[:2]) for party in parties)
    return np.array([time.perf_counter(), cpu, psutil.net_io_counters(pernic=True)["lo"].bytes_sent])


def measure(workload: Workload, repeats: int, protocol: str = "3pc", **options: object) -> Measurement:
    """As a client sees it: sharing the input and opening the output are part of the time."""
    x, expected = (np.load(workload.file(f".{part}.npy")) for part in ("input", "expected"))
    with mpc.LocalCluster(protocol=protocol) as cluster:
        model = cluster.deploy(workload.file(".onnx"), **options)
        parties, inputs = psutil.Process().children(recursive=True), {model.plan.inputs[0].name: x}
        runs, errors = [], []
        for _ in range(1 + repeats):
            before = _counters(parties)
            result = model.infer(inputs)
            runs.append(_counters(parties) - before)
            errors.append(float(abs(next(iter(result.outputs.values())) - expected).max()))
        peak = sum(map(_peak_mib, parties))
    seconds, cpu, loopback = map(statistics.median, zip(*runs[1:], strict=True))
    return Measurement(seconds, result.stats.bytes_sent, result.stats.rounds, peak, max(errors), round(loopback), cpu)


def measure_peer(
    arguments: argparse.Namespace, workload: Workload, peer: str, protocol: str, *flags: str
) -> Measurement | None:
    """None without --peers and --drivers, or if the peer fails or passes the cap on time."""
    if not (arguments.peers and arguments.drivers):
        return None
    command = [arguments.peers / peer / "bin" / "python", arguments.drivers / f"run_{peer}.py"]
    command += [workload.file(".onnx"), workload.file(".input.npy"), protocol, f"--repeats={arguments.repeats}", *flags]
    # `timeout` signals the whole process group, so the peer's parties end with it.
    run = subprocess.run(["timeout", str(PEER_SECONDS), *command], capture_output=True, text=True, check=False)
    if run.returncode:
        print(f"{peer} {protocol} failed with status {run.returncode}: {run.stderr[-300:]}")
        return None
    line = json.loads(run.stdout.splitlines()[-1])
    return Measurement(line["seconds"], line["bytes"], line["rounds"], line["peak_rss_mb"], line["max_abs_err"])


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
        "Rounds": lambda each: str(each.rounds),
        "Largest error": lambda each: f"{each.error:.1e}",
        "Peak memory": lambda each: f"{each.peak_mib / 1024:.2f} GiB",
    }
    for name, cell in rows.items():
        table.add_row(name, *(cell(each) or "" for each in columns.values()))
    Console().print(table)
