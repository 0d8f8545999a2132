"""Preparation of the training table, in passes over chunks of rows. Data in memory are one chunk.

One pass finds the columns' extreme values, one the outliers, and one the means and variances. The last also
collects a pilot sample in which to look for collinear columns. The pilot of held data is every fitted row.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.design import Design
from probgm.data.memory import require_memory
from probgm.data.shards import Shards
from probgm.data.sources import RowSource, open_table
from probgm.data.table import MAX_MAGNITUDE, Table, as_table
from probgm.errors import InputError, Remedy, counted, listed
from probgm.ggm.data import screening
from probgm.ggm.data.dataset import MixtureData, Pieces, Selection, select_columns
from probgm.ggm.data.labels import check_classes, known_labels
from probgm.ggm.data.levels import Levels
from probgm.ggm.data.margins import Margins
from probgm.ggm.data.scaling import Scaling
from probgm.ggm.settings import Settings

MIN_SAMPLES = 10
MAX_VARIABLES = 2500
PILOT_ROWS = 20_000  # of streamed data, kept in memory to make starts from; or 20 for each variable

_PILOT_PER_LABEL = 20
_COPIES = 4  # of the data, at the peak of a fit in memory
_MATRICES = 220  # of p x p, at the peak of a search that finds six subgroups
_FEWER_COLUMNS = (
    f"Keep the most variable columns, {MAX_VARIABLES} at most, or transpose the table if its samples are in "
    "columns."
)


def prepare(data: Any, labels: Any, covariates: Any, model: Settings, shards: Shards | None) -> MixtureData:
    """Check, screen and scale a table. Stream it if `shards` is given, even of one process."""
    held, shards, notes = shards is None, shards or Shards(), list[str]()
    table = _open(data, held, shards)
    sizes, every = shards.gather(len(table.samples)).astype(int), np.arange(len(table.features))
    n = int(sizes.sum())
    n_pilot = n if held else min(n, max(PILOT_ROWS, 20 * len(every)))
    _require_room(n_pilot, len(every))
    _check_usable(n, len(every))
    codes, classes = known_labels(labels, table.samples, shards)
    design = None if covariates is None else Design.learn(table.samples, None, covariates, shards)

    rows = Selection(RowSource.of_table(table), held, every, np.arange(0))
    rows, n_fitted, remote = _screen(rows, table, model, shards, notes)
    wanted, all_known = _pilot_rows(rows, n_pilot, sizes, codes, classes, shards)
    complete, centre, spread, extremes, pilot = _describe(
        replace(rows, columns=every), wanted, remote, shards
    )
    names, central = (
        _all_names(table.samples[wanted], shards),
        ~_all_rows(np.isin(wanted, remote), shards).astype(bool),
    )
    kept = screening.varying_columns(extremes[:, rows.columns], rows.columns, table, notes)
    _check_usable(n_fitted, len(kept))
    repeated = screening.duplicate_rows(select_columns(pilot, kept), names, notes)
    distinct = pilot if central.all() and not repeated.any() else pilot[central & ~repeated]
    _check_usable(n_fitted - int(repeated.sum()), len(kept))
    kept = screening.independent_columns(select_columns(distinct, kept), kept, table, notes)
    _check_usable(n_fitted, len(kept))

    values, centre, spread, levels = select_columns(pilot, kept), centre[kept], spread[kept], Levels()
    screening.missing_codes(values, table.features[kept], notes)
    if model.models_levels:
        levels = Levels.find(values, select_columns(distinct, kept))
    if thinned := [mass.column for mass in levels.dropouts]:
        shown = levels.coded(select_columns(distinct, kept))[:, thinned]
        centre[thinned], spread[thinned] = np.nanmean(shown, axis=0), np.nanstd(shown, axis=0)
    if spread.min() < 1 / MAX_MAGNITUDE:  # a precision in the data's units would overflow
        raise InputError(
            f"Column {listed(table.features[[kept[spread.argmin()]]])} is too small.", "Rescale it."
        )
    shifts = (centre, spread) if model.scale else (np.zeros_like(centre), np.ones_like(spread))
    scaling, order = Scaling(table.features, kept, *shifts), _central_first(values, centre, spread)
    pieces, fitted = None, wanted[order] if held else np.arange(0)
    if not held:
        pilot_labels = None if codes is None else _all_rows(codes[wanted], shards).astype(int)[order]
        sample = replace(table, values=pilot[order], samples=names[order])
        whole = bool(complete[kept].all())
        pieces = Pieces(replace(rows, columns=kept), n, n_fitted, whole, all_known, sample, pilot_labels)
    terms = None if design is None else design.matrix(table.samples, None, covariates)[:, 1:]
    if terms is not None:
        if not terms.shape[1]:
            remedy = Remedy("Leave {covariates} out.", covariates=...)
            raise InputError("The covariates are the same for every sample.", remedy)
        screening.check_unexplained(select_columns(table.values, kept), terms, table.features[kept])
    return MixtureData(
        scaling.apply(select_columns(table.values, kept)) if held else np.empty((0, len(kept))),
        table.samples,
        fitted,
        scaling,
        codes,
        classes,
        tuple(notes),
        pieces,
        Margins(
            levels.scaled(*shifts), None, None if terms is None else np.zeros((terms.shape[1], len(kept)))
        ),
        design,
        terms,
        (scaling.apply(centre), (spread / scaling.spread) ** 2),
        not central.all(),
    )


def _open(data: Any, held: bool, shards: Shards) -> Table:
    if held and len(getattr(data, "shape", ())) == 2:
        _require_room(*data.shape)  # before it is loaded
    table = as_table(data) if held else open_table(data)
    shards.require_same_columns(table.features.tolist())
    return table


def _screen(
    rows: Selection, table: Table, model: Settings, shards: Shards, notes: list[str]
) -> tuple[Selection, int, np.ndarray]:
    """The rows to fit and the columns that vary, the rows' number in all processes, and the remote rows."""

    def usable() -> int:
        _check_usable(n := int(shards.sum(len(rows))), len(rows.columns))
        return n

    tails, complete = screening.tails(rows, shards)
    rows = replace(rows, columns=screening.varying_columns(tails[:, 0], rows.columns, table, notes))
    usable()
    if not complete:
        rows = rows.without(screening.empty_rows(rows, table, notes))
    n_fitted = usable()
    if not len(rows):
        raise InputError(f"Process {shards.index} has no usable rows.", "Give each process some.")
    ends = tails[..., rows.columns]
    said = [] if model.transform else notes  # on the scale that was asked for, they need not be remote
    return rows, n_fitted, screening.outliers(rows, n_fitted, ends, model.component, table, shards, said)


