"""Times whole commands as a user meets them: help, the demo, and a table through a local cluster."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TABLE_COPIES = 50  # of the demo's 200 digits


def seconds(*arguments: str | Path, **variables: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "mpc_runtime", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | variables)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each command, after the first demo")
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as scratch:
        folder, cache = Path(scratch, "digits"), {"NUMBA_CACHE_DIR": str(Path(scratch, "kernels"))}
        print(f"{'demo, compiling its kernels':30}{seconds('demo', **cache):6.2f} s")
        seconds("demo", "--export", folder)
        header, *rows = (folder / "digits.csv").read_text().splitlines(keepends=True)
        (folder / "table.csv").write_text("".join([header, *rows * TABLE_COPIES]))
        table = ("--input", folder / "table.csv", "--id-column", "id", "--output", folder / "scores.csv")
        commands = {
            "demo": ("demo",),
            "--help": ("--help",),
            f"run, {len(rows) * TABLE_COPIES:,} rows of CSV": ("run", folder / "digits.onnx", *table),
        }
        for name, arguments in commands.items():
            print(f"{name:30}{statistics.median(seconds(*arguments, **cache) for _ in range(repeats)):6.2f} s")


if __name__ == "__main__":
    main()
