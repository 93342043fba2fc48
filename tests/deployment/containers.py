"""A compose project of the tests' own, and clients on the host that reach it through its loopback ports."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
from pathlib import Path

from support import need

ROOT = Path(__file__).parents[2]
IMAGE = "mpc-runtime-test"


def run(*command, timeout=300, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, **keywords)
    assert done.returncode == 0, f"{command}: {done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout


def works(*command):
    return shutil.which(command[0]) and subprocess.run(command, capture_output=True, check=False).returncode == 0


def compose_command():
    need(works("docker", "info"), "Docker is not installed, or not running")
    found = [command for command in (["docker", "compose"], ["docker-compose"]) if works(*command, "version")]
    need(found, "Docker Compose is not installed")
    return found[0]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Project:
    def __init__(self, folder, *files):
        self.name, self.folder = f"mpc{secrets.token_hex(4)}", folder
        self.ports = [free_port() for _ in range(4)]
        self.environment = {**os.environ, "MPC_IMAGE": IMAGE}
        self.environment |= {f"MPC_PORT{index}": str(port) for index, port in enumerate(self.ports)}
        self._command = [*compose_command(), "-p", self.name, "-f", "docker-compose.yml"]
        self._command += [part for name in files for part in ("-f", name)]

    def __call__(self, *arguments, timeout=300):
        return run(*self._command, *arguments, cwd=ROOT, env=self.environment, timeout=timeout)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        profiles = [word for name in ("2pc", "2pc-owner", "client") for word in ("--profile", name)]
        self(*profiles, "down", "--volumes", "--timeout", "1")

    def container(self, service):
        labels = (f"project={self.name}", f"service={service}")
        return run("docker", "ps", "-aq", *(f"--filter=label=com.docker.compose.{label}" for label in labels)).strip()

    def inspect(self, service):
        return json.loads(run("docker", "inspect", self.container(service)))[0]

    def member(self, role):
        """A copy of a member's folder, with the addresses that the host knows the parties by."""
        run("docker", "cp", f"{self.container('init')}:/cluster/{role}", self.folder)
        file = self.folder / role / "cluster.toml"
        file.write_text(re.sub(r'"[\w-]+:710(\d)"', lambda m: f'"127.0.0.1:{self.ports[int(m[1])]}"', file.read_text()))
        return file.parent
