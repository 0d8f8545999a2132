"""Gaussian noise with a Gamma prior on its precision."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from probgm.errors import InputError, check_choice, check_positive
from probgm.priors.gamma import Gamma

_DEFAULT_RATE = 0.05  # times the variance: worth two samples whose noise is a twentieth of it


class Tails(NamedTuple):
    """Noise that is not Gaussian, at an `sd` of 1, as a table."""

    residuals: np.ndarray
    pulls: np.ndarray  # -d log p / d residual, which for a Gaussian is the residual
    variance: float

    @property
    def log_densities(self) -> np.ndarray:
        """At the `residuals`, by integrating the pulls."""
        logs = np.append(0, -np.cumsum(np.diff(self.residuals) * (self.pulls[1:] + self.pulls[:-1]) / 2))
        logs -= logs.max()
        return logs - np.log(np.trapezoid(np.exp(logs), self.residuals))

    @property
    def information(self) -> float:
        """Fisher's, about the mean. It is 1 for a Gaussian."""
        return float(np.trapezoid(self.pulls**2 * np.exp(self.log_densities), self.residuals))


@dataclass(frozen=True)
class GammaNoise:
    """tau ~ Gamma(shape, rate), one for each feature or one for each view.

    Without a `rate`, it is 0.05 times the feature's or the view's variance, so that the prior follows
    the data's units.
    """

    shape: float = 1.0
    rate: float | None = None
    per: Literal["feature", "view"] = "feature"

    def __post_init__(self) -> None:
        check_positive("The shape of GammaNoise", self.shape)
        if self.rate is not None:
            check_positive("The rate of GammaNoise", self.rate)
        check_choice("per", self.per, ("feature", "view"))

    def hyperprior(self, variances: np.ndarray) -> Gamma:
        """The prior on the precisions of a view whose features have these variances: (features,) or (1,)."""
        pooled = variances if self.per == "feature" else variances.mean(keepdims=True)
        return Gamma(
            self.shape, _DEFAULT_RATE * pooled if self.rate is None else np.full(len(pooled), self.rate)
        )

    def precision(self, variances: np.ndarray) -> Any:
        """Declare one view's noise precisions."""
        hyperprior = self.hyperprior(variances)
        return hyperprior.declare("tau", hyperprior.rate.shape)

    def distribution(self, mean: Any, sd: Any) -> Any:
        """The cells' distribution. Override it for heavy tails, and fit by a gradient method."""
        from numpyro import distributions as dist

        return dist.Normal(mean, sd)

    def tails(self) -> Tails | None:
        if self.is_gaussian:
            return None
        import jax
        from numpyro import handlers

        def refuse(site: dict[str, Any]) -> None:
            raise InputError(
                f"{type(self).__name__}.distribution may not declare {site['name']!r}. Make it a setting, "
                "and choose it by pg.cross_validate."
            )

        residuals = np.sinh(np.linspace(-7, 7, 701))
        with jax.enable_x64(True), handlers.substitute(substitute_fn=refuse):
            density = np.asarray(jax.jit(lambda x: self.distribution(0.0, 1.0).log_prob(x))(residuals))
        weights = np.exp(density) * np.gradient(residuals)
        return Tails(
            residuals, -np.gradient(density, residuals), float(np.average(residuals**2, weights=weights))
        )

    def standard_draws(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Noise with a mean of 0 and an `sd` of 1."""
        if self.is_gaussian:
            return rng.standard_normal(shape)
        import jax

        return np.array(self.distribution(0.0, 1.0).sample(jax.random.key(rng.integers(2**31)), shape), float)

    @property
    def is_gaussian(self) -> bool:
        return type(self).distribution is GammaNoise.distribution
