"""A multi-view study, checked and ready to model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.design import Design
from probgm.data.memory import require_memory
from probgm.data.sources import RowSource, spans
from probgm.data.table import match_columns
from probgm.data.timeline import Timeline
from probgm.data.views import Aligned, align, by_name, place_of
from probgm.errors import InputError, Remedy, listed
from probgm.gfa.data.coding import Coding, Tally, View, check_support
from probgm.gfa.data.excluded import fill_from_duplicates
from probgm.gfa.data.offsets import depths_by_view, log_depth_of
from probgm.gfa.data.wild import Blocks, Wild
from probgm.likelihoods.family import Family

_BYTES_A_CELL = 12  # the scaled copy, and a residual in single precision


@dataclass(frozen=True, eq=False)
class Samples:
    """Training or new samples on the modelled scale. Views that new samples lack are left out."""

    names: pd.Index
    views: dict[str, View]
    design: np.ndarray  # (samples, terms)
    log_depths: dict[str, np.ndarray]  # for every view of the fit; zero where there are no offsets
    aside: dict[str, np.ndarray]  # as given, each view's columns that the model does not see
    timeline: Timeline | None = None  # of new samples

    @property
    def present(self) -> np.ndarray:
        """(samples,) whether each has any value."""
        return np.any([view.present for view in self.views.values()], axis=0)


@dataclass(frozen=True, eq=False)
class StreamedRows:
    """This process's rows of each view, left as they were given."""

    sources: Mapping[str, RowSource]
    tallies: dict[str, Tally]  # of the fitted features, over every process's rows

    def spans(self, cells: int | None = None) -> Iterator[slice]:
        """Chunks of about `cells` values, over all the views."""
        sources = self.sources.values()
        n_rows, width = next(iter(sources)).shape[0], sum(source.shape[1] for source in sources)
        return spans(n_rows, width, max(source.stored_rows for source in sources), cells)


