"""One round of exact mean-field updates, and the ELBO with every constant in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from probgm.gfa.cavi.loadings import Loadings, ViewStatistics, update_loadings
from probgm.gfa.cavi.problem import Block, Problem
from probgm.gfa.cavi.rotation import IndependentTerm, PriorTerm, best_transform
from probgm.gfa.cavi.statistics import Statistics, statistics_of
from probgm.gfa.cavi.steps import SLOWER

_LOG_2_PI_E = math.log(2 * math.pi * math.e)
_LEAST_NOISE = 1e-9  # of the variance; below it the residuals are lost in rounding


class UnusedFactor(NamedTuple):
    """q for each factor that is not in use: zero means, and these variances.

    Such a factor is never computed with, but it counts in the bound and in the noise as it would if it were.
    """

    factor_variance: float = 1.0
    loading_variances: np.ndarray | float = 0.0  # (views, 1)
    bound: float = 0.0


class Updated(NamedTuple):
    """Where a sweep's updates led, before momentum carried them further."""

    means: Sequence[np.ndarray]
    noise: Sequence[np.ndarray]


@dataclass(frozen=True, eq=False)
class State:
    loadings: Sequence[Loadings]
    precisions: np.ndarray  # (views, K) E[alpha]
    noise: Sequence[np.ndarray]  # E[tau] of each noise group
    unused_factor: UnusedFactor
    statistics: Statistics
    elbo: float
    updated: Updated | None = None
    scales: Any = None  # q of the variables of a prior that is not conjugate

    @property
    def n_factors(self) -> int:
        return self.precisions.shape[1]

    @property
    def is_lean(self) -> bool:
        pairs = zip(self.loadings, self.statistics.views, strict=True)
        return any(view.deferred and not part.own_second.size for part, view in pairs)

    def lean(self) -> State:
        """Without wide views' own covariances, which rival the data in size. The next sweep needs none."""
        pairs = zip(self.loadings, self.statistics.views, strict=True)
        loadings = [
            replace(part, own_second=np.empty((0, 0))) if view.deferred else part for part, view in pairs
        ]
        return replace(self, loadings=loadings)


class Effort(NamedTuple):
    """How hard a sweep works on the rotation."""

    steps: int = 10
    tolerance: float = 0.0


class ScaleUpdates(Protocol):
    """What a sweep asks of the prior on the loadings."""

    def precisions(self, problem: Problem, state: State) -> Sequence[np.ndarray]:
        """Each view's expected prior precisions, the design's first: (L,), or (features, L)."""

    def update_loadings(self, problem: Problem, state: State) -> list[tuple[Loadings, np.ndarray]]:
        """Each view's q(W) and expected squared residuals. By default q(W) is normal, given `precisions`."""
        return update_all_loadings(problem, state, self)

    def rotation_term(
        self, problem: Problem, state: State, loadings: Sequence[Loadings], seconds: np.ndarray
    ) -> PriorTerm:
        """Its share of the rotation's objective, given each view's E[W'W] in `seconds`."""

    def update(
        self, problem: Problem, state: State, loadings: Sequence[Loadings], squares: np.ndarray
    ) -> tuple[np.ndarray, Any, float]:
        """The next state's `precisions` and `scales`, and E log p(W, scales) - E log q(scales).

        `squares` is (views, K) sum_d E[w_dk^2].
        """


class ConjugateScales(ScaleUpdates):
    """q(alpha_mk) = Gamma(shape + D_m / 2, rate + sum_d E[w_mdk^2] / 2), which is always its optimum."""

    def precisions(self, problem: Problem, state: State) -> Any:
        return np.hstack([problem.term_precisions, state.precisions])

    def rotation_term(self, problem: Problem, state: State, loadings: Any, seconds: np.ndarray) -> PriorTerm:
        return PriorTerm(problem.prior.rotation_term, seconds)

    def update(
        self, problem: Problem, state: State, loadings: Any, squares: np.ndarray
    ) -> tuple[np.ndarray, None, float]:
        return problem.prior.posterior(squares).mean, None, problem.prior.bound(squares)


_CONJUGATE = ConjugateScales()


def update_all_loadings(
    problem: Problem, state: State, prior: ScaleUpdates = _CONJUGATE
) -> list[tuple[Loadings, np.ndarray]]:
    parts = zip(
        problem.blocks, state.statistics.views, prior.precisions(problem, state), state.noise, strict=True
    )
    return [update_loadings(*part) for part in parts]


def sweep(
    problem: Problem, state: State, effort: Effort, momentum: float = 0.0, prior: ScaleUpdates = _CONJUGATE
) -> State:
    """One round of updates. Where they are Newton steps, those are shortened until the ELBO does not fall."""
    after = _sweep(problem, state, effort, momentum, prior)
    for rate in SLOWER if problem.may_overshoot and not momentum else ():
        if after.elbo >= state.elbo - effort.tolerance:
            break
        after = _sweep(problem, replace(state, statistics=state.statistics.slowed(rate)), effort, 0.0, prior)
    return after


