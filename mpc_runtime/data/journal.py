"""The finished batches of a job, kept on disk so that an interrupted job can resume."""

import io
import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mpc_runtime.data.dataset import Failures, Tensors
from mpc_runtime.errors import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Batch:
    """The outputs of `rows`, in that order, and the rows of the same batch that failed."""

    rows: list[int]
    outputs: Tensors
    failures: Failures
    whole: bool = False  # the batch was the whole job, and its outputs turned out not to be rows


def journal_path(output: Path) -> Path:
    return output.with_name(output.name + ".partial")


class Journal:
    """An SQLite file, whose transactions survive a kill and whose lock keeps a second job out."""

    def __init__(self, path: Path, job: str, restart: bool = False) -> None:
        self.path = path
        with self._explained():
            if not path.exists():  # closing a descriptor of the file would drop this process's locks on it
                path.touch(mode=0o600)
            self._database = sqlite3.connect(path, timeout=0)
            try:
                self._claim(job, restart)
            except BaseException:
                self._database.close()
                raise

    def _claim(self, job: str, restart: bool) -> None:
        self._database.executescript(
            """PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = NORMAL; BEGIN EXCLUSIVE;
            CREATE TABLE IF NOT EXISTS job (version, fingerprint);
            CREATE TABLE IF NOT EXISTS batches (summary, arrays); COMMIT;"""
        )
        if restart or self._has_no_answers():
            with self._database:
                self._database.execute("DELETE FROM batches")
                self._database.execute("DELETE FROM job")
                self._database.execute("INSERT INTO job VALUES (?, ?)", (FORMAT_VERSION, job))
        elif self._database.execute("SELECT * FROM job").fetchone() != (FORMAT_VERSION, job):
            raise InputError(
                f"{self.path} holds an unfinished job with other inputs, options or another version of the model; "
                "pass --restart to discard it, or choose another --output"
            )

    def batches(self) -> list[Batch]:
        batches = []
        with self._explained():
            for summary, arrays in self._database.execute("SELECT * FROM batches"):
                rows, names, failures = json.loads(summary)
                stream = io.BytesIO(arrays)
                outputs = {name: np.load(stream, allow_pickle=False) for name in names}
                batches.append(Batch(rows, outputs, dict(failures)))
        return batches

    def add(self, batch: Batch) -> None:
        stream = io.BytesIO()
        for values in batch.outputs.values():
            np.save(stream, values, allow_pickle=False)
        summary = json.dumps([batch.rows, list(batch.outputs), list(batch.failures.items())])
        with self._explained(), self._database:
            self._database.execute("INSERT INTO batches VALUES (?, ?)", (summary, stream.getvalue()))

    def close(self, finished: bool) -> bool:
        """Removes the file unless there is something to resume, and tells whether there is."""
        keep = not finished
        with suppress(sqlite3.Error):
            keep = keep and not self._has_no_answers()
        self._database.close()
        if not keep:
            self.path.unlink(missing_ok=True)
        return keep

    def _has_no_answers(self) -> bool:
        return self._database.execute("SELECT 1 FROM batches WHERE length(arrays) LIMIT 1").fetchone() is None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, EOFError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise InputError(f"another job is using {self.path}; wait for it, or choose another --output") from None
            raise InputError(
                f"cannot keep the job's progress in {self.path}: {error}; check the disk, or remove the file"
            ) from None
