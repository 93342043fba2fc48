"""One party's local products on ResNet-50's layers: the CPU kernel on one thread and on many, and a GPU."""

import argparse
import sys
import time

import numpy as np
from rich.console import Console
from rich.table import Table

from mpc_runtime.errors import MpcError
from mpc_runtime.ring import devices, process
from mpc_runtime.ring.bilinear import Convolution
from mpc_runtime.ring.prg import Prg, fresh_key
from mpc_runtime.ring.window import Window
from mpc_runtime.ring.words import Ring
from mpc_runtime.service.party.settings import usable_cores

WARM_UPS = 4  # the first calls of a shape choose its variant


def resnet50_layers() -> dict[tuple[int, ...], int]:
    """How many convolutions there are of each (channels, filters, image size, window size, stride)."""
    layers, channels, size = [(3, 64, 224, 7, 2)], 64, 56
    for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        layers.append((channels, 4 * width, size, 1, stride))
        for step in [stride] + [1] * (blocks - 1):
            layers += [(channels, width, size, 1, 1), (width, width, size, 3, step)]
            channels, size = 4 * width, size // step
            layers.append((width, channels, size, 1, 1))
    return {layer: layers.count(layer) for layer in layers}


def best_seconds(convolution: Convolution, images: np.ndarray, filters: np.ndarray, repeats: int) -> float:
    times = []
    for _ in range(WARM_UPS + repeats):
        start = time.perf_counter()
        convolution(images, filters)
        times.append(time.perf_counter() - start)
    return min(times[WARM_UPS:])


def time_layers(ring: Ring, batch: int, repeats: int) -> list[tuple[float, int]]:
    """Seconds and multiplications. On a device the weights are resident, and the copies of the rest are timed."""
    results, generator = [], Prg(fresh_key())
    for channels, count, size, taps, stride in resnet50_layers():
        convolution = Convolution(Window((taps,) * 2, (stride,) * 2, (1, 1), ((taps // 2,) * 2,) * 2))
        images = generator.draw((batch, channels, size, size), ring.dtype)
        filters = devices.resident(generator.draw((count, channels, taps, taps), ring.dtype))
        products = batch * (size // stride) ** 2 * filters.size
        results.append((best_seconds(convolution, images, filters, repeats), products))
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="also time this device, such as cuda")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, usable_cores()}))
    parser.add_argument("--ring", type=int, choices=(64, 32), default=64)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    process.reuse_freed_memory()
    setups = {f"CPU x{threads}": (threads, "cpu") for threads in options.threads}
    setups |= {options.device: (1, options.device)} if options.device else {}
    seconds = []
    for threads, device in setups.values():
        process.use_threads(threads)
        try:
            devices.use_device(device)
            times, products = np.transpose(time_layers(Ring(options.ring), options.batch, options.repeats))
        except MpcError as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
        seconds.append(times)
    layers, counts = resnet50_layers(), list(resnet50_layers().values())
    table = Table("Layer", "Count", *(f"{name}, ms (G/s)" for name in setups))
    names = ["{} to {} at {}, window {}, stride {}".format(*layer) for layer in layers]
    totals = np.dot(seconds, counts)
    rows = [*zip(names, counts, products, np.transpose(seconds), strict=True)]
    for name, count, work, times in [*rows, ("All", sum(counts), products @ counts, totals)]:
        table.add_row(name, str(count), *(f"{1e3 * each:.2f} ({work / each / 1e9:.0f})" for each in times))
    Console().print(table)
    print("Speed-up over the first:", ", ".join(f"{totals[0] / total:.2f}x" for total in totals[1:]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
