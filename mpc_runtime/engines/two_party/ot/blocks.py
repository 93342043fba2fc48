"""Blocks of 128 bits, and the hash that breaks their correlation.

A correlated OT is a block K at the sender and K ^ (choice * delta) at the receiver. The lowest bit of K is 0 and
that of delta is 1, so the receiver's choice is the lowest bit of its block.
"""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from mpc_runtime.engines.two_party.ot.base import derive
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.words import Words, spans

Blocks = Words  # uint64, with a last axis of two: low word, high word
BLOCK_BITS = 128
BLOCK_BYTES = 16
BATCH = 1 << 16  # blocks that are made and hashed together: they stay in the cache, and share one tweak


def empty_blocks(*shape: int) -> Blocks:
    return np.empty((*shape, 2), np.uint64)


class Tweaks:
    """AES under a public key that changes with each batch. Both ends of a direction step through the same keys.

    The hash of a block y is AES(y) ^ y. The key is its tweak, and a session never repeats one.
    """

    def __init__(self, session: bytes, sender: int) -> None:
        self._prefix = session + bytes([sender])
        self._count = 0
        self._output = empty_blocks(BATCH + 1)  # update_into wants a block to spare

    def next_key(self) -> bytes:
        self._count += 1
        return derive(b"tweak", self._prefix, self._count.to_bytes(8))

    def advance(self) -> None:
        self._cipher = Cipher(algorithms.AES128(self.next_key()), modes.ECB()).encryptor()

    def encrypt(self, blocks: Blocks) -> Blocks:
        """The result lasts until the next call."""
        self._cipher.update_into(blocks.data.cast("B"), self._output.data.cast("B"))
        return self._output[: blocks.size // 2].reshape(blocks.shape)

    def hash_into(self, blocks: Blocks, pads: Words) -> None:
        """As many low bits of each block's hash as the pads' type holds."""
        _low_words(self.encrypt(blocks).reshape(-1), blocks.reshape(-1), pads)

    def stretch(self, keys: Blocks, pads: Words) -> None:
        """Fill each row of `pads` with the hashes of its key plus 0, 1, 2 and so on."""
        for span in spans(pads.size, BATCH):
            rows, columns = np.divmod(np.arange(span.start, span.stop), pads.shape[1])
            blocks = keys.take(rows, axis=0)
            blocks[:, 0] ^= columns.view(np.uint64)
            self.advance()
            self.hash_into(blocks, pads.reshape(-1)[span])


@kernel
def _low_words(encrypted: In, blocks: In, pads: Out) -> None:
    for i in range(pads.size):
        pads[i] = encrypted[2 * i] ^ blocks[2 * i]


@kernel
def read_choices(blocks: In, choices: Out) -> None:
    for i in range(choices.size):
        choices[i] = blocks[2 * i] & np.uint64(1)


@kernel
def add_delta(blocks: Out, delta: In) -> None:
    low, high = delta[0], delta[1]
    for i in range(blocks.size // 2):
        blocks[2 * i] ^= low
        blocks[2 * i + 1] ^= high