def _sweep(
    problem: Problem, state: State, effort: Effort, momentum: float = 0.0, prior: ScaleUpdates = _CONJUGATE
) -> State:
    """Update q(W), q(tau), the basis, the prior's scales and q(Z), in that order.

    ELBO = E log p(Y | W, Z, tau) - KL(Z) - KL(tau) + E log p(W, scales) - E log q(scales) - E log q(W).
    With `momentum`, the loadings' means and log tau go that much further in the direction of their last step.
    """
    blocks, statistics, terms = problem.blocks, state.statistics, problem.n_terms
    loadings, residuals = zip(*prior.update_loadings(problem, state), strict=True)
    unused = problem.max_factors - state.n_factors
    unused_factor = _update_unused_factor(problem, statistics.views, state.noise, state.unused_factor)
    hidden = unused * unused_factor.factor_variance * np.asarray(unused_factor.loading_variances)
    noise = [update_noise(*part) for part in zip(blocks, residuals, hidden, strict=True)]

    seconds = np.array([part.second(block) for part, block in zip(loadings, blocks, strict=True)])
    transform = best_transform(
        problem,
        statistics.term or IndependentTerm(statistics.second, problem.n_samples),
        seconds,
        prior.rotation_term(problem, state, loadings, seconds),
        *effort,
    )
    log_det = np.linalg.slogdet(transform)[1]
    rotated = [
        part.transformed(block, transform, log_det, overwrite=True)
        for part, block in zip(loadings, blocks, strict=True)
    ]
    squares = np.einsum("mjk,jk->mk", seconds @ transform, transform)

    updated = Updated([part.mean for part in rotated], noise)
    if momentum and state.updated is not None:
        for m, (block, mean, last) in enumerate(zip(blocks, updated.means, state.updated.means, strict=True)):
            further = mean + momentum * (mean - last)
            squares[m] += np.einsum("dl,dl->l", further - mean, further + mean)
            rotated[m] = rotated[m].moved(block, further)
        noise = [tau * (tau / last) ** momentum for tau, last in zip(noise, state.updated.noise, strict=True)]

    precisions, scales, prior_bound = prior.update(problem, state, rotated, squares[:, terms:])
    statistics = statistics_of(problem, rotated, noise, statistics.carried)
    unused_factor = _update_unused_factor(problem, statistics.views, noise, unused_factor, with_bound=True)
    elbo = statistics.bound + unused * unused_factor.bound + _entropy_and_effects(problem, rotated, squares)
    elbo += prior_bound
    elbo += sum(_noise_bound(*part) for part in zip(blocks, noise, statistics.misfits, strict=True))
    return State(rotated, precisions, noise, unused_factor, statistics, float(elbo), updated, scales)


def update_noise(block: Block, residuals: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """E[tau] of Gamma(shape + cells / 2, rate + E[residual^2] / 2). Unused factors add `hidden` a cell."""
    if block.noise is None:
        return np.ones(block.size)
    residuals = np.maximum(residuals + hidden * block.counts, _LEAST_NOISE * block.squares)
    return (block.noise.shape + block.counts / 2) / (block.noise.rate + residuals / 2)


def _noise_bound(block: Block, noise: np.ndarray, misfit: float) -> float:
    """E log p(Y | W, Z, tau) - KL(q(tau) | p(tau)). E[log tau] cancels, given q's shape."""
    if block.noise is None:
        return 0.0
    shape = block.noise.shape + block.counts / 2
    return block.noise_constant + shape @ (1 + np.log(noise / shape)) - noise @ block.noise.rate - misfit / 2


def _entropy_and_effects(problem: Problem, loadings: Sequence[Loadings], squares: np.ndarray) -> float:
    """-E log q(W), and E log p of the intercept and other effects."""
    terms, sizes = problem.n_terms, problem.prior.sizes
    bound = (sum(part.log_det for part in loadings) + sizes.sum() * squares.shape[1] * _LOG_2_PI_E) / 2
    if terms:
        precisions = problem.term_precisions
        bound += (sizes * np.log(precisions / (2 * math.pi)) - precisions * squares[:, :terms]).sum() / 2
    return bound


def _update_unused_factor(
    problem: Problem,
    statistics: Sequence[ViewStatistics],
    noise: Sequence[np.ndarray],
    last: UnusedFactor,
    with_bound: bool = False,
) -> UnusedFactor:
    """The usual updates for one factor whose means are zero, which leave only scalars.

    Var(w_m) = 1 / (E[alpha_m] + Var(z) sum tau / D_m) and Var(z) = 1 / (1 + sum_m Var(w_m) sum tau / N),
    where the sums are over a view's cells and E[alpha_m] is at its fixed point.
    """
    sizes, n_samples = problem.prior.sizes, problem.n_samples
    weights = np.array([[view.weights @ tau] for view, tau in zip(statistics, noise, strict=True)])
    information = last.factor_variance * weights / sizes
    variances = 1 / (problem.prior.switched_off(information) + information)
    added = float(np.vdot(weights, variances))
    factor_variance = 1 / (1 + added / n_samples)
    bound = n_samples * math.log(factor_variance) / 2
    if with_bound:
        bound += problem.prior.bound(sizes * variances) + np.vdot(sizes, _LOG_2_PI_E + np.log(variances)) / 2
    return UnusedFactor(factor_variance, variances, bound)
