"""One pass over a file, which keeps the few columns that may hold names as text and the rest as numbers."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pandas as pd

from probgm.data.files.header import find_header, is_blank, is_note, without_footnotes
from probgm.data.files.numbers import Notation, find_notation, is_missing, looks_numeric
from probgm.data.files.rows import Row, Stream
from probgm.data.names import clean_name, may_hold_names
from probgm.data.table import check_size, check_unique
from probgm.errors import InputError, Remedy, counted, listed

_HEAD_ROWS, _HEAD_CELLS = 200, 400_000
_BLOCK_CELLS = 20_000
_LEAST_ROWS, _MOST_ROWS = 8, 200  # of a block; thousands of live rows keep the garbage collector busy
_SAMPLED_COLUMNS = 200


@dataclass(frozen=True)
class Request:
    """What to keep of a file."""

    as_text: Callable[[str], bool]  # by column name, besides those that may hold sample names
    numbers: bool = True  # whether the other columns are wanted
    drop: Collection[str] = ()


@dataclass(frozen=True)
class Cells:
    """The two frames are indexed by line number."""

    columns: list[str]  # in the file's order, less those dropped
    text: pd.DataFrame
    numbers: pd.DataFrame
    notation: Notation
    dropped_columns: frozenset[str]
    has_header: bool = True
    empty_lines: tuple[int, ...] = ()  # rows of empty cells between other rows
    dropped_rows: frozenset[str] = frozenset()  # by their first cell


def read_cells(stream: Stream, request: Request, header: bool | None, decimal: str | None) -> Cells:
    source = str(stream.path)
    head = list(without_footnotes(_head(stream.rows())))
    names, header_line, has_header = find_header(head, header, source)
    head = [row for row in head if row.line > header_line]
    sampled = [j for j, name in enumerate(names) if name not in request.drop][:_SAMPLED_COLUMNS]
    sample = (row.cells[j] for row in head if len(row.cells) == len(names) for j in sampled)
    notation = Notation(decimal, stated=True) if decimal else find_notation(sample, stream.separator, source)
    body = _Body(names, request, notation, source)
    body.add_rows(head)
    body.add_plain_lines(stream)
    body.add_rows(without_footnotes(stream.rows()))
    return body.cells(has_header)


class _Body:
    """The rows below the header, gathered block by block."""

    def __init__(self, names: list[str], request: Request, notation: Notation, source: str) -> None:
        self.names, self.request, self.notation, self.source = names, request, notation, source
        self.columns = [name for name in names if name not in request.drop]
        check_unique(pd.Index(self.columns), "Column", source)
        texts = set(may_hold_names(self.columns)) | set(filter(request.as_text, self.columns))
        self.is_number = ~pd.Index(names).isin([*texts, *request.drop]) & request.numbers
        self.text: dict[int, list[str]] = {j: [] for j, name in enumerate(names) if name in texts}
        self.numbers: list[np.ndarray] = []
        self.lines: list[int] = []
        self.empty_lines: list[int] = []
        self.dropped_rows: set[str] = set()

    def add_rows(self, rows: Iterable[Row]) -> None:
        """The general route, which reads every form and explains every fault."""
        width = len(self.names)
        for block in _blocks(filter(self._is_wanted, rows), width):
            cells = list(chain.from_iterable(row.cells for row in block))
            lines = [row.line for row in block]
            self._add_text(lines, cells, width)
            if self.request.numbers:
                row_names = cells[::width]
                for j in np.flatnonzero(~self.is_number):
                    cells[j::width] = ["nan"] * len(block)
                values = to_numbers(cells, self.names, lines, self.notation, self.source, row_names)
                self.numbers.append(values.compress(self.is_number, axis=1))

    def add_plain_lines(self, stream: Stream) -> None:
        """The fast route, for as long as lines are a few names and then nothing but plain numbers."""
        leading, count = int((~self.is_number).sum()), int(self.is_number.sum())
        if not leading or not count or not self.is_number[leading:].all() or stream.separator in ("", " "):
            return

        def parse(block: list[str]) -> tuple[list[str], np.ndarray] | None:
            parsed = self.notation.plain_lines(block, stream.separator, leading, count)
            row_names = parsed[0][::leading] if parsed and self.request.drop else ()
            return None if any(clean_name(name) in self.request.drop for name in row_names) else parsed

        for lines, (cells, values) in stream.parsed(parse):
            self._add_text(lines, cells, leading)
            self.numbers.append(values)

    def cells(self, has_header: bool) -> Cells:
        if not self.lines:
            raise InputError(f"{self.source} has no rows of values.", "It needs a row for each sample.")
        index = pd.Index(self.lines)
        values = np.concatenate(self.numbers) if self.numbers else None
        return Cells(
            self.columns,
            pd.DataFrame({self.names[j]: column for j, column in self.text.items()}, index, dtype=object),
            pd.DataFrame(values, index, pd.Index(self.names)[self.is_number], copy=False),
            self.notation,
            frozenset(self.names) - set(self.columns),
            has_header,
            tuple(line for line in self.empty_lines if self.lines[0] < line < self.lines[-1]),
            frozenset(self.dropped_rows),
        )

    def _add_text(self, lines: Iterable[int], cells: list[str], width: int) -> None:
        self.lines += lines
        check_size(len(self.lines), len(self.names), self.source)
        for j, column in self.text.items():
            column += map(clean_name, cells[j::width])

    def _is_wanted(self, row: Row) -> bool:
        width = len(self.names)
        if is_blank(row):
            if len(row.cells) == width or width == 1:
                self.empty_lines.append(row.line)
            return False
        if self.request.drop and (name := clean_name(row.cells[0])) in self.request.drop:
            self.dropped_rows.add(name)
            return False
        # A short row is never padded: the file may have been cut off.
        if len(row.cells) < width or "".join(row.cells[width:]).strip():
            raise InputError(
                f"Line {row.line} of {self.source} has {counted(len(row.cells), 'cell')}, but the table has "
                f"{width} columns.",
                "Complete or delete the line, and quote any cell that holds the separator.",
            )
        del row.cells[width:]
        return True


def to_numbers(
    cells: list[str],
    names: list[str],
    lines: list[int],
    notation: Notation,
    source: str,
    row_names: Sequence[str] = (),
) -> np.ndarray:
    """Cells in row order as a (lines, names) array, or an error that says what kind of text is in the way."""
    shape = len(lines), len(names)
    if (values := notation.numbers(cells)) is not None:
        return values.reshape(shape)
    bad = np.reshape([notation.number(cell) is None for cell in cells], shape)
    present = np.reshape([not is_missing(cell) for cell in cells], shape)
    labels = (bad.sum(axis=0) > 1) & (bad == present).all(axis=0)

    def shown(row: int, column: int) -> str:
        return repr(cells[row * len(names) + column].strip()[:40])

    row, column = np.argwhere(bad)[0]
    place = f"line {lines[row]}, column {names[column]!r} of {source}"
    if looks_numeric(re.sub(r"['\s]", "", cells[row * len(names) + column])):
        raise InputError(
            f"Cannot read {shown(row, column)} at {place}.",
            "Correct the cell, unless the numbers have thousands separators.",
            Remedy("Set {decimal} if their decimal mark is a point.", decimal="."),
            Remedy("Set {decimal} if it is a comma.", decimal=","),
        )
    if labels.any():
        found = [name for name, is_label in zip(names, labels, strict=True) if is_label]
        aside = Remedy(
            "If the file is a table of labels, read it with pg.read_annotations.", read_annotations=...
        )
        raise InputError(
            f"These columns of {source} hold text such as {shown(*np.argwhere(bad & labels)[0])}, not "
            f"numbers: {listed(found)}.",
            Remedy(
                "Leave each out, as in {drop}, or name the one that holds the sample names with {ids}.",
                drop=found[0],
                ids=...,
            ),
            *([] if present[:, ~labels].any() else [aside]),
        )
    if 2 * bad[row].sum() > max(len(names), 2):
        name = clean_name(row_names[row]) if row_names else ""
        raise InputError(
            f"Line {lines[row]} of {source} holds text such as {shown(row, column)}, not numbers.",
            "Delete it if it is a row of units, labels or more column names.",
            *([Remedy("Or set {drop}.", drop=name)] if name else []),
        )
    raise InputError(
        f"{shown(row, column)} at {place} is not a number.",
        "Correct it, or write NA if the value is missing.",
    )


def _head(rows: Iterable[Row]) -> Iterator[Row]:
    """Enough rows to tell the header and the decimal mark by. They never end among footnotes."""
    cells = 0
    for count, row in enumerate(rows, 1):
        yield row
        cells += len(row.cells)
        enough = count >= _HEAD_ROWS or (cells >= _HEAD_CELLS and count >= _LEAST_ROWS)
        if enough and not is_blank(row) and not is_note(row):
            return


def _blocks(rows: Iterator[Row], width: int) -> Iterator[list[Row]]:
    """Rows in batches, so that a large file is never held as text."""
    length = min(max(_BLOCK_CELLS // width, _LEAST_ROWS), _MOST_ROWS)
    while block := list(islice(rows, length)):
        yield block
