"""The penalty P and the base priors: everything in the objective but the likelihood.

The declaration and the solver both read them from here.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, multigammaln

from probgm.ggm.em.state import Mixture, Moments, diagonal, outer, pack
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
    anchors: np.ndarray | None = None  # (K, p): the diagonals of the precisions when `units` were set

    @property
    def fused_rows(self) -> slice:
        """The part of a component's block that the fusion term compares."""
        return slice(None) if self.fuse_precisions else slice(1)

    def at(self, lambdas: Lambdas, mixture: Mixture, moments: Moments) -> "Objective":
        """The objective at other lambdas, with adaptive units taken from a fit's current state."""
        units = adaptive_units(mixture, self.floored(moments)) if lambdas.adaptive else None
        weighted = units is not None and bool(np.any(moments.scales != 1))
        anchors = diagonal(mixture.precisions).copy() if weighted else None
        if lambdas.fusion:  # components that may become equal need the same units
            units, anchors = (
                x if x is None else np.broadcast_to(x.max(axis=0), x.shape) for x in (units, anchors)
            )
        return replace(self, lambdas=lambdas, units=units, anchors=anchors)

    def take(self, components: np.ndarray) -> "Objective":
        units, anchors = (x if x is None else x[components] for x in (self.units, self.anchors))
        return replace(self, units=units, anchors=anchors)

    def floored(self, moments: Moments) -> Moments:
        """The moments with the base prior's share of each variance added."""
        if self.prior is None:
            return moments
        return moments.with_floor(self.prior.rate / moments.counts[:, None])

    def units_for(self, values: Any) -> Any:
        """The units at packed parameters. They are zero on the unpenalised diagonal of a precision matrix."""
        p = values.shape[2]
        units = 1 - np.eye(p + 1, p, -1)[None] if self.units is None else self.units
        if self.edge_weights is not None:
            units = units * np.vstack([np.ones(p), self.edge_weights])
        if self.anchors is None:
            return units
        return units * self.growth(values)[:, None, None] ** -np.minimum(np.arange(p + 1.0), 1)[:, None]

    def growth(self, values: Any) -> Any:
        """(K,): the geometric mean of theta_kjj over its anchor, by which edges' sizes are divided.

        Heavy tails fix a precision matrix's overall scale so loosely that the penalty would shrink it.
        """
        xp = values.__array_namespace__()
        return xp.exp(xp.log(diagonal(values[:, 1:]) / self.anchors).mean(axis=1))

    def cost(self, values: np.ndarray, n: float) -> float:
        """P plus the means' base prior over n: what the M-step adds to `gaussian_loss`."""
        prior = self.prior
        spread = 0 if prior is None else (((values[:, 0] - prior.centre) / prior.spread) ** 2).sum()
        return float(self.total_penalty(values) + 0.5 * spread / n)

    def total_penalty(self, values: Any) -> Any:
        """P, for packed NumPy or JAX parameters."""
        pen, lambdas = self.penalty, self.lambdas
        sizes = abs(values) * self.units_for(values)
        total = 0.0
        if lambdas.means:
            total += pen(sizes[:, 0], lambdas.means).sum()
        if lambdas.edges:
            total += pen(sizes[:, 1:], lambdas.edges).sum()
        if lambdas.sharing:
            total += pen(_root((sizes[:, 1:] ** 2).sum(axis=0)), lambdas.sharing).sum()
        if lambdas.fusion and len(values) > 1:
            total += pen(self.distances(values), lambdas.fusion).sum() / 2
        return total

    def distances(self, values: Any) -> Any:
        """(K, K): sqrt(|mu_k - mu_l|^2 + |Theta_k - Theta_l|_F^2), or the first part alone."""
        compared = values[:, self.fused_rows]
        squares = [((compared - one) ** 2).sum(axis=(1, 2)) for one in compared]
        return _root(values.__array_namespace__().stack(squares))


def _root(squares: Any) -> Any:
    """A square root whose gradient at zero is zero, not NaN."""
    zero = squares == 0
    return (squares + zero) ** 0.5 * ~zero


def adaptive_units(mixture: Mixture, moments: Moments) -> np.ndarray:
    """Units in which the likelihood has about unit curvature along every parameter.

    sqrt(pi_k theta_kjj) for a mean and sqrt(pi_k s_kii s_kjj / 2) for an edge. A parameter then leaves
    zero when its z-score passes l1 sqrt(n) or l2 sqrt(2 n), whatever its subgroup's size.
    """
    explained = mixture.loadings is not None
    variances = diagonal(
        mixture.network_scatter(moments, moments.means) if explained else moments.covariances
    )
    edges = outer(np.sqrt(variances)) * np.sqrt(0.5) * (1 - np.eye(variances.shape[1]))
    return pack(np.sqrt(mixture.inflation / variances), edges) * np.sqrt(moments.weights)[:, None, None]
