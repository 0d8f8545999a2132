"""From prepared data and a model's settings to a converged solution."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probgm.errors import InputError, Remedy
from probgm.ggm.components import StudentComponent
from probgm.ggm.data.dataset import MixtureData
from probgm.ggm.data.screening import tie_rates
from probgm.ggm.data.warp import Quantiles, Warp
from probgm.ggm.edge_weights import as_matrix
from probgm.ggm.em.objective import BasePrior, Objective
from probgm.ggm.em.rows import Rows, Shape
from probgm.ggm.em.shape import ShapeLearner
from probgm.ggm.em.solver import State, solve, value
from probgm.ggm.em.state import Mixture
from probgm.ggm.lambdas import Lambdas, Thresholds
from probgm.ggm.selection.candidates import SMALLEST_SUBGROUP, Candidate, CandidateScorer, Start
from probgm.ggm.selection.factors import FactorRange
from probgm.ggm.selection.grid import GridSearch
from probgm.ggm.selection.search import Search
from probgm.ggm.selection.separation import adjusted_rand
from probgm.ggm.selection.starts import Starts, given, some_rows
from probgm.ggm.settings import Settings
from probgm.inference.ascent import Ascent, Interrupted
from probgm.inference.passes import Placement

_MEAN_SPREAD = 10.0  # of the base prior, in standard deviations of the column
_LEAST_RATE = 1e-6  # in variances of the column
_ON_RIDGES = 0.04  # of the search's tolerance: latent variables leave ridges, along which EM would creep
_FIRST_DF = 4.0  # where some rows are remote, which would swamp a Gaussian start
_TRAINING_SHARE = 0.75
_SINGLE_ROUNDING = 2e-7  # nats a cell: what single precision cannot resolve in the objective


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
    interrupted: bool = False
    shape: Shape | None = None  # as it was learned


def base_objective(model: Settings, rows: Rows, data: MixtureData | None = None) -> Objective:
    """The model's objective before any lambdas are set."""
    prior = None
    if model.base_priors:
        pooled = rows.independent()
        variances = pooled.covariances[0].diagonal()
        # A rounded or discrete column would let a subgroup sit on one value. Its rate of ties, squared,
        # is about its rounding variance, and a share of that is the least that a subgroup's variance can be.
        values, levels = rows.in_memory.values, rows.margins.levels
        ties = tie_rates(np.where(levels.continuous(values), values, np.nan) if levels else values)
        rate = variances * (_LEAST_RATE + len(rows) * ties**2 / 4)
        rate[levels.latent] += variances[levels.latent]  # one sample's worth: intervals do not fix a variance
        prior = BasePrior(pooled.means[0], _MEAN_SPREAD * np.sqrt(variances), rate)
    weights = None if data is None else as_matrix(model.edge_weights, data.scaling.columns, data.scaling.kept)
    return Objective(model.penalty, Lambdas(0, 0), prior, model.fusion != "means", weights)


def first_shape(
    model: Settings, data: MixtureData, placement: Placement | None = None
) -> tuple[Rows, ShapeLearner]:
    """The rows under the shape that the search begins with, and what it may learn of it."""
    rows = Rows.of(data, model._searched_component, placement)
    (component, margins), chosen = rows.shape_in_common, model.chooses_parts
    tails = model.components == "student" or (model.components is None and chosen)
    if tails and data.has_remote:
        component = StudentComponent(_FIRST_DF)
    learned, quantiles = model.transform == "power" or (model.transform is None and chosen), None
    if learned or model.transform == "rank":
        quantiles = Quantiles.of(rows.values, margins.levels)
        if not learned:
            columns = np.flatnonzero(quantiles.eligible)
            margins = replace(
                margins,
                warp=Warp.of(quantiles, columns, quantiles.rank_slopes(rows.values), None, rows.usual),
            )
    if rows.design is not None:  # its columns are orthonormal
        values = rows.under(Shape(component, margins)).filled(rows.independent())
        margins = replace(margins, effects=rows.design.T @ (values - rows.usual[0]) / len(values))
    learns_powers = learned and quantiles is not None and bool(quantiles.eligible.any())
    learner = ShapeLearner(
        tails, model.components is None, quantiles if learns_powers else None, model.transform is None
    )
    return rows.under(Shape(component, margins)), learner


