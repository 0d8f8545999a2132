"""Preparation of the training views, in passes over chunks of rows. Data in memory are one chunk.

A view takes one pass for its means. A Gaussian view takes another for its variances, and between them one
for the effects of any groups and covariates.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.design import Design
from probgm.data.memory import require_memory
from probgm.data.shards import Chunks, Shards
from probgm.data.sources import RowSource, open_table
from probgm.data.timeline import Timeline
from probgm.data.views import Aligned, align, by_name, place_of
from probgm.errors import InputError, Remedy, listed
from probgm.gfa.data.coding import (
    TILE_CELLS,
    Coding,
    Tally,
    View,
    check_support,
    masked_view,
    subtract_product,
)
from probgm.gfa.data.excluded import Compared, column_notes, copies_among, copy_notes, set_aside
from probgm.gfa.data.gross import find_gross
from probgm.gfa.data.offsets import depths_by_view, log_depth_of
from probgm.gfa.data.study import Samples, StreamedRows, Study, as_numbers, check_known, require_room
from probgm.gfa.data.wild import Blocks, Wild, sums_of_squares
from probgm.likelihoods.family import Family, Start
from probgm.likelihoods.gaussian import GaussianFamily

MIN_SAMPLES = 3
_LEAST_SINGLE_CELLS = 1 << 18  # from here single precision, which is twice as fast, is worth its rounding
_MOST_SINGLE_SQUARES = 1e10  # that rounding is about 1e-6 nats times the root of the values' sum of squares
_FEW_TERMS = 32  # beyond so many, a feature's missing rows are taken out of X'X, one feature at a time
_SKETCH_ROWS = 32  # random projections of the rows, which keep the distance between two columns to a quarter


@dataclass(eq=False)
class _Learned:
    """What the passes have found so far in one view, for every one of its columns."""

    chunks: Chunks  # of `View`s, less their baseline if they are Gaussian
    coding: Coding
    tally: Tally
    present: np.ndarray  # whether each of this process's samples has any value here
    variances: np.ndarray  # on the modelled scale; 0 for a column that has nothing to model
    centred_squares: np.ndarray | float  # sums of squares about the mean, if the design was regressed out
    variables: Mapping[str, np.ndarray]  # where its likelihood's start, by column
    blocks: list[tuple[int, np.ndarray]] = field(default_factory=list)  # of each chunk, for `Blocks`

    @property
    def sds(self) -> np.ndarray:
        return np.sqrt(self.variances) * self.coding.scale

    @cached_property
    def rounding(self) -> np.ndarray:
        """The sum of squares that the usual rounding error of its mean would leave in a constant column."""
        counts = self.tally.counts
        return counts * (np.finfo(float).eps * (4 + np.sqrt(counts)) * self.coding.mean) ** 2


def prepare(
    data: Any,
    families: Mapping[str, Family],
    groups: Any,
    covariates: Any,
    offsets: Any,
    standardise: bool,
    merge_duplicates: bool,
    shards: Shards | None = None,
    wild: Mapping[str, Wild] | None = None,
    times: Any = None,
    series: Any = None,
) -> Study:
    """Align, check and code the training data. Stream them if `shards` is given, even of one process.

    The cells in `wild` are left out. If it is empty, gross values are looked for.
    """
    arguments = data, families, groups, covariates, offsets, standardise, merge_duplicates, shards
    hold, shards = shards is None, shards or Shards()
    aligned = _align(as_numbers(data, families, {}), hold, shards)
    names = aligned.samples
    if (n_samples := int(shards.sum(len(names)))) < MIN_SAMPLES:
        raise InputError(
            f"There are {n_samples} samples; at least {MIN_SAMPLES} are needed.", "Put samples in rows."
        )
    check_known("likelihoods", families, aligned.tables)
    aligned.check_order(groups=groups, covariates=covariates, offsets=offsets, times=times, series=series)
    timeline = Timeline.of(names, times, series)
    log_depths, typical = _log_depths(aligned, families, offsets, shards)
    design = Design.learn(names, groups, covariates, shards)
    matrix = design.matrix(names, groups, covariates)

    def source(name: str) -> RowSource:
        table = aligned.tables[name]
        rows = RowSource.of_table(replace(table, values=aligned.spread(name, table.values)), place_of(name))
        return rows.without(wild[name].rows, wild[name].columns) if wild and name in wild else rows

    streamed = None if hold else StreamedRows({name: source(name) for name in aligned.tables}, {})
    learned = {}
    for name, table in aligned.tables.items():
        chunks = (
            Chunks(streamed.sources[name], shards, streamed.spans())
            if streamed
            else Chunks(source(name), shards)
        )
        family = families.get(name, GaussianFamily())
        learned[name] = _learn_baseline(chunks, name, family, table.features, matrix, log_depths[name])
    compared = _learn_scales([own for own in learned.values() if own.coding.family.conjugate], standardise)
    if wild == {} and (
        gross := find_gross(source, {name: learned[name].sds for name in compared}, streamed, shards)
    ):
        del learned, compared
        return prepare(*arguments, gross, times, series)
    blocks = Blocks.of([learned[name].blocks for name in compared])

    notes = []
    for name, own in learned.items():
        precision = aligned.tables[name].values.dtype
        notes += column_notes(own.coding, own.variances, precision, explained=matrix.shape[1] > 1)
    codings, variances = set_aside(
        {name: own.coding for name, own in learned.items()},
        {name: own.variances for name, own in learned.items()},
        copies_among(compared) if merge_duplicates else {},
    )
    samples, present = Samples(names, {}, matrix, log_depths, {}), {}
    for name, coding in codings.items():
        own, fitted = learned.pop(name), coding.fitted  # which frees the unselected copy
        family = coding.family.given({site: x[fitted] for site, x in own.variables.items()})
        coding = codings[name] = replace(coding, family=family)
        if streamed:
            streamed.tallies[name] = Tally.of(coding.family, own.tally.counts[fitted], own.tally.n_present)
        else:
            samples.views[name] = coding.linked(own.chunks.held.select(fitted), log_depths[name])
            samples.aside[name] = aligned.spread(name, np.delete(aligned.tables[name].values, fitted, axis=1))
        present[name] = samples.views.get(name, own).present
        if wild and name in wild:  # such a row has data, and a note of its own
            present[name] = present[name] | np.isin(np.arange(len(names)), wild[name].rows)
    notes += copy_notes(codings) + _sample_notes(names, present, shards)
    study = Study(
        samples, design, codings, variances, typical, tuple(notes), streamed, None if hold else n_samples
    )
    return replace(study, wild=wild or {}, blocks=blocks, timeline=timeline)


def _align(data: Any, hold: bool, shards: Shards) -> Aligned:
    """Match the views' rows. Those that stay on disk have no names, and so are matched by position."""
    if hold:
        aligned = align(data)
        require_room(
            aligned, "Select features.", Remedy("Or pass {stream} to read them in pieces.", stream=True)
        )
        return aligned
    aligned = align({name: open_table(view, place_of(name)) for name, view in by_name(data).items()})
    shards.require_same_columns({name: table.features.tolist() for name, table in aligned.tables.items()})
    return aligned


