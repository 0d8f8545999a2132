"""From a model and a study to the best closed-form solution, in the order in which it is reported."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from probgm.data.study import Study
from probgm.gfa.compress import compress, expand, narrow
from probgm.gfa.estimate import Estimate, with_terms
from probgm.gfa.problem import Problem, pose
from probgm.gfa.search import Search, Solution
from probgm.gfa.sweep import State
from probgm.priors.ard import ARD

if TYPE_CHECKING:
    from probgm.gfa.model import GFA
    from probgm.gfa.scales import Site

FIRST_BOUND = 10
AUTOMATIC_LIMIT = 160


@dataclass(frozen=True, eq=False)
class MeanField:
    """The closed-form posterior, which the other methods start from."""

    problem: Problem
    state: State  # its loadings, precisions and noise only: the statistics are in the solver's order
    estimate: Estimate
    trace: np.ndarray  # the ELBO of the data in their own units
    unused: float  # the ELBO's share from factors that are switched off
    converged: bool
    restart_elbos: np.ndarray
    recurrence: np.ndarray  # (restarts, K) how much of each factor's loadings lies in each restart's span
    prior_sites: Mapping[str, "Site"] = field(default_factory=dict)  # q of a prior other than ARD
    entrywise: bool = False  # whether that prior treats a column's loadings one by one


def factor_limit(model: "GFA", study: Study) -> int:
    n_features = sum(map(len, study.variances.values()))
    return model.max_factors or min(AUTOMATIC_LIMIT, len(study.samples.names) - 1, n_features)


def find_solution(
    model: "GFA",
    study: Study,
    rng: np.random.Generator,
    restarts: int,
    start: Estimate | None,
    on_sweep: Callable[[], object],
) -> MeanField:
    """Under any other prior, ARD still chooses the number of factors and the start."""
    limit = factor_limit(model, study)
    prior = model.prior if type(model.prior) is ARD else ARD()
    problem = pose(study, prior, model.noise, model.intercept, model.max_factors or min(FIRST_BOUND, limit))
    small = compress(problem)
    tolerance = model.tolerance * min(problem.n_cells, 1e6)
    search = Search(problem.max_factors, limit, tolerance, model.max_sweeps, rng, on_sweep)

    if start is None:
        solutions = [search.from_nothing(small)]
    else:
        views = start.views.values()
        noise = [
            b.by_group(v.noise) / (b.size if b.pooled else 1)
            for b, v in zip(problem.blocks, views, strict=True)
        ]
        solutions = [search.from_loadings(small, narrow(problem, small, [v.mean for v in views]), noise)]
    n_factors = solutions[0].ascent.state.n_factors
    solutions += [search.from_random(small, n_factors + 3) for _ in range(restarts - 1)]
    bound = max(solution.problem.max_factors for solution in solutions)
    bound = max(solutions, key=lambda s: s.counted_at(bound).ascent.objective).problem.max_factors
    return _best_of(study, replace(problem, max_factors=bound), [s.counted_at(bound) for s in solutions])


def _best_of(study: Study, problem: Problem, solutions: list[Solution]) -> MeanField:
    elbos = np.array([solution.ascent.objective for solution in solutions])
    states = [expand(problem, solution.problem, solution.ascent.state) for solution in solutions]
    estimates = [Estimate.of(study.codings, problem, state) for state in states]
    best = int(elbos.argmax())
    arrangement, state, ascent = estimates[best].arrangement(), states[best], solutions[best].ascent
    estimate, whole = estimates[best].arranged(arrangement), with_terms(arrangement, problem.n_terms)
    state = replace(
        state,
        loadings=[
            p.transformed(block, whole, 0.0) for p, block in zip(state.loadings, problem.blocks, strict=True)
        ],
        precisions=state.precisions @ np.abs(arrangement),
        statistics=replace(state.statistics, views=[], means=[], pseudo=[]),
        updated=None,
    )
    recurrence = np.ones((len(estimates), estimate.n_factors))
    for index in np.flatnonzero(np.arange(len(estimates)) != best):
        recurrence[index] = _within_span(estimate.standardised(), estimates[index].standardised())
    units = log_jacobian(study)
    trace = np.array(ascent.trace) + units
    return MeanField(
        problem, state, estimate, trace, solutions[best].unused, ascent.converged, elbos + units, recurrence
    )


def log_jacobian(study: Study) -> float:
    """What turns a log density of the scaled training data into one of the data as given."""
    views = study.samples.views
    return -sum(float(views[name].counts() @ np.log(c.scale[c.fitted])) for name, c in study.codings.items())


def _within_span(loadings: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The cosine between each column of `loadings` and the span of `others`."""
    projected = np.linalg.qr(others)[0].T @ loadings
    return np.linalg.norm(projected, axis=0) / np.linalg.norm(loadings, axis=0)
