"""The public schedule of one cross term, and its exact cost. Both parties derive it from the shapes alone."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from mpc_runtime.engines.base import Bound, Side
from mpc_runtime.engines.two_party.lattice import parameters
from mpc_runtime.engines.two_party.lattice.layout import Layout, best_layout, parts
from mpc_runtime.engines.two_party.lattice.lowering import Lowering, lowerings
from mpc_runtime.engines.two_party.lattice.parameters import DEGREE, DIGIT_BITS, LIMBS, MOST_BLOCKS
from mpc_runtime.engines.two_party.packing import packed_words
from mpc_runtime.ring import prg
from mpc_runtime.ring.bilinear import Bilinear, Elementwise
from mpc_runtime.ring.words import Shape, spans

_WAVE_CIPHERTEXTS = MOST_BLOCKS  # 64 MiB at the party that multiplies


def _bytes(count: int, width: int) -> int:
    return 8 * packed_words(count, width)


def _reply_bytes(count: int, plain_bits: int) -> int:
    return _bytes(DEGREE, parameters.reply_width(plain_bits)) + _bytes(count, parameters.HINT_BITS)


KEY_BYTES = prg.KEY_BYTES + _bytes(DEGREE, parameters.PUBLIC_KEY_WIDTH)
MERGING_KEY_BYTES = prg.KEY_BYTES + LIMBS * _bytes(DEGREE, parameters.MODULUS_BITS)


@dataclass(frozen=True)
class Cost:
    """Both parties' traffic for one cross term, without the keys, which a party sends when they are first needed.

    In a wave, the party with the operand on `encrypting_side` sends, and the other replies.
    """

    bytes_sent: int
    waves: int
    encrypting_side: Side
    merged: int = 1  # each count above 1 has a merging key of its own


@dataclass(frozen=True)
class Run:
    """Consecutive tiles of one slab of one group."""

    group: int
    slab: int
    tiles: range


@dataclass(frozen=True)
class CoefficientSchedule:
    """Values are coefficients, and products of polynomials form the sums."""

    lowering: Lowering
    layout: Layout
    bits: int
    norm: int | None

    @cached_property
    def fresh_width(self) -> int:
        layout = self.layout
        terms = layout.blocks * layout.block * len(layout.correlation.offsets)
        return parameters.fresh_width(self.bits, layout.spread * _squared_norm(terms, self.bits, self.norm))

    @cached_property
    def waves(self) -> list[list[Run]]:
        layout, room = self.layout, _WAVE_CIPHERTEXTS // self.layout.blocks
        runs = [
            Run(group, slab, range(layout.tiles)[span])
            for group in range(layout.groups)
            for slab in range(layout.slabs)
            for span in spans(layout.tiles, room)
        ]
        return [runs[span] for span in spans(len(runs), max(room // layout.tiles, 1))]

    @cached_property
    def cost(self) -> Cost:
        layout = self.layout
        tile = layout.blocks * _bytes(int(layout.sent), self.fresh_width)
        for outputs in spans(layout.outputs, layout.reply_outputs):
            tile += _reply_bytes((outputs.stop - outputs.start) * layout.tile, self.bits)
        total = layout.groups * layout.slabs * layout.tiles * tile + len(self.waves) * prg.KEY_BYTES
        side: Side = "left" if self.lowering.data_is_left else "right"
        return Cost(total, len(self.waves), side, layout.merged)


@dataclass(frozen=True)
class SlotSchedule:
    """An elementwise product over the integers: values are slots, modulo each of several primes in turn."""

    shape: Shape
    bits: int

    @property
    def limbs(self) -> int:
        """Enough that a masked product wraps with a probability under 2^-64."""
        return parts(2 * self.bits + 64, DIGIT_BITS)

    @cached_property
    def fresh_width(self) -> int:
        return parameters.fresh_width(DIGIT_BITS, DEGREE * 4 ** (DIGIT_BITS - 1))

    @cached_property
    def waves(self) -> list[range]:
        """The polynomials of each."""
        count = parts(math.prod(self.shape), DEGREE)
        return [range(count)[span] for span in spans(count, _WAVE_CIPHERTEXTS // self.limbs)]

    @cached_property
    def cost(self) -> Cost:
        each = self.limbs * (_bytes(DEGREE, self.fresh_width) + _reply_bytes(DEGREE, DIGIT_BITS))
        return Cost(sum(len(wave) * each + 2 * prg.KEY_BYTES for wave in self.waves), len(self.waves), "left")


def _squared_norm(terms: int, bits: int, norm: int | None) -> int:
    """A bound on the sum of squares of the weights in one result."""
    largest = terms * 4 ** (bits - 1)
    return largest if norm is None else min(largest, norm**2)


Schedule = CoefficientSchedule | SlotSchedule


def _search(bilinear: Bilinear, left: Shape, right: Shape, bits: int, bound: Bound | None) -> Schedule:
    """The cheapest way to multiply operands of these shapes, which are not empty."""
    shape, terms = bilinear.shape(left, right), min(bilinear.terms(left, right), DEGREE)
    found = []
    for lowering in lowerings(bilinear, left, right):
        norm = bound.norm if bound and lowering.data_is_left == (bound.side == "right") else None
        likely_width = parameters.fresh_width(bits, _squared_norm(terms, bits, norm))
        if best := best_layout(lowering.correlation, bits, likely_width):
            found.append((best[0], CoefficientSchedule(lowering, best[1], bits, norm)))
    score, coefficients = min(found, key=lambda pair: pair[0])
    slots = SlotSchedule(shape, bits)
    # Computation adds about half to the score of the slots' traffic.
    return slots if isinstance(bilinear, Elementwise) and 12 * slots.cost.bytes_sent < score else coefficients


schedule: Callable[..., Schedule] = functools.lru_cache(1024)(_search)


def is_empty(bilinear: Bilinear, left: Shape, right: Shape) -> bool:
    return 0 in (*bilinear.shape(left, right), *left, *right)


def cost(bilinear: Bilinear, left: Shape, right: Shape, bits: int, bound: Bound | None = None) -> Cost:
    return Cost(0, 0, "left") if is_empty(bilinear, left, right) else schedule(bilinear, left, right, bits, bound).cost
