"""The primitives, put together from the protocol's steps. One class serves all three parties."""

from collections.abc import Callable

import numpy as np

from mpc_runtime.engines.assisted import confining, contests, equality, products, splines, widening
from mpc_runtime.engines.assisted.party import ROUND_BYTES, SLICE, Evaluator, Helper, Party
from mpc_runtime.engines.assisted.thresholds import FEWEST_ELEMENTS, reached
from mpc_runtime.engines.base import Cut, Engine
from mpc_runtime.engines.guard import Guard
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.spline import Spline
from mpc_runtime.ring.bilinear import Bilinear
from mpc_runtime.ring.words import Words, spans


class AssistedEngine(Engine):
    round_bytes = ROUND_BYTES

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
        return self._cut(widening.truncate, x, cut)[0]

    def confine(self, x: Share, cut: Cut) -> Share:
        words = products.gather(self._party, x)
        confining.confine(self._party, words, cut.width, self.guard.watch(x.size, cut))
        return self.zeros(x.shape) if isinstance(self._party, Helper) else Share(words.reshape(x.shape))

    def finish_checks(self) -> None:
        if isinstance(self._party, Evaluator):
            self._party.catch_up()

    def relu(self, x: Share, cut: Cut) -> Share:
        return self._cut(widening.rectify_narrowly if cut.narrow else widening.rectify, x, cut)[0]

    def split_sign(self, x: Share, cut: Cut) -> tuple[Share, Share, Share]:
        relu, value, sign = self._cut(widening.rectify, x, cut, 3)
        return relu, value, sign

    def widen(self, x: Share, cut: Cut) -> Share:
        return self._cut(widening.widen, x, cut)[0]

    def non_negative(self, x: Share, cut: Cut) -> Share:
        return self._cut(widening.non_negative, x, Cut(cut.shift, cut.width))[0]

    def reached(self, x: Share, cut: Cut, thresholds: Words) -> Share:
        if x.size < FEWEST_ELEMENTS:
            return super().reached(x, cut, thresholds)
        return reached(self._party, x, cut, thresholds)

    def at_largest(self, x: Share, width: int, entries: Share) -> Share:
        gathered = products.gather(self._party, entries).reshape(entries.shape)
        picked = contests.at_largest(self._party, x.words, x.spread, width, gathered)
        return self.zeros((entries.shape[0], x.shape[1])) if picked is None else Share(picked)

    def spline(self, x: Share, cut: Cut, spline: Spline) -> Share:
        return splines.evaluate(self._party, x, cut, spline)

    def release(self, x: Share) -> Words | None:
        words = products.gather(self._party, x)
        if isinstance(self._party, Helper):
            return None
        pad = self._party.refresh_pad(words.shape, words.dtype)
        return (np.add if self.leads else np.subtract)(words, pad, out=pad).reshape(x.shape)

    def keys_if_equal(self, digests: Words) -> Words:
        return equality.keys_if_equal(self._party, digests)

    def _cut(self, step: Callable[..., widening.Values], x: Share, cut: Cut, count: int = 1) -> list[Share]:
        """Take a step that fills in `count` results, a slice at a time, and hand the guard the residues."""
        words, watch, helps = x.words.reshape(-1), self.guard.watch(x.size, cut), isinstance(self._party, Helper)
        results = [self.zeros((x.size,)) if helps else Share(np.empty(x.size, words.dtype)) for _ in range(count)]
        for part in spans(x.size, SLICE):
            z = words[part]
            for span, value in step(self._party, z, cut, x.spread, *(result.words[part] for result in results)):
                if cut.rows:
                    residues = np.ascontiguousarray(z[span]) if value is None else z[span] - (value << cut.shift)
                    watch(slice(part.start + span.start, part.start + span.stop), residues)
        return [result.reshape(*x.shape) for result in results]
