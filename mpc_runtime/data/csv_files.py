"""CSV as spreadsheets save it: finds the separator, the header, and where the data starts."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from mpc_runtime.data.cells import TEXT_TYPES, Row, Table
from mpc_runtime.data.dataset import Dataset
from mpc_runtime.data.files import MAX_TABLE_BYTES, MIB, open_text
from mpc_runtime.data.numbers import is_text
from mpc_runtime.data.tables import TableOptions, plain_name, read_table, row_width, wanted_columns
from mpc_runtime.errors import InputError
from mpc_runtime.model.plan import Port

SEPARATORS = "\t;|,"  # the comma comes last, since it also stands inside numbers
HEAD_LINES = 50
HEAD_CHARACTERS = 4 * MIB
MAX_LINE_CHARACTERS = 16 * MIB
MAX_COLUMNS = 1_000_000


def read_csv(path: Path, ports: Sequence[Port], columns: Sequence[str], options: TableOptions) -> Dataset:
    with open_text(path, MAX_TABLE_BYTES) as text:
        lines = _lines(path, text)
        head = _head(lines)
        separator = max(SEPARATORS, key=lambda separator: _agreement(head, separator))
        model_width = sum(row_width(port) or 1 for port in ports)
        rows = _rows(path, chain(head, lines), separator, one_column=model_width == 1 and not options.id_column)
        first_rows = list(islice(rows, max(2, len(head))))
        if not first_rows:
            raise InputError(f"{path} has no rows of data")
        wanted = [*wanted_columns(ports, columns), *([options.id_column] if options.id_column else [])]
        start, named = _start(first_rows, wanted, model_width)
        cells = [cell.strip() for cell in first_rows[start][1]]
        header = options.header
        if header is None:
            header = named or _is_header(path, first_rows[start], ports)
        width = _width(first_rows[start:])
        names = cells[:width] if header else None
        data = chain(first_rows[start + header :], rows)
        return read_table(Table(path, names, width, data, point_may_group=separator == ";"), ports, columns, options)


def _lines(path: Path, text: TextIO) -> Iterator[str]:
    while line := text.readline(MAX_LINE_CHARACTERS):
        if len(line) == MAX_LINE_CHARACTERS:
            raise InputError(f"{path} has a line of {MAX_LINE_CHARACTERS:,} characters or more; use a .npy file")
        if len(line) >= MAX_COLUMNS and max(map(line.count, SEPARATORS)) >= MAX_COLUMNS:
            raise InputError(f"{path} has a line of more than {MAX_COLUMNS:,} cells; use a .npy file")
        yield line


def _head(lines: Iterator[str]) -> list[str]:
    """The lines that show a file's layout: fewer where they are very long."""
    head, characters = [], 0
    for line in islice(lines, HEAD_LINES):
        head.append(line)
        characters += len(line)
        if characters > HEAD_CHARACTERS and len(head) > 1:
            break
    return head


def _agreement(head: list[str], separator: str) -> int:
    """How many of the first lines a separator cuts into one and the same number of cells."""
    try:
        counts = Counter(len(cells) for cells in csv.reader(head, delimiter=separator) if len(cells) > 1)
    except csv.Error:
        return 0
    return max(counts.values(), default=0)


def _rows(path: Path, lines: Iterable[str], separator: str, one_column: bool) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            # A lone pair of quotes is how a table of one column writes a missing value.
            if any(map(str.strip, cells)) or (one_column and cells == [""]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; check the quotes on and above this line") from None


def _start(rows: Sequence[Row], wanted: Sequence[str], model_width: int) -> tuple[int, bool]:
    """Finds the table's first row, below any titles, and tells whether it holds names that were asked for."""
    names = set(map(plain_name, wanted))
    matches = [len(names & set(map(plain_name, cells))) for _, cells in rows] if names else [0]
    if max(matches):
        return matches.index(max(matches)), True
    for index, (_, cells) in enumerate(rows):
        filled = [cell for cell in cells if cell.strip()]
        is_title = model_width > 1 and len(filled) == 1 and filled[0] == cells[0] and is_text(cells[0])
        if not is_title:
            return index, False
    return 0, False


def _is_header(path: Path, row: Row, ports: Sequence[Port]) -> bool:
    line, cells = row
    filled = [cell.strip() for cell in cells if cell.strip()]
    text = [is_text(cell) for cell in filled]
    if any(port.dtype in TEXT_TYPES for port in ports):
        if list(map(plain_name, filled)) == [plain_name(port.name) for port in ports]:
            return True
    elif text and all(text):
        return True
    elif not any(text) and (len(filled) < 2 or filled != [str(index) for index in range(len(filled))]):
        return False  # pandas names its columns 0, 1, 2..., so that row alone stays in doubt
    raise InputError(f"{path}, line {line}: this may be a header or a row of data; pass --header or --no-header")


def _width(rows: Sequence[Row]) -> int:
    """The first row's number of cells, less the empty columns that spreadsheets leave at the right."""
    width = len(rows[0][1])
    while width > 1 and not any(cells[width - 1].strip() for _, cells in rows if len(cells) >= width):
        width -= 1
    return width
