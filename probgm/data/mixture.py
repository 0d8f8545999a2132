"""Data for the mixture: which rows and columns can be fitted, on what scale, and with which known labels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from probgm.data.memory import require_memory
from probgm.data.side import per_sample
from probgm.data.table import MAX_MAGNITUDE, Table, as_table, match_columns
from probgm.errors import InputError, listed

if TYPE_CHECKING:
    from probgm.data.mixture_pieces import Pieces

MIN_SAMPLES = 10
MAX_VARIABLES = 2000
MIN_CLASS = 3  # samples, where every label is known
MOST_OUTLIERS = 10
REMOTE = 2.5  # an outlier's distance, over the greatest that more than a few rows reach

_COLLINEAR = 1e-5  # a column's residual standard deviation given earlier columns, over its own
_ROUNDED = 0.1  # the spread of a total, over what it would be for independent columns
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

    kept = varying_columns(values, np.arange(values.shape[1]), table, notes)
    values = select_columns(values, kept)
    rows = _distinct_rows(values, table, notes)
    scores = tuple(_normal_scores(column) for column in values[rows].T) if transform == "rank" else None
    shown = values if scores is None else _interpolate(values, scores)
    rows = _inliers(shown, rows, table, notes)
    check_usable(len(rows), len(kept))

    fitted = shown[rows]
    usable = varying_columns(fitted, kept, table, notes)
    usable = independent_columns(select_columns(fitted, np.searchsorted(kept, usable)), usable, table, notes)
    check_usable(len(rows), len(usable))
    positions = np.searchsorted(kept, usable)
    fitted = select_columns(fitted, positions)

    standard, centre, spread = _standardise(fitted)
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


def tie_rates(values: np.ndarray) -> np.ndarray:
    """(p,): the chance that two observed values of a column are equal."""
    ordered = np.sort(values[:: len(values) // 5000 + 1].T, axis=1)
    places, counts = np.arange(1, ordered.shape[1]), (~np.isnan(ordered)).sum(axis=1)
    run_starts = np.maximum.accumulate(places * (ordered[:, 1:] != ordered[:, :-1]), axis=1)
    return 2 * (places - run_starts).sum(axis=1) / np.maximum(counts * (counts - 1), 1)


def select_columns(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return values if len(positions) == values.shape[1] else values[:, positions]


def _standardise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Standardised values with zero for missing, and the columns' means and standard deviations."""
    missing = np.isnan(values)
    observed = np.maximum(len(values) - missing.sum(axis=0), 1)
    centred = np.where(missing, 0, values)
    centre = centred.sum(axis=0) / observed
    centred -= centre
    centred[missing] = 0
    spread = np.sqrt(np.einsum("np,np->p", centred, centred) / observed)
    centred /= np.where(spread > 0, spread, 1)
    return centred, centre, spread


def check_usable(n: int, p: int) -> None:
    if n < MIN_SAMPLES or p < 2:
        raise InputError(
            f"The data has {n} usable samples and {p} usable columns, and a network needs at least "
            f"{MIN_SAMPLES} and 2. Repeated or empty rows and constant or collinear columns do not count. "
            "Samples go in rows."
        )
    if p > MAX_VARIABLES:
        raise InputError(
            f"The data has {p} columns, and the limit is {MAX_VARIABLES}: time grows with their cube. "
            "Keep the most variable ones, or transpose the table if its samples are in columns."
        )


def varying_columns(values: np.ndarray, positions: np.ndarray, table: Table, notes: list[str]) -> np.ndarray:
    low, high = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    varies = high - low > 4 * np.finfo(table.values.dtype).eps * np.abs(high)
    if not varies.all():
        notes.append(
            f"Constant or empty columns were set aside: {listed(table.features[positions[~varies]])}."
        )
    return positions[varies]


def _distinct_rows(values: np.ndarray, table: Table, notes: list[str]) -> np.ndarray:
    """Rows that hold something, and only the first of any that are equal beyond chance."""
    rows = np.flatnonzero(~np.isnan(values).all(axis=1))
    if len(rows) < len(values):
        notes.append(empty_note(table.samples.delete(rows)))
    check_usable(len(rows), values.shape[1])
    repeated = copies(values[rows])
    if repeated.any():
        names = listed(table.samples[rows[repeated]])
        notes.append(f"Samples that duplicate an earlier row were counted once: {names}.")
    return rows[~repeated]


def empty_note(samples: pd.Index) -> str:
    return f"Samples with no values were left out of the fit: {listed(samples)}."


