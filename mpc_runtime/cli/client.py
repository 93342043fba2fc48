"""A client's commands: `infer`, and the same in steps with shares as files."""

from pathlib import Path

import click

import mpc_runtime as mpc
from mpc_runtime.cli import options, terminal
from mpc_runtime.cli.base import command
from mpc_runtime.cli.options import Given
from mpc_runtime.errors import InputError, RangeError, StaleModelError

_share_folder = click.option("--output", "-o", type=options.NEW_FOLDER, required=True, help="A folder for the shares.")
_wait = click.option("--timeout", type=options.seconds, metavar="SECONDS", help="Stop waiting after this long.")


@command(
    example="mpc-runtime infer cluster/client risk --input patients.csv --id-column id --output scores.csv\n"
    "mpc-runtime infer cluster/client resnet50 --input photos/ --top 3"
)
@options.role_folder
@click.argument("name")
@options.inputs(required=True)
@options.results
@options.pinned_version
@options.batches
@options.description
def infer(
    folder: Path, name: str, version: str | None, inputs: Given, results: Given, batches: Given, description: Given
) -> None:
    """Run a deployed model on your files.

    DIR is a client's folder. Tables and folders run in batches, and a bad row fails alone. If a job with --output is
    interrupted, the same command resumes it.
    """
    from mpc_runtime.cli import arguments, scoring

    with terminal.progress_bars() as progress, mpc.connect(folder) as client:
        # Pinned, so that a deploy in mid-job cannot mix two models' answers in one file.
        model = client.model(name, version or client.model(name).version)
        files = arguments.client_files(inputs, description, model.notes)
        job = scoring.Scoring(model.plan, files, results, batches, progress)
        outcome = job.run(model, model.version)
    scoring.show(outcome, job.presentation)


@command("share-input", example="mpc-runtime share-input cluster/client risk --input patients.csv --output request/")
@options.role_folder
@click.argument("model")
@options.inputs(required=True)
@_share_folder
@click.option("--ids", type=options.NEW_FILE, help="Keep the rows' IDs in this file, for `reconstruct --ids`.")
@options.pinned_version
@options.description
def share_input(
    folder: Path, model: str, output: Path, ids: Path | None, version: str | None, inputs: Given, description: Given
) -> None:
    """Split inputs into share files, each encrypted to its party.

    DIR is a client's folder. MODEL is a deployed model's name, or the path of its model.card, which needs no network.
    All rows go into one request.
    """
    from mpc_runtime.cli import arguments
    from mpc_runtime.data.ids import write_ids

    with mpc.connect(folder) as client:
        remote = None if model.endswith(".card") else client.model(model, version)
        card = remote or mpc.read_card(model)
        if not card.info.version.startswith(version or ""):
            raise StaleModelError(
                f"{model} describes version {card.info.version}, not {version}; ask its owner for that card"
            )
        files = arguments.client_files(inputs, description, card.info.notes)
        dataset = arguments.read(files, card.plan.inputs)
        if ids and dataset.ids is None:
            raise InputError("these inputs have no IDs to keep; pass --id-column, or leave --ids out")
        tensors = dataset.whole()
        paths = remote.share_input(tensors, output) if remote else mpc.share_input(folder, model, tensors, output)
    request = mpc.inspect_file(paths[0]).details["request_id"]
    if ids:
        write_ids(ids, request, dataset)
    terminal.report(
        {"model": card.info.name, "version": card.info.version, "request_id": request, "files": paths},
        *(f"Wrote {path}" for path in paths),
    )


@command(example="mpc-runtime submit cluster/client request/ --output answer/")
@options.role_folder
@click.argument("shares", nargs=-1, required=True, type=options.FILE_OR_FOLDER)
@click.option("--output", "-o", type=options.NEW_FOLDER, help="Wait, and write the output shares to this folder.")
@_wait
def submit(folder: Path, shares: tuple[Path, ...], output: Path | None, timeout: float | None) -> None:
    """Send input shares to the parties, and fetch the output shares.

    DIR is a client's folder, and SHARES the files of `share-input` or their folder. Without --output, this prints the
    request's ID at once, for `fetch`.
    """
    with mpc.connect(folder) as client:
        request = client.submit(_files_or_folder(shares))
        if output is None:
            terminal.report({"request_id": request}, request)
            return
        if not terminal.wants_json():
            terminal.remark(f"Submitted request {request}.")
        _collect(client, request, output, timeout)


@command(example="mpc-runtime fetch cluster/client 5f0c2a9e41d7b8365f0c2a9e41d7b836 --output answer/")
@options.role_folder
@click.argument("request_id")
@_share_folder
@_wait
def fetch(folder: Path, request_id: str, output: Path, timeout: float | None) -> None:
    """Fetch the output shares of a submitted request.

    DIR is the folder of the client that submitted it. Outputs that nobody fetches expire.
    """
    with mpc.connect(folder) as client:
        _collect(client, request_id, output, timeout)


@command(example="mpc-runtime reconstruct answer/ --output scores.csv")
@click.argument("shares", nargs=-1, required=True, type=options.FILE_OR_FOLDER)
@options.results
@click.option("--ids", type=options.FILE, help="The rows' IDs, as `share-input --ids` kept them.")
@options.labels
def reconstruct(shares: tuple[Path, ...], ids: Path | None, results: Given, description: Given) -> None:
    """Combine output shares into the answer.

    SHARES is the files that `submit` or `fetch` wrote, or their folder. This needs no network and no key.
    """
    from mpc_runtime.cli import arguments, scoring
    from mpc_runtime.data.dataset import Answers
    from mpc_runtime.data.description import Description
    from mpc_runtime.data.ids import read_ids
    from mpc_runtime.data.jobs import OVERFLOW
    from mpc_runtime.data.writers import Presentation
    from mpc_runtime.service.formats.headers import OutputShare
    from mpc_runtime.service.formats.shares import matching_shares

    _, header = matching_shares(_files_or_folder(shares), OutputShare)[0]
    card, request = header.card, header.request_id
    try:
        outputs, failed = mpc.reconstruct(_files_or_folder(shares)).outputs, []
    except RangeError as error:
        if not error.rows or any(values.shape[:1] <= (len(error.rows),) for values in error.outputs.values()):
            raise  # no row has an answer
        outputs, failed = error.outputs, error.rows
    facts = {"model": card.name, "version": card.version, "request_id": request}
    summary = f"Combined request {request} to {card.name} (version {card.version[:8]})."
    lengths = {len(values) if values.ndim else None for values in outputs.values()}
    rows = lengths.pop() if len(lengths) == 1 else None
    id_name, names = read_ids(ids, request, rows) if ids else ("row", None)
    presentation = Presentation(
        **results, labels=arguments.describe(description, Description.from_notes(card.notes)).labels
    )
    presentation.check(list(outputs), [ids] if ids else [])
    answers = presentation.deliver(Answers(outputs, rows, names, id_name, dict.fromkeys(failed, OVERFLOW)))
    scoring.show(scoring.Outcome(answers, facts, summary), presentation)


def _files_or_folder(paths: tuple[Path, ...]) -> Path | list[Path]:
    return paths[0] if len(paths) == 1 and paths[0].is_dir() else list(paths)


def _collect(client: "mpc.Client", request: str, output: Path, timeout: float | None) -> None:
    with terminal.progress_bars() as progress, terminal.stage(progress, "computing"):
        paths = client.fetch(request, output, timeout)
    terminal.report({"request_id": request, "files": paths}, *(f"Wrote {path}" for path in paths))
