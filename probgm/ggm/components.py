"""`Component`: the distribution of one subgroup, given its mean and precision matrix."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import chdtri, gammaln

from probgm.data.arrays import namespace
from probgm.errors import InputError
from probgm.parts import Part

LOG_2PI = float(np.log(2 * np.pi))

_STEP = 0.004  # of the quadrature over the log distance: an eighth of its sd at 2000 variables
_SPAN = (-60.0, 140.0)
_TOLERANCE = 1e-3


class Efficiency(NamedTuple):
    """A sample's Fisher information, over that of a Gaussian sample with the same precision matrix."""

    means: float
    edges: float
    scale: float  # of a factor common to the whole matrix


class Component(Part):
    """The distribution of one subgroup of a mixture: any elliptical family.

    A sample x of p variables has the density |Theta|^(1/2) g(d, p), where d = (x - mu)' Theta (x - mu) is its
    squared Mahalanobis distance. Subclass this as a frozen dataclass and write log g as `log_density`. That
    gives "svi", "map" and "nuts" on complete data, at the subgroups and edges that the Gaussian search finds.
    Write `scale_weights` too, and the search itself uses your density, by EM and with missing values.

    Attributes
    ----------
    is_conjugate : bool
        Whether the sample means and covariances are sufficient, as they are only for the Gaussian.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> from scipy.special import gammaln
    >>> @dataclass(frozen=True)
    ... class Student(pg.Component):
    ...     df: float = 4.0
    ...
    ...     def log_density(self, distance, p):
    ...         xp, half = distance.__array_namespace__(), (self.df + p) / 2
    ...         constant = gammaln(half) - gammaln(self.df / 2) - p / 2 * np.log(np.pi * self.df)
    ...         return constant - half * xp.log1p(distance / self.df)
    ...
    ...     def scale_weights(self, distance, p):
    ...         return (self.df + p) / (self.df + distance)
    >>> pg.MixtureGGM(components=Student()).fit(pg.simulate_mixture((100, 100), 8).data).n_groups
    2
    """

    is_conjugate: ClassVar[bool] = False
    rests_on: ClassVar[Mapping[str, tuple[str, ...]]] = dict.fromkeys(
        ("scale_weights", "from_normal", "efficiency", "is_conjugate", "_log_kernel"), ("log_density",)
    )

    @abstractmethod
    def log_density(self, distance: Any, p: Any) -> Any:
        """The log density of a sample, under a precision matrix of determinant 1.

        Parameters
        ----------
        distance : array
            Squared Mahalanobis distances. They come as NumPy arrays from the solver and as JAX arrays from
            the declaration, so use operators, array methods or `distance.__array_namespace__()`.
        p : int or ndarray of int
            The number of observed variables. It is never a JAX array, and broadcasts with `distance`.

        Returns
        -------
        array
            In nats, with its normalising constant, for each distance.
        """

    def scale_weights(self, distance: Any, p: Any) -> Any:
        """E[u | x], for a scale mixture x | u ~ N(mu, (u Theta)^-1). It is optional.

        Parameters
        ----------
        distance, p
            As for `log_density`.

        Returns
        -------
        array
            Each sample's weight in the M-step: -2 times the derivative of `log_density` in the distance.
        """
        raise NotImplementedError

    @property
    def is_scale_mixture(self) -> bool:
        """bool: whether it offers `scale_weights`, and so EM in closed form."""
        return type(self).scale_weights is not Component.scale_weights

    def from_normal(self, p: int) -> Callable[[Any], Any]:
        """A sampler, for replicated data. By default it is found from `log_density` by quadrature.

        Parameters
        ----------
        p : int
            The number of variables.

        Returns
        -------
        callable
            It takes (..., p) standard normal NumPy or JAX rows, and moves each along its own direction to the
            same quantile of this component's distance, for a zero mean and the identity as precision.
        """
        (nodes, own), normal = _radial_log_odds(self, p), _radial_log_odds(GAUSSIAN, p)[1]

        def stretch(rows: Any) -> Any:
            xp = namespace(rows)
            logs = xp.log((rows**2).sum(axis=-1, keepdims=True))
            return rows * xp.exp((xp.interp(xp.interp(logs, nodes, normal), own, nodes) - logs) / 2)

        return stretch

    def efficiency(self, p: int) -> Efficiency:
        """How much a sample says, for standard errors. By default it is found by quadrature.

        Parameters
        ----------
        p : int
            The number of variables.

        Returns
        -------
        tuple of float
            The Fisher information over a Gaussian sample's, for the `means`, the `edges` and the `scale` of
            the precision matrix. With the weights w they are E[w^2 d] / p, E[w^2 d^2] / (p (p + 2)) and
            Var[w d] / (2 p).
        """
        nodes, log_masses = _radial(self, p)
        inside = log_masses > -50
        distances, masses = np.exp(nodes[inside]), np.exp(log_masses[inside])
        squares = masses * np.nan_to_num(_implied_weights(self, distances, p) * distances, posinf=0) ** 2
        total = squares.sum()
        return Efficiency((squares / distances).sum() / p, total / (p * (p + 2)), (total - p * p) / (2 * p))

    def _log_kernel(self, distance: Any, p: Any) -> Any:
        """`log_density` without the Gaussian's constant, which the E-step adds once and not for each row."""
        return self.log_density(distance, p) + 0.5 * p * LOG_2PI


@dataclass(frozen=True)
class GaussianComponent(Component):
    """N(mu, Theta^-1): the scale mixture in which u is always 1."""

    is_conjugate = True

    def log_density(self, distance: Any, p: Any) -> Any:
        return -0.5 * (distance + p * LOG_2PI)

    def _log_kernel(self, distance: Any, p: Any) -> Any:
        return -0.5 * distance

    def scale_weights(self, distance: Any, p: Any) -> Any:
        return 1.0

    def from_normal(self, p: int) -> Callable[[Any], Any]:
        return lambda rows: rows

    def efficiency(self, p: int) -> Efficiency:
        return Efficiency(1.0, 1.0, 1.0)