def copies(values: np.ndarray) -> np.ndarray:
    """(n,): the rows that repeat an earlier one, if that is beyond chance."""
    mixed = np.nan_to_num(values).view(np.uint64)
    mixed ^= mixed >> np.uint64(29)
    hashes = mixed @ (np.random.default_rng(0).integers(2**62, size=values.shape[1], dtype=np.uint64) * 2 + 1)
    repeated = pd.Index(hashes).duplicated()
    if not repeated.any():
        return repeated
    # Rounded values in a few columns coincide honestly; copies of continuous rows do not.
    distinct = values[~repeated]
    log_chance = np.log(tie_rates(distinct) + 1 / len(distinct)).sum() + 2 * np.log(len(distinct))
    return repeated & (log_chance < np.log(1e-3) or len(distinct) == 1)


def _inliers(values: np.ndarray, rows: np.ndarray, table: Table, notes: list[str]) -> np.ndarray:
    """Without the few rows that lie far beyond all the others, in one column or over all of them.

    Distances are measured against the range of everything but the most extreme rows, so a subgroup with
    more members than that is never trimmed, however remote.
    """
    few = few_among(len(rows))
    if not few:
        return rows
    columns = np.ascontiguousarray(values[rows].T)
    low, high = np.partition(columns, few, axis=1)[:, [few]], -np.partition(-columns, few, axis=1)[:, [few]]
    beyond, distances = remoteness(columns, low, high)
    outlying = beyond | (distances > REMOTE * np.partition(distances, -few - 1)[-few - 1])
    if outlying.any() and are_trimmed(table.samples[rows[outlying]], int(outlying.sum()), few, notes):
        return rows[~outlying]
    return rows


def few_among(n: int) -> int:
    """How many rows at each end of a column lie outside its usual range. Zero if n is too small to say."""
    return min(max(n // 50, 2), MOST_OUTLIERS) if n >= 20 else 0


def remoteness(columns: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row of (p, n) has a value far outside the usual range, and its distance in such ranges."""
    with np.errstate(over="ignore"):
        offsets = columns - (low + high) / 2
        offsets /= np.where(high > low, high - low, np.inf)
        offsets[np.isnan(offsets)] = 0
        return (np.abs(offsets) > 2).any(axis=0), np.sqrt(np.einsum("pn,pn->n", offsets, offsets))


def are_trimmed(outliers: pd.Index, count: int, few: int, notes: list[str]) -> bool:
    """Whether outliers are few enough to leave out. `count` includes those of other processes."""
    if count > 2 * few:
        notes.append("Many samples have extreme values. Take logs, or use transform='rank'.")
    elif len(outliers):
        notes.append(
            "These outliers lie far from all other samples and are too few for a subgroup, so they were left "
            f"out of the fit and then given the nearest label: {listed(outliers)}. Check them."
        )
    return count <= 2 * few


def independent_columns(
    values: np.ndarray, positions: np.ndarray, table: Table, notes: list[str]
) -> np.ndarray:
    """Without columns that earlier ones determine exactly, for which no precision matrix exists."""
    complete = values[~np.isnan(values).any(axis=1)]
    p = values.shape[1]
    standard = _standardise(complete if len(complete) > p + 5 else values)[0]
    standard /= np.sqrt(len(standard))
    gram = standard.T @ standard
    scales = np.sqrt(gram.diagonal())
    scales[scales == 0] = 1
    if len(complete) <= p + 5:
        # Every column depends on the others here. Only copies and a fixed total can be told from chance.
        redundant = (np.abs(np.triu(gram / np.outer(scales, scales), 1)) > 1 - _COLLINEAR**2).any(axis=0)
    elif np.linalg.eigvalsh(gram)[0] < _COLLINEAR**2:
        residuals = np.abs(np.diagonal(np.linalg.qr(standard, mode="r")))
        redundant = (residuals < _COLLINEAR) & standard.any(axis=0)
    else:
        redundant = np.zeros(p, bool)
    if not redundant.any():
        redundant[-1] = _are_shares(complete)
    if redundant.any():
        notes.append(
            "Columns that are collinear with earlier ones were set aside: "
            f"{listed(table.features[positions[redundant]])}. "
            "If the columns are shares of a fixed total, fit their log ratios."
        )
    return positions[~redundant]


def _are_shares(complete: np.ndarray) -> bool:
    """Whether the rows have one total: exactly, or up to rounding if they are fractions or percentages."""
    if len(complete) < 3:
        return False
    totals = complete.sum(axis=1)
    usual = complete.min() >= 0 and np.isclose(totals.mean(), (1, 100), rtol=0.01).any()
    return bool(totals.std() < (_ROUNDED if usual else _COLLINEAR) * np.sqrt(complete.var(axis=0).sum()))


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
