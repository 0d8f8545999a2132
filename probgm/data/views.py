"""Several tables of the same samples, lined up by sample name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.annotated import Layer, Views, check_selection, is_anndata, is_mudata, selected
from probgm.data.files.read import read_contents
from probgm.data.side import is_by_view, is_positional
from probgm.data.table import Table, as_table, positions_in
from probgm.errors import InputError, Remedy, listed

MAX_VIEWS = 2000
_CORNER = 100  # rows and columns that show whether a table is symmetric


@dataclass(frozen=True, eq=False)
class Aligned:
    samples: pd.Index  # every sample of any view, in order of first appearance
    tables: dict[str, Table]
    rows: dict[str, np.ndarray | None]  # where each table's rows go; None where they are `samples` already

    def spread(self, name: str, values: np.ndarray) -> np.ndarray:
        """Values with the rows of one table, moved to `samples`, with NaN for the absent."""
        rows = self.rows[name]
        if rows is None:
            return values
        spread = np.full((len(self.samples), values.shape[1]), np.nan, values.dtype)
        spread[rows] = values
        return spread

    def check_order(self, **side: Any) -> None:
        """Values with no sample names need the views to agree on one order."""
        count = len(self.samples)
        orders = [self.rows[name] for name, table in self.tables.items() if len(table.samples) == count]
        if orders and all(rows is None or (rows == np.arange(count)).all() for rows in orders):
            return
        for name, values in side.items():
            for part in values.values() if is_by_view(values) else [values]:
                if part is not None and is_positional(part, self.samples, name):
                    raise InputError(
                        f"The views list their samples in different orders, so {name} needs sample names.",
                        "Give it as a series or a frame with those as its index.",
                    )


def place_of(view: str) -> str:
    return f"view {view!r}"


def received(data: Any, layer: Layer = None, highly_variable: bool | None = None) -> Any:
    """The data that a model was given, with files opened and each AnnData's matrix chosen."""
    check_selection(data := _opened(data), layer, highly_variable)
    data = selected(data, layer, highly_variable)
    if len(tables := list(by_name(data).values())) == 1:  # beside others, a view may be of similarities
        _check_not_pairwise(tables[0])
    return data


def _check_not_pairwise(table: Any) -> None:
    """A matrix of correlations or distances, or one triangle of it, would pass for as many samples."""
    if (
        not isinstance(table, pd.DataFrame | np.ndarray)
        or table.ndim != 2
        or table.shape[0] != table.shape[1]
    ):
        return
    corner = pd.DataFrame(table[:_CORNER]).iloc[:, :_CORNER]
    if len(corner) < 4 or any(dtype.kind not in "iuf" for dtype in corner.dtypes):
        return
    values = corner.to_numpy(float, na_value=np.nan)
    above, below = (x[np.triu_indices(len(values), 1)] for x in (values, values.T))
    pairs = np.fmax(above, below)
    # Sparse counts can be symmetric by being nearly all zero.
    if np.allclose(pairs, np.fmin(above, below), rtol=1e-3, atol=0) and np.count_nonzero(pairs) > 2:
        raise InputError(
            "The table is symmetric, like a matrix of correlations, covariances or distances.",
            "Give the data that it was computed from, with a row for each sample.",
        )


def received_anew(data: Any, layer: Layer) -> Any:
    """New samples, from the layer that was fitted. Their features are found by name among all."""
    data = _opened(data)
    if isinstance(layer, Mapping) and isinstance(data, list | tuple) and any(map(is_anndata, data)):
        raise InputError("The fit has a layer for each view.", "Give the new views in a dict, by name.")
    if isinstance(layer, Mapping) and is_anndata(data):  # only a fit of one view takes a lone table
        layer = next(iter(layer.values()), None)
    return selected(data, layer, highly_variable=False)


def _opened(data: Any) -> Any:
    if isinstance(data, Mapping) and not isinstance(data, Views):
        return {name: _opened(view) for name, view in data.items()}
    if isinstance(data, list | tuple) and is_several(data):
        return [_opened(view) for view in data]
    try:
        return read_contents(data)[0] if isinstance(data, str | PathLike) else data
    except InputError as error:
        has_option = any(not name.startswith("read_") for each in error.remedies for name in each.settings)
        raise InputError(
            error.message,
            *["Options for files go to `pg.read_table`, whose result can be fitted."] * has_option,
        ) from None


def align(data: Any) -> Aligned:
    """Check the views and match their rows: by name, or by position where a view has no names."""
    sources = by_name(data)
    if not 1 <= len(sources) <= MAX_VIEWS:
        raise InputError(f"There are {len(sources)} views.", f"Give from 1 to {MAX_VIEWS}.")
    tables = {name: as_table(source, place_of(name)) for name, source in sources.items()}
    tables = _with_row_numbers(tables)
    named = [name for name, table in tables.items() if table.named_samples]
    samples = tables[named[0] if named else next(iter(tables))].samples
    rows: dict[str, np.ndarray | None] = dict.fromkeys(tables)
    for name in named[1:]:
        own = tables[name].samples
        if not own.equals(samples):
            positions = positions_in(samples, own)
            new = positions < 0
            positions[new] = len(samples) + np.arange(new.sum())
            samples, rows[name] = samples.append(own[new]).rename(samples.name), positions
    for name, table in tables.items():
        if table.named_samples and rows[name] is None and len(table.samples) < len(samples):
            rows[name] = np.arange(len(table.samples))
    _check_positional(tables, len(samples), reordered=any(r is not None for r in rows.values()))
    return Aligned(samples, tables, rows)


