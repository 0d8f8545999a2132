"""The rows and columns on which a Gaussian mixture would degenerate. Each rule says so in `notes`."""

import numpy as np
import pandas as pd

from probgm.data.table import Table
from probgm.errors import listed

MOST_OUTLIERS = 10
REMOTE = 2.5  # an outlier's distance, over the greatest that more than a few rows reach

_COLLINEAR = 1e-5  # a column's residual standard deviation given earlier columns, over its own
_ROUNDED = 0.1  # the spread of a total, over what it would be for independent columns


def varying_columns(values: np.ndarray, positions: np.ndarray, table: Table, notes: list[str]) -> np.ndarray:
    low, high = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    varies = high - low > 4 * np.finfo(table.values.dtype).eps * np.abs(high)
    if not varies.all():
        notes.append(
            f"Constant or empty columns were set aside: {listed(table.features[positions[~varies]])}."
        )
    return positions[varies]


def distinct_rows(values: np.ndarray, table: Table, notes: list[str]) -> np.ndarray:
    """Rows that hold something, and only the first of any that are equal beyond chance."""
    rows = np.flatnonzero(~np.isnan(values).all(axis=1))
    if len(rows) < len(values):
        notes.append(empty_note(table.samples.delete(rows)))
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


def inliers(values: np.ndarray, rows: np.ndarray, table: Table, notes: list[str]) -> np.ndarray:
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
    standard = standardise(complete if len(complete) > p + 5 else values)[0]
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


def tie_rates(values: np.ndarray) -> np.ndarray:
    """(p,): the chance that two observed values of a column are equal."""
    ordered = np.sort(values[:: len(values) // 5000 + 1].T, axis=1)
    places, counts = np.arange(1, ordered.shape[1]), (~np.isnan(ordered)).sum(axis=1)
    run_starts = np.maximum.accumulate(places * (ordered[:, 1:] != ordered[:, :-1]), axis=1)
    return 2 * (places - run_starts).sum(axis=1) / np.maximum(counts * (counts - 1), 1)


def standardise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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
