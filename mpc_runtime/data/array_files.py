"""Inputs from .npy, .npz and JSON files."""

import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from mpc_runtime.data.cells import TEXT_TYPES, Table
from mpc_runtime.data.dataset import Dataset
from mpc_runtime.data.files import MAX_ARRAY_BYTES, MAX_JSON_BYTES, check_size, open_text, reading
from mpc_runtime.data.tables import TableOptions, listed, read_table
from mpc_runtime.errors import InputError
from mpc_runtime.model.plan import Port

# What NumPy and zipfile raise on a damaged, pickled or encrypted file.
_DAMAGE = (ValueError, EOFError, MemoryError, OverflowError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)
_AS_RECORDS = "save a table as a list of records, as pandas does with to_json(orient='records')"


def read_numpy(path: Path, ports: Sequence[Port], columns: Sequence[str], options: TableOptions) -> Dataset:
    with reading(path, MAX_ARRAY_BYTES):
        try:
            loaded = np.load(path, mmap_mode="r", allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return _unnamed(path, loaded, ports)
            with loaded:
                check_size(path, sum(member.file_size for member in loaded.zip.infolist()), MAX_ARRAY_BYTES)
                if len(loaded) == 1 == len(ports):
                    return _unnamed(path, np.asarray(loaded[loaded.files[0]]), ports)
                return _named(path, loaded, ports, options)
        except _DAMAGE:
            raise InputError(
                f"{path} is damaged, is no NumPy file, or holds Python objects; save plain arrays with numpy.save"
            ) from None


def read_json(path: Path, ports: Sequence[Port], columns: Sequence[str], options: TableOptions) -> Dataset:
    """Reads a nested list, an object of them by input name, or records with named columns."""
    value = _parse(path)
    if isinstance(value, dict):
        if any(isinstance(item, list) for item in value.values()) or any(not port.shape for port in ports):
            return _named(path, value, ports, options)
        if value and all(isinstance(item, dict) for item in value.values()):
            raise InputError(f"{path} holds an object of objects; {_AS_RECORDS}")
        value = [value]
    if isinstance(value, list) and value and isinstance(value[0], dict):
        table = _records(path, value)
        if any(isinstance(cell, float) for record in value for cell in record.values()):
            options = replace(options, decimal_mark=".")  # JSON's own numbers leave no choice
        return read_table(table, ports, columns, options)
    return _unnamed(path, value, ports)


def _parse(path: Path) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            raise InputError(f"{path} has an object that gives one key twice; remove one of them")
        return members

    with open_text(path, MAX_JSON_BYTES) as text:
        documents = [text.read()] if path.suffix.lower() == ".json" else list(text)
    decoder = json.JSONDecoder(object_pairs_hook=unique)
    values = []
    for lines_above, document in enumerate(documents):
        try:
            if document.strip():
                values.append(decoder.decode(document))
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {lines_above + error.lineno}: not valid JSON ({error.msg})") from None
        except (RecursionError, ValueError):
            raise InputError(f"{path} is nested too deeply, or has a number of thousands of digits") from None
    return values[0] if values and path.suffix.lower() == ".json" else values


def _records(path: Path, records: list[Any]) -> Table:
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict) or not record:
            raise InputError(f"{path}, record {number}: each record must be an object of named values")
    names = list(dict.fromkeys(name for record in records for name in record))
    if len(names) * len(records) > MAX_JSON_BYTES:
        raise InputError(f"the records of {path} have {len(names):,} different keys; give them all the same keys")
    cells = (["" if (value := record.get(name)) is None else str(value) for name in names] for record in records)
    return Table(path, names, len(names), enumerate(cells, 1), unit="record")


def _unnamed(path: Path, value: Any, ports: Sequence[Port]) -> Dataset:
    if len(ports) > 1:
        names = listed([port.name for port in ports])
        raise InputError(f"{path} holds one array, and the model has the inputs {names}; use --input NAME=FILE")
    return Dataset({ports[0].name: _array(path, value, ports[0])})


def _named(path: Path, values: Mapping[str, Any], ports: Sequence[Port], options: TableOptions) -> Dataset:
    wanted = [port.name for port in ports] + ([options.id_column] if options.id_column else [])
    if missing := [name for name in wanted if name not in values]:
        advice = f". Rename it, or {_AS_RECORDS}" if isinstance(values, dict) else ""
        raise InputError(f"{path} has no array {listed(missing)}; it holds {listed(list(values)) or 'none'}{advice}")
    tensors = {port.name: _array(path, values[port.name], port) for port in ports}
    if not options.id_column:
        return Dataset(tensors)
    ids = values[options.id_column]
    if not isinstance(ids, list) and np.ndim(ids) != 1:
        raise InputError(f"{path}: {options.id_column!r} must be a list with one ID for each row")
    return Dataset(tensors, [str(item) for item in ids], options.id_column)


def _array(path: Path, value: Any, port: Port) -> np.ndarray:
    """Makes an array of a file's value, and gives a single example its batch axis."""
    if not isinstance(value, np.ndarray):
        try:
            value = np.array(value, dtype=object)  # not as text: one long string would widen every element
            if port.dtype not in TEXT_TYPES:
                whole = set(map(type, value.ravel())) <= {int, bool}
                value = value.astype(np.int64 if whole and "int" in port.dtype else np.float64)
        except (ValueError, TypeError, OverflowError):
            raise InputError(
                f"{path}: input {port.name!r} must be numbers, in nested lists whose rows have equal lengths"
            ) from None
    return value[None] if value.ndim == len(port.shape) - 1 else value
