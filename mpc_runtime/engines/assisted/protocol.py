"""`3pc`, where the helper is a live third party, and `2pc-dealer`, where it has run beforehand."""

import itertools
from collections.abc import Mapping

import numpy as np

from mpc_runtime.engines.assisted.party import Evaluator, Helper
from mpc_runtime.engines.base import Engine
from mpc_runtime.engines.protocol import HELPER, Arrays, Protocol, Stored, Tariff, Weights
from mpc_runtime.errors import ModelError
from mpc_runtime.ring.prg import KEY_BYTES, Masked, Prg, Seeded, fresh_key
from mpc_runtime.ring.words import Ring, Shape, Words
from mpc_runtime.transport.channel import Channel


def _keys(seed: bytes, count: int) -> list[bytes]:
    """One for each weight, so that the helper can expand any mask by itself."""
    return [key.tobytes() for key in Prg(seed).draw((count, KEY_BYTES), np.uint8)]


class ThreeParty(Protocol):
    name = "3pc"
    parties = 3

    def split_operands(self, weights: Mapping[str, Words]) -> list[Stored]:
        """W + M, W - M, and the seed of M."""
        seed = fresh_key()
        stored: list[Stored] = [{}, {}, {"seed": np.frombuffer(seed, np.uint8)}]
        for (name, words), key in zip(weights.items(), _keys(seed, len(weights)), strict=True):
            stored[0][name] = Masked(key, words.shape, words.dtype, words, np.add)
            stored[1][name] = Masked(key, words.shape, words.dtype, words, np.subtract)
        return stored

    def load_operands(self, party: int, ring: Ring, shapes: Mapping[str, Shape], stored: Arrays) -> Weights:
        if party != HELPER:
            return stored
        if "seed" not in stored or stored["seed"].nbytes != KEY_BYTES:
            raise ModelError("the helper's bundle holds no seed; share the model again")
        keys = _keys(stored["seed"].tobytes(), len(shapes))
        return {name: Seeded(key, shape, ring.dtype) for (name, shape), key in zip(shapes.items(), keys, strict=True)}

    def engine(self, party: int, ring: Ring, channel: Channel) -> Engine:
        from mpc_runtime.engines.assisted.engine import AssistedEngine

        return AssistedEngine(Helper(ring, channel) if party == HELPER else Evaluator(party, ring, channel))

    def tariff(self, ring: Ring) -> Tariff:
        from mpc_runtime.engines.assisted.tariff import AssistedTariff

        return AssistedTariff(ring, live=not self.has_dealer)


class Dealt(ThreeParty):
    name = "2pc-dealer"
    has_dealer = True

    def engine(self, party: int, ring: Ring, channel: Channel) -> Engine:
        channel.counted = party != HELPER
        return super().engine(party, ring, channel)

    def with_fixed_keys(self) -> Protocol:
        return _FixedKeys()


class _FixedKeys(Dealt):
    def load_operands(self, party: int, ring: Ring, shapes: Mapping[str, Shape], stored: Arrays) -> Weights:
        return super().load_operands(HELPER, ring, shapes, {"seed": np.zeros(KEY_BYTES, np.uint8)})

    def engine(self, party: int, ring: Ring, channel: Channel) -> Engine:
        from mpc_runtime.engines.assisted.engine import AssistedEngine

        keys = (number.to_bytes(KEY_BYTES) for number in itertools.count(1))
        return AssistedEngine(Helper(ring, channel, keys.__next__))
