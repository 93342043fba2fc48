"""From a table of text cells to a model's inputs: matches the columns, and finds the rows that are no examples."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from math import prod

import numpy as np

from mpc_runtime.data import totals
from mpc_runtime.data.cells import TEXT_TYPES, Converter, Row, Table
from mpc_runtime.data.dataset import Dataset
from mpc_runtime.data.description import row_shape
from mpc_runtime.data.numbers import evident_marks
from mpc_runtime.errors import InputError
from mpc_runtime.model.plan import Port

CHUNK_CELLS = 1 << 12
HEAD_ROWS = 1000  # these show which mark is the decimal one
TOTALS = "is a row of totals; remove it, or if it is an example, give it another ID or place"


@dataclass(frozen=True)
class TableOptions:
    """What a table cannot say about itself. None means: as the file shows beyond doubt."""

    id_column: str | None = None
    header: bool | None = None
    decimal_mark: str | None = None
    by_position: bool = False  # the columns stand in the model's order, whatever they are called
    knows_model: bool = True  # the user holds the model's file, and is not just its client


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
    wanted = wanted_columns(ports, columns)
    indices = _assign(table, ports, _select(table, wanted, id_index))
    notes = [] if wanted else _unchecked_order(table, indices[ports[0].name], options)
    chunk_rows = max(1, CHUNK_CELLS // table.width)
    head = list(islice(table.rows, max(2, min(HEAD_ROWS, 16 * chunk_rows))))
    if not head:
        raise InputError(f"{table.path} has no rows of data")
    numeric = [index for port in ports if port.dtype not in TEXT_TYPES for index in indices[port.name]]
    converter = Converter(table, options.decimal_mark or _decimal_mark(table, head, numeric))
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    ids: list[str] = []
    places = array("q")
    rows = chain(head, table.rows)
    while chunk := list(islice(rows, chunk_rows)):
        converter.start(chunk)
        for port in ports:
            parts[port.name].append(converter.convert(indices[port.name], port.dtype))
        if id_index is not None:
            ids += [cells[id_index].strip() for _, cells in chunk]
        places.extend(place for place, _ in chunk)
        first_cell = chunk[-1][1][0]
    flat = {port.name: np.concatenate(parts.pop(port.name)) for port in ports}
    summaries = [row for row, name in enumerate(ids) if totals.is_label(name)]
    feeds_model = any(0 in fed for fed in indices.values())
    numbers = [values for values in flat.values() if values.dtype != object]
    if (totals.is_label(first_cell) and not feeds_model) or totals.ends_in_sums(numbers):
        summaries.append(len(places) - 1)
    failures = converter.failures | {row: f"{table.unit} {places[row]} {TOTALS}" for row in summaries}
    tensors = {port.name: _shaped(table, flat[port.name], port) for port in ports}
    return Dataset(tensors, ids or None, options.id_column or "row", failures, notes)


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


def _unchecked_order(table: Table, indices: list[int], options: TableOptions) -> list[str]:
    """Where the table names its columns and the model does not, somebody must vouch for their order."""
    if table.names is None or len(indices) == 1 or options.by_position:
        return []
    names = [table.names[index] for index in indices]
    # Names like x1, x2 or r0c0, r0c1 show their own order.
    numbered = len({re.sub(r"\d{1,9}", "0", name) for name in names}) == 1
    numbers = [list(map(int, re.findall(r"\d{1,9}", name))) for name in names]
    if numbered and all(before < after for before, after in pairwise(numbers)):
        return []
    doubt = f"the model stores no column names, so nothing confirms the order of {listed(names, 4)} in {table.path}"
    if numbered or table.unit == "record" or not options.knows_model:
        raise InputError(f"{doubt}; pass --columns with the names in the model's order, or else --by-position")
    return [f"{doubt}. They are taken by position; pass --columns to match them by name"]


def _assign(table: Table, ports: Sequence[Port], indices: list[int]) -> dict[str, list[int]]:
    """Deals the columns out to the inputs, in order."""
    widths = [row_width(port) or (len(indices) if len(ports) == 1 else 1) for port in ports]
    if sum(widths) != len(indices) or not indices:
        advice = (
            "give each input its own file with --input NAME=FILE"
            if len(ports) > 1
            else "name a column of IDs with --id-column, or the model's columns with --columns"
            if len(indices) > sum(widths)
            else "add the missing columns, and separate them by commas, semicolons or tabs"
        )
        raise InputError(
            f"{table.path} gives {len(indices)} value(s) a row, and the model takes {sum(widths)}; {advice}"
        )
    remaining = iter(indices)
    return {port.name: list(islice(remaining, width)) for port, width in zip(ports, widths, strict=True)}


def _decimal_mark(table: Table, head: Sequence[Row], numeric: Sequence[int]) -> str | None:
    marks = evident_marks([cells[index] for _, cells in head for index in numeric if index < len(cells)])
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
