"""What a saved mixture holds. These keys are the file format: changing one needs a new version.

Parameters are on the scale that the solver sees, which `scaling` relates to the data's.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from probgm.core.fit import Run
from probgm.ggm.data.prepare import MixtureData, Scaling
from probgm.ggm.em.lambdas import Lambdas
from probgm.ggm.em.objective import BasePrior, Objective
from probgm.ggm.em.solver import State
from probgm.ggm.em.state import Mixture, Moments, pack
from probgm.ggm.result import MixtureFit, Remembered
from probgm.ggm.selection.solve import Solution
from probgm.inference.methods import ClosedForm
from probgm.storage.draws import draws_in, draws_record
from probgm.storage.record import Record, fields_of
from probgm.storage.settings import describe, rebuild

_PARAMETERS = ("weights", "means", "precisions")
_MOMENTS = ("counts", "means", "covariances")
_LAMBDAS = ("means", "edges", "fusion", "sharing", "adaptive")
_KNOTS = 200  # the most that a rank transform keeps of a column, without the data
_POOLED = 3  # the fewest values whose mean is a knot


def to_record(fit: MixtureFit, include_data: bool) -> Record:
    data, scaling = fit.data, fit.data.scaling
    cells = fields_of(fit.training_data("include_data=True"), ("values", "labels")) if include_data else None
    table = scaling.normal_scores if include_data or not fit.has_data else _coarse_scores(data)
    return {
        "model": describe(fit.model),
        "notes": fit.notes,
        "data_notes": data.warnings,
        "samples": data.samples,
        "classes": data.classes,
        "fitted": data.fitted if include_data else np.sort(data.fitted),  # their order ranks the rows' norms
        "scaling": {**fields_of(scaling, ("columns", "kept", "centre", "spread")), "normal_scores": table},
        "subgroups": fields_of(fit.mixture, _PARAMETERS),
        "order": fit.order,
        "responsibilities": fit.responsibilities.to_numpy(),
        "observed": fit.conjugate.observed,
        "unpenalised_moments": fields_of(fit.conjugate.moments, _MOMENTS),
        "search": _search_record(fit.solution),
        "refinement": None if isinstance(fit.method, ClosedForm) else _refinement_record(fit),
        "data": cells,
    }


def from_record(record: Record, own: Mapping[str, Any]) -> MixtureFit:
    model, scaling = rebuild(record["model"], own), Scaling(**record["scaling"])
    cells = record["data"] or {"values": np.empty((0, len(scaling.kept))), "labels": None}
    data = MixtureData(
        values=cells["values"],
        samples=record["samples"],
        fitted=record["fitted"],
        scaling=scaling,
        labels=cells["labels"],
        classes=record["classes"],
        warnings=record["data_notes"],
    )
    return MixtureFit(
        model=model,
        data=data,
        solution=_solution(record["search"], model),
        mixture=_mixture(record["subgroups"]),
        order=record["order"],
        run=_run(record, own),
        draws=record["refinement"] and draws_in(record["refinement"]["draws"]),
        notes=record["notes"],
        remembered=Remembered(
            record["responsibilities"], record["observed"], Moments(**record["unpenalised_moments"])
        ),
    )


def _refinement_record(refinement: MixtureFit) -> Record:
    return {
        "method": describe(refinement.method),
        **fields_of(refinement, ("trace", "converged")),
        "draws": draws_record(refinement.draws),
    }


def _run(record: Record, own: Mapping[str, Any]) -> Run:
    if (last := record["refinement"]) is None:
        return Run(ClosedForm(), *(record["search"][name] for name in ("trace", "converged", "interrupted")))
    return Run(rebuild(last["method"], own), last["trace"], last["converged"])


def _search_record(solution: Solution) -> Record:
    state, objective = solution.state, solution.objective
    return {
        "components": fields_of(state.mixture, _PARAMETERS),
        "fused_into": state.groups,
        "moments": fields_of(state.moments, _MOMENTS),
        "log_likelihood": state.log_likelihood,
        "selected_lambdas": fields_of(solution.lambdas, _LAMBDAS),
        "final_lambdas": fields_of(objective.lambdas, _LAMBDAS),
        "penalty_units": objective.units,
        "base_prior": objective.prior and fields_of(objective.prior, ("centre", "spread", "rate")),
        **fields_of(solution, ("trace", "converged", "path", "selected", "interrupted")),
    }


def _solution(record: Record, model: Any) -> Solution:
    moments, prior = Moments(**record["moments"]), record["base_prior"]
    return Solution(
        state=State(_mixture(record["components"]), moments, record["log_likelihood"], record["fused_into"]),
        objective=Objective(
            model.penalty,
            Lambdas(**record["final_lambdas"]),
            prior and BasePrior(**prior),
            fuse_precisions=model.fusion != "means",
            units=record["penalty_units"],
        ),
        lambdas=Lambdas(**record["selected_lambdas"]),
        trace=record["trace"],
        converged=record["converged"],
        path=record["path"],
        selected=record["selected"],
        interrupted=record["interrupted"],
    )


def _mixture(record: Record) -> Mixture:
    return Mixture.of(record["weights"], pack(record["means"], record["precisions"]))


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
