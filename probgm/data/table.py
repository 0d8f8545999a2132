"""One table of samples by features, from a frame, an array or a file."""

from dataclasses import dataclass
from numbers import Number
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.annotated import Matrix, Views, is_anndata, is_mudata, selected
from probgm.data.files import read_table
from probgm.data.memory import check_size, require_memory
from probgm.data.names import (
    UNNAMED,
    as_text,
    check_no_hidden_ids,
    check_unique,
    find_name_column,
    flat_names,
    is_numbered,
    is_text,
    may_hold_names,
    names_samples,
    numbered,
)
from probgm.errors import InputError, listed

MAX_MAGNITUDE = 1e100  # far larger values overflow when they are squared and summed


@dataclass(frozen=True, eq=False)
class Table:
    """Finite numbers, with NaN for missing. `values` may be the user's own array: never write to it."""

    values: np.ndarray  # (samples, features), float32 or float64
    samples: pd.Index
    features: pd.Index
    named_samples: bool = True  # false where rows are only numbered, and so are matched by position
    named_features: bool = True

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.values, self.samples, self.features, copy=False)


def as_table(source: Any, name: str = "the data") -> Table:
    """Check a frame, an array or a file. `name` is how messages refer to it, such as "view 'mrna'"."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | PathLike):
        source = read_table(source)
    source = unwrapped(source, name)
    table = _from_frame(source, name) if isinstance(source, pd.DataFrame) else _from_array(source, name)
    if 0 in table.values.shape:
        raise InputError(
            f"There are no rows or no columns in {name}.", "Give samples in rows, features in columns."
        )
    check_finite(table, name)
    return table


def unwrapped(source: Any, name: str) -> Any:
    """Other libraries' containers as a frame or an array. They are known by their methods, not imported."""
    if is_anndata(source) or is_mudata(source):
        source = selected(source)
    if isinstance(source, Views):
        raise InputError(f"There are several views in {name}: {listed(source)}.", "Give one table.")
    if isinstance(source, Matrix):
        return source.frame(name) if source.is_named else source.frame(name).to_numpy()
    if not isinstance(source, pd.DataFrame | pd.Series):
        shape: tuple[int, ...] = getattr(source, "shape", ())
        if len(shape) == 2:
            check_size(shape[0], shape[1], name)
            if not isinstance(source, np.ndarray):
                require_memory(
                    8.0 * shape[0] * shape[1], f"Loading {name}", "Select samples or features first."
                )
        if len(shape) > 2:
            raise InputError(
                f"There are {len(shape)} dimensions in {name}.", "Reshape it to samples by features."
            )
        if hasattr(source, "to_memory"):  # the sparse X of a backed AnnData
            source = source.to_memory()
        if hasattr(source, "to_pandas") and len(getattr(source, "dims", ())) <= len(shape or [0]):
            source = source.to_pandas()  # xarray, Arrow, Polars
        elif hasattr(source, "toarray"):  # SciPy's sparse matrices, whose absent entries are zeros
            source = source.toarray()
        elif isinstance(source, np.ndarray) and source.dtype.names and source.ndim == 1:
            source = pd.DataFrame(source)
    return source.to_frame() if isinstance(source, pd.Series) else source


def check_finite(table: Table, name: str) -> None:
    # These reductions skip NaN and need no temporary of the table's size.
    lowest, highest = np.fmin.reduce(table.values, axis=None), np.fmax.reduce(table.values, axis=None)
    for extreme in (lowest, highest):
        if abs(float(extreme)) > MAX_MAGNITUDE:
            row, column = np.argwhere(table.values == extreme)[0]
            what = "an infinite value" if np.isinf(extreme) else f"a value beyond {MAX_MAGNITUDE:g}"
            raise InputError(
                f"There is {what} in {name}, at sample {listed([table.samples[row]])}, column "
                f"{listed([table.features[column]])}.",
                "Replace it, or mark it as missing with NaN.",
            )


def _candidates(frame: pd.DataFrame) -> pd.DataFrame:
    """As text, the columns that hold words, or whole numbers under a heading that marks them as ids."""
    text = {}
    for heading in may_hold_names([heading for heading in frame.columns if isinstance(heading, str)]):
        column = pd.Series(as_text(frame[heading]), dtype=object)
        marked = heading.startswith(UNNAMED) or names_samples(heading)
        if (marked and column.str.fullmatch(r"\d+").all()) or (
            frame[heading].dtype.kind == "O" and is_text(column)
        ):
            text[heading] = column
    return pd.DataFrame(text)


