"""What every method's posterior is reduced to: the loadings' means and variances, and the noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from probgm.gfa.cavi.dynamics import Dynamics
from probgm.gfa.cavi.problem import Problem
from probgm.gfa.cavi.sweep import State
from probgm.gfa.data.coding import Coding
from probgm.priors.autoregression import innovation_share
from probgm.priors.noise import Tails

_ACTIVE_NATS = 5.0  # noise alone passes the rule with a chance below exp(-5)
_UNUSED = 0.05  # of that rule's threshold: below it in every view, a factor that a prior names is not in use


@dataclass(frozen=True, eq=False)
class ViewEstimate:
    """One view on the modelled scale. The columns are the design's terms, then the factors."""

    mean: np.ndarray  # (features, L)
    variance: np.ndarray  # (features, L)
    noise: np.ndarray  # (features,) E[tau]; 1 for a view without noise
    noise_shape: np.ndarray  # (features,) of the Gamma that describes tau
    residual: np.ndarray  # (features,) the variance that no factor explains, the link's own included
    variables: Mapping[str, np.ndarray] = field(default_factory=dict)  # of its likelihood
    linked: bool = False  # its features were not standardised, as their signal has units of its own
    dropped: np.ndarray | None = None  # (features,) under a link, the variance of factors that are left out
    inclusion: np.ndarray | None = None  # (features, K) the probability of the slab, under a spike and slab

    @property
    def noise_variance(self) -> np.ndarray:
        """E[1 / tau], kept finite for a feature with very few values."""
        return self.noise_shape / np.maximum(self.noise_shape - 1, 0.5) / self.noise


