"""A fit's structure: which parameters are zero, and which are equal across subgroups.

Complexity penalties are on the deviance scale.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from probgm.ggm.em.quadratic import Quadratic
from probgm.ggm.em.state import Mixture, diagonal, outer, pack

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

    values: np.ndarray  # (K, p + 1, p): any with the structure's zeros and equalities
    common: np.ndarray  # (p + 1, p): where the subgroups that have the parameter have one value

    def complexity(self, counts: np.ndarray) -> Complexity:
        """About log n for each free value, plus twice the log of the number of patterns like this one."""
        k, _, p = self.values.shape
        row, column = np.nonzero(self.values.any(axis=0) & _once(p))
        present, common = self.values[:, row, column] != 0, self.common[row, column]
        is_mean, is_edge = row == 0, (row > 0) & (row - 1 != column)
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
        total += _crowding(present[:, is_edge], common[is_edge], row[is_edge] - 1, column[is_edge], counts)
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
    ends, shares = np.r_[source, target], present * np.where(common, counts[:, None] / (counts @ present), 1)
    degrees = np.array([np.bincount(ends, np.r_[own, own]) for own in shares])
    return float((degrees * (degrees + 1) / np.maximum(counts[:, None] - degrees - 2, 0.5)).sum())


def as_fitted(mixture: Mixture) -> Structure:
    return Structure(mixture.values, np.zeros(mixture.values.shape[1:], bool))


def with_ties(mixture: Mixture, counts: np.ndarray) -> Structure:
    """The fit's zeros, and one value for a parameter wherever a Wald test finds its differences too small."""
    several = np.count_nonzero(mixture.values, axis=0) > 1
    values, common = mixture.values.copy(), np.zeros_like(several)
    own = values[:, several]
    precision = counts[:, None] * (own != 0) / _variances(mixture)[several]
    pooled, wald = _pool(own, precision)
    apart, together = _value_costs(own != 0, counts, _edges(values.shape[2])[several])
    common[several] = tied = wald < apart - together + _TIE_MARGIN
    values[:, several] = np.where(tied & (own != 0), pooled, own)
    return Structure(values, common)


def revised(tied: Structure, model: Quadratic, counts: np.ndarray) -> Structure:
    """Each edge kept as it is, dropped, or made common to all subgroups, whichever a Wald test prefers.

    `model` is the likelihood around the structure's refit. Cutting a subgroup in two halves
    the evidence for each of its edges, so the fit loses true ones and gains false ones. With many
    variables that costs more than a real difference gains, unless the evidence is pooled again here.
    """
    (k, _, p), n = tied.values.shape, counts.sum()
    edges, present = _edges(p), tied.values.any(axis=0)
    odds = 2 * np.log(edges.sum() / (1 + (edges & present).sum()))
    strong = 2 * n * model.gradient.sum(axis=0) ** 2 > odds * model.curvature.sum(axis=0)
    doubtful = edges & (present | strong)

    fitted, common, curvature = tied.values[:, doubtful], tied.common[doubtful], model.curvature[:, doubtful]
    estimates, held = fitted - model.gradient[:, doubtful] / curvature, fitted != 0
    precision = 2 * n * curvature  # an edge is two cells
    squares = precision * estimates**2
    pooled, wald = _pool(estimates, precision)
    apart, together = _value_costs(held, counts, True)
    kinds = 2 * held.sum(axis=0) + common
    rarity = 2 * np.log(edges.sum() / (2 + np.bincount(kinds, minlength=2 * k + 2)))
    kept = (squares * ~held).sum(axis=0) + rarity[kinds] + 2 * _log_choices(k)[kinds // 2]
    kept += np.where(common, together + _pool(estimates, precision * held)[1], apart)
    everywhere = wald + _value_costs(np.ones_like(held), counts, True)[1] + rarity[2 * k + (k > 1)]
    choice = np.argmin([squares.sum(axis=0), everywhere, np.where(kinds > 0, kept, np.inf)], axis=0)

    result = Structure(tied.values.copy(), tied.common.copy())
    result.values[:, doubtful] = np.select([choice == 1, choice == 2], [pooled, fitted])
    result.common[doubtful] = np.where(choice == 1, k > 1, common & (choice == 2))
    return result


def _edges(p: int) -> np.ndarray:
    return np.vstack([np.zeros(p, bool), ~np.eye(p, dtype=bool)])


def _once(p: int) -> np.ndarray:
    """The means, the diagonal, and one cell of each edge."""
    return np.arange(-1, p)[:, None] <= np.arange(p)


def _variances(mixture: Mixture) -> np.ndarray:
    """(p + 1, p): of each parameter's estimate from one sample, in an average subgroup."""
    theta = np.tensordot(mixture.weights, mixture.precisions, 1)[None]
    return pack((mixture.weights @ diagonal(mixture.covariances))[None], outer(diagonal(theta)) + theta**2)[0]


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