def is_several(data: Any) -> bool:
    """Whether the data are a collection of tables, such as a dict, a MuData or a list, and not one table."""
    if isinstance(data, list | tuple):
        return not all(map(_is_row, data))
    return isinstance(data, Mapping) or (is_mudata(data) and data.axis != 1)


def by_name(data: Any) -> dict[str, Any]:
    """Each view as it was given."""
    data = selected(data) if is_mudata(data) else data
    if not is_several(data) or isinstance(data, list | tuple):
        return {f"view{m + 1}": source for m, source in enumerate(data if is_several(data) else [data])}
    views = {str(name): source for name, source in data.items()}
    if len(views) < len(data):
        raise InputError(f"Two views have the same name among {listed(data)}.", "Rename one.")
    return views


def _is_row(item: Any) -> bool:
    return isinstance(item, list | tuple) and all(map(np.isscalar, item))


def _with_row_numbers(tables: dict[str, Table]) -> dict[str, Table]:
    """Beside a frame that was sorted or filtered, another's row numbers 0, 1, 2... are names too."""
    numbered = [name for name, table in tables.items() if table.named_features and not table.named_samples]
    whole = [
        name for name, table in tables.items() if table.named_samples and table.samples.dtype.kind in "iu"
    ]
    for name, other in product(numbered, whole):
        labels = tables[other].samples
        inside = labels.isin(tables[name].samples)
        if inside.all():
            tables = {**tables, name: replace(tables[name], named_samples=True)}
        elif inside.any() and (labels.name is None or not labels.is_monotonic_increasing):
            raise InputError(
                f"The rows of {place_of(name)} are numbered from 0, and those of {place_of(other)} have "
                f"other numbers ({listed(labels, 3)}).",
                "Give both the samples' names as their index.",
            )
    return tables


def _check_positional(tables: dict[str, Table], n_samples: int, reordered: bool) -> None:
    for name, table in tables.items():
        if table.named_samples:
            continue
        if len(table.samples) != n_samples:
            raise InputError(
                f"There are {len(table.samples)} rows in {place_of(name)} and {n_samples} samples elsewhere.",
                "Give every view the samples' names as its index, or the same rows in the same order.",
            )
        if reordered:
            raise InputError(
                f"The rows of {place_of(name)} have no names, and the other views list theirs in different "
                "orders.",
                "Give it the samples' names as its index.",
            )


def split_views(table: Any, by: Any) -> dict[str, pd.DataFrame]:
    """Split one wide table into views by a label for each column, such as a voxel's region.

    Parameters
    ----------
    table : DataFrame, array or path, of shape (n_samples, n_features)
        The numbers, with NaN for missing values.
    by : Series, mapping or sequence
        Each column's view. A series or mapping is matched by column name, and a sequence by position.
        Columns labelled NaN or None are left out.

    Returns
    -------
    dict of str to pandas.DataFrame
        For each label, in order of its first column, a frame of all the samples by that label's columns.

    Examples
    --------
    >>> voxels = pd.DataFrame(np.eye(4), columns=["a", "b", "c", "d"])
    >>> views = pg.split_views(voxels, by={"a": "V1", "b": "V2", "c": "V1", "d": None})
    >>> {region: list(view.columns) for region, view in views.items()}
    {'V1': ['a', 'c'], 'V2': ['b']}
    """
    checked = as_table(table, "the table")
    frame = checked.frame()
    frame = frame if checked.named_samples else frame.reset_index(drop=True)
    labels = pd.Series(by)
    named = isinstance(by, Mapping) or not labels.index.equals(pd.RangeIndex(len(labels)))
    if named and (checked.named_features or labels.index.isin(frame.columns).any()):
        if labels.index.has_duplicates:
            raise InputError("Some columns have two labels.", Remedy("Give each column one in {by}.", by=...))
        positions = positions_in(labels.index, frame.columns)
        if (positions < 0).any():
            raise InputError(
                f"There is no label for columns {listed(frame.columns[positions < 0])}.",
                Remedy("Give each a label in {by}, or a missing value to leave it out.", by=...),
            )
        labels = labels.iloc[positions]
    elif len(labels) != frame.shape[1]:
        raise InputError(f"There are {len(labels)} labels for {frame.shape[1]} columns.", "Give one each.")
    # Whole numbers stay whole when a missing label has made them floats.
    codes, names = pd.factorize(labels.convert_dtypes())
    return {str(name): frame.iloc[:, codes == code] for code, name in enumerate(names)}
