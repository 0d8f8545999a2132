"""What the command line does with a mixture: `probgm ggm`, and its parts of `predict` and `demo`."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from probgm.cli.inputs import Inputs
from probgm.cli.logarithms import take_logs
from probgm.cli.options import Fitting, Logarithm, Output, Reading
from probgm.cli.run import Run, given, running
from probgm.data.files.read import read_table
from probgm.data.table import as_table
from probgm.errors import InputError, listed
from probgm.ggm.model import MixtureGGM
from probgm.ggm.result import MixtureFit
from probgm.ggm.simulate import simulate_mixture
from probgm.priors.penalties import MCP, SCAD, Lasso

TABLES = (
    "labels",
    "responsibilities",
    "subgroups",
    "means",
    "edges",
    "overlap",
    "hubs",
    "path",
    "scales",
    "loadings",
    "effects",
)
PREDICTED = ("labels", "responsibilities", "scores")
_PENALTIES = {"mcp": MCP, "scad": SCAD, "lasso": Lasso}


def fit_file(
    reading: Reading,
    logarithm: Logarithm,
    fitting: Fitting,
    output: Output,
    *,
    file: str,
    labels: str | None,
    covariates: str | None,
    edge_weights: str | None,
    transform: str | None,
    color: str | None,
    fdr: float | None,
    penalty: str,
    **settings: Any,
) -> None:
    """`probgm ggm`."""
    settings |= {"transform": False if transform == "none" else transform}
    if edge_weights is not None:
        settings["edge_weights"] = read_table(edge_weights)
    model = MixtureGGM(penalty=_PENALTIES[penalty](), **given(settings))
    inputs = Inputs([file], [labels, covariates, color], reading)
    with running("ggm", output, [*TABLES, *["edge_tests"] * bool(fdr)], inputs.paths) as run:
        data = _one_table(take_logs(inputs.read(run.progress), logarithm))
        run.check_annotation(inputs)
        known = inputs.colors(color, as_table(data).samples)
        fit = model.fit(
            data,
            labels=inputs.column(labels),
            covariates=inputs.annotation(covariates),
            progress=run.progress,
            **asdict(fitting),
        )
        run.write(fit, logarithm, inputs, color=known, fdr=fdr)
        if fdr:
            run.write_tables({"edge_tests": fit.edge_tests(fdr).set_index("group")})


def predict(
    run: Run, fit: MixtureFit, inputs: Inputs, logarithm: Logarithm, covariates: str | None
) -> dict[str, pd.DataFrame]:
    """New samples' subgroups and scores."""
    data = _one_table(take_logs(inputs.read(run.progress, fit), logarithm))
    side = inputs.annotation(covariates)
    shares = fit.predict_proba(data, covariates=side)
    labels = pd.DataFrame({"group": shares.idxmax(axis=1), "probability": shares.max(axis=1)})
    if fit.classes.notna().any():
        labels["label"] = labels["group"].map(fit.classes)
    return {
        "labels": labels,
        "responsibilities": shares,
        "scores": fit.score_samples(data, covariates=side).to_frame(),
    }


def _one_table(views: dict[str, pd.DataFrame]) -> pd.DataFrame:
    if len(views) > 1:
        raise InputError(f"A mixture takes one table, but {len(views)} were given: {listed(views)}.")
    return next(iter(views.values()))


def demo(run: Run) -> None:
    """Fit simulated subgroups, and say how many samples land in the right one."""
    from scipy.optimize import linear_sum_assignment

    truth = simulate_mixture()
    fit = MixtureGGM().fit(truth.data, progress=run.progress)
    run.write_tables({"input": truth.data})
    run.write(fit, Logarithm(), color=truth.labels.to_frame("planted subgroup"))
    counts = pd.crosstab(truth.labels, fit.labels).to_numpy()
    agreement = counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum()
    run.lines.append(
        f"\nPlanted: {len(counts)} subgroups. Found: {fit.n_groups}, with {agreement:.1%} of the samples "
        "in the right one."
    )
