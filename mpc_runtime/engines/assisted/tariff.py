"""What each primitive sends, to the byte."""

import math

from mpc_runtime.engines.assisted.comparison import code_planes, digit_sizes, gate_planes
from mpc_runtime.engines.assisted.confining import TABLE_BITS
from mpc_runtime.engines.assisted.contests import table_levels
from mpc_runtime.engines.assisted.equality import matrix_shape
from mpc_runtime.engines.assisted.party import ROUND_BYTES, SLICE, message_bytes
from mpc_runtime.engines.assisted.products import rounds_of
from mpc_runtime.engines.assisted.splines import SPLINE_SLICE, compared_width, selector_shape
from mpc_runtime.engines.assisted.thresholds import FEWEST_ELEMENTS, slice_for
from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.protocol import Tariff, Traffic
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.spline import Spline
from mpc_runtime.ring.bilinear import Bilinear
from mpc_runtime.ring.planes import plane_words
from mpc_runtime.ring.prg import KEY_BYTES
from mpc_runtime.ring.words import Ring, Shape, spans


class AssistedTariff(Tariff):
    round_bytes = ROUND_BYTES

    def __init__(self, ring: Ring, live: bool) -> None:
        """What the helper deals counts only if it is `live`."""
        super().__init__(ring)
        self._live = live

    def start(self) -> Traffic:
        return Traffic(KEY_BYTES, 1) + self._dealt(4 * KEY_BYTES)

    def operands(self, *values: Share) -> Traffic:
        exchange = Traffic(0, sum(1 for _ in rounds_of([value.size for value in values])))
        return sum((self.release(value) + self._exchanged(value.size) for value in values), exchange)

    def product(self, bilinear: Bilinear, a: Shape, b: Shape) -> Traffic:
        return Traffic()

    def exact_product(self, bilinear: Bilinear, a: Share, b: Share) -> Traffic:
        return self.operands(a, b)

    def keys_if_equal(self, rows: int) -> Traffic:
        matrix = Share.zeros(matrix_shape(self.ring), self.ring.dtype)
        digests = Share.zeros((rows, matrix.shape[0]), self.ring.dtype)
        return self.operands(digests, matrix) + self._words(rows * matrix.shape[1])

    def truncate(self, x: Share, cut: Cut) -> Traffic:
        return Traffic(0, -(-x.size // SLICE)) + self._widening(x, cut, 1)

    def confine(self, x: Share, cut: Cut) -> Traffic:
        dealt = message_bytes(x.size, self.ring.bits - 1 - cut.width) + message_bytes(x.size, TABLE_BITS)
        return self.release(x) + Traffic(2 * message_bytes(x.size, 8), max(0, x.size - 1) // SLICE) + self._dealt(dealt)

    def relu(self, x: Share, cut: Cut) -> Traffic:
        factors = self._dealt(message_bytes(2 * x.size, cut.width))
        return (
            _opening(x.size, cut) + self._sign(x.size, cut) + factors + self._widening(x, cut, 0 if cut.narrow else 2)
        )

    def split_sign(self, x: Share, cut: Cut) -> Traffic:
        return self.relu(x, cut) + self._words(x.size)

    def widen(self, x: Share, cut: Cut) -> Traffic:
        return _opening(x.size, cut) + self._sign(x.size, cut, opened=False) + self._widening(x, cut, 2)

    def non_negative(self, x: Share, cut: Cut) -> Traffic:
        return _opening(x.size, cut) + self._sign(x.size, cut) + self._words(x.size)

    def reached(self, x: Share, cut: Cut, thresholds: int) -> Traffic | None:
        if x.size < FEWEST_ELEMENTS:
            return None
        traffic = Traffic()
        for count in (span.stop - span.start for span in spans(x.size, slice_for(thresholds))):
            compared = 64 * plane_words(count) * thresholds
            repeated_codes = 8 * code_planes(cut.width) * plane_words(count) * (thresholds - 1)
            traffic += _opening(count, cut) + self._sign(compared, cut) + self._dealt(-repeated_codes)
            traffic += self._words(compared)
        return traffic

    def at_largest(self, x: Share, width: int, entries: Share) -> Traffic:
        cut, size = Cut(0, width), x.shape[0]
        traffic = self.release(entries) + _opening(x.size, cut) + self._sign(x.size * (size - 1) // 2, cut, False)
        for count in (tables * x.size for tables in table_levels(size)):
            traffic += Traffic(2 * message_bytes(count, 8), 1) + self._dealt(message_bytes(count, 16))
        selection = Traffic(2 * message_bytes(x.size, 8)) + self._exchanged(entries.size)
        return traffic + selection + self._words(x.size + entries.size)

    def spline(self, x: Share, cut: Cut, spline: Spline) -> Traffic:
        traffic, compared = Traffic(), Cut(0, compared_width(cut, spline))
        for count in (span.stop - span.start for span in spans(x.size, SPLINE_SLICE)):
            factors = message_bytes(3 * count, self.ring.bits - spline.unread)
            traffic += _opening(count, cut) + self._sign(count << spline.gated, compared) + self._dealt(factors)
            traffic += self._dealt(message_bytes(math.prod(selector_shape(count, spline)), 32))
            traffic += Traffic(2 * factors, 1)
        return traffic

    def release(self, x: Share) -> Traffic:
        return self._words(x.size if x.spread else 0)

    def _dealt(self, size: int) -> Traffic:
        return Traffic(size if self._live else 0)

    def _exchanged(self, count: int) -> Traffic:
        return Traffic(2 * message_bytes(count, self.ring.bits))

    def _words(self, count: int) -> Traffic:
        return self._dealt(message_bytes(count, self.ring.bits))

    def _widening(self, x: Share, cut: Cut, bits: int) -> Traffic:
        """The helper's share, and so many bits of each element that turn into words. Their round is not counted."""
        dealt = x.spread * message_bytes(x.size, cut.width) + bits * message_bytes(x.size, self.ring.bits - cut.width)
        return Traffic(2 * bits * 8 * plane_words(x.size)) + self._dealt(dealt)

    def _sign(self, count: int, cut: Cut, opened: bool = True) -> Traffic:
        """With the round that follows the comparison, in which the sign may be opened."""
        sent, dealt, rounds, gates = 2 * opened, code_planes(cut.width), 1, len(digit_sizes(cut.width))
        while gates := gates // 3:
            inputs, products = gate_planes(gates)
            sent, dealt, rounds = sent + 2 * inputs, dealt + products, rounds + 1
        plane_bytes = 8 * plane_words(count)
        return Traffic(sent * plane_bytes, rounds * -(-count // SLICE)) + self._dealt(dealt * plane_bytes)


def _opening(count: int, cut: Cut) -> Traffic:
    return Traffic(2 * message_bytes(count, cut.width), -(-count // SLICE))
