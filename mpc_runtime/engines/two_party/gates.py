"""Products of a bit with a word, from one random OT each.

A shared bit is a byte of 0 or 1 at each party, and its value is their XOR. Words are shared by addition. Both parties
always do the same work: where a gate has a sender and a receiver, each party is the sender for half of the elements.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from mpc_runtime.engines.two_party.ot.blocks import Blocks
from mpc_runtime.engines.two_party.ot.supply import Supply, Transfers
from mpc_runtime.engines.two_party.packing import holder, pack, unpack
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.ring.words import Words

Bits = Words


def half(count: int) -> int:
    return -(-count // 2)


class Gates:
    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self._supply: Supply | None = None

    def take(self, *orders: tuple[int, DTypeLike]) -> list[Transfers]:
        """The supply's next OTs. A request that needs none pays for no set-up."""
        self._supply = self._supply or Supply(self.peer)
        return self._supply.take(*orders)

    def halves(self, values: Words) -> tuple[Words, Words]:
        """The elements of the last axis for which this party sends, and those for which it receives."""
        if values.shape[-1] % 2:
            values = np.concatenate([values, np.zeros_like(values[..., :1])], axis=-1)
        parts = np.split(values, 2, axis=-1)
        return parts[self.peer.me], parts[self.peer.other]

    def whole(self, sent: Words, received: Words, count: int) -> Words:
        """Undo `halves`."""
        return np.concatenate([received, sent] if self.peer.me else [sent, received], axis=-1)[..., :count]

    def exchange(self, *fields: tuple[Words, int]) -> list[Words]:
        """Swap the low bits of arrays, each given with its width. One round."""
        theirs = self.peer.exchange(*(pack(values, width) for values, width in fields))
        return [
            unpack(words, width, values.size, values.dtype).reshape(values.shape)
            for words, (values, width) in zip(theirs, fields, strict=True)
        ]

    def cross(self, bits: Bits, values: Words, widths: Sequence[int], ots: Transfers) -> tuple[Words, Words]:
        """Shares of (their bits * our values) and of (our bits * their values), in one run for each width.

        The OT multiplies a value by its random choice, and the opened flip turns that into the wanted bit. One round.
        """
        flips, offsets = bits ^ ots.choices, (values - ots.one + ots.zero).reshape(len(widths), -1)
        their_flips, *their_offsets = self.exchange((flips, 1), *zip(offsets, widths, strict=True))
        sent = their_flips * (values + (ots.zero << 1)) - ots.zero
        received = ots.chosen + ots.choices * np.concatenate(their_offsets)
        return sent, received - (flips << 1) * received

    def both(self, bits: Bits, fields: Words, width: int, ots: Transfers) -> Words:
        """A shared bit AND each of the `width` shared bits in a field. One round."""
        (theirs,) = self.exchange(((fields ^ ots.zero ^ ots.one) << 1 | bits ^ ots.choices, width + 1))
        shares = (bits ^ theirs & 1) * fields ^ ots.zero ^ ots.chosen ^ ots.choices * (theirs >> 1)
        return shares & (1 << width) - 1

    def private_and(self, bits: Bits, width: int, ots: Transfers) -> Words:
        """Shares modulo 2^width of the product of the two parties' own bits, from `half` as many OTs."""
        sending, receiving = self.halves(bits)
        return self.whole(*self.cross(receiving, sending.astype(holder(width)), [width], ots), bits.size)

    def to_words(self, bits: Bits, width: int, dtype: DTypeLike, ots: Transfers) -> Words:
        """Shares modulo 2^(width+1) of shared bits, from `half` as many OTs."""
        return bits - (self.private_and(bits, width, ots).astype(dtype, copy=False) << 1)

    def select(self, bits: Bits, values: Words, ots: Transfers) -> Words:
        """A shared bit times a shared word."""
        own = bits * values
        sent, received = self.cross(bits, values - (own << 1), [8 * values.itemsize], ots)
        return own + sent + received

    def keys_if_equal(self, bits: Bits) -> tuple[Blocks, Blocks]:
        """For each bit, a key as the sender and one as the receiver. One round.

        Each is the peer's key of that direction where the parties' bits are equal. Elsewhere a receiver cannot know
        the sender's key.
        """
        (ots,) = self.take((2 * bits.size, np.uint64))
        bits = np.repeat(bits, 2)
        (their_flips,) = self.exchange((bits ^ ots.choices, 1))
        sent = ots.zero ^ (bits ^ their_flips) * (ots.zero ^ ots.one)
        return sent.reshape(-1, 2), ots.chosen.reshape(-1, 2)

    def shifted_sum(self, bits: Bits, values: Words, width: int) -> Words:
        """Shares modulo 2^width of the sum of 2^row times each party's bits times the other's values. One round."""
        places = np.arange(len(bits), dtype=values.dtype)[:, None]
        (ots,) = self.take((bits.size, values.dtype))
        sent, received = self.cross(bits.reshape(-1), values.reshape(-1), range(width, width - len(bits), -1), ots)
        return ((sent + received).reshape(bits.shape) << places).sum(axis=0, dtype=values.dtype)

    def cross_terms(self, a: Words, b: Words) -> Words:
        """Gilboa's product: shares of a0 b1 + a1 b0, from an OT for each bit of a."""
        places = np.arange(8 * a.itemsize, dtype=a.dtype)[:, None]
        return self.shifted_sum((a >> places).astype(np.uint8) & 1, np.tile(b, places.shape), len(places))
