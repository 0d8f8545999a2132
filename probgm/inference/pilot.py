"""A pilot normal approximation to the posterior, which whitens a model for Adam and for autoguides."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.optimize import minimize

from probgm.errors import InputError
from probgm.inference.compiling import compiled
from probgm.inference.natural import fixed_draws, natural_steps
from probgm.inference.programs import OTHER_START

_FIRST_LOG_SD = -8.0  # too narrow a start is safe, and soon widens
_BLOCK, _BLOCKS = 50, 40
_LEAST_GAIN = 0.1  # nats a block
_MOST_DENSE = 1000  # variables
_MODE_STEPS = 2000
_DIFFERENCE = 1e-3  # in conditional standard deviations


class Normal(NamedTuple):
    """centre + root @ standard normals, where a root of one axis stands for a diagonal."""

    centre: np.ndarray
    root: np.ndarray
    elbo: float = -np.inf

    def transform(self, point: Any) -> Any:
        return self.centre + (self.root @ point if self.root.ndim == 2 else self.root * point)

    @property
    def log_det(self) -> float:
        return float(np.linalg.slogdet(self.root)[1] if self.root.ndim == 2 else np.log(self.root).sum())


def pilot_posterior(energy: Callable[[Any], Any], start: np.ndarray, rng: np.random.Generator) -> Normal:
    """A mean-field normal, in the model's coordinates or in those whitened at the mode, whichever is better.

    The first stalls on a ridge, such as an uncentred predictor makes. The second fails in a funnel.
    """
    draws, size = fixed_draws(len(start), rng), len(start)

    def steps(frame: Normal, loc: Any, log_sd: Any) -> Any:
        return natural_steps(lambda point: energy(frame.transform(point)), loc, log_sd, draws, _BLOCK)

    def settled(frame: Normal, loc: np.ndarray, log_sd: np.ndarray) -> Normal:
        elbo = -np.inf
        for _ in range(_BLOCKS):
            last, (loc, log_sd, elbo) = elbo, jax.tree.map(np.asarray, run(frame, loc, log_sd))
            if not elbo > last + _LEAST_GAIN:
                break
        return Normal(frame.transform(loc), frame.root * np.exp(log_sd), float(elbo) + frame.log_det)

    run, axes = compiled(steps), np.eye(size) if size <= _MOST_DENSE else np.ones(size)
    found = settled(Normal(np.zeros(size), axes), start, np.full(size, _FIRST_LOG_SD))
    if not np.isfinite(found.elbo):
        raise InputError("The density is not finite at the start.", OTHER_START)
    if (laplace := _at_mode(energy, found)) is None:
        return found
    other = settled(laplace, np.zeros(size), np.full(size, -2.0))
    return other if other.elbo > found.elbo else found


def _at_mode(energy: Callable[[Any], Any], frame: Normal) -> Normal | None:
    """Laplace's approximation, or for many variables only its centre. None if there is no mode."""
    with_gradient = compiled(jax.value_and_grad(lambda point: energy(frame.transform(point))))

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = map(np.asarray, with_gradient(point))
        finite = np.isfinite(value) and np.isfinite(gradient).all()
        return (float(value), gradient) if finite else (1e30, np.zeros_like(point))

    options = {"maxiter": _MODE_STEPS, "maxcor": 30, "ftol": 1e-14, "gtol": 1e-7}
    mode = minimize(objective, np.zeros(len(frame.centre)), jac=True, method="L-BFGS-B", options=options).x
    if frame.root.ndim == 1:
        return Normal(frame.transform(mode), frame.root)
    offsets = _DIFFERENCE * np.eye(len(mode))
    differences = np.array([objective(mode + offset)[1] - objective(mode - offset)[1] for offset in offsets])
    try:
        lower = np.linalg.cholesky((differences + differences.T) / (4 * _DIFFERENCE))
    except np.linalg.LinAlgError:
        return None
    return Normal(frame.transform(mode), frame.root @ np.linalg.inv(lower).T)
