"""A study whose rows stay where they are, on disk or in other processes, and are read in pieces."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from probgm.data.arrays import map_tree
from probgm.data.memory import require_memory
from probgm.data.shards import Shards
from probgm.data.sources import RowSource, is_out_of_core, spans
from probgm.data.table import MAX_MAGNITUDE
from probgm.data.views import Aligned, align, by_name, place_of
from probgm.errors import InputError
from probgm.gfa.data.baseline import (
    common_effects,
    is_flat,
    link_level,
    log_rates,
    normal_matrices,
    own_effects,
    without_lone_values,
)
from probgm.gfa.data.coding import Coding, Tally, check_support
from probgm.gfa.data.excluded import column_notes, copies_among, copy_notes, set_aside
from probgm.gfa.data.study import Samples, Study, side_information

_SKETCH_ROWS = 32  # random sums of the rows, which keep the distance between two columns to a quarter


@dataclass(frozen=True, eq=False)
class RawViews:
    """This process's rows of each view, as they were given."""

    sources: Mapping[str, RowSource]

    def spans(self, cells: int | None = None) -> Iterator[slice]:
        sources = self.sources.values()
        n_rows, width = next(iter(sources)).shape[0], sum(source.shape[1] for source in sources)
        return spans(n_rows, width, max(source.stored_rows for source in sources), cells)


@dataclass(frozen=True, eq=False)
class StreamedRows(RawViews):
    tallies: dict[str, Tally]  # of the fitted features, over every process's rows


def prepare_streamed(
    data: Any,
    likelihoods: Mapping[str, str],
    groups: Any,
    covariates: Any,
    offsets: Any,
    standardise: bool,
    merge_duplicates: bool,
    shards: Shards,
) -> Study:
    """What `prepare` learns, in two passes over the rows, or three with groups or covariates."""
    aligned, raw = _open(data, shards)
    names, kinds = aligned.samples, {name: likelihoods.get(name, "gaussian") for name in raw.sources}
    n_samples = int(shards.sum(len(names)))
    side = side_information(aligned, likelihoods, groups, covariates, offsets, shards)
    surveys, notes = _survey(raw, kinds, side.log_depths, shards)
    gaussian = {name: survey for name, survey in surveys.items() if kinds[name] == "gaussian"}
    effects = _effects(raw, gaussian, side.matrix, n_samples, shards)
    spreads = _spreads(raw, gaussian, side.matrix, effects, shards)

    codings, variances, sketches = {}, {}, {}
    for name, survey in surveys.items():
        source, counts, mean = raw.sources[name], np.maximum(survey.counts, 1), np.nan_to_num(survey.mean)
        baseline, scale = np.zeros((side.matrix.shape[1], len(mean))), np.ones(len(mean))
        if name in gaussian:
            total, left, sketch = spreads[name]
            baseline += effects[name]
            baseline[0] += mean
            flat = is_flat(left / counts, total / counts, counts, mean)[0]
            variances[name] = np.where(flat, 0.0, left / counts)
            sketches[name] = sketch, np.where(flat, 0.0, np.linalg.norm(sketch, axis=0)), survey.counts
            if standardise:
                scale, variances[name] = np.sqrt(variances[name]), np.sign(variances[name])
        else:
            baseline[0], variances[name] = link_level(kinds[name], mean, survey.logs / counts)
        columns = source.features
        coding = Coding(name, kinds[name], columns, survey.mean, baseline, scale, np.arange(len(mean)))
        codings[name], variances[name] = without_lone_values(coding, variances[name], survey.counts)
        notes += column_notes(codings[name], variances[name], source.dtype, side.matrix.shape[1] > 1)

    codings, variances = set_aside(codings, variances, copies_among(sketches) if merge_duplicates else {})
    tallies = {
        name: Tally.of(coding.likelihood, surveys[name].counts[coding.fitted], surveys[name].n_present)
        for name, coding in codings.items()
    }
    samples = Samples(names, {}, side.matrix, side.log_depths, {})
    rows, notes = StreamedRows(raw.sources, tallies), notes + copy_notes(codings)
    return Study(samples, side.design, codings, variances, side.typical, tuple(notes), rows, n_samples)


def _open(data: Any, shards: Shards) -> tuple[Aligned, RawViews]:
    """Views that are in memory are lined up by name as usual, and the others by position."""
    given = by_name(data)
    sources = {name: RowSource.of(s, place_of(name)) for name, s in given.items() if is_out_of_core(s)}
    aligned = align(given | {name: source.table() for name, source in sources.items()})
    for name, table in aligned.tables.items():
        if name not in sources:
            rows = range(len(aligned.samples))
            sources[name] = RowSource(
                aligned.spread(name, table.values), place_of(name), rows, table.features
            )
    raw = RawViews({name: sources[name] for name in given})
    if shards.count > 1:
        columns = [[name, zlib.crc32(repr(s.features.tolist()).encode())] for name, s in raw.sources.items()]
        if any(other != columns for other in shards.gather_json(columns)):
            raise InputError(
                "The processes' views differ. Give each the same views and columns, in one order."
            )
    return aligned, raw


class _Survey(NamedTuple):
    counts: np.ndarray  # each column's observed cells
    mean: np.ndarray  # NaN for an empty column
    logs: np.ndarray  # count views: the sum of `log_rates`
    n_present: int


