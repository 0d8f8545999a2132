"""A file's cells as a frame: which column names the rows, and what the others hold."""

import numpy as np
import pandas as pd

from probgm.data.files.cells import Cells
from probgm.data.files.numbers import A_LONG_TABLE, MISSING_NUMBER, MISSING_TEXT, is_word, to_numbers
from probgm.data.files.orientation import check_samples_in_rows
from probgm.data.files.rows import NAME_THE_SEPARATOR
from probgm.data.names import (
    UNNAMED,
    check_no_hidden_ids,
    find_name_column,
    has_leading_zeros,
    made_unique,
    numbered,
    repeats,
    spelled_alike,
    thinned,
)
from probgm.errors import InputError, Message, Remedy, listed, warn

_ENOUGH_TO_BE_A_COUNTER = 8
_TRIPLETS = (["i", "j", "x"], ["row", "col", "data"], ["row", "col", "value"])  # as R and SciPy call them


def numeric_frame(cells: Cells, ids: str | bool | None, transpose: bool | None) -> pd.DataFrame:
    """The numbers, laid out as in the file."""
    source = cells.source
    index, name_column = _row_names(cells, cells.columns, ids)
    columns = [name for name in cells.columns if name != name_column]
    if name_column:
        _check_not_long(index, columns, source)
        if ids is None and transpose is None and columns:
            check_samples_in_rows(index, name_column, columns if cells.has_header else [], source)
        index = (
            _distinct_features(index, source) if transpose else _distinct_samples(index, name_column, source)
        )
    unnamed = [name for name in columns if name.startswith(UNNAMED)]
    if unnamed and name_column and cells.text[unnamed[0]].str.fullmatch(r"\d+").all():
        columns.remove(unnamed.pop(0))  # the row numbers that R and pandas save beside the names
    if unnamed:
        position = unnamed[0].removeprefix(UNNAMED)
        position = str(int(position) + 1) if position.isdecimal() else repr(unnamed[0])
        raise InputError(
            f"Column {position} of {source} has no name.", Remedy("Name it, or set {drop}.", drop=unnamed[0])
        )
    if not columns:
        raise InputError(
            f"{source} has no columns of numbers, or its cells are not split.", NAME_THE_SEPARATOR
        )
    if name_column is None and ids is None and [name.lower() for name in columns] in _TRIPLETS:
        row, column, value = columns
        raise InputError(
            f"{source} has the columns {listed(columns)}, as a sparse matrix's entries have.",
            "Save the matrix as .mtx, which keeps its size and its zeros.",
            Remedy("Set {long} if the entries left out are missing.", long=f"{row},{column},{value}"),
        )
    values = cells.numbers
    if kept_as_text := [name for name in columns if name in cells.text]:
        check_no_hidden_ids(cells.text[kept_as_text], source)
        places = pd.Index(columns).get_indexer(kept_as_text) - np.arange(len(kept_as_text))
        values = np.insert(values, places, _parsed(cells, kept_as_text), axis=1)
    if ids is None and name_column is None and len(values) >= _ENOUGH_TO_BE_A_COUNTER:
        _check_no_counter(values, columns, source)
    return pd.DataFrame(values, index, columns if cells.has_header else numbered(len(columns)), copy=False)


def annotation_frame(cells: Cells, wanted: list[str], ids: str | bool | None, as_text: bool) -> pd.DataFrame:
    """The `wanted` columns, or else all but the names, each as numbers or as labels."""
    if absent := [name for name in wanted if name not in cells.columns]:
        if (cells.text.iloc[:, :1] == absent[0]).any(axis=None):
            raise InputError(
                f"{absent[0]!r} is a row of {cells.source}.",
                "Save it as a column, in a file with a row for each sample.",
            )
        raise InputError(
            f"{cells.source} has no column {listed(absent)}. It has {listed(cells.columns, 10)}."
        )
    candidates = [name for name in cells.columns if name not in wanted or name == ids]
    if len(cells.columns) == 1 or (wanted and not candidates):
        ids = ids or False
    index, name_column = _row_names(cells, candidates, ids, labels_allowed=True)
    index = _distinct_samples(index, name_column, cells.source) if name_column else index
    kept = wanted or [name for name in cells.columns if name != name_column]
    return pd.DataFrame({name: _annotation(cells, name, as_text) for name in kept}, index)


def _row_names(
    cells: Cells, columns: list[str], ids: str | bool | None, labels_allowed: bool = False
) -> tuple[pd.Index, str | None]:
    """The rows' names and the column that holds them; row numbers and None if there is none."""
    source = cells.source
    if isinstance(ids, str) and ids not in cells.columns:
        raise InputError(
            f"{source} has no column {ids!r}. It has {listed(cells.columns)}.",
            Remedy("Give {ids} one of them.", ids=...),
        )
    if ids is None:
        column = find_name_column(cells.text, columns, source, labels_allowed)
    else:
        column = next(iter(cells.columns), None) if ids is True else ids or None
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
    return pd.Index(names.tolist(), name=heading), column


def _check_not_long(names: pd.Index, others: list[str], source: str) -> None:
    """Without its columns of names, a long table would pass for one feature of many samples."""
    if len(others) <= 2 and 2 * names.nunique() <= len(names):
        raise InputError(
            f"Names are repeated in column {names.name!r} of {source}, as in a long table.",
            A_LONG_TABLE,
            "If it has a row for each sample, give each a name of its own.",
        )


def _distinct_samples(names: pd.Index, column: str, source: str) -> pd.Index:
    if names.has_duplicates:
        raise InputError(
            f"Names are repeated in column {column!r} of {source}: {listed(repeats(names))}.",
            Remedy(
                "Make them unique, or set {drop} if they are the samples' labels, not names.", drop=column
            ),
        )
    return names


def _distinct_features(names: pd.Index, source: str) -> pd.Index:
    """Several probes or accessions often have one gene's symbol."""
    if names.has_duplicates:
        warn(f"Features are repeated in {source}: {listed(repeats(names))}. Later rows get -1, -2 and so on.")
    return made_unique(names)


def _check_no_counter(values: np.ndarray, columns: list[str], source: str) -> None:
    for j in np.flatnonzero(values[1] - values[0] == 1):
        if (np.diff(values[:, j]) == 1).all():
            raise InputError(
                f"Column {columns[j]!r} of {source} counts the rows.",
                Remedy("Set {ids} if it names the samples.", ids=columns[j]),
                Remedy("Set {ids} if it is a feature.", ids=False),
            )


def _annotation(cells: Cells, name: str, as_text: bool) -> np.ndarray:
    """A column of numbers if it is mostly numbers, so that one typo does not make a category of each."""
    column = cells.text[name]
    lowered = column.str.lower()
    present = thinned(column[~lowered.isin(MISSING_NUMBER)])
    if as_text or 2 * sum(map(is_word, present)) >= len(present) or has_leading_zeros(column):
        labels = column.mask(lowered.isin(MISSING_TEXT))
        if alike := spelled_alike(labels.dropna().unique()):
            problem = (
                f"Column {name!r} of {cells.source} has the labels {listed(alike)}, which are kept apart."
            )
            warn(Message(problem, "Spell them alike if they are the same."))
        return labels.to_numpy(object)
    return _parsed(cells, [name])[:, 0]


def _parsed(cells: Cells, columns: list[str]) -> np.ndarray:
    """Columns that were kept as text, as a (rows, columns) array of numbers."""
    text = cells.text[columns]
    return to_numbers(list(text.to_numpy().flat), columns, text.index, cells.notation, cells.source)