def with_names_as_index(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """Move the sample names to the index, where a frame was read or reset with them in a column."""
    if frame.shape[1] < 2 or frame.index.name is not None or frame.index.dtype.kind not in "iu":
        return frame
    text = _candidates(frame)
    column = find_name_column(text, list(text), name, labels_allowed=True)
    if column is None or not frame[column].is_unique:
        return frame
    row_numbers = [other for other in text if other.startswith(UNNAMED) and other != column]
    named = frame.drop(columns=row_numbers).set_index(column)
    return named.rename_axis("sample") if column.startswith(UNNAMED) else named


def _from_frame(frame: pd.DataFrame, name: str) -> Table:
    check_size(len(frame), frame.shape[1], name)
    check_unique(flat_names(frame.columns), "Column", name)
    frame = with_names_as_index(frame, name)
    samples, features = flat_names(frame.index), flat_names(frame.columns)
    check_unique(samples, "Sample", name)
    if samples.hasnans or features.hasnans:
        raise InputError(f"A sample or column of {name} has no name.", "Name it, or drop it.")
    check_no_hidden_ids(_candidates(frame), name)
    kinds = frame.dtypes
    suspect = kinds.isin([kind for kind in set(kinds) if kind.kind not in "biuf"]).to_numpy()
    unusable = [features[j] for j in np.flatnonzero(suspect) if not _holds_numbers(frame.iloc[:, j])]
    if unusable:
        raise InputError(
            f"These columns of {name} are not numeric: {listed(unusable)}.",
            "Drop them, convert them to numbers, or make the sample names the index.",
        )
    precision = np.float32 if set(kinds) == {np.dtype(np.float32)} else np.float64
    if suspect.any():
        values = _from_objects(frame.to_numpy(object))
    elif all(isinstance(kind, np.dtype) for kind in set(kinds)):
        values = frame.to_numpy(precision)
    else:
        values = frame.to_numpy(precision, na_value=np.nan)
    return Table(values, samples, features, named_samples=not is_numbered(samples))


def _holds_numbers(values: pd.Series | np.ndarray) -> bool:
    """Whether objects are all real numbers or missing. Categories are labels; digits in text may be ids."""
    if values.dtype != object:
        return False
    objects = np.asarray(values)
    kinds = set(map(type, objects[~pd.isna(objects)]))
    return all(issubclass(kind, Number | np.bool_) and not issubclass(kind, complex) for kind in kinds)


def _from_objects(objects: np.ndarray) -> np.ndarray:
    return np.where(pd.isna(objects), np.nan, objects).astype(np.float64)


def _from_array(array: Any, name: str) -> Table:
    try:
        values = np.asarray(array)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length.", "Write NaN for a missing value.") from None
    if values.ndim not in (1, 2) or not (values.dtype.kind in "biuf" or _holds_numbers(values)):
        raise InputError(
            f"Cannot use {name} as a table of numbers.",
            "Give it as a frame, a file or a numeric array of samples by features.",
        )
    if values.dtype == object:
        values = _from_objects(values)
    elif values.dtype != np.float32:
        values = values.astype(np.float64, copy=False)
    if np.ma.is_masked(array):
        values = np.where(np.ma.getmaskarray(array), np.nan, values)
    values = values[:, None] if values.ndim == 1 else values
    return Table(values, pd.RangeIndex(len(values), name="sample"), numbered(values.shape[1]), False, False)


def positions_in(names: pd.Index, wanted: pd.Index) -> np.ndarray:
    """Where each wanted name is, or -1. Names of different types are compared as text: 7 is "7"."""
    if names.inferred_type != wanted.inferred_type:
        text = pd.Index(as_text(names))
        if text.is_unique:
            return text.get_indexer(as_text(wanted))
    return names.get_indexer(wanted)


def match_columns(table: Table, features: pd.Index, name: str = "the data") -> np.ndarray:
    """New samples' values in the order of the fitted `features`: by name, or by position for an array."""
    positions = positions_in(table.features, features)
    nameless = is_numbered(table.features) or features.equals(numbered(len(features)))
    if not table.named_features or (nameless and (positions < 0).all()):
        if len(table.features) != len(features):
            raise InputError(
                f"There are {len(table.features)} columns in {name}, but the fit has {len(features)}.",
                "Give the same columns in the same order.",
            )
        return table.values
    if (positions < 0).any():
        raise InputError(
            f"These fitted columns are absent from {name}: {listed(features[positions < 0])}.",
            "Add them, filled with NaN if they were not measured.",
        )
    in_order = np.array_equal(positions, np.arange(len(table.features)))
    return table.values if in_order else table.values[:, positions]
