"""Safeguards for Newton's steps under a likelihood that is not Gaussian, and the step of its variables."""

from typing import Any, NamedTuple

import numpy as np

from probgm.data.arrays import namespace
from probgm.likelihoods.variables import Variables

_TRUSTED = 2.0  # a change of the signal over which its curvature can be taken as constant
_LONGEST = 1.0  # step of a variable, on its unconstrained scale
_BULK = 1.5  # prior standard deviations
_SLOWEST = 0.1  # share of it
_PLENTY = 30.0  # of a feature's total weight, which for a rare event is its count
SLOWER = (0.4, 0.1, 0.01)  # shares of a sweep's steps, tried in turn until the ELBO does not fall


def step_length(reach: Any) -> Any:
    """The share of a Newton step to take, if the whole would move some signal by `reach`.

    Under a log or logit link the curvature grows at most exponentially along a step, and so a safe move grows
    as the logarithm of the whole one (Sun and Tran-Dinh 2019).
    """
    excess = namespace(reach).maximum(reach / _TRUSTED, 1)
    return (1 + namespace(reach).log(excess) / _TRUSTED) / excess


def variance_rate(weights: np.ndarray) -> np.ndarray:
    """The share of its step that the effects' variances take. A rare one's would swing against its mean."""
    return np.where(weights < _PLENTY, weights / (weights + 2), 1)


class VariableStep(NamedTuple):
    """A likelihood's variables on their unconstrained scale, and the step that they take next."""

    point: np.ndarray
    step: np.ndarray
    sd: np.ndarray  # of Laplace's approximation
    rates: np.ndarray

    @classmethod
    def at(cls, point: np.ndarray) -> VariableStep:
        return cls(point, np.zeros_like(point), np.ones_like(point), np.ones_like(point))

    def moved(self, rate: float) -> VariableStep:
        return self._replace(point=self.point + rate * self.step)

    def reined(self, space: Variables) -> VariableStep:
        """Back within the prior's bulk, for a trial of new factors. A vast dispersion would hide them."""
        _, slope, curvature = space.log_prior(self.point)
        reach = _BULK * np.sqrt(curvature)
        return VariableStep.at(self.point + (slope - np.clip(slope, -reach, reach)) / curvature)

    def aimed(
        self, space: Variables, score: np.ndarray, information: np.ndarray
    ) -> tuple[VariableStep, float]:
        """Newton's step for each variable alone, slower if it turns back; and the log prior here."""
        density, slope, curvature = space.log_prior(self.point)
        precision = np.maximum(information, 0) + curvature
        step = np.clip((score + slope) / precision, -_LONGEST, _LONGEST)
        turned = self.rates * step * self.step < -0.5 * self.step**2
        rates = np.where(turned, np.maximum(self.rates / 2, _SLOWEST), np.minimum(1.25 * self.rates, 1))
        return VariableStep(self.point, rates * step, precision**-0.5, rates), density

    @property
    def volume(self) -> float:
        """The nats that turn the density at the mode into the evidence, by Laplace's method."""
        return float(np.log(2 * np.pi * self.sd**2).sum() / 2)