def _survey(
    raw: RawViews, kinds: Mapping[str, str], log_depths: Mapping[str, np.ndarray], shards: Shards
) -> tuple[dict[str, _Survey], list[str]]:
    """The first pass, which checks every value."""
    sums = {name: np.zeros((3, source.shape[1])) for name, source in raw.sources.items()}
    # The highest of each column and of its negative, so that one reduction serves both.
    extremes = {name: np.full((2, source.shape[1]), np.nan) for name, source in raw.sources.items()}
    meetings, n_empty = np.zeros((2, len(sums))), 0
    for span in raw.spans():
        present = np.ones((len(sums), span.stop - span.start), bool)
        for m, (name, source) in enumerate(raw.sources.items()):
            values = source.read(span)
            own = np.array([np.fmax.reduce(values), -np.fmin.reduce(values)], float)
            if (own > MAX_MAGNITUDE).any():
                source.read(span, check=True)
            extremes[name] = np.fmax(extremes[name], own)
            check_support(values, kinds[name], name, source.features)
            counts, totals = np.full(values.shape[1], len(values)), values.sum(axis=0, dtype=float)
            if np.isnan(totals).any():
                observed = ~np.isnan(values)
                counts, totals = observed.sum(axis=0), np.where(observed, values, 0).sum(axis=0, dtype=float)
                present[m] = observed.any(axis=1)
            sums[name][:2] += counts, totals
            if kinds[name] == "poisson":
                sums[name][2] += np.nansum(log_rates(values.astype(float), log_depths[name][span]), axis=0)
        meetings += present.sum(axis=1), present[:, present.sum(axis=0) > 1].sum(axis=1)
        n_empty += int((~present.any(axis=0)).sum())

    summed, (n_present, n_met), n_empty = shards.sum((list(sums.values()), meetings, n_empty))
    surveys = {}
    for m, (name, (counts, totals, logs)) in enumerate(zip(sums, summed, strict=True)):
        if len(sums) > 1 and n_present[m] and not n_met[m]:
            raise InputError(
                f"No sample of {place_of(name)} is in another view. Give the views the same rows."
            )
        highest, negated_lowest = np.fmax.reduce(shards.gather(extremes[name]))
        # A constant column's mean is taken exactly, and an empty one's is NaN.
        mean = np.where(highest > -negated_lowest, totals / np.maximum(counts, 1), highest)
        surveys[name] = _Survey(counts, mean, logs, int(n_present[m]))
    return surveys, [f"{int(n_empty):,} samples have no data, so their factors are zero."] * bool(n_empty)


def _centred(source: RowSource, span: slice, survey: _Survey) -> tuple[np.ndarray, np.ndarray | None]:
    """The values less their means with 0 for missing, and whether each is observed, unless all are."""
    values = source.read(span) - survey.mean
    if not np.isnan(values.sum()):
        return values, None
    observed = ~np.isnan(values)
    return np.where(observed, values, 0.0), observed


def _total(parts: Iterator[Any], shards: Shards) -> Any:
    return shards.sum(reduce(lambda total, part: map_tree(add, total, part), parts))


def _effects(
    raw: RawViews, surveys: Mapping[str, _Survey], design: np.ndarray, n_samples: int, shards: Shards
) -> dict[str, np.ndarray]:
    """(terms, columns) the least-squares effects of groups and covariates on each centred view."""
    terms = design.shape[1]
    if terms == 1 or not surveys:
        return {name: np.zeros((terms, len(survey.mean))) for name, survey in surveys.items()}
    holed = {name: np.flatnonzero(survey.counts < survey.n_present) for name, survey in surveys.items()}
    require_memory(
        24 * terms**2 * sum(map(len, holed.values())),
        f"Taking {terms} groups and covariates out of columns with missing values",
        "Merge small groups.",
    )

    def equations(name: str, span: slice) -> tuple[np.ndarray, ...]:
        values, observed = _centred(raw.sources[name], span, surveys[name])
        observed = np.ones(values.shape, bool) if observed is None else observed
        rows, seen = design[span], design[span][observed.any(axis=1)]
        return rows.T @ values, seen.T @ seen, normal_matrices(observed[:, holed[name]], rows)

    sums = _total(([equations(name, span) for name in surveys] for span in raw.spans()), shards)
    effects = {}
    for name, (right, normal, own_normals) in zip(surveys, sums, strict=True):
        effects[name] = common_effects(normal, right)
        effects[name][:, holed[name]] = own_effects(own_normals, right[:, holed[name]], n_samples)
    return effects


def _spreads(
    raw: RawViews,
    surveys: Mapping[str, _Survey],
    design: np.ndarray,
    effects: Mapping[str, np.ndarray],
    shards: Shards,
) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each column's sum of squares about its mean and about its baseline, and a sketch of what is left."""
    if not surveys:
        return {}
    rng = np.random.default_rng(shards.index)

    def sums(span: slice) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        probes, each = rng.standard_normal((span.stop - span.start, _SKETCH_ROWS)).T, []
        for name, survey in surveys.items():
            values, observed = _centred(raw.sources[name], span, survey)
            total = left = np.einsum("nd,nd->d", values, values)
            if design.shape[1] > 1:
                values -= design[span] @ effects[name] * (1 if observed is None else observed)
                left = np.einsum("nd,nd->d", values, values)
            each.append((total, left, probes @ values))
        return each

    return dict(zip(surveys, _total(map(sums, raw.spans()), shards), strict=True))
