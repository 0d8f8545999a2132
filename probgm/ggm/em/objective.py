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
    units: np.ndarray | None = None  # (K, p + 1, p): what each parameter is multiplied by to give its size

    @property
    def fused_rows(self) -> slice:
        """The part of a component's block that the fusion term compares."""
        return slice(None) if self.fuse_precisions else slice(1)

    def at(self, lambdas: Lambdas, mixture: Mixture, moments: Moments) -> "Objective":
        """The objective at other lambdas, with adaptive units taken from a fit's current state."""
        units = adaptive_units(mixture, self.floored(moments)) if lambdas.adaptive else None
        if units is not None and lambdas.fusion:  # components that may become equal need the same units
            units = np.broadcast_to(units.max(axis=0), units.shape)
        return replace(self, lambdas=lambdas, units=units)

    def floored(self, moments: Moments) -> Moments:
        """The moments with the base prior's share of each variance added."""
        if self.prior is None:
            return moments
        added = np.diag(self.prior.rate) / moments.counts[:, None, None]
        return Moments(moments.counts, moments.means, moments.covariances + added, moments.scales)

    def units_for(self, p: int) -> np.ndarray:
        """The units, which are zero on the unpenalised diagonal of a precision matrix."""
        return 1 - np.eye(p + 1, p, -1)[None] if self.units is None else self.units

    def total_penalty(self, values: Any) -> Any:
        """P, for packed NumPy or JAX parameters."""
        pen, lambdas = self.penalty, self.lambdas
        sizes = abs(values) * self.units_for(values.shape[2])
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
    variances = diagonal(moments.covariances)
    edges = outer(np.sqrt(variances)) * np.sqrt(0.5) * (1 - np.eye(variances.shape[1]))
    return pack(np.sqrt(mixture.inflation / variances), edges) * np.sqrt(moments.weights)[:, None, None]
