"""Local ascent of the penalised objective at fixed lambdas, in which the fusion term ties components."""

from dataclasses import dataclass, replace

import numpy as np

from probgm.ggm.em import regressions
from probgm.ggm.em.factors import principal_axes, with_shifts
from probgm.ggm.em.mstep import improve
from probgm.ggm.em.objective import Objective
from probgm.ggm.em.quadratic import gaussian_loss, if_definite
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import Mixture, Moments, diagonal, outer, pack
from probgm.ggm.em.support import Operator
from probgm.inference.ascent import Ascent, ascend

_CLOSE = 0.1  # of l3: components this near are tried as one
_MAX_STEPS = 50


@dataclass(frozen=True, eq=False)
class State:
    """Parameters, with the result of the E-step at them."""

    mixture: Mixture
    moments: Moments
    log_likelihood: float
    groups: np.ndarray  # (K,): components with the same number are fused

    @classmethod
    def at(cls, mixture: Mixture, rows: Rows, groups: np.ndarray | None = None) -> State:
        return cls(mixture, *rows.expect(mixture), np.arange(len(mixture)) if groups is None else groups)

    @property
    def n_groups(self) -> int:
        return int(self.groups.max()) + 1

    def distinct(self, objective: Objective) -> State:
        """The same fit with equal components counted once, their weights added."""
        if self.n_groups == len(self.groups) or not objective.fuse_precisions:
            return self
        first = np.unique(self.groups, return_index=True)[1]
        mixture = replace(self.mixture.take(first), weights=np.bincount(self.groups, self.mixture.weights))
        return State(mixture, self.moments.pool(self.groups), self.log_likelihood, np.arange(len(first)))


def initial(
    moments: Moments,
    objective: Objective,
    like: Mixture | None = None,
    factors: int | None = None,
    regress: bool = False,
) -> Mixture:
    """mu_k = m_k, and Theta_k with variances diag(S_k) and the partial correlations of `like`, or none.

    The loadings are those of `like`, or `factors` principal axes. Their part of S_k is taken out first.
    With `regress`, strongly correlated variables start from the edges that regressions find.
    """
    floored = objective.floored(moments)
    variances = diagonal(floored.covariances)
    variances = np.maximum(variances, 1e-10 * variances.max(axis=0))
    if like is None:
        loadings = principal_axes(floored, factors or 0)
        unique = (
            1
            if loadings is None
            else np.maximum(1 - (loadings**2).sum(1) / (moments.weights @ variances), 0.02)
        )
        precisions = np.eye(variances.shape[1]) / (unique * variances)[:, None]
        start = Mixture.of(moments.weights, pack(moments.means, precisions), loadings)
        found = regressions.networks(start.network_scatter(floored), moments.counts) if regress else None
        return with_shifts(
            start if found is None else if_definite(start, start.weights, pack(start.means, found)) or start
        )
    scatter = like.network_scatter(floored, moments.means)
    if like.loadings is not None:
        variances = diagonal(scatter)
    # Nearly collinear variables keep their slopes in a subgroup, whatever its variances: that is tried too.
    ratios = diagonal(like.covariances) / variances
    overall = variances.shape[1] / np.maximum(np.einsum("kij,kij->k", like.precisions, scatter), 1e-10)
    options = np.array([ratios, overall[:, None] * np.ones_like(ratios)])
    precisions = like.precisions * outer(np.sqrt(options))
    losses = np.einsum("okij,kij->ok", precisions, scatter) - np.log(options).sum(axis=2)
    precisions = precisions[losses.argmin(axis=0), np.arange(len(moments))]
    return with_shifts(Mixture.of(moments.weights, pack(moments.means, precisions), like.loadings))


def with_common_network(mixture: Mixture) -> Mixture:
    """Every subgroup with the mean precision matrix."""
    precision = np.tensordot(mixture.weights, mixture.precisions, 1)
    return mixture.moved(
        mixture.weights, pack(mixture.means, np.broadcast_to(precision, mixture.precisions.shape))
    )


def settle(
    mixture: Mixture, moments: Moments, objective: Objective, tolerance: float, max_steps: int = _MAX_STEPS
) -> Mixture:
    """The M-step alone, until a step gains less than `tolerance`."""
    tie = _averaging(np.arange(len(mixture)), objective, mixture.means.shape[1])
    moments = objective.floored(moments)
    for _ in range(max_steps):
        mixture, gain = improve(mixture, moments, objective, tie)
        if gain < tolerance:
            break
    return mixture


