"""From a table of text cells to a model's inputs: matches columns, and converts cells."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from math import isnan, prod
from pathlib import Path

import numpy as np

from mpc_runtime.data.dataset import Dataset
from mpc_runtime.data.description import row_shape
from mpc_runtime.data.files import MAX_ROWS
from mpc_runtime.data.numbers import evident_marks, parse_number, possible_marks
from mpc_runtime.errors import InputError
from mpc_runtime.model.plan import Port

CHUNK_CELLS = 1 << 12
HEAD_ROWS = 1000  # these show which mark is the decimal one
TEXT_TYPES = ("string", "str", "object")

Row = tuple[int, list[str]]  # where it stands in its file, and its cells


@dataclass(frozen=True)
class TableOptions:
    """What a table cannot say about itself. None means: as the file shows beyond doubt."""

    id_column: str | None = None
    header: bool | None = None
    decimal_mark: str | None = None


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str] | None
    width: int
    rows: Iterator[Row]
    unit: str = "line"
    point_may_group: bool = False  # semicolons suggest a locale in which 1.234 is a thousand and more


def plain_name(name: str) -> str:
    """A column's name without the differences of case and spacing that retyping brings."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name)).casefold()


def wanted_columns(ports: Sequence[Port], columns: Sequence[str]) -> Sequence[str]:
    """The names to look for: the model's stored columns, or else one column for each of several inputs."""
    return columns or ([port.name for port in ports] if len(ports) > 1 else [])


def row_width(port: Port) -> int | None:
    shape = row_shape(port)
    return None if -1 in shape else prod(shape)


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(repr(name[:60]) for name in names[:most]) + (
        f" and {len(names) - most} more" if names[most:] else ""
    )


