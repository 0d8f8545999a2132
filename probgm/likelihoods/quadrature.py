"""Expectations under a normal signal, by Gauss-Hermite quadrature, in NumPy or JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probgm.data.arrays import namespace
from probgm.likelihoods.family import normal_quadrature

NODES = 6
TILE_CELLS = 1 << 13  # with their nodes, they stay in the processor's cache
LEAST_VARIANCE = 1e-6  # added to the signal's, as Stein's identity divides by its root


def expectations(terms: Callable[[Any], Sequence[Any]], mean: Any, variance: Any) -> list[Any]:
    """-E f'', and then the mean of each of `terms(s)`, the first of which is f'(s). `s` is a stack of nodes.

    By Stein's identity, -E f'' = -E[f' e] / sd for s = mean + sd e. That is exactly the derivative of the
    quadrature's E f in the variance, and it holds where the density has a kink.
    """
    xp, (nodes, weights) = namespace(mean), normal_quadrature(NODES)
    sd = xp.sqrt(variance + LEAST_VARIANCE)
    nodes, weights = nodes.astype(mean.dtype), weights.astype(mean.dtype)
    signals = mean + nodes.reshape(-1, *[1] * mean.ndim) * sd
    parts = terms(signals)
    first, *others = (_summed(weights, part) for part in parts)
    return [xp.maximum(_summed(-nodes * weights, parts[0]) / sd, 0), first, *others]


def _summed(weights: Any, stack: Any) -> Any:
    return (weights @ stack.reshape(len(weights), -1)).reshape(stack.shape[1:])


def balanced_normals(pairs: int, size: int) -> np.ndarray:
    """(2 pairs, size) fixed draws in opposite pairs. Given enough of them, their covariance is exactly I."""
    half = np.random.default_rng(0).standard_normal((pairs, size))
    half = np.linalg.qr(half)[0] if pairs >= size else half / np.linalg.norm(half, axis=0)
    return np.sqrt(pairs) * np.vstack([half, -half])


def logistic(x: Any) -> Any:
    return 0.5 + 0.5 * namespace(x).tanh(0.5 * x)


def softplus(x: Any) -> Any:
    """log(1 + exp(x)), several times faster than `logaddexp`."""
    xp = namespace(x)
    size = xp.abs(x)
    return 0.5 * (x + size) + xp.log1p(xp.exp(-size))


def expected_softplus(mean: Any, variance: Any, whole: bool) -> list[Any]:
    """-E f'' and E f' of f = -softplus; and if `whole`, E f."""
    return expectations(lambda s: [-logistic(s), -softplus(s)] if whole else [-logistic(s)], mean, variance)
