"""Runs a dataset through a model in batches, so that a bad row fails alone."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from mpc_runtime.data.dataset import Answers, Dataset, Failures, Tensors, storable
from mpc_runtime.data.journal import Batch, Journal
from mpc_runtime.errors import InputError, MpcError, RangeError, ShapeError
from mpc_runtime.model.plan import Plan
from mpc_runtime.model.sharing import REFUSED, encode_inputs, refuses_rows

if TYPE_CHECKING:
    from mpc_runtime import Profile, RemoteModel, Result

MOST_ROWS = 4096
BATCH_INPUT_VALUES = 1 << 17
BATCH_WEIGHT_USES = 1 << 25
OVERFLOW = "a value overflowed inside the model; its owner can widen the range with --range or --calibrate"


def is_row_wise(plan: Plan) -> bool:
    """Whether the first axis of every input and output counts examples: an open batch, or a batch of one."""
    first = {port.shape[0] if port.shape else None for port in plan.outputs if not port.any_rank}
    fixed = {size for size in first if not isinstance(size, str)}
    if plan.batched:
        return not fixed
    return fixed <= {1} and all(port.shape[:1] == (1,) for port in plan.inputs)


def default_batch_size(plan: Plan, dataset: Dataset) -> int:
    """Enough rows to hide a request's round trips, and few enough that a large model stays within memory."""
    if plan.mixes_rows:
        return len(dataset)
    values = sum(prod(tensor.shape[1:]) for tensor in dataset.tensors.values())
    weights = sum(prod(weight.shape) for weight in plan.weights)
    return max(1, min(MOST_ROWS, BATCH_INPUT_VALUES // values, BATCH_WEIGHT_USES // max(weights, 1)))


def acceptable_rows(plan: Plan, rows: Sequence[int], tensors: Tensors) -> tuple[list[int], Tensors, Failures]:
    """Asks the model layer about each row alone. Nothing is sent."""
    failures = {}
    for index, row in enumerate(rows):
        try:
            encode_inputs(plan, {name: values[index : index + 1] for name, values in tensors.items()})
        except ShapeError:
            raise
        except (InputError, RangeError) as error:
            failures[row] = str(error)
    kept = [index for index, row in enumerate(rows) if row not in failures]
    return [rows[index] for index in kept], {name: values[kept] for name, values in tensors.items()}, failures


@dataclass
class Totals:
    """The cost of the requests that this run of a job made. Resumed rows and overflowed batches are not in it."""

    requests: int = 0
    bytes_sent: int = 0
    rounds: int = 0


@dataclass
class Job:
    model: "RemoteModel"
    dataset: Dataset
    batch_size: int | None = None
    timeout: float | None = None
    journal: Journal | None = None
    progress: Callable[[str, int, int], None] = lambda stage, done, total: None
    profiling: bool = False
    profile: "Profile | None" = None  # of the requests that `totals` counts
    totals: Totals = field(default_factory=Totals)
    resumed_rows: int = 0

    def run(self) -> Answers:
        """Returns every row's answer or failure. What stops the whole job, such as a lost party, is raised."""
        plan, dataset = self.model.plan, self.dataset
        if not is_row_wise(plan) or (plan.mixes_rows and self.batch_size is None):
            outputs = self._counted(self._infer(dataset.whole()))
            if is_row_wise(plan) and _one_for_each(range(len(dataset)), outputs):
                return Answers(outputs, len(dataset), dataset.ids, dataset.id_name)
            return Answers(outputs, None)
        if len({tensor.shape[0] for tensor in dataset.tensors.values()}) > 1:
            counts = ", ".join(f"{tensor.shape[0]} for {name!r}" for name, tensor in dataset.tensors.items())
            raise ShapeError(f"the inputs have different numbers of rows: {counts}")
        batches = self.journal.batches() if self.journal else []
        finished = {row for batch in batches for row in (*batch.rows, *batch.failures)}
        done = self.resumed_rows = len(finished)
        self.progress("rows", done, len(dataset))
        for batch in self._batches([row for row in range(len(dataset)) if row not in finished]):
            if batch.whole:
                return Answers(batch.outputs, None)
            if self.journal:
                self.journal.add(batch)
            batches.append(batch)
            done += len(batch.rows) + len(batch.failures)
            self.progress("rows", done, len(dataset))
        return _assemble(dataset, batches)

    def _batches(self, rows: list[int]) -> Iterator[Batch]:
        plan = self.model.plan
        size = (self.batch_size or default_batch_size(plan, self.dataset)) if plan.batched else 1
        sent: deque[tuple[list[int], Tensors]] = deque()
        unreadable: Failures = {}

        def requests() -> Iterator[Tensors]:
            for start in range(0, len(rows), size):
                good, tensors, failures = self.dataset.take(rows[start : start + size])
                unreadable.update(failures)
                if good:
                    sent.append((good, tensors))
                    yield tensors

        outcomes = (
            map(self._attempt, requests())  # a single request can show its own progress
            if len(rows) <= size or self.profiling  # two at once would slow each other
            else self.model.infer_many(requests(), timeout=self.timeout)
        )
        for outcome in outcomes:
            batch = self._settle(*sent.popleft(), outcome)
            batch.failures.update(unreadable)
            unreadable.clear()
            yield batch
        yield Batch([], {}, unreadable)

    def _infer(self, tensors: Tensors) -> "Result":
        return self.model.infer(tensors, timeout=self.timeout, progress=self.progress, profile=self.profiling)

    def _attempt(self, tensors: Tensors) -> "Result | MpcError":
        try:
            return self._infer(tensors)
        except MpcError as error:
            return error

    def _settle(self, rows: list[int], tensors: Tensors, outcome: "Result | MpcError") -> Batch:
        """Sorts a request's rows into answered and failed, and sends again those that a bad neighbour held back."""
        if not isinstance(outcome, MpcError):
            outputs = self._counted(outcome)
            if len(rows) == len(self.dataset) and not _one_for_each(rows, outputs):
                return Batch(rows, outputs, {}, whole=True)
            return _answered(rows, outputs, {})
        if isinstance(outcome, RangeError) and outcome.outputs:
            failed = outcome.rows or range(len(rows))
            reason = OVERFLOW + REFUSED * refuses_rows(self.model.plan)
            return _answered(rows, storable(outcome.outputs), {rows[index]: reason for index in failed})
        if not isinstance(outcome, InputError | RangeError):
            raise outcome
        rows, tensors, failures = acceptable_rows(self.model.plan, rows, tensors)
        if not failures:
            raise outcome
        rest = self._settle(rows, tensors, self._attempt(tensors)) if rows else Batch([], {}, {})
        return Batch(rest.rows, rest.outputs, rest.failures | failures)

    def _counted(self, result: "Result") -> Tensors:
        self.totals.requests += 1
        self.totals.bytes_sent += result.stats.bytes_sent
        self.totals.rounds += result.stats.rounds
        if result.profile:
            self.profile = self.profile + result.profile if self.profile else result.profile
        return storable(result.outputs)


def _one_for_each(rows: Sequence[int], outputs: Tensors) -> bool:
    return all(values.shape[:1] == (len(rows),) for values in outputs.values())


def _answered(rows: list[int], outputs: Tensors, failures: Failures) -> Batch:
    kept = [index for index, row in enumerate(rows) if row not in failures]
    if not kept:
        return Batch([], {}, failures)
    if not _one_for_each(rows, outputs):
        raise ShapeError("the model does not give one row of output for each row; pass a --batch-size that holds all")
    return Batch([rows[index] for index in kept], {name: values[kept] for name, values in outputs.items()}, failures)


def _assemble(dataset: Dataset, batches: Sequence[Batch]) -> Answers:
    failures = dict(sorted(item for batch in batches for item in batch.failures.items()))
    answered = [batch for batch in batches if batch.rows]
    if not answered:
        row, reason = next(iter(failures.items()))
        kind = RangeError if reason.startswith(OVERFLOW) else InputError
        raise kind(reason if len(failures) == 1 else f"all {len(failures):,} rows failed; row {row}: {reason}")
    order = np.concatenate([batch.rows for batch in answered])
    outputs = {}
    for name in answered[0].outputs:
        values = np.concatenate([batch.outputs[name] for batch in answered])
        outputs[name] = np.zeros((len(dataset), *values.shape[1:]), values.dtype)
        outputs[name][order] = values
    return Answers(outputs, len(dataset), dataset.ids, dataset.id_name, failures)
