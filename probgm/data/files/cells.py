"""One pass over a file, which keeps the few columns that may hold names as text and the rest as numbers.

The csv module splits the rows and Arrow parses the numbers. The CSV readers of pandas and Arrow are several
times slower on very wide tables, and pandas silently pads a row that was cut short.
"""

import math
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import ArrowException

from probgm.data.files.header import find_header, is_blank, take_head, without_footnotes
from probgm.data.files.layouts import plain_rows
from probgm.data.files.long import Long, read_long
from probgm.data.files.numbers import Notation, find_notation, to_numbers
from probgm.data.files.rows import Format, Row, open_rows, reading
from probgm.data.memory import check_size
from probgm.data.names import (
    UNNAMED,
    as_text,
    check_unique,
    clean_name,
    flat_names,
    is_numbered,
    may_hold_names,
)
from probgm.errors import InputError, Remedy, counted, listed

_LEAST_CELLS, _MOST_CELLS = 20_000, 500_000  # of a block
_BLOCK_ROWS = 8  # enough to tell a column of text from a row of text
_SAMPLED_COLUMNS = 200


@dataclass(frozen=True)
class Request:
    """What to keep of a file."""

    text: Collection[object] | None  # the columns wanted as text, or None for all
    numbers: bool = True  # whether the other columns are wanted
    drop: Collection[str] = ()
    long: Long | bool = False  # a long table's headings, or True if its own may say that it is one
    labels: Collection[str] = ()  # those of `drop` that a long table keeps, as it is not read again

    def select(self, names: list[str], source: str) -> tuple[list[str], list[str]]:
        """The columns that are not dropped, and those to keep as text, with any that may hold names."""
        columns = [name for name in names if name not in self.drop]
        check_unique(pd.Index(columns), "Column", source)
        if long := self.long_among(columns, source):
            columns += [name for name in names if name in self.labels]
            return columns, [name for name in columns if name != long.value]
        wanted = {*may_hold_names(columns), *(columns if self.text is None else self.text)}
        return columns, [name for name in columns if name in wanted]

    def long_among(self, columns: list[str], source: str) -> Long | None:
        if isinstance(self.long, bool):
            return Long.among(columns) if self.long else None
        if absent := [name for name in self.long if name and name not in columns]:
            raise InputError(f"{source} has no column {listed(absent)}. It has {listed(columns, 10)}.")
        return self.long


@dataclass
class Cells:
    """A file's table, before it is known which column names the rows."""

    source: str  # how messages refer to the file
    columns: list[str]  # in the file's order, less those dropped
    text: pd.DataFrame  # indexed by line number
    numbers: np.ndarray  # (rows, the other columns)
    dropped_columns: set[str]
    dropped_rows: set[str] = field(default_factory=set)  # by their first cell
    empty_lines: list[int] = field(default_factory=list)  # rows of empty cells between other rows
    notation: Notation = field(default_factory=Notation)
    has_header: bool = True
    features_in_rows: bool = False  # as its format says


def read_cells(path: Path, request: Request, options: Format) -> Cells:
    """A file's cells, less the columns that have neither a name nor a value."""
    if path.suffix.lower() in (".parquet", ".pq"):
        cells = _from_parquet(path, request)
    else:
        with open_rows(path, options) as (rows, separator):
            rows, features_in_rows = plain_rows(rows, str(path))
            cells = _from_rows(without_footnotes(rows), separator, request, options, path)
            cells.features_in_rows = features_in_rows
    unused = {name for name in cells.text if name.startswith(UNNAMED) and (cells.text[name] == "").all()}
    cells.columns = [name for name in cells.columns if name not in unused]
    return cells


def _read_head(
    rows: Iterator[Row], separator: str | None, request: Request, options: Format, source: str
) -> tuple[list[str], int, bool, Notation, Iterator[Row]]:
    """The column names, their line, whether the file gives them, its notation, and the rows of values."""
    head = take_head(rows)
    names, header_line, has_header = find_header(head, options.header, source)
    head = [(line, cells) for line, cells in head if line > header_line]
    sampled = [j for j, name in enumerate(names) if name not in request.drop][:_SAMPLED_COLUMNS]
    sample = (cells[j] for _, cells in head if len(cells) == len(names) for j in sampled)
    notation = find_notation(sample, options.decimal, separator, source)
    rows = chain(iter(head), rows)  # `iter` frees the head once it is read
    return names, header_line, has_header, notation, rows


