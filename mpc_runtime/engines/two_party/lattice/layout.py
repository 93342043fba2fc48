"""Where a correlation's values lie in polynomials, and the search for the cheapest such layout.

A data polynomial is a row of cells, one for each position of a tile. A cell is `block * spread` coefficients wide, and
holds `block` input channels. Its product with a weight polynomial has `spread` output channels in each cell.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpc_runtime.engines.two_party.lattice.lowering import Correlation
from mpc_runtime.engines.two_party.lattice.parameters import (
    DEGREE,
    HINT_BITS,
    LIMBS,
    MODULUS_BITS,
    MOST_BLOCKS,
    MOST_MERGED,
    reply_width,
)

TILES_TOGETHER = 4  # tiles that share one transform of the weights
_MOST_JOINED = 128
# What each operation is worth in bits sent: its time on one core, on a link of about 400 Mbit/s.
_BITS_FOR_CIPHERTEXT, _BITS_FOR_REPLY, _BITS_FOR_KEY_SWITCH = 150_000, 250_000, 70_000
_BITS_FOR_TRANSFORM, _BITS_FOR_PRODUCT = 7_000, 5_000

Count = Any  # an integer, or an array of them while the search weighs many layouts at once


def parts(size: Count, step: Count) -> Count:
    return -(-size // step)


@dataclass(frozen=True)
class Layout:
    correlation: Correlation
    joined: int  # groups that are treated as one, with zero weights between them
    merged: int  # products in a reply
    block: Count
    spread: Count

    @property
    def groups(self) -> int:
        return parts(self.correlation.groups, self.joined)

    @property
    def inputs(self) -> int:
        return self.correlation.inputs * self.joined

    @property
    def outputs(self) -> int:
        return self.correlation.outputs * self.joined

    @property
    def cell(self) -> Count:
        return self.block * self.spread

    @property
    def slabs(self) -> Count:
        """A very long sum is cut into parts, each with replies of its own."""
        return parts(self.inputs, self.block * MOST_BLOCKS)

    @property
    def blocks(self) -> Count:
        """Ciphertexts for one tile of one slab."""
        return parts(self.inputs, self.block * self.slabs)

    @property
    def tiles(self) -> Count:
        return parts(self.correlation.length, DEGREE // self.cell - self.correlation.halo)

    @property
    def tile(self) -> Count:
        """Positions of the result in a tile."""
        return parts(self.correlation.length, self.tiles)

    @property
    def sent(self) -> Count:
        """Coefficients of a data polynomial that reach a result."""
        return np.minimum((self.tile + self.correlation.halo + 1) * self.cell - self.block, DEGREE)

    @property
    def reply_outputs(self) -> Count:
        return self.spread * self.merged

    @property
    def replies(self) -> Count:
        """For one tile of one slab."""
        return parts(self.outputs, self.reply_outputs)

    def score(self, plain_bits: int, fresh_width: int) -> Count:
        """Traffic and computation together, in bits. Integers, so that both parties pick the same layout."""
        blocks, replies, tiles = self.blocks, self.replies, self.tiles
        product = _BITS_FOR_PRODUCT + _BITS_FOR_TRANSFORM // np.minimum(tiles, TILES_TOGETHER)
        reply = DEGREE * reply_width(plain_bits) + _BITS_FOR_REPLY + (self.merged - 1) * _BITS_FOR_KEY_SWITCH
        tile = blocks * (self.sent * fresh_width + _BITS_FOR_CIPHERTEXT) + self.outputs * self.tile * HINT_BITS
        tile += replies * (reply + blocks * self.merged * product)
        key = LIMBS * (DEGREE * MODULUS_BITS + _BITS_FOR_CIPHERTEXT) if self.merged > 1 else 0
        return self.groups * self.slabs * tiles * tile + key


def _even_parts(size: int) -> Count:
    """The sizes, up to DEGREE, that cut `size` into some number of nearly equal parts."""
    return np.unique(parts(size, parts(size, np.arange(1, min(size, DEGREE) + 1))))


def _powers_of_two(most: int) -> list[int]:
    return [1 << exponent for exponent in range(most.bit_length())]


def layouts(correlation: Correlation) -> list[Layout]:
    """All layouts worth weighing, in batches. There are none if the halo fills a polynomial."""
    batches, widest = [], DEGREE // (correlation.halo + 1)
    for joined in sorted({min(size, correlation.groups) for size in _powers_of_two(_MOST_JOINED)}):
        inputs, outputs = correlation.inputs * joined, correlation.outputs * joined
        for merged in _powers_of_two(min(MOST_MERGED, 2 * inputs - 1, 2 * outputs - 1, widest)):
            block, spread = np.meshgrid(
                _even_parts(parts(inputs, merged)) * merged, _even_parts(parts(outputs, merged))
            )
            fits = block * spread <= widest
            batches.append(Layout(correlation, joined, merged, block[fits], spread[fits]))
    return batches


def best_layout(correlation: Correlation, plain_bits: int, fresh_width: int) -> tuple[int, Layout] | None:
    """The layout with the lowest score, after that score."""
    found = []
    for batch in layouts(correlation):
        scores = batch.score(plain_bits, fresh_width)
        at = scores.argmin()
        found.append(
            (int(scores[at]), dataclasses.replace(batch, block=int(batch.block[at]), spread=int(batch.spread[at])))
        )
    return min(found, key=lambda pair: pair[0], default=None)