@dataclass(frozen=True, eq=False)
class Estimate:
    views: Mapping[str, ViewEstimate]
    activity: np.ndarray  # (views, K)
    tails: Tails | None = None  # of noise that is not Gaussian
    # The training samples' means and sds, each (samples, K), under a factor prior that is not normal.
    factors: tuple[np.ndarray, np.ndarray] | None = None
    correlation: np.ndarray | None = None  # (K, K) C of z ~ N(0, C); None for I
    dynamics: Dynamics | None = None  # where the samples are in series

    @classmethod
    def of(cls, codings: Mapping[str, Coding], problem: Problem, state: State) -> Estimate:
        views = {}
        for coding, block, loadings, tau, step in zip(
            codings.values(),
            problem.blocks,
            state.loadings,
            state.noise,
            state.statistics.carried.variables,
            strict=True,
        ):
            shape = block.counts / 2 + (0.0 if block.noise is None else block.noise.shape)
            noise, shape = (np.broadcast_to(part, block.size).copy() for part in (tau, shape))
            held = coding.family.space(block.size).constrain(step.point)
            variance = np.maximum(loadings.variances(block), 1e-300)
            views[coding.name] = ViewEstimate(
                loadings.mean,
                variance,
                noise,
                shape,
                residual(coding, loadings.mean, problem.n_terms, noise, held),
                held,
                not coding.family.has_noise,
            )
        if state.statistics.series is None:
            return cls(views, state.precisions**-0.5)
        mean, sd, dynamics = state.statistics.series
        views = {name: _marginal(views[name], x) for name, x in zip(views, dynamics.partials, strict=True)}
        return cls(views, state.precisions**-0.5, factors=(mean, sd), dynamics=dynamics)

    @property
    def n_factors(self) -> int:
        return self.activity.shape[1]

    @property
    def n_terms(self) -> int:
        return next(iter(self.views.values())).mean.shape[1] - self.n_factors

    @property
    def size(self) -> int:
        """How many numbers one draw of it has."""
        return sum(view.mean.size + len(view.noise) for view in self.views.values())

    def loadings(self, view: str) -> np.ndarray:
        return self.views[view].mean[:, self.n_terms :]

    def loading_variances(self, view: str) -> np.ndarray:
        return self.views[view].variance[:, self.n_terms :]

    def totals(self, view: str) -> np.ndarray:
        """Each feature's variance under the model."""
        return self._signals(view) + self.loading_variances(view).sum(axis=1) + self.views[view].residual

    def shares(self, view: str) -> np.ndarray:
        """What a unit of each feature's variance is of the view's. Under a link, features count alike."""
        totals = self.totals(view)
        return 1 / totals / len(totals) if self.views[view].linked else np.full(len(totals), 1 / totals.sum())

    def _signals(self, view: str) -> np.ndarray:
        loadings = self.loadings(view)
        return np.einsum(
            "dk,dk->d", loadings if self.correlation is None else loadings @ self.correlation, loadings
        )

    @cached_property
    def variance_explained(self) -> np.ndarray:
        """(views, K): tr(W C W') over the view's total variance, split in proportion to sum_d E[w_dk]^2."""
        if self.factors is not None:
            return self.for_new_samples.variance_explained
        shares = {view: self.shares(view) for view in self.views}
        squares = np.array([share @ self.loadings(view) ** 2 for view, share in shares.items()])
        explained = np.array([[share @ self._signals(view)] for view, share in shares.items()])
        return squares * (explained / np.maximum(squares.sum(axis=1, keepdims=True), 1e-300))

    @cached_property
    def active(self) -> np.ndarray:
        """(views, K): whether sum_d E[w_dk]^2 / sum_d Var(w_dk) is above 1, and beyond what noise reaches.

        Under ARD that ratio is the excess of a mean chi-square over 1, and Laurent and Massart's bound on
        it is 2 sqrt(t / D) + 2 t / D. A factor in use is active in the view where it stands out most.
        """
        excess = []
        for view in self.views:
            ratio = (self.loadings(view) ** 2).sum(axis=0) / self.loading_variances(view).sum(axis=0)
            excess.append(ratio / active_threshold(len(self.loadings(view))))
        return (np.array(excess) > 1) | (excess == np.maximum(np.max(excess, axis=0), _UNUSED))

    def arrangement(self) -> np.ndarray:
        """The signed permutation that sorts the factors by variance explained and skews their loadings up."""
        standardised = self.standardised()
        skew = np.einsum("dk,dk->k", standardised * standardised, standardised)
        order = np.argsort(-self.variance_explained.sum(axis=0), kind="stable")
        return np.diag(np.where(skew < 0, -1.0, 1.0))[:, order]

    def arranged(self, arrangement: np.ndarray) -> Estimate:
        whole = with_terms(arrangement, self.n_terms)
        views = {
            name: replace(view, mean=view.mean @ whole, variance=view.variance @ np.abs(whole))
            for name, view in self.views.items()
        }
        for name, view in views.items():
            if view.inclusion is not None:
                views[name] = replace(view, inclusion=view.inclusion @ np.abs(arrangement))
        factors = self.factors and (self.factors[0] @ arrangement, self.factors[1] @ np.abs(arrangement))
        correlation = None if self.correlation is None else arrangement.T @ self.correlation @ arrangement
        activity = self.activity @ np.abs(arrangement)
        return replace(
            self,
            views=views,
            activity=activity,
            factors=factors,
            correlation=correlation,
            dynamics=self.dynamics and self.dynamics.arranged(arrangement),
        )

    def stretched(self, stretch: float, noise_too: bool = False) -> Estimate:
        by_column = np.repeat([1.0, stretch], [self.n_terms, self.n_factors])
        wider, views = stretch**2 if noise_too else 1.0, {}
        for name, view in self.views.items():
            moments = {"mean": view.mean * by_column, "variance": view.variance * by_column**2}
            views[name] = replace(view, **moments, noise=view.noise / wider, residual=view.residual * wider)
        factors = self.factors and (self.factors[0] / stretch, self.factors[1] / stretch)
        dynamics = self.dynamics and replace(self.dynamics, linear=self.dynamics.linear / stretch)
        return replace(
            self, views=views, activity=self.activity * stretch, factors=factors, dynamics=dynamics
        )

    @cached_property
    def factor_covariance(self) -> np.ndarray:
        """(K, K) of a new sample's factors: C, or else like the training samples'."""
        if self.factors is None:
            return np.eye(self.n_factors) if self.correlation is None else self.correlation
        mean, sd = self.factors
        return mean.T @ mean / len(mean) + np.diag((sd**2).mean(axis=0))

    @property
    def factor_correlations(self) -> np.ndarray:
        return as_correlation(self.factor_covariance)

    @cached_property
    def factor_root(self) -> np.ndarray:
        """(K, K) symmetric R: a new sample's factors are R u for u ~ N(0, I)."""
        return symmetric_root(self.factor_covariance)

    def in_basis(self, root: np.ndarray) -> Estimate:
        """The estimate for u, where z = root u."""
        whole = with_terms(root, self.n_terms)
        views = {
            n: replace(v, mean=v.mean @ whole, variance=v.variance @ whole**2) for n, v in self.views.items()
        }
        correlation = self.correlation
        if correlation is not None:
            correlation = np.linalg.solve(root, np.linalg.solve(root, correlation).T)
        return replace(self, views=views, factors=None, correlation=correlation, dynamics=None)

    @property
    def for_new_samples(self) -> Estimate:
        """In a basis where a new sample's factors are N(0, I)."""
        if self.factors is None and self.correlation is None:
            return self
        return replace(self, correlation=None).in_basis(self.factor_root)

    @property
    def with_normal_factors(self) -> Estimate:
        """Under a normal prior: its own, or else one like the training samples' factors."""
        return self if self.factors is None else self.for_new_samples

    def standardised(self, views: Sequence[str] | None = None) -> np.ndarray:
        """All features' loadings, in each feature's standard deviations."""
        return np.vstack([self.loadings(v) / np.sqrt(self.totals(v))[:, None] for v in views or self.views])


