"""Party 0 holds the weights whole, and party 1 is the client: a product has one cross term."""

from mpc_runtime.engines.base import Bound, Side
from mpc_runtime.engines.protocol import Traffic
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.two_party.engine import TwoPartyEngine
from mpc_runtime.engines.two_party.lattice.cost import cost, is_empty
from mpc_runtime.engines.two_party.tariff import TwoPartyTariff, prefers_transfers
from mpc_runtime.ring.bilinear import Bilinear
from mpc_runtime.ring.words import Ring, Shape, Words

OWNER, CLIENT = 0, 1


def _gains_nothing(ring: Ring, bilinear: Bilinear, a: Shape, b: Shape) -> bool:
    return is_empty(bilinear, a, b) or prefers_transfers(ring, bilinear, a, b)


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


class OwnerHeldTariff(TwoPartyTariff):
    trusts_inputs = True

    def weighted(self, bilinear: Bilinear, a: Shape, b: Shape, bound: Bound) -> Traffic:
        if _gains_nothing(self.ring, bilinear, a, b):
            return self.product(bilinear, a, b)
        term = cost(bilinear, a, b, self.ring.bits, bound)
        self._hold_ciphertexts(term)
        encryptor = OWNER if term.encrypting_side == bound.side else CLIENT
        return self._keys(encryptor, term) + Traffic(term.bytes_sent, term.waves)
