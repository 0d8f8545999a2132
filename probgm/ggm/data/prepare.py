"""Data for the mixture: which rows and columns can be fitted, on what scale, and with which known labels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from probgm.data.memory import require_memory
from probgm.data.side import per_sample
from probgm.data.table import MAX_MAGNITUDE, as_table, match_columns
from probgm.errors import InputError, counted, listed
from probgm.ggm.data import screening

if TYPE_CHECKING:
    from probgm.ggm.data.pieces import Pieces

MIN_SAMPLES = 10
MAX_VARIABLES = 2000
MIN_CLASS = 3  # samples, where every label is known

_COPIES = 4  # of the data, at the peak of a fit in memory
_MATRICES = 80  # of p x p, at the peak of a search that finds few subgroups


@dataclass(frozen=True, eq=False)
class Scaling:
    """From a user's columns to the values that the solver sees: (transformed x - centre) / spread."""

    columns: pd.Index  # all that were given
    kept: np.ndarray  # positions of those that are modelled
    centre: np.ndarray
    spread: np.ndarray
    normal_scores: tuple[tuple[np.ndarray, np.ndarray], ...] | None  # each column's values and their scores

    @property
    def variables(self) -> pd.Index:
        return self.columns[self.kept]

    def apply(self, values: np.ndarray) -> np.ndarray:
        """For the modelled columns. A new value takes the score between its neighbours', or the last one."""
        if self.normal_scores is not None:
            values = _interpolate(values, self.normal_scores)
        return (values - self.centre) / self.spread

    def new_samples(self, source: Any) -> tuple[np.ndarray, pd.Index]:
        """Scaled values and sample names. Columns that were set aside may be present or not."""
        if isinstance(source, pd.Series):  # one sample, since a fit has at least two variables
            source = source.to_frame().T.infer_objects()
        elif isinstance(source, np.ndarray) and source.ndim == 1 and not source.dtype.names:
            source = source[None]
        table = as_table(source, "the new data")
        if table.named_features or len(table.features) == len(self.kept):
            values = match_columns(table, self.variables, "the new data")
        else:
            values = match_columns(table, self.columns, "the new data")[:, self.kept]
        return self.apply(values.astype(float, copy=False)), table.samples

    def log_jacobian(self, values: np.ndarray) -> np.ndarray:
        """(n,): what turns a log density of scaled rows into one in the data's units."""
        return -(~np.isnan(values) @ np.log(self.spread))


@dataclass(frozen=True, eq=False)
class MixtureData:
    values: np.ndarray  # (n, p): every sample, scaled, NaN where missing
    samples: pd.Index
    fitted: np.ndarray  # the rows that shape the fit, in an order that does not depend on the given one
    scaling: Scaling
    labels: np.ndarray | None  # (n,): positions in `classes`, or -1
    classes: pd.Index
    warnings: tuple[str, ...]
    pieces: "Pieces | None" = None  # where the rows are, if `values` and `fitted` hold none of them


def prepare(source: Any, labels: Any = None, scale: bool = True, transform: str | None = None) -> MixtureData:
    """Check the data, and set aside the rows and columns on which a Gaussian mixture would degenerate."""
    if len(getattr(source, "shape", ())) == 2:
        require_room(*source.shape)
    table = as_table(source)
    require_room(*table.values.shape)
    check_usable(*table.values.shape)
    values = table.values.astype(float, copy=False)
    codes, classes = known_labels(labels, table.samples)
    notes: list[str] = []

    kept = screening.varying_columns(values, np.arange(values.shape[1]), table, notes)
    check_usable(len(values), len(kept))
    values = select_columns(values, kept)
    rows = screening.distinct_rows(values, table, notes)
    check_usable(len(rows), len(kept))
    scores = tuple(_normal_scores(column) for column in values[rows].T) if transform == "rank" else None
    shown = values if scores is None else _interpolate(values, scores)
    rows = screening.inliers(shown, rows, table, notes)
    check_usable(len(rows), len(kept))

    fitted = shown[rows]
    usable = screening.varying_columns(fitted, kept, table, notes)
    varying = select_columns(fitted, np.searchsorted(kept, usable))
    usable = screening.independent_columns(varying, usable, table, notes)
    check_usable(len(rows), len(usable))
    positions = np.searchsorted(kept, usable)
    fitted = select_columns(fitted, positions)

    standard, centre, spread = screening.standardise(fitted)
    scores = None if scores is None else tuple(scores[position] for position in positions)
    scaling = scaling_of(table.features, usable, centre, spread, scale, scores)
    rows = rows[central_first(standard)]
    if codes is not None:
        check_classes(np.bincount(codes[rows] + 1, minlength=len(classes) + 1), classes)
    scaled = scaling.apply(select_columns(values, positions))
    return MixtureData(scaled, table.samples, rows, scaling, codes, classes, tuple(notes))


