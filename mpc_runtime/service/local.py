"""A whole cluster on this machine: real party processes, with gRPC and mutual TLS on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.errors import InputError, PartyError
from mpc_runtime.service.files import PathLike, storage_errors
from mpc_runtime.service.party.readiness import is_ready
from mpc_runtime.service.party.settings import load_settings, state_folder, usable_cores, usable_memory
from mpc_runtime.service.results import Progress, no_progress
from mpc_runtime.service.trust.administration import init_cluster
from mpc_runtime.service.trust.cluster import EVALUATORS

if TYPE_CHECKING:
    from mpc_runtime.service.client.model import RemoteModel
    from mpc_runtime.service.formats.bundles import Name, Source

_START_SECONDS = 900  # the first start compiles the kernels
_STOP_SECONDS = 10
_MAX_LANES = 16


class LocalCluster:
    """Starts the parties and returns. The first call that needs them waits until they are ready.

    One machine sees every share, so this is for development, tests and measurement. `settings` are those of party.toml.
    `clients` names further clients, for joint requests. Under 2pc-dealer, it deals what its clients' requests need.
    """

    def __init__(
        self,
        protocol: str = "3pc",
        *,
        lanes: int = 1,
        clients: Sequence[str] = (),
        folder: PathLike | None = None,
        progress: Progress | None = None,
        **settings: Any,
    ) -> None:
        self.protocol, self.parties = protocol, protocol_named(protocol).servers
        if not 1 <= lanes <= _MAX_LANES:
            raise InputError(f"a local cluster has 1 to {_MAX_LANES} lanes, not {lanes}")
        self._progress = progress or no_progress
        count = self.parties * lanes
        fair_part = {"threads": max(1, usable_cores() // count), "memory_bytes": usable_memory() // max(2, count)}
        self._settings = fair_part | {name: value for name, value in settings.items() if value is not None}
        self._processes: dict[tuple[int, int], subprocess.Popen[bytes]] = {}
        self._starting: dict[tuple[int, int], Path] = {}
        self._names: set[str] = set()
        cleanup = ExitStack()
        self._finalizer = weakref.finalize(self, _clean_up, cleanup, os.getpid())
        try:
            self._start(cleanup, lanes, folder, clients)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._finalizer()

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes.values()]

    def deploy(
        self,
        source: "Source",
        name: "Name" = None,
        *,
        notes: Mapping[str, Any] | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> "RemoteModel":
        """Deploy as the owner, and open the model as the client. Only a `name` that you give replaces a model."""
        from mpc_runtime.service.formats.bundles import default_name, name_and_options

        name, options = name_and_options(source, name, options)
        if name is None:
            name = default_name(source)
            name += f"-{len(self._names) + 1}" if name in self._names else ""
        self._names.add(name)
        deployed = self.owner.deploy(source, name, notes=notes, progress=progress, **options)
        return self.client.model(name, deployed.version)

    def wait(self) -> None:
        """Wait until every party that was started is ready."""
        deadline, total = time.monotonic() + _START_SECONDS, len(self._starting)
        while self._starting:
            for (lane, party), state in list(self._starting.items()):
                if is_ready(state):
                    self._starting.pop((lane, party), None)
                elif self._processes[lane, party].poll() is not None or time.monotonic() > deadline:
                    last_words = self.log(party, lane).read_text(errors="replace").strip().rpartition("\n")[2]
                    raise PartyError(f"party {party} did not start: {last_words or 'it left no message'}")
            self._progress("starting", total - len(self._starting), total)
            time.sleep(0.01 if self._starting else 0)

    def process(self, party: int, lane: int = 0) -> "subprocess.Popen[bytes]":
        return self._processes[lane, party]

    def log(self, party: int, lane: int = 0) -> Path:
        return self.folder / f"party{party}" / f"lane{lane}.log"

    def start_party(self, party: int, lane: int = 0, **settings: Any) -> None:
        """Start a party again, perhaps with other settings."""
        self.stop_party(party, lane)
        folder, settings = self.folder / f"party{party}", {**self._settings, **settings, "lane": lane}
        chosen = load_settings(folder, **settings)
        state = state_folder(folder, chosen)
        local: dict[str, Any] = {"owner_pid": os.getpid(), "scratch": self._scratch}
        local["own_cores"] = _own_cores(party, chosen.threads) if self.parties > 1 else []
        options = json.dumps(settings | local, default=os.fspath)
        # A fresh interpreter never imports the caller's script, and its own session keeps it out of reach of Ctrl-C.
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path if entry)  # noqa: PTH100
        package_root = str(Path(__file__).parents[2])
        with storage_errors("start a party in", folder), self.log(party, lane).open("ab") as log:
            (state / "ready").unlink(missing_ok=True)
            self._processes[lane, party] = subprocess.Popen(
                [sys.executable, "-P", "-m", "mpc_runtime.service", str(folder), options],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={**os.environ, "PYTHONPATH": path + os.pathsep + package_root, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )
        self._starting[lane, party] = state

    def stop_party(self, party: int, lane: int = 0) -> None:
        """Stop a party gracefully, or by force if it does not stop."""
        self._starting.pop((lane, party), None)
        if process := self._processes.get((lane, party)):
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                pass
            finally:
                _kill([process])

    def _start(self, cleanup: ExitStack, lanes: int, folder: PathLike | None, clients: Sequence[str]) -> None:
        with storage_errors("create", "a temporary folder"):
            self._scratch = None if folder else tempfile.mkdtemp(prefix="mpc-runtime-")
        self.folder = Path(folder or self._scratch or "").absolute()
        if self._scratch:
            cleanup.callback(shutil.rmtree, self._scratch, ignore_errors=True)
        addresses = [[_reserve_port(cleanup) for _ in EVALUATORS[: self.parties]] for _ in range(lanes)]
        init_cluster(self.folder, protocol=self.protocol, addresses=addresses, clients=("client", *clients))
        cleanup.callback(_kill, self._processes.values())
        for lane in range(lanes):
            for party in range(self.parties):
                self.start_party(party, lane)
        self._progress("starting", 0, len(self._starting))
        # Imported while the parties start.
        from mpc_runtime.service.client.client import Client

        self.owner: Client = cleanup.enter_context(Client(self.folder / "owner", ready=self.wait))
        self.client: Client = cleanup.enter_context(Client(self.folder / "client", ready=self.wait))
        self.clients = {name: cleanup.enter_context(Client(self.folder / name, ready=self.wait)) for name in clients}
        if protocol_named(self.protocol).has_dealer:
            from mpc_runtime.service.client.dealer import dealing_for

            members = [self.owner, self.client, *self.clients.values()]
            cleanup.enter_context(dealing_for(members, self.folder / "dealer", self.wait))


def _own_cores(party: int, threads: int) -> list[int]:
    """The evaluators always compute at the same time, so each does better on its own half of the cores."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    half = len(cores) // 2
    return cores[party * half : (party + 1) * half] if party in EVALUATORS and threads <= half else []


def _reserve_port(cleanup: ExitStack) -> str:
    """Linux lets a party listen on a port that we keep bound, and gives it to nobody else meanwhile."""
    holder = cleanup.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    if sys.platform != "linux":
        holder.close()
    return f"127.0.0.1:{port}"


def _kill(processes: "Collection[subprocess.Popen[bytes]]") -> None:
    for process in processes:
        process.kill()
    for process in processes:
        process.wait()
        if process.stdin:
            process.stdin.close()


def _clean_up(cleanup: ExitStack, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # not in a forked child
        cleanup.close()
