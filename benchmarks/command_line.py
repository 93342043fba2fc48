"""Times what a user waits for before an answer: help, starting a cluster, a deploy, and whole commands."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.workloads import workload

TABLE_COPIES = 50  # of the demo's 200 digits
TOLERANCE = 1e-3
HELP, INFER, START, DEPLOY = "--help", "infer, LeNet", "import and start LocalCluster", "share and deploy ResNet-50"
DEPLOY_COMMAND = "deploy, ResNet-50"
REQUIRED_SECONDS = {HELP: 0.2, INFER: 0.6, START: 2.0, DEPLOY: 3.0, DEPLOY_COMMAND: 3.0}

# In a fresh interpreter, so that the imports count. It serves until its input ends.
SESSION = f"""
import json, sys, time
times, began = {{}}, time.perf_counter()
def lap(name):
    global began
    times[name], began = time.perf_counter() - began, time.perf_counter()
import mpc_runtime as mpc
with mpc.LocalCluster() as cluster:
    cluster.wait()
    lap({START!r})
    import numpy as np
    model = cluster.deploy(sys.argv[1], "lenet")
    lap("then its first deploy, LeNet")
    for request in ("first", "second"):
        model(np.load(sys.argv[2]))
        lap(f"then its {{request}} request")
    cluster.deploy(sys.argv[3])
    lap({DEPLOY!r})
    print(json.dumps([str(cluster.folder), times]), flush=True)
    sys.stdin.read()
"""


def seconds(*arguments: str | Path) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "mpc_runtime", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def time_session(workloads: Path | None, scratch: Path) -> dict[str, float]:
    lenet, resnet = workload("lenet_b1", workloads), workload("resnet50", workloads)
    sample, answer = lenet.file("input.npy"), scratch / "answer.npy"
    command = [sys.executable, "-c", SESSION, str(lenet.model), str(sample), str(resnet.model)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as session:
        assert session.stdout
        folder, times = json.loads(session.stdout.readline())
        answer.unlink(missing_ok=True)
        infer = seconds("infer", Path(folder, "client"), "lenet", "--input", sample, "--output", answer)
        deploy = seconds("deploy", Path(folder, "owner"), resnet.model, "--name", "again")
    np.testing.assert_allclose(np.load(answer), lenet.expected, atol=TOLERANCE)
    return {HELP: seconds("--help"), **times, INFER: infer, DEPLOY_COMMAND: deploy}


def time_table(scratch: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=scratch) as parent:
        folder = Path(parent, "digits")
        seconds("demo", "--export", folder)
        header, *rows = (folder / "digits.csv").read_text().splitlines(keepends=True)
        (folder / "table.csv").write_text("".join([header, *rows * TABLE_COPIES]))
        table = ("--input", folder / "table.csv", "--id-column", "id", "--output", folder / "scores.csv")
        scored = seconds("run", folder / "digits.onnx", *table)
    return {"demo": seconds("demo"), f"run, {len(rows) * TABLE_COPIES:,} rows of CSV": scored}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=Path, help="a folder that holds lenet_b1 and resnet50 already")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs, after one demo that fills the caches")
    arguments = parser.parse_args()
    samples = defaultdict[str, list[float]](list)
    seconds("demo")
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(arguments.repeats):
            for name, taken in (time_session(arguments.workloads, Path(scratch)) | time_table(Path(scratch))).items():
                samples[name].append(taken)
    medians = {name: statistics.median(times) for name, times in samples.items()}
    for name, median in medians.items():
        print(f"{name:32}{median:7.3f} s", f"  at most {REQUIRED_SECONDS[name]}" if name in REQUIRED_SECONDS else "")
    return any(medians[name] > most for name, most in REQUIRED_SECONDS.items())


if __name__ == "__main__":
    raise SystemExit(main())
