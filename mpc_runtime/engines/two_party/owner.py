"""Party 0 holds the weights whole, and party 1 is the client: a product has one cross term, and rounding is exact."""

from mpc_runtime.engines.base import Bound, Cut, Side
from mpc_runtime.engines.protocol import Traffic
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.two_party import cuts
from mpc_runtime.engines.two_party.engine import TwoPartyEngine
from mpc_runtime.engines.two_party.lattice.cost import cost, is_empty
from mpc_runtime.engines.two_party.tariff import TwoPartyTariff, prefers_transfers
from mpc_runtime.ring.bilinear import Bilinear
from mpc_runtime.ring.words import Ring, Shape, Words

OWNER, CLIENT = 0, 1


def _gains_nothing(ring: Ring, bilinear: Bilinear, a: Shape, b: Shape) -> bool:
    return is_empty(bilinear, a, b) or prefers_transfers(ring, bilinear, a, b)


def _rounds_exactly(cut: Cut) -> bool:
    return cut.shift > 0 and not cut.final


class OwnerHeldEngine(TwoPartyEngine):
    trusts_inputs = True

    def weighted(self, bilinear: Bilinear, a: Words, b: Words, bound: Bound) -> Share:
        if _gains_nothing(self.ring, bilinear, a.shape, b.shape):
            return self.product(bilinear, a, b)
        data, weights = (a, b) if bound.side == "right" else (b, a)
        if self._peer.me == OWNER:
            own_term = bilinear(a, b)  # first, while the client encrypts
            share = own_term + self._lattice.cross_term(bilinear, bound.side, weights, data.shape, bound)
        else:
            side: Side = "left" if bound.side == "right" else "right"
            share = self._lattice.cross_term(bilinear, side, data, weights.shape, bound)
        return Share(self.doubled(share).words, spread=True)

    def _drop_bits(self, z: Words, cut: Cut) -> Words:
        """To nearest, exactly. The client could correlate random rounding with its own share, and so find weights."""
        if not _rounds_exactly(cut):
            return super()._drop_bits(z, cut)
        shift = cut.shift
        z = z + (1 << shift - 1 if self.leads else 0)
        no_carry = cuts.non_negative(self._gates, z & (1 << shift) - 1, shift + 1)
        return (z >> shift) + int(self.leads) - no_carry


class OwnerHeldTariff(TwoPartyTariff):
    trusts_inputs = True

    def weighted(self, bilinear: Bilinear, a: Shape, b: Shape, bound: Bound) -> Traffic:
        if _gains_nothing(self.ring, bilinear, a, b):
            return self.product(bilinear, a, b)
        term = cost(bilinear, a, b, self.ring.bits, bound)
        self._hold_ciphertexts(term)
        encryptor = OWNER if term.encrypting_side == bound.side else CLIENT
        return self._keys(encryptor, term) + Traffic(term.bytes_sent, term.waves)

    def _drop_bits(self, count: int, cut: Cut) -> Traffic:
        return self._non_negative(count, cut.shift + 1) if _rounds_exactly(cut) else Traffic()
