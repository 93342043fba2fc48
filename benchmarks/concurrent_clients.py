"""Many clients at once: are all answers right, how fast do they come, and does the parties' memory grow?"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import psutil

import mpc_runtime as mpc

TOLERANCE = 1e-3
GROWTH_LIMIT_MB = 50


def resident_mb(pids: list[int]) -> float:
    return sum(psutil.Process(pid).memory_info().rss for pid in pids) / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=Path, required=True, help="holds lenet_b1.onnx and lenet_b1.input.npy")
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=16)
    arguments = parser.parse_args()
    source, sample = arguments.workloads / "lenet_b1.onnx", np.load(arguments.workloads / "lenet_b1.input.npy")
    reference = onnxruntime.InferenceSession(source)
    name, rng = reference.get_inputs()[0].name, np.random.default_rng(0)
    # Every request differs, so an answer that reached the wrong client would show.
    batches = [{name: rng.permutation(sample.ravel()).reshape(sample.shape)} for _ in range(arguments.requests)]

    with mpc.LocalCluster() as cluster:
        model = cluster.deploy(source)
        alone = statistics.median(model.infer(batches[0]).stats.seconds for _ in range(20))

        def client(number: int) -> list[tuple[int, mpc.Result]]:
            with mpc.connect(cluster.folder / "client") as connection:
                remote = connection.model(model.name)
                return [(n, remote.infer(batches[n])) for n in range(number, len(batches), arguments.clients)]

        before, began = resident_mb(cluster.pids), time.perf_counter()
        with ThreadPoolExecutor(arguments.clients) as pool:
            results = [each for share in pool.map(client, range(arguments.clients)) for each in share]
        seconds, growth = time.perf_counter() - began, resident_mb(cluster.pids) - before

    errors = [np.abs(next(iter(r.outputs.values())) - reference.run(None, batches[n])[0]).max() for n, r in results]
    right = sum(error <= TOLERANCE for error in errors)
    median, slowest = np.percentile([result.stats.seconds for _, result in results], [50, 99])
    print(f"One client: {alone * 1e3:.0f} ms a request")
    print(f"{arguments.clients} clients: {len(results) / seconds:.0f} requests a second")
    print(f"Latency: median {median * 1e3:.0f} ms, 99th percentile {slowest * 1e3:.0f} ms")
    print(f"Right: {right} of {len(batches)}; largest error {max(errors):.1e}")
    print(f"The parties' memory grew by {growth:.0f} MB in all")
    return right < len(batches) or growth > GROWTH_LIMIT_MB


if __name__ == "__main__":
    raise SystemExit(main())
