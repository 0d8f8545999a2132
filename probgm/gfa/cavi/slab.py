"""q(W) under a spike and slab, and its exact update (Titsias and Lazaro-Gredilla 2011).

A loading and its indicator stay joint, so each q(w_dk) is a mixture of two normals. Loadings are independent.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, digamma, expit, gammaln, xlogy

from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.loadings import Anchor, Loadings, ViewStatistics
from probgm.gfa.cavi.problem import Block
from probgm.gfa.cavi.steps import step_length
from probgm.priors.base import TwoNormals
from probgm.priors.gamma import Gamma


class Slabs(NamedTuple):
    """q(share) = Beta(inside, outside) and q(slab precision) = Gamma(shape, rate), by factor."""

    inside: Any
    outside: Any
    shape: Any
    rate: Any


class Column(NamedTuple):
    """q(w) of one factor in one view."""

    inclusion: np.ndarray
    means: np.ndarray  # (2, features): in the spike and in the slab
    variances: np.ndarray

    @property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        chance, gap = self.inclusion, self.means[1] - self.means[0]
        within = self.variances[0] + chance * (self.variances[1] - self.variances[0])
        return self.means[0] + chance * gap, within + chance * (1 - chance) * gap**2


class SlabPosterior(NamedTuple):
    """One view's q, beyond the moments that `Loadings` holds."""

    slabs: np.ndarray  # (K, 4): each factor's `Slabs`
    inclusion: np.ndarray  # (features, K)
    bound: float  # E log p(W, scales) - E log q(W, scales), less the entropy of normals with q's moments
    gains: np.ndarray  # (K,) what each column adds to the ELBO, given the others
    if_empty: np.ndarray  # (K,) and what it would add with no loading in the slab


def update_column(prior: TwoNormals, slab: Slabs, information: np.ndarray, pull: np.ndarray) -> Column:
    """q(w, c) is proportional to exp(E log p(w, c) + pull w - information w^2 / 2), for the component c.

    So w | c has the variance v = 1 / (information + E[alpha_c]) and the mean v pull, and c has the log weight
    E log p(c) + (E log alpha_c + log v + v pull^2) / 2.
    """
    variances = 1 / (information + np.array([[prior.spike], [slab.shape / slab.rate]]))
    means = variances * pull
    fixed = math.log(prior.otherwise / (1 - prior.otherwise))
    odds = np.where(prior.learned, digamma(slab.inside) - digamma(slab.outside), fixed)
    odds += (digamma(slab.shape) - math.log(slab.rate * prior.spike)) / 2
    odds += (np.log(variances[1] / variances[0]) + (means[1] - means[0]) * pull) / 2
    return Column(expit(odds), means, variances)


def update_slab(prior: TwoNormals, column: Column) -> Slabs:
    """Beta(1 + sum r, 1 + sum (1 - r)) and Gamma(shape + sum r / 2, rate + sum r E[w^2 | slab] / 2)."""
    chance = column.inclusion
    inside, squares = chance @ prior.learned, chance @ (column.means[1] ** 2 + column.variances[1])
    outside = max(np.count_nonzero(prior.learned) - inside, 0.0)
    return Slabs(1 + inside, 1 + outside, prior.slab.shape + chance.sum() / 2, prior.slab.rate + squares / 2)


def column_bound(prior: TwoNormals, column: Column, slab: Slabs) -> float:
    """E log p(w, c, share, slab) - E log q of them, where `slab` is `update_slab` of the column."""
    chances = np.array([1 - column.inclusion, column.inclusion])
    bound = (chances * (1 + np.log(column.variances)) / 2 - xlogy(chances, chances)).sum()
    bound += (
        chances[0] @ (math.log(prior.spike) - prior.spike * (column.means[0] ** 2 + column.variances[0])) / 2
    )
    bound += np.log([1 - prior.otherwise, prior.otherwise]) @ chances @ ~prior.learned
    bound += _log_normaliser(Gamma(slab.shape, slab.rate)) - _log_normaliser(prior.slab)
    return float(bound + betaln(slab.inside, slab.outside))


def empty_bound(prior: TwoNormals, information: np.ndarray) -> float:
    """`column_bound` and the expected log likelihood, at their best with no pull and an empty slab."""
    learned = np.count_nonzero(prior.learned)
    chance = (len(information) - learned) * math.log(1 - prior.otherwise) - math.log(1 + learned)
    return chance - float(np.log1p(information / prior.spike).sum()) / 2


