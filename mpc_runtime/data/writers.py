"""Results as .npy, .npz, CSV or JSON, in full or as the top classes."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from mpc_runtime.data.cells import TEXT_TYPES
from mpc_runtime.data.dataset import Answers, Tensors, storable
from mpc_runtime.data.description import row_shape
from mpc_runtime.data.jobs import is_row_wise
from mpc_runtime.data.tables import listed
from mpc_runtime.errors import InputError
from mpc_runtime.model.plan import Plan
from mpc_runtime.service.files import Chunks, write_atomically

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


@dataclass(frozen=True)
class Presentation:
    """Where results go (None: to the caller), and which of them."""

    path: Path | None = None
    select: str | None = None
    top: int | None = None
    labels: Sequence[str] = ()

    def check(self, outputs: Sequence[str], inputs: Iterable[Path] = ()) -> None:
        """Refuses, before any work is done, what could not be written afterwards."""
        if self.select is not None and self.select not in outputs:
            raise InputError(f"the model has no output {self.select!r}; its outputs are {listed(outputs)}")
        suffix = self.path.suffix.lower() if self.path else None
        if len(outputs) > 1 and self.select is None and (self.top or suffix == ".npy"):
            raise InputError(f"the model has the outputs {listed(outputs)}; choose one with --select")
        if self.path is None:
            return
        if suffix not in ENCODERS or self.path.is_dir():
            raise InputError(f"cannot write results to {self.path}; name a file that ends in {', '.join(ENCODERS)}")
        if self.top and suffix == ".npy":
            raise InputError("top classes do not fit one array; write them to .csv, .json or .npz")
        if not self.path.parent.is_dir():
            raise InputError(f"the folder {self.path.parent} does not exist; create it first")
        if any(self.path.resolve() == path.resolve() for path in inputs):
            raise InputError(f"{self.path} is also an input; choose another --output")

    def rehearse(self, plan: Plan) -> None:
        """Tries --top on a row of zeros, so that a model which it does not suit is refused before the job."""
        if self.top and not any(-1 in row_shape(port) for port in plan.outputs):
            kinds = {port.name: str if port.dtype in TEXT_TYPES else port.dtype for port in plan.outputs}
            zeros = {port.name: np.zeros((1, *row_shape(port)), kinds[port.name]) for port in plan.outputs}
            self._shown(Answers(zeros, 1 if is_row_wise(plan) else None))

    def deliver(self, answers: Answers) -> Answers:
        """Returns the results as they were asked for, after writing them if there is a path."""
        answers = self._shown(answers)
        if self.path:
            _write(self.path, answers)
        return answers

    def _shown(self, answers: Answers) -> Answers:
        outputs = answers.outputs if self.select is None else {self.select: answers.outputs[self.select]}
        outputs, labels = storable(outputs), self.labels
        as_matrices = self.top or (self.path and self.path.suffix.lower() in (".npy", ".npz"))
        for name, values in list(outputs.items()):
            if keys := values.dtype.names:
                del outputs[name]
                labels = labels or [key[1:-1] for key in keys]
                columns = {name + key: values[key] for key in keys}
                outputs |= {name: np.stack(list(columns.values()), 1)} if as_matrices else columns
        if self.top:
            if answers.rows is None:
                raise InputError("--top needs a model with one row of output for each row of input")
            (values,) = outputs.values()
            outputs = _top_classes(_blanked(values, answers), self.top, labels, list(answers.failures))
        return replace(answers, outputs={name: _blanked(values, answers) for name, values in outputs.items()})


def _write(path: Path, answers: Answers) -> None:
    """Writes the results, and beside them the list of failed rows, if there are any."""
    if answers.failures:
        rows = [[answers.id_of(row), reason] for row, reason in answers.failures.items()]
        write_atomically(failures_path(path), _as_csv([[answers.id_name, "error"], *rows]))
    write_atomically(path, ENCODERS[path.suffix.lower()](answers))
    if not answers.failures:
        failures_path(path).unlink(missing_ok=True)


def failures_path(output: Path) -> Path:
    return output.with_name(output.name + ".failed.csv")


def table(answers: Answers) -> Iterator[list[Any]]:
    """A header and the rows of a CSV file. A failed row has no values, and its reason in the last column."""
    header = [
        f"{name}[{','.join(map(str, index))}]" if prod(shape) > 1 else name
        for name, values in answers.outputs.items()
        for shape in [values.shape if answers.rows is None else values.shape[1:]]
        for index in np.ndindex(shape)
    ]
    if answers.rows is None:
        yield header
        yield [cell for values in answers.outputs.values() for cell in _plain(values.ravel())]
        return
    yield [answers.id_name, *header, *(["error"] if answers.failures else [])]
    flat = [values.reshape(answers.rows, -1) for values in answers.outputs.values()]
    for row, *parts in zip(range(answers.rows), *map(_plain_rows, flat), strict=True):
        if row in answers.failures:
            yield [answers.id_of(row), *[""] * len(header), answers.failures[row]]
        else:
            yield [answers.id_of(row), *(cell for part in parts for cell in part), *([""] if answers.failures else [])]


def records(answers: Answers) -> Any:
    """One JSON object for each row, or else one object of whole arrays."""
    if answers.rows is None:
        return {name: _plain(values) for name, values in answers.outputs.items()}
    key = _free_name(answers.id_name, answers.outputs)
    return [
        {key: answers.id_of(row)}
        | (
            {"error": answers.failures[row]}
            if row in answers.failures
            else dict(zip(answers.outputs, parts, strict=True))
        )
        for row, *parts in zip(range(answers.rows), *map(_plain_rows, answers.outputs.values()), strict=True)
    ]


def csv_text(rows: Iterable[list[Any]], line_end: str) -> Iterator[str]:
    """Yields CSV in pieces. No text in it can act as a spreadsheet formula."""
    safe = ([f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell for cell in row] for row in rows)
    while chunk := list(islice(safe, 256)):
        text = io.StringIO()
        csv.writer(text, lineterminator=line_end).writerows(chunk)
        yield text.getvalue()


def _is_formula(cell: str) -> bool:
    return bool(_FORMULA.match(cell)) and not _PLAIN_NUMBER.fullmatch(cell)


def _as_csv(rows: Iterable[list[Any]]) -> Chunks:
    return (text.encode(errors="backslashreplace") for text in csv_text(rows, "\r\n"))


def _as_npy(values: np.ndarray) -> memoryview:
    stream = io.BytesIO()
    np.save(stream, values, allow_pickle=False)
    return stream.getbuffer()


def _as_npz(answers: Answers) -> Chunks:
    arrays = dict(answers.outputs)
    if answers.ids:
        arrays[_free_name(answers.id_name, arrays)] = np.array(answers.ids)
    if answers.failures:
        arrays[_free_name("failed_rows", arrays)] = np.array(list(answers.failures))
    # numpy.savez takes names as keywords, and so cannot write an array called "file".
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, values in arrays.items():
            archive.writestr(f"{name}.npy", _as_npy(values))
    return [stream.getbuffer()]


ENCODERS: dict[str, Callable[[Answers], Chunks]] = {
    ".npy": lambda answers: map(_as_npy, answers.outputs.values()),
    ".npz": _as_npz,
    ".csv": lambda answers: _as_csv(table(answers)),
    ".json": lambda answers: [json.dumps(records(answers)).encode(), b"\n"],
}


def _free_name(name: str, taken: Tensors) -> str:
    while name in taken:
        name += "_"
    return name


def _plain(values: np.ndarray) -> Any:
    """Python values, with floats in the fewest digits that give back the same number in their own type."""
    narrow = values.dtype in (np.float16, np.float32)
    return (values.astype(bytes).astype(np.float64) if narrow else values).tolist()


def _plain_rows(values: np.ndarray) -> Iterator[Any]:
    step = max(1, (1 << 16) // max(1, prod(values.shape[1:])))
    for start in range(0, len(values), step):
        yield from _plain(values[start : start + step])


def _blanked(values: np.ndarray, answers: Answers) -> np.ndarray:
    """Gives failed rows a value that is least like an answer."""
    if not answers.failures:
        return values
    values = values.copy()
    values[list(answers.failures)] = {"f": np.nan, "i": -1, "U": ""}.get(values.dtype.kind, 0)
    return values


def _top_classes(values: np.ndarray, count: int, labels: Sequence[str], failed: list[int]) -> Tensors:
    if sum(size > 1 for size in values.shape[1:]) > 1:
        raise InputError(f"--top needs one score for each class, and a row has shape {list(values.shape[1:])}")
    scores = values.reshape(len(values), -1)
    if scores.shape[1] == 1:  # the model has chosen the class itself
        if scores.dtype.kind == "f":
            raise InputError("--top needs a score for each class, and the model gives a single number; leave it out")
        chosen = scores[:, 0].copy()
        if not labels or chosen.dtype.kind == "U":
            return {"class_1": chosen}
        chosen[failed] = 0
        if chosen.min() < 0 or chosen.max() >= len(labels):
            raise InputError(f"the model chose a class beyond its {len(labels)} labels; pass --labels with all of them")
        return {"class_1": np.array(labels)[chosen.astype(np.intp)]}
    if labels and len(labels) != scores.shape[1]:
        raise InputError(
            f"there are {len(labels)} labels for {scores.shape[1]} classes; pass --labels with one for each"
        )
    order = np.argsort(-scores.astype(np.float64), axis=1, kind="stable")
    columns = {}
    for rank, classes in enumerate(order.T[:count], 1):
        columns[f"class_{rank}"] = np.array(labels)[classes] if labels else classes
        columns[f"score_{rank}"] = scores[np.arange(len(scores)), classes]
    return columns