def _from_rows(
    rows: Iterator[Row], separator: str | None, request: Request, options: Format, path: Path
) -> Cells:
    source = str(path)
    names, header_line, has_header, notation, rows = _read_head(rows, separator, request, options, source)
    columns, texts = request.select(names, source)
    if separator and separator != " " and (long := request.long_among(columns, source)):
        labels, values = read_long(path, options.encoding, separator, header_line, names, long, notation)
        return Cells(source, columns, labels[texts], values, set(names) - set(columns), notation=notation)
    text: dict[int, list[str]] = {j: [] for j in np.flatnonzero(pd.Index(names).isin(texts)).tolist()}
    is_number = ~pd.Index(names).isin([*texts, *request.drop]) & request.numbers
    numbers = bytearray()  # grows in place, where joining arrays would need twice the memory
    body = _Body(len(names), request.drop, source)
    for lines, cells in body.blocks(rows):
        for j, column in text.items():
            column += map(clean_name, cells[j :: body.width])
        if request.numbers:
            row_names = cells[:: body.width]
            for j in np.flatnonzero(~is_number).tolist():
                cells[j :: body.width] = ["nan"] * len(lines)
            values = to_numbers(cells, names, lines, notation, source, row_names)
            numbers += values.compress(is_number, axis=1).tobytes()
    if not body.lines:
        raise InputError(f"{source} has no rows of values.", "It needs a row for each sample.")
    return Cells(
        source,
        columns,
        pd.DataFrame({names[j]: column for j, column in text.items()}, np.array(body.lines), dtype=object),
        np.frombuffer(numbers).reshape(len(body.lines), -1),
        set(names) - set(columns),
        body.dropped_rows,
        [line for line in body.empty_lines if body.lines[0] < line < body.lines[-1]],
        notation,
        has_header,
    )


class _Body:
    """The rows below the header, sorted into those that are kept, empty or dropped."""

    def __init__(self, width: int, drop: Collection[str], source: str) -> None:
        self.width, self.drop, self.source = width, drop, source
        self.lines = array("q")
        self.empty_lines: list[int] = []
        self.dropped_rows: set[str] = set()

    def blocks(self, rows: Iterable[Row]) -> Iterator[tuple[Sequence[int], list[str]]]:
        """The kept rows' lines and cells, a few at a time, so that a large file is never held as text."""
        width = self.width
        length = math.ceil(np.clip(_BLOCK_ROWS * width, _LEAST_CELLS, _MOST_CELLS) / width)
        block: list[str] = []
        for line, cells in rows:
            if is_blank(cells):
                if width in (len(cells), 1):
                    self.empty_lines.append(line)
            elif self.drop and (name := clean_name(cells[0])) in self.drop:
                self.dropped_rows.add(name)
            else:
                block += cells if len(cells) == width else self._trimmed(line, cells)
                self.lines.append(line)
                if len(block) == length * width:
                    check_size(len(self.lines), width, self.source)
                    yield self.lines[-length:], block
                    block.clear()
        if block:
            yield self.lines[-len(block) // width :], block

    def _trimmed(self, line: int, cells: list[str]) -> list[str]:
        """A row less its surplus empty cells. A short one is refused, as the file may have been cut off."""
        if len(cells) < self.width or not is_blank(cells[self.width :]):
            raise InputError(
                f"Line {line} of {self.source} has {counted(len(cells), 'cell')}, but the table has "
                f"{self.width} columns.",
                "Complete or delete the line, and quote any cell that holds the separator.",
            )
        return cells[: self.width]


def _from_parquet(path: Path, request: Request) -> Cells:
    """Parquet's columns have types, so only those that are not numbers or may hold names become text."""
    with reading(path, ArrowException), path.open("rb") as file:
        frame = pd.read_parquet(file)
    frame.columns = [clean_name(str(name)) for name in frame.columns]
    if not is_numbered(frame.index):
        heading = clean_name(str(frame.index.name or f"{UNNAMED}0"))
        frame.insert(0, heading, flat_names(frame.index), allow_duplicates=True)
    if frame.empty:
        raise InputError(f"{path} is empty.", "It needs a row for each sample.")
    columns, texts = request.select(list(frame.columns), str(path))
    dropped = set(frame.columns) - set(columns)
    texts += [
        name
        for name, dtype in frame.dtypes.items()
        if request.numbers and dtype.kind not in "biuf" and name not in {*dropped, *texts}
    ]
    for name in texts:
        if not frame[name].dropna()[:1].map(pd.api.types.is_scalar).all():
            raise InputError(
                f"Column {name!r} of {path} holds lists or records, not single values.",
                Remedy("Spread it over columns, or leave it out with {drop}.", drop=name),
            )
    text = pd.DataFrame({name: as_text(frame[name]) for name in texts}, pd.RangeIndex(1, len(frame) + 1))
    numbers = frame.drop(columns=[*texts, *dropped] if request.numbers else frame.columns)
    return Cells(str(path), columns, text, numbers.to_numpy(float, na_value=np.nan), dropped)
