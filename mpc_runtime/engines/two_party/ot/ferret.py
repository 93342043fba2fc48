"""Ferret: many correlated OTs from few, for 1.4 bits each, under the LPN assumption.

Outputs are made a batch at a time, so a request pays only for the trees that it uses. Only the sender speaks.
"""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
from llvmlite import ir

from mpc_runtime.engines.two_party.ot import aes
from mpc_runtime.engines.two_party.ot.aes import LANES
from mpc_runtime.engines.two_party.ot.blocks import BATCH, Blocks, Lanes, Tweaks, empty_blocks, lanes_step
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.engines.two_party.steps import step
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
_TAPS_IN_BLOCK = 8
_ROWS_TOGETHER = 64  # their taps fill whole vectors


def batches() -> Iterator[tuple[slice, int]]:
    """The public schedule: each batch's trees, and how many of its outputs are free. The rest seed the next run."""
    for trees in cycle(spans(TREES, BATCH >> DEPTH)):
        yield trees, max(min(trees.stop << DEPTH, OUTPUTS - INPUTS) - (trees.start << DEPTH), 0)


@lanes_step
def _split(lanes: Lanes, tweak: Any, node: Any, right: Any, left_sum: Any) -> None:
    """In each lane's half-tree, a node's hash takes its place as the left child. The two children add up to it."""
    parent = lanes.load(node)
    left = lanes.hash(tweak, parent)
    lanes.store(node, left)
    lanes.store(right, lanes.builder.xor(parent, left))
    lanes.store(left_sum, lanes.builder.xor(lanes.load(left_sum), left))


@kernel
def _grow(low: int, high: int, forest: Out, sums: Out, places: In, receives: bool) -> None:
    """Grow forest[group, place, lane] from the first level of each tree. Each level of each tree has a key of its own.

    The left nodes of a level are added into sums[tree, level]. If the receiver starts that as what it was told, what is
    left is its error. It corrects both children of its punctured node, and the unknown one is again off by delta.
    """
    row, left_sum = 2 * LANES, np.empty((LANES, 2), np.uint64)
    for group, nodes in enumerate(forest):
        for level in range(DEPTH):
            width, tweak = 1 << level, (low + (group * DEPTH + level) * LANES, high)
            for lane in range(LANES):
                for word in range(2):
                    left_sum[lane, word] = np.uint64(0) if level else nodes[0, lane, word]
            for node in range(width if level else 0):
                _split(tweak, ((nodes, node * row), (nodes, (node + width) * row), (left_sum, 0)))
            for tree in range(group * LANES, min((group + 1) * LANES, len(sums))):
                lane, place = tree % LANES, places[tree] & width - 1
                for word in range(2):
                    sums[tree, level, word] ^= left_sum[lane, word]
                    if receives:
                        nodes[place, lane, word] ^= sums[tree, level, word]
                        nodes[place + width, lane, word] ^= sums[tree, level, word]


@lanes_step
def _draw_taps(lanes: Lanes, key_and_counter: Any, taps: Any) -> None:
    key, counter = (lanes.builder.extract_value(key_and_counter, place) for place in range(2))
    lanes.store(taps, aes.encrypt(lanes.builder, lanes.spread(key), lanes.count(counter)))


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
def _encode(low: int, high: int, blocks: Out, secret: In) -> None:
    """The public matrix is AES in counter mode under the key (low, high), read as 16-bit places in the secret."""
    taps = np.empty(_ROWS_TOGETHER * TAPS, np.uint16)
    for start in range(0, len(blocks), _ROWS_TOGETHER):
        for at in range(0, taps.size, LANES * _TAPS_IN_BLOCK):
            _draw_taps(((low, high), ((start * TAPS + at) // _TAPS_IN_BLOCK, 0)), ((taps, at),))
        for row in range(_ROWS_TOGETHER):
            _add_row(0, ((blocks, 2 * (start + row)), (secret, 0), (taps, TAPS * row)))


class Ferret:
    """One end of one direction. The sender's end has `delta`."""

    def __init__(self, peer: Peer, tweaks: Tweaks, delta: Blocks | None) -> None:
        self._peer, self._tweaks, self._delta = peer, tweaks, delta
        self._roots, self._forest = Prg(fresh_key()), empty_blocks(BATCH // LANES >> DEPTH, 1 << DEPTH, LANES)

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
        """The outputs of some trees, given an input for each of their levels. LANES trees lie interleaved."""
        count, delta = len(levels), self._delta
        sums, places, forest = levels.copy(), np.zeros(count, np.int64), self._forest[: -(-count // LANES)]
        forest[:, :2] = self._roots.draw((len(forest), 1, LANES, 2), np.uint64)
        if delta is None:
            sums ^= self._peer.receive(levels.size, np.uint64).reshape(levels.shape)
            places = (1 - (levels[..., 0] & 1).view(np.int64)) @ (1 << np.arange(DEPTH))
        else:
            forest[:, 1] ^= delta
        _grow(*self._tweaks.take(len(forest) * DEPTH * LANES), forest, sums, places, delta is None)
        if delta is not None:
            self._peer.send(sums)

        outputs = forest.reshape(-1, 2)[: count << DEPTH]
        groups, lanes = np.divmod(np.arange(count), LANES)
        widths = np.minimum(count - groups * LANES, LANES)
        if count % LANES:  # close up the last group's empty lanes
            outputs[groups[-1] * LANES << DEPTH :] = forest[-1, :, : count % LANES].reshape(-1, 2)
        _encode(*self._tweaks.take(1), outputs, secret)
        if delta is None:  # the noise, which each tree's missing leaf carries
            outputs[(groups * LANES << DEPTH) + places * widths + lanes, 0] ^= np.uint64(1)
        return outputs
