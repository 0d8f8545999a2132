"""From a model and a study to the best closed-form solution, in the order in which it is reported."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from probgm.gfa.cavi.add_factors import Start
from probgm.gfa.cavi.compression import compress, expand, narrow
from probgm.gfa.cavi.correlation import Correlated, best_correlation
from probgm.gfa.cavi.estimate import Estimate, with_terms
from probgm.gfa.cavi.evidence import log_evidence
from probgm.gfa.cavi.latent_missing import affordable, with_missing_information
from probgm.gfa.cavi.problem import Problem, block_of, pose, split_rows
from probgm.gfa.cavi.search import Search, Solution
from probgm.gfa.cavi.series import in_series
from probgm.gfa.cavi.statistics import Carried
from probgm.gfa.cavi.steps import VariableStep
from probgm.gfa.cavi.stream import StreamedPasses
from probgm.gfa.cavi.sweep import Effort, State, sweep
from probgm.gfa.data.study import Study
from probgm.gfa.settings import Settings
from probgm.inference.passes import Placement
from probgm.inference.sites import Site
from probgm.priors.ard import ARD

FIRST_BOUND = 10
AUTOMATIC_LIMIT = 160

_PILOT_CELLS = 1 << 22
_LEAST_PILOT_ROWS = 1000
_PILOT_SHARE = 1 / 8  # of the rows; a larger pilot would not save its own cost
_SINGLE_ROUNDING = 2e-7  # nats a cell: what single precision cannot resolve in the ELBO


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
    sites: Mapping[str, Site] = field(default_factory=dict)  # q of the parts' own variables
    entrywise: bool = False  # whether a prior tells the rotations of the factors apart
    fixed_order: bool = False  # this and the next: whether a prior gives them a meaning
    fixed_signs: bool = False
    bounded: bool = False  # whether it keeps the loadings within limits
    interrupted: bool = False

    @property
    def stretch(self) -> float:
        return _stretch(self.problem)

    @property
    def reported(self) -> Estimate:
        return self.estimate.stretched(self.stretch)


def _stretch(problem: Problem) -> float:
    """What the loadings must be multiplied by, given groups and covariates.

    Those take their share of the factors' variance too. Mean field restores it by stretching the factors,
    which shrinks the loadings: by 30% where samples come in pairs.
    """
    return math.sqrt((problem.n_samples - 1) / (problem.n_samples - max(problem.n_terms, 1)))


def factor_limit(model: Settings, study: Study) -> int:
    n_features = sum(map(len, study.variances.values()))
    return model.max_factors or min(AUTOMATIC_LIMIT, study.n_samples - 1, n_features)


def tolerance_of(model: Settings, problem: Problem) -> float:
    """The gain, in nats, below which a sweep ends the fit."""
    return model.tolerance * min(problem.n_cells, 1e6)


class Solver:
    """The closed-form fit of one study: `begin` drafts it, and `finish` climbs to the end.

    Under a prior that is not conjugate, ARD still chooses the number of factors and the start.
    """

    def __init__(
        self,
        model: Settings,
        study: Study,
        rng: np.random.Generator,
        on_sweep: Callable[[], object],
        placement: Placement,
        exact: bool = True,
    ) -> None:
        limit = factor_limit(model, study)
        prior = model.prior if model.prior.conjugate else ARD()
        first_bound = model.max_factors or min(FIRST_BOUND, limit)
        problem = pose(study, prior, model.noise, model.intercept, first_bound)
        if model.factor_prior.gaussian_process:
            small = problem = in_series(problem, study)
        elif placement.devices or not problem.chunks:
            small = compress(replace(problem, chunks=[], stream=StreamedPasses(study, problem, placement)))
        else:
            problem = problem if exact else affordable(problem)
            small = compress(problem)
        tolerance = tolerance_of(model, problem)
        if small.stream is not None and placement.precision == "float32":
            tolerance = max(tolerance, _SINGLE_ROUNDING * problem.n_cells)
        self.model, self.study, self.problem, self.small = model, study, problem, small
        self.search = Search(first_bound, limit, tolerance, model.max_sweeps, rng, on_sweep)
        self.solutions: list[Solution] = []

    def begin(self, start: Estimate | None, growing: bool = True, resuming: bool = False) -> None:
        """`growing` looks for more factors than `start` has, and `resuming` keeps its variances too."""
        search, small = self.search, self.small
        search.growing = growing
        if start is not None:
            pairs = list(zip(self.problem.blocks, start.views.values(), strict=True))
            means = narrow(self.problem, small, [view.mean for _, view in pairs])
            noise = [view.noise.mean(keepdims=True) if block.pooled else view.noise for block, view in pairs]
            points = [
                b.family.space(b.size).unconstrain({**b.family.values, **view.variables}) for b, view in pairs
            ]
            given = Start(means, noise, Carried([*map(VariableStep.at, points)]))
            if resuming:
                variances = [view.variance for _, view in pairs]
                given = given._replace(precisions=start.activity**-2.0, variances=variances)
            self.draft = search.begin(small, given)
        elif (pilot := _pilot(small, self.model)) is not None:
            rough = replace(search, tolerance=tolerance_of(self.model, pilot), _reached=[])
            state = rough.finish(pilot, rough.begin(pilot)).ascent.state
            given = Start(
                [part.mean for part in state.loadings], state.noise, state.statistics.lean().carried
            )
            del pilot, state
            self.draft = search.begin(small, given)
        else:
            self.draft = search.begin(small)
        search.growing = True

    def drafted(self) -> Estimate:
        """What `begin` found, with the factors in no order."""
        problem, state = self.draft.problem, self.draft.ascent.state
        state = sweep(problem, state, Effort()) if state.is_lean else state
        estimate = Estimate.of(self.study.codings, problem, expand(self.problem, self.small, state))
        return with_missing_information(estimate, problem, self.study).stretched(_stretch(problem))

    def finish(self, restarts: int) -> MeanField:
        """The best of the draft and of `restarts` - 1 starts at random."""
        search, small = self.search, self.small
        self.solutions.append(search.finish(small, vars(self).pop("draft")))
        for _ in range(restarts - 1):
            n_factors = self.solutions[0].ascent.state.n_factors + 3
            self.solutions.append(search.finish(small, search.begin_at_random(small, n_factors)))
        return self._best(self.solutions)

    def so_far(self) -> MeanField | None:
        """After an interrupt, the best that was reached."""
        solutions = self.solutions + self.search.so_far(self.small)
        return replace(self._best(solutions), converged=False, interrupted=True) if solutions else None

    def _best(self, solutions: list[Solution]) -> MeanField:
        bound = max(solution.problem.max_factors for solution in solutions)
        bound = max(solutions, key=lambda s: _criterion(s.counted_at(bound))).problem.max_factors
        solutions = [solution.counted_at(bound) for solution in solutions]
        found = _best_of(self.model, self.study, replace(self.problem, max_factors=bound), solutions)
        return replace(found, estimate=with_missing_information(found.estimate, self.problem, self.study))


def with_correlation(model: Settings, found: MeanField) -> MeanField:
    """With C fitted to its loadings, if the factor prior has a C."""
    correlation, gain = _correlation(model, found.problem, found.state, found.estimate)
    if correlation is None:
        return found
    estimate = replace(found.estimate, correlation=correlation)
    return replace(found, estimate=estimate, trace=np.append(found.trace, found.trace[-1] + gain))


def _correlation(model: Settings, problem: Problem, state: State, estimate: Estimate) -> Correlated:
    if not model.factor_prior.correlated_normal or state.n_factors < 2:
        return Correlated(None, 0.0)
    concentration = model.factor_prior.lkj_concentration(state.n_factors)
    return best_correlation(problem, state, estimate.active, concentration, tolerance_of(model, problem))


def _criterion(solution: Solution) -> float:
    return log_evidence(solution.problem, solution.ascent.state)


def _pilot(problem: Problem, model: Settings) -> Problem | None:
    """Some of a stream's rows, to find a start in memory. None if they are too many or miss a column."""
    count = max(_PILOT_CELLS // sum(problem.widths), _LEAST_PILOT_ROWS)
    if problem.stream is None or count > _PILOT_SHARE * problem.n_samples:
        return None
    if (sample := problem.stream.sample(count)) is None:
        return None
    (views, design), blocks = sample, []
    for view in views:
        tally = view.tally()
        variances = view.squares() / np.maximum(tally.counts, 1)
        if not view.family.conjugate:
            variances[:] = 1
        if not variances.all() or not tally.counts.all():
            return None
        blocks.append(block_of(tally, variances, model.noise))
    chunks = split_rows(views, design, problem.n_terms + problem.max_factors)
    return replace(problem, chunks=chunks, blocks=blocks, n_samples=count, stream=None)


def _best_of(model: Settings, study: Study, problem: Problem, solutions: list[Solution]) -> MeanField:
    """The highest ELBO, among the solutions with as many factors as the criterion chooses."""
    states, estimates, gains = [], [], np.zeros(len(solutions))
    for index, (small, ascent) in enumerate(solutions):
        states.append(expand(problem, small, ascent.state))
        estimates.append(Estimate.of(study.codings, problem, states[-1]))
        if model.prior.conjugate:  # any other has yet to choose the basis
            correlation, gains[index] = _correlation(model, small, ascent.state, estimates[-1])
            estimates[-1] = replace(estimates[-1], correlation=correlation)
    elbos = gains + [solution.ascent.objective for solution in solutions]
    n_factors = max(solutions, key=_criterion).ascent.state.n_factors
    best = int(np.where([state.n_factors == n_factors for state in states], elbos, -np.inf).argmax())
    arrangement, state, ascent = estimates[best].arrangement(), states[best], solutions[best].ascent
    estimate, whole = estimates[best].arranged(arrangement), with_terms(arrangement, problem.n_terms)
    state = replace(
        state,
        loadings=[
            p.transformed(block, whole, 0.0) for p, block in zip(state.loadings, problem.blocks, strict=True)
        ],
        precisions=state.precisions @ np.abs(arrangement),
        statistics=state.statistics.lean(),
        updated=None,
    )
    recurrence = np.ones((len(estimates), estimate.n_factors))
    for index in np.flatnonzero(np.arange(len(estimates)) != best).tolist():
        recurrence[index] = _within_span(estimate.standardised(), estimates[index].standardised())
    steps = state.statistics.carried.variables
    units = log_jacobian(study) + sum(step.volume for step in steps)
    trace = np.append(ascent.trace, [] if estimate.correlation is None else elbos[best]) + units
    sites = {
        f"{view}.{name}": site
        for view, block, step in zip(study.codings, problem.blocks, steps, strict=True)
        for name, site in block.family.space(block.size).sites(step.point, step.sd).items()
    }
    return MeanField(
        problem,
        state,
        estimate,
        trace,
        solutions[best].unused,
        ascent.converged,
        elbos + units,
        recurrence,
        sites,
    )


def log_jacobian(study: Study) -> float:
    """What turns a log density of the scaled training data into one of the data as given."""
    tallies = study.tallies
    units = sum(float(tallies[name].counts @ np.log(c.scale[c.fitted])) for name, c in study.codings.items())
    return study.wild_density - units


def _within_span(loadings: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The cosine between each column of `loadings` and the span of `others`."""
    projected = np.linalg.qr(others)[0].T @ loadings
    return np.linalg.norm(projected, axis=0) / np.linalg.norm(loadings, axis=0)
