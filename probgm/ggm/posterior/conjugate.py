"""The unpenalised posterior of the selected subgroups.

The penalty is a spike at zero that grows with n, under which weak edges get intervals that miss them.
So uncertainty is measured without it, under Jeffreys's prior |Theta|^-(p + 1)/2.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probgm.ggm.components import Component, Efficiency
from probgm.ggm.data.dataset import MixtureData
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import Mixture, Moments, diagonal, outer, pack, symmetric
from probgm.ggm.posterior.missing_information import AddedVariance, added_variance
from probgm.ggm.posterior.networks import pairs, partial_correlations
from probgm.ggm.selection.solve import Solution

_LEAST_BORROWED = 1e-6
_LEAST_PRESENT = 0.5  # of a sample, so that nothing divides by zero
_REFILLS = 10


def _floored(solution: Solution, moments: Moments) -> Moments:
    """With the base prior's share of each variance, from here on as part of the data."""
    return replace(solution.objective.floored(moments), floor=None)


@dataclass(frozen=True, eq=False)
class Conjugate:
    """Theta_k ~ Wishart(n_k - 1, (n_k S_k)^-1) and mu_k ~ N(mean_k, (n_k Theta_k)^-1), in the solver's order.

    A subgroup with fewer than 2 p samples makes up the number with samples from its sparse estimate. Under
    a component that is not conjugate this holds for large n_k, with n_k multiplied by its efficiency.
    With hidden factors, S_k is the expected scatter without them under the sparse estimate.
    """

    sparse: Mixture
    moments: Moments
    observed: np.ndarray  # (K, p, p) as `together`, or (p,) where values are missing independently
    component: Component
    added: AddedVariance | None = None
    n_terms: int = 0  # of covariates

    @classmethod
    def of(
        cls, solution: Solution, data: MixtureData, observed: np.ndarray, component: Component
    ) -> Conjugate:
        state = solution.state.distinct(solution.objective)
        terms = 0 if data.margins.effects is None else len(data.margins.effects)
        return cls(
            state.mixture.absorbed, _floored(solution, state.moments), observed, component, None, terms
        )

    @classmethod
    def on(cls, solution: Solution, data: MixtureData, component: Component) -> Conjugate:
        rows = Rows.of(data, component)
        found = cls._given_labels(solution, data, rows)
        if not component.is_scale_mixture:
            return found
        return replace(found, added=added_variance(rows, found.sparse, found.together))

    @classmethod
    def _given_labels(cls, solution: Solution, data: MixtureData, rows: Rows) -> Conjugate:
        """Missing values and scale weights are found again without the penalty, lest they echo its zeros."""
        component = rows.component
        found = cls.of(solution, data, np.ones(rows.shape[1]), component)
        if not rows.complete or len(data.margins.levels.latent):
            found = replace(found, observed=rows.in_memory.observed_together(found.sparse))
        elif component.is_conjugate or not component.is_scale_mixture:
            return found
        if data.pieces is not None and len(data.samples) < data.pieces.n_samples:
            return found  # the other processes' rows are gone
        for _ in range(_REFILLS):
            found = replace(found, moments=_floored(solution, rows.refilled(found.centre, found.sparse)))
        return found

    @cached_property
    def efficiency(self) -> Efficiency:
        return Efficiency(*self.component.efficiency(self.moments.means.shape[1]))

    @cached_property
    def together(self) -> np.ndarray:
        """(K, p, p): the share of a subgroup's samples that have both variables, or the one."""
        shares = self.observed
        if shares.ndim == 1:
            shares = outer(shares) + np.diag(shares - shares**2)
        return np.maximum(shares, _LEAST_PRESENT / self.moments.counts[:, None, None])

    @property
    def present(self) -> np.ndarray:
        """(K, p): the effective number of values behind each mean."""
        return self.efficiency.means * self.moments.counts[:, None] * diagonal(self.together)

    @property
    def mean_inflation(self) -> np.ndarray | float:
        """(K, p): each mean's variance, over what it would be with known labels."""
        if self.added is None:
            return 1.0
        return 1 + self.added.means * self.present / diagonal(self.moments.covariances)

    @property
    def weight_totals(self) -> np.ndarray:
        """(K,): the total of the beta distribution that has each weight's mean and variance."""
        shapes = self.moments.counts + 1
        if self.added is None or len(shapes) == 1:
            return np.full(len(shapes), shapes.sum())
        spread = shapes / shapes.sum() * (1 - shapes / shapes.sum())
        return np.maximum(1 / (1 / (shapes.sum() + 1) + self.added.weights / spread) - 1, len(shapes))

    @property
    def edge_sizes(self) -> np.ndarray:
        """(K, pairs): how many complete Gaussian rows would say as much about an edge as the data do.

        It needs both its variables, and to first order a neighbour m of either, if missing, takes a share
        rho_im^2 of the rest. Each term of the covariates takes one row from the subgroups together.
        """
        squares = partial_correlations(self.centre.precisions) ** 2 - np.eye(self.moments.means.shape[1])
        losses = 1 + np.vecdot(squares, 1 / diagonal(self.together)[:, None] - 1)
        counts = self.efficiency.edges * (self.moments.counts - self.n_terms * self.moments.weights)
        return counts[:, None] * pairs(self.together / outer(losses))

    @property
    def is_wide(self) -> np.ndarray:
        """(K,): whether a subgroup has under two samples a variable."""
        return self.borrowed > _LEAST_BORROWED

    @property
    def borrowed(self) -> np.ndarray:
        return np.maximum(2 * self.moments.means.shape[1] - self.moments.counts, _LEAST_BORROWED)

    @property
    def sizes(self) -> np.ndarray:
        return self.moments.counts + self.borrowed

    @cached_property
    def centre(self) -> Mixture:
        moments, share = self.moments, (self.borrowed / self.sizes)[:, None, None]
        own = self.sparse.network_scatter(moments, moments.means)
        covariances = (1 - share) * own + share * self.sparse.covariances
        return Mixture.of(
            moments.weights, pack(moments.means, symmetric(np.linalg.inv(covariances))), self.sparse.loadings
        )

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """`count` draws of each site, along the first axis. Missing values lower the counts."""
        from scipy.stats import wishart

        centre, shapes = self.centre, self.moments.counts + 1
        k, p = centre.means.shape
        precisions = np.empty((count, k, p, p))
        sizes = self.sizes * diagonal(self.together).mean(axis=1) ** 2
        # A Wishart's partial correlations have the variance 1 / (df - 2), as Fisher's z.
        variances = 1 / np.maximum(self.edge_sizes - p - 1, 1) + (
            0 if self.added is None else pairs(self.added.edges)
        )
        for group, df in enumerate(np.maximum(2 + 1 / variances.mean(axis=1), p + 1)):
            precisions[:, group] = wishart.rvs(df, centre.precisions[group] / df, count, rng)
        if (excess := 1 / self.efficiency.scale - 1 / self.efficiency.edges) > 0:
            # Heavy tails leave a matrix's overall scale less certain than a Wishart's is.
            precisions *= rng.lognormal(0, np.sqrt(2 * excess / (p * sizes)), (count, k))[..., None, None]
        sizes, axes = np.linalg.eigh(self.moments.covariances)
        noise = axes @ (np.sqrt(sizes.clip(0)) * rng.standard_normal((count, k, p)))[..., None]
        freedom = np.maximum(self.present - 1, 1)
        chi = rng.chisquare(freedom, (count, k, p))  # Student's t for each mean
        return {
            "weights": rng.dirichlet(shapes / shapes.sum() / np.mean(1 / self.weight_totals), count),
            "means": centre.means + noise[..., 0] * np.sqrt(self.mean_inflation / chi),
            "precisions": symmetric(precisions),
        }
