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

        # The values are the noisy signal itself, so the declaration observes them under the noise's density.
        return dist.Delta(signal)

    def family(self) -> Family:
        return GaussianFamily()


class GaussianFamily(Family):
    name = "gaussian"
    conjugate = has_noise = True