def active_threshold(n_features: int) -> float:
    """The loadings' mean square, in squared standard errors, above which a column is active."""
    nats = _ACTIVE_NATS / n_features
    return max(2 * math.sqrt(nats) + 2 * nats, 1)


def _marginal(view: ViewEstimate, partials: np.ndarray) -> ViewEstimate:
    """From the precision of the noise's innovations to that of the noise, which is known less well."""
    share = innovation_share(partials)
    shape = view.noise_shape / (1 + 2 * (partials**2 / (1 - partials**2)).sum(axis=0))
    return replace(view, noise=view.noise * share, noise_shape=shape, residual=view.residual / share)


def as_correlation(covariance: np.ndarray) -> np.ndarray:
    sd = np.sqrt(covariance.diagonal())
    correlation = (covariance + covariance.T) / (2 * np.outer(sd, sd))
    np.fill_diagonal(correlation, 1)
    return correlation


def symmetric_root(covariance: np.ndarray) -> np.ndarray:
    strengths, axes = np.linalg.eigh(covariance)
    return axes * np.sqrt(strengths) @ axes.T


def with_terms(transform: np.ndarray, n_terms: int) -> np.ndarray:
    """A transform of the factors, as one of the design's terms and the factors."""
    whole = np.eye(n_terms + len(transform), n_terms + transform.shape[1])
    whole[n_terms:, n_terms:] = transform
    return whole


def residual(
    coding: Coding, mean: np.ndarray, terms: int, noise: np.ndarray, variables: Mapping[str, np.ndarray]
) -> np.ndarray:
    """The unexplained variance on the signal's scale. Under a link it is 1 / Fisher's information."""
    if coding.family.has_noise:
        return 1 / noise
    centre, sd = coding.level + mean[:, 0], np.linalg.norm(mean[:, terms:], axis=1)
    return 1 / np.maximum(coding.family.given(variables).mean_information(centre, sd), 1e-12)
