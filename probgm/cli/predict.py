"""`probgm predict`."""

from pathlib import Path
from typing import Any

import pandas as pd

from probgm.cli.factors import read_design
from probgm.cli.inputs import Inputs, take_logs
from probgm.cli.options import Logarithm, Output, Reading
from probgm.cli.run import running
from probgm.data.table import positions_in
from probgm.errors import InputError, listed
from probgm.gfa.result import FactorFit
from probgm.storage import fit_in
from probgm.storage.netcdf import read_record

TABLES = ("factors", "predicted", "predicted_sd", "labels", "responsibilities", "scores")


def run_predict(
    reading: Reading, output: Output, *, saved: str, files: tuple[str, ...], **side: str | None
) -> None:
    record = read_record(saved)
    fit, logarithm = fit_in(record), Logarithm(**record["extra"].get("logarithm", {}))
    inputs = Inputs(files, list(side.values()), reading)
    with running("predict", output, TABLES, [Path(saved), *inputs.paths]) as run:
        frames = inputs.read(run.progress)
        if isinstance(fit, FactorFit):
            views = _as_views(frames, fit)
            logged = tuple(view for view in logarithm.log_view if view in views)
            if logarithm.log or logged:
                views = take_logs(views, Logarithm(logarithm.log, logged, logarithm.log_offset))
            tables = _factor_tables(fit, views, read_design(inputs, **side))
        else:
            if len(frames) > 1 or any(side.values()):
                raise InputError("A mixture takes one table, with no groups, covariates or offsets.")
            (data,) = take_logs(frames, logarithm).values()
            shares = fit.predict_proba(data)
            labels = pd.DataFrame({"group": shares.idxmax(axis=1), "probability": shares.max(axis=1)})
            tables = {
                "labels": labels,
                "responsibilities": shares,
                "scores": fit.score_samples(data).to_frame(),
            }
        run.write_tables(tables)
        run.lines.append(
            f"{len(next(iter(tables.values())))} samples: {', '.join(f'{t}.csv' for t in tables)}"
        )
        if logarithm.log or logarithm.log_view:
            run.lines.append("Logarithms were taken as for the fit, and the results are on that scale.")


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
    if fit.model.noise.is_gaussian:
        tables["scores"] = fit.score_samples(views, **design).to_frame()
    filled = fit.impute(views, **design)
    if lacking := [view for view, sd in filled.sd.items() if sd.to_numpy().any()]:
        for name, by_view in (("predicted", filled.mean), ("predicted_sd", filled.sd)):
            tables[name] = pd.concat([by_view[view].add_prefix(f"{view}:") for view in lacking], axis=1)
    return tables