@dataclass(frozen=True, eq=False)
class Study:
    """The training samples, and the design and codings that were learned from them."""

    samples: Samples
    design: Design
    codings: dict[str, Coding]
    variances: dict[str, np.ndarray]  # of each fitted feature, on the modelled scale
    typical_log_depths: dict[str, float]  # for the views that have offsets
    notes: tuple[str, ...]
    streamed: StreamedRows | None = None  # where the rows are, if they are not in `samples.views`
    total_samples: int | None = None  # of all processes, where `samples` may be only this one's
    wild: Mapping[str, Wild] = field(default_factory=dict)  # of every Gaussian view, or of none
    wild_density: float = 0.0  # what they add to the solver's bound: their prior, and log u / 2 a cell
    blocks: Blocks | None = None  # where to look first for wild rows
    timeline: Timeline | None = None

    @property
    def n_samples(self) -> int:
        return self.total_samples or len(self.samples.names)

    @property
    def tallies(self) -> dict[str, Tally]:
        if self.streamed is not None:
            return self.streamed.tallies
        return {name: view.tally() for name, view in self.samples.views.items()}

    def pieces(
        self, cells: int | None = None, at: list[slice] | None = None
    ) -> Iterator[tuple[slice, dict[str, View]]]:
        """This process's training rows on the modelled scale, about `cells` values at a time.

        Of streamed rows, `at` chooses some spans.
        """
        samples, streamed = self.samples, self.streamed
        if streamed is None:
            for span in spans(len(samples.names), sum(map(len, self.variances.values())), cells=cells):
                yield span, {name: view.take(span) for name, view in samples.views.items()}
            return
        for span in at or streamed.spans(cells):
            views = {}
            for name, coding in self.codings.items():
                raw, incomplete = streamed.sources[name].read(span), streamed.tallies[name].incomplete
                views[name] = coding.encode(
                    raw, samples.design[span], samples.log_depths[name][span], incomplete
                )
                if name in self.wild and (weights := self.wild[name].weights) is not None:
                    views[name] = replace(views[name], weights=weights[span])
            yield span, views

    def new_samples(
        self,
        data: Any,
        groups: Any = None,
        covariates: Any = None,
        offsets: Any = None,
        times: Any = None,
        series: Any = None,
    ) -> Samples:
        """Other samples, with any subset of the views, coded as the training samples were."""
        if not isinstance(getattr(data, "mod", data), Mapping):
            given = data if isinstance(data, list | tuple) else [data]
            if len(given) != len(self.codings):
                raise InputError(
                    "It is not clear which views these are.",
                    f"Give a dict with some of {listed(self.codings)}.",
                )
            data = dict(zip(self.codings, given, strict=True))
        codings = self.codings.items()
        aligned = align(
            as_numbers(data, {n: c.family for n, c in codings}, {n: c.columns for n, c in codings})
        )
        check_known("new data", aligned.tables, self.codings)
        require_room(aligned, "Give fewer samples at a time.")
        aligned.check_order(groups=groups, covariates=covariates, offsets=offsets, times=times, series=series)
        if (timeline := Timeline.of(aligned.samples, times, series)) is not None and self.timeline is None:
            raise InputError(
                "The fit had no times or series.",
                Remedy("Leave {times} and {series} out.", times=..., series=...),
            )
        design = self.design.matrix(aligned.samples, groups, covariates)
        depths = depths_by_view(offsets, list(self.typical_log_depths))
        check_known("offsets", depths, self.typical_log_depths)
        log_depths = {name: np.zeros(len(design)) for name in self.codings}
        views, aside = {}, {}
        raws = {
            name: aligned.spread(name, _fitted_columns(aligned, self.codings[name]))
            for name in aligned.tables
        }
        fill_from_duplicates(raws, self.codings, design)
        for name, coding in self.codings.items():
            raw = raws.get(name)
            if name in depths:
                log_depths[name] = log_depth_of(depths[name], aligned.samples, name, raw)
                log_depths[name] = np.nan_to_num(log_depths[name] - self.typical_log_depths[name])
            elif raw is not None and name in self.typical_log_depths:
                raise InputError(
                    f"The fit used offsets for {place_of(name)}.",
                    Remedy("Pass the new samples' {offsets}.", offsets=...),
                )
            if raw is not None:
                check_support(raw, coding.family, name, coding.columns)
                views[name] = coding.encode(raw, design, log_depths[name])
                aside[name] = np.delete(raw, coding.fitted, axis=1)
        return Samples(aligned.samples, views, design, log_depths, aside, timeline)

    def unobserved(
        self, names: pd.Index, groups: Any, covariates: Any, offsets: Any, times: Any, series: Any
    ) -> Samples:
        """Samples that have times and no values."""
        depths = depths_by_view(offsets, list(self.typical_log_depths))
        check_known("offsets", depths, self.typical_log_depths)
        log_depths = {name: np.zeros(len(names)) for name in self.codings}
        for name, own in depths.items():
            log_depths[name] = np.nan_to_num(
                log_depth_of(own, names, name, None) - self.typical_log_depths[name]
            )
        design = self.design.matrix(names, groups, covariates)
        return Samples(names, {}, design, log_depths, {}, Timeline.of(names, times, series))


def as_numbers(data: Any, families: Mapping[str, Family], known: Mapping[str, pd.Index]) -> Any:
    """The views, after any likelihood has turned its labels into columns."""
    if not families:
        return data
    return {
        name: families[name].columns(view, place_of(name), known.get(name)) if name in families else view
        for name, view in by_name(data).items()
    }


def require_room(aligned: Aligned, *remedies: Remedy | str) -> None:
    """Refuse views that there is not the memory to hold on the modelled scale."""
    n_samples = len(aligned.samples)
    n_features = sum(len(table.features) for table in aligned.tables.values())
    work = f"Working on {n_samples:,} samples of {n_features:,} features at once"
    require_memory(_BYTES_A_CELL * n_samples * n_features, work, *remedies)


def check_known(where: str, names: Any, known: Any) -> None:
    """Refuse view names that are not among the `known`."""
    unknown = [name for name in names if name not in known]
    if unknown:
        raise InputError(
            f"Views {listed(unknown)} cannot be in {where}.", f"The choices are: {listed(known) or 'none'}."
        )


def _fitted_columns(aligned: Aligned, coding: Coding) -> np.ndarray:
    """A new table under the fit's columns. Those that were empty in training need not be there."""
    table, place = aligned.tables[coding.name], place_of(coding.name)
    if len(coding.reported) == len(coding.columns) or len(table.features) == len(coding.columns):
        return match_columns(table, coding.columns, place)
    values = np.full((len(table.samples), len(coding.columns)), np.nan)
    values[:, coding.reported] = match_columns(table, coding.columns[coding.reported], place)
    return values