@dataclass(frozen=True)
class StudentComponent(Component):
    """Student's t: the scale mixture in which u ~ Gamma(df / 2, df / 2)."""

    df: float = 8.0

    def log_density(self, distance: Any, p: Any) -> Any:
        half = (self.df + p) / 2
        constant = gammaln(half) - gammaln(self.df / 2) - p / 2 * np.log(np.pi * self.df)
        return constant - half * namespace(distance).log1p(distance / self.df)

    def scale_weights(self, distance: Any, p: Any) -> Any:
        return (self.df + p) / (self.df + distance)

    def efficiency(self, p: int) -> Efficiency:
        total = self.df + p + 2
        return Efficiency((self.df + p) / total, (self.df + p) / total, self.df / total)


GAUSSIAN = GaussianComponent()
COMPONENTS = {"gaussian": GAUSSIAN, "student": StudentComponent()}


def on_observed(
    function: Callable[[Any, Any], Any], distances: Any, p: int, n_missing: Any, most: int
) -> Any:
    """A component's method at (K, rows) distances, for rows that lack `n_missing` values, up to `most`."""
    if not most:
        return function(distances, p)
    xp = namespace(distances)
    if isinstance(n_missing, np.ndarray):
        values = function(distances, np.maximum(p - n_missing, 1))
    else:  # JAX is tracing the counts, so look them up among all that are possible
        table = function(distances, np.maximum(p - np.arange(most + 1), 1)[:, None, None])
        table = xp.broadcast_to(table, (most + 1, *distances.shape))
        values = xp.take_along_axis(table, n_missing[None, None], axis=0)[0]
    return values if most < p else xp.where(n_missing < p, values, 0)


def tail_distance(component: Component, p: int, chance: float) -> float:
    """The squared distance that a sample exceeds with this chance."""
    return float((component.from_normal(p)(np.full(p, np.sqrt(chdtri(p, chance) / p))) ** 2).sum())


def check_component(component: Component, p: int) -> None:
    """Refuse a density that is not one, or weights that are not its own: the fit would be silently wrong."""
    if component.is_conjugate:
        return
    name, (nodes, log_masses) = type(component).__name__, _radial(component, p)
    total = np.exp(np.logaddexp.reduce(log_masses).clip(max=700))
    if not abs(total - 1) < _TOLERANCE:
        problem = f"The density of {name} integrates to {total:.3g} over {p} variables, and not to 1."
        raise InputError(problem, "Include its normalising constant, and leave out the determinant.")
    if component.is_scale_mixture:
        distances = np.exp(nodes[log_masses > log_masses.max() - 10])
        weights = component.scale_weights(distances, p) * np.ones_like(distances)
        if not np.allclose(weights, _implied_weights(component, distances, p), _TOLERANCE, 0):
            problem = f"The scale_weights of {name} are not those of its log_density."
            raise InputError(problem, "Return -2 times its derivative in the distance.")
        if (np.diff(weights) > 1e-9 * weights[1:]).any():
            problem = f"The scale_weights of {name} rise with the distance, so it is not a scale mixture."
            raise InputError(problem, "Remove them, and use the gradient methods.")


def check_marginals(component: Component, p: int) -> None:
    """Missing values need u to have one distribution for every p, in which case g_(p+2) = w g_p / (2 pi)."""
    name, remedy = type(component).__name__, "Drop the rows or columns that have missing values."
    if not component.is_scale_mixture:
        problem = f"Missing values cannot be integrated out of {name}, which has no scale_weights."
        raise InputError(problem, remedy, "Or write them, if it is a scale mixture.")
    counts = np.arange(1, p + 1)
    distances = np.outer([0.5, 2], counts)
    ratios = component.log_density(distances, counts + 2) - component.log_density(distances, counts)
    if not np.allclose(np.exp(ratios + LOG_2PI), component.scale_weights(distances, counts), _TOLERANCE, 0):
        problem = f"The marginal of {name} is not its density in fewer variables, as missing values need."
        raise InputError(problem, remedy)


def _radial(component: Component, p: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes in log d, and their log masses: d has the density pi^(p/2) d^(p/2 - 1) g(d, p) / Gamma(p/2)."""
    nodes = np.arange(*_SPAN, _STEP)
    with np.errstate(all="ignore"):
        values = np.asarray(component.log_density(np.exp(nodes), p), float)
    if values.shape != nodes.shape:
        raise InputError(f"{type(component).__name__}.log_density must return one value for each distance.")
    values = np.where(np.isfinite(values), values, -np.inf)  # a formula may overflow this far out
    return nodes, values + p / 2 * (nodes + np.log(np.pi)) - gammaln(p / 2) + np.log(_STEP)


def _radial_log_odds(component: Component, p: int) -> tuple[np.ndarray, np.ndarray]:
    """The distribution function of log d as log odds, which keep both tails accurate."""
    nodes, log_masses = _radial(component, p)
    below, above = np.logaddexp.accumulate(log_masses), np.logaddexp.accumulate(log_masses[::-1])[::-1]
    return nodes[1:] - _STEP / 2, (below[:-1] - above[1:]).clip(-1e3, 1e3)


def _implied_weights(component: Component, distances: np.ndarray, p: int) -> np.ndarray:
    """-2 times the derivative of the log density, by a central difference."""
    step = 1e-4 * distances
    with np.errstate(all="ignore"):
        return (
            component.log_density(distances - step, p) - component.log_density(distances + step, p)
        ) / step
