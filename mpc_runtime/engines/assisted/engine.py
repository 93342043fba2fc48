"""The primitives, put together from the protocol's steps. One class serves all three parties."""

from collections.abc import Iterator

import numpy as np

from mpc_runtime.engines.assisted import products, splines, widening
from mpc_runtime.engines.assisted.comparison import open_sign
from mpc_runtime.engines.assisted.opening import open_cut
from mpc_runtime.engines.assisted.party import CHUNK, SLICE, Evaluator, Helper, Party
from mpc_runtime.engines.base import Cut, Engine
from mpc_runtime.engines.guard import Guard
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.spline import Spline
from mpc_runtime.ring.bilinear import Bilinear
from mpc_runtime.ring.planes import from_plane, plane_words
from mpc_runtime.ring.words import Words, spans

_RELU, _VALUE, _SIGN = range(3)  # the last two are rows of what `widening.select` returns


class AssistedEngine(Engine):
    def __init__(self, party: Party) -> None:
        super().__init__(party.ring, isinstance(party, Evaluator) and party.leads, Guard(party.ring, party.choices))
        self._party = party

    def operands(self, *values: Share) -> list[Words]:
        return products.to_product_form(self._party, values)

    def product(self, bilinear: Bilinear, a: Words, b: Words) -> Share:
        return Share(products.multiply(self._party, bilinear, a, b), spread=True)

    def doubled(self, operand: Words) -> Share:
        return self.zeros(operand.shape) if isinstance(self._party, Helper) else Share(operand)

    def exact_product(self, bilinear: Bilinear, a: Share, b: Share) -> Share:
        return Share(products.multiply_exactly(self._party, bilinear, a, b), spread=True)

    def truncate(self, x: Share, cut: Cut) -> Share:
        party, watch, (value,) = self._party, self.guard.watch(x.size, cut), self._results(x, 1)
        for span, z, opened, _ in self._open(x, cut, signed=False):
            if isinstance(party, Helper):
                widening.deal_unwrapping(party, opened, cut)
                watch(span, z)
            else:
                watch(span, widening.unwrap(party, z, opened, cut, value.words[span]))
        return value.reshape(*x.shape)

    def relu(self, x: Share, cut: Cut) -> Share:
        return self._select(x, cut, [_RELU])[0]

    def split_sign(self, x: Share, cut: Cut) -> tuple[Share, Share, Share]:
        relu, value, sign = self._select(x, cut, [_RELU, _VALUE, _SIGN])
        return relu, value, sign

    def widen(self, x: Share, cut: Cut) -> Share:
        return self._select(x, cut, [_VALUE])[0]

    def non_negative(self, x: Share, cut: Cut) -> Share:
        party, (sign,) = self._party, self._results(x, 1)
        for span, _, _, bits in self._open(x, cut, signed=True):
            if isinstance(party, Helper):
                party.deal_words(bits)
            else:
                sign.words[span] = widening.unmask_bits(party, bits)
        return sign.reshape(*x.shape)

    def spline(self, x: Share, cut: Cut, spline: Spline) -> Share:
        return splines.evaluate(self._party, x, cut, spline)

    def release(self, x: Share) -> Words | None:
        words = products.gather(self._party, x)
        if isinstance(self._party, Helper):
            return None
        pad = self._party.refresh_pad(words.shape, words.dtype)
        return (np.add if self.leads else np.subtract)(words, pad, out=pad).reshape(x.shape)

    def _select(self, x: Share, cut: Cut, wanted: list[int]) -> list[Share]:
        party, watch, results = self._party, self.guard.watch(x.size, cut), self._results(x, len(wanted))
        for span, z, opened, bits in self._open(x, cut, signed=True):
            if isinstance(party, Helper):
                widening.deal_selection(party, opened, bits, cut)
                watch(span, z)
            else:
                relu = results[0].words[span] if wanted[0] == _RELU else np.empty_like(z)
                rows = widening.select(party, z, opened, bits, cut, relu)
                watch(span, rows[0])
                for result, row in zip(results, wanted, strict=True):
                    if row != _RELU:
                        result.words[span] = rows[row]
        return [result.reshape(*x.shape) for result in results]

    def _results(self, x: Share, count: int) -> list[Share]:
        """Flat shares for the evaluators to fill in."""
        if isinstance(self._party, Helper):
            return [self.zeros((x.size,))] * count
        return [Share(np.empty(x.size, self.ring.dtype)) for _ in range(count)]

    def _open(self, x: Share, cut: Cut, signed: bool) -> Iterator[tuple[slice, Words, Words, Words]]:
        """For each chunk: its span, this party's share, c or m, and if `signed`, the masked signs or their masks."""
        words = x.words.reshape(-1)
        for part in spans(x.size, SLICE):
            opened = open_cut(self._party, words[part], cut, x.spread)
            plane = open_sign(self._party, opened, cut.width) if signed else None
            for span in spans(opened.size, CHUNK):
                chunk, whole = opened[span], slice(part.start + span.start, part.start + span.stop)
                bits = chunk if plane is None else from_plane(plane[span.start // 64 : plane_words(span.stop)], chunk)
                yield whole, np.ascontiguousarray(words[whole]), chunk, bits
