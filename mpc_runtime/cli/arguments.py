"""Turns the groups of options into the objects that the lower layers take."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from mpc_runtime.cli import terminal
from mpc_runtime.cli.options import Given
from mpc_runtime.data.dataset import Dataset, Tensors
from mpc_runtime.data.description import IMAGE_PRESETS, Description, ImageFormat
from mpc_runtime.data.files import read_names
from mpc_runtime.data.readers import InputFiles
from mpc_runtime.data.tables import TableOptions, row_width
from mpc_runtime.errors import InputError
from mpc_runtime.model.plan import Port

if TYPE_CHECKING:
    from mpc_runtime.model.sharing import Model

CALIBRATION_ROWS = 32
_IMAGE_FIELDS = {
    "image_mean": "mean",
    "image_std": "std",
    "image_resize": "shorter_side",
    "image_size": "size",
    "image_filter": "filter",
    "image_bgr": "bgr",
}


def describe(given: Given, stored: Description | None = None) -> Description:
    """The description stored with a model, with what the user gave in place of its parts."""
    stored = stored or Description()
    columns = stored.columns
    if "columns" in given and "columns_file" in given:
        raise InputError("pass --columns or --columns-file, not both")
    if "columns" in given:
        columns = tuple(name.strip() for line in csv.reader(given["columns"].splitlines()) for name in line)
    elif "columns_file" in given:
        columns = read_names(given["columns_file"])
    if len(set(columns)) < len(columns) or "" in columns:
        raise InputError("each of the model's columns needs a name of its own")
    image = IMAGE_PRESETS[given["image"]] if "image" in given else stored.image
    if changes := {field: given[name] for name, field in _IMAGE_FIELDS.items() if name in given}:
        if image is None and not changes.keys() & {"mean", "std"}:
            raise InputError("say how images are normalised too: pass --image, or --image-mean and --image-std")
        image = replace(image or ImageFormat(), **changes)
    return Description(columns, image, read_names(given["labels"]) if "labels" in given else stored.labels)


def input_files(given: Given, description: Description, knows_model: bool = True) -> InputFiles:
    mark = {"point": ".", "comma": ","}.get(given.get("decimal", ""))
    table = TableOptions(given.get("id_column"), given.get("header"), mark, "by_position" in given, knows_model)
    return InputFiles(given.get("files", ()), description, table)


def client_files(given: Given, description: Given, notes: Mapping[str, Any]) -> InputFiles:
    """The files for somebody else's model, which has these notes."""
    return input_files(given, describe(description, Description.from_notes(notes)), knows_model=False)


def read(files: InputFiles, ports: Sequence[Port]) -> Dataset:
    dataset = files.read(ports)
    for note in dataset.notes:
        terminal.remark(f"Note: {note}.")
    return dataset


def load(path: Path, formats: Given, files: InputFiles) -> "Model":
    """Loads an ONNX file. Samples for calibration are read in the same way as `files`."""
    from mpc_runtime.model.loading import input_ports, load_model
    from mpc_runtime.model.options import Options

    if "calibrate" in formats:
        ports = input_ports(path)
        samples = read(InputFiles(formats["calibrate"], files.description, files.table), ports)
        formats = formats | {"calibrate": list(in_batches(samples, ports, CALIBRATION_ROWS))}
    model = load_model(path, Options(**formats))
    _check_description(files.description, model)
    return model


def in_batches(dataset: Dataset, ports: Sequence[Port], rows: int) -> Iterator[Tensors]:
    """Cuts samples into requests that fit the inputs. Unlike a job, it lets no bad row pass."""
    first = {port.shape[0] if port.shape else None for port in ports}
    size = first.pop()
    if first or size is None or len({tensor.shape[0] for tensor in dataset.tensors.values()}) > 1:
        yield dataset.whole()
        return
    step = size if isinstance(size, int) else rows
    for start in range(0, len(dataset), step):
        _, tensors, failures = dataset.take(range(start, min(start + step, len(dataset))))
        if failures:
            raise InputError(f"a sample cannot be read: {failures[min(failures)]}")
        yield tensors


def _check_description(description: Description, model: "Model") -> None:
    """Finds the owner's mistakes now, so that no client meets them."""
    ports = model.plan.inputs
    widths = [row_width(port) for port in ports]
    if description.columns and None not in widths and sum(filter(None, widths)) != len(description.columns):
        raise InputError(
            f"{len(description.columns)} columns are named, and the model takes {sum(filter(None, widths))}; name each "
            "of them and no ID, with commas in --columns, or one on each line of --columns-file"
        )
    if description.image and len(ports) == 1:
        from mpc_runtime.data.images import Images

        Images([], ports[0], description.image)
    classes = [row_width(port) for port in model.plan.outputs]
    if description.labels and not {None, 1, len(description.labels)} & set(classes):
        raise InputError(f"there are {len(description.labels)} labels, and the model scores {classes[0]} classes")
