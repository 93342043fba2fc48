"""What tracing, .inp files and the exact mode's operators cost."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import mpc_runtime as mpc
from mpc_runtime import ezpc

SHAPE = (1, 256, 256, 16)
OPERATORS: dict[str, Callable[[ezpc.ExactTensor], ezpc.ExactTensor]] = {
    "relu": ezpc.relu,
    "scale_down by 12": lambda x: ezpc.scale_down(x, 12),
    "divide by 49": lambda x: ezpc.divide(x, 49),
    "max_pool of 2x2": lambda x: ezpc.max_pool(x, 2),
    "conv of 3x3, 16 filters": lambda x: ezpc.conv(x, ezpc.Words(np.ones((3, 3, 16, 16), int), 12, x.ring), 1, 1),
}


def best_seconds(work: Callable[[], Any]) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def long_program(x: mpc.Tensor) -> mpc.Tensor:
    for _ in range(5000):
        x = (x + 1).relu()
    return x


def main() -> None:
    values = np.random.default_rng(0).integers(-(2**31), 2**31, SHAPE)
    print(f"tracing 10,000 operations: {best_seconds(lambda: mpc.trace(long_program, mpc.Input([4]))):.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "x.inp"
        print(f"writing {values.size:,} words: {best_seconds(lambda: ezpc.write_inp(path, values)):.2f} s")
        print(f"reading them: {best_seconds(lambda: ezpc.read_inp(path, SHAPE)):.2f} s")
    with mpc.LocalCluster() as cluster:
        for name, function in OPERATORS.items():
            cells = []
            for ring in (32, 64):
                x = ezpc.Words(values, 12, ring)
                model = cluster.deploy(function, x, ring=ring)
                best = min((model.infer({"x": x}).stats for _ in range(2)), key=lambda stats: stats.seconds)
                cells.append(f"{best.seconds:.2f} s, {best.bytes_sent / values.size:.0f} B, {best.rounds} rounds")
            print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
