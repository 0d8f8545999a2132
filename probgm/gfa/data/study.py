"""A multi-view study, checked and ready to model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from probgm.data.design import Design
from probgm.data.memory import require_memory
from probgm.data.shards import Shards
from probgm.data.sources import spans
from probgm.data.table import match_columns
from probgm.data.views import Aligned, align, place_of
from probgm.errors import InputError, listed
from probgm.gfa.data.baseline import learn
from probgm.gfa.data.coding import Coding, Tally, View
from probgm.gfa.data.excluded import column_notes, copies_among, copy_notes, fill_from_twins, set_aside
from probgm.gfa.data.offsets import depths_by_view, log_depth_of

if TYPE_CHECKING:
    from probgm.gfa.data.streamed import StreamedRows

MIN_SAMPLES = 3
_BYTES_A_CELL = 12  # the scaled copy, and a residual in single precision


@dataclass(frozen=True, eq=False)
class Samples:
    """Training or new samples on the modelled scale. Views that new samples lack are left out."""

    names: pd.Index
    views: dict[str, View]
    design: np.ndarray  # (samples, terms)
    log_depths: dict[str, np.ndarray]  # for every view of the fit; zero where there are no offsets
    aside: dict[str, np.ndarray]  # as given, each view's columns that the model does not see


@dataclass(frozen=True, eq=False)
class Study:
    samples: Samples
    design: Design
    codings: dict[str, Coding]
    variances: dict[str, np.ndarray]  # of each fitted feature, on the modelled scale
    typical_log_depths: dict[str, float]  # for the views that have offsets
    notes: tuple[str, ...]
    streamed: "StreamedRows | None" = None  # where the rows are, if they are not in `samples.views`
    total_samples: int | None = None  # of all processes, where `samples` may be only this one's

    @property
    def n_samples(self) -> int:
        return self.total_samples or len(self.samples.names)

    @property
    def tallies(self) -> dict[str, Tally]:
        if self.streamed is not None:
            return self.streamed.tallies
        return {name: view.tally() for name, view in self.samples.views.items()}

    def pieces(self, cells: int | None = None) -> Iterator[tuple[slice, dict[str, View]]]:
        """This process's training rows on the modelled scale, about `cells` values at a time."""
        samples, streamed = self.samples, self.streamed
        if streamed is None:
            for span in spans(len(samples.names), sum(map(len, self.variances.values())), cells=cells):
                yield span, {name: view.take(span) for name, view in samples.views.items()}
            return
        for span in streamed.spans(cells):
            views = {}
            for name, coding in self.codings.items():
                raw, holed = streamed.sources[name].read(span), streamed.tallies[name].holed
                views[name] = coding.encode(raw, samples.design[span], samples.log_depths[name][span], holed)
            yield span, views

    def new_samples(
        self, data: Any, groups: Any = None, covariates: Any = None, offsets: Any = None
    ) -> Samples:
        """Other samples, with any subset of the views, coded as the training samples were."""
        if not isinstance(getattr(data, "mod", data), Mapping):
            given = data if isinstance(data, list | tuple) else [data]
            if len(given) != len(self.codings):
                raise InputError(
                    f"Say which views these are: give a dict with some of {listed(self.codings)}."
                )
            data = dict(zip(self.codings, given, strict=True))
        aligned = align(data)
        _check_known("new data", aligned.tables, self.codings)
        _require_room(aligned, "Give fewer samples at a time.")
        aligned.check_order(groups=groups, covariates=covariates, offsets=offsets)
        design = self.design.matrix(aligned.samples, groups, covariates)
        depths = depths_by_view(offsets, list(self.typical_log_depths))
        _check_known("offsets", depths, self.typical_log_depths)
        log_depths = {name: np.zeros(len(design)) for name in self.codings}
        views, aside = {}, {}
        raws = {
            name: aligned.spread(name, _fitted_columns(aligned, self.codings[name]))
            for name in aligned.tables
        }
        fill_from_twins(raws, self.codings, design)
        for name, coding in self.codings.items():
            raw = raws.get(name)
            if name in depths:
                log_depths[name] = log_depth_of(depths[name], aligned.samples, name, raw)
                log_depths[name] = np.nan_to_num(log_depths[name] - self.typical_log_depths[name])
            elif raw is not None and name in self.typical_log_depths:
                raise InputError(
                    f"The fit used offsets for {place_of(name)}. Pass the new samples' `offsets=`."
                )
            if raw is not None:
                views[name] = coding.encode(raw, design, log_depths[name])
                aside[name] = np.delete(raw, coding.fitted, axis=1)
        return Samples(aligned.samples, views, design, log_depths, aside)


