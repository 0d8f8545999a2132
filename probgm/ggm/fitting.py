"""From prepared data and a model's settings to a converged solution."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from probgm.data.mixture import MixtureData, tie_rates
from probgm.ggm.candidates import SMALLEST_SUBGROUP, Candidate, Judge
from probgm.ggm.grid import GridSearch
from probgm.ggm.lambdas import Lambdas
from probgm.ggm.objective import BasePrior, Objective
from probgm.ggm.rows import Rows
from probgm.ggm.search import Search
from probgm.ggm.solver import State, solve
from probgm.ggm.starts import Starts, given, some_rows
from probgm.ggm.tuning import Thresholds

if TYPE_CHECKING:
    from probgm.ggm.model import MixtureGGM

_MEAN_SPREAD = 10.0  # of the base prior, in standard deviations of the column
_LEAST_RATE = 1e-6  # in variances of the column
_TRAINING_SHARE = 0.75


@dataclass(frozen=True, eq=False)
class Solution:
    """A local maximum of the objective, on the scale that the solver sees."""

    state: State  # every component of the objective, fused or not
    objective: Objective
    lambdas: Lambdas  # as selected: `objective` has no fusion term after a refit
    trace: np.ndarray
    converged: bool
    path: list[dict[str, Any]]
    selected: int  # its row of the path


def fitted_rows(data: MixtureData) -> Rows:
    return Rows(data.values, data.labels).take(data.fitted)


def base_objective(model: "MixtureGGM", rows: Rows) -> Objective:
    """The model's objective before any lambdas are set."""
    prior = None
    if model.base_priors:
        pooled = rows.independent()
        variances = pooled.covariances[0].diagonal()
        # A rounded or discrete column would let a subgroup sit on one value. Its rate of ties, squared,
        # is about its rounding variance, and a share of that is the least that a subgroup's variance can be.
        rate = variances * (_LEAST_RATE + len(rows) * tie_rates(rows.values) ** 2 / 4)
        prior = BasePrior(pooled.means[0], _MEAN_SPREAD * np.sqrt(variances), rate)
    return Objective(model.penalty, Lambdas(0, 0), prior, fuse_precisions=model.fusion != "means")


def find_solution(
    model: "MixtureGGM",
    data: MixtureData,
    rng: np.random.Generator,
    restarts: int,
    responsibilities: np.ndarray | None,
    on_step: Callable[[], object],
) -> Solution:
    """Search, then ascend from the winner to convergence. `responsibilities` (K, n) gives one more start."""
    rows = fitted_rows(data)
    objective = base_objective(model, rows)
    judge = Judge(rows, objective, model.criterion, revise=model.lambdas is None, on_candidate=on_step)
    if model.criterion == "holdout":
        training = some_rows(np.arange(len(rows)), rows, int(_TRAINING_SHARE * len(rows)), rng)
        judge = judge.on(rows.take(training))
        judge.held_out = rows.take(np.delete(np.arange(len(rows)), training))
    k = max(min(model.max_groups, len(judge.rows) // SMALLEST_SUBGROUP), rows.n_classes, 1)
    judge.required = None if model.fusion else k
    init = None if responsibilities is None else given(responsibilities[:, data.fitted], rows)

    if model.lambdas is None:
        # Among many samples, two outliers and their nearest neighbours would pass for a subgroup of five.
        judge.smallest = float(np.clip(len(judge.rows) / 40, SMALLEST_SUBGROUP, 2 * SMALLEST_SUBGROUP))
        thresholds = Thresholds.universal(rows.values.shape[1], model.share_edges)
        best = Search(judge, k, model.share_edges, rng, thresholds).run(restarts, init)
    else:
        grid = model.grid if model.fusion and rows.labels is None else replace(model.grid, fusion=(0.0,))
        adaptive = isinstance(model.lambdas, Lambdas) and model.lambdas.adaptive
        search = GridSearch(judge, grid, model.share_edges and k > 1, model.refit, adaptive)
        starts = Starts(judge.rows, judge.rows.independent(), rng)
        best = search.run([init] if init else starts.for_grid(k, restarts, model.search == "published"))
    if model.lambdas is None and len(judge.rows) < len(rows):
        best = replace(
            best,
            lambdas=Thresholds.of(best.lambdas, len(judge.rows), len(best)).lambdas(len(rows), len(best)),
        )
    return _converge(best, judge, rows, model)


def _converge(best: Candidate, judge: Judge, rows: Rows, model: "MixtureGGM") -> Solution:
    if best.fused is None:
        state, lambdas = State.at(best.mixture, rows), replace(best.lambdas, fusion=0)
    else:
        state, lambdas = State.at(best.fused.mixture, rows, best.fused.groups), best.lambdas
    objective = judge.objective.at(lambdas, state.mixture, state.moments)
    tolerance = model.tolerance * rows.values.shape[1]
    ascent, objective = solve(state, rows, objective, tolerance, model.max_sweeps, judge.smallest)
    trace = np.array(ascent.trace)
    if objective.prior is not None:
        trace += objective.prior.log_constant(len(ascent.state.mixture)) / len(rows)
    return Solution(ascent.state, objective, best.lambdas, trace, ascent.converged, judge.path, best.step)