def gain_if_free(prior: TwoNormals, inclusion: np.ndarray) -> np.ndarray:
    """(K,): the change in log p(indicators) if a column moved to a new factor with every chance learned."""

    def log_chance(learned: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        inside, outside = (chosen * learned).sum(axis=0), (chosen * ~learned).sum(axis=0)
        fixed = outside * math.log(prior.otherwise) + ((~learned).sum(axis=0) - outside) * math.log1p(
            -prior.otherwise
        )
        return betaln(1 + inside, 1 + learned.sum(axis=0) - inside) + fixed

    free = log_chance(np.ones_like(prior.learned), inclusion) + log_chance(prior.learned, 0 * inclusion)
    return free - log_chance(prior.learned, inclusion)


def update_slab_loadings(
    block: Block,
    statistics: ViewStatistics,
    prior: TwoNormals,
    term_precisions: np.ndarray,
    noise: np.ndarray,
    mean: np.ndarray,
    slabs: np.ndarray,
    steps: int,
) -> tuple[Loadings, np.ndarray, SlabPosterior]:
    """Each column in turn from `mean`, with `steps` alternations between it and its share and slab.

    information = tau_d E[z_k' z_k] and pull = tau_d (E[z_k]' y_d - sum over j != k of E[z_k' z_j] E[w_dj]).
    Also returns each noise group's expected squared residual. A view with pooled noise must be all `own`.
    """
    terms, size, own = len(term_precisions), mean.shape[1], block.own
    tau, mean, variance = np.broadcast_to(noise, block.size), mean.T.copy(), np.empty(mean.shape[::-1])
    own_second, positions = statistics.own_second[:, :], stacks.unpack(np.arange(stacks.packed_length(size)))
    inclusion, slabs, bound = np.empty((size - terms, block.size)), slabs.copy(), 0.0
    gains, if_empty = np.empty((2, size - terms))

    def products(j: int) -> tuple[np.ndarray, np.ndarray]:
        """E[z_j' z_j] and E[z_j' Z] E[w_d], over each feature's cells."""
        square, fitted = np.full(block.size, statistics.second[j, j]), statistics.second[j] @ mean
        if len(own):
            row = own_second[positions[j]]
            square[own], fitted[own] = row[j], np.einsum("ld,ld->d", row, mean[:, own])
        return square, fitted

    for j in range(size):
        square, fitted = products(j)
        information, pull = tau * square, tau * (statistics.cross[:, j] - fitted + square * mean[j])
        if (k := j - terms) < 0:
            variance[j] = 1 / (information + term_precisions[j])
            step = variance[j] * pull - mean[j]
            mean[j] += _trusted(statistics.anchor, j, step) * step
            continue
        of_factor, slab = prior._replace(learned=prior.learned[:, k]), Slabs(*slabs[k])
        stiffness: Any = 0.0
        if statistics.anchor is not None:  # more curvature about the present mean shortens a Newton step
            step = update_column(of_factor, slab, information, pull).moments[0] - mean[j]
            stiffness = information * (1 / _trusted(statistics.anchor, j, step) - 1)
        for _ in range(steps):
            column = update_column(of_factor, slab, information + stiffness, pull + stiffness * mean[j])
            slab = update_slab(of_factor, column)
        (mean[j], variance[j]), inclusion[k], slabs[k] = column.moments, column.inclusion, slab
        own_bound = column_bound(of_factor, column, slab)
        bound += own_bound - np.log(2 * math.pi * math.e * variance[j]).sum() / 2
        fits = pull * mean[j] - information * (mean[j] ** 2 + variance[j]) / 2
        if block.noise is not None and not block.pooled:  # without the column, each noise level would adapt
            fits = block.counts / 2 * np.log1p(np.maximum(2 * fits / block.counts, -0.5))
        gains[k], if_empty[k] = own_bound + fits.sum(), empty_bound(of_factor, information)

    residuals = np.zeros(block.size)
    for j in range(size):
        square, fitted = products(j)
        residuals += mean[j] * (fitted - 2 * statistics.cross[:, j]) + square * variance[j]
    seconds = stacks.outer(mean[:, own])
    seconds[positions.diagonal()] += variance[:, own]
    spectrum = variance.T[: len(block.counts)]
    loadings = Loadings(mean.T.copy(), np.eye(size), spectrum, seconds, float(np.log(variance).sum()))
    return (
        loadings,
        statistics.squares + block.by_group(residuals),
        SlabPosterior(slabs, inclusion.T, bound, gains, if_empty),
    )


def _trusted(anchor: Anchor | None, j: int, step: np.ndarray) -> Any:
    """The share of a step in column j to take."""
    return 1.0 if anchor is None else anchor.rate * step_length(np.abs(step) * anchor.extremes[j])


def _log_normaliser(gamma: Gamma) -> float:
    return gammaln(gamma.shape) - gamma.shape * math.log(gamma.rate)
