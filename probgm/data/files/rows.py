"""Delimited text and spreadsheets as one stream of numbered rows of text."""

import bz2
import csv
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TextIO, TypeVar

from probgm.data.files.numbers import looks_numeric
from probgm.errors import InputError, Remedy, listed

MAX_LINE = 100_000_000  # characters: five million columns at full precision
OTHER_ENCODINGS = (
    Remedy("Try {encoding} for text from Windows.", encoding="cp1252"),
    Remedy("Try {encoding} for Excel's Unicode text.", encoding="utf-16"),
)

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SPREADSHEETS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_HEAD_LINES, _SNIFFED_CHARACTERS = 200, 1000
_BLOCK_LINES, _BLOCK_CHARACTERS = 5000, 5_000_000
_SPACES = " "  # as a separator, any run of spaces

Parsed = TypeVar("Parsed")


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class Stream:
    """What is left of a file. Text can be taken as rows of cells or, for speed, as whole lines."""

    path: Path
    separator: str = ""  # none for a spreadsheet
    lines: Iterator[str] = field(default_factory=lambda: iter(()))
    sheet_rows: Iterator[Row] | None = None
    lines_read: int = 0

    def rows(self) -> Iterator[Row]:
        if self.sheet_rows is not None:
            # Not `yield from`, which would close the sheet when this generator is dropped.
            while row := next(self.sheet_rows, None):
                yield row
            return
        reader, start = _split(self.lines, self.separator), self.lines_read
        try:
            for cells in reader:
                line, self.lines_read = self.lines_read + 1, start + reader.line_num
                yield Row(line, cells)
        except csv.Error as error:
            raise InputError(
                f"Cannot split line {self.lines_read + 1} of {self.path} into cells: {error}.",
                "Look for an unclosed quote.",
            ) from None

    def parsed(self, parse: Callable[[list[str]], Parsed | None]) -> Iterator[tuple[range, Parsed]]:
        """Blocks of lines with their numbers, until `parse` declines one, which is left in the stream."""
        while block := _take(self.lines, _BLOCK_LINES):
            result = parse(block)
            if result is None:
                self.lines = chain(block, self.lines)
                return
            self.lines_read += len(block)
            yield range(self.lines_read - len(block) + 1, self.lines_read + 1), result


@contextmanager
def open_stream(path: Path, separator: str | None, sheet: str | None, encoding: str) -> Iterator[Stream]:
    if path.suffix.lower() in _SPREADSHEETS:
        yield Stream(path, sheet_rows=_sheet_rows(path, sheet))
        return
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as file:
            lines = _lines(file, path)
            head = _take(lines, _HEAD_LINES)
            if head and (declared := re.fullmatch(r"sep=(.)\s*", head[0])):  # a hint to Excel
                head[0], separator = "\n", separator or declared[1]
            yield Stream(path, separator or _find_separator(head, path), chain(head, lines))
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text.",
            "Save it as CSV UTF-8, Excel or Parquet, or name its encoding.",
            *OTHER_ENCODINGS,
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: Exception) -> InputError:
    cause = str(getattr(error, "strerror", None) or error).rstrip(".")
    return InputError(
        f"Cannot read {path}: {cause}.", "Check that it is complete and of the type in its name."
    )


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    while line := file.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise InputError(f"A line of {path} is longer than the limit of {MAX_LINE:,} characters.")
        yield line


def _take(lines: Iterator[str], most: int) -> list[str]:
    taken, characters = [], 0
    for line in islice(lines, most):
        taken.append(line)
        characters += len(line)
        if characters > _BLOCK_CHARACTERS:
            break
    return taken


def _split(lines: Iterable[str], separator: str) -> Any:
    if separator == _SPACES:
        lines = map(str.strip, lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _find_separator(head: list[str], path: Path) -> str:
    """The separator that splits most lines into numbers. Commas may be decimal marks, so they come late."""
    lines = [line[:_SNIFFED_CHARACTERS] for line in head if line.strip()]
    if lines[1:] and "," not in lines[0] and all(re.fullmatch(r"-?\d+,\d+\s*", line) for line in lines[1:]):
        raise InputError(
            f"{lines[1].strip()!r} in {path} could be one number or two cells.",
            Remedy("Set {separator} if the comma is a decimal mark.", separator=";"),
            Remedy("Set {separator} if it is not.", separator=","),
        )
    numeric_share = {}
    for separator in "\t;,|":
        rows = [cells for line in lines for cells in _split([line], separator) if len(cells) > 1]
        if len(rows) == len(lines) and separator in "\t;":
            return separator
        if 2 * len(rows) >= len(lines):
            # First cells are left out: a name may hold any mark.
            numeric_share[separator] = fmean(looks_numeric(cell) for cells in rows for cell in cells[1:])
    for separator, share in numeric_share.items():
        if 2 * share >= max(numeric_share.values()):
            return separator
    return "," if {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes} else _SPACES


def _sheet_rows(path: Path, sheet: str | None) -> Iterator[Row]:
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names = [found.name for found in book.sheets_metadata if found.typ == SheetTypeEnum.WorkSheet]
            sheets = [
                book.get_sheet_by_name(name, load_merged_cells=False)
                for name in names
                if sheet in (None, name)
            ]
    except (CalamineError, OSError) as error:
        raise unreadable(path, error) from None
    filled = [found for found in sheets if found.height]
    if not sheets or len(filled) > 1:
        raise InputError(
            f"{path} has the sheets {listed(names, 10)}.",
            Remedy("Choose one, as in {sheet}.", sheet=filled[0].name if filled else ...),
        )

    def text(value: object) -> str:
        if isinstance(value, float):
            return repr(value).removesuffix(".0")
        return value.value if isinstance(value, CellError) else str(value)

    for found in filled:
        first_line = found.start[0] + 1 if found.start else 1
        rows: list[Any] = found.to_python(preserve_errors=True)
        for line, values in enumerate(rows, first_line):
            yield Row(line, list(map(text, values)))
