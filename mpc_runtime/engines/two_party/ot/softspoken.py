"""Roy's SoftSpoken extension: few correlated OTs at 4 bytes each, with next to no set-up."""

from typing import Any

import numpy as np

from mpc_runtime.engines.two_party.ot import aes
from mpc_runtime.engines.two_party.ot.base import base_transfers, derive
from mpc_runtime.engines.two_party.ot.blocks import BLOCK_BITS, Blocks, Lanes, lanes_step
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.planes import plane_words, to_planes
from mpc_runtime.ring.prg import KEY_BYTES, Prg, fresh_key
from mpc_runtime.ring.words import Words

DEPTH = 4  # bits of delta that one group of seeds covers
GROUPS = BLOCK_BITS // DEPTH
_SEEDS = 1 << DEPTH  # as many as aes.LANES


def _rows(keys: list[bytes]) -> Words:
    return np.frombuffer(b"".join(keys), np.uint64).reshape(len(keys), -1)


def _children(nodes: Words) -> Words:
    """[groups, n] seeds to [groups, 2, n]: a child's side is the next bit of its index."""
    sides = [[derive(b"seed", side, node.tobytes()) for node in group] for group in nodes for side in (b"0", b"1")]
    return np.stack([_rows(keys) for keys in sides]).reshape(GROUPS, 2, -1, 2)


def _all_seeds(pairs: Words) -> tuple[Words, Words]:
    """A random tree for each group, and the sums of each level's two sides, each under one key of a base OT."""
    nodes = Prg(fresh_key()).draw((GROUPS, 1, 2), np.uint64)
    sums = np.empty_like(pairs)
    for level in range(DEPTH):
        children = _children(nodes)
        sums[:, level] = np.bitwise_xor.reduce(children, axis=2)
        nodes = children.reshape(GROUPS, -1, 2)
    return nodes, sums ^ pairs


def _all_seeds_but_one(path: Words, keys: Words, sums: Words) -> Words:
    """The peer's seeds, with junk in the place that the bits of `path` spell."""
    groups = np.arange(GROUPS)
    nodes, missing = np.zeros((GROUPS, 1, 2), np.uint64), np.zeros(GROUPS, np.int64)
    for level in range(DEPTH):
        children, side = _children(nodes), 1 - path[:, level]
        known = np.bitwise_xor.reduce(children[groups, side], axis=1)
        children[groups, side, missing] ^= known ^ sums[groups, level, side] ^ keys[:, level]
        missing += path[:, level] << level
        nodes = children.reshape(GROUPS, -1, 2)
    return nodes


@lanes_step
def _draw(lanes: Lanes, counter: Any, seeds: Any, blocks: Any) -> None:
    """One block of each of a group's streams: AES in counter mode, with the seed as its key."""
    lanes.store(blocks, aes.encrypt(lanes.builder, lanes.load(seeds), lanes.spread(counter)))


@kernel
def _add_streams(seeds: In, first: int, totals: Out, planes: Out) -> None:
    blocks = np.empty((_SEEDS, 2), np.uint64)
    for group in range(GROUPS):
        for at in range(totals.shape[1] // 2):
            _draw((first + at, 0), ((seeds, group * 2 * _SEEDS), (blocks, 0)))
            for word in range(2):
                for index in range(_SEEDS):
                    totals[group, 2 * at + word] ^= blocks[index, word]
                    for bit in range(DEPTH):
                        planes[group, bit, 2 * at + word] ^= blocks[index, word] * np.uint64(index >> bit & 1)


def _sums(seeds: Words, first: int, words: int) -> tuple[Words, Words]:
    """For each group, the sum of all its streams, and for each bit of the index, of those that have it set."""
    even = words + words % 2
    totals, planes = np.zeros((GROUPS, even), np.uint64), np.zeros((GROUPS, DEPTH, even), np.uint64)
    _add_streams(seeds, first, totals, planes)
    return totals[..., :words].copy(), planes[..., :words].copy()


def _blocks(planes: Words) -> Blocks:
    return np.stack([to_planes(half).reshape(-1) for half in planes.reshape(2, -1)], axis=1)


class SoftSpoken:
    """Both directions. Setting up takes three rounds, and each extension one."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        bits = np.unpackbits(np.frombuffer(fresh_key(), np.uint8))
        bits[0] = 1
        self.delta: Blocks = np.packbits(bits, bitorder="little").view(np.uint64)
        self._masks = -bits.astype(np.uint64).reshape(GROUPS, DEPTH, 1)
        base = base_transfers(peer, (1 - bits).tolist())
        self.session = base.session

        pairs = _rows([key for pair in base.pairs for key in pair]).reshape(GROUPS, DEPTH, 2, KEY_BYTES // 8)
        self._own, sums = _all_seeds(pairs)
        keys = _rows(base.chosen).reshape(GROUPS, DEPTH, -1)
        self._theirs = _all_seeds_but_one(bits.astype(np.int64).reshape(GROUPS, DEPTH), keys, *peer.exchange(sums))
        self._counter = 0

    def extend(self, count: int) -> tuple[Blocks, Blocks]:
        """New blocks as the sender and as the receiver: `count`, rounded up to a multiple of 64."""
        words = plane_words(count)
        choices, received = _sums(self._own, self._counter, words)
        totals, sent = _sums(self._theirs, self._counter, words)
        self._counter += words
        (corrections,) = self._peer.exchange(choices[1:] ^ choices[0])
        totals[1:] ^= corrections
        sent ^= self._masks & totals[:, None]  # the junk stream is now in no sum, or twice in one
        sent[0, 0], received[0, 0] = 0, choices[0]
        return _blocks(sent), _blocks(received)
