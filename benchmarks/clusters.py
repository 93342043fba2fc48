"""Running parties to measure on: local processes or containers, kept from one workload to the next."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import mpc_runtime as mpc
from benchmarks.processes import cpu_seconds, reset_peaks, resident_mib
from benchmarks.results import Setting

_ROOT = Path(__file__).parents[1]
_PROJECT = "mpc-benchmark"
_MOST_GROWTH = 1.25
_COMPILING_SECONDS = 4  # a party that loads its kernels from the cache starts in less


@dataclass(frozen=True)
class Parties:
    folder: Path  # holds the folders of the owner, the client and any dealer
    pids: list[int]


@contextmanager
def _processes(protocol: str) -> Iterator[Parties]:
    with mpc.LocalCluster(protocol) as cluster:
        cluster.wait()
        if cpu_seconds(cluster.pids) > _COMPILING_SECONDS * cluster.parties:  # the compiler's memory would count
            for party in range(cluster.parties):
                cluster.start_party(party)
            cluster.wait()
        yield Parties(cluster.folder, cluster.pids)


@contextmanager
def _containers() -> Iterator[Parties]:
    """The compose file's 3pc cluster, with the client on the host."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [str(each.getsockname()[1]) for each in (first, second)]
    variables = {"MPC_IMAGE": _PROJECT, **os.environ, "MPC_PORT0": ports[0], "MPC_PORT1": ports[1]}
    compose = [*(["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]), "-p", _PROJECT]

    def run(*command: str) -> str:
        return subprocess.check_output(command, cwd=_ROOT, env=variables, text=True, timeout=1200).strip()

    try:
        if "MPC_IMAGE" not in os.environ:
            run(*compose, "build", "init")
        run(*compose, "up", "-d")
        run(*compose, "run", "--rm", "--no-deps", "-T", "client", "status", "/cluster/client", "--wait", "300")
        tops = (run("docker", "top", run(*compose, "ps", "-q", f"party{n}"), "-o", "pid,comm") for n in range(3))
        pids = [int(pid) for top in tops for pid in re.findall(r"^\s*(\d+)\s+mpc-runtime", top, re.MULTILINE)[:1]]
        with tempfile.TemporaryDirectory() as folder:
            for role in ("owner", "client"):
                run("docker", "cp", f"{run(*compose, 'ps', '-aq', 'init')}:/cluster/{role}", folder)
                file = Path(folder, role, "cluster.toml")
                file.write_text(re.sub(r"party(\d):\d+", lambda at: f"127.0.0.1:{ports[int(at[1])]}", file.read_text()))
            yield Parties(Path(folder), pids)
    finally:
        run(*compose, "down", "--volumes")


class Clusters(ExitStack):
    _parties: Parties | None = None

    def for_workload(self, setting: Setting) -> Parties:
        """Their peak memory counts from now."""
        kind = "compose" if setting.via == "compose" else setting.protocol
        if not (self._parties and kind == self._kind and self._make_fresh(self._parties.pids)):
            self.close()
            self._parties = self.enter_context(_containers() if kind == "compose" else _processes(kind))
            self._kind, self._idle_mib = kind, resident_mib(self._parties.pids)
        return self._parties

    def _make_fresh(self, pids: list[int]) -> bool:
        """Parties keep the memory that they free, so those that have grown much would overstate the next peak."""
        with suppress(PermissionError):
            reset_peaks(pids)
            return resident_mib(pids) <= _MOST_GROWTH * self._idle_mib
        return False

    def close(self) -> None:
        self._parties = None
        super().close()
