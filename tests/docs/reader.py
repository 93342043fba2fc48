"""A reader of the docs: one shell and one Python, side by side in a scratch folder."""

import os
import random
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import onnx
from pages import ROOT

HERE = Path(__file__).parent
DOCUMENTED_PORTS = "127.0.0.1:710"  # and one more digit
MODEL = """<ir_version: 8, opset_import: ["" : 17]>
model (float[batch, 3] input) => (float[batch, 2] output)
<float[3, 2] w = {1, -2, 0.5, 3, 4, 0.25}, float[2, 2] v = {1, -1, 0.5, 2}>
{ h = MatMul(input, w)  r = Relu(h)  output = MatMul(r, v) }"""


def ten_free_ports():
    """All but the last digit of ten ports, below those that the system hands out."""
    while True:
        tens = random.SystemRandom().randrange(1100, 3200)
        with suppress(OSError), ExitStack() as stack:
            for digit in range(10):
                stack.enter_context(socket.create_server(("127.0.0.1", 10 * tens + digit)))
            return tens


class Reader:
    def __init__(self, scratch):
        self.scratch, self.folder, self.ports = scratch, scratch / "work", ten_free_ports()
        self._interpreters, self._count = {}, 0
        self.folder.mkdir()
        onnx.save(onnx.parser.parse_model(MODEL), self.folder / "model.onnx")
        np.save(self.folder / "x.npy", np.random.default_rng(0).uniform(-2, 2, (8, 3)).astype(np.float32))
        for name in ("examples", "benchmarks", "deploy"):
            shutil.copytree(ROOT / name, self.folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        (scratch / "bin").mkdir()
        for name, arguments in {"python": "", "mpc-runtime": "-m mpc_runtime"}.items():
            (scratch / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
            (scratch / "bin" / name).chmod(0o755)
        self.environment = os.environ | {
            "PATH": f"{scratch / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "COMPOSE_FILE": str(ROOT / "docker-compose.yml"),
            "COMPOSE_PROJECT_NAME": f"mpcdocs{self.ports}",
            "MPC_IMAGE": "mpc-runtime-docs",
            **{f"MPC_PORT{digit}": f"{self.ports}{digit}" for digit in range(10)},
        }

    def run(self, language, code):
        """Returns the exit status and the output. Python works in the folder that the shell was last in."""
        self._count += 1
        source, log = self.scratch / f"block{self._count}.{language}", self.scratch / "log"
        source.write_text(code.replace(DOCUMENTED_PORTS, f"127.0.0.1:{self.ports}"))
        program = (
            ("bash", HERE / "reader.sh") if language == "sh" else (sys.executable, "-u", HERE / "reader_python.py")
        )
        log.write_text("")
        if program not in self._interpreters:
            with log.open("a") as output:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": output}
                self._interpreters[program] = subprocess.Popen(
                    program, cwd=self.scratch / "work", env=self.environment, text=True, start_new_session=True, **pipes
                )
        process = self._interpreters[program]
        print(source, self.folder, sep="\n", file=process.stdin, flush=True)
        status, _, folder = process.stdout.readline().rstrip("\n").partition(" ")
        self.folder = Path(folder or self.folder)
        return int(status or process.wait()), log.read_text()

    def close(self):
        for process in self._interpreters.values():
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=60)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
