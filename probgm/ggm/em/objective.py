"""The penalty P and the base priors: everything in the objective but the likelihood.

The declaration and the solver both read them from here.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, multigammaln

from probgm.ggm.em.state import Mixture, Moments, diagonal, outer, pack
from probgm.ggm.em.support import Support
from probgm.ggm.lambdas import Lambdas
from probgm.priors.penalties import Penalty


class BasePrior(NamedTuple):
    """pi ~ Dirichlet(1), mu_kj ~ N(centre_j, spread_j^2) and Theta_k ~ Wishart(p + 1, diag(rate)^-1).

    With p + 1 degrees of freedom the Wishart density is exp(-tr(diag(rate) Theta) / 2): it adds
    rate / n_k to a subgroup's variances, and so keeps them from collapsing.
    """

    centre: np.ndarray
    spread: np.ndarray
    rate: np.ndarray

    def log_constant(self, k: int) -> float:
        """The normalising constant of the log density, for k components."""
        p = len(self.rate)
        normal = -np.log(self.spread).sum() - 0.5 * p * np.log(2 * np.pi)
        wishart = 0.5 * (p + 1) * np.log(self.rate / 2).sum() - multigammaln(0.5 * (p + 1), p)
        return float(gammaln(k) + k * (normal + wishart))

    def log_kernel(self, mixture: Mixture) -> float:
        """The log density without its constant."""
        deviations = (mixture.means - self.centre) / self.spread
        return -0.5 * float(
            np.vdot(deviations, deviations) + (diagonal(mixture.precisions) @ self.rate).sum()
        )


@dataclass(frozen=True, eq=False)
class Objective:
    """(log likelihood + log base prior) / n - P, at fixed settings."""

    penalty: Penalty
    lambdas: Lambdas
    prior: BasePrior | None
    fuse_precisions: bool = True
    edge_weights: np.ndarray | None = None  # (p, p): each edge's size is multiplied by its weight
    units: np.ndarray | None = None  # (K, p + 1, p): what each parameter is multiplied by to give its size
    common_network: bool = False  # whether the subgroups' precision matrices are held equal
    anchors: np.ndarray | None = (
        None  # (K, p, p): scatter matrices S with tr(Theta S) = 1 when `units` were set
    )

    def at(self, lambdas: Lambdas, mixture: Mixture, moments: Moments) -> Objective:
        """The objective at other lambdas, with adaptive units taken from a fit's current state."""
        if not lambdas.adaptive:
            return replace(self, lambdas=lambdas, units=None, anchors=None)
        moments, anchors = self.floored(moments), None
        units = adaptive_units(mixture, moments)
        if np.any(moments.scales != 1):
            anchors = mixture.network_scatter(moments, moments.means)
            anchors /= np.einsum("kij,kij->k", anchors, mixture.precisions)[:, None, None]
        if lambdas.fusion:  # components that may become equal need the same units
            units = np.broadcast_to(units.max(axis=0), units.shape)
            anchors = None if anchors is None else np.broadcast_to(anchors.mean(axis=0), anchors.shape)
        return replace(self, lambdas=lambdas, units=units, anchors=anchors)

    def take(self, components: np.ndarray) -> Objective:
        units, anchors = (x if x is None else x[components] for x in (self.units, self.anchors))
        return replace(self, units=units, anchors=anchors)

    def floored(self, moments: Moments) -> Moments:
        """The moments with the base prior's share of each variance added."""
        if self.prior is None:
            return moments
        return moments.with_floor(self.prior.rate / moments.counts[:, None])

    def on(self, support: Support) -> Cost:
        """For parameters that are zero off the support."""
        units = 1.0 * (support.is_mean | support.is_edge)[None]
        if self.units is not None:
            units = support.take(self.units)
        if self.edge_weights is not None:
            units = units * np.where(support.is_mean, 1, self.edge_weights[support.rows, support.columns])
        return Cost(self, support, units, None if self.anchors is None else support.cells_of(self.anchors))

    def penalty_at(self, mixture: Mixture) -> float:
        """P."""
        return float(self.on(mixture.support).penalty(mixture.support.take(mixture.values)))

    def distances(self, mixture: Mixture) -> np.ndarray:
        """(K, K): those of the fusion term."""
        return self.on(mixture.support).distances(mixture.support.take(mixture.values))

    @cached_property
    def inverse_squares(self) -> np.ndarray:
        """(K or 1, p, p): of the edges' units, and huge where an edge is not penalised."""
        units = np.ones((1, 1, 1)) if self.units is None else self.units[:, 1:]
        return 1 / (units * (1 if self.edge_weights is None else self.edge_weights) + 1e-50) ** 2


