"""Does ten times the batch, image area or layer count take at most eleven times the time? And how much memory?"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import psutil

import mpc_runtime as mpc
from benchmarks.graph import INPUT, Graph, single

MOST_RATIO = 11
TOLERANCE = 1e-3
Case = tuple[onnx.ModelProto, np.ndarray]


def classifier(rows: int) -> Case:
    g = Graph()
    h = g.MaxPool(g.Relu(g.conv(INPUT, 1, 6, 5)), kernel_shape=[2, 2], strides=[2, 2])
    g.dense(g.Relu(g.dense(g.Flatten(h), 6 * 14 * 14, 120)), 120, 10)
    x = single(g.rng.normal(size=(rows, 1, 28, 28)))
    model = g.model(x)
    del model.graph.value_info[:]
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "rows"
    return model, x


def filters(pixels: int) -> Case:
    g, side = Graph(), round(pixels**0.5)
    g.conv(g.Relu(g.conv(g.Relu(g.conv(INPUT, 3, 16, 3)), 16, 16, 3)), 16, 3, 3)
    x = single(g.rng.normal(size=(1, 3, side, side)))
    return g.model(x), x


def residual(layers: int) -> Case:
    g, h = Graph(), INPUT
    for _ in range(layers):
        h = g.Sub(h, g.Relu(g.dense(h, 32, 32, gain=1e-4)))
    x = single(g.rng.normal(size=(8, 32)))
    return g.model(x), x


SERIES = {
    "rows": (classifier, [30, 300, 3000]),
    "pixels": (filters, [50**2, 158**2, 500**2]),
    "layers": (residual, [3, 30, 300]),
}


@contextmanager
def peak_memory(pids: list[int]) -> Iterator[list[int]]:
    """The most that any of the processes held during the block, sampled."""
    processes, peak, done = [psutil.Process(pid) for pid in pids], [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            peak[0] = max(peak[0], *(process.memory_info().rss for process in processes))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def cpu_seconds(pids: list[int]) -> float:
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def through_api(cluster: mpc.LocalCluster, name: str, x: np.ndarray, scratch: Path) -> Callable[[], np.ndarray]:
    return partial(cluster.client.model(name), x)


def through_cli(cluster: mpc.LocalCluster, name: str, x: np.ndarray, scratch: Path) -> Callable[[], np.ndarray]:
    given, answer = scratch / "input.npy", scratch / "answer.npy"
    np.save(given, x)

    def run() -> np.ndarray:
        answer.unlink(missing_ok=True)
        arguments = map(str, ("infer", cluster.folder / "client", name, "--input", given, "--output", answer))
        subprocess.run([sys.executable, "-m", "mpc_runtime", *arguments], check=True, capture_output=True)
        return np.load(answer)

    return run


def measure(run: Callable[[], np.ndarray], pids: list[int], expected: np.ndarray, repeats: int) -> tuple[float, ...]:
    """The first run's seconds, the median of the others', the parties' CPU seconds for one, and their peak bytes."""
    times = []
    with peak_memory(pids) as peak:
        for repeat in range(1 + repeats):
            if repeat == 1:
                cpu = cpu_seconds(pids)
            began = time.perf_counter()
            answer = run()
            times.append(time.perf_counter() - began)
            np.testing.assert_allclose(answer, expected, TOLERANCE, TOLERANCE)
    return times[0], statistics.median(times[1:]), (cpu_seconds(pids) - cpu) / repeats, peak[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each case, after a first")
    parser.add_argument("--only", choices=SERIES, help="just this series")
    arguments, ratios = parser.parse_args(), []
    print(f"{'':20}{'first':>9}{'then':>9}{'ratio':>7}{'CPU':>9}{'peak of a party':>17}")
    for unit, (make, sizes) in SERIES.items():
        if arguments.only not in (None, unit):
            continue
        with mpc.LocalCluster() as cluster, tempfile.TemporaryDirectory() as scratch:
            for way, through in [("API", through_api), ("CLI", through_cli)][: 1 + (unit == "rows")]:
                previous = None
                for size in sizes:
                    source, x = make(size)
                    expected = onnxruntime.InferenceSession(source.SerializeToString()).run(None, {INPUT: x})[0]
                    run = through(cluster, cluster.deploy(source).name, x, Path(scratch))
                    first, seconds, cpu, peak = measure(run, cluster.pids, expected, arguments.repeats)
                    ratios += [seconds / previous] if previous else []
                    ratio, previous = f"{ratios[-1]:.1f}" if previous else "", seconds
                    case = f"{way}{size:9,} {unit:7}"
                    print(f"{case}{first:7.3f} s{seconds:7.3f} s{ratio:>7}{cpu:7.2f} s{peak / 1e6:14.0f} MB")
    return max(ratios) > MOST_RATIO


if __name__ == "__main__":
    raise SystemExit(main())