def _pilot_rows(
    rows: Selection,
    count: int,
    sizes: np.ndarray,
    codes: np.ndarray | None,
    classes: pd.Index,
    shards: Shards,
) -> tuple[np.ndarray, bool]:
    """This process's rows of the pilot, with some of every label; and whether all fitted rows have a label.

    One row comes from each of `count` stretches of all the rows. Its place there is random, since even steps
    could fall in with a period in the rows' order.
    """
    bounds = np.arange(count + 1) * sizes.sum() // count
    wanted = np.random.default_rng(0).integers(bounds[:-1], bounds[1:]) - sizes[: shards.index].sum()
    wanted = wanted[(wanted >= 0) & (wanted < sizes[shards.index]) & ~np.isin(wanted, rows.left_out)]
    if codes is None:
        return wanted, False
    codes = codes.copy()
    codes[rows.left_out] = len(classes)
    tallies = shards.gather(np.bincount(codes + 1, minlength=len(classes) + 2)[:-1]).astype(int)
    check_classes(tallies.sum(axis=0), classes)
    owed = np.maximum(_PILOT_PER_LABEL - tallies[: shards.index, 1:].sum(axis=0), 0)
    labelled = [np.flatnonzero(codes == label)[:most] for label, most in enumerate(owed)]
    extra = np.setdiff1d(np.concatenate(labelled), wanted, assume_unique=True)
    return np.sort(np.r_[wanted, extra]), not tallies[:, 0].any()


