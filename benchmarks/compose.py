"""A workload under docker compose, beside the same under LocalCluster. Set BASE_IMAGE if there is no registry."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import Measurement, Workload, argument_parser, measure, show, time_requests

import mpc_runtime as mpc

ROOT = Path(__file__).parents[1]
PROJECT = "mpc-benchmark"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True, timeout=1200).stdout.strip()


def compose(*arguments: str) -> str:
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    return output_of(*program, "-p", PROJECT, *arguments)


def connect(role: str, folder: Path) -> "mpc.Client":
    output_of("docker", "cp", f"{compose('ps', '-aq', 'init')}:/cluster/{role}", folder)
    file = folder / role / "cluster.toml"
    file.write_text(re.sub(r'"party\d:', '"127.0.0.1:', file.read_text()))
    return mpc.connect(file.parent)


def measure_containers(workload: Workload, repeats: int) -> Measurement:
    compose("up", "-d")
    try:
        compose("run", "--rm", "-T", "client", "status", "/cluster/client", "--wait", "300")
        tops = (output_of("docker", "top", compose("ps", "-q", f"party{n}"), "-o", "pid") for n in range(3))
        pids = [int(pid) for top in tops for pid in top.split()[1:]]
        with tempfile.TemporaryDirectory() as folder, connect("owner", Path(folder)) as owner:
            name = owner.deploy(workload.file(".onnx")).name
            with connect("client", Path(folder)) as client:
                return time_requests(client.model(name), workload, repeats, pids)
    finally:
        compose("down", "--volumes")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("name", nargs="?", default="resnet50", help="the workload (default: resnet50)")
    arguments = parser.parse_args()
    workload = Workload(arguments.workloads / arguments.name)
    local = measure(workload, arguments.repeats)
    show(arguments.name, {"LocalCluster": local, "compose": measure_containers(workload, arguments.repeats)})


if __name__ == "__main__":
    main()
