"""Ferret: many correlated OTs from few, for 1.4 bits each, under the LPN assumption.

Outputs are made a batch at a time, so a request pays only for the trees that it uses. Only the sender speaks.
"""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from mpc_runtime.engines.two_party.ot.blocks import BATCH, Blocks, Tweaks, empty_blocks
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.prg import Prg, fresh_key
from mpc_runtime.ring.words import spans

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


@kernel
def _split(parents: In, encrypted: In, children: Out, sums: Out) -> None:
    """One level of half-trees: the left child is the parent's hash, and the two children add up to the parent."""
    for tree in range(len(parents)):
        parent, cipher, left, right = parents[tree], encrypted[tree], children[tree, 0], children[tree, 1]
        low_sum = high_sum = np.uint64(0)
        for i in range(parent.size // 2):
            low, high = parent[2 * i], parent[2 * i + 1]
            # The orthomorphism (a, b) -> (b, a ^ b) makes the hash safe on inputs that depend on delta.
            left_low = cipher[2 * i + 1] ^ high
            left_high = cipher[2 * i] ^ low ^ left_low
            left[2 * i], left[2 * i + 1] = left_low, left_high
            right[2 * i], right[2 * i + 1] = left_low ^ low, left_high ^ high
            low_sum ^= left_low
            high_sum ^= left_high
        sums[tree, 0], sums[tree, 1] = low_sum, high_sum


@kernel
def _mend(children: Out, sums: In, told: In, levels: In, level: int, places: Out) -> None:
    """Correct the two children of each punctured node. The one that stays unknown is again off by delta."""
    for tree in range(len(children)):
        for word in range(2):
            error = sums[tree, word] ^ told[tree, level, word] ^ levels[tree, level, word]
            for side in range(2):
                children[tree, side, 2 * places[tree] + word] ^= error
        places[tree] += (1 - np.int64(levels[tree, level, 0] & np.uint64(1))) << level


def _define_add_row(_: Any, blocks: Any, secret: Any, matrix: Any, row: Any) -> Any:
    """Clear a block's lowest bit and add the blocks that its row names. Numba alone would load half blocks."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        block = ir.VectorType(word, 2)
        starts = [context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in range(3)]
        outputs, table = (builder.bitcast(start, block.as_pointer()) for start in starts[:2])
        place = builder.gep(outputs, [arguments[3]])
        indices = builder.gep(starts[2], [builder.mul(arguments[3], word(TAPS))])
        total = builder.and_(builder.load(place, align=8), block([-2, -1]))
        for tap in range(TAPS):
            index = builder.zext(builder.load(builder.gep(indices, [word(tap)])), word)
            total = builder.xor(total, builder.load(builder.gep(table, [index]), align=8))
        builder.store(total, place, align=8)
        return context.get_dummy_value()

    return numba.void(blocks, secret, matrix, numba.int64), generate


_add_row = intrinsic(_define_add_row)


@kernel
def _encode(blocks: Out, secret: In, matrix: In) -> None:
    for row in range(len(blocks)):
        _add_row(blocks, secret, matrix, row)


class Ferret:
    """One end of one direction. The sender's end has `delta`."""

    def __init__(self, peer: Peer, tweaks: Tweaks, delta: Blocks | None) -> None:
        self._peer, self._tweaks, self._delta = peer, tweaks, delta
        self._buffers = empty_blocks(2, BATCH)

    def expand(self, inputs: Blocks) -> Iterator[Blocks]:
        """An endless supply from INPUTS blocks. Each batch lasts until the next is asked for."""
        kept = [inputs]
        for trees, free in batches():
            if not trees.start:
                secret, levels = np.split(np.concatenate(kept)[:INPUTS], [SECRET_BLOCKS])
                levels, kept = levels.reshape(TREES, DEPTH, 2), []
            blocks, noisy = self._leaves(levels[trees])
            _encode(blocks, secret, Prg(self._tweaks.next_key()).draw((len(blocks), TAPS), np.uint16))
            blocks[noisy, 0] ^= np.uint64(1)
            if free < len(blocks):
                kept.append(blocks[free:].copy())
            if free:
                yield blocks[:free]

    def _leaves(self, levels: Blocks) -> tuple[Blocks, Blocks]:
        """The leaves of some trees, and the places, known to the receiver alone, at which they differ by delta."""
        count = len(levels)
        self._tweaks.advance()
        if self._delta is None:
            told = self._peer.receive(levels.size, np.uint64).reshape(levels.shape)
        else:
            told = levels.copy()
        sums, places = empty_blocks(count), np.zeros(count, np.int64)
        nodes = np.zeros((count, 2), np.uint64) if self._delta is None else np.tile(self._delta, (count, 1))
        for level in range(DEPTH):
            children = self._buffers[level % 2, : count << level + 1].reshape(count, 2, -1)
            if level:
                _split(nodes, self._tweaks.encrypt(nodes), children, sums)
            else:
                sums[:] = children[:, 0] = Prg(fresh_key()).draw((count, 2), np.uint64)
                children[:, 1] = nodes ^ sums
            if self._delta is None:
                _mend(children, sums, told, levels, level, places)
            else:
                told[:, level] ^= sums
            nodes = children.reshape(count, -1)
        if self._delta is None:
            return nodes.reshape(-1, 2), places + (np.arange(count) << DEPTH)
        self._peer.send(told)
        return nodes.reshape(-1, 2), places[:0]
