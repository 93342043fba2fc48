"""A table of text cells, and their conversion to arrays."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from math import isnan
from operator import itemgetter
from pathlib import Path

import msgspec
import numpy as np

from mpc_runtime.data.files import MAX_ROWS
from mpc_runtime.data.numbers import MISSING, parse_number, possible_marks
from mpc_runtime.errors import InputError

TEXT_TYPES = ("string", "str", "object")
_AS_NAN = {spelled: "nan" for word in MISSING for spelled in (word, word.upper(), word.title())}

Row = tuple[int, list[str]]  # where it stands in its file, and its cells


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str] | None
    width: int
    rows: Iterator[Row]
    unit: str = "line"
    point_may_group: bool = False  # semicolons suggest a locale in which 1.234 is a thousand and more


class Converter:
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
        width = len(indices)
        picked = map(itemgetter(*indices), map(itemgetter(1), self._chunk))
        cells = list(chain.from_iterable(picked) if width > 1 else picked)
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
        text = "\n".join(cells)
        if "_" in text or ("." in text and (self._mark == "," or "." in self._doubtful)):
            return False
        if self._mark == ",":
            cells = text.replace(",", ".").split("\n")
        if len(cells) != len(values):
            return False
        with suppress(ValueError, OverflowError):
            values[:] = _floats(cells) if values.dtype == np.float64 else cells
            return True
        return False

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


def _floats(cells: list[str]) -> np.ndarray:
    """msgspec reads numbers as JSON spells them, several times as fast as `float` reads any."""
    try:
        numbers = msgspec.convert(cells, list[float], strict=False)
    except msgspec.ValidationError:
        numbers = list(map(float, map(_AS_NAN.get, cells, cells)))
    return np.fromiter(numbers, np.float64, len(cells))
