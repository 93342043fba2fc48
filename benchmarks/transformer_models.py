"""Run the pretrained transformers that export_transformers.py wrote, and compare them with ONNX Runtime."""

import argparse
import time
from pathlib import Path

import numpy as np

import mpc_runtime as mpc
from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.report import check_model

TOLERANCE = 5e-3  # of the largest output


def run(path: Path, protocol: str, simulate: bool, calibrate: bool) -> bool:
    inputs, expected = dict(np.load(path.with_suffix(".inputs.npz"))), np.load(path.with_suffix(".expected.npy"))
    samples = [inputs] if calibrate else None
    if simulate:
        start = time.perf_counter()
        report = check_model(load_model(path, Options(calibrate=samples)), protocol_named(protocol), inputs)
        if report.overflow or report.outputs is None:
            raise mpc.RangeError(f"a value left its range at {report.overflow}")
        outputs, seconds = report.outputs, time.perf_counter() - start
        bytes_sent, rounds = report.cost.bytes_sent, report.cost.rounds
    else:
        with mpc.LocalCluster(protocol=protocol) as cluster:
            result = cluster.deploy(path, calibrate=samples).infer(inputs)
        outputs, seconds = result.outputs, result.stats.seconds
        bytes_sent, rounds = result.stats.bytes_sent, result.stats.rounds
    error = abs(next(iter(outputs.values())) - expected).max() / abs(expected).max()
    shape = "x".join(map(str, next(iter(inputs.values())).shape))
    print(
        f"| {path.stem} | {shape} | {error:.1e} | {seconds:.1f} s | {bytes_sent / 1e6:,.0f} MB | {rounds} |", flush=True
    )
    return bool(error <= TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all in the folder")
    parser.add_argument("--protocol", default="3pc")
    parser.add_argument("--simulate", action="store_true", help="compute the fixed point in the clear, in one process")
    parser.add_argument("--calibrate", action="store_true", help="pick the number formats from the input itself")
    arguments = parser.parse_args()
    paths = [arguments.folder / f"{name}.onnx" for name in arguments.names] or sorted(arguments.folder.glob("*.onnx"))
    print("| Model | Input | Error, of the largest output | Time | Sent | Rounds |\n|---|---|---|---|---|---|")
    failures = 0
    for path in paths:
        try:
            failures += not run(path, arguments.protocol, arguments.simulate, arguments.calibrate)
        except mpc.MpcError as error:
            print(f"| {path.stem} | {error} |", flush=True)
            failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
