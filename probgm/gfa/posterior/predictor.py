"""What a prediction is made with, and how the fit's sampling error widens it for a new sample."""

import math
from typing import NamedTuple

import numpy as np

from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.posterior.local import Local


class Predictor(NamedTuple):
    """One estimate, in the forms for the two steps of a prediction."""

    reading: Estimate  # to infer a sample's factors with
    predicting: Estimate  # to predict from those factors
    n_samples: float = math.inf  # that it was fitted to, if its spread leaves out their sampling error

    def widened(self, local: Local) -> Local:
        """With Cov(z) times (N + p) / (N - p), Akaike's final prediction error.

        What a row leaves open of its factors is the residual of a regression on what it fixes. That was
        fitted to N rows, with p = K - tr(C^-1 Cov(z)) effective regressors.
        """
        if self.n_samples == math.inf:
            return local
        covariance = local.factors.covariance
        precision = np.linalg.inv(self.reading.factor_covariance)
        fixed = np.clip(len(covariance) - np.tensordot(precision, covariance, 2), 0, self.n_samples - 1)
        widening = (self.n_samples + fixed) / (self.n_samples - fixed)
        return local._replace(factors=local.factors._replace(covariance=covariance * widening))
