"""L-BFGS with a preconditioner, which SciPy's does not take."""

from collections.abc import Callable

import numpy as np

_SUFFICIENT_GAIN = 1e-4
_BACKTRACKS = 12


def maximise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    precondition: Callable[[np.ndarray], np.ndarray],
    max_steps: int,
    tolerance: float,
) -> np.ndarray:
    """Maximise `objective` (value and gradient) until a step gains less than `tolerance`. Never descends.

    `precondition` applies an approximate inverse of minus the Hessian.
    """
    point = start
    value, gradient = objective(point)
    history: list[tuple[np.ndarray, np.ndarray, float]] = []
    for _ in range(max_steps):
        step = _direction(gradient, history, precondition)
        slope = float(np.vdot(step, gradient))
        if slope < tolerance:
            break
        for _ in range(_BACKTRACKS):
            new_value, new_gradient = objective(point + step)
            if new_value >= value + _SUFFICIENT_GAIN * slope:
                break
            step, slope = step * 0.3, slope * 0.3
        else:
            break
        change = gradient - new_gradient
        curvature = float(np.vdot(step, change))
        if curvature > 0:
            history = [*history[-6:], (step, change, curvature)]
        point, value, gradient = point + step, new_value, new_gradient
    return point


def _direction(
    gradient: np.ndarray,
    history: list[tuple[np.ndarray, np.ndarray, float]],
    precondition: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The two-loop recursion."""
    weights = []
    for step, change, curvature in reversed(history):
        weights.append(float(np.vdot(step, gradient)) / curvature)
        gradient = gradient - weights[-1] * change
    direction = precondition(gradient)
    for (step, change, curvature), weight in zip(history, reversed(weights), strict=True):
        direction += (weight - float(np.vdot(change, direction)) / curvature) * step
    return direction
