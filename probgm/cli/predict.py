"""`probgm predict`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from probgm.cli.inputs import Inputs
from probgm.cli.logarithms import take_logs
from probgm.cli.options import Logarithm, Output, Reading
from probgm.cli.run import FIT, running
from probgm.data.table import positions_in
from probgm.errors import InputError, counted, listed
from probgm.gfa.result import FactorFit
from probgm.storage import fit_in
from probgm.storage.netcdf import read_record

if TYPE_CHECKING:
    from probgm.ggm.result import MixtureFit

TABLES = ("factors", "predicted", "predicted_sd", "labels", "responsibilities", "scores")


def run_predict(
    reading: Reading, output: Output, *, saved: Path, files: tuple[str, ...], **side: str | None
) -> None:
    saved = saved / FIT if saved.is_dir() else saved
    record = read_record(saved)
    fit, logarithm = fit_in(record), Logarithm(**record["extra"].get("logarithm", {}))
    if not isinstance(fit, FactorFit) and (len(files) > 1 or any(side.values())):
        raise InputError("A mixture takes one table, with no groups, covariates or offsets.")
    inputs = Inputs(files, side.values(), reading)
    with running("predict", output, TABLES, [saved, *inputs.paths]) as run:
        frames = inputs.read(run.progress)
        if isinstance(fit, FactorFit):
            views = _as_views(frames, fit)
            tables = _factor_tables(fit, _logged_as_before(views, logarithm), inputs.design(**side))
        else:
            tables = _mixture_tables(fit, *take_logs(frames, logarithm).values())
        run.write_tables(tables)
        samples = counted(len(next(iter(tables.values()))), "sample")
        run.lines.append(f"{samples}: {', '.join(f'{name}.csv' for name in tables)}")
        if logarithm.log or logarithm.log_view:
            run.lines.append("Logarithms were taken as for the fit, and the results are on that scale.")


def _logged_as_before(views: dict[str, pd.DataFrame], logarithm: Logarithm) -> dict[str, pd.DataFrame]:
    """New samples may lack the views that were logged."""
    given = replace(logarithm, log_view=tuple(view for view in logarithm.log_view if view in views))
    return take_logs(views, given) if given.log or given.log_view else views


def _as_views(frames: dict[str, pd.DataFrame], fit: FactorFit) -> dict[str, pd.DataFrame]:
    """A file is the view of its own name, or else every view whose columns it has."""
    columns = {view: coding.columns[coding.reported] for view, coding in fit.study.codings.items()}
    views: dict[str, pd.DataFrame] = {}
    for name, frame in frames.items():
        places = {view: positions_in(frame.columns, wanted) for view, wanted in columns.items()}
        found = [name] if name in columns else [view for view in columns if (places[view] >= 0).all()]
        used = [place for view in found for place in places[view] if place >= 0]
        if not found or len(set(used)) < len(used) or views.keys() & found:
            raise InputError(
                f"Cannot tell which view {name!r} is. Name its file after one of {listed(columns)}."
            )
        views |= {view: frame.iloc[:, places[view][places[view] >= 0]] for view in found}
    return views


def _factor_tables(
    fit: FactorFit, views: dict[str, pd.DataFrame], design: dict[str, Any]
) -> dict[str, pd.DataFrame]:
    tables = {"factors": fit.transform(views, **design)}
    tables["scores"] = fit.score_samples(views, **design).to_frame()
    filled = fit.impute(views, **design)
    if lacking := [view for view, sd in filled.sd.items() if sd.to_numpy().any()]:
        for name, by_view in (("predicted", filled.mean), ("predicted_sd", filled.sd)):
            tables[name] = pd.concat([by_view[view].add_prefix(f"{view}:") for view in lacking], axis=1)
    return tables


def _mixture_tables(fit: "MixtureFit", data: pd.DataFrame) -> dict[str, pd.DataFrame]:
    shares = fit.predict_proba(data)
    labels = pd.DataFrame({"group": shares.idxmax(axis=1), "probability": shares.max(axis=1)})
    if fit.classes.notna().any():
        labels["label"] = labels["group"].map(fit.classes)
    return {"labels": labels, "responsibilities": shares, "scores": fit.score_samples(data).to_frame()}