def _log_depths(
    aligned: Aligned, families: Mapping[str, Family], offsets: Any, shards: Shards
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """Every view's centred log depths, which are 0 without offsets, and the means of those that have them."""
    counted = [name for name, family in families.items() if family.takes_offsets]
    depths, n_rows = depths_by_view(offsets, counted), len(aligned.samples)
    check_known("offsets, which are for count views", depths, counted)
    log_depths, typical = dict.fromkeys(aligned.tables, np.zeros(n_rows)), {}
    for name, given in depths.items():
        values = aligned.tables[name].values
        # Rows that are not yet read are all taken to have counts.
        raw = aligned.spread(name, values) if isinstance(values, np.ndarray) else np.zeros((n_rows, 1))
        logs = log_depth_of(given, aligned.samples, name, raw)
        total, known = shards.sum((np.nansum(logs), np.isfinite(logs).sum()))
        typical[name] = float(total / known)
        log_depths[name] = np.nan_to_num(logs - typical[name])
    return log_depths, typical


def _learn_baseline(
    chunks: Chunks, name: str, family: Family, columns: pd.Index, design: np.ndarray, log_depth: np.ndarray
) -> _Learned:
    """Check a view and estimate its baseline. Held rows are copied once here, and then changed in place."""
    present = np.ones(len(design), bool)

    def first_pass(span: slice, raw: np.ndarray) -> tuple[Any, ...]:
        check_support(raw, family, name, columns)
        counts, totals, present[span] = _observed_sums(raw)
        return len(raw), present[span].sum(), counts, totals

    [(n_samples, n_present, counts, totals)] = chunks.sums(first_pass)
    tally, divisor = Tally.of(family, counts, int(n_present)), np.maximum(counts, 1)
    mean, complete = totals / divisor, counts.min() == n_samples
    # A column with one value counts as empty: its variance is unknown, and its mean would be that value.
    kept, every = counts > 1, np.arange(len(columns))
    baseline = np.zeros((design.shape[1], len(columns)))
    coding = Coding(
        name, family, columns, np.where(kept, mean, np.nan), baseline, np.ones(len(columns)), every
    )
    if not family.conjugate:
        coding, start = _learn_link(chunks, coding, counts, mean, log_depth)
        chunks.apply(lambda span, raw: coding.encode(raw, design[span], log_depth[span], tally.incomplete))
        return _Learned(chunks, coding, tally, present, 1.0 * (start.varies & kept), 0.0, start.variables)

    def centred(span: slice, raw: np.ndarray) -> View:
        values = np.subtract(raw, mean, order="C")
        return View.of(family, values, None) if complete else masked_view(family, values, tally.incomplete)

    chunks.apply(centred)
    effects, squares = _remove_design(chunks, design, tally, n_samples)
    coding = replace(coding, baseline=np.vstack([effects[0] + mean, effects[1:]]) * kept)
    return _Learned(chunks, coding, tally, present, 1.0 * kept, squares, {})


def _learn_link(
    chunks: Chunks, coding: Coding, counts: np.ndarray, mean: np.ndarray, log_depth: np.ndarray
) -> tuple[Coding, Start]:
    """The level and units of a signal. The model's own terms carry the effects of groups and covariates."""

    def sums(statistic: Callable[[np.ndarray, np.ndarray], Any]) -> Any:
        return next(chunks.sums(lambda span, raw: statistic(raw, log_depth[span])))

    family, start = coding.family.start(sums, counts, mean)
    if (beyond := np.isnan(start.level) & start.varies).any():
        raise InputError(
            f"No signal of order one fits columns {listed(coding.columns[beyond])} of "
            f"{place_of(coding.name)}.",
            f"Rescale them, or put their units into {family.name}.distribution.",
            "A value on the edge of its range, such as a proportion of 1, has this effect too.",
        )
    scale, baseline = start.scale * coding.scale, coding.baseline.copy()
    baseline[0] = np.nan_to_num(start.level) * scale * (counts > 1)
    single = family.whole_numbers and counts.sum() >= _LEAST_SINGLE_CELLS
    single = single and sums(lambda raw, _: _sum_of_squares(raw)) <= _MOST_SINGLE_SQUARES
    return replace(coding, family=family, baseline=baseline, scale=scale, single=bool(single)), start


def _sum_of_squares(raw: np.ndarray) -> float:
    return float(np.nansum(np.square(raw), dtype=float))


def _observed_sums(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
    """Each column's count and sum of observed values, and whether each row has any."""

    def sums(values: np.ndarray) -> np.ndarray:
        return np.ones(len(values)) @ values if values.dtype == float else values.sum(axis=0, dtype=float)

    if not np.isnan(totals := sums(raw)).any():
        return np.full(len(totals), float(len(raw))), totals, True
    observed = ~np.isnan(raw)
    return observed.sum(axis=0).astype(float), sums(np.where(observed, raw, 0)), observed.any(axis=1)


def _sums_of_squares(view: View) -> np.ndarray:
    return np.einsum("nd,nd->d", view.values, view.values)


def _remove_design(
    chunks: Chunks, design: np.ndarray, tally: Tally, n_samples: int
) -> tuple[np.ndarray, np.ndarray | float]:
    """Regress each centred column on the design over its observed rows, and leave the residuals in `chunks`.

    Returns the (terms, columns) effects, with 0 for those that a column cannot identify, and each column's
    sum of squares before the regression, or 0 if there is only the intercept.
    """
    terms, incomplete = design.shape[1], tally.incomplete
    if terms == 1:
        return np.zeros((1, len(tally.counts))), 0.0

    grams: dict[int | None, np.ndarray] = {}  # X'X of the chunk at hand, over the rows that have the view

    def normal_equations(span: slice, view: View) -> tuple[np.ndarray, ...]:
        seen = design[span][view.present]
        grams.clear()
        grams[span.start] = seen.T @ seen
        return grams[span.start].copy(), design[span].T @ view.values, _sums_of_squares(view)

    def own_grams(tile: slice, span: slice, view: View) -> np.ndarray:
        """(features, terms, terms) X'X over the observed rows of some features with missing values."""
        weights, rows = view.observed[:, tile].T.astype(float), design[span]
        if terms > _FEW_TERMS:
            missing, seen = view.present & ~view.observed[:, tile].T, grams[span.start]
            return np.stack([seen - (part := rows[own]).T @ part for own in missing])
        return np.stack([weights @ (rows * column[:, None]) for column in rows.T], axis=1)

    def residuals(span: slice, view: View) -> View:
        subtract_product(view.values, design[span], effects)
        if len(view.incomplete) or not view.present.all():
            np.multiply(view.values, view.mask(), out=view.values)
        return view

    if chunks.held is None:
        work = f"Taking {terms} groups and covariates out of columns with missing values"
        require_memory(24 * terms**2 * len(incomplete), work, "Merge small groups.")
    step = max(1, TILE_CELLS // max(len(design), terms**2) if chunks.held else len(incomplete))
    tiles = [slice(first, first + step) for first in range(0, len(incomplete), step)]
    sums = chunks.sums(normal_equations, *(partial(own_grams, tile) for tile in tiles))
    gram, right, total = next(sums)
    effects, ridge = (
        np.linalg.pinv(gram, rcond=1e-10, hermitian=True) @ right,
        1e-10 * n_samples * np.eye(terms),
    )
    for tile, own in zip(tiles, sums, strict=True):
        effects[:, incomplete[tile]] = np.linalg.solve(own + ridge, right.T[incomplete[tile], :, None])[
            ..., 0
        ].T
    chunks.apply(residuals)
    return effects, total


def _learn_scales(gaussian: list[_Learned], standardise: bool) -> dict[str, Compared]:
    """Set the Gaussian views' variances and scales, in one pass over them all.

    Returns the columns in which to look for duplicates: the held rows, or a random sketch of streamed ones.
    """
    if not gaussian:
        return {}
    first = gaussian[0].chunks
    rng = None if first.held else np.random.default_rng(first.shards.index)

    def moments(span: slice) -> list[tuple[Any, ...]]:
        probes = rng.standard_normal((span.stop - span.start, _SKETCH_ROWS)).T if rng else None
        return [_moments(own, own.chunks.read(span), probes) for own in gaussian]

    compared = {}
    for own, (squares, sums, sketch) in zip(
        gaussian, first.shards.sum_over(map(moments, first.spans)), strict=True
    ):
        counts, held = own.tally.counts, own.chunks.held
        varies = (own.variances > 0) & (squares > own.rounding + 1e-14 * own.centred_squares)
        # However large the error in a constant's mean, its residuals are equal, and so sum(r)^2 = n sum(r^2).
        varies &= sums**2 < (1 - 1e-9) * counts * squares
        own.variances = varies * squares / np.maximum(counts, 1)
        if standardise:
            own.coding, own.variances = replace(own.coding, scale=np.sqrt(own.variances)), 1.0 * varies
            if held:
                np.multiply(held.values, 1 / np.where(varies, own.coding.scale, np.inf), out=held.values)
        norms = np.sqrt(own.variances * counts) if held else varies * np.linalg.norm(sketch, axis=0)
        compared[own.coding.name] = held.values if held else sketch, norms, counts
    return compared


def _moments(own: _Learned, view: View, probes: np.ndarray | None) -> tuple[Any, ...]:
    """A chunk's sums of squares, its sums in the columns that may be constant, and its sketch."""
    (squares, sizes), sums = sums_of_squares(view.values), np.zeros(len(own.variances))
    own.blocks.append((len(view.values), sizes))
    tiny = squares < own.rounding * own.tally.counts
    sums[tiny] = view.values[:, tiny].sum(axis=0)
    return squares, sums, None if probes is None else probes @ view.values


def _sample_notes(names: pd.Index, present: dict[str, np.ndarray], shards: Shards) -> list[str]:
    """Refuse a view that shares no sample, and note those without data. No process knows another's names."""
    n_views, named = sum(present.values(), np.zeros(len(names), np.int16)), shards.count == 1
    n_shared, n_empty = shards.sum(
        ([(n_views[rows] > 1).sum() for rows in present.values()], (n_views == 0).sum())
    )
    for (name, rows), count in zip(present.items(), n_shared, strict=True):
        if len(present) > 1 and not count:
            which = f" ({listed(names[rows], 3)})" if named else ""
            raise InputError(
                f"No sample of {place_of(name)}{which} is in another view.",
                "Give the views the same sample names, with samples in rows.",
                Remedy("A file with features in rows needs {transpose}.", transpose=True),
            )
    if not n_empty:
        return []
    which = f"Samples {listed(names[n_views == 0])}" if named else f"{int(n_empty):,} samples"
    return [f"{which} have no data, so their factors are zero."]
