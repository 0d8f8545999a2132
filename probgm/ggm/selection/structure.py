"""A fit's structure: which parameters are zero, and which are equal across subgroups.

Complexity penalties are on the deviance scale.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from probgm.ggm.em.quadratic import Quadratic
from probgm.ggm.em.state import Mixture, diagonal
from probgm.ggm.em.support import Support

_EDGE_VARIANCE = 0.1  # of a partial correlation that is not zero, a priori
_PRIOR_ODDS = 2 * np.log(20)  # against each further subgroup, which with common values can cost very little
_TIE_MARGIN = 2.0  # marking a value as different costs something too


class Complexity(NamedTuple):
    """The criterion's penalty for a structure."""

    total: float  # for the weights, the values, and the pattern of zeros and common values
    edge_pattern: float  # the part of it that says which edges there are
    edge_values: float  # and the part for their values


class Structure(NamedTuple):
    """A pattern of zeros and of values that subgroups have in common."""

    support: Support
    values: np.ndarray  # (K, p + m): any with the structure's zeros and equalities
    common: np.ndarray  # (p + m,): where the subgroups that have the parameter have one value

    @property
    def unknowns(self) -> np.ndarray:
        """(K, p + m): each parameter's free value, numbered from 1, or 0 where it is zero."""
        mirror, present = self.support.mirror, self.values != 0
        first = present & (mirror == np.arange(len(mirror))) & (~self.common | (present.cumsum(axis=0) == 1))
        numbers = first * first.cumsum().reshape(first.shape)
        return np.where(self.common & present, numbers.max(axis=0), numbers)[:, mirror]

    def complexity(self, counts: np.ndarray) -> Complexity:
        """About log n for each free value, plus twice the log of the number of patterns like this one."""
        support, k, p = self.support, len(self.values), self.support.p
        once = np.flatnonzero(self.values.any(axis=0) & (support.rows <= support.columns))
        present, common = self.values[:, once] != 0, self.common[once]
        is_mean, is_edge = support.is_mean[once], support.is_edge[once]
        own, pooled = _value_costs(present, counts, is_edge)
        holders = present.sum(axis=0)
        kinds = 2 * holders + common
        which = _log_choices(k)[holders]
        means, diagonals, edges = (
            2 * (which[part].sum() + _log_arrangements(kinds[part], places))
            for part, places in ((is_mean, p), (~is_mean & ~is_edge, p), (is_edge, p * (p - 1) // 2))
        )
        values = np.where(common, pooled, own)
        # Where every subgroup has a mean of its own, their pooled mean is as free as one group's is.
        centred = np.count_nonzero(is_mean & (holders == k) & ~common) * (k > 1)
        total = (
            (k - 1) * (np.log(counts.sum()) + _PRIOR_ODDS)
            - centred * np.log1p(counts.min())
            + values.sum()
            + means
            + diagonals
            + edges
        )
        source, target = support.rows[once[is_edge]], support.columns[once[is_edge]]
        total += _crowding(present[:, is_edge], common[is_edge], source, target, counts)
        return Complexity(float(total), float(edges), float(values[is_edge].sum()))


def _crowding(
    present: np.ndarray, common: np.ndarray, source: np.ndarray, target: np.ndarray, counts: np.ndarray
) -> float:
    """The corrected AIC's term d (d + 1) / (n_k - d - 2) for each variable with d edges in a subgroup.

    As d nears the number of samples, the likelihood grows without end. A common edge counts by the subgroup's
    share of the samples behind it.
    """
    if not len(source):
        return 0.0
    ends, shares = (
        np.concatenate([source, target]),
        present * np.where(common, counts[:, None] / (counts @ present), 1),
    )
    degrees = np.array([np.bincount(ends, np.concatenate([own, own])) for own in shares])
    return float((degrees * (degrees + 1) / np.maximum(counts[:, None] - degrees - 2, 0.5)).sum())


def as_fitted(mixture: Mixture) -> Structure:
    values = mixture.support.take(mixture.values)
    return Structure(mixture.support, values, np.zeros(values.shape[1], bool))


def with_ties(mixture: Mixture, counts: np.ndarray) -> Structure:
    """The fit's zeros, and one value for a parameter wherever a Wald test finds its differences too small."""
    support, values, _ = as_fitted(mixture)
    present = values != 0
    pooled, wald = _pool(values, counts[:, None] * present / _variances(mixture, values))
    apart, together = _value_costs(present, counts, support.is_edge)
    common = (wald < apart - together + _TIE_MARGIN) & (present.sum(axis=0) > 1)
    return Structure(support, np.where(common & present, pooled, values), common)


def revised(tied: Structure, model: Quadratic, counts: np.ndarray) -> Structure:
    """Each edge kept as it is, dropped, or made common to all subgroups, whichever a Wald test prefers.

    `model` is the likelihood around the structure's refit. Cutting a subgroup in two halves
    the evidence for each of its edges, so the fit loses true ones and gains false ones. With many
    variables that costs more than a real difference gains, unless the evidence is pooled again here.
    """
    mixture, k, p, n = model.mixture, len(counts), tied.support.p, counts.sum()
    pairs, variances = p * (p - 1), diagonal(mixture.covariances)
    odds = 2 * np.log(pairs / (1 + mixture.support.is_edge.sum()))
    pooled_misfit = np.tensordot(model.weights[:, 0], model.misfit, 1)
    support = tied.support.joined(n * pooled_misfit**2 > odds * (model.weights * variances).T @ variances)
    values, is_common = (
        support.take(mixture.values),
        np.isin(support.positions, tied.support.positions[tied.common]),
    )
    doubtful = support.is_edge

    fitted, common, curvature = (
        values[:, doubtful],
        is_common[doubtful],
        model.curvature(support)[:, doubtful],
    )
    estimates, held = fitted - model.gradient(support)[:, doubtful] / curvature, fitted != 0
    precision = 2 * n * curvature  # an edge is two cells
    squares = precision * estimates**2
    pooled, wald = _pool(estimates, precision)
    apart, together = _value_costs(held, counts, True)
    kinds = 2 * held.sum(axis=0) + common
    rarity = 2 * np.log(pairs / (2 + np.bincount(kinds, minlength=2 * k + 2)))
    kept = (squares * ~held).sum(axis=0) + rarity[kinds] + 2 * _log_choices(k)[kinds // 2]
    kept += np.where(common, together + _pool(estimates, precision * held)[1], apart)
    everywhere = wald + _value_costs(np.ones_like(held), counts, True)[1] + rarity[2 * k + (k > 1)]
    choice = np.argmin([squares.sum(axis=0), everywhere, np.where(kinds > 0, kept, np.inf)], axis=0)

    values[:, doubtful] = np.where(choice == 1, pooled, fitted * (choice == 2))
    is_common[doubtful] = np.where(choice == 1, k > 1, common & (choice == 2))
    return Structure(support, values, is_common)


def _variances(mixture: Mixture, values: np.ndarray) -> np.ndarray:
    """(p + m,): of each parameter's estimate from one sample, in an average subgroup."""
    support, average = mixture.support, mixture.weights @ values
    of_means = mixture.weights @ diagonal(mixture.covariances)
    return support.products(of_means, average[support.diagonal]) + ~support.is_mean * average**2


def _pool(estimates: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean over subgroups, and the Wald statistic against it."""
    total = precision.sum(axis=0)
    pooled = (precision * estimates).sum(axis=0) / (total + (total == 0))
    return pooled, (precision * (estimates - pooled) ** 2).sum(axis=0)


def _value_costs(
    present: np.ndarray, counts: np.ndarray, is_edge: np.ndarray | bool
) -> tuple[np.ndarray, np.ndarray]:
    """For a value in each subgroup that has it, and for one in all: log n_k, or an edge's Occam factor."""

    def cost(samples: np.ndarray) -> np.ndarray:
        return np.where(is_edge, 1 + np.log1p(_EDGE_VARIANCE * samples), np.log1p(samples))

    return (cost(counts[:, None]) * present).sum(axis=0), cost(counts @ present)


def _log_choices(k: int) -> np.ndarray:
    """The log of the number of ways to choose 0, 1, ... k of k subgroups."""
    factorials = gammaln(np.arange(k + 1) + 1)
    return factorials[-1] - factorials - factorials[::-1]


def _log_arrangements(kinds: np.ndarray, places: int) -> float:
    """The log of the number of ways to put as many of each kind in the places."""
    return float(
        gammaln(places + 1) - gammaln(places - len(kinds) + 1) - gammaln(np.bincount(kinds) + 1).sum()
    )
