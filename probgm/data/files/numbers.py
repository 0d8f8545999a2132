"""Cells of text to numbers: decimal marks, thousands separators and the spellings of a missing value."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from probgm.errors import InputError, Remedy

# "None" and "-" name real groups, so only among numbers do they mean that a value is missing.
MISSING_TEXT = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>"})
MISSING_NUMBER = MISSING_TEXT | {"none", "missing", "n.a.", ".", "-", "--", "?", "\\n"}
_WORDS = dict.fromkeys(MISSING_NUMBER, "nan") | {"true": "1", "false": "0"}
_AS_TYPED = {case(word): value for word, value in _WORDS.items() for case in (str, str.upper, str.title)}

_NUMBER = re.compile(r"[-+\u2212]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+\u2212]?\d*,\d+([eE][-+]?\d+)?")
_ONE_GROUP = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN_CELL = re.compile(r'[^"\s][^"]*|"[^"\s][^"]*"')
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,'\s]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.'\s]\d{3})+(,\d*)?"),
}


def looks_numeric(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING_NUMBER


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor a spelling of missing, true or false."""
    return not looks_numeric(cell) and cell.strip().lower() not in _WORDS


@dataclass(frozen=True)
class Notation:
    """How a file writes its numbers. Thousands separators are read only once the user names the mark."""

    decimal: str = "."
    stated: bool = False

    def number(self, cell: str) -> float | None:
        """The cell's value: NaN if it is missing, None if it is not a number."""
        text = cell.strip().replace("\u2212", "-")
        if text.lower() in _WORDS:
            return float(_WORDS[text.lower()])
        if self.stated and _GROUPED[self.decimal].fullmatch(text):
            text = re.sub(rf"[^-+\d{self.decimal}]", "", text)
        if any(mark in text for mark in self._foreign):
            return None
        try:
            return float(text.replace(",", "."))
        except ValueError:
            return None

    def numbers(self, cells: list[str]) -> np.ndarray | None:
        """`number` for many cells, or None if one is not a number."""
        joined = "\0".join(cells)
        if not any(mark in joined for mark in self._foreign):
            plain = joined.replace(",", ".").split("\0") if self.decimal == "," else cells
            if len(plain) == len(cells):
                for attempt in (plain, map(_AS_TYPED.get, plain, plain)):
                    with suppress(ValueError):
                        return np.fromiter(map(float, attempt), float, len(cells))
        values = [self.number(cell) for cell in cells]
        return None if None in values else np.array(values, float)

    def plain_lines(
        self, lines: list[str], separator: str, leading: int, count: int
    ) -> tuple[list[str], np.ndarray] | None:
        """The `leading` cells and the `count` numbers of each line, or None unless every line is that simple.

        NumPy's parser makes no string for each cell, so this is several times faster than `numbers`.
        """
        cells, rests = [], []
        for line in lines:
            *names, rest = line.rstrip("\n").split(separator, leading)
            if len(names) < leading or not rest or not all(map(_PLAIN_CELL.fullmatch, names)):
                return None
            cells += [name.strip('"') for name in names]
            rests.append(rest)
        if self.decimal == ",":
            if separator == "," or any("." in rest for rest in rests):
                return None
            rests = [rest.replace(",", ".") for rest in rests]
        for attempt in (rests, (_with_nan(rest, separator) for rest in rests)):
            with suppress(ValueError):
                values = np.loadtxt(attempt, delimiter=separator, comments=None, ndmin=2)
                return (cells, values) if values.shape == (len(lines), count) else None
        return None

    @property
    def _foreign(self) -> str:
        """The other decimal mark, and the underscore, which `float` would drop from 1_2."""
        return "_," if self.decimal == "." else "_."


def _with_nan(line: str, separator: str) -> str:
    """The two commonest spellings of a missing value, NA and nothing, as NumPy reads them."""
    gap, filled = separator * 2, f"{separator}nan{separator}"
    padded = f"{separator}{line}{separator}".replace(f"{separator}NA", f"{separator}nan")
    return padded.replace(gap, filled).replace(gap, filled)[1:-1]


def find_notation(cells: Iterable[str], separator: str, source: str) -> Notation:
    """The decimal mark that a sample of cells shows. Where 1,234 could be either, the user must say."""
    numeric = [cell.strip() for cell in cells if looks_numeric(cell)]
    with_comma = [cell for cell in numeric if _DECIMAL_COMMA.fullmatch(cell)]
    with_point = [cell for cell in numeric if "." in cell]
    decimal, marked = (",", with_comma) if len(with_comma) > len(with_point) else (".", with_point)
    # Semicolons come from countries that write a thousand as 1.000.
    if marked and (decimal == "," or separator == ";") and all(map(_ONE_GROUP.fullmatch, marked)):
        raise InputError(
            f"The mark in {marked[0]!r} in {source} could be a decimal mark or a thousands separator.",
            Remedy("Set {decimal} if the decimal mark is a point.", decimal="."),
            Remedy("Set {decimal} if it is a comma.", decimal=","),
        )
    return Notation(decimal)
