"""Ferret: many correlated OTs from few, for 1.4 bits each, under the LPN assumption.

Outputs are made a batch at a time, so a request pays only for the trees that it uses. Only the sender speaks.
"""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
from llvmlite import ir

from mpc_runtime.engines.two_party.ot.aes import LANES
from mpc_runtime.engines.two_party.ot.base import derive
from mpc_runtime.engines.two_party.ot.blocks import BATCH, Blocks, Lanes, Tweaks, empty_blocks, hashing_step
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.engines.two_party.steps import step
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.prg import Prg, fresh_key
from mpc_runtime.ring.words import Words, spans

# LPN with regular noise: one noisy place among the leaves of each tree, and TAPS blocks of the secret in each output.
SECRET_BLOCKS = 1 << 16
TREES = 850
DEPTH = 10
TAPS = 10
INPUTS = SECRET_BLOCKS + TREES * DEPTH
OUTPUTS = TREES << DEPTH


def batches() -> Iterator[tuple[slice, int]]:
    """The public schedule: each batch's trees, and how many of its outputs are free. The rest seed the next run."""
    for trees in cycle(spans(TREES, BATCH >> DEPTH)):
        yield trees, max(min(trees.stop << DEPTH, OUTPUTS - INPUTS) - (trees.start << DEPTH), 0)


@hashing_step
def _split(lanes: Lanes, node: Any, right: Any, left_sum: Any) -> None:
    """In each lane's half-tree, a node's hash takes its place as the left child. The two children add up to it."""
    parent = lanes.load(node)
    left = lanes.hash(parent)
    lanes.store(node, left)
    lanes.store(right, lanes.builder.xor(parent, left))
    lanes.store(left_sum, lanes.builder.xor(lanes.load(left_sum), left))


@kernel
def _grow(low: int, high: int, nodes: Out, sums: Out, places: In, receives: bool) -> None:
    """Grow nodes[place, tree] from their first level. Each level of each tree has a key of its own.

    The left nodes of a level are added into sums[tree, level]. If the receiver starts that as what it was told, what is
    left is its error. It corrects both children of its punctured node, and the unknown one is again off by delta.
    """
    row, left_sum = 2 * LANES, np.empty((LANES, 2), np.uint64)
    for level in range(DEPTH):
        for tree in range(LANES):
            for word in range(2):
                left_sum[tree, word] = np.uint64(0) if level else nodes[0, tree, word]
        for node in range(1 << level if level else 0):
            _split(
                (low + level * LANES, high), ((nodes, node * row), (nodes, (node + (1 << level)) * row), (left_sum, 0))
            )
        for tree in range(len(sums)):
            place = places[tree] & (1 << level) - 1
            for word in range(2):
                sums[tree, level, word] ^= left_sum[tree, word]
                if receives:
                    nodes[place, tree, word] ^= sums[tree, level, word]
                    nodes[place + (1 << level), tree, word] ^= sums[tree, level, word]


@step
def _add_row(builder: Any, _: Any, output: Any, secret: Any, row: Any) -> None:
    """Clear a block's lowest bit and add the blocks that its row names. Numba alone would load half blocks."""
    word = ir.IntType(64)
    block = ir.VectorType(word, 2)
    output, secret = (builder.bitcast(start, block.as_pointer()) for start in (output, secret))
    total = builder.and_(builder.load(output, align=8), block([-2, -1]))
    for tap in range(TAPS):
        index = builder.zext(builder.load(builder.gep(row, [word(tap)])), word)
        total = builder.xor(total, builder.load(builder.gep(secret, [index]), align=8))
    builder.store(total, output, align=8)


@kernel
def _encode(blocks: Out, secret: In, matrix: In) -> None:
    for row in range(len(blocks)):
        _add_row(0, ((blocks, 2 * row), (secret, 0), (matrix, TAPS * row)))


class Ferret:
    """One end of one direction. The sender's end has `delta`."""

    def __init__(self, peer: Peer, tweaks: Tweaks, delta: Blocks | None) -> None:
        self._peer, self._tweaks, self._delta = peer, tweaks, delta
        self._roots, self._matrix = Prg(fresh_key()), Prg(derive(b"matrix", tweaks.name))
        self._outputs = empty_blocks(BATCH)

    def expand(self, inputs: Blocks) -> Iterator[Blocks]:
        """An endless supply from INPUTS blocks. Each batch lasts until the next is asked for."""
        kept = [inputs]
        for trees, free in batches():
            if not trees.start:
                secret, levels = np.split(np.concatenate(kept)[:INPUTS], [SECRET_BLOCKS])
                levels, kept = levels.reshape(TREES, DEPTH, 2), []
            blocks = self._batch(secret, levels[trees])
            if free < len(blocks):
                kept.append(blocks[free:].copy())
            if free:
                yield blocks[:free]

    def _batch(self, secret: Blocks, levels: Blocks) -> Blocks:
        """The outputs of some trees, given an input for each of their levels."""
        sums, places = levels.copy(), np.zeros(len(levels), np.int64)
        if self._delta is None:
            sums ^= self._peer.receive(levels.size, np.uint64).reshape(levels.shape)
            places = (1 - (levels[..., 0] & 1).view(np.int64)) @ (1 << np.arange(DEPTH))
        for trees in spans(len(levels), LANES):
            leaves = self._outputs[trees.start << DEPTH : trees.stop << DEPTH]
            self._fill(leaves, sums[trees], places[trees])
            _encode(leaves, secret, self._matrix.draw((len(leaves), TAPS), np.uint16))
            if self._delta is None:
                leaves.reshape(1 << DEPTH, -1, 2)[places[trees], np.arange(trees.stop - trees.start), 0] ^= np.uint64(1)
        if self._delta is not None:
            self._peer.send(sums)
        return self._outputs[: len(levels) << DEPTH]

    def _fill(self, leaves: Blocks, sums: Blocks, places: Words) -> None:
        """With the interleaved leaves of up to LANES trees. The receiver's differ by delta at `places` alone."""
        whole = len(sums) == LANES
        nodes = leaves.reshape(-1, LANES, 2) if whole else empty_blocks(1 << DEPTH, LANES)
        nodes[:2] = self._roots.draw((LANES, 2), np.uint64)
        if self._delta is not None:
            nodes[1] ^= self._delta
        _grow(*self._tweaks.take(DEPTH * LANES), nodes, sums, places, self._delta is None)
        if not whole:
            leaves[:] = nodes[:, : len(sums)].reshape(-1, 2)
