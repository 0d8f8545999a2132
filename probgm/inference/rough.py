"""A rough normal posterior, in whose units Adam's steps and an autoguide's start suit any data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.optimize import minimize

from probgm.errors import InputError
from probgm.inference.compiling import compiled
from probgm.inference.natural import fixed_draws, natural_steps
from probgm.inference.programs import OTHER_START

_FIRST_LOG_SD = -8.0  # too narrow is safe, and soon mended
_BLOCK, _BLOCKS = 50, 40
_LEAST_GAIN = 0.1  # nats a block
_MOST_DENSE = 1000  # variables
_MODE_STEPS = 2000
_DIFFERENCE = 1e-3  # in conditional standard deviations


class Rough(NamedTuple):
    """centre + root @ standard normals, where a root of one axis stands for a diagonal."""

    centre: np.ndarray
    root: np.ndarray
    bound: float = -np.inf

    def place(self, point: Any) -> Any:
        return self.centre + (self.root @ point if self.root.ndim == 2 else self.root * point)

    @property
    def log_det(self) -> float:
        return float(np.linalg.slogdet(self.root)[1] if self.root.ndim == 2 else np.log(self.root).sum())


def rough_posterior(energy: Callable[[Any], Any], start: np.ndarray, rng: np.random.Generator) -> Rough:
    """Independent normals, or those along the axes at the mode if their bound is higher.

    The first stall on a ridge, such as an uncentred predictor makes. The second fail in a funnel.
    """
    draws, size = fixed_draws(len(start), rng), len(start)

    def steps(frame: Rough, loc: Any, log_sd: Any) -> Any:
        return natural_steps(lambda point: energy(frame.place(point)), loc, log_sd, draws, _BLOCK)

    def settled(frame: Rough, loc: np.ndarray, log_sd: np.ndarray) -> Rough:
        bound = -np.inf
        for _ in range(_BLOCKS):
            last, (loc, log_sd, bound) = bound, jax.tree.map(np.asarray, run(frame, loc, log_sd))
            if not bound > last + _LEAST_GAIN:
                break
        return Rough(frame.place(loc), frame.root * np.exp(log_sd), float(bound) + frame.log_det)

    run, axes = compiled(steps), np.eye(size) if size <= _MOST_DENSE else np.ones(size)
    found = settled(Rough(np.zeros(size), axes), start, np.full(size, _FIRST_LOG_SD))
    if not np.isfinite(found.bound):
        raise InputError("The density is not finite at the start.", OTHER_START)
    if (peak := _at_mode(energy, found)) is None:
        return found
    other = settled(peak, np.zeros(size), np.full(size, -2.0))
    return other if other.bound > found.bound else found


def _at_mode(energy: Callable[[Any], Any], frame: Rough) -> Rough | None:
    """Laplace's approximation, or for many variables only its centre. None if there is no peak."""
    with_slope = compiled(jax.value_and_grad(lambda point: energy(frame.place(point))))

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = map(np.asarray, with_slope(point))
        finite = np.isfinite(value) and np.isfinite(slope).all()
        return (float(value), slope) if finite else (1e30, np.zeros_like(point))

    options = {"maxiter": _MODE_STEPS, "maxcor": 30, "ftol": 1e-14, "gtol": 1e-7}
    mode = minimize(objective, np.zeros(len(frame.centre)), jac=True, method="L-BFGS-B", options=options).x
    if frame.root.ndim == 1:
        return Rough(frame.place(mode), frame.root)
    nudges = _DIFFERENCE * np.eye(len(mode))
    bends = np.array([objective(mode + nudge)[1] - objective(mode - nudge)[1] for nudge in nudges])
    try:
        lower = np.linalg.cholesky((bends + bends.T) / (4 * _DIFFERENCE))
    except np.linalg.LinAlgError:
        return None
    return Rough(frame.place(mode), frame.root @ np.linalg.inv(lower).T)
