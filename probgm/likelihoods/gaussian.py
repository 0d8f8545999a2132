"""Gaussian values, which need no approximation."""

from dataclasses import dataclass
from typing import Any

from probgm.likelihoods.base import Likelihood
from probgm.likelihoods.family import Family


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """y = signal + noise, where the noise is the model's `GammaNoise`. "gaussian" stands for it."""

    def distribution(self, signal: Any) -> Any:
        from numpyro import distributions as dist

        return dist.Normal(signal)  # the declaration gives it the noise's sd, by `GammaNoise.distribution`

    def family(self) -> Family:
        return GaussianFamily(self)


class GaussianFamily(Family):
    name = "gaussian"
    conjugate = has_noise = True
