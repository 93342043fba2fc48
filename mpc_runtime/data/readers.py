"""Finds the reader for each of a user's files, and joins what they read into a model's inputs."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mpc_runtime.data.array_files import read_json, read_numpy
from mpc_runtime.data.csv_files import read_csv
from mpc_runtime.data.dataset import Dataset, Rows
from mpc_runtime.data.description import Description
from mpc_runtime.data.files import MAX_ROWS, stamp
from mpc_runtime.data.tables import TableOptions, listed
from mpc_runtime.errors import InputError, ShapeError
from mpc_runtime.model.plan import Port

READERS = {
    ".npy": read_numpy,
    ".npz": read_numpy,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".txt": read_csv,
    ".json": read_json,
    ".jsonl": read_json,
}
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


@dataclass(frozen=True)
class InputFiles:
    """Files as a user names them, `FILE` or `NAME=FILE`, and how to read them."""

    arguments: Sequence[str]
    description: Description = field(default_factory=Description)
    table: TableOptions = field(default_factory=TableOptions)

    def read(self, ports: Sequence[Port]) -> Dataset:
        files = self._assign(ports)
        # The stored columns are those of one table that feeds every input.
        columns = self.description.columns if len(files) == 1 else ()
        dataset = _join([self._read(path, fed, columns) for path, fed in files])
        for port in ports:
            _check_shape(port, dataset.tensors[port.name])
        if dataset.ids is not None and len(dataset.ids) != len(dataset):
            raise InputError(f"there are {len(dataset.ids)} IDs for {len(dataset)} rows")
        return dataset

    def paths(self, ports: Sequence[Port]) -> list[Path]:
        return [path for path, _ in self._assign(ports)]

    def fingerprint(self, ports: Sequence[Port]) -> str:
        """Changes when a file, or the way to read it, does."""
        digest = hashlib.sha256(repr((self.description.columns, self.description.image, self.table)).encode())
        for path, fed in self._assign(ports):
            for file in _files_under(path) if path.is_dir() else [path]:
                digest.update(ascii(([port.name for port in fed], stamp(file))).encode())
        return digest.hexdigest()

    def _assign(self, ports: Sequence[Port]) -> list[tuple[Path, list[Port]]]:
        """Pairs each file with the inputs that it feeds. One file with no name feeds all that are left."""
        by_name = {port.name: port for port in ports}
        left = dict(by_name)
        files, unnamed = [], []
        for argument in self.arguments:
            name, equals, file = argument.partition("=")
            if equals and name in by_name:
                if name not in left:
                    raise InputError(f"input {name!r} is given twice")
                files.append((Path(file), [left.pop(name)]))
            elif equals and not Path(argument).exists():
                raise InputError(f"the model has no input {name!r}; its inputs are {listed(list(by_name))}")
            else:
                unnamed.append(Path(argument))
        if len(unnamed) > bool(left):
            raise InputError(
                f"give one file or folder for each input, as NAME=FILE; the inputs are {listed(list(by_name))}"
            )
        if left and not unnamed:
            raise InputError(f"there is no file for input {listed(list(left))}; add --input NAME=FILE")
        return files + [(path, list(left.values())) for path in unnamed]

    def _read(self, path: Path, ports: list[Port], columns: Sequence[str]) -> Dataset:
        suffix = path.suffix.lower()
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if path.is_dir() or suffix in IMAGE_SUFFIXES:
            from mpc_runtime.data.images import Images

            if len(ports) > 1:
                raise InputError(f"say which input takes the images, as in --input {ports[0].name}={path}")
            files = _files_under(path) if path.is_dir() else [path]
            if not any(file.suffix.lower() in IMAGE_SUFFIXES for file in files):
                raise InputError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)})")
            names = [file.relative_to(path).as_posix() if path.is_dir() else file.name for file in files]
            return Dataset({ports[0].name: Images(files, ports[0], self.description.image)}, names, "file")
        if suffix not in READERS:
            raise InputError(f"cannot tell what {path} holds; save it as {', '.join(READERS)} or an image")
        return READERS[suffix](path, ports, columns, self.table)


def _files_under(folder: Path) -> list[Path]:
    """Every visible file, so that one which is no image is listed as failed instead of being passed over."""
    files = []
    for file in folder.rglob("*"):
        hidden = any(part.startswith(".") or part.lower() in _SYSTEM_FILES for part in file.relative_to(folder).parts)
        if not hidden and (file.is_symlink() or not file.is_dir()):  # a link to a folder is not followed
            files.append(file)
        if len(files) > MAX_ROWS:
            raise InputError(f"{folder} holds more than {MAX_ROWS:,} files; split it")
    return sorted(files)


def _join(parts: Sequence[Dataset]) -> Dataset:
    with_ids = [part for part in parts if part.ids is not None]
    named = with_ids[0] if with_ids else parts[0]
    if any(part.ids != named.ids for part in with_ids if part.id_name == named.id_name != "file"):
        raise InputError("the input files list different IDs; give them the same rows in the same order")
    tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
    failures = {row: reason for part in parts for row, reason in part.failures.items()}
    return Dataset(tensors, named.ids, named.id_name, failures, [note for part in parts for note in part.notes])


def _check_shape(port: Port, tensor: Rows) -> None:
    """Checks all axes but the first, which a job may cut into batches."""
    sizes = zip(port.shape[1:], tensor.shape[1:], strict=False)
    fits = len(port.shape) == len(tensor.shape) and all(isinstance(want, str) or want == got for want, got in sizes)
    if not (fits or port.any_rank):
        raise ShapeError(
            f"input {port.name!r} must have shape {list(port.shape)}, and its file has {list(tensor.shape)}"
        )
    if 0 in tensor.shape:
        raise InputError(f"the file for input {port.name!r} holds no values")
