"""Expectations under a normal signal, by Gauss-Hermite quadrature, in NumPy or JAX."""

from collections.abc import Callable, Sequence
from typing import Any

from probgm.data.arrays import namespace
from probgm.likelihoods.family import normal_quadrature

NODES = 6
LEAST_VARIANCE = 1e-6  # added to the signal's, as Stein's identity divides by its root


def expectations(terms: Callable[[Any], Sequence[Any]], mean: Any, variance: Any) -> list[Any]:
    """-E f'', and then the mean of each of `terms(s)`, the first of which is f'(s).

    By Stein's identity, -E f'' = -E[f' e] / sd for s = mean + sd e. That is exactly the derivative of the
    quadrature's E f in the variance, and it holds where the density has a kink.
    """
    sd = namespace(mean).sqrt(variance + LEAST_VARIANCE)
    totals: list[Any] = []
    for node, weight in zip(*(part.tolist() for part in normal_quadrature(NODES)), strict=True):
        parts = [weight * part for part in terms(mean + node * sd)]
        parts.insert(0, -node * parts[0])
        totals = [total + part for total, part in zip(totals, parts, strict=True)] if totals else parts
    return [namespace(mean).maximum(totals[0] / sd, 0), *totals[1:]]


def logistic(x: Any) -> Any:
    return 0.5 + 0.5 * namespace(x).tanh(0.5 * x)


def softplus(x: Any) -> Any:
    """log(1 + exp(x)), several times faster than `logaddexp`."""
    xp = namespace(x)
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))


def expected_softplus(mean: Any, variance: Any, whole: bool) -> list[Any]:
    """-E f'' and E f' of f = -softplus; and if `whole`, E f."""
    return expectations(lambda s: [-logistic(s), -softplus(s)] if whole else [-logistic(s)], mean, variance)
