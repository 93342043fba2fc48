"""The models that a party keeps in memory."""

import math
import threading
from collections import OrderedDict
from dataclasses import dataclass

from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.model.runner import LoadedModel
from mpc_runtime.service.formats.headers import ModelCard
from mpc_runtime.service.party.store import ModelStore

_MAX_MODELS = 64


@dataclass(frozen=True)
class Loaded:
    card: ModelCard
    model: LoadedModel
    size: int


class ModelCache:
    """Drops the least recently used past its budget. A running request keeps its own model alive."""

    def __init__(self, store: ModelStore, budget_bytes: int) -> None:
        self._store, self._budget = store, budget_bytes
        self._models: OrderedDict[tuple[str, str], Loaded] = OrderedDict()
        self._lock = threading.Lock()
        self._loading = threading.Lock()

    @property
    def size(self) -> int:
        with self._lock:
            return sum(loaded.size for loaded in self._models.values())

    @property
    def half_full(self) -> bool:
        return 2 * self.size > self._budget or 2 * len(self._models) > _MAX_MODELS

    def get(self, name: str, version: str) -> Loaded:
        if loaded := self._cached(name, version):
            return loaded
        with self._loading:
            if loaded := self._cached(name, version):
                return loaded
            card, arrays = self._store.load(name, version)
            size = sum(math.prod(weight.shape) for weight in card.plan.weights) * card.plan.ring // 8
            loaded = Loaded(
                card, LoadedModel(card.plan, protocol_named(card.protocol), self._store.party, arrays), size
            )
            while self._models and (self.size + size > self._budget or len(self._models) >= _MAX_MODELS):
                self._drop(list(self._models)[:1])
            with self._lock:
                self._models[name, version] = loaded
            return loaded

    def forget(self, name: str, but: str | None = None) -> None:
        self._drop([key for key in list(self._models) if key[0] == name and key[1] != but])

    def _drop(self, keys: list[tuple[str, str]]) -> None:
        with self._lock:
            for key in keys:
                self._models.pop(key, None)

    def _cached(self, name: str, version: str) -> Loaded | None:
        with self._lock:
            if (name, version) in self._models:
                self._models.move_to_end((name, version))
            return self._models.get((name, version))
