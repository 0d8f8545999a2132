"""Factors that are Gaussian processes in time or space."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from probgm.data.arrays import namespace
from probgm.errors import InputError, Remedy
from probgm.priors.factors import FactorPrior, SampleInfo
from probgm.priors.pieces import Pieces, log_distances

_MOST_SMOOTH = 0.999  # the rest keeps the covariance invertible where times tie
_RANGE = (0.3, 10.0)  # of timescales, in the samples' spacing and in their extent
WHEN = Remedy("Pass {times} or {series}.", times=..., series=...)


class Kernel(NamedTuple):
    """The variables of one factor's process, or arrays of them. It is white if `smooth` is 0."""

    smooth: Any  # the share of the variance that is not white
    likeness: Any  # the share of that which all series have in common
    log_timescale: Any
    power: Any

    def correlation(self, log_distances: np.ndarray) -> Any:
        """exp(-(distance / timescale)^power)."""
        logs = self.power * (log_distances - self.log_timescale)
        return namespace(logs).exp(-namespace(logs).exp(logs))


def kernel_bounds(pieces: Pieces) -> tuple[Kernel, Kernel]:
    shortest, longest = math.log(_RANGE[0] * pieces.spacing), math.log(_RANGE[1] * pieces.extent)
    return Kernel(0.0, 0.0, shortest, 1.0), Kernel(_MOST_SMOOTH, 1.0, longest, 2.0)


def covariance(kernel: Kernel, pieces: Pieces) -> Any:
    """(samples, samples) of one factor, in the order given. The solver never forms it."""
    points, piece, hats = map(pieces.as_given, (pieces.points, pieces.piece, pieces.interpolation))
    own = kernel.correlation(log_distances(points, piece))
    common = hats @ kernel.correlation(pieces.gaps) @ hats.T
    likeness = kernel.likeness * bool(len(pieces.knots))
    return (1 - kernel.smooth) * np.eye(len(points)) + kernel.smooth * (own + likeness * (common - own))


@dataclass(frozen=True)
class SmoothFactors(FactorPrior):
    """Each factor is a Gaussian process with its own timescale and its own likeness between series.

    `GFA.fit` takes it in place of the default when it is given `times` or `series`. Two samples at a distance
    d correlate at `smooth` exp(-(d / timescale)^`power`) within a series, and at `likeness` times that
    between series. A power of 1 is an autoregression, and one of 2 is as smooth as can be.

    Examples
    --------
    >>> pg.GFA(factor_prior=pg.SmoothFactors()).methods
    ('closed_form',)
    """

    rests_on: ClassVar = {"gaussian_process": ("factors",)}
    gaussian_process = True

    def factors(self, samples: SampleInfo) -> Any:
        import jax
        import numpyro
        from numpyro import distributions as dist

        if samples.times is None:
            raise InputError("SmoothFactors needs to know when each sample was taken.", WHEN)
        pieces = Pieces.of(samples.times, samples.series)
        variables = [
            numpyro.sample(name, dist.Uniform(low, high).expand([samples.n_factors]).to_event(1))
            for name, low, high in zip(Kernel._fields, *kernel_bounds(pieces), strict=True)
        ]
        covariances = jax.vmap(lambda kernel: covariance(kernel, pieces))(Kernel(*variables))
        return dist.MultivariateNormal(covariance_matrix=covariances)


def variances(kernel: Kernel, pieces: Pieces, columns: np.ndarray) -> np.ndarray:
    """x' C x for each of (samples, columns) in the order given, where C is a factor's covariance."""
    (kind, distances), columns = pieces.layouts, columns[pieces.order]
    blocks, at_knots = pieces.blocked(columns), pieces.interpolation.T @ columns
    own = (blocks * (kernel.correlation(distances)[kind] @ blocks)).sum(axis=(0, 1))
    common = (at_knots * (kernel.correlation(pieces.gaps) @ at_knots)).sum(axis=0)
    likeness = kernel.likeness * bool(len(pieces.knots))
    return (1 - kernel.smooth) * (columns**2).sum(axis=0) + kernel.smooth * (own + likeness * (common - own))


def inflation(kernels: list[Kernel], pieces: Pieces) -> np.ndarray:
    """(K, 1 + K): 1' C_k 1 / N and tr(C_j C_k) / N, for the factors' covariances over the N samples.

    They are how many times more a factor's mean, and its mean product with another, vary than those of
    independent samples (Bartlett 1946).
    """
    if not kernels:
        return np.ones((0, 1))
    (kind, distances), hats = pieces.layouts, pieces.blocked(pieces.interpolation)
    gaps, counts = pieces.gaps, np.bincount(kind)[:, None, None]
    gram, sums = pieces.interpolation.T @ pieces.interpolation, pieces.interpolation.sum(axis=0)
    owns, commons, crossed, means = [], [], [], []
    for kernel in kernels:
        likeness = kernel.likeness * bool(len(gaps))
        own = kernel.smooth * (1 - likeness) * kernel.correlation(distances)
        own += (1 - kernel.smooth) * np.eye(pieces.shape[1]) * (distances < 0)
        owns.append((own * np.sqrt(counts)).ravel())
        commons.append(kernel.smooth * likeness * kernel.correlation(gaps))
        crossed.append((hats.mT @ own[kind] @ hats).sum(axis=0))
        means.append((own * counts).sum() + sums @ commons[-1] @ sums)
    mixed = np.einsum("jab,kab->jk", crossed, commons)
    spread = np.array(commons) @ gram
    products = np.inner(owns, owns) + mixed + mixed.T + np.einsum("jab,kba->jk", spread, spread)
    return np.column_stack([means, products]) / len(pieces.order)
