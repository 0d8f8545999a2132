"""What a saved mixture holds. These keys are the file format: changing one needs a new version.

`results` are in the data's units. The rest is on the solver's scale, which `scaling` relates to them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from probgm.core.fit import Run
from probgm.data.design import Design
from probgm.ggm.components import StudentComponent
from probgm.ggm.data.dataset import MixtureData
from probgm.ggm.data.levels import Levels, Ordinal, PointMass
from probgm.ggm.data.margins import Margins
from probgm.ggm.data.scaling import Scaling
from probgm.ggm.data.warp import Warp
from probgm.ggm.edge_weights import as_matrix
from probgm.ggm.em.objective import BasePrior, Objective
from probgm.ggm.em.solver import State
from probgm.ggm.em.state import Mixture, Moments, outer, pack
from probgm.ggm.lambdas import Lambdas
from probgm.ggm.posterior.missing_information import AddedVariance
from probgm.ggm.result import MixtureFit, Remembered
from probgm.ggm.selection.solve import Solution
from probgm.inference.draws import Draws
from probgm.storage.draws import DRAW, draws_in, draws_record
from probgm.storage.record import Record, Variable, fields_of

_LAMBDAS = ("means", "edges", "fusion", "sharing", "adaptive")
_MATRIX, _VECTOR = ("row", "column"), ("variable",)
_AXES = {"means": _VECTOR, "precisions": _MATRIX, "covariances": _MATRIX}  # beyond the subgroup's own
_KNOTS = 200  # the most that an old fit's rank transform keeps of a column, without the data
_POOLED = 3  # the fewest values whose mean is a knot


def to_record(fit: MixtureFit, include_data: bool) -> Record:
    data, scaling, observed = fit.data, fit.data.scaling, fit.conjugate.observed
    added = fit.conjugate.added
    rows = fit.training_data("include_data=True") if include_data else None
    table = scaling.normal_scores if include_data or not fit.has_data else _coarse_scores(data)
    fitted = data.fitted if include_data else np.sort(data.fitted)  # their order ranks the rows' norms
    return {
        "coords": {
            "sample": data.samples,
            "group": pd.RangeIndex(fit.n_groups),
            **dict.fromkeys(("variable", *_MATRIX), fit.variables),
        },
        "results": {
            "weights": Variable(fit.mixture.weights, ("group",), "share of the samples"),
            "means": Variable(fit.means.to_numpy(), ("group", "variable"), "in the variable's units"),
            "precisions": Variable(fit._precisions, ("group", *_MATRIX), "inverse covariance, 0 for no edge"),
            "responsibilities": Variable(
                fit._responsibilities, ("sample", "group"), "probability of membership"
            ),
        },
        **fields_of(data, "samples", "classes"),
        "data_notes": data.warnings,
        "fitted": Variable(fitted, ("fitted_sample",)),
        "scaling": fields_of(scaling, "columns", kept=_VECTOR, centre=_VECTOR, spread=_VECTOR),
        "ranks": table and _ranks_record(table),
        "scaled_means": Variable(fit.mixture.means, ("group", "variable")),
        "order": Variable(fit.order, ("group",)),
        "observed": Variable(observed, ("subgroup", *_MATRIX) if observed.ndim > 1 else _VECTOR),
        "unpenalised_moments": _each("subgroup", fit.conjugate.moments, "counts", "means", "covariances"),
        "added_variance": added
        and fields_of(
            added, weights=("subgroup",), means=("subgroup", *_VECTOR), edges=("subgroup", *_MATRIX)
        ),
        "shape": _shape_record(fit),
        "search": _search_record(fit.solution),
        "draws": fit.draws and _draws_record(fit.draws),
        "data": rows
        and fields_of(rows, values=("sample", "variable"), labels=("sample",), terms=("sample", "term")),
    }


def from_record(record: Record, model: Any, run: Record) -> MixtureFit:
    results, ranks = record["results"], record["ranks"]
    table = ranks and tuple(zip(ranks["knots"].values(), ranks["scores"].values(), strict=True))
    scaling = Scaling(**record["scaling"], normal_scores=table)
    if "shape" not in record:  # it was saved when these were the defaults, and "ebic" was the name of "mdl"
        earlier = {"criterion": ("ebic", "mdl"), "components": ("gaussian", None)}
        model = replace(
            model, **{name: now for name, (then, now) in earlier.items() if getattr(model, name) == then}
        )
    shape = record.get("shape", {})
    added = record.get("added_variance")
    loadings, design = shape.get("loadings"), shape.get("design")
    component = model.component if shape.get("df") is None else StudentComponent(shape["df"])
    data = MixtureData(
        **record["data"] or {"values": np.empty((0, len(scaling.kept))), "labels": None},
        samples=record["samples"],
        fitted=record["fitted"],
        scaling=scaling,
        classes=record["classes"],
        warnings=record["data_notes"],
        margins=_margins(shape),
        design=design and Design(**design),
    )
    return MixtureFit(
        model=model,
        data=data,
        solution=_solution(record["search"], model, scaling, loadings),
        mixture=_mixture(
            results["weights"],
            record["scaled_means"],
            results["precisions"] * outer(scaling.spread),
            loadings,
        ),
        order=record["order"],
        component=component,
        run=Run(**run),
        draws=record["draws"] and draws_in(record["draws"], record["draws"]["values"]),
        notes=record["notes"],
        remembered=Remembered(
            results["responsibilities"],
            record["observed"],
            Moments(**record["unpenalised_moments"]),
            added and AddedVariance(**added),
        ),
    )


def _shape_record(fit: MixtureFit) -> Record:
    """What the subgroups share, on the solver's scale."""
    margins, design, learned = fit.data.margins, fit.data.design, fit.model.components in (None, "student")
    knots = ("transformed", "knot")
    return {
        "df": getattr(fit.component, "df", None) if learned else None,
        "loadings": Variable(fit.mixture.loadings, ("variable", "factor")),
        "ordinals": [[column, *(x.tolist() for x in rest)] for column, *rest in margins.levels.ordinals],
        "point_masses": [list(mass) for mass in margins.levels.masses],
        "transforms": margins.warp
        and fields_of(
            margins.warp,
            columns=knots[:1],
            knots=knots,
            heights=knots,
            slopes=(knots[0], "segment"),
            powers=("power", knots[0]),
        ),
        "effects": Variable(margins.effects, ("term", "variable")),
        "design": design
        and fields_of(design, "groups", "covariates", centre=("covariate",), whitening=("covariate", "term")),
    }


