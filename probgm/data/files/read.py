"""The two readers: a table of numbers, and a table of labels or covariates that goes with one."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from probgm.data.files.cells import Cells, Request, read_cells, to_numbers
from probgm.data.files.numbers import MISSING_NUMBER, MISSING_TEXT, is_word
from probgm.data.files.rows import OTHER_ENCODINGS, open_stream
from probgm.data.names import (
    UNNAMED,
    are_feature_ids,
    check_no_hidden_ids,
    clean_name,
    find_name_column,
    has_leading_zeros,
    names_features,
    names_samples,
    spelled_alike,
    summaries_among,
    thinned,
)
from probgm.data.table import numbered
from probgm.errors import InputError, Message, Remedy, check_choice, listed, warn

_ENOUGH_TO_BE_A_COUNTER = 8


@dataclass(frozen=True)
class Format:
    """What the user has said about a file. None stands for "tell from the file"."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (None, ".", ","))
        check_choice("header", self.header, (None, True, False))
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(
                f"The separator must be one character, not {self.separator!r}.",
                Remedy("Give the one between the cells, as in {separator}.", separator=";"),
            )
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}.", *OTHER_ENCODINGS) from None


def read_table(
    path: str | os.PathLike[str],
    *,
    ids: str | bool | None = None,
    drop: str | Iterable[str] = (),
    transpose: bool = False,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Read numbers, samples by features, from delimited text, a spreadsheet or a Parquet file.

    Names stay text, and missing values become NaN. What can be told from the file needs no option;
    what is ambiguous raises an `InputError` that names the option to set.

    Args:
        ids: The column that names the rows: its heading, True for the first, or False for none.
        drop: Columns to leave out, by heading, or rows, by name.
        transpose: The file has features in rows and samples in columns.
        header: Whether the table's first row holds the column names.
        separator: The character between cells. A space stands for any run of spaces.
        decimal: "." or ",". Once it is given, thousands separators are read too.
        sheet: The sheet to read, where a workbook has several.
        encoding: The encoding of a text file.
    """
    options = Format(header, separator, decimal, sheet, encoding)
    frame, unknown = read_numbers(path, options, ids, drop, transpose)
    if unknown:
        raise InputError(f"There is no column or row {listed(sorted(unknown))} to drop in {path}.")
    return frame


def read_numbers(
    path: str | os.PathLike[str],
    options: Format,
    ids: str | bool | None,
    drop: str | Iterable[str],
    transpose: bool,
) -> tuple[pd.DataFrame, set[str]]:
    """`read_table` for one file of several: it also returns the names to drop that this one lacks."""
    unwanted = set(_names(drop))
    cells = _read(path, Request(lambda name: name == ids, drop=unwanted), options)
    frame = _numbers(cells, ids, transpose, str(path))
    unknown = unwanted - cells.dropped_columns - cells.dropped_rows
    if rows := [name for name in unknown if name in frame.index]:
        frame, unknown = frame.drop(index=rows), unknown - set(rows)
    if frame.empty:
        raise InputError(f"Every row of {path} is dropped.", "Keep some.")
    if transpose:
        features = frame.index if frame.index.dtype.kind == "O" else numbered(len(frame))
        frame = frame.T.set_axis(features, axis=1).rename_axis(index="sample", columns=None)
        frame = frame if cells.has_header else frame.reset_index(drop=True)
    dropped_samples = cells.dropped_columns if transpose else {*cells.dropped_rows, *rows}
    if summaries := summaries_among(frame.index, dropped_samples):
        raise InputError(
            f"{path} has a summary of the samples among them: {listed(summaries)}.",
            Remedy("Delete it, or leave each out, as in {drop}.", drop=summaries[0]),
        )
    return frame, unknown


def read_annotations(
    path: str | os.PathLike[str],
    columns: str | Iterable[str] | None = None,
    *,
    text: bool = False,
    ids: str | bool | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Read labels, groups or covariates, a row for each sample. Columns may hold text or numbers.

    Args:
        columns: The columns to read; by default, all but the sample names.
        text: Keep numbers as text, as labels need: 1.1 and 1.10 are two labels.

    The other options are those of `read_table`.
    """
    wanted = None if columns is None else _names(columns)
    request = Request(lambda name: wanted is None or name in wanted or name == ids, numbers=False)
    cells = _read(path, request, Format(header, separator, decimal, sheet, encoding))
    _check_has_columns(cells, wanted or [], str(path))
    candidates = [name for name in cells.columns if name not in (wanted or ()) or name == ids]
    if len(cells.columns) == 1 or (wanted and len(candidates) == 0):
        ids = ids or False
    index, name_column = _row_names(cells, candidates, ids, str(path), labels_allowed=True)
    kept = wanted or [name for name in cells.columns if name != name_column]
    return pd.DataFrame({name: _annotation(cells, name, text, str(path)) for name in kept}, index)


def _check_has_columns(cells: Cells, wanted: list[str], source: str) -> None:
    absent = [name for name in wanted if name not in cells.columns]
    if absent and (cells.text.iloc[:, :1] == absent[0]).any(axis=None):
        raise InputError(
            f"{absent[0]!r} is a row of {source}.",
            "Save it as a column, in a file with a row for each sample.",
        )
    if absent:
        raise InputError(f"{source} has no column {listed(absent)}. It has {listed(cells.columns, 10)}.")


def _names(names: str | Iterable[str]) -> list[str]:
    return [clean_name(str(name)) for name in ([names] if isinstance(names, str) else names)]


def _read(source: str | os.PathLike[str], request: Request, options: Format) -> Cells:
    """A file's cells, less the columns that have neither a name nor a value."""
    path = Path(source).expanduser()
    if path.is_dir():
        raise InputError(f"{source} is a folder.", "Name the file or files in it.")
    if not path.exists():
        raise InputError(f"There is no file {source}.", "Check the name and the folder.")
    if path.suffix.lower() in (".parquet", ".pq"):
        from probgm.data.files.parquet import parquet_cells

        cells = parquet_cells(path, request)
    else:
        with open_stream(path, options.separator, options.sheet, options.encoding) as stream:
            cells = read_cells(stream, request, options.header, options.decimal)
    unused = {name for name in cells.text if name.startswith(UNNAMED) and (cells.text[name] == "").all()}
    return replace(cells, columns=[name for name in cells.columns if name not in unused])


def _row_names(
    cells: Cells, columns: list[str], ids: str | bool | None, source: str, labels_allowed: bool = False
) -> tuple[pd.Index, str | None]:
    """The rows' names and the column that holds them; row numbers and None if there is none."""
    if isinstance(ids, str) and ids not in cells.columns:
        raise InputError(
            f"{source} has no column {ids!r}. It has {listed(cells.columns)}.",
            Remedy("Give {ids} one of them.", ids=...),
        )
    if ids is None:
        column = find_name_column(cells.text, columns, source, labels_allowed)
    else:
        column = cells.columns[0] if ids is True else ids or None
    if column is None:
        if cells.empty_lines:
            raise InputError(
                f"Line {cells.empty_lines[0]} of {source} is empty, and without sample names it could be a "
                "gap or a sample with no values.",
                "Delete it, or write NA in its cells.",
            )
        return pd.RangeIndex(len(cells.text)), None
    names = cells.text[column]
    heading = column if cells.has_header and not column.startswith(UNNAMED) else "sample"
    if (names == "").any():
        raise InputError(
            f"The row at line {names.index[names == ''][0]} of {source} has no name in column {column!r}.",
            "Give it one, or delete it if it is a row of units or totals.",
        )
    index = pd.Index(names.tolist(), name=heading)
    if index.has_duplicates:
        repeated = index[index.duplicated()]
        raise InputError(
            f"Names are repeated in column {column!r} of {source}: {listed(repeated.unique())}.",
            Remedy("Make them unique, or set {drop} if they are labels, not names.", drop=column),
        )
    return index, column


def _numbers(cells: Cells, ids: str | bool | None, transpose: bool, source: str) -> pd.DataFrame:
    index, name_column = _row_names(cells, cells.columns, ids, source)
    if ids is None and not transpose and name_column:
        _check_rows_are_samples(index, name_column, source)
    columns = [name for name in cells.columns if name != name_column]
    unnamed = [name for name in columns if name.startswith(UNNAMED)]
    if unnamed and name_column and cells.text[unnamed[0]].str.fullmatch(r"\d+").all():
        columns.remove(unnamed.pop(0))  # the row numbers that R and pandas save beside the names
    if unnamed:
        position = int(unnamed[0].removeprefix(UNNAMED)) + 1
        raise InputError(
            f"Column {position} of {source} has no name.", Remedy("Name it, or set {drop}.", drop=unnamed[0])
        )
    if not columns:
        raise InputError(
            f"There are no columns of numbers in {source}.",
            Remedy(
                "If its cells are not split, name the character between them, as in {separator}.",
                separator=";",
            ),
        )
    kept_as_text = [name for name in columns if name in cells.text]
    text = cells.text[kept_as_text]
    check_no_hidden_ids(text, source)
    values = cells.numbers.to_numpy()
    if kept_as_text:
        late = to_numbers(list(text.to_numpy().flat), kept_as_text, list(text.index), cells.notation, source)
        places = pd.Index(columns).get_indexer(kept_as_text) - np.arange(len(kept_as_text))
        values = np.insert(values, places, late, axis=1)
    if ids is None and name_column is None and len(values) >= _ENOUGH_TO_BE_A_COUNTER:
        _check_no_counter(values, columns, source)
    if not cells.has_header:
        columns = list(numbered(len(columns)))
    return pd.DataFrame(values, index, pd.Index(columns), copy=False)


def _check_rows_are_samples(names: pd.Index, heading: str, source: str) -> None:
    if names_features(heading):
        evidence = f"are named by {heading!r}"
    elif are_feature_ids(names) and not names_samples(heading):
        evidence = f"have names such as {names[0]!r}"
    else:
        return
    raise InputError(
        f"The rows of {source} {evidence}, so they seem to be features.",
        Remedy("Set {transpose} if they are.", transpose=True),
        Remedy("Set {ids} if they are the samples.", ids=heading),
    )


def _check_no_counter(values: np.ndarray, columns: list[str], source: str) -> None:
    for j in np.flatnonzero(values[1] - values[0] == 1):
        if (np.diff(values[:, j]) == 1).all():
            raise InputError(
                f"Column {columns[j]!r} of {source} counts the rows.",
                Remedy("Set {ids} if it names the samples.", ids=columns[j]),
                Remedy("Set {ids} if it is a feature.", ids=False),
            )


def _annotation(cells: Cells, name: str, as_text: bool, source: str) -> np.ndarray:
    """A column of numbers if it is mostly numbers, so that one typo does not make a category of each."""
    column = cells.text[name]
    lowered = column.str.lower()
    present = thinned(column[~lowered.isin(MISSING_NUMBER)])
    if as_text or 2 * sum(map(is_word, present)) >= len(present) or has_leading_zeros(column):
        labels = column.mask(lowered.isin(MISSING_TEXT))
        if alike := spelled_alike(labels.dropna().unique()):
            warn(
                Message(
                    f"Column {name!r} of {source} has the labels {listed(alike)}, which are kept apart.",
                    "Spell them alike if they are the same.",
                )
            )
        return labels.to_numpy(object)
    return to_numbers(column.tolist(), [name], list(column.index), cells.notation, source)[:, 0]
