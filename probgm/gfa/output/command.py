"""`probgm gfa`."""

from dataclasses import asdict, replace
from typing import Any

import pandas as pd

import probgm as pg
from probgm.cli.arguments import check_views
from probgm.cli.inputs import Inputs
from probgm.cli.logarithms import take_logs
from probgm.cli.options import Fitting, Logarithm, Output, Reading
from probgm.cli.run import given, running
from probgm.data.views import align, split_views
from probgm.errors import InputError, listed, warn

TABLES = (
    "factors",
    "factor_sd",
    "loadings",
    "loading_sd",
    "noise",
    "activity",
    "active",
    "variance_explained",
)
_PRIORS = {
    "ard": pg.ARD,
    "horseshoe": pg.Horseshoe,
    "spike-and-slab": pg.SpikeAndSlab,
    "low-rank": pg.LowRankARD,
}


def run_gfa(
    reading: Reading,
    logarithm: Logarithm,
    fitting: Fitting,
    output: Output,
    *,
    files: tuple[str, ...],
    groups: str | None,
    covariates: str | None,
    offsets: str | None,
    split_by: str | None,
    color: str | None,
    coordinates: str | None,
    likelihood: tuple[str, ...],
    prior: str | None,
    published: bool,
    **settings: Any,
) -> None:
    likelihoods = _likelihoods(likelihood)
    settings["prior"] = prior and _PRIORS[prior]()
    model = replace(pg.GFA.published() if published else pg.GFA(), likelihoods=likelihoods, **given(settings))
    inputs = Inputs(files, [groups, covariates, offsets, split_by, color, coordinates], reading)
    with running("gfa", output, TABLES, inputs.paths) as run:
        views = take_logs(_read_views(inputs, split_by, run.progress), logarithm)
        check_views("--likelihood", likelihoods, views)
        known = inputs.colors(color, _all_samples(views))
        places = inputs.annotation(coordinates)
        if places is not None:
            from probgm.gfa.output.slices import volumes

            volumes({name: view.columns for name, view in views.items()}, places)
        design = inputs.design(groups, covariates, offsets)
        fit = model.fit(views, progress=run.progress, **design, **asdict(fitting))
        run.write(fit, known, places, logarithm)


def _read_views(inputs: Inputs, split_by: str | None, progress: bool) -> dict[str, pd.DataFrame]:
    if split_by is None:
        return inputs.read(progress)
    if len(inputs.sources) > 1:
        raise InputError(f"--split-by splits one table, but {len(inputs.sources)} were given.")
    (table,) = inputs.read(progress).values()
    return split_views(table, inputs.column(split_by))


def _all_samples(views: dict[str, pd.DataFrame]) -> pd.Index:
    """With a warning of those that a file lacks, since a misspelt name looks just the same."""
    aligned = align(views)
    absent = {name: aligned.samples.delete(rows) for name, rows in aligned.rows.items() if rows is not None}
    gaps = [f"{name!r} lacks {listed(samples, 3)}" for name, samples in absent.items() if len(samples)]
    if gaps:
        warn(
            f"Not every sample is in every view: {'; '.join(gaps[:3])}{'; and so on' if gaps[3:] else ''}. "
            "Their values there count as missing. Check that the names are spelled alike."
        )
    return aligned.samples


def _likelihoods(arguments: tuple[str, ...]) -> dict[str, str]:
    pairs = [argument.rpartition("=") for argument in arguments]
    for view, _, kind in pairs:
        if not view:
            raise InputError(f"--likelihood needs the view's name too, as in --likelihood VIEW={kind}.")
    return {view: kind for view, _, kind in pairs}
