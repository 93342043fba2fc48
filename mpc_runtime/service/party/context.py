"""What all parts of a running party share."""

from pathlib import Path

from mpc_runtime.errors import InputError
from mpc_runtime.service.party.admission import Activity, Admission, Limits
from mpc_runtime.service.party.loaded import ModelCache
from mpc_runtime.service.party.meeting import Meeting
from mpc_runtime.service.party.metrics import Metrics
from mpc_runtime.service.party.peers import Pool
from mpc_runtime.service.party.settings import Settings
from mpc_runtime.service.party.stock import Stock
from mpc_runtime.service.party.store import ModelStore
from mpc_runtime.service.trust.cluster import EVALUATORS
from mpc_runtime.service.trust.membership import Membership


class Party:
    def __init__(self, membership: Membership, settings: Settings, state: Path) -> None:
        self.membership, self.settings, self.state = membership, settings, state
        self.store = ModelStore(membership, state, settings.require_approval)
        self.number = self.store.party
        cluster = membership.cluster
        if self.number >= cluster.parties:
            raise InputError(f"the protocol {cluster.protocol} has no party {self.number}")
        if settings.lane >= len(cluster.lanes):
            raise InputError(f"cluster.toml has no lane {settings.lane}; add its addresses, or choose another lane")
        self.is_evaluator = self.number in EVALUATORS
        self.models = ModelCache(self.store, settings.memory_bytes // 2)
        self.stock = Stock(membership, self.store, state, settings.lane)
        self.pool = Pool(self.number, range(self.number + 1, cluster.parties))
        self.meeting = Meeting(self.number)
        self.activity = Activity(self.number)
        self.admission = Admission(self._limits, settings.max_queued)
        self.running: set[str] = set()
        self.metrics = Metrics()

    def _limits(self) -> Limits:
        hellos = list(self.pool.hellos.values())
        return Limits(
            min([self.settings.memory_bytes, *(hello.memory_bytes for hello in hellos)]),
            min([self.settings.max_running, *(hello.max_running for hello in hellos)]),
        )
