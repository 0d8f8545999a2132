"""One pass over a file, which keeps the few columns that may hold names as text and the rest as numbers."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from probgm.data.files.header import find_header, is_blank
from probgm.data.files.numbers import Notation, find_notation, is_missing, looks_numeric
from probgm.data.files.rows import Row, Stream, unreadable
from probgm.data.names import UNNAMED, as_text, clean_name, may_hold_names
from probgm.data.table import check_size, check_unique
from probgm.errors import InputError, listed

_HEAD_ROWS, _HEAD_CELLS = 200, 400_000
_BLOCK_CELLS = 20_000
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
    dropped: frozenset[str]
    has_header: bool = True
    empty_lines: tuple[int, ...] = ()  # rows of empty cells between other rows


def read_cells(stream: Stream, request: Request, header: bool | None, decimal: str | None) -> Cells:
    source = str(stream.path)
    head = next(_blocks(stream.rows(), _HEAD_CELLS, _HEAD_ROWS), [])
    names, header_line, has_header = find_header(head, header, source)
    head = [row for row in head if row.line > header_line]
    sampled = [j for j, name in enumerate(names) if name not in request.drop][:_SAMPLED_COLUMNS]
    sample = (row.cells[j] for row in head if len(row.cells) == len(names) for j in sampled)
    notation = Notation(decimal, stated=True) if decimal else find_notation(sample, stream.separator, source)
    body = _Body(names, request, notation, source)
    body.add_rows(head)
    body.add_plain_lines(stream)
    body.add_rows(stream.rows())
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
        self.dropped = set(names) - set(self.columns)

    def add_rows(self, rows: Iterable[Row]) -> None:
        """The general route, which reads every form and explains every fault."""
        width = len(self.names)
        for block in _blocks(filter(self._is_wanted, rows), _BLOCK_CELLS):
            cells = list(chain.from_iterable(row.cells for row in block))
            lines = [row.line for row in block]
            self._add_text(lines, cells, width)
            if self.request.numbers:
                for j in np.flatnonzero(~self.is_number):
                    cells[j::width] = ["0"] * len(block)
                values = to_numbers(cells, self.names, lines, self.notation, self.source)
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
            raise InputError(f"{self.source} has no rows of values. It needs a row for each sample.")
        index = pd.Index(self.lines)
        values = np.concatenate(self.numbers) if self.numbers else None
        return Cells(
            self.columns,
            pd.DataFrame({self.names[j]: column for j, column in self.text.items()}, index, dtype=object),
            pd.DataFrame(values, index, pd.Index(self.names)[self.is_number], copy=False),
            self.notation,
            frozenset(self.dropped),
            has_header,
            tuple(line for line in self.empty_lines if self.lines[0] < line < self.lines[-1]),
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
            self.dropped.add(name)
            return False
        # A short row is never padded: the file may have been cut off.
        if len(row.cells) < width or "".join(row.cells[width:]).strip():
            raise InputError(
                f"Line {row.line} of {self.source} has {len(row.cells)} cells, but the table has {width} "
                "columns. Complete or delete the line, and quote any cell that holds the separator."
            )
        del row.cells[width:]
        return True


def parquet_cells(path: Path, request: Request) -> Cells:
    from pyarrow import ArrowException

    try:
        with path.open("rb") as file:
            frame = pd.read_parquet(file)
    except (ArrowException, OSError) as error:
        raise unreadable(path, error) from None
    if not frame.index.equals(pd.RangeIndex(len(frame))) or frame.index.name is not None:
        names = pd.Series(
            ["/".join(map(str, name)) if isinstance(name, tuple) else name for name in frame.index]
        )
        frame = pd.concat(
            [names.rename(frame.index.name or f"{UNNAMED}0"), frame.reset_index(drop=True)], axis=1
        )
    frame = frame.set_axis([clean_name(str(name)) for name in frame.columns], axis=1)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    if frame.empty:
        raise InputError(f"{path} is empty. It needs a row for each sample.")
    check_unique(frame.columns, "Column", str(path))
    dropped = frozenset(frame.columns.intersection(list(request.drop)))
    frame = frame.drop(columns=list(dropped))
    columns = list(frame.columns)
    candidates = set(may_hold_names(columns))
    texts = [
        name
        for name, dtype in frame.dtypes.items()
        if name in candidates or request.as_text(name) or dtype.kind not in "biuf"
    ]
    numbers = frame.drop(columns=texts if request.numbers else columns)
    return Cells(
        columns,
        pd.DataFrame({name: as_text(frame[name]) for name in texts}, frame.index),
        pd.DataFrame(numbers.to_numpy(float, na_value=np.nan), frame.index, numbers.columns, copy=False),
        Notation(),
        dropped,
    )


def to_numbers(
    cells: list[str], names: list[str], lines: list[int], notation: Notation, source: str
) -> np.ndarray:
    """Cells in row order as a (lines, names) array, or an error that says what kind of text is in the way."""
    values = notation.numbers(cells)
    if values is not None:
        return values.reshape(len(lines), len(names))
    shape = len(lines), len(names)
    bad = np.reshape([notation.number(cell) is None for cell in cells], shape)
    row, column = np.argwhere(bad)[0]
    cell = cells[row * len(names) + column].strip()
    place = f"line {lines[row]}, column {names[column]!r} of {source}"
    if looks_numeric(cell.replace(" ", "").replace("'", "").replace("\u00a0", "")):
        raise InputError(
            f"Cannot read {cell[:40]!r} at {place}. If the numbers have thousands separators, name the "
            "decimal mark with decimal='.' or decimal=','; otherwise correct the cell."
        )
    present = np.reshape([not is_missing(cell) for cell in cells], shape)
    labels = (bad.sum(axis=0) > 1) & (bad == present).all(axis=0)
    if labels.any():
        found = [name for name, is_label in zip(names, labels, strict=True) if is_label]
        raise InputError(
            f"These columns of {source} hold text, not numbers: {listed(found)}. Leave each out, as in "
            f"drop={found[0]!r}, or name the one that holds the sample names with ids='NAME'."
        )
    if 2 * bad[row].sum() > max(len(names), 2):
        raise InputError(
            f"Line {lines[row]} of {source} holds text such as {cell[:40]!r}, not numbers. Delete it if it "
            "is a row of units, labels or more column names."
        )
    raise InputError(
        f"{cell[:40]!r} at {place} is not a number. Correct it, or write NA if the value is missing."
    )


def _blocks(rows: Iterable[Row], most_cells: int, most_rows: int | None = None) -> Iterator[list[Row]]:
    """Rows in batches, so that a large file is never held as text."""
    block: list[Row] = []
    cells = 0
    for row in rows:
        block.append(row)
        cells += len(row.cells)
        if (cells >= most_cells and len(block) >= 8) or len(block) == most_rows:
            yield block
            block, cells = [], 0
    if block:
        yield block
