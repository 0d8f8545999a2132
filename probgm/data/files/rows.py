"""Delimited text and spreadsheets as numbered rows of text."""

import bz2
import csv
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from typing import Any, TextIO

from probgm.data.files.numbers import looks_numeric
from probgm.errors import InputError, Remedy, check_choice, listed

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

MAX_LINE = 100_000_000  # characters: five million columns at full precision
NAME_THE_SEPARATOR = Remedy("Name the character between the cells, as in {separator}.", separator=";")

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DAMAGED = (EOFError, zlib.error, lzma.LZMAError)  # what those raise, besides OSError
_SPREADSHEETS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_SAMPLED_LINES, _SAMPLED_CHARACTERS, _SAMPLED_OF_A_LINE = 200, 5_000_000, 1000
_SPACES = " "  # as a separator, any run of spaces
_OTHER_ENCODINGS = (
    Remedy("Try {encoding} for text from Windows.", encoding="cp1252"),
    Remedy("Try {encoding} for Excel's Unicode text.", encoding="utf-16"),
)


@dataclass(frozen=True)
class Format:
    """The reading options of `read_table`. None means that the file's contents decide."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (None, ".", ","))
        check_choice("header", self.header, (None, True, False))
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(f"A separator is one character, not {self.separator!r}.", NAME_THE_SEPARATOR)
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}.", *_OTHER_ENCODINGS) from None


@contextmanager
def open_rows(path: Path, options: Format) -> Iterator[tuple[Iterator[Row], str | None]]:
    """A file's rows, which are read as they are needed, and the separator if it has one."""
    if path.suffix.lower() in _SPREADSHEETS:
        yield _sheet_rows(path, options.sheet), None
        return
    opener = OPENERS.get(path.suffix.lower(), open)
    with reading(path, *DAMAGED):
        try:
            with opener(path, "rt", encoding=options.encoding) as file:
                yield _text_rows(_lines(file, path), options.separator, path)
        except UnicodeError:
            raise InputError(
                f"{path} is not {options.encoding.removesuffix('-sig')} text.",
                "Save it as CSV UTF-8, Excel or Parquet, or name its encoding.",
                *_OTHER_ENCODINGS,
            ) from None


@contextmanager
def reading(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Report the system's errors, and a library's `errors`, as faults of the file."""
    errors += (OSError,)
    try:
        yield
    except errors as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(
            f"Cannot read {path}: {cause}.", "Check that it is complete and of the type in its name."
        ) from None


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    while line := file.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise InputError(f"A line of {path} is longer than the limit of {MAX_LINE:,} characters.")
        yield line


def _text_rows(lines: Iterator[str], separator: str | None, path: Path) -> tuple[Iterator[Row], str]:
    head, characters = [], 0
    for line in islice(lines, _SAMPLED_LINES):
        head.append(line)
        if (characters := characters + len(line)) > _SAMPLED_CHARACTERS:
            break
    if head and (declared := re.fullmatch(r"sep=(.)\s*", head[0])):  # a hint to Excel
        head[0], separator = "\n", separator or declared[1]
    if head and head[0].startswith("!Series_"):  # GEO's many lines of prose would outvote its table
        separator = separator or "\t"
    if any(line.startswith("Geneid,Chr,") for line in head[:2]):  # featureCounts lists exons as 118;126
        separator = separator or ","
    separator = separator or _find_separator(head, path)
    return _split(chain(head, lines), separator, path), separator


def _split(lines: Iterable[str], separator: str, path: Path) -> Iterator[Row]:
    lines = map(str.strip, lines) if separator == _SPACES else lines
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Cannot split line {line} of {path} into cells: {error}.", "Look for an unclosed quote."
        ) from None


def _find_separator(head: list[str], path: Path) -> str:
    """The separator that splits most lines into numbers. Commas may be decimal marks, so they come late."""
    lines = [line[:_SAMPLED_OF_A_LINE] for line in head if line.strip()]
    if lines[1:] and "," not in lines[0] and all(re.fullmatch(r"-?\d+,\d+\s*", line) for line in lines[1:]):
        raise InputError(
            f"{lines[1].strip()!r} in {path} could be one number or two cells.",
            Remedy("Set {separator} if the comma is a decimal mark.", separator=";"),
            Remedy("Set {separator} if it is not.", separator=","),
        )
    split = {}
    for separator in "\t;,|":
        rows = [
            cells
            for line in lines
            if separator in line
            for _, cells in _split([line], separator, path)
            if len(cells) > 1
        ]
        if len(rows) == len(lines) and separator in "\t;":
            return separator
        if 2 * len(rows) >= len(lines):
            split[separator] = rows
    if len(split) == 1:
        return next(iter(split))
    # First cells are left out: a name may hold any mark.
    numeric_share = {
        separator: fmean(looks_numeric(cell) for cells in rows for cell in cells[1:])
        for separator, rows in split.items()
    }
    for separator, share in numeric_share.items():
        # A long table has one number among several names.
        if (6 if separator in "\t;" else 2) * share >= max(numeric_share.values()):
            return separator
    return "," if {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes} else _SPACES


def _sheet_rows(path: Path, sheet: str | None) -> Iterator[Row]:
    """The rows of the sheet named, or of the only one that is filled. Errors such as #DIV/0! are kept."""
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum

    with reading(path, CalamineError), path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        names = [found.name for found in book.sheets_metadata if found.typ == SheetTypeEnum.WorkSheet]
        sheets = [
            book.get_sheet_by_name(name, load_merged_cells=False) for name in names if sheet in (None, name)
        ]
    filled = [found for found in sheets if found.height]
    if not sheets or len(filled) > 1:
        raise InputError(
            f"{path} has the sheets {listed(names, 10)}.",
            Remedy("Choose one, as in {sheet}.", sheet=next(iter(names), ...)),
        )

    def text(value: object) -> str:
        if isinstance(value, float):
            return repr(value).removesuffix(".0")
        return value.value if isinstance(value, CellError) else str(value)

    for found in filled:
        rows: list[Any] = found.to_python(preserve_errors=True)
        for line, values in enumerate(rows, found.start[0] + 1 if found.start else 1):
            yield line, list(map(text, values))
