"""Binary, count and missing cells as Gaussian pseudo-observations of eta = w'z, by variational bounds."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from probgm.data.arrays import namespace
from probgm.gfa.data.coding import View

_NEWTON_STEPS = 2  # from the last sweep's solution, which is close


class Pseudo(NamedTuple):
    """One view's cells in one chunk. A cell's bound is tau (response eta - weight eta^2 / 2) + constant."""

    response: np.ndarray  # (rows, features)
    weights: np.ndarray | None  # binary views; others weigh 1 where observed
    squares: np.ndarray | float  # (features,) count views: sum of E[h^2]
    bound: np.ndarray | float  # (rows,) the part of the ELBO that the Gaussian terms leave out
    log_rate: np.ndarray | None = None  # count views: where Newton's method ended
    constant: np.ndarray | float = 0.0  # (rows,) count views: the share of `bound` that is fixed


@dataclass(frozen=True, eq=False)
class Filled(View):
    """A Gaussian view whose holes are latent values, so that it counts as complete."""

    missing: np.ndarray = field(kw_only=True)


def first_pseudo(view: View, rows: slice | np.ndarray) -> Pseudo | None:
    """Before any factor is known. None for a Gaussian view, whose values serve as they are."""
    if isinstance(view, Filled):
        values = view.values[rows]
        return Pseudo(values, None, np.einsum("nd,nd->d", values, values), 0.0)
    if view.offset is None:
        return None
    xp = namespace(view.values)
    if view.likelihood == "bernoulli":
        zero = xp.zeros_like(view.offset[rows])
        return bernoulli_pseudo(view, rows, zero, zero)
    counts, mask = view.values[rows], view.mask(rows)
    log_rate = xp.log(counts + 0.5)
    response = (log_rate - view.offset[rows]) * mask
    constant = (math.log(2 * math.pi * math.e) / 2 - _log_factorial(counts)).sum(axis=1, where=mask)
    return Pseudo(response, None, (response**2).sum(axis=0), 0.0, log_rate, constant)


def bernoulli_pseudo(view: View, rows: slice | np.ndarray, mean: np.ndarray, square: np.ndarray) -> Pseudo:
    """Jaakkola and Jordan's bound, at its tightest for E[eta] = mean and E[eta^2] = square.

    With s = eta + offset and xi^2 = E[s^2]: E log p(y | s) >= (y - 1/2) E[s] - log(2 cosh(xi / 2)),
    and the bound's curvature is tanh(xi / 2) / (2 xi).
    """
    assert view.offset is not None
    xp, offset, mask = namespace(mean), view.offset[rows], view.mask(rows)
    logits = mean + offset
    xi = xp.sqrt(xp.maximum(square + offset * (mean + logits), 1e-10))
    tail = xp.exp(-xi)
    centred = (view.values[rows] - 0.5) * mask
    weights = (1 - tail) / (1 + tail) / (2 * xi) * mask
    bound = xp.einsum("nd,nd->n", centred, logits) - (xi / 2 + xp.log(1 + tail)).sum(axis=1, where=mask)
    return Pseudo(centred - weights * offset, weights, 0.0, bound)


def poisson_pseudo(
    view: View, rows: slice | np.ndarray, mean: np.ndarray, noise: np.ndarray, last: Pseudo
) -> Pseudo:
    """The best q(h) = N(m, v) for y ~ Poisson(exp(h + offset)) and h ~ N(eta, 1 / tau), given E[eta] = mean.

    With r = E[exp(h + offset)], it has m = mean + (y - r) / tau and v = 1 / (tau + r). That is one
    equation in log r, which Newton's method solves.
    """
    assert view.offset is not None
    assert last.log_rate is not None
    counts, offset, mask = view.values[rows], view.offset[rows], view.mask(rows)
    xp, target, log_rate = namespace(mean), mean + offset + counts / noise, last.log_rate
    for _ in range(_NEWTON_STEPS):
        rate = xp.exp(log_rate)
        variance = 1 / (noise + rate)
        excess = log_rate + rate / noise - variance / 2 - target
        log_rate = log_rate - xp.maximum(excess / (1 + rate * (1 / noise + variance**2 / 2)), -1)
    rate = xp.exp(log_rate)
    variance = 1 / (noise + rate)
    level = log_rate - variance / 2
    response = (level - offset) * mask
    bound = (counts * level - rate + xp.log(variance) / 2).sum(axis=1, where=mask) + last.constant
    squares = (response**2 + variance).sum(axis=0, where=mask)
    return Pseudo(response, None, squares, bound, log_rate, last.constant)


def filled_pseudo(view: Filled, rows: slice | np.ndarray, mean: np.ndarray, noise: np.ndarray) -> Pseudo:
    """Each hole's best q is N(E[eta], 1 / tau). `mean` is used up."""
    missing = view.missing[rows]
    holes = np.einsum("nd->d", missing.view(np.uint8), dtype=np.int32)
    mean *= missing
    mean += view.values[rows]
    squares = np.einsum("nd,nd->d", mean, mean) + holes / noise
    return Pseudo(mean, None, squares, (holes * np.log(2 * math.pi * math.e / noise)).sum() / 2)


def binary_residual(view: View, rows: slice | np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value less its probability at eta = mean, and each feature's sum of its cells' variances."""
    assert view.offset is not None
    chance = (1 + namespace(mean).tanh((mean + view.offset[rows]) / 2)) / 2
    return view.values[rows] - chance, (chance * (1 - chance) * view.mask(rows)).sum(axis=0)


def _log_factorial(counts: np.ndarray) -> np.ndarray:
    if isinstance(counts, np.ndarray):
        return gammaln(counts + 1)
    from jax import lax

    return lax.lgamma(counts + 1)