def read_table(table: Table, ports: Sequence[Port], columns: Sequence[str], options: TableOptions) -> Dataset:
    """Converts a table chunk by chunk. A bad cell fails its row; a doubt about the whole file is an InputError."""
    id_index = _find(table, [options.id_column])[0] if options.id_column is not None else None
    indices = _assign(table, ports, _select(table, wanted_columns(ports, columns), id_index))
    chunk_rows = max(1, CHUNK_CELLS // table.width)
    head = list(islice(table.rows, max(2, min(HEAD_ROWS, 16 * chunk_rows))))
    if not head:
        raise InputError(f"{table.path} has no rows of data")
    numeric = [index for port in ports if port.dtype not in TEXT_TYPES for index in indices[port.name]]
    converter = _Converter(table, options.decimal_mark or _decimal_mark(table, head, numeric))
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    ids: list[str] = []
    rows = chain(head, table.rows)
    while chunk := list(islice(rows, chunk_rows)):
        converter.start(chunk)
        for port in ports:
            parts[port.name].append(converter.convert(indices[port.name], port.dtype))
        if id_index is not None:
            ids += [cells[id_index].strip() for _, cells in chunk]
    tensors = {port.name: _shaped(table, np.concatenate(parts.pop(port.name)), port) for port in ports}
    return Dataset(tensors, ids or None, options.id_column or "row", converter.failures)


def _find(table: Table, wanted: Sequence[str]) -> list[int]:
    if table.names is None:
        raise InputError(f"{table.path} has no header line; add one that names the columns {listed(wanted)}")
    exact, loose = defaultdict(list), defaultdict(list)
    for index, name in enumerate(table.names):
        exact[name].append(index)
        loose[plain_name(name)].append(index)
    found = [exact.get(name) or loose[plain_name(name)] for name in wanted]
    if missing := [name for name, indices in zip(wanted, found, strict=True) if not indices]:
        raise InputError(f"{table.path} has no column {listed(missing)}; its columns are {listed(table.names)}")
    if repeated := [name for name, indices in zip(wanted, found, strict=True) if len(indices) > 1]:
        raise InputError(f"{table.path} has more than one column {listed(repeated)}; remove or rename the others")
    if len({indices[0] for indices in found}) < len(set(wanted)):
        raise InputError(f"{table.path} must spell the columns {listed(wanted)} exactly, since some are alike")
    return [indices[0] for indices in found]


def _select(table: Table, wanted: Sequence[str], id_index: int | None) -> list[int]:
    if wanted:
        return _find(table, wanted)
    indices = [index for index in range(table.width) if index != id_index]
    if table.names is not None and not all(table.names[index] for index in indices):
        raise InputError(f"{table.path} has a column with no name; name it, or if it holds IDs, pass --id-column ''")
    return indices


def _assign(table: Table, ports: Sequence[Port], indices: list[int]) -> dict[str, list[int]]:
    """Deals the columns out to the inputs, in order."""
    widths = [row_width(port) or (len(indices) if len(ports) == 1 else 1) for port in ports]
    if sum(widths) != len(indices) or not indices:
        advice = (
            "give each input its own file with --input NAME=FILE"
            if len(ports) > 1
            else "separate them by commas, semicolons or tabs, and name a column of IDs with --id-column"
        )
        raise InputError(
            f"{table.path} gives {len(indices)} value(s) a row, and the model takes {sum(widths)}; {advice}"
        )
    remaining = iter(indices)
    return {port.name: list(islice(remaining, width)) for port, width in zip(ports, widths, strict=True)}


def _decimal_mark(table: Table, head: Sequence[Row], numeric: Sequence[int]) -> str | None:
    marks = evident_marks(cells[index] for _, cells in head for index in numeric if index < len(cells))
    if len(marks) > 1:
        raise InputError(f"{table.path} has both decimal points and decimal commas; use one, or pass --decimal")
    return marks.pop() if marks else None


def _shaped(table: Table, values: np.ndarray, port: Port) -> np.ndarray:
    try:
        return values.reshape(len(values), *row_shape(port))
    except ValueError:
        raise InputError(
            f"the rows of {table.path} do not fit input {port.name!r}, of shape {list(port.shape)}; use a .npy file"
        ) from None


class _Converter:
    """Turns cells into arrays, and notes the rows that cannot be read. Its messages never quote a cell."""

    def __init__(self, table: Table, mark: str | None) -> None:
        self.failures: dict[int, str] = {}
        self._table = table
        self._mark = mark
        self._doubtful = "" if mark else ".," if table.point_may_group else ","
        self._chunk: list[Row] = []
        self._first = 0

    def start(self, chunk: list[Row]) -> None:
        """Moves on to the next chunk, and makes its rows as wide as the table."""
        self._first += len(self._chunk)
        self._chunk = chunk
        if self._first + len(chunk) > MAX_ROWS:
            raise InputError(f"{self._table.path} has more than {MAX_ROWS:,} rows; split it")
        width = self._table.width
        for row, (place, cells) in enumerate(chunk, self._first):
            if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
                self.failures[row] = f"{self._table.unit} {place} has {len(cells)} cell(s), not {width}"
                cells += [""] * (width - len(cells))

    def convert(self, indices: list[int], dtype: str) -> np.ndarray:
        cells = [cells[index] for _, cells in self._chunk for index in indices]
        width = len(indices)
        if dtype in TEXT_TYPES:
            return np.array([cell.strip() for cell in cells], dtype=object).reshape(-1, width)
        kind = np.int64 if "int" in dtype else np.float64
        converted = np.zeros((len(self._chunk), width), kind)
        if not self._convert_plain(cells, converted.reshape(-1)):
            for row, values in enumerate(converted):
                if not self._convert_plain(cells[row * width : (row + 1) * width], values):
                    values[:] = [self._convert_cell(row, index, kind) for index in indices]
        return converted

    def _convert_plain(self, cells: list[str], values: np.ndarray) -> bool:
        """Converts many cells at once, if all are plain numbers."""
        text = "".join(cells)
        if "_" in text or ("." in text and (self._mark == "," or "." in self._doubtful)):
            return False
        try:
            values[:] = [cell.replace(",", ".") for cell in cells] if self._mark == "," else cells
        except (ValueError, OverflowError):
            return False
        return True

    def _convert_cell(self, row: int, index: int, kind: type) -> float:
        place, cells = self._chunk[row]
        cell = cells[index]
        if any(mark in cell for mark in self._doubtful) and possible_marks(cell) - {"."}:
            raise InputError(
                f"{self._table.path}, {self._where(place, index)}: it is not clear whether the point or the comma "
                "marks decimals; pass --decimal point or --decimal comma"
            )
        value = parse_number(cell, self._mark or ".")
        if value is None:
            problem = "is not a number"
        elif kind is np.float64:
            return float(value)
        elif isnan(value):
            problem = "is missing"
        elif -(2**63) <= value < 2**63 and value == int(value):
            return int(value)
        else:
            problem = "is not a whole number of 64 bits"
        self.failures.setdefault(self._first + row, f"{self._where(place, index)} {problem}")
        return 0

    def _where(self, place: int, index: int) -> str:
        column = repr(self._table.names[index][:60]) if self._table.names else index + 1
        return f"{self._table.unit} {place}, column {column}"