def factor_range(model: Settings, n: int, p: int) -> FactorRange:
    if model.hidden_factors is None:
        return FactorRange.chosen(n, p) if model.chooses_parts else FactorRange()
    if model.hidden_factors > (most := min(p - 1, n - 1) // 2):
        problem = f"{n} samples of {p} variables allow at most {most} hidden factors."
        raise InputError(problem, Remedy("Lower {hidden_factors}.", hidden_factors=...))
    return FactorRange(model.hidden_factors, model.hidden_factors)


def find_solution(
    model: Settings,
    data: MixtureData,
    rng: np.random.Generator,
    restarts: int,
    responsibilities: np.ndarray | None,
    on_step: Callable[[], object],
    placement: Placement,
) -> Solution:
    """Search, then ascend from the winner to convergence. Ctrl-C leaves the best candidate so far.

    `responsibilities` (K, n) gives one more start. For data in pieces they are those of the pilot's rows.
    """
    rows, learner = first_shape(model, data, placement)
    objective, in_memory = base_objective(model, rows, data), rows.in_memory
    scorer = CandidateScorer(
        rows,
        objective,
        model.criterion,
        revise=model.lambdas is None,
        on_candidate=on_step,
        learner=learner,
        factor_range=factor_range(model, *rows.shape),
    )
    if model.criterion == "holdout":
        training = some_rows(np.arange(len(rows)), in_memory, int(_TRAINING_SHARE * len(rows)), rng)
        scorer = scorer.on(replace(in_memory.take(training), placement=placement))
        held_out = np.delete(np.arange(len(rows)), training)
        scorer.held_out = replace(in_memory.take(held_out), placement=placement)
    init = None
    if responsibilities is not None:
        init = given(responsibilities[:, data.fitted] if data.pieces is None else responsibilities, in_memory)
    tolerance = max(model.tolerance, _SINGLE_ROUNDING * (placement.precision == "float32")) * rows.shape[1]

    best = None
    try:
        best = _search(model, scorer, rng, restarts, init)
        if model.lambdas is None and len(scorer.rows) < len(rows):
            thresholds = Thresholds.of(best.lambdas, len(scorer.rows), len(best))
            best = replace(best, lambdas=thresholds.lambdas(len(rows), len(best)))
        if len(rows.margins.levels.latent) or best.mixture.n_factors:
            tolerance = max(tolerance, scorer.tolerance * (1 if scorer.is_vast else _ON_RIDGES))
        return _converge(best, scorer, rows.under(best.shape), tolerance, model.max_sweeps)
    except KeyboardInterrupt:
        best = best or scorer.so_far()
        if best is None:
            raise
    # Another pass could take long, and the other processes may have left.
    state, objective = _resume(best, scorer, in_memory.under(best.shape))
    share = len(rows) / len(in_memory)
    state = State(
        state.mixture, state.moments.with_total(len(rows)), share * state.log_likelihood, state.groups
    )
    ascent = Ascent(state, (value(state, objective),), converged=False)
    return replace(_solution(ascent, objective, best, scorer, len(rows)), interrupted=True)


def rescaled(solution: Solution, rows: Rows) -> Solution:
    """A Gaussian solution as the start for another component, with its precisions at the likeliest scale."""
    from scipy.optimize import minimize_scalar

    state = solution.state

    def scaled(log_factor: float) -> Mixture:
        return state.mixture.sharpened(np.exp(log_factor))

    best = minimize_scalar(lambda x: min(-rows.log_likelihood(scaled(x)), 1e100), bounds=(-20, 20))
    moments = replace(state.moments, covariances=state.moments.covariances / np.exp(best.x))
    state = State(scaled(best.x), moments, -best.fun, state.groups)
    objective = solution.objective.at(solution.objective.lambdas, state.mixture, moments)
    trace = np.array([value(state, objective) + _log_constant(objective, len(moments), len(rows))])
    return replace(solution, state=state, objective=objective, trace=trace)


def _search(
    model: Settings, scorer: CandidateScorer, rng: np.random.Generator, restarts: int, init: Start | None
) -> Candidate:
    rows = scorer.rows
    k = max(min(model.max_groups, len(rows) // SMALLEST_SUBGROUP), rows.n_classes, 1)
    scorer.required = None if model.fusion else k
    if model.lambdas is None:
        # Among many samples, two outliers and their nearest neighbours would pass for a subgroup of five.
        scorer.smallest = float(np.clip(len(rows) / 40, SMALLEST_SUBGROUP, 2 * SMALLEST_SUBGROUP))
        thresholds = Thresholds.universal(rows.shape[1], model.share_edges)
        return Search(scorer, k, model.share_edges, rng, thresholds).run(restarts, init)
    grid = model.grid if model.fusion and not rows.n_classes else replace(model.grid, fusion=(0.0,))
    adaptive = isinstance(model.lambdas, Lambdas) and model.lambdas.adaptive
    search = GridSearch(scorer, grid, model.share_edges and k > 1, model.refit, adaptive)
    starts = Starts(rows.in_memory, rows.independent(), rng)
    return search.run([init] if init else starts.for_grid(k, restarts, model.search == "published"))


def _resume(best: Candidate, scorer: CandidateScorer, rows: Rows) -> tuple[State, Objective]:
    if best.fused is None:
        state = State.at(best.mixture, rows)
        return state, scorer.objective_at(best.lambdas, state.mixture, state.moments, best.common)
    state = State.at(best.fused.mixture, rows, best.fused.groups)
    return state, scorer.objective.at(best.lambdas, state.mixture, state.moments)


def _converge(
    best: Candidate, scorer: CandidateScorer, rows: Rows, tolerance: float, max_sweeps: int
) -> Solution:
    state, objective = _resume(best, scorer, rows)
    try:
        ascent, objective = solve(state, rows, objective, tolerance, max_sweeps, scorer.smallest)
    except Interrupted as stop:
        if len(stop.ascent.state.mixture) < len(state.mixture):  # its objective was not this one
            raise
        return replace(_solution(stop.ascent, objective, best, scorer, len(rows)), interrupted=True)
    return _solution(ascent, objective, best, scorer, len(rows))


def _log_constant(objective: Objective, k: int, n: int) -> float:
    """What `value` leaves out of the objective."""
    return 0.0 if objective.prior is None else objective.prior.log_constant(k) / n


def _solution(
    ascent: Ascent[State], objective: Objective, best: Candidate, scorer: CandidateScorer, n: int
) -> Solution:
    trace = np.array(ascent.trace) + _log_constant(objective, len(ascent.state.mixture), n)
    path = []
    for row, (score, labels) in zip(scorer.path, scorer.outcomes, strict=False):
        same_rows = row["samples"] == scorer.path[best.step]["samples"]
        agreement = adjusted_rand(labels, best.labels) if same_rows else np.nan
        # Unrelated networks are tuned at another gamma, so every row is put on the winner's.
        path.append(row | {"criterion": score.criterion(best.gamma), "agreement": agreement})
    return Solution(
        ascent.state, objective, best.lambdas, trace, ascent.converged, path, best.step, shape=best.shape
    )
