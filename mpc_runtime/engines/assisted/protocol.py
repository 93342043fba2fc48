"""The `3pc` protocol: the helper is a live third party."""

from collections.abc import Mapping

import numpy as np

from mpc_runtime.engines.assisted.party import HELPER, Evaluator, Helper
from mpc_runtime.engines.base import Engine
from mpc_runtime.engines.protocol import Arrays, Protocol, Tariff
from mpc_runtime.errors import ModelError
from mpc_runtime.ring.prg import KEY_BYTES, Prg, fresh_key
from mpc_runtime.ring.words import Ring, Shape, Words
from mpc_runtime.transport.channel import Channel


class ThreeParty(Protocol):
    name = "3pc"
    parties = 3

    def split_operands(self, weights: Mapping[str, Words]) -> list[Arrays]:
        """W + M, W - M, and the seed of M."""
        seed = fresh_key()
        generator = Prg(seed)
        stored: list[Arrays] = [{}, {}, {"seed": np.frombuffer(seed, np.uint8)}]
        for name, words in weights.items():
            mask = generator.draw(words.shape, words.dtype)
            stored[0][name] = np.asarray(np.add(words, mask, order="C"))
            stored[1][name] = np.subtract(words, mask, out=mask)
        return stored

    def load_operands(self, party: int, ring: Ring, shapes: Mapping[str, Shape], stored: Arrays) -> Arrays:
        if party != HELPER:
            return stored
        if "seed" not in stored or stored["seed"].nbytes != KEY_BYTES:
            raise ModelError("the helper's bundle holds no seed; share the model again")
        generator = Prg(stored["seed"].tobytes())
        return {name: generator.draw(shape, ring.dtype) for name, shape in shapes.items()}

    def engine(self, party: int, ring: Ring, channel: Channel) -> Engine:
        from mpc_runtime.engines.assisted.engine import AssistedEngine

        return AssistedEngine(Helper(ring, channel) if party == HELPER else Evaluator(party, ring, channel))

    def tariff(self, ring: Ring) -> Tariff:
        from mpc_runtime.engines.assisted.tariff import AssistedTariff

        return AssistedTariff(ring)
