"""The memory of a very large convolution: of the product alone, and of a whole request."""

import argparse
import math
import tracemalloc

import numpy as np

import mpc_runtime as mpc
from benchmarks.graph import INPUT, Graph
from benchmarks.processes import peak_mib, resident_mib
from mpc_runtime.ring.bilinear import Convolution
from mpc_runtime.ring.window import Window


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=2048, help="of the image, which has 16 channels")
    side = parser.parse_args().side
    shape, filters, window = (1, 16, side, side), (16, 16, 3, 3), Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
    shares = 2 * 8 * math.prod(shape) / 2**20
    print(f"A 3x3 convolution of {shape}: a party's input and output shares take {shares:,.0f} MiB")
    for variant in ("panels", "loop"):
        Convolution(window, 1, variant)(np.ones((1, 16, 8, 8), np.uint64), np.ones(filters, np.uint64))
        tracemalloc.start()
        Convolution(window, 1, variant)(np.ones(shape, np.uint64), np.ones(filters, np.uint64))
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"  the product, by {variant}: {peak:,.0f} MiB, {peak / shares:.2f} times that")
    graph, x = Graph(), np.ones(shape, np.float32)
    graph.conv(INPUT, 16, 16, 3)
    with mpc.LocalCluster() as cluster:
        model = cluster.deploy(graph.model(x))
        idle = [resident_mib([pid]) for pid in cluster.pids]
        model.infer({INPUT: x})
        for number, (pid, before) in enumerate(zip(cluster.pids, idle, strict=True)):
            peak = peak_mib([pid]) - before
            print(f"  a whole request, at party {number}: {peak:,.0f} MiB over idle, {peak / shares:.2f} times that")


if __name__ == "__main__":
    main()
