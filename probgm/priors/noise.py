"""Gaussian noise with a Gamma prior on its precision."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from probgm.errors import InputError, check_choice, check_positive
from probgm.inference.scope import numpyro_scope
from probgm.parts import Part
from probgm.priors.gamma import Gamma

_DEFAULT_RATE = 0.05  # times the variance: worth two samples whose noise is a twentieth of it


class Tails(NamedTuple):
    """Noise that is not Gaussian, at an `sd` of 1, as a table."""

    residuals: np.ndarray
    influence: np.ndarray  # -d log p / d residual, which for a Gaussian is the residual
    variance: float

    @property
    def log_densities(self) -> np.ndarray:
        """At the `residuals`, by integrating the influence."""
        logs = np.append(
            0, -np.cumsum(np.diff(self.residuals) * (self.influence[1:] + self.influence[:-1]) / 2)
        )
        logs -= logs.max()
        return logs - np.log(np.trapezoid(np.exp(logs), self.residuals))

    @property
    def information(self) -> float:
        """Fisher's, about the mean. It is 1 for a Gaussian."""
        return float(np.trapezoid(self.influence**2 * np.exp(self.log_densities), self.residuals))


@dataclass(frozen=True)
class GammaNoise(Part):
    """Gaussian noise whose precision is tau ~ Gamma(shape, rate).

    A subclass may rewrite `distribution` for heavy tails, or `precision` for another prior.

    Parameters
    ----------
    shape : float, default 1
        Of the Gamma.
    rate : float, optional
        Of the Gamma. By default it is 0.05 times the variance, so that it follows the data's units.
    per : {"feature", "view"}, default "feature"
        Whether each feature has its own precision, or each view has one.
    outliers : bool, default True
        Allow for wild rows and cells: a sample's noise in a view may be larger than the others', and a cell
        may have nothing to do with the factors. A fit's `outliers` names them. False fits every value as it
        is, as does a subclass that rewrites `distribution`.

    Attributes
    ----------
    is_gaussian : bool
        Whether `distribution` is normal. If not, only "svi", "map" and "nuts" apply.
    contaminated : bool
        Whether some rows and cells may be wild: `outliers`, if `is_gaussian`.
    conjugate : bool
        Whether `precision` declares the Gamma of `hyperprior`. If not, only "nuts" applies.
    """

    shape: float = 1.0
    rate: float | None = None
    per: Literal["feature", "view"] = "feature"
    outliers: bool = field(default=True, kw_only=True)
    rests_on: ClassVar = {"is_gaussian": ("distribution",), "conjugate": ("precision",)}
    is_gaussian: ClassVar[bool] = True
    conjugate: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_positive("The shape of GammaNoise", self.shape)
        if self.rate is not None:
            check_positive("The rate of GammaNoise", self.rate)
        check_choice("per", self.per, ("feature", "view"))
        check_choice("outliers", self.outliers, (True, False))

    @property
    def contaminated(self) -> bool:
        """bool: whether some rows and cells may be wild."""
        return self.outliers and self.is_gaussian

    def hyperprior(self, variances: np.ndarray) -> Gamma:
        """The Gamma prior on one view's precisions.

        Parameters
        ----------
        variances : ndarray of shape (features,)
            The features' variances on the modelled scale.

        Returns
        -------
        tuple
            Its shape, a number, and its rate, of shape (features,) or (1,).
        """
        pooled = variances if self.per == "feature" else variances.mean(keepdims=True)
        return Gamma(
            self.shape, _DEFAULT_RATE * pooled if self.rate is None else np.full(len(pooled), self.rate)
        )

    def precision(self, variances: np.ndarray) -> Any:
        """Declare one view's noise precisions, as the site `tau`.

        Parameters
        ----------
        variances : ndarray of shape (features,)
            The features' variances on the modelled scale.

        Returns
        -------
        array of shape (features,) or (1,)
            On the modelled scale.
        """
        hyperprior = self.hyperprior(variances)
        return hyperprior.declare("tau", hyperprior.rate.shape)

    def distribution(self, mean: Any, sd: Any) -> Any:
        """The distribution of a Gaussian view's cells. It may declare no variables.

        Parameters
        ----------
        mean, sd : array
            Each cell's signal and its feature's tau^-1/2, in the data's units.

        Returns
        -------
        numpyro.distributions.Distribution
            Of each cell alone.
        """
        from numpyro import distributions as dist

        return dist.Normal(mean, sd)


def tails_of(noise: GammaNoise) -> Tails | None:
    if noise.is_gaussian:
        return None
    import jax
    from numpyro import handlers

    def refuse(site: dict[str, Any]) -> None:
        raise InputError(
            f"{type(noise).__name__}.distribution may not declare {site['name']!r}.",
            "Make it a setting, and choose it by pg.cross_validate.",
        )

    residuals = np.sinh(np.linspace(-7, 7, 701))
    with numpyro_scope(), handlers.substitute(substitute_fn=refuse):
        density = np.asarray(jax.jit(lambda x: noise.distribution(0.0, 1.0).log_prob(x))(residuals))
    weights = np.exp(density) * np.gradient(residuals)
    return Tails(
        residuals, -np.gradient(density, residuals), float(np.average(residuals**2, weights=weights))
    )


def standard_draws(noise: GammaNoise, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Noise with a mean of 0 and an `sd` of 1."""
    if noise.is_gaussian:
        return rng.standard_normal(shape)
    import jax

    return np.array(noise.distribution(0.0, 1.0).sample(jax.random.key(rng.integers(2**31)), shape), float)
