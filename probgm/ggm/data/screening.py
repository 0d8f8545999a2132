"""Columns on which a mixture would degenerate, and rows worth a look. Each rule says so in `notes`."""

import numpy as np
import pandas as pd

from probgm.data.shards import Shards
from probgm.data.table import Table
from probgm.errors import InputError, Message, listed
from probgm.ggm.components import GAUSSIAN, Component, tail_distance
from probgm.ggm.data.dataset import Selection

OUTLIER_CHANCE = 1e-3  # that data from the model has a sample so far out

_MOST_OUTLIERS = 10
_REMOTE = 2.5  # an outlier's distance, over the greatest that more than a few rows reach
_CODE_GAP = 3.0  # between a code for missing values and the others, over their range
_COLLINEAR = 1e-5  # a column's residual standard deviation given earlier columns, over its own
_ROUNDED = 0.1  # the spread of a total, over what it would be for independent columns


def tails(rows: Selection, shards: Shards) -> tuple[np.ndarray, bool]:
    """(2, 11, p): each column's lowest and highest values, the outermost first; and whether none is missing.

    Streamed values are checked here, as this is the first pass.
    """
    count, p, complete = _MOST_OUTLIERS + 1, len(rows.columns), True

    def least(*parts: np.ndarray) -> np.ndarray:
        stacked = np.concatenate([part.T for part in parts], axis=1, out=np.empty((p, sum(map(len, parts)))))
        stacked.partition(count - 1)
        return np.sort(stacked[:, :count]).T

    def lower(found: np.ndarray, values: np.ndarray) -> np.ndarray:
        """After the first chunk, few rows are worth sorting."""
        return least(found, values if rows.held else values[(values < found[-1]).any(axis=1)])

    low = negated_high = np.full((count, p), np.inf)
    for _, values in rows.chunks(check=not rows.held):
        low, negated_high = lower(low, values), lower(negated_high, -values)
        complete = complete and not np.isnan(values).any()
    found = np.array([least(*shards.gather(low)), -least(*shards.gather(negated_high))])
    return np.where(np.isinf(found), np.nan, found), complete


def varying_columns(ranges: np.ndarray, positions: np.ndarray, table: Table, notes: list[str]) -> np.ndarray:
    """Those of `positions` whose (2, p) lowest and highest values differ by more than rounding."""
    low, high = ranges
    varies = high - low > 4 * np.finfo(table.values.dtype).eps * np.abs(high)
    if not varies.all():
        notes.append(
            f"Constant or empty columns were set aside: {listed(table.features[positions[~varies]])}."
        )
    return positions[varies]


def empty_rows(rows: Selection, table: Table, notes: list[str]) -> np.ndarray:
    """The numbers of this process's rows that have no value."""
    empty = np.concatenate([numbers[np.isnan(values).all(axis=1)] for numbers, values in rows.chunks()])
    if len(empty):
        notes.append(f"Samples with no values were left out of the fit: {listed(table.samples[empty])}.")
    return empty


def duplicate_rows(values: np.ndarray, samples: pd.Index, notes: list[str]) -> np.ndarray:
    """`duplicates`, with a note that names them."""
    repeated = duplicates(np.ascontiguousarray(values))
    if repeated.any():
        problem = (
            f"These samples duplicate an earlier row, and every copy counts: {listed(samples[repeated])}."
        )
        notes.append(Message(problem, "If they are not separate observations, drop them."))
    return repeated


def duplicates(values: np.ndarray) -> np.ndarray:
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


