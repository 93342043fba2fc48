"""Printing. Results go to standard output; progress and remarks go to standard error."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any

import click

JSON_KEY = "mpc_runtime.json"
STAGES = {
    "loading": "Loading the model",
    "reading": "Reading the inputs",
    "starting": "Starting the parties (the first start compiles kernels)",
    "sharing": "Splitting the weights into shares",
    "uploading": "Sending shares to the parties",
    "computing": "Computing on shares",
    "dealing": "Dealing",
    "simulating": "Simulating in fixed point",
    "rehearsing": "Rehearsing the request",
    "rows": "Rows",
}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

Progress = Callable[[str, int, int], None]


def wants_json() -> bool:
    return click.get_current_context().meta.get(JSON_KEY, False)


def printable(text: str) -> str:
    """Spells out the characters with which a name in a file could steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def print_json(data: Any) -> None:
    def plain(value: Any) -> Any:
        import msgspec

        return str(value) if isinstance(value, PurePath) else msgspec.to_builtins(value)

    click.echo(json.dumps(data, default=plain))


def report(data: Any, *lines: str) -> None:
    """Prints a command's result: `data` under --json, and otherwise the lines."""
    if wants_json():
        print_json(data)
    else:
        click.echo(printable("\n".join(lines)))


def remark(text: str) -> None:
    click.echo(printable(text), err=True)


def aligned(rows: Iterable[Sequence[object]]) -> str:
    cells = [["-" if cell is None else printable(str(cell)).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count:.0f} B"


def duration(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yields a callback that keeps a bar for each unfinished stage, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda stage, done, total: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[count]}"),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        tasks = {stage: bars.add_task(title, total=None, visible=False, count="") for stage, title in STAGES.items()}

        def show(stage: str, done: int, total: int) -> None:
            if stage in tasks:
                count = f"{done:,} of {total:,}" if stage == "rows" and total > 1 else ""
                appears = not bars.tasks[tasks[stage]].visible and done < total
                bars.update(
                    tasks[stage], completed=done, total=total if total > 1 else None, visible=done < total, count=count
                )
                if appears:  # a short stage could pass between two redraws
                    bars.refresh()

        yield show


@contextmanager
def stage(progress: Progress, name: str) -> Iterator[None]:
    """Shows a step whose length is unknown."""
    progress(name, 0, 1)
    yield
    progress(name, 1, 1)
