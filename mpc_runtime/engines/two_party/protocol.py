"""The `2pc` and `2pc-owner` protocols: two parties, and no third at any time."""

from collections.abc import Mapping

from mpc_runtime.engines.base import Engine
from mpc_runtime.engines.protocol import Arrays, Protocol, Stored, Tariff, split
from mpc_runtime.ring.words import Ring, Shape, Words
from mpc_runtime.transport.channel import Channel


class TwoParty(Protocol):
    name = "2pc"
    parties = 2

    def split_operands(self, weights: Mapping[str, Words]) -> list[Stored]:
        shares = {name: split(words) for name, words in weights.items()}
        return [{name: pair[party] for name, pair in shares.items()} for party in range(self.parties)]

    def load_operands(self, party: int, ring: Ring, shapes: Mapping[str, Shape], stored: Arrays) -> Arrays:
        return stored

    def compile_rare_kernels(self) -> None:
        from mpc_runtime.engines.two_party.lattice.merging import merge_zeros

        merge_zeros()

    def engine(self, party: int, ring: Ring, channel: Channel) -> Engine:
        from mpc_runtime.engines.two_party.engine import TwoPartyEngine

        return TwoPartyEngine(party, ring, channel)

    def tariff(self, ring: Ring) -> Tariff:
        from mpc_runtime.engines.two_party.tariff import TwoPartyTariff

        return TwoPartyTariff(ring)


class OwnerHeld(TwoParty):
    """The model's owner runs party 0, which holds the weights whole. The client is party 1."""

    name = "2pc-owner"
    client_computes = True

    def split_operands(self, weights: Mapping[str, Words]) -> list[Stored]:
        return [dict(weights), {}]

    def split_addends(self, words: Words) -> list[Words]:
        return [words]

    def engine(self, party: int, ring: Ring, channel: Channel) -> Engine:
        from mpc_runtime.engines.two_party.owner import OwnerHeldEngine

        return OwnerHeldEngine(party, ring, channel)

    def tariff(self, ring: Ring) -> Tariff:
        from mpc_runtime.engines.two_party.owner import OwnerHeldTariff

        return OwnerHeldTariff(ring)
