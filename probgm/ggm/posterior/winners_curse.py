"""The winner's curse on a difference of selected edges, and its correction.

An edge is selected when noise flatters it, so ordinary intervals cover only two in three of the selected
differences that are truly zero. The remedy is to condition on the selection.
"""

import numpy as np
from scipy.special import expit, log_expit

# The penalty sees an edge beside the other zeros, so the chance of selection is a smooth step in the edge's
# unpenalised score. This is the step's logistic scale, as measured on simulated networks.
_SOFTNESS = 0.35
_MOVES = np.arange(-13.95, 14, 0.1)  # of the estimate, in standard errors
_SHIFTS = np.linspace(-8, 8, 161)  # of the truth from the estimate


def threshold(scores: np.ndarray, n_selected: int) -> float:
    """The |score| at which a pair has even odds of selection: the one that gives the right count."""
    from scipy.optimize import brentq

    if n_selected in (0, len(scores)):
        return -np.inf if n_selected else np.inf
    sizes = np.abs(scores)
    return brentq(lambda at: expit((sizes - at) / _SOFTNESS).sum() - n_selected, -20, sizes.max() + 20)


def corrected(
    estimates: np.ndarray, errors: np.ndarray, scores: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sd of first minus second, from (2, pairs) arrays for the pairs that either selected.

    With the two estimates' weighted sum held, their difference is a normal times the chance of selection.
    Its tail area beyond the observed value, as a function of the truth, is the distribution summarised.
    """
    error = np.hypot(*errors)
    slopes = errors / error * [[1], [-1]]
    moved = np.abs(scores[..., None] + slopes[..., None] * _MOVES)
    chance = -np.expm1(log_expit((thresholds[:, None, None] - moved) / _SOFTNESS).sum(axis=0))
    normal = np.exp(-0.5 * (_MOVES[:, None] - _SHIFTS) ** 2)
    masses = np.diff(chance[:, _MOVES > 0] @ normal[_MOVES > 0] / (chance @ normal))
    middles = (_SHIFTS[1:] + _SHIFTS[:-1]) / 2
    shift = masses @ middles
    # The step is only an average over pairs, so it is not trusted to narrow an interval.
    widening = np.sqrt(np.maximum(masses @ middles**2 - shift**2, 1))
    return estimates[0] - estimates[1] + shift * error, widening * error