def prepare(
    data: Any,
    likelihoods: Mapping[str, str],
    groups: Any,
    covariates: Any,
    offsets: Any,
    standardise: bool,
    merge_duplicates: bool,
) -> Study:
    """Align, check and code the training data."""
    aligned = align(data)
    names = aligned.samples
    _require_room(aligned, "Pass stream=True to read them in pieces, or select features.")
    side = side_information(aligned, likelihoods, groups, covariates, offsets, Shards())
    codings, views, variances, notes = {}, {}, {}, []
    for name, table in aligned.tables.items():
        raw, likelihood = aligned.spread(name, table.values), likelihoods.get(name, "gaussian")
        codings[name], views[name], variances[name] = learn(
            name, likelihood, raw, table.features, side.matrix, side.log_depths[name], standardise
        )
        notes += column_notes(codings[name], variances[name], raw.dtype, explained=side.matrix.shape[1] > 1)

    compared = {}
    for name, view in views.items():
        if merge_duplicates and view.likelihood == "gaussian":
            counts = view.counts()
            compared[name] = view.values, np.sqrt(variances[name] * counts), counts
    codings, variances = set_aside(codings, variances, copies_among(compared))
    for name, coding in codings.items():
        views[name] = views[name].select(coding.fitted)
    notes += copy_notes(codings) + _sample_notes(names, views)
    aside = {
        name: aligned.spread(name, np.delete(table.values, codings[name].fitted, axis=1))
        for name, table in aligned.tables.items()
    }
    samples = Samples(names, views, side.matrix, side.log_depths, aside)
    return Study(samples, side.design, codings, variances, side.typical, tuple(notes))


class SideInformation(NamedTuple):
    design: Design
    matrix: np.ndarray
    log_depths: dict[str, np.ndarray]
    typical: dict[str, float]


def side_information(
    aligned: Aligned,
    likelihoods: Mapping[str, str],
    groups: Any,
    covariates: Any,
    offsets: Any,
    shards: Shards,
) -> SideInformation:
    """The training samples' groups, covariates and offsets, checked."""
    names = aligned.samples
    if (count := int(shards.sum(len(names)))) < MIN_SAMPLES:
        raise InputError(
            f"There are {count} samples; at least {MIN_SAMPLES} are needed. Put samples in rows."
        )
    _check_known("likelihoods", likelihoods, aligned.tables)
    counted = [name for name, likelihood in likelihoods.items() if likelihood == "poisson"]
    depths = depths_by_view(offsets, counted)
    _check_known("offsets, which are for poisson views", depths, counted)
    aligned.check_order(groups=groups, covariates=covariates, offsets=offsets)
    design = Design.learn(names, groups, covariates, shards)
    log_depths, typical = dict.fromkeys(aligned.tables, np.zeros(len(names))), {}
    for name, given in depths.items():
        values = aligned.tables[name].values
        # Rows that are not yet read are all taken to have counts.
        raw = aligned.spread(name, values) if isinstance(values, np.ndarray) else np.zeros((len(names), 1))
        logs = log_depth_of(given, names, name, raw)
        total, known = shards.sum((np.nansum(logs), np.isfinite(logs).sum()))
        typical[name] = float(total / known)
        log_depths[name] = np.nan_to_num(logs - typical[name])
    return SideInformation(design, design.matrix(names, groups, covariates), log_depths, typical)


def _require_room(aligned: Aligned, remedy: str) -> None:
    n_samples = len(aligned.samples)
    n_features = sum(len(table.features) for table in aligned.tables.values())
    work = f"Working on {n_samples:,} samples of {n_features:,} features at once"
    require_memory(_BYTES_A_CELL * n_samples * n_features, work, remedy)


def _check_known(where: str, names: Any, known: Any) -> None:
    unknown = [name for name in names if name not in known]
    if unknown:
        raise InputError(
            f"Views {listed(unknown)} cannot be in {where}. The choices are: {listed(known) or 'none'}."
        )


def _fitted_columns(aligned: Aligned, coding: Coding) -> np.ndarray:
    """A new table under the fit's columns. Those that were empty in training need not be there."""
    table, place = aligned.tables[coding.name], place_of(coding.name)
    if len(coding.reported) == len(coding.columns) or len(table.features) == len(coding.columns):
        return match_columns(table, coding.columns, place)
    values = np.full((len(table.samples), len(coding.columns)), np.nan)
    values[:, coding.reported] = match_columns(table, coding.columns[coding.reported], place)
    return values


def _sample_notes(names: pd.Index, views: dict[str, View]) -> list[str]:
    present = np.array([view.present for view in views.values()])
    lonely = [
        name for name, rows in zip(views, present, strict=True) if present[:, rows].sum(axis=0).max() < 2
    ]
    if len(views) > 1 and lonely:
        raise InputError(
            f"No sample of {place_of(lonely[0])} ({listed(names[views[lonely[0]].present], 3)}) is in "
            "another view. Give the views the same sample names, with samples in rows."
        )
    without = ~present.any(axis=0)
    if without.any():
        return [f"Samples {listed(names[without])} have no data, so their factors are zero."]
    return []
