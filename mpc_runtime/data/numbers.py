"""Numbers as tables spell them."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import islice
from math import nan

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
_WORDS = dict.fromkeys(MISSING, nan) | {"true": 1.0, "false": 0.0}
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


def evident_marks(cells: Sequence[str]) -> set[str]:
    """The decimal marks that some cell proves, as '0,5' proves the comma."""
    text = "".join(cells)
    if "." not in text and "," not in text:
        return set()
    # Where only one mark occurs, the first proof settles it.
    proofs = (marks.pop() for marks in map(possible_marks, cells) if len(marks) == 1)
    return set(proofs if "." in text and "," in text else islice(proofs, 1))


def parse_number(cell: str, mark: str) -> float | Decimal | None:
    """Returns a cell's exact value, NaN if it says that the value is missing, or None if it is other text."""
    text = _tidy(cell)
    match = _NUMBER[mark].fullmatch(text)
    if not match:
        return _WORDS.get(text)
    return Decimal(text.replace(match["group"] or " ", "").replace(mark, "."))


def is_text(cell: str) -> bool:
    return all(parse_number(cell, mark) is None for mark in _NUMBER)