def require_room(n: int, p: int) -> None:
    """For the networks of p variables, and n rows in memory."""
    networks = 8.0 * _MATRICES * p * p
    require_memory(
        networks,
        f"A search among networks of {p:,} variables",
        f"Keep the most variable columns, {MAX_VARIABLES} at most, or transpose the table if its samples are "
        "in columns.",
    )
    require_memory(
        networks + 8.0 * _COPIES * n * p,
        f"A mixture of {n:,} samples by {p:,} variables",
        "Pass stream=True to read the rows in pieces, or select columns.",
    )


def scaling_of(
    columns: pd.Index,
    kept: np.ndarray,
    centre: np.ndarray,
    spread: np.ndarray,
    scale: bool,
    scores: tuple[tuple[np.ndarray, np.ndarray], ...] | None = None,
) -> Scaling:
    if spread.min() < 1 / MAX_MAGNITUDE:  # a precision in the data's units would overflow
        raise InputError(f"Column {listed([columns[kept[spread.argmin()]]])} is too small. Rescale it.")
    if not scale:
        centre, spread = np.zeros_like(centre), np.ones_like(spread)
    return Scaling(columns, kept, centre, spread, scores)


def central_first(standard: np.ndarray) -> np.ndarray:
    """An order of standardised rows that does not depend on the given one."""
    return np.argsort(np.einsum("np,np->n", standard, standard), kind="stable")


def select_columns(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return values if len(positions) == values.shape[1] else values[:, positions]


def check_usable(n: int, p: int) -> None:
    if n < MIN_SAMPLES or p < 2:
        raise InputError(
            f"The data has {counted(n, 'usable sample')} and {counted(p, 'usable column')}, and a network "
            f"needs at least {MIN_SAMPLES} and 2. Repeated or empty rows and constant or collinear columns "
            "do not count. Samples go in rows."
        )
    if p > MAX_VARIABLES:
        raise InputError(
            f"The data has {p} columns, and the limit is {MAX_VARIABLES}: time grows with their cube. "
            "Keep the most variable ones, or transpose the table if its samples are in columns."
        )


def _normal_scores(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and the standard normal quantile at each one's mid-rank."""
    levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    return levels, ndtri((counts.cumsum() - counts / 2) / counts.sum())


def _interpolate(values: np.ndarray, scores: tuple[tuple[np.ndarray, np.ndarray], ...]) -> np.ndarray:
    return np.column_stack([np.interp(column, *pair) for column, pair in zip(values.T, scores, strict=True)])


def known_labels(labels: Any, samples: pd.Index) -> tuple[np.ndarray | None, pd.Index]:
    if labels is None:
        return None, pd.Index([])
    if isinstance(labels, str) or not np.iterable(labels):
        raise InputError(
            "Give labels as a sequence, series or dict with one label a sample, None where unknown."
        )
    frame = per_sample(labels, samples, "labels", partial=True)
    if frame.shape[1] != 1:
        raise InputError(f"There are {frame.shape[1]} columns in labels. Give one.")
    codes, names = pd.factorize(frame.to_numpy(object)[:, 0])
    known = [code for code, name in enumerate(names) if name != -1]  # scikit-learn's mark for unknown
    if not known:
        return None, pd.Index([])
    order = sorted(known, key=lambda code: str(names[code]))
    positions = np.full(len(names) + 1, -1)
    positions[order] = np.arange(len(order))
    return positions[codes], pd.Index(names[order], dtype=object, tupleize_cols=False)


def check_classes(tally: np.ndarray, classes: pd.Index) -> None:
    """`tally` counts the samples without a label, and then those of each class."""
    counts, least = tally[1:], 1 if tally[0] else MIN_CLASS
    if (counts < least).any():
        raise InputError(
            f"These labels have fewer than {least} usable samples, too few for a subgroup: "
            f"{listed(classes[counts < least])}. Drop those samples, or mark them as unknown with None."
        )
