"""Numbers as tables spell them."""

import re
from collections.abc import Iterable
from decimal import Decimal
from math import nan

_WORDS = dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null", "none", "?"), nan) | {"true": 1.0, "false": 0.0}
_SPELLING = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2019": "'"})
_OTHER_MARK = {".": ",", ",": "."}


def _pattern(mark: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{_OTHER_MARK[mark]} '])\d{{3}}(?:(?P=group)\d{{3}})*"
    return re.compile(rf"[-+]?(?:(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d{{1,4}})?")


_NUMBER = {mark: _pattern(mark) for mark in _OTHER_MARK}


def _tidy(cell: str) -> str:
    return cell.translate(_SPELLING).strip().lower()


def possible_marks(cell: str) -> set[str]:
    """The decimal marks under which a cell with a point or a comma is a number: both for '1,234'."""
    if "." not in cell and "," not in cell:
        return set()
    text = _tidy(cell)
    return {mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)}


def evident_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves, as '0,5' proves the comma."""
    return {mark for marks in map(possible_marks, cells) if len(marks) == 1 for mark in marks}


def parse_number(cell: str, mark: str) -> float | Decimal | None:
    """Returns a cell's exact value, NaN if it says that the value is missing, or None if it is other text."""
    text = _tidy(cell)
    match = _NUMBER[mark].fullmatch(text)
    if not match:
        return _WORDS.get(text)
    return Decimal(text.replace(match["group"] or " ", "").replace(mark, "."))


def is_text(cell: str) -> bool:
    return all(parse_number(cell, mark) is None for mark in _NUMBER)