def _describe(
    rows: Selection, wanted: np.ndarray, remote: np.ndarray, shards: Shards
) -> tuple[np.ndarray, ...]:
    """Whether each column is complete; its mean, sd and (2, p) range; and every process's wanted rows.

    The `remote` rows would set the scale, so they are not in the means, standard deviations or ranges.
    """
    parts, picked, gaps = [], [], np.zeros(len(rows.columns))
    for numbers, values in rows.chunks():
        usual = np.where(np.isin(numbers, remote)[:, None], np.nan, values) if len(remote) else values
        parts.append((*screening.centred(usual)[1:], np.fmin.reduce(usual), np.fmax.reduce(usual)))
        gaps += np.isnan(values).any(axis=0) if len(remote) else parts[-1][0] < len(values)
        here = wanted[slice(*np.searchsorted(wanted, (numbers[0], numbers[-1] + 1)))]
        picked.append(values if len(here) == len(values) else values[np.searchsorted(numbers, here)])
    own_counts, means, variances, lowest, highest = np.swapaxes(parts, 0, 1)
    counts = shards.sum(own_counts.sum(axis=0))
    shares = own_counts / np.maximum(counts, 1)
    centre = shards.sum((shares * means).sum(axis=0))
    spread = np.sqrt(shards.sum((shares * (variances + (means - centre) ** 2)).sum(axis=0)))
    extremes = [
        pick(shards.gather(pick(ends)))
        for pick, ends in ((np.fmin.reduce, lowest), (np.fmax.reduce, highest))
    ]
    pilot = _all_rows(picked[0] if len(picked) == 1 else np.vstack(picked), shards)
    return shards.sum(gaps) == 0, centre, spread, np.array(extremes), pilot


def _central_first(values: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """An order of the rows that does not depend on the given one."""
    standard = np.subtract(values, centre, order="C")
    standard /= spread
    standard[np.isnan(standard)] = 0
    return np.argsort(np.einsum("np,np->n", standard, standard), kind="stable")


def _all_names(own: pd.Index, shards: Shards) -> pd.Index:
    if shards.count == 1:
        return own
    return pd.Index([name for each in shards.gather_json(list(map(str, own))) for name in each])


def _all_rows(own: np.ndarray, shards: Shards) -> np.ndarray:
    """Every process's rows, one after another."""
    if shards.count == 1:
        return own
    counts = shards.gather(len(own)).astype(int)
    rows = np.zeros((counts.sum(), *own.shape[1:]))
    rows[counts[: shards.index].sum() :][: len(own)] = own
    return shards.sum(rows)


def _require_room(n: int, p: int) -> None:
    """For the networks of p variables, and n rows in memory."""
    networks = 8.0 * _MATRICES * p * p
    require_memory(networks, f"A search among networks of {p:,} variables", _FEWER_COLUMNS)
    require_memory(
        networks + 8.0 * _COPIES * n * p,
        f"A mixture of {n:,} samples by {p:,} variables",
        "Select columns.",
        Remedy("Or pass {stream} to read the rows in pieces.", stream=True),
    )


def _check_usable(n: int, p: int) -> None:
    if n < MIN_SAMPLES or p < 2:
        raise InputError(
            f"The data has {counted(n, 'usable sample')} and {counted(p, 'usable column')}, and a network "
            f"needs at least {MIN_SAMPLES} and 2. Repeated or empty rows and constant or collinear columns "
            "do not count.",
            "Samples go in rows.",
        )
    if p > MAX_VARIABLES:
        problem = f"The data has {p} columns, and the limit is {MAX_VARIABLES}: time grows with their cube."
        raise InputError(problem, _FEWER_COLUMNS)
