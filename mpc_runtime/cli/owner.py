"""A model owner's commands: `deploy`, and `share-model` for bundles as files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import mpc_runtime as mpc
from mpc_runtime.cli import options, terminal
from mpc_runtime.cli.base import command
from mpc_runtime.cli.options import Given

if TYPE_CHECKING:
    from mpc_runtime.model.sharing import Model

_name = click.option("--name", help="The name that clients ask for. [default: from the file's name]")


@command(
    example="mpc-runtime deploy cluster/owner risk.onnx --columns age,weight,pressure\n"
    "mpc-runtime deploy cluster/owner resnet50.onnx --image imagenet --labels classes.txt\n"
    "mpc-runtime deploy cluster/owner bundles/"
)
@options.role_folder
@click.argument("model", type=options.FILE_OR_FOLDER)
@_name
@options.formats
@options.samples
@options.description
def deploy(folder: Path, model: Path, name: str | None, formats: Given, inputs: Given, description: Given) -> None:
    """Split a model into shares, and upload them to the parties.

    DIR is an owner's folder. MODEL is an ONNX file, or a folder that `share-model` wrote. A model of the same name is
    replaced. Column names, labels and image options are stored with the model, and all parties and clients see them.
    """
    if model.is_dir() and (name or formats or inputs or description):
        raise click.UsageError("bundles are already made; give the model's options to `share-model`")
    with terminal.progress_bars() as progress, mpc.connect(folder) as owner:
        if model.is_dir():
            deployed = owner.deploy_bundles(model, progress)
        else:
            loaded, name, notes = _prepare(model, name, formats, inputs, description, progress)
            deployed = owner.deploy(loaded, name, notes=notes, progress=progress)
    terminal.report(deployed.info, f"Deployed {deployed.name}, version {deployed.version}.")


@command("share-model", example="mpc-runtime share-model cluster/owner risk.onnx --output bundles/")
@options.role_folder
@click.argument("model", type=options.FILE)
@click.option("--output", "-o", type=options.NEW_FOLDER, required=True, help="A folder for the bundles.")
@_name
@options.formats
@options.samples
@options.description
def share_model(
    folder: Path, model: Path, output: Path, name: str | None, formats: Given, inputs: Given, description: Given
) -> None:
    """Write a model's bundles, each encrypted to its party.

    DIR is an owner's folder. This needs no network. Upload the bundles with `deploy`, or hand one to its operator for
    `models install`. The model.card beside them is public, and lets a client use `share-input` offline.
    """
    with terminal.progress_bars() as progress:
        loaded, name, notes = _prepare(model, name, formats, inputs, description, progress)
        paths = mpc.share_model(folder, loaded, output, name, notes=notes, progress=progress)
    terminal.report({"files": paths}, *(f"Wrote {path}" for path in paths))


def _prepare(
    path: Path, name: str | None, formats: Given, inputs: Given, description: Given, progress: terminal.Progress
) -> tuple["Model", str, dict[str, Any]]:
    from mpc_runtime.cli import arguments
    from mpc_runtime.ring.process import reuse_freed_memory
    from mpc_runtime.service.names import safe_name

    reuse_freed_memory()  # the weights pass through several copies
    files = arguments.input_files(inputs, arguments.describe(description))
    with terminal.stage(progress, "loading"):
        loaded = arguments.load(path, formats, files)
    return loaded, safe_name(path.stem) if name is None else name, files.description.to_notes()
