"""What the command line does with a factor model: `probgm gfa`, and its parts of `predict` and `demo`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probgm.cli.arguments import check_views
from probgm.cli.inputs import Inputs
from probgm.cli.logarithms import take_logs
from probgm.cli.options import Fitting, Logarithm, Output, Reading
from probgm.cli.run import Run, given, running
from probgm.data.censoring import censored_times
from probgm.data.gene_sets import check_overlap, read_gene_sets
from probgm.data.side import per_sample
from probgm.data.table import positions_in
from probgm.data.views import align, split_views
from probgm.errors import InputError, Message, Remedy, listed, warn
from probgm.gfa.model import GFA
from probgm.gfa.output.summary import OPTIONAL_TABLES, TABLES
from probgm.gfa.result import FactorFit
from probgm.gfa.simulate import simulate_factors
from probgm.priors.ard import ARD
from probgm.priors.base import Prior
from probgm.priors.low_rank import LowRankARD
from probgm.priors.sparse import FeatureSets, Horseshoe, SpikeAndSlab

MAPS = "maps.nii.gz"
PREDICTED = ("factors", "scores", "predicted", "predicted_sd")
_PRIORS = {"ard": ARD, "horseshoe": Horseshoe, "spike-and-slab": SpikeAndSlab, "low-rank": LowRankARD}

Frames = dict[str, pd.DataFrame]


def fit_files(
    reading: Reading,
    logarithm: Logarithm,
    fitting: Fitting,
    output: Output,
    *,
    files: tuple[str, ...],
    groups: str | None,
    covariates: str | None,
    offsets: str | None,
    times: str | None,
    series: str | None,
    by: str | None,
    classes: str | None,
    color: str | None,
    survival: tuple[str, ...],
    gene_sets: str | None,
    min_variance: float | None,
    rotate: str | None,
    coordinates: str | None,
    threshold: float | None,
    likelihoods: tuple[str, ...],
    prior: str | None,
    published: bool,
    keep_outliers: bool,
    **settings: Any,
) -> None:
    """`probgm gfa`."""
    sets = None if gene_sets is None else read_gene_sets(gene_sets, encoding=reading.encoding)
    settings |= {"prior": _prior(prior, sets), "likelihoods": _by_view(likelihoods)}
    model = replace(GFA.published() if published else GFA(), **given(settings))
    if keep_outliers:
        model = replace(model, noise=replace(model.noise, outliers=False))
    inputs = Inputs(
        files, [groups, covariates, offsets, times, series, by, classes, color, coordinates], reading
    )
    tables = [*TABLES, *OPTIONAL_TABLES, *["associations"] * bool(color), *["enrichment"] * bool(sets)]
    if threshold is not None and not (reading.atlas or reading.mask):
        raise InputError("--threshold is for the maps of images.", "Give --atlas or --mask too.")
    tables += [MAPS] * bool(reading.atlas or reading.mask)
    with running("gfa", output, tables, [*inputs.paths, *([Path(gene_sets)] if gene_sets else [])]) as run:
        views = take_logs(_read_views(inputs, by, run.progress), logarithm)
        run.check_annotation(inputs)
        check_views("--likelihood", settings["likelihoods"], views)
        samples = _all_samples(views)
        known = inputs.colors(color, samples)
        if (labels := inputs.column(classes)) is not None:
            if (name := str(labels.name)) in views:
                raise InputError(f"A view and the column of classes are both called {name!r}.", "Rename one.")
            views[name] = per_sample(labels, samples, str(classes), partial=True).set_axis(samples)
            model = replace(model, likelihoods={**model.likelihoods, name: "categorical"})
        censored = _censored(survival, known)
        if sets:
            check_overlap(sets, (view.columns for view in views.values()))
        places = (
            inputs.scan.coordinates if inputs.scan and not coordinates else inputs.annotation(coordinates)
        )
        if coordinates:  # a fault in them should not wait for the fit
            from probgm.gfa.output.slices import volumes

            volumes({name: view.columns for name, view in views.items()}, places)
        design = _design(inputs, groups, covariates, offsets, times, series)
        if (
            inputs.scan
            and series is None
            and times is None
            and not (published or prior not in (None, "ard") or fitting.method not in (None, "closed_form"))
        ):
            design["series"] = inputs.scan.runs
        fit = model.fit(views, progress=run.progress, **design, **asdict(fitting))
        fit = fit if min_variance is None else fit.select(min_variance)
        fit = fit if rotate is None else fit.rotate(rotate)
        # Factors that were built on the sets are enriched for them by design.
        tested = None if model.prior.named_factors else sets
        run.write(
            fit, logarithm, inputs, color=known, coordinates=places, survival=censored, gene_sets=tested
        )
        if inputs.scan and fit.n_factors:
            doubt: dict[str, Any] = {} if threshold is None else {"sd": fit.loading_sd, "prob": threshold}
            inputs.scan.to_nifti(fit.loadings, run.staging / MAPS, **doubt)
        if known is not None:
            run.write_tables({"associations": fit.associate(known, censored).set_index("variable")})
        if tested:
            run.write_tables({"enrichment": fit.enrichment(tested).set_index("view")})


def predict(run: Run, fit: FactorFit, inputs: Inputs, logarithm: Logarithm, **side: str | None) -> Frames:
    """New samples' factors and scores, and the values that they lack."""
    views, design = _as_views(inputs.read(run.progress, fit), fit), _design(inputs, **side)
    logarithm = replace(logarithm, log_view=tuple(view for view in logarithm.log_view if view in views))
    if logarithm.log or logarithm.log_view:  # new samples may lack the views that were logged
        views = take_logs(views, logarithm)
    tables = {"factors": fit.transform(views, **design)}
    tables["scores"] = fit.score_samples(views, **design).to_frame()
    filled = fit.impute(views, **design)
    if lacking := [view for view, sd in filled.sd.items() if sd.to_numpy().any()]:
        for name, by_view in (("predicted", filled.mean), ("predicted_sd", filled.sd)):
            tables[name] = pd.concat([by_view[view].add_prefix(f"{view}:") for view in lacking], axis=1)
    return tables


