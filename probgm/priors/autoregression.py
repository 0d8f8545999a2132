"""Noise that is a stationary autoregression in each feature, over runs of samples at equal steps.

With a = (1, -phi_1, ..., -phi_p), a run's inverse covariance is tau sum_ij a_i a_j D_ij, where x' D_ij x is
the sum of x_(t+i) x_(t+j) over all t that leave out i + j samples (Box and Jenkins 1970, appendix A7.5). tau
is the precision of the innovations. The coefficients are held as partial autocorrelations, (order, features).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probgm.data.arrays import namespace, set_at

_MOST_ORDER = 4
_SAMPLES_A_LAG = 4  # in the usual run
_MOST_PARTIAL = 0.995
_BISECTIONS = 20


@dataclass(frozen=True, eq=False)
class Lags:
    """One view's inverse covariance, as a sum of banded terms that each feature weighs in its own way.

    The first term is of runs too short for the formula, whose samples count as independent. Then come the
    D_ij with i <= j, by j, so that those of a lower order come first.
    """

    weights: np.ndarray  # (terms, samples) of the product of sample n and sample n + lag
    n_runs: int
    n_linked: int  # the samples in those
    follows: np.ndarray  # (samples,) as given, within those runs
    most: int  # order

    @classmethod
    def of(cls, follows: np.ndarray, present: np.ndarray, scales: np.ndarray, most: int) -> Lags:
        """`scales` are the roots of the samples' weights."""
        follows = follows & present & np.roll(present, 1)
        run = np.cumsum(~follows) - 1
        lengths, behind = np.bincount(run)[run], np.arange(len(run)) - np.searchsorted(run, run)
        ahead, linked = lengths - 1 - behind, present & (lengths >= most)
        weights = [(present & ~linked) * scales**2]
        for i, j in pairs(most):
            signed = 1 * (behind >= i) + (ahead >= j) - 1
            weights.append(signed * linked * (ahead >= j - i) * scales * np.roll(scales, i - j))
        return cls(
            np.array(weights), int((linked & ~follows).sum()), int(linked.sum()), follows & linked, most
        )

    def products(self, x: Any, order: int) -> Any:
        """(terms, columns): x' D x for each term and each column of `x`."""
        xp, lags, size = namespace(x), lags_of(order), len(x)
        sums = xp.zeros((len(lags), x.shape[1]))
        for lag in range(order + 1):
            terms = np.flatnonzero(lags == lag)
            weights = (1 + (lag > 0)) * self.weights[terms, : size - lag].astype(x.dtype)
            sums = set_at(sums, terms, weights @ (x[: size - lag] * x[lag:]))
        return sums

    def log_det(self, partials: Any) -> Any:
        """(features,) of the inverse covariance at tau = 1, without the samples' weights."""
        counts = self.n_runs * np.arange(1, len(partials) + 1) + np.count_nonzero(self.weights[0])
        return counts @ namespace(partials).log1p(-(partials**2))


def highest_order(follows: np.ndarray) -> int:
    """0 where most samples follow no other at the usual step."""
    run = np.cumsum(~follows) - 1
    usual = np.median(np.bincount(run)[run])
    return int(np.clip(usual // _SAMPLES_A_LAG, 1, _MOST_ORDER)) if usual > 2 else 0


def pairs(order: int) -> list[tuple[int, int]]:
    return [(i, j) for j in range(order + 1) for i in range(j + 1)]


def lags_of(order: int) -> np.ndarray:
    """(terms,)."""
    return np.array([0, *(j - i for i, j in pairs(order))])


def filters(partials: Any) -> Any:
    """(order + 1, features) a, by the Levinson-Durbin recursion."""
    xp = namespace(partials)
    a = xp.ones((1, partials.shape[1]))
    for partial in partials:
        a = xp.concatenate([a, 0 * a[:1]])
        a = a - partial * a[::-1]
    return a


def innovation_share(partials: Any) -> Any:
    """(features,) of the noise's variance."""
    return (1 - partials**2).prod(axis=0)


def coefficients(partials: Any) -> Any:
    """(terms, features): what each feature's terms are multiplied by."""
    a = filters(partials)
    return namespace(a).stack([innovation_share(partials), *(a[i] * a[j] for i, j in pairs(len(partials)))])


def autocorrelations(partials: np.ndarray) -> np.ndarray:
    """(order, features) at lags from 1."""
    found = np.ones((len(partials) + 1, partials.shape[1]))
    for lag in range(1, len(found)):
        found[lag] = -(filters(partials[:lag])[1:] * found[lag - 1 :: -1][:lag]).sum(axis=0)
    return found[1:]


def best_partials(lags: Lags, products: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """From the expected `Lags.products` of the noise, by recursive maximum likelihood (Kay 1983).

    Also returns the view's log likelihood at each order from 0, with tau at its optimum.
    """
    n, partials = max(lags.n_linked, 1), np.zeros((0, products.shape[1]))

    def squares(last: Any) -> np.ndarray:
        terms = coefficients(np.vstack([partials, np.broadcast_to(last, products.shape[1])]))[1:]
        return np.maximum(np.einsum("td,td->d", terms, products[1 : 1 + len(terms)]), 1e-300)

    fits, volume = [-n / 2 * np.log(np.maximum(products[1], 1e-300)).sum()], 0.0
    for lag in range(1, order + 1):
        down, level, up = map(squares, (-1.0, 0.0, 1.0))  # it is quadratic in the last one
        slope, bend = (up - down) / 2, (up + down) / 2 - level
        low, high = np.full((2, len(level)), [[-_MOST_PARTIAL], [_MOST_PARTIAL]])
        for _ in range(_BISECTIONS):
            x = (low + high) / 2
            falling = n * (slope + 2 * bend * x) * (1 - x * x) + 2 * lag * lags.n_runs * x * (
                level + x * (slope + bend * x)
            )
            low, high = np.where(falling > 0, low, x), np.where(falling > 0, x, high)
        volume += lag * lags.n_runs * np.log1p(-x * x).sum() / 2
        fits.append(volume - n / 2 * np.log(squares(x)).sum())
        partials = np.vstack([partials, x])
    return partials, np.array(fits)
