"""What each primitive sends, to the byte. That depends on the OTs in stock, so a tariff follows one request."""

import math
from collections.abc import Callable
from itertools import starmap

from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.protocol import Tariff, Traffic
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.spline import Spline
from mpc_runtime.engines.two_party.carry import DIGIT_BITS, TABLE_BITS, digit_count, tree_levels
from mpc_runtime.engines.two_party.cuts import bit_width
from mpc_runtime.engines.two_party.gates import half
from mpc_runtime.engines.two_party.lattice import cost as lattice
from mpc_runtime.engines.two_party.ot.stock import SETUP_BYTES, SETUP_ROUNDS, Stock
from mpc_runtime.engines.two_party.packing import packed_words
from mpc_runtime.engines.two_party.splines import doublings, value_width
from mpc_runtime.ring.bilinear import Bilinear, Elementwise, broadcast
from mpc_runtime.ring.prg import KEY_BYTES
from mpc_runtime.ring.words import Ring, Shape, spans

# Elements that go through their rounds together, which bounds a party's memory.
SLICE = 1 << 18
SPLINE_SLICE = 1 << 16
COMPARED_BITS = 64  # of two digests
EQUALITY_SLICE = SLICE // COMPARED_BITS
PRODUCT_SLICE = 1 << 13

# Working memory, as tracemalloc finds it.
_STATE_BYTES = 16 << 20  # Ferret's secrets and buffers
_HELD_KEY_BYTES = 2 << 20  # a merging key, which lasts for the request
_CARRY_OT_BYTES, _WORD_OT_BYTES = 16, 128  # an OT and the arrays made from it
_LATTICE_GROWTH, _WAVE_BYTES = 12, 128 << 20  # ciphertexts are larger in memory than on the wire


def _exchange(count: int, *widths: int) -> Traffic:
    """One round in which each party sends `count` fields of each width."""
    return Traffic(sum(16 * packed_words(count, width) for width in widths), 1)


def _shifted_sum(count: int, rows: int, width: int) -> Traffic:
    return _exchange(count, *range(width, width - rows, -1)) + Traffic(_exchange(count * rows, 1).bytes_sent)


def _gilboa(ring: Ring, count: int) -> Traffic:
    return _shifted_sum(count, ring.bits, ring.bits)


def prefers_transfers(ring: Ring, bilinear: Bilinear, a: Shape, b: Shape) -> bool:
    """Whether a product is cheaper by OT than by ciphertexts, which have a large least size."""
    if not isinstance(bilinear, Elementwise):
        return False
    count, term = math.prod(bilinear.shape(a, b)), lattice.cost(bilinear, a, b, ring.bits)
    return _gilboa(ring, count).bytes_sent <= 2 * (term.bytes_sent + lattice.KEY_BYTES)