def value(state: State, objective: Objective) -> float:
    """(log likelihood + log base prior) / n - P, without the base priors' constant."""
    prior = 0.0 if objective.prior is None else objective.prior.log_kernel(state.mixture)
    n = state.moments.counts.sum()
    return float((state.log_likelihood + prior) / n - objective.penalty_at(state.mixture))


def sweep(state: State, rows: Rows, objective: Objective) -> State:
    """An M-step, the tying of components that have met, and an E-step. The objective does not fall.

    It is generalised EM: the new (K, p + 1, p) parameters only lower `gaussian_loss` + P at the old moments.
    """
    groups, p = state.groups, state.mixture.means.shape[1]
    moments = objective.floored(state.moments)
    mixture, _ = improve(state.mixture, moments, objective, _averaging(groups, objective, p))
    if objective.lambdas.fusion:
        mixture, groups = _fuse(mixture, groups, moments, objective)
    return State.at(mixture, rows, groups)


def solve(
    state: State, rows: Rows, objective: Objective, tolerance: float, max_sweeps: int, smallest: float
) -> tuple[Ascent[State], Objective]:
    """Sweep until the objective stops rising.

    A component that falls below `smallest` samples is on its way to a singularity of the likelihood. It
    is removed and the ascent begins again, so the objective that is returned may have fewer units.
    """

    def step(current: State) -> tuple[State, float]:
        if _collapsing(current, rows, smallest) is None:
            current = sweep(current, rows, objective)
        return current, value(current, objective)

    while True:
        ascent = ascend(step, state, tolerance, max_sweeps)
        state = ascent.state
        collapsing = _collapsing(state, rows, smallest)
        if collapsing is None:
            return ascent, objective
        kept = np.flatnonzero(state.groups != collapsing)
        state = State.at(state.mixture.take(kept), rows, _renumber(state.groups[kept]))
        objective = objective.take(kept)


def _collapsing(state: State, rows: Rows, smallest: float) -> int | None:
    """The smallest group without a known label, if it is too small."""
    counts = np.bincount(state.groups, state.moments.counts)
    counts[: rows.n_classes] = np.inf
    return int(counts.argmin()) if len(counts) > 1 and counts.min() < smallest else None


def _renumber(groups: np.ndarray) -> np.ndarray:
    return np.unique(groups, return_inverse=True)[1]


def _averaging(groups: np.ndarray, objective: Objective, p: int) -> Operator:
    """The projection onto parameters that are equal within each group. The p means come first."""
    tied = slice(None if objective.fuse_precisions else p)
    if objective.common_network:
        groups, tied = np.zeros_like(groups), slice(p, None)
    if groups.max() + 1 == len(groups):
        return lambda values: values
    members = groups == np.arange(groups.max() + 1)[:, None]
    shares = members / members.sum(axis=1, keepdims=True)

    def average(values: np.ndarray) -> np.ndarray:
        result = values.reshape(len(groups), -1).copy()
        result[:, tied] = (shares @ result[:, tied])[groups]
        return result.reshape(values.shape)

    return average


def _fuse(
    mixture: Mixture, groups: np.ndarray, moments: Moments, objective: Objective
) -> tuple[Mixture, np.ndarray]:
    """Make components exactly equal once the fusion term has drawn them together, if that is a gain.

    The likelihood depends only on the total weight of equal components. Sharing it equally gives them
    equal gradients, so nothing separates them again and the tie is stationary.
    """
    distances = objective.distances(mixture)
    close = (distances < _CLOSE * objective.lambdas.fusion) & (groups[:, None] < groups)
    if close.any():
        cost = objective.on(support := mixture.support)

        def loss(candidate: Mixture) -> float:
            return gaussian_loss(candidate, moments) + cost(
                support.take(candidate.values), moments.counts.sum()
            )

        for first, second in np.argwhere(close)[np.argsort(distances[close])]:
            if groups[first] != groups[second]:
                joined = _renumber(np.where(groups == groups[second], groups[first], groups))
                average = _averaging(joined, objective, mixture.means.shape[1])
                tied = mixture.moved(mixture.weights, average(mixture.values))
                if loss(tied) <= loss(mixture):
                    mixture, groups = tied, joined
    if objective.fuse_precisions:
        weights = (np.bincount(groups, mixture.weights) / np.bincount(groups))[groups]
        mixture = replace(mixture, weights=weights)
    return mixture, groups
