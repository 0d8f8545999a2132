"""The Gamma distribution as a conjugate prior on a Gaussian precision."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln


class Gamma(NamedTuple):
    shape: Any
    rate: Any

    @property
    def mean(self) -> np.ndarray:
        return self.shape / self.rate

    def evidence_constant(self, count: np.ndarray) -> np.ndarray:
        """The part of the log evidence of `count` centred Gaussian values that does not depend on them.

        The rest is -(shape + count / 2) log(rate + sum of squares / 2).
        """
        normaliser = self.shape * np.log(self.rate) - gammaln(self.shape)
        return normaliser + gammaln(self.shape + count / 2) - count / 2 * math.log(2 * math.pi)

    def declare(self, name: str, shape: tuple[int, ...]) -> Any:
        """A NumPyro site of this shape."""
        import numpyro
        from numpyro import distributions as dist

        gamma = dist.Gamma(np.array(self.shape, float), np.array(self.rate, float))
        return numpyro.sample(name, gamma.expand(shape).to_event(len(shape)))
