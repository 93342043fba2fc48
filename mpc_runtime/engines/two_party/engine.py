"""The primitives on additive shares between two parties. An operand is simply a share."""

from collections.abc import Callable, Iterator

import numpy as np

from mpc_runtime.engines.base import Cut, Engine
from mpc_runtime.engines.guard import Guard
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.spline import Spline
from mpc_runtime.engines.two_party import cuts, splines
from mpc_runtime.engines.two_party.gates import Bits, Gates
from mpc_runtime.engines.two_party.lattice.products import Lattice
from mpc_runtime.engines.two_party.ot.base import derive
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.engines.two_party.tariff import (
    COMPARED_BITS,
    EQUALITY_SLICE,
    PRODUCT_SLICE,
    SLICE,
    SPLINE_SLICE,
    prefers_transfers,
)
from mpc_runtime.ring.bilinear import Bilinear, broadcast
from mpc_runtime.ring.prg import Prg, fresh_key
from mpc_runtime.ring.words import Ring, Words, spans
from mpc_runtime.transport.channel import Channel


def _low_bits(x: Share) -> Bits:
    return np.asarray(x.words.astype(np.uint8) & 1)


class TwoPartyEngine(Engine):
    def __init__(self, party: int, ring: Ring, channel: Channel) -> None:
        self._peer = Peer(channel, party)
        self._gates, self._lattice = Gates(self._peer), Lattice(channel, party)
        own = np.frombuffer(fresh_key(), np.uint8)
        common = (own ^ self._peer.exchange(own)[0]).tobytes()
        # Both parties know these streams. They hide nothing from each other, only the shares' history from a client.
        self._refresh = Prg(derive(b"refresh", common))
        super().__init__(ring, party == 0, Guard(ring, Prg(derive(b"guard", common))))

    def operands(self, *values: Share) -> list[Words]:
        return [value.words for value in values]

    def product(self, bilinear: Bilinear, a: Words, b: Words) -> Share:
        return Share(self.doubled(self._multiply(bilinear, a, b)).words, spread=True)

    def doubled(self, operand: Words) -> Share:
        return Share(np.asarray(np.left_shift(operand, 1)))

    def exact_product(self, bilinear: Bilinear, a: Share, b: Share) -> Share:
        return Share(self._multiply(bilinear, a.words, b.words), spread=True)

    def select(self, bits: Share, x: Share) -> Share:
        # The lowest bits of additive shares are shares by XOR.
        choices, words = (part.reshape(-1) for part in np.broadcast_arrays(_low_bits(bits), x.words))
        selected = np.empty(words.size, words.dtype)
        for span in spans(words.size, SLICE):
            (ots,) = self._gates.take((span.stop - span.start, words.dtype))
            selected[span] = self._gates.select(choices[span], words[span], ots)
        return Share(selected.reshape(broadcast(bits.shape, x.shape)), spread=True)

    def keys_if_equal(self, digests: Words) -> Words:
        keys = np.empty((len(digests), 4), np.uint64)
        for span in spans(len(digests), EQUALITY_SLICE):
            bits = np.unpackbits(digests[span, : COMPARED_BITS // 8], axis=1)
            directions = self._gates.keys_if_equal(bits.reshape(-1))
            for sender, blocks in zip((self._peer.me, self._peer.other), directions, strict=True):
                keys[span, 2 * sender : 2 * sender + 2] = np.bitwise_xor.reduce(blocks.reshape(*bits.shape, 2), axis=1)
        return keys

    def truncate(self, x: Share, cut: Cut) -> Share:
        return self._widen(x, cut, cuts.widen_small)

    def widen(self, x: Share, cut: Cut) -> Share:
        return self._widen(x, cut, cuts.widen)

    def split_sign(self, x: Share, cut: Cut) -> tuple[Share, Share, Share]:
        relu, value, sign = self._rectify(x, cut, 3)
        return relu, value, sign

    def non_negative(self, x: Share, cut: Cut) -> Share:
        signs = np.empty(x.size, self.ring.dtype)
        for span, _, numbers in self._cut(x, cut):
            signs[span] = cuts.non_negative(self._gates, numbers, cut.width)
        return Share(signs.reshape(x.shape))

    def relu(self, x: Share, cut: Cut) -> Share:
        return self._rectify(x, cut, 1)[0]

    def spline(self, x: Share, cut: Cut, spline: Spline) -> Share:
        values = np.empty(x.size, self.ring.dtype)
        for span, _, numbers in self._cut(x, cut, SPLINE_SLICE):
            values[span] = splines.evaluate(self._gates, numbers, cut.width, spline)
        return Share(values.reshape(x.shape), spread=True)

    def release(self, x: Share) -> Words:
        return self._refreshed(x.words)

    def _refreshed(self, words: Words) -> Words:
        pad = self._refresh.draw(words.shape, words.dtype)
        return (np.add if self.leads else np.subtract)(words, pad, out=pad)

    def _cut(self, x: Share, cut: Cut, step: int = SLICE) -> Iterator[tuple[slice, Words, Words]]:
        """For each slice: its span, this party's share, and that share without its low bits."""
        words = x.words.reshape(-1)
        for span in spans(x.size, step):
            z = self._refreshed(words[span])
            # One party rounds up and the other down, and the refresh makes the cut between them uniform.
            yield span, z, (z + ((1 << cut.shift) - 1 if self.leads else 0)) >> cut.shift

    def _widen(self, x: Share, cut: Cut, method: Callable[[Gates, Words, int], Words]) -> Share:
        watch, value = self.guard.watch(x.size, cut), np.empty(x.size, self.ring.dtype)
        for span, z, numbers in self._cut(x, cut):
            value[span] = method(self._gates, numbers, cut.width)
            watch(span, z - (value[span] << cut.shift))
        return Share(value.reshape(x.shape))

    def _rectify(self, x: Share, cut: Cut, wanted: int) -> list[Share]:
        watch, results = self.guard.watch(x.size, cut), [np.empty(x.size, self.ring.dtype) for _ in range(wanted)]
        for span, z, numbers in self._cut(x, cut):
            parts = cuts.rectify(self._gates, numbers, cut.width, whole_sign=wanted > 1)
            watch(span, z - (parts[1] << cut.shift))
            for result, part in zip(results, parts, strict=False):
                result[span] = part
        return [Share(result.reshape(x.shape)) for result in results]

    def _multiply(self, bilinear: Bilinear, a: Words, b: Words) -> Words:
        product = bilinear(a, b)
        if not (a.size and b.size):
            return product
        if prefers_transfers(self.ring, bilinear, a.shape, b.shape):
            left, right = (np.broadcast_to(words, product.shape).reshape(-1) for words in (a, b))
            flat = product.reshape(-1)
            for span in spans(flat.size, PRODUCT_SLICE):
                flat[span] += self._gates.cross_terms(left[span], right[span])
            return flat.reshape(product.shape)
        product += self._lattice.cross_terms(bilinear, a, b)
        return product
