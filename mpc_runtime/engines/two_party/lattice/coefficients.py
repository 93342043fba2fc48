"""The two roles in a cross term whose values are packed into coefficients."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mpc_runtime.engines.two_party.lattice import kernels
from mpc_runtime.engines.two_party.lattice.cost import CoefficientSchedule, Run
from mpc_runtime.engines.two_party.lattice.layout import TILES_TOGETHER
from mpc_runtime.engines.two_party.lattice.merging import merge
from mpc_runtime.engines.two_party.lattice.parameters import DEGREE, MODULUS, MOST_MERGED
from mpc_runtime.engines.two_party.lattice.plaintexts import PowerOfTwo
from mpc_runtime.engines.two_party.lattice.polynomials import Indices, Residues, place_values, scratch, tables, zeros
from mpc_runtime.engines.two_party.lattice.scheme import PublicKey, SecretKey, receive_ciphertexts
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.errors import RangeError
from mpc_runtime.ring.process import in_parallel
from mpc_runtime.ring.words import Ring, Words, spans

_JOBS_BETWEEN_SENDS = 8


def _filled(words: Words, *shape: int) -> Words:
    """The words, followed by zeros on each axis."""
    if words.shape == shape:
        return words
    filled = np.zeros(shape, words.dtype)
    filled[tuple(map(slice, words.shape))] = words
    return filled


@dataclass(frozen=True)
class _Job:
    """One reply for each of a few tiles of a run."""

    run: Run
    tiles: range
    outputs: slice


class _Role:
    """What both parties know: where values lie, and the order of the replies."""

    def __init__(self, schedule: CoefficientSchedule, peer: Peer) -> None:
        self.schedule, self.peer, self.ring = schedule, peer, Ring(schedule.bits)
        self.plain = PowerOfTwo(schedule.bits)
        self.layout = layout = schedule.layout
        # Input channel c of cell s lies at s * cell - c, and so the coefficients that matter start below zero.
        self.sent_positions = (np.arange(layout.sent) + 1 - layout.cell) % DEGREE
        self._sums = np.zeros((layout.groups, layout.outputs, layout.tiles, layout.tile), self.ring.dtype)
        spread, merged = np.divmod(np.arange(layout.reply_outputs), layout.merged)
        cells = (np.arange(layout.tile) + layout.correlation.halo) * layout.cell
        self._reply_positions = np.add.outer(spread * layout.block + merged, cells)

    def jobs(self, run: Run) -> Iterator[_Job]:
        for span in spans(len(run.tiles), min(TILES_TOGETHER, MOST_MERGED // self.layout.merged)):
            for outputs in spans(self.layout.outputs, self.layout.reply_outputs):
                yield _Job(run, run.tiles[span], outputs)

    def reply_positions(self, job: _Job) -> Indices:
        return self._reply_positions[: job.outputs.stop - job.outputs.start].reshape(-1)

    def add_to_share(self, job: _Job, tile: int, words: Words) -> None:
        self._sums[job.run.group, job.outputs, tile] += words.astype(self.ring.dtype).reshape(-1, self.layout.tile)

    def share(self) -> Words:
        correlation = self.layout.correlation
        sums = self._sums.reshape(-1, correlation.outputs, self.layout.tiles * self.layout.tile)
        return self.schedule.lowering.result(sums[: correlation.groups, :, : correlation.length])


class CoefficientEncryptor(_Role):
    def __init__(self, schedule: CoefficientSchedule, peer: Peer, key: SecretKey, operand: Words) -> None:
        super().__init__(schedule, peer)
        self._key, layout = key, self.layout
        data = schedule.lowering.data(operand)
        self._data = _filled(data, layout.groups * layout.joined, *data.shape[1:]).reshape(
            layout.groups, layout.inputs, -1
        )

    def send(self, wave: int) -> None:
        messages = (message for run in self.schedule.waves[wave] for message in self._messages(run))
        self._key.send(self.peer, messages, self.sent_positions, self.schedule.fresh_width)

    def _messages(self, run: Run) -> Iterator[Residues]:
        layout = self.layout
        block, cells, below_zero = layout.block, layout.tile + layout.correlation.halo, layout.block - 1
        for tile in run.tiles:
            for index in range(run.slab * layout.blocks, (run.slab + 1) * layout.blocks):
                values = self._data[run.group, index * block :, tile * layout.tile :][:block, :cells]
                words = np.zeros(DEGREE + below_zero, self.ring.dtype)
                words[: cells * layout.cell].reshape(cells, -1)[:, :block] = _filled(values, block, cells)[::-1].T
                words[DEGREE:] = -words[:below_zero]
                yield self.plain.encode(words[below_zero:], self._key.prg)

    def receive(self, wave: int) -> None:
        for run in self.schedule.waves[wave]:
            for job in self.jobs(run):
                for tile in job.tiles:
                    words = self._key.receive_share(self.peer, self.plain, self.reply_positions(job))
                    self.add_to_share(job, tile, words)


class CoefficientMultiplier(_Role):
    def __init__(
        self, schedule: CoefficientSchedule, peer: Peer, key: PublicKey, merging_key: Residues | None, operand: Words
    ) -> None:
        super().__init__(schedule, peer)
        self._key, self._merging_key, layout = key, merging_key, self.layout
        self._weights = self.ring.signed(schedule.lowering.weights(operand))
        if schedule.norm is not None:
            self._check_norm(schedule.norm)
        channels = np.add.outer(np.arange(layout.spread) * layout.block, np.arange(layout.block))
        taps = (layout.correlation.halo - np.array(layout.correlation.offsets)) * layout.cell
        self._weight_positions = np.add.outer(channels, taps).reshape(-1)
        unscale = pow(layout.merged, -1, MODULUS)  # merging multiplies by the count
        self._places = place_values(unscale, unscale << 32)

    def _check_norm(self, norm: int) -> None:
        """Larger weights would show through the flood."""
        for group in self._weights:
            for rows in spans(len(group), max(DEGREE * 8 // group[0].size, 1)):
                if np.abs(group[rows], dtype=np.float64).sum(axis=(1, 2)).max() > norm * (1 + 2**-20):
                    raise RangeError("weights exceed the bound that their model declares; share the model again")

    def receive(self, wave: int) -> None:
        count = sum(len(run.tiles) for run in self.schedule.waves[wave]) * self.layout.blocks
        self._ciphertexts = receive_ciphertexts(self.peer, count, self.sent_positions, self.schedule.fresh_width)

    def send(self, wave: int) -> None:
        tiles, start = self._ciphertexts.reshape(-1, self.layout.blocks, *self._ciphertexts.shape[1:]), 0
        del self._ciphertexts
        work = []
        for run in self.schedule.waves[wave]:
            work += [(job, tiles[start + job.tiles[0] - run.tiles[0] :][: len(job.tiles)]) for job in self.jobs(run)]
            start += len(run.tiles)
        for span in spans(len(work), _JOBS_BETWEEN_SENDS):
            self._send_replies(work[span])

    def _send_replies(self, work: list[tuple[_Job, Residues]]) -> None:
        done: list[list[tuple[Words, list[Words]]]] = [[] for _ in work]

        def answer(span: slice) -> None:
            done[span] = [self._replies(*item) for item in work[span]]

        in_parallel(answer, len(work), 1)
        for (job, _), replies in zip(work, done, strict=True):
            for tile, (share, messages) in zip(job.tiles, replies, strict=True):
                self.add_to_share(job, tile, share)
                for message in messages:
                    self.peer.send(message)
        self.peer.flush()

    def _replies(self, job: _Job, ciphertexts: Residues) -> list[tuple[Words, list[Words]]]:
        """For each tile, this party's share and the reply that holds the other."""
        sums, weights = zeros(len(job.tiles), self.layout.merged, 2), self._job_weights(job)
        kernels.add_weighted(
            sums, ciphertexts, weights, self._weight_positions, self._places, tables().forward, scratch()
        )
        merged = (products[0] if self._merging_key is None else merge(products, self._merging_key) for products in sums)
        return [self._key.reply(ciphertext, self.plain, self.reply_positions(job)) for ciphertext in merged]

    def _job_weights(self, job: _Job) -> Words:
        """The coefficients of the weight polynomial for each product and block."""
        layout = self.layout
        members = self._weights[job.run.group * layout.joined :][: layout.joined]
        _, outputs, inputs, taps = members.shape
        if layout.joined == 1:
            rows = members[0, job.outputs]
        else:
            member, output = np.divmod(np.arange(len(members) * outputs)[job.outputs], outputs)
            rows = np.zeros((len(member), len(members), inputs, taps), members.dtype)
            rows[np.arange(len(member)), member] = members[member, output]
            rows = rows.reshape(len(member), len(members) * inputs, taps)
        channels = layout.blocks * layout.block
        rows = _filled(rows[:, job.run.slab * channels :][:, :channels], layout.reply_outputs, channels, taps)
        moved = rows.reshape(layout.spread, layout.merged, layout.blocks, -1).transpose(1, 2, 0, 3)
        return np.ascontiguousarray(moved, np.int64).reshape(layout.merged, layout.blocks, -1)