def demo(run: Run) -> None:
    """Fit simulated views, and count the factors that were planted and found."""
    truth = simulate_factors()
    fit = GFA().fit(truth.views, progress=run.progress)
    run.write_tables({f"input_{name}": view for name, view in truth.views.items()})
    run.write(fit, Logarithm())
    planted, found = (np.asarray(active).sum(axis=0) for active in (truth.active, fit.active))
    run.lines.append(
        f"\nPlanted: {len(planted)} factors, {(planted > 1).sum()} of them shared. "
        f"Found: {len(found)}, {(found > 1).sum()} of them shared."
    )


def _prior(name: str | None, sets: dict[str, list[str]] | None) -> Prior | None:
    if name != "feature-sets":
        return None if name is None else _PRIORS[name]()
    if sets is None:
        raise InputError("That prior needs sets of features.", Remedy("Give {gene_sets}.", gene_sets=...))
    return FeatureSets(sets)


def _censored(survival: tuple[str, ...], known: pd.DataFrame | None) -> dict[str, str] | None:
    """Checked now, so that a fault does not wait for the fit."""
    if not survival:
        return None if known is None else censored_times(known, None)
    if known is None or not all("=" in pair for pair in survival):
        raise InputError("--survival takes TIME=EVENT, where both are columns of --color.")
    return censored_times(known, dict(pair.split("=", 1) for pair in survival))


def _design(
    inputs: Inputs,
    groups: str | None,
    covariates: str | None,
    offsets: str | None,
    times: str | None,
    series: str | None,
) -> dict[str, Any]:
    has_runs = groups is None and inputs.scan is not None and inputs.scan.runs.nunique() > 1
    return {
        "groups": inputs.scan.runs if inputs.scan and has_runs else inputs.column(groups),
        "covariates": inputs.annotation(covariates),
        "offsets": inputs.annotation(offsets),
        "times": inputs.annotation(times),
        "series": inputs.column(series),
    }


def _read_views(inputs: Inputs, by: str | None, progress: bool) -> Frames:
    if by is None:
        return inputs.read(progress)
    table, *others = inputs.read(progress).values()
    if others:
        raise InputError(f"--split-by splits one table, but {1 + len(others)} were given.")
    return split_views(table, inputs.column(by))


def _all_samples(views: Frames) -> pd.Index:
    """With a warning of those that a file lacks, since a misspelt name looks just the same."""
    aligned = align(views)
    absent = {name: aligned.samples.delete(rows) for name, rows in aligned.rows.items() if rows is not None}
    gaps = [f"{name!r} lacks {listed(samples, 3)}" for name, samples in absent.items() if len(samples)]
    if gaps:
        which = "; ".join(gaps[:3]) + ("; and so on" if gaps[3:] else "")
        problem = f"Not every sample is in every view: {which}. Their values there count as missing."
        warn(Message(problem, "Check that the names are spelled alike."))
    return aligned.samples


def _by_view(likelihoods: tuple[str, ...]) -> dict[str, str]:
    pairs = [argument.rpartition("=") for argument in likelihoods]
    for view, _, kind in pairs:
        if not view:
            remedy = Remedy("Give it as {likelihoods}.", likelihoods=f"VIEW={kind}")
            raise InputError("A likelihood needs its view's name too.", remedy)
    return {view: kind for view, _, kind in pairs}


def _as_views(frames: Frames, fit: FactorFit) -> Frames:
    """A file is the view of its own name, or else every view whose columns it has."""
    columns = {view: coding.columns[coding.reported] for view, coding in fit.study.codings.items()}
    views: Frames = {}
    for name, frame in frames.items():
        places = {view: positions_in(frame.columns, wanted) for view, wanted in columns.items()}
        found = [name] if name in columns else [view for view in columns if (places[view] >= 0).all()]
        used = [place for view in found for place in places[view] if place >= 0]
        if not found or len(set(used)) < len(used) or views.keys() & found:
            raise InputError(
                f"Cannot tell which view {name!r} is.", f"Name its file after one of {listed(columns)}."
            )
        views |= {view: frame.iloc[:, places[view][places[view] >= 0]] for view in found}
    return views
