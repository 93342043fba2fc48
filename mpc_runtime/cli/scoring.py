"""What `run`, `infer` and `reconstruct` share: running a job over users' files, and delivering its results."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import click

from mpc_runtime.cli import arguments, profiling, terminal
from mpc_runtime.cli.base import SOME_ROWS_FAILED
from mpc_runtime.cli.options import Given
from mpc_runtime.data import writers
from mpc_runtime.data.dataset import Answers
from mpc_runtime.data.jobs import Job
from mpc_runtime.data.journal import Journal, journal_path
from mpc_runtime.data.readers import InputFiles
from mpc_runtime.data.writers import Presentation
from mpc_runtime.errors import PublicInputWarning
from mpc_runtime.model.plan import Plan
from mpc_runtime.model.sharing import public_input_notice

if TYPE_CHECKING:
    from mpc_runtime import RemoteModel

FAILURES_SHOWN = 10


@dataclass(frozen=True)
class Outcome:
    answers: Answers
    facts: dict[str, Any]
    summary: str


class Scoring:
    """Reads the inputs and checks the destination first, so that a mistake costs no computation."""

    def __init__(
        self,
        plan: Plan,
        files: InputFiles,
        results: Given,
        batches: Given,
        progress: terminal.Progress,
        layers: Sequence[str] = (),
    ) -> None:
        self.presentation = Presentation(**results, labels=files.description.labels)
        self.presentation.check([port.name for port in plan.outputs], files.paths(plan.inputs))
        self.presentation.rehearse(plan)
        if trace := batches.get("profile"):
            profiling.check_path(trace, [*files.paths(plan.inputs), self.presentation.path])
        if notice := public_input_notice(plan):
            terminal.remark(f"Note: {notice}.")
            warnings.simplefilter("ignore", PublicInputWarning)
        self._batches, self._progress, self._layers = batches, progress, layers
        with terminal.stage(progress, "reading"):
            self._dataset = arguments.read(files, plan.inputs)
            self._fingerprint = files.fingerprint(plan.inputs)

    def run(self, model: "RemoteModel", identity: str) -> Outcome:
        """Runs the job and writes its results. A job resumes only under the same `identity` of the model."""
        path, batches = self.presentation.path, self._batches
        fingerprint = f"{identity} {self._fingerprint}"
        journal = Journal(journal_path(path), fingerprint, "restart" in batches) if path else None
        job = Job(model, self._dataset, batches.get("batch_size"), batches.get("timeout"), journal, self._progress)
        job.profiling = "profile" in batches
        try:
            started = time.perf_counter()
            answers = job.run()
            seconds = time.perf_counter() - started
            answers = self.presentation.deliver(answers)
        except BaseException as error:
            if journal and journal.close(finished=False):
                error.add_note(f"The finished rows are kept in {journal.path}. Run the same command again to resume.")
            raise
        if journal:
            journal.close(finished=True)
        stats = {"seconds": seconds, **asdict(job.totals)}
        facts = {"model": model.name, "version": model.version, "resumed_rows": job.resumed_rows, "stats": stats}
        summary = (
            f"{terminal.counted(job.totals.requests, 'request')} to {model.name} (version {model.version[:8]}): "
            f"{terminal.duration(seconds)}, {terminal.size(job.totals.bytes_sent)} between the parties, "
            f"{terminal.counted(job.totals.rounds, 'round')}."
        )
        if job.resumed_rows:
            summary = f"Resumed after {terminal.counted(job.resumed_rows, 'row')}. {summary}"
        if job.profiling:
            facts["profile"], table = profiling.deliver(job.profile, self._layers, batches["profile"])
            summary = f"{table}\n{summary}"
        return Outcome(answers, facts, summary)


def show(outcome: Outcome, presentation: Presentation) -> None:
    """Prints what was not written to a file, and ends with a failure if any row did."""
    answers, path = outcome.answers, presentation.path
    failed = [{"row": row, "id": answers.id_of(row), "error": reason} for row, reason in answers.failures.items()]
    if terminal.wants_json():
        results = {"output": path} if path else {"results": writers.records(answers)}
        terminal.print_json(outcome.facts | {"rows": answers.rows, "failed": failed} | results)
    else:
        if path is None:
            for text in writers.csv_text(writers.table(answers), "\n"):
                click.echo(terminal.printable(text), nl=False)
        written = terminal.counted(answers.rows, "row") if answers.rows else "the outputs"
        terminal.remark(outcome.summary + (f"\nWrote {written} to {path}." if path else ""))
    if failed:
        terminal.remark(f"{len(failed):,} of {answers.rows:,} rows failed:")
        for failure in failed[:FAILURES_SHOWN]:
            terminal.remark(f"  {answers.id_name} {failure['id']}: {failure['error']}")
        if path:
            terminal.remark(f"They are listed in {writers.failures_path(path)}.")
        click.get_current_context().exit(SOME_ROWS_FAILED)
