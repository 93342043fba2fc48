"""Overflow detection, shared by all protocols.

A checked cut leaves a residue z - 2^shift x: tiny, plus a non-zero multiple of 2^(shift + width) if z overflowed.
The guard keeps sums of random subsets of the residues, and takes their rounding off at the end of the request.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, compress

import numpy as np

from mpc_runtime.engines.base import Cut, Engine
from mpc_runtime.engines.share import Share, concatenate
from mpc_runtime.ring.prg import Prg
from mpc_runtime.ring.subsets import CHOICE_BYTES, LANES, SUBSETS, add_to_subsets
from mpc_runtime.ring.words import Ring, Shape, Words

# Takes this party's share of the residues of one span of the flat tensor. Every party has the same spans, in one order.
Sink = Callable[[slice, Words], None]
_FEWEST_IN_LANES = 1 << 14  # residues in one sum, from which its speed repays eight times the sums


@dataclass
class _Tally:
    sums: Words  # [row, segment, subset]
    step: int  # an overflow is a multiple of 2^step
    noise: int  # the most that rounding has added to one sum

    def has_room(self, shape: Shape, step: int, noise: int) -> bool:
        alike = self.sums.shape == shape and bool(self.noise) == bool(noise)  # no rounding, no truncation
        return alike and 4 * (self.noise + noise) <= 1 << min(self.step, step)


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
        lanes = LANES if segment_size >= _FEWEST_IN_LANES else 1
        shape = cut.rows, -(-row_size // segment_size), SUBSETS * lanes
        tally = next((tally for tally in self._tallies if tally.has_room(shape, step, noise * row_size)), None)
        if tally is None:
            tally = _Tally(np.zeros(shape, self._ring.dtype), step, 0)
            self._tallies.append(tally)
        tally.step, tally.noise = min(tally.step, step), tally.noise + noise * segment_size

        def add(span: slice, residues: Words) -> None:
            choices = self._choices.draw(-(-residues.size // lanes) * CHOICE_BYTES, np.uint8)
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

    def faults(self, engine: Engine, rows: int) -> list[Share]:
        """Words that are all zero unless something failed: a table of `rows`, and one row for what fails them all.

        An empty table is left out.
        """
        counts = [bits.map(lambda words: words.sum(1, words.dtype, keepdims=True)) for bits in self._flags]
        tables = [*counts, *self._overflows(engine)]
        own = [table for table in tables if table.shape[0] == rows]
        common = [table.reshape(1, -1) for table in tables if table.shape[0] != rows]
        return [concatenate(group, 1) for group in (own, common) if group]

    def _overflows(self, engine: Engine) -> Iterator[Share]:
        """Each tally's sums, less their rounding. A truncation finds that, for all that fit under one step."""
        waiting = [tally for tally in self._tallies if tally.noise]
        while waiting:
            step = min(tally.step for tally in waiting)
            fits = [tally.step == step or 4 * tally.noise <= 1 << step for tally in waiting]
            tables = [self._sums(tally) for tally in compress(waiting, fits)]
            waiting = [tally for tally, taken in zip(waiting, fits, strict=True) if not taken]
            sums = concatenate([table.reshape(-1) for table in tables], 0)
            exact = sums.plus(engine.truncate(sums, Cut(0, step)), subtract=True)
            ends = accumulate(table.size for table in tables)
            yield from (
                exact[end - table.size : end].reshape(*table.shape) for end, table in zip(ends, tables, strict=True)
            )
        engine.finish_checks()  # last, since any round above has done it
        yield from (self._sums(tally) for tally in self._tallies if not tally.noise)

    def _sums(self, tally: _Tally) -> Share:
        words = tally.sums.reshape(len(tally.sums), -1)
        return Share(words, spread=True) if self._fed else Share.zeros(words.shape, words.dtype, spread=True)
