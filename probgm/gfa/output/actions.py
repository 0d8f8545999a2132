"""What the command line does with a factor model: `probgm gfa`, and its parts of `predict` and `demo`."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from probgm.cli.arguments import check_views
from probgm.cli.inputs import Inputs
from probgm.cli.logarithms import take_logs
from probgm.cli.options import Fitting, Logarithm, Output, Reading
from probgm.cli.run import Run, given, running
from probgm.data.table import positions_in
from probgm.data.views import align, split_views
from probgm.errors import InputError, Message, Remedy, listed, warn
from probgm.gfa.model import GFA
from probgm.gfa.output.summary import TABLES
from probgm.gfa.result import FactorFit
from probgm.gfa.simulate import simulate_factors
from probgm.priors.ard import ARD
from probgm.priors.low_rank import LowRankARD
from probgm.priors.sparse import Horseshoe, SpikeAndSlab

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
    by: str | None,
    color: str | None,
    coordinates: str | None,
    likelihoods: tuple[str, ...],
    prior: str | None,
    published: bool,
    **settings: Any,
) -> None:
    """`probgm gfa`."""
    settings |= {"prior": prior and _PRIORS[prior](), "likelihoods": _by_view(likelihoods)}
    model = replace(GFA.published() if published else GFA(), **given(settings))
    inputs = Inputs(files, [groups, covariates, offsets, by, color, coordinates], reading)
    with running("gfa", output, TABLES, inputs.paths) as run:
        views = take_logs(_read_views(inputs, by, run.progress), logarithm)
        check_views("--likelihood", settings["likelihoods"], views)
        known = inputs.colors(color, _all_samples(views))
        places = inputs.annotation(coordinates)
        if places is not None:  # a fault in them should not wait for the fit
            from probgm.gfa.output.slices import volumes

            volumes({name: view.columns for name, view in views.items()}, places)
        design = _design(inputs, groups, covariates, offsets)
        fit = model.fit(views, progress=run.progress, **design, **asdict(fitting))
        run.write(fit, logarithm, color=known, coordinates=places)


def predict(run: Run, fit: FactorFit, inputs: Inputs, logarithm: Logarithm, **side: str | None) -> Frames:
    """New samples' factors and scores, and the values that they lack."""
    views, design = _as_views(inputs.read(run.progress), fit), _design(inputs, **side)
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


def _design(
    inputs: Inputs, groups: str | None, covariates: str | None, offsets: str | None
) -> dict[str, Any]:
    return {
        "groups": inputs.column(groups),
        "covariates": inputs.annotation(covariates),
        "offsets": inputs.annotation(offsets),
    }


def _read_views(inputs: Inputs, by: str | None, progress: bool) -> Frames:
    if by is None:
        return inputs.read(progress)
    if len(inputs.sources) > 1:
        raise InputError(f"--split-by splits one table, but {len(inputs.sources)} were given.")
    (table,) = inputs.read(progress).values()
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
