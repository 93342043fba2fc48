"""Overflow detection, shared by all protocols.

A checked cut leaves a residue z - 2^shift x: tiny, plus a non-zero multiple of 2^(shift + width) if z overflowed.
The guard keeps sums of random subsets of the residues, and tests the sums once, at the end of the request.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from mpc_runtime.engines.base import Cut, Engine
from mpc_runtime.engines.share import Share, concatenate
from mpc_runtime.ring.prg import Prg
from mpc_runtime.ring.subsets import CHOICE_BYTES, SUBSETS, add_to_subsets
from mpc_runtime.ring.words import Ring, Words

# Takes this party's share of the residues of one span of the flat tensor. Spans come in the same order at every party.
Sink = Callable[[slice, Words], None]


@dataclass
class _Tally:
    sums: Words  # [row, segment, subset]
    step: int  # an overflow is a multiple of 2^step
    noise: int  # the most that rounding has added to one sum

    def has_room(self, rows: int, step: int, noise: int) -> bool:
        return self.sums.shape == (rows, 1, SUBSETS) and 4 * (self.noise + noise) <= 1 << min(self.step, step)


class Guard:
    def __init__(self, ring: Ring, choices: Prg) -> None:
        """`choices` must give the same bytes at every party, and be fresh for the request."""
        self._ring, self._choices = ring, choices
        self._tallies: list[_Tally] = []
        self._flags: list[Share] = []
        self._fed = False  # a run on shapes alone never is, and then no memory is touched
        self.unproved = 0  # products whose bounds allow an overflow that it could miss

    def watch(self, size: int, cut: Cut) -> Sink:
        """Where the residues of one cut go."""
        sink = self._sink(size, cut)

        def feed(span: slice, residues: Words) -> None:
            self._fed = True
            sink(span, residues)

        return feed

    def _sink(self, size: int, cut: Cut) -> Sink:
        if not (cut.rows and size) or cut.shift + cut.width >= self._ring.bits:
            return lambda span, residues: None
        step, row_size = cut.shift + cut.width, size // cut.rows
        noise = (3 << cut.shift) // 2 if cut.shift else 0
        if row_size < SUBSETS:  # testing so few one by one is cheaper, and exact
            self._tallies.append(_Tally(np.zeros((cut.rows, row_size, 1), self._ring.dtype), step, noise))
            return self._tallies[-1].sums.reshape(-1).__setitem__
        segment_size = max(1, min(row_size, (1 << step) // (4 * noise))) if noise else row_size
        tally = next((tally for tally in self._tallies if tally.has_room(cut.rows, step, noise * row_size)), None)
        if tally is None:
            tally = _Tally(np.zeros((cut.rows, -(-row_size // segment_size), SUBSETS), self._ring.dtype), step, 0)
            self._tallies.append(tally)
        tally.step, tally.noise = min(tally.step, step), tally.noise + noise * segment_size

        def add(span: slice, residues: Words) -> None:
            choices = self._choices.draw(residues.size * CHOICE_BYTES, np.uint8)
            add_to_subsets(tally.sums, residues, choices, span.start, row_size, segment_size)

        return add

    def flag(self, bits: Share, rows: int) -> None:
        """Fail each of the `rows` equal runs that holds a 1."""
        if bits.size:
            self._flags.append(bits.reshape(rows, -1))

    @property
    def flagged(self) -> bool:
        """In the clear alone, where a share is the value."""
        return any(bits.words.any() for bits in self._flags)

    def verdict(self, engine: Engine, rows: int) -> Share | None:
        """For each row, 1 if nothing failed; None if nothing was checked. What was not kept by row fails all rows."""
        flags = [*self._flags, *self._test_sums(engine)]
        if not flags:
            return None
        failures, most = engine.zeros((rows,)), 0
        for bits in flags:
            runs = bits.reshape(rows if bits.shape[0] == rows else 1, -1)
            failures = failures.plus(runs.map(lambda words: words.sum(1, words.dtype)), subtract=True)
            most += runs.shape[1]
        return engine.non_negative(failures, Cut(0, most.bit_length() + 1))

    def _test_sums(self, engine: Engine) -> list[Share]:
        """Flags for the sums that lie half a step or more from zero."""
        if not self._tallies:
            return []
        ring, sides = self._ring, []
        for tally in self._tallies:
            words = tally.sums.reshape(len(tally.sums), 1, -1)
            sums = Share(words, spread=True) if self._fed else engine.zeros(words.shape, spread=True)
            sums = sums.times(ring.encode([[1], [-1]], 0))
            sides.append(sums.plus(engine.constant(ring.encode(1, tally.step - 1)), subtract=True))
        shift = max(0, min(tally.step for tally in self._tallies) - 3)
        cut = Cut(shift, ring.bits - shift, final=True)
        flags = engine.non_negative(concatenate([side.reshape(-1) for side in sides], 0), cut)
        ends = accumulate(side.size for side in sides)
        return [flags[end - side.size : end].reshape(side.shape[0], -1) for end, side in zip(ends, sides, strict=True)]
