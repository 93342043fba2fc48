"""The primitives in the clear, in one process: to simulate fixed point and to add up a protocol's declared costs."""

from collections.abc import Sequence

import numpy as np

from mpc_runtime.engines.base import Bound, Cut, Engine
from mpc_runtime.engines.delivery import DIGEST_BYTES, verdict_shape
from mpc_runtime.engines.guard import Guard
from mpc_runtime.engines.protocol import Tariff, Traffic
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.spline import Spline
from mpc_runtime.ring.bilinear import Bilinear, broadcast
from mpc_runtime.ring.prg import Prg, fresh_key
from mpc_runtime.ring.words import Words


class DryEngine(Engine):
    """Follows shapes and costs only. Every share is blank."""

    def __init__(self, tariff: Tariff) -> None:
        super().__init__(tariff.ring, False, Guard(tariff.ring, Prg(fresh_key())))
        self._tariff, self.trusts_inputs, self.round_bytes = tariff, tariff.trusts_inputs, tariff.round_bytes
        self.traffic = tariff.start()
        self.largest = 0  # elements in any one result
        self._unheard_at = -1  # the count of rounds when `confine` last left a message for later

    def _charge(self, traffic: Traffic, result: Share) -> Share:
        self.traffic += traffic
        self.largest = max(self.largest, result.size)
        return result

    def _charge_cut(self, traffic: Traffic, x: Share, cut: Cut) -> Share:
        assert cut.shift + cut.width <= self.ring.bits
        self.guard.watch(x.size, cut)
        return self._charge(traffic, self.zeros(x.shape))

    def operands(self, *values: Share) -> list[Words]:
        self.traffic += self._tariff.operands(*values)
        return [value.words for value in values]

    def product(self, bilinear: Bilinear, a: Words, b: Words) -> Share:
        return self._product(self._tariff.product(bilinear, a.shape, b.shape), bilinear, a, b)

    def weighted(self, bilinear: Bilinear, a: Words, b: Words, bound: Bound) -> Share:
        return self._product(self._tariff.weighted(bilinear, a.shape, b.shape, bound), bilinear, a, b)

    def _product(self, traffic: Traffic, bilinear: Bilinear, a: Words, b: Words) -> Share:
        return self._charge(traffic, self.zeros(bilinear.shape(a.shape, b.shape), spread=True))

    def doubled(self, operand: Words) -> Share:
        return self.zeros(operand.shape)

    def exact_product(self, bilinear: Bilinear, a: Share, b: Share) -> Share:
        result = self.zeros(bilinear.shape(a.shape, b.shape), spread=True)
        return self._charge(self._tariff.exact_product(bilinear, a, b), result)

    def select(self, bits: Share, x: Share) -> Share:
        return self._charge(self._tariff.select(bits, x), self._selected(bits, x))

    def _selected(self, bits: Share, x: Share) -> Share:
        return self.zeros(broadcast(bits.shape, x.shape), spread=True)

    def truncate(self, x: Share, cut: Cut) -> Share:
        return self._charge_cut(self._tariff.truncate(x, cut), x, cut)

    def confine(self, x: Share, cut: Cut) -> Share:
        if (traffic := self._tariff.confine(x, cut)) is None:
            return super().confine(x, cut)
        self._unheard_at = self.traffic.rounds + traffic.rounds if x.size else self._unheard_at
        return self._confined(traffic, x, cut)

    def _confined(self, traffic: Traffic, x: Share, cut: Cut) -> Share:
        return self._charge_cut(traffic, x, cut)

    def finish_checks(self) -> None:
        self.traffic += Traffic(0, self._unheard_at == self.traffic.rounds)

    def relu(self, x: Share, cut: Cut) -> Share:
        return self._charge_cut(self._tariff.relu(x, cut), x, cut)

    def split_sign(self, x: Share, cut: Cut) -> tuple[Share, Share, Share]:
        blank = self._charge_cut(self._tariff.split_sign(x, cut), x, cut)
        return blank, blank, blank

    def widen(self, x: Share, cut: Cut) -> Share:
        return self._charge_cut(self._tariff.widen(x, cut), x, cut)

    def non_negative(self, x: Share, cut: Cut) -> Share:
        return self._charge_cut(self._tariff.non_negative(x, cut), x, Cut(cut.shift, cut.width))

    def reached(self, x: Share, cut: Cut, thresholds: Words) -> Share:
        before, traffic = self.traffic, self._tariff.reached(x, cut, len(thresholds))
        bits = super().reached(x, cut, thresholds)
        if traffic is not None:
            self.traffic = before + traffic
        return bits

    def at_largest(self, x: Share, width: int, entries: Share) -> Share:
        self.largest = max(self.largest, x.size * x.shape[0] // 2)
        return self._charge(self._tariff.at_largest(x, width, entries), self.zeros((entries.shape[0], x.shape[1])))

    def spline(self, x: Share, cut: Cut, spline: Spline) -> Share:
        traffic = self._tariff.spline(x, cut, spline)
        return super().spline(x, cut, spline) if traffic is None else self._spline(traffic, x, cut, spline)

    def _spline(self, traffic: Traffic, x: Share, cut: Cut, spline: Spline) -> Share:
        return self._charge(traffic, self.zeros(x.shape, spread=True))

    def release(self, x: Share) -> Words:
        return self._charge(self._tariff.release(x), x).words

    def refreshed(self, x: Share) -> Share:
        return Share(self.release(x), blank=x.blank)

    def keys_if_equal(self, digests: Words) -> Words:
        self.traffic += self._tariff.keys_if_equal(len(digests))
        return digests

    def deliver(self, rows: int, faults: Sequence[Share], results: Sequence[Share]) -> list[Words]:
        shares = [self.release(x) for x in (self.zeros(verdict_shape(self.ring, rows)), *results, *faults)]
        if faults:
            self.keys_if_equal(self.zeros((rows, DIGEST_BYTES)).words)
        return shares[: 1 + len(results)]


class ClearEngine(DryEngine):
    """Also computes the values. It rounds to nearest, where a protocol rounds at random."""

    def __init__(self, tariff: Tariff) -> None:
        super().__init__(tariff)
        self.leads = True
        self.overflowed = False

    @property
    def failed(self) -> bool:
        return self.overflowed or self.guard.flagged

    def _cut(self, traffic: Traffic, x: Share, cut: Cut, bits: int) -> Words:
        """Signed numbers, wrapped to `bits` bits."""
        self._charge(traffic, x)
        words, unused = x.words.reshape(-1), self.ring.bits - bits
        rounded = self.ring.signed(words + self.ring.word(1 << cut.shift >> 1)) >> cut.shift
        wrapped = rounded << unused >> unused
        self.overflowed |= bool(cut.rows) and not np.array_equal(rounded, wrapped)
        failures = (rounded != wrapped).astype(words.dtype)
        self.guard.watch(x.size, cut)(slice(0, x.size), failures * self.ring.word(1 << cut.shift + cut.width))
        return wrapped.reshape(x.shape)

    def _share(self, numbers: Words) -> Share:
        return Share(np.asarray(numbers).astype(self.ring.dtype))

    def _product(self, traffic: Traffic, bilinear: Bilinear, a: Words, b: Words) -> Share:
        super()._product(traffic, bilinear, a, b)
        return Share(bilinear(a, b), spread=True).times(self.ring.encode(2, 0))

    def doubled(self, operand: Words) -> Share:
        return Share(operand).times(self.ring.encode(2, 0))

    def exact_product(self, bilinear: Bilinear, a: Share, b: Share) -> Share:
        super().exact_product(bilinear, a, b)
        return Share(bilinear(a.words, b.words), spread=True)

    def _selected(self, bits: Share, x: Share) -> Share:
        return Share(np.asarray(np.multiply(bits.words, x.words)), spread=True)

    def truncate(self, x: Share, cut: Cut) -> Share:
        return self._share(self._cut(self._tariff.truncate(x, cut), x, cut, cut.width - 1))

    def _confined(self, traffic: Traffic, x: Share, cut: Cut) -> Share:
        return self._share(self._cut(traffic, x, cut, cut.width))

    def relu(self, x: Share, cut: Cut) -> Share:
        return self._share(np.maximum(self._cut(self._tariff.relu(x, cut), x, cut, cut.width), 0))

    def split_sign(self, x: Share, cut: Cut) -> tuple[Share, Share, Share]:
        numbers = self._cut(self._tariff.split_sign(x, cut), x, cut, cut.width)
        return self._share(np.maximum(numbers, 0)), self._share(numbers), self._share(numbers >= 0)

    def widen(self, x: Share, cut: Cut) -> Share:
        return self._share(self._cut(self._tariff.widen(x, cut), x, cut, cut.width))

    def non_negative(self, x: Share, cut: Cut) -> Share:
        return self._share(self._cut(self._tariff.non_negative(x, cut), x, Cut(cut.shift, cut.width), cut.width) >= 0)

    def at_largest(self, x: Share, width: int, entries: Share) -> Share:
        super().at_largest(x, width, entries)
        winners = self.ring.signed((x.words - x.words[0]) << self.ring.bits - width).argmax(0)
        return Share(entries.words[:, winners, np.arange(len(winners))])

    def rounded_off(self, x: Share, shift: int) -> Share:
        return Share(np.asarray(np.add(self.release(x), self.ring.word(1 << shift >> 1)) >> shift << shift))

    def _spline(self, traffic: Traffic, x: Share, cut: Cut, spline: Spline) -> Share:
        return Share(spline(self._cut(traffic, x, cut, cut.width).reshape(-1)).reshape(x.shape), spread=True)

    def deliver(self, rows: int, faults: Sequence[Share], results: Sequence[Share]) -> list[Words]:
        verdicts, *shares = super().deliver(rows, faults, results)
        verdicts = verdicts.copy()
        for table in faults:
            verdicts[:, -1] |= table.words.any(axis=1)
        return [verdicts, *shares]
