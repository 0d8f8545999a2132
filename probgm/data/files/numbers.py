"""Cells of text to numbers: decimal marks, thousands separators and the spellings of a missing value."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probgm.data.names import clean_name
from probgm.errors import InputError, Remedy, listed

# "None" and "-" name real groups, so only among numbers do they mean that a value is missing.
MISSING_TEXT = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>"})
MISSING_NUMBER = MISSING_TEXT | {"none", "missing", "n.a.", ".", "-", "--", "?", "\\n"}
_WORDS = dict.fromkeys(MISSING_NUMBER, "nan") | {"true": "1", "false": "0"}
_USUAL_WORDS = {case(word): value for word, value in _WORDS.items() for case in (str, str.upper, str.title)}
_NAME_THE_DECIMAL_MARK = (
    Remedy("Set {decimal} if the decimal mark is a point.", decimal="."),
    Remedy("Set {decimal} if it is a comma.", decimal=","),
)
A_LONG_TABLE = Remedy(
    "If it has a row for each value, name its columns: {long}.", long="SAMPLE,FEATURE,VALUE"
)
_A_TABLE_OF_LABELS = Remedy(
    "If the file is a table of labels, read it with {read_annotations}.", read_annotations=...
)

_NUMBER = re.compile(r"[-+\u2212]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+\u2212]?\d*,\d+([eE][-+]?\d+)?")
_ONE_GROUP = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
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
        if (word := text.lower().replace(self.decimal, ".")) in _WORDS:
            return float(_WORDS[word])
        if self.stated and _GROUPED[self.decimal].fullmatch(text):
            text = re.sub(rf"[^-+\d{self.decimal}]", "", text)
        if "_" in text or ("," if self.decimal == "." else ".") in text:  # `float` would read 1_2 as 12
            return None
        try:
            return float(text.replace(",", "."))
        except ValueError:
            return None

    def numbers(self, cells: list[str] | pa.StringArray) -> np.ndarray | None:
        """`number` for many cells, or None if one is not a number. Arrow parses the usual forms in bulk."""
        pool = {"memory_pool": pa.system_memory_pool()}  # Arrow's own would keep several megabytes
        given = pa.array(cells, pa.string(), **pool) if isinstance(cells, list) else cells
        text = pc.ascii_trim_whitespace(given, **pool)
        words = pc.index_in(text, pa.array(_USUAL_WORDS.keys(), **pool), **pool)
        if words.null_count < len(words):
            text = pc.coalesce(pc.take(pa.array(_USUAL_WORDS.values(), **pool), words, **pool), text, **pool)
        if self.decimal == ",":
            _, offsets, characters = text.buffers()
            swapped = characters.to_pybytes().translate(bytes.maketrans(b",.", b".,"))
            text = pa.StringArray.from_buffers(len(text), offsets, pa.py_buffer(swapped))
        try:
            return pc.cast(text, pa.float64(), **pool).to_numpy()
        except pa.ArrowInvalid:
            values = list(map(self.number, given.to_pylist()))
            return None if None in values else np.array(values, float)


def find_notation(cells: Iterable[str], decimal: str | None, separator: str | None, source: str) -> Notation:
    """The decimal mark that a sample of cells shows. Where 1,234 could be either, the user must say."""
    if decimal:
        return Notation(decimal, stated=True)
    numeric = [cell.strip() for cell in cells if ("." in cell or "," in cell) and looks_numeric(cell)]
    with_comma = [cell for cell in numeric if _DECIMAL_COMMA.fullmatch(cell)]
    with_point = [cell for cell in numeric if "." in cell]
    decimal, marked = (",", with_comma) if len(with_comma) > len(with_point) else (".", with_point)
    # Semicolons come from countries that write a thousand as 1.000.
    if marked and (decimal == "," or separator == ";") and all(map(_ONE_GROUP.fullmatch, marked)):
        raise InputError(
            f"The mark in {marked[0]!r} in {source} could be a decimal mark or a thousands separator.",
            *_NAME_THE_DECIMAL_MARK,
        )
    return Notation(decimal)


def to_numbers(
    cells: list[str],
    names: list[str],
    lines: Sequence[int],
    notation: Notation,
    source: str,
    row_names: Sequence[str] = (),
) -> np.ndarray:
    """Cells in row order as a (lines, names) array, or an error that says what kind of text is in the way."""
    shape = len(lines), len(names)
    if (values := notation.numbers(cells)) is not None:
        return values.reshape(shape)
    table = np.array(cells, object).reshape(shape)
    bad = np.reshape([notation.number(cell) is None for cell in cells], shape)
    present = np.reshape([not is_missing(cell) for cell in cells], shape)
    labels = (bad.sum(axis=0) > 1) & (bad == present).all(axis=0)
    row, column = np.argwhere(bad)[0]
    shown = repr(table[row, column].strip()[:40])
    place = f"line {lines[row]}, column {names[column]!r} of {source}"
    if looks_numeric(re.sub(r"['\s]", "", table[row, column])):
        raise InputError(
            f"Cannot read {shown} at {place}.",
            "Correct the cell, unless the numbers have thousands separators.",
            *_NAME_THE_DECIMAL_MARK,
        )
    if labels.any():
        found = [names[j] for j in np.flatnonzero(labels)]
        shown = repr(table[bad & labels][0].strip()[:40])
        raise InputError(
            f"These columns of {source} hold text such as {shown}, not numbers: {listed(found)}.",
            *([A_LONG_TABLE] if present[:, ~labels].any(axis=0).sum() == 1 else []),
            Remedy("Leave each out, as in {drop}.", drop=found[0]),
            Remedy("If one holds the sample names, name it with {ids}.", ids=...),
            *([] if present[:, ~labels].any() else [_A_TABLE_OF_LABELS]),
        )
    if 2 * bad[row].sum() > max(len(names), 2):
        name = clean_name(row_names[row]) if row_names else ""
        raise InputError(
            f"Line {lines[row]} of {source} holds text such as {shown}, not numbers.",
            "Delete it if it is a row of units, labels or more column names.",
            *([Remedy("Or set {drop}.", drop=name)] if name else []),
        )
    raise InputError(
        f"{shown} at {place} is not a number.", "Correct it, or write NA if the value is missing."
    )