def outliers(
    rows: Selection,
    n: int,
    ends: np.ndarray,
    component: Component,
    table: Table,
    shards: Shards,
    notes: list[str],
) -> np.ndarray:
    """This process's share of the few rows that lie far beyond all others, in one column or over all.

    Distances are measured against the range of everything but the most extreme rows, which `ends` has from
    `tails`. So a subgroup with more members than that is never named, however remote. Heavy tails
    widen the limits by as much as they stretch a remote quantile beyond the usual range.
    """
    beyond, few = np.arange(0), min(max(n // 50, 2), _MOST_OUTLIERS)
    if n < 20:  # too few to have a usual range
        return beyond
    p, chances = len(rows.columns), (OUTLIER_CHANCE / n, few / n)
    far, near = (tail_distance(component, p, at) / tail_distance(GAUSSIAN, p, at) for at in chances)
    allowance = max(1.0, np.sqrt(far / near))
    farthest, distances = np.full(few + 1, -1), np.zeros(few + 1)
    for numbers, values in rows.chunks():
        largest, own = _remoteness(values, *ends[:, few])
        beyond = np.concatenate([beyond, numbers[largest > 2 * allowance]])[: 2 * few + 1]
        distances, farthest = np.concatenate([distances, own]), np.concatenate([farthest, numbers])
        top = np.argpartition(-distances, few)[: few + 1]
        distances, farthest = distances[top], farthest[top]
    usual = np.sort(shards.gather(distances), axis=None)[-few - 1]
    found = np.union1d(beyond, farthest[distances > _REMOTE * allowance * usual])
    if shards.sum(len(found)) > 2 * few:
        return found[:0]
    if len(found):
        problem = (
            "These outliers lie far from all other samples and are too few for a subgroup, though they "
            f"count in the fit: {listed(table.samples[found])}."
        )
        notes.append(Message(problem, "Check them."))
    return found


def _remoteness(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's largest offset from the middle of the usual range, and its distance, in such ranges."""
    with np.errstate(over="ignore"):
        offsets = values - (low + high) / 2
        offsets /= np.where(high > low, high - low, np.inf)
        offsets[np.isnan(offsets)] = 0
        return np.abs(offsets).max(axis=1), np.sqrt(np.einsum("np,np->n", offsets, offsets))


def missing_codes(values: np.ndarray, names: pd.Index, notes: list[str]) -> None:
    """Name a value such as -999: the extreme of several columns, and far beyond all their other values."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    for ends in (low, high):
        for code in np.unique(ends[pd.Index(ends).duplicated() & (ends != 0)]):
            others = np.where(values[:, ends == code] == code, np.nan, values[:, ends == code])
            near, far = np.sort(np.abs([np.fmin.reduce(others), np.fmax.reduce(others)] - code), axis=0)
            if (remote := (near > _CODE_GAP * (far - near)) & (far > near)).sum() > 1:
                problem = (
                    f"The value {code:g} lies far from all others in {listed(names[ends == code][remote])}."
                )
                notes.append(Message(problem, "If it marks missing values, replace it with NaN."))


def check_unexplained(values: np.ndarray, terms: np.ndarray, names: pd.Index) -> None:
    """Covariates, whose (n, terms) matrix is centred, must leave every column some variance."""
    standard = centred(values)[0]
    residuals = standard - terms @ np.linalg.lstsq(terms, standard)[0]
    if (exact := residuals.std(axis=0) < _COLLINEAR * standard.std(axis=0)).any():
        raise InputError(
            f"The covariates determine these columns exactly: {listed(names[exact])}.",
            "Leave them out of the data, or of the covariates.",
        )


def independent_columns(
    values: np.ndarray, positions: np.ndarray, table: Table, notes: list[str]
) -> np.ndarray:
    """Without columns that earlier ones determine exactly, for which no precision matrix exists."""
    complete = values[~np.isnan(values).any(axis=1)]
    p = values.shape[1]
    standard, _, _, variances = centred(complete if len(complete) > p + 5 else values)
    standard /= np.sqrt(len(standard) * np.where(variances > 0, variances, 1))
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
        names = listed(table.features[positions[redundant]])
        problem = f"Columns that are collinear with earlier ones were set aside: {names}."
        notes.append(Message(problem, "If the columns are shares of a fixed total, fit their log ratios."))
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


def centred(values: np.ndarray) -> tuple[np.ndarray, ...]:
    """A copy less its means and with zero for missing, and the columns' counts, means and variances."""
    deviations = np.array(values, order="C")
    missing = np.isnan(deviations)
    counts = len(values) - missing.sum(axis=0)
    deviations[missing] = 0
    means = deviations.sum(axis=0) / np.maximum(counts, 1)
    deviations -= means
    deviations[missing] = 0
    return deviations, counts, means, np.einsum("np,np->p", deviations, deviations) / np.maximum(counts, 1)
