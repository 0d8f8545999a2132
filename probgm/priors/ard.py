"""Automatic relevance determination: one precision for each view and factor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probgm.errors import check_positive
from probgm.priors.base import ScaleMixture, ViewInfo
from probgm.priors.gamma import Gamma

_DEFAULT_RATE = 1e-6  # times the view's variance; small, so that a factor can be switched well off


@dataclass(frozen=True)
class ARD(ScaleMixture):
    """Automatic relevance determination: alpha_mk ~ Gamma(shape, rate), and w_mdk ~ N(0, 1 / alpha_mk).

    A large alpha_mk switches factor k off in view m. A subclass that rewrites only `hyperprior` keeps every
    method.

    Parameters
    ----------
    shape : float, default 0.2
        Of the Gamma.
    rate : float, optional
        Of the Gamma. By default it is 1e-6 times the view's variance, so that it follows the data's units.
    """

    shape: float = 0.2
    rate: float | None = None
    conjugate = True

    def __post_init__(self) -> None:
        check_positive("The shape of ARD", self.shape)
        if self.rate is not None:
            check_positive("The rate of ARD", self.rate)

    def hyperprior(self, variance: Any) -> Gamma:
        rate = _DEFAULT_RATE * variance if self.rate is None else np.full_like(variance, self.rate, float)
        return Gamma(self.shape, rate)

    def precision(self, view: ViewInfo) -> Any:
        return Gamma(*self.hyperprior(view.variance)).declare("alpha", (view.n_factors,))
