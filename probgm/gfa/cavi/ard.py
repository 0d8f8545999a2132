"""q(alpha) under a conjugate prior on the loadings, and its exact updates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from probgm.priors.gamma import Gamma

# Multiples of the plain update that the joint search tries: fine near 1, and far enough to switch on or off.
_STEPS = np.array([0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1, 1.5, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 18, 21])
_MULTIPLES = np.exp(np.concatenate([[0.0], _STEPS, -_STEPS]))


class Spread(NamedTuple):
    """One view's q(W): (features, factors), or summed to (1, factors) where the variances are all alike."""

    mean_squares: np.ndarray
    variances: np.ndarray


class ARDUpdates:
    """ARD's side of the closed-form loop, with q(alpha) always at its optimum.

    `squares` is sum_d E[w_mdk^2]. It and every other array is (views, factors), or (views, 1).
    """

    def __init__(self, hyperprior: Gamma, sizes: np.ndarray) -> None:
        self.hyperprior = hyperprior
        self.sizes = sizes
        self._shape = hyperprior.shape + sizes / 2
        self._constant = float(hyperprior.evidence_constant(sizes).sum())

    def posterior(self, squares: np.ndarray) -> Gamma:
        """q(alpha_mk) = Gamma(shape + D_m / 2, rate + squares / 2)."""
        return Gamma(self._shape, self.hyperprior.rate + squares / 2)

    def squares(self, precisions: np.ndarray) -> np.ndarray:
        """The reverse: the `squares` that give these E[alpha]."""
        return 2 * np.maximum(self._shape / precisions - self.hyperprior.rate, 0)

    def rotation_term(self, squares: np.ndarray) -> tuple[float, np.ndarray]:
        """The part of `bound` that depends on `squares`, and E[alpha], which is -2 times its gradient."""
        rate = self.hyperprior.rate + squares / 2
        return -float((self._shape * np.log(rate)).sum()), self._shape / rate

    def bound(self, squares: np.ndarray) -> float:
        """E log p(W | alpha) - KL(q(alpha) | p(alpha))."""
        return self.rotation_term(squares)[0] + squares.shape[1] * self._constant

    def switched_off(self, information: np.ndarray) -> np.ndarray:
        """The best E[alpha] for a column of mean zero, where the data add `information` to each precision.

        It solves rate alpha^2 + (rate information - shape) alpha = (shape + D/2) information.
        """
        rate = self.hyperprior.rate
        linear, constant = rate * information - self.hyperprior.shape, self._shape * information
        root = np.sqrt(linear**2 + 4 * rate * constant) + np.abs(linear)
        return np.where(linear > 0, 2 * constant / root, root / (2 * rate))

    def joint_optimum(self, precision: np.ndarray, views: Sequence[Spread]) -> tuple[np.ndarray, np.ndarray]:
        """The E[alpha] that maximises the ELBO jointly with q(w), and each column's gain in nats over zeros.

        The plain update needs thousands of sweeps to switch a column off. This one maximises the bound
        over alpha and the column's q(w) together, given q(W) under `precision`. The search treats a view's
        features as equally informative; where they are not, its answer is checked feature by feature.
        """
        mean_squares = np.array([view.mean_squares.sum(axis=0) for view in views])
        variances = np.array([view.variances.sum(axis=0) for view in views])
        information, signal = _information_and_signal(Spread(mean_squares, variances), self.sizes, precision)
        trials = _MULTIPLES[:, None, None] * self.posterior(mean_squares + variances).mean
        scores = _fit(trials, information, signal, self.sizes) + self._log_prior(trials)
        best = np.take_along_axis(trials, scores.argmax(axis=0)[None], axis=0)[0]

        options = np.array([trials[0], best])
        fits = _fit(options, information, signal, self.sizes)
        for m, view in enumerate(views):
            if len(view.variances) > 1:
                each = _information_and_signal(view, 1.0, precision[m])
                fits[:, m] = [_fit(alpha, *each, 1.0).sum(axis=0) for alpha in options[:, m]]
        scores = fits + self._log_prior(options)
        off = self.switched_off(information)
        gains = scores.max(axis=0) - _fit(off, information, 0.0, self.sizes) - self._log_prior(off)
        return np.where(scores[1] >= scores[0], best, trials[0]), gains

    def _log_prior(self, alpha: np.ndarray) -> np.ndarray:
        return self.hyperprior.shape * np.log(alpha) - self.hyperprior.rate * alpha


def _information_and_signal(
    spread: Spread, size: Any, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What the data alone say of a loading: its precision, and the square of that times its estimate."""
    total = size / spread.variances
    return np.maximum(total - precision, 1e-12 * total), spread.mean_squares * total**2


def _fit(alpha: np.ndarray, information: np.ndarray, signal: Any, size: Any) -> np.ndarray:
    """The log evidence of `size` loadings under precision alpha, against zeros."""
    return (signal / (alpha + information) - size * np.log(1 + information / alpha)) / 2