class TwoPartyTariff(Tariff):
    def start(self) -> Traffic:
        self._stock = Stock()
        self._transfer_setup = Traffic(2 * SETUP_BYTES, SETUP_ROUNDS)
        self._keys_sent: set[tuple[int, int]] = (
            set()
        )  # each a party, and a count that it merges or 1 for its public key
        return Traffic(2 * KEY_BYTES, 1)

    def operands(self, *values: Share) -> Traffic:
        return Traffic()

    def product(self, bilinear: Bilinear, a: Shape, b: Shape) -> Traffic:
        ring = self.ring
        if 0 in (*a, *b):
            return Traffic()
        if prefers_transfers(ring, bilinear, a, b):
            size = math.prod(bilinear.shape(a, b))
            return self._sliced(size, lambda count: self._take(count * ring.bits) + _gilboa(ring, count), PRODUCT_SLICE)
        term = lattice.cost(bilinear, a, b, ring.bits)
        self._hold_ciphertexts(term)
        return self._keys(0, term) + self._keys(1, term) + Traffic(2 * term.bytes_sent, 2 * term.waves)

    def exact_product(self, bilinear: Bilinear, a: Share, b: Share) -> Traffic:
        return self.product(bilinear, a.shape, b.shape)

    def select(self, bits: Share, x: Share) -> Traffic:
        size = math.prod(broadcast(bits.shape, x.shape))
        return self._sliced(size, self._select)

    def keys_if_equal(self, rows: int) -> Traffic:
        each = 2 * COMPARED_BITS
        return self._sliced(rows, lambda count: self._take(each * count) + _exchange(each * count, 1), EQUALITY_SLICE)

    def truncate(self, x: Share, cut: Cut) -> Traffic:
        return self._sliced(x.size, lambda count: self._widen_small(count, cut.width))

    def relu(self, x: Share, cut: Cut) -> Traffic:
        return self._sliced(x.size, lambda count: self._rectify(count, cut.width, whole_sign=False))

    def split_sign(self, x: Share, cut: Cut) -> Traffic:
        return self._sliced(x.size, lambda count: self._rectify(count, cut.width, whole_sign=True))

    def widen(self, x: Share, cut: Cut) -> Traffic:
        bits = bit_width(self.ring.bits, cut.width, whole_sign=False)
        return self._sliced(
            x.size, lambda count: self._carry(count, cut.width - 1) + self._private_and(2 * count, bits)
        )

    def non_negative(self, x: Share, cut: Cut) -> Traffic:
        return self._sliced(x.size, lambda count: self._non_negative(count, cut.width))

    def spline(self, x: Share, cut: Cut, spline: Spline) -> Traffic:
        return self._sliced(x.size, lambda count: self._spline(count, cut.width, spline), SPLINE_SLICE)

    def release(self, x: Share) -> Traffic:
        return Traffic()

    def _keys(self, encryptor: int, term: lattice.Cost) -> Traffic:
        new = {(encryptor, 1), (encryptor, term.merged)} - self._keys_sent
        self._keys_sent |= new
        return Traffic(sum(lattice.MERGING_KEY_BYTES if count > 1 else lattice.KEY_BYTES for _, count in new))

    def _sliced(self, size: int, traffic: Callable[[int], Traffic], step: int = SLICE) -> Traffic:
        return sum((traffic(span.stop - span.start) for span in spans(size, step)), Traffic())

    def _non_negative(self, count: int, width: int) -> Traffic:
        return self._carry(count, width - 1) + self._private_and(count, self.ring.bits - 1)

    def _hold(self, size: int) -> None:
        keys = _HELD_KEY_BYTES * len({count for _, count in self._keys_sent})
        self.working_bytes = max(self.working_bytes, _STATE_BYTES + keys + size)

    def _hold_ciphertexts(self, term: lattice.Cost) -> None:
        self._hold(min(_LATTICE_GROWTH * term.bytes_sent, _WAVE_BYTES))

    def _take(self, count: int, held_bytes: int = _WORD_OT_BYTES) -> Traffic:
        self._hold(count * held_bytes)
        setup, self._transfer_setup = self._transfer_setup, Traffic()
        delivery = self._stock.take(count)
        return setup + Traffic(2 * delivery.bytes_sent, delivery.rounds)

    def _private_and(self, count: int, width: int) -> Traffic:
        return self._take(half(count)) + _exchange(half(count), 1, width)

    def _widen_small(self, count: int, width: int) -> Traffic:
        return self._private_and(count, self.ring.bits - width) if width < self.ring.bits else Traffic()

    def _select(self, count: int) -> Traffic:
        return self._take(count) + _exchange(count, 1, self.ring.bits)

    def _carry(self, count: int, width: int) -> Traffic:
        digits, levels = half(count) * digit_count(width), tree_levels(width)
        traffic = self._take(digits * DIGIT_BITS + count * sum(levels), _CARRY_OT_BYTES)
        traffic += _exchange(digits, DIGIT_BITS) + _exchange(digits, TABLE_BITS)
        return sum((_exchange(count * pairs, 3) for pairs in levels), traffic)

    def _rectify(self, count: int, width: int, whole_sign: bool) -> Traffic:
        traffic = self._carry(count, width - 1) + self._take(2 * count)
        traffic += _exchange(count, 1, bit_width(self.ring.bits, width, whole_sign))
        return traffic + _exchange(count, 1, self.ring.bits)

    def _spline(self, count: int, width: int, spline: Spline) -> Traffic:
        step, bits = spline.step, value_width(spline)
        levels = [((words + 1) * count, size + 1) for words, size in doublings(spline)]
        steps = [self._carry(count, width - 1)] if spline.gated else []
        steps += [self._carry(count, step)] if step else []
        steps += [self._take(sum(fields for fields, _ in levels)), *starmap(_exchange, levels)]
        if step:
            steps += [self._take(count * (step + 1)) + _shifted_sum(count, step + 1, bits) for _ in range(2)]
            steps.append(self._widen_small(count, bits))
        return sum(steps, self._select(count))
