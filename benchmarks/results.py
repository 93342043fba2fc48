"""What was measured, and the JSON file that keeps it."""

from pathlib import Path

import msgspec
from msgspec import Struct

from mpc_runtime.service.files import write_atomically


class Measurement(Struct, omit_defaults=True):
    seconds: float  # the median of the timed runs
    runs: list[float]  # the first is a warm-up, with any one-off set-up, unless it is the only one
    cpu_seconds: float
    bytes_sent: int
    rounds: int | None
    peak_mib: float
    error: float
    first_bytes: int | None = None  # a peer's; ours sends the same every time
    deploy_seconds: float | None = None
    parties_seconds: float | None = None  # without sharing the input and opening the output, as the peers are timed
    floor_seconds: float | None = None
    dealing_seconds: float | None = None  # for one request, as is the next
    stored_bytes: int | None = None


Outcome = Measurement | str  # or why there is none


class Setting(Struct, frozen=True):
    protocol: str = "3pc"
    ring: int = 64
    via: str = "api"

    def __str__(self) -> str:
        return f"{self.protocol}, {self.ring} bits, through {self.via}"


class Machine(Struct):
    """The rates are for one core."""

    processor: str
    cores: int
    products_per_second: dict[int, float]  # by ring
    aes_bytes_per_second: float
    tls_bytes_per_second: float  # sent and received


class Case(Struct):
    """One workload, under this runtime and then under its peers."""

    workload: str
    setting: Setting
    ours: Outcome
    peers: dict[str, Outcome] = {}

    def ratio(self, peer: str | None = None) -> float | None:
        """How many times as long that peer takes, or else the fastest."""
        times = [
            each.seconds for name, each in self.peers.items() if isinstance(each, Measurement) and peer in (None, name)
        ]
        return min(times) / self.ours.seconds if times and isinstance(self.ours, Measurement) else None


class Results(Struct, forbid_unknown_fields=True):
    machine: Machine | None = None
    cases: list[Case] = []

    @classmethod
    def load(cls, path: Path) -> "Results":
        return msgspec.json.decode(path.read_bytes(), type=cls) if path.exists() else cls()

    def save(self, path: Path) -> None:
        cases = b",\n".join(map(msgspec.json.encode, self.cases))  # one on each line
        write_atomically(
            path, [b'{"machine":%b,\n"cases":[\n%b\n]}\n' % (msgspec.json.encode(self.machine), cases)], 0o644
        )

    def find(self, workload: str, setting: Setting) -> Case | None:
        return next((case for case in self.cases if (case.workload, case.setting) == (workload, setting)), None)

    def put(self, case: Case) -> None:
        """In place of an earlier one, peers and all, so that no ratio mixes two runs."""
        earlier = self.find(case.workload, case.setting)
        self.cases = [*(each for each in self.cases if each is not earlier), case]
