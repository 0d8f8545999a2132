"""Long tables: a row for each value, with its sample, its feature and perhaps its view."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from probgm.data.annotated import Matrix, Views
from probgm.data.files.numbers import MISSING_TEXT, Notation, to_numbers
from probgm.data.files.rows import DAMAGED, OPENERS, reading
from probgm.data.memory import check_size, require_memory
from probgm.data.names import clean_name, has_leading_zeros, names_features, names_samples
from probgm.errors import InputError, Remedy, listed

_FEATURE = re.compile(r"variable|analyte|marker|item|parameter|measure|name|key", re.IGNORECASE)
_VALUE = re.compile(r"values?|counts?|expression|abundance|intensity|concentration", re.IGNORECASE)
_VIEW = re.compile(r"view|assay|modality|omics?", re.IGNORECASE)


class Long(NamedTuple):
    """The headings of a long table."""

    sample: str
    feature: str
    value: str
    view: str | None = None

    @classmethod
    def of(cls, long: str | Sequence[str]) -> Long:
        names = [clean_name(name) for name in (long.split(",") if isinstance(long, str) else long)]
        if len(names) not in (3, 4) or len(set(names)) < len(names):
            raise InputError(
                f"A long table has three or four columns to name, not {listed(names)}.",
                Remedy("Give them in this order: {long}.", long="SAMPLE,FEATURE,VALUE,VIEW"),
            )
        return cls(*names)

    @classmethod
    def among(cls, columns: Sequence[str]) -> Long | None:
        """The headings, if they say that the table is long, as MOFA's `sample, feature, view, value` do."""
        if len(values := list(filter(_VALUE.fullmatch, columns))) != 1:
            return None
        samples, views = list(filter(names_samples, columns)), list(filter(_VIEW.fullmatch, columns))
        features = list(filter(names_features, columns)) or list(filter(_FEATURE.fullmatch, columns))
        is_clear = len(samples) == len(features) == 1 and len(views) < 2
        return cls(*samples, *features, *values, *views) if is_clear else None


def read_long(
    path: Path, encoding: str, separator: str, skip: int, names: list[str], long: Long, notation: Notation
) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows after line `skip`: their labels as categories by line number, and their values."""
    labels = pa.dictionary(pa.int32(), pa.string())
    with (
        reading(path, pa.ArrowException, UnicodeError, *DAMAGED),
        OPENERS.get(path.suffix.lower(), open)(path, "rb") as file,
    ):
        table = csv.read_csv(
            file,
            csv.ReadOptions(
                use_threads=False, skip_rows=skip, column_names=names, encoding=encoding.removesuffix("-sig")
            ),
            csv.ParseOptions(
                delimiter=separator,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, labels) | {long.value: pa.string()}),
        )
    text = table.drop_columns(long.value).to_pandas().set_axis(pd.RangeIndex(len(table)) + skip + 1)
    cells = table[long.value].combine_chunks()
    if (values := notation.numbers(cells)) is None:
        values = to_numbers(cells.to_pylist(), [long.value], text.index, notation, str(path))
    filled = ~((text[long.sample] == "") & (text[long.feature] == "")).to_numpy() | ~np.isnan(values)
    return text[filled], values[filled, None]


def widened(
    text: pd.DataFrame, values: np.ndarray, long: Long, notation: Notation, source: str
) -> Matrix | Views:
    """Samples by features, in order of first appearance, with NaN where there is no row.

    `text` is indexed by line. Its other columns with one value for each sample become the views' `obs`.
    """
    rows, samples = _coded(text[long.sample], source)
    columns, features = _coded(text[long.feature], source)
    views, names = (np.zeros(len(text), int), [""]) if long.view is None else _coded(text[long.view], source)
    tables = {}
    for code, name in enumerate(names):
        own = np.flatnonzero(views == code)
        (row, present), (column, measured) = pd.factorize(rows[own]), pd.factorize(columns[own])
        check_size(len(present), len(measured), source)
        require_memory(9.0 * len(present) * len(measured), f"Widening {source}", "Select features first.")
        table, seen = (
            np.full((len(present), len(measured)), np.nan),
            np.zeros(len(present) * len(measured), bool),
        )
        table[row, column], seen[row * len(measured) + column] = values[own], True
        if seen.sum() < len(own):
            again = own[pd.Index(row * len(measured) + column).duplicated().argmax()]
            raise InputError(
                f"Line {text.index[again]} of {source} has a second value of {features[columns[again]]!r} "
                f"for {samples[rows[again]]!r}.",
                "Give each visit or replicate a sample name of its own, or average them.",
            )
        tables[name] = pd.DataFrame(
            table, samples[present].rename(long.sample), features[measured], copy=False
        )
    first = np.unique(rows, return_index=True)[1] if text.shape[1] > 2 + bool(long.view) else rows[:0]
    obs = {
        name: _typed(column.iloc[first].astype(object).map(clean_name), notation)
        for name, column in text.items()
        if name not in long and ((codes := pd.factorize(column)[0]) == codes[first][rows]).all()
    }
    known = pd.DataFrame(obs, samples)
    if long.view is None:
        return Matrix(tables[""].to_numpy(), tables[""].index, tables[""].columns, known)
    return Views(tables, known)


def _typed(column: pd.Series, notation: Notation) -> np.ndarray:
    numbers = None if has_leading_zeros(column) else notation.numbers(column.tolist())
    return column.mask(column.str.lower().isin(MISSING_TEXT)).to_numpy(object) if numbers is None else numbers


def _coded(column: pd.Series, source: str) -> tuple[np.ndarray, pd.Index]:
    codes, spellings = pd.factorize(column)
    merged, names = pd.factorize(pd.Index([clean_name(spelling) for spelling in spellings]))
    if "" in names:
        line = column.index[(merged[codes] == names.get_loc("")).argmax()]
        raise InputError(
            f"Line {line} of {source} has no {column.name!r}.", "Fill it in, or delete the line."
        )
    return merged[codes], names
