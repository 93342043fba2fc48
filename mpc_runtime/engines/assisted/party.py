"""The keys and messages of the three parties. Every step of the protocol is written in these terms."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpc_runtime.engines.protocol import HELPER
from mpc_runtime.ring.prg import KEY_BYTES, Prg, fresh_key
from mpc_runtime.ring.words import Ring, Shape, Words
from mpc_runtime.transport.channel import Channel, wire_bytes

CHUNK = 1 << 15  # elements in one pass of a kernel, so that its masks stay in the cache
SLICE = 128 * CHUNK  # elements in one round, which bounds what a party buffers
ROUND_BYTES = 150_000  # take about as long as a round, on loopback and on links from 100 Mbit/s with 40 ms to 1 Gbit/s


@cache
def _limbs(bits: int) -> list[np.dtype[Any]]:
    """The types of the pieces in which a value of so many bits travels."""
    return [np.dtype(f"u{size}") for size in (8, 4, 2, 1) if -(-bits // 8) & size]


@lru_cache(4096)
def message_bytes(count: int, bits: int) -> int:
    return sum(wire_bytes(count * limb.itemsize) for limb in _limbs(bits))


class _Party:
    def __init__(self, ring: Ring, channel: Channel) -> None:
        self.ring, self.channel = ring, channel
        self._dealt_bytes = [0, 0]

    def _send(self, peer: int, words: Words, bits: int) -> None:
        for limb in _limbs(bits):
            self.channel.send(peer, words.astype(limb, copy=False))
            if (bits := bits - 8 * limb.itemsize) > 0:
                words = words >> 8 * limb.itemsize

    @property
    def recipient(self) -> int:
        """Of the next deal."""
        return int(self._dealt_bytes[1] <= self._dealt_bytes[0])

    def _next_recipient(self, count: int, bits: int) -> int:
        """One evaluator is sent its share of a dealt value, and the other draws its own. They take turns by load."""
        recipient = self.recipient
        self._dealt_bytes[recipient] += message_bytes(count, bits)
        return recipient


class Helper(_Party):
    def __init__(self, ring: Ring, channel: Channel, new_key: Callable[[], bytes] = fresh_key) -> None:
        super().__init__(ring, channel)
        choices_key, *keys = new_key(), new_key(), new_key()
        for evaluator, key in enumerate(keys):
            channel.send(evaluator, np.frombuffer(key + choices_key, np.uint8))
        channel.flush()
        self.choices = Prg(choices_key)
        self._streams = [Prg(key) for key in keys]
        self._products, self._next_flush = 0, 1

    def before_product(self, elements: int) -> None:
        """The evaluators need not wait while the helper multiplies.

        With small operands a message costs more than the product, and the helper's lead only grows. So it sends ever
        more rarely.
        """
        self._products += 1
        if elements > 4 * CHUNK or self._products >= self._next_flush:
            self._next_flush = self._products + min(2 * self._products, 16)
            self.channel.flush()

    def masks(self, shape: Shape, dtype: DTypeLike) -> tuple[Words, Words]:
        """What each evaluator gets from `mask`."""
        return self._streams[0].draw(shape, dtype), self._streams[1].draw(shape, dtype)

    def deal(self, shape: Shape, dtype: DTypeLike, bits: int, complete: Callable[[Words], object]) -> None:
        """Share a value modulo 2^bits. `complete` turns the share that it is given into the other one, in place."""
        recipient = self._next_recipient(math.prod(shape), bits)
        share = self._streams[1 - recipient].draw(shape, dtype)
        complete(share)
        self._send(recipient, share, bits)

    def deal_words(self, words: Words) -> None:
        self.deal(words.shape, self.ring.dtype, self.ring.bits, lambda share: np.subtract(words, share, out=share))


class Evaluator(_Party):
    def __init__(self, index: int, ring: Ring, channel: Channel) -> None:
        super().__init__(ring, channel)
        self.index, self.leads = index, index == 0
        if self.leads:  # P1 starts first, since P0 waits to hear that it agrees
            own_key = channel.receive(1, KEY_BYTES, np.uint8).tobytes()
        else:
            own_key = fresh_key()
            channel.send(0, np.frombuffer(own_key, np.uint8))
        keys = channel.receive(HELPER, 2 * KEY_BYTES, np.uint8).tobytes()
        self._with_evaluator = Prg(own_key)
        self._with_helper, self.choices = Prg(keys[:KEY_BYTES]), Prg(keys[KEY_BYTES:])
        self._postponed: list[tuple[Words, int, Callable[[Words], None]]] = []

    def mask(self, shape: Shape, dtype: DTypeLike) -> Words:
        """Fresh words that the helper knows, and the other evaluator does not."""
        return self._with_helper.draw(shape, dtype)

    def refresh_pad(self, shape: Shape, dtype: DTypeLike) -> Words:
        """Fresh words that the other evaluator knows, and the helper does not."""
        return self._with_evaluator.draw(shape, dtype)

    def dealt(self, shape: Shape, dtype: DTypeLike, bits: int) -> Words:
        """This party's share of the helper's next deal."""
        if self._next_recipient(math.prod(shape), bits) == self.index:
            return self._receive(HELPER, shape, np.dtype(dtype), bits)
        return self.mask(shape, dtype)

    def dealt_words(self, count: int) -> Words:
        return self.dealt((count,), self.ring.dtype, self.ring.bits)

    def tell(self, words: Words, bits: int) -> None:
        """Send the other evaluator the low bits of masked words."""
        self._send(1 - self.index, words, bits)

    def hear(self, like: Words, bits: int) -> Words:
        if self._postponed:
            self.catch_up()
        return self._receive(1 - self.index, like.shape, like.dtype, bits)

    def hear_later(self, like: Words, bits: int, then: Callable[[Words], None]) -> None:
        """Leave a message until this party has to wait for a later one, so that it costs no round."""
        self._postponed.append((like, bits, then))

    def catch_up(self) -> None:
        postponed, self._postponed = self._postponed, []
        for like, bits, then in postponed:
            then(self.hear(like, bits))

    def _receive(self, peer: int, shape: Shape, dtype: np.dtype[Any], bits: int) -> Words:
        count, limbs = math.prod(shape), _limbs(bits)
        if not limbs:
            return np.zeros(shape, dtype)
        words, offset = self.channel.receive(peer, count, limbs[0]).astype(dtype, copy=False), limbs[0].itemsize
        for limb in limbs[1:]:
            # The limb goes straight into its bytes of each little-endian word.
            places = slice(offset // limb.itemsize, None, dtype.itemsize // limb.itemsize)
            words.view(limb)[places] = self.channel.receive(peer, count, limb)
            offset += limb.itemsize
        return words.reshape(shape)


Party = Evaluator | Helper