def _margins(shape: Record) -> Margins:
    if not shape:
        return Margins()
    levels = Levels(
        tuple(Ordinal(column, *map(np.array, rest)) for column, *rest in shape["ordinals"]),
        tuple(PointMass(*mass) for mass in shape["point_masses"]),
    )
    return Margins(levels, shape["transforms"] and Warp(**shape["transforms"]), shape["effects"])


def _each(dim: str, value: Any, *names: str) -> Record:
    """Attributes that have an entry for each subgroup or component."""
    return fields_of(value, **{name: (dim, *_AXES.get(name, ())) for name in names})


def _search_record(solution: Solution) -> Record:
    state, objective, path = solution.state, solution.objective, solution.path
    return {
        "components": _each("component", state.mixture, "weights", "means", "precisions"),
        "factor_means": Variable(state.mixture.shifts, ("component", "factor")),
        "fused_into": Variable(state.groups, ("component",)),
        "moments": _each("component", state.moments, "counts", "means", "covariances"),
        "log_likelihood": state.log_likelihood,
        "selected_lambdas": fields_of(solution.lambdas, *_LAMBDAS),
        "final_lambdas": fields_of(objective.lambdas, *_LAMBDAS),
        "penalty_units": Variable(objective.units, ("component", "mean_or_row", "column")),
        "common_network": objective.common_network,
        "penalty_anchors": Variable(objective.anchors, ("component", "row", "column")),
        "base_prior": objective.prior
        and fields_of(objective.prior, centre=_VECTOR, spread=_VECTOR, rate=_VECTOR),
        "path": {key: Variable(np.array([row[key] for row in path]), ("candidate",)) for key in path[0]},
        **fields_of(solution, "converged", "selected", "interrupted", trace=("sweep",)),
    }


def _solution(record: Record, model: Any, scaling: Scaling, loadings: np.ndarray | None) -> Solution:
    moments, prior = Moments(**record["moments"]), record["base_prior"]
    return Solution(
        state=State(
            replace(_mixture(**record["components"], loadings=loadings), shifts=record.get("factor_means")),
            moments,
            record["log_likelihood"],
            record["fused_into"],
        ),
        objective=Objective(
            model.penalty,
            Lambdas(**record["final_lambdas"]),
            prior and BasePrior(**prior),
            fuse_precisions=model.fusion != "means",
            edge_weights=as_matrix(model.edge_weights, scaling.columns, scaling.kept),
            units=record["penalty_units"],
            common_network=record.get("common_network", False),
            anchors=record.get("penalty_anchors"),
        ),
        lambdas=Lambdas(**record["selected_lambdas"]),
        path=pd.DataFrame(record["path"]).to_dict("records"),
        **{name: record[name] for name in ("trace", "converged", "selected", "interrupted")},
    )


def _mixture(
    weights: np.ndarray, means: np.ndarray, precisions: np.ndarray, loadings: np.ndarray | None
) -> Mixture:
    return Mixture.of(weights, pack(means, precisions), loadings)


def _draws_record(draws: Draws) -> Record:
    values = {
        name: Variable(x, (*DRAW, "subgroup", *_AXES.get(name, ()))) for name, x in draws.values.items()
    }
    return draws_record(draws, values)


def _ranks_record(table: tuple[tuple[np.ndarray, np.ndarray], ...]) -> Record:
    knots, scores = (dict(enumerate(columns)) for columns in zip(*table, strict=True))
    return {
        "knots": Variable(knots, ("knot",), along="knot"),
        "scores": Variable(scores, ("knot",), along="knot"),
    }


def _coarse_scores(data: MixtureData) -> tuple[tuple[np.ndarray, np.ndarray], ...] | None:
    """The rank transform's table is the data. This is its curve at the means of runs of sorted values."""
    scaling, tables = data.scaling, []
    if scaling.normal_scores is None:
        return None
    columns = (scaling.centre + scaling.spread * data.values).T
    for column, (levels, scores) in zip(columns, scaling.normal_scores, strict=True):
        ordered = np.interp(np.sort(column[~np.isnan(column)]), scores, levels)
        runs = max(len(ordered) // _POOLED, 1)
        shares = ndtr(np.linspace(-1, 1, _KNOTS) * ndtri(1 - 0.5 / runs))  # closer together in the tails
        starts = _POOLED * np.unique(np.minimum((shares * runs).round(), runs - 1).astype(int))
        knots = np.unique([run.mean() for run in np.split(ordered, starts[starts > 0])])
        tables.append((knots, np.interp(knots, levels, scores)))
    return tuple(tables)