@dataclass(frozen=True, eq=False)
class Cost:
    """What the M-step adds to `gaussian_loss`, as a function of the (K, p + m) parameters of a support."""

    objective: Objective
    support: Support
    anchored: np.ndarray  # (K or 1, p + m): the units at the anchors, zero on the unpenalised diagonal
    anchors: np.ndarray | None  # (K, m)

    def __call__(self, values: np.ndarray, n: float) -> float:
        """P plus the means' base prior over n."""
        prior, p = self.objective.prior, self.support.p
        spread = 0 if prior is None else (((values[:, :p] - prior.centre) / prior.spread) ** 2).sum()
        return float(self.penalty(values) + 0.5 * spread / n)

    @property
    def fused(self) -> slice:
        """The parameters that the fusion term compares."""
        return slice(None if self.objective.fuse_precisions else self.support.p)

    def growth(self, values: Any) -> Any:
        """(K, 1): tr(Theta S) for the anchors S, by which edges' sizes are divided.

        Heavy tails fix a precision matrix's overall scale so loosely that the penalty would shrink it. This
        measure of that scale stays as it is when an edge is fitted, so one edge does not let others in.
        """
        return (values[:, self.support.p :] * self.anchors).sum(axis=1, keepdims=True)

    def units(self, values: Any) -> Any:
        if self.anchors is None:
            return self.anchored
        return self.anchored / values.__array_namespace__().where(
            self.support.is_mean, 1, self.growth(values)
        )

    def pull(self, values: np.ndarray) -> np.ndarray:
        """(K, 1): minus the derivative of P in `growth`."""
        slope, lambdas, p = self.objective.penalty.slope, self.objective.lambdas, self.support.p
        sizes = np.abs(values * self.units(values))[:, p:]
        pull = sizes * (slope(sizes, lambdas.edges) if lambdas.edges else 0)
        if lambdas.sharing:
            norms = np.sqrt((sizes**2).sum(axis=0))
            pull += slope(norms, lambdas.sharing) * sizes**2 / (norms + (norms == 0))
        return pull.sum(axis=1, keepdims=True) / self.growth(values)

    def penalty(self, values: Any) -> Any:
        """P, for NumPy or JAX parameters."""
        pen, lambdas, p = self.objective.penalty, self.objective.lambdas, self.support.p
        sizes = abs(values) * self.units(values)
        total = 0.0
        if lambdas.means:
            total += pen(sizes[:, :p], lambdas.means).sum()
        if lambdas.edges:
            total += pen(sizes[:, p:], lambdas.edges).sum()
        if lambdas.sharing:
            total += pen(_root((sizes[:, p:] ** 2).sum(axis=0)), lambdas.sharing).sum()
        if lambdas.fusion and len(values) > 1:
            total += pen(self.distances(values), lambdas.fusion).sum() / 2
        return total

    def distances(self, values: Any) -> Any:
        """(K, K): sqrt(|mu_k - mu_l|^2 + |Theta_k - Theta_l|_F^2), or the first part alone."""
        compared = values[:, self.fused]
        return _root(((compared[:, None] - compared) ** 2).sum(axis=2))


def _root(squares: Any) -> Any:
    """A square root whose gradient at zero is zero, not NaN."""
    zero = squares == 0
    return (squares + zero) ** 0.5 * ~zero


def adaptive_units(mixture: Mixture, moments: Moments) -> np.ndarray:
    """Units in which the likelihood has about unit curvature along every parameter.

    sqrt(pi_k theta_kjj) for a mean and sqrt(pi_k s_kii s_kjj / 2) for an edge. A parameter then leaves
    zero when its z-score passes l1 sqrt(n) or l2 sqrt(2 n), whatever its subgroup's size.
    """
    variances, weights = mixture.network_variances(moments), moments.weights[:, None]
    edges = outer(np.sqrt(variances * np.sqrt(weights / 2)))
    np.einsum("kii->ki", edges)[...] = 0
    return pack(np.sqrt(weights * mixture.inflation / variances), edges)
