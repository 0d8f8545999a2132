"""Whether two components are two subgroups, or patches on one population of another shape.

With enough samples a likelihood always asks for more components, since no population is exactly of the
declared family. Two components are told apart by a valley in the density between them, or by their networks.
Any other pair must also pay for the entropy of its labels, as in the integrated completed likelihood (ICL).
"""

from itertools import combinations

import numpy as np
from scipy.special import entr

from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import Mixture, diagonal, outer

_STEPS = np.linspace(0, 1, 41)  # of the way from one mean to the other
_SHALLOW = 0.9  # two equal Gaussians have such a valley at 2.4 standard deviations apart


def patch_penalty(mixture: Mixture, shares: np.ndarray, rows: Rows, paid: float) -> float:
    """max(2 H - m `paid`, 0), for the entropy H of the labels within pairs that form one shape.

    Joining those pairs would remove m components, each of which has `paid` for its complexity. So they must
    gain both their complexity and their entropy. `shares` are the (K, n) responsibilities in memory.
    """
    own, weight = entr(shares).sum(axis=1), 2 * len(rows) / shares.shape[1]
    total, shapes = 0.0, np.arange(len(mixture))
    for first, second in combinations(range(len(mixture)), 2):
        entropy = weight * (own[first] + own[second] - entr(shares[first] + shares[second]).sum())
        if second < rows.n_classes or entropy < paid / len(mixture):
            continue
        pair = mixture.take([first, second])
        if valley(pair) > _SHALLOW and network_share(pair) < 0.5:
            total += entropy
            shapes[shapes == shapes[second]] = shapes[first]
    return max(total - paid * (len(mixture) - len(set(shapes))), 0.0)


def valley(pair: Mixture) -> float:
    """Along Fisher's discriminant, the least density between two modes over the lower mode's, or else 1."""
    covariances, gap = pair.marginal_covariances, pair.locations[1] - pair.locations[0]
    if not gap.any():
        return 1.0
    direction = np.linalg.solve(covariances.sum(axis=0), gap)
    spreads = np.sqrt(direction @ covariances @ direction)[:, None] / (direction @ gap)
    density = pair.weights @ (np.exp(-0.5 * ((_STEPS - [[0], [1]]) / spreads) ** 2) / spreads) + 1e-300
    peaks = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    return float((density / peaks).min())


def network_share(pair: Mixture) -> float:
    """The part of the Bhattacharyya distance that is left when means and variances are made equal."""
    covariances, gap = pair.marginal_covariances, pair.locations[1] - pair.locations[0]

    def distance(matrices: np.ndarray) -> float:
        return float(np.linalg.slogdet(matrices.mean(axis=0))[1] - np.linalg.slogdet(matrices)[1].mean()) / 2

    apart = distance(covariances)
    whole = gap @ np.linalg.solve(covariances.mean(axis=0), gap) / 8 + apart
    return min(distance(covariances / outer(np.sqrt(diagonal(covariances)))), apart) / (whole + 1e-12)


def adjusted_rand(first: np.ndarray, second: np.ndarray) -> float:
    """The adjusted Rand index of two sets of labels, numbered from zero."""
    width = int(second.max()) + 1
    tallies = np.bincount(first.astype(int) * width + second), np.bincount(first), np.bincount(second)
    both, one, other = (float(n @ (n - 1)) for n in tallies)
    chance = one * other / (len(first) * (len(first) - 1))
    return 1.0 if both == one == other else (both - chance) / ((one + other) / 2 - chance)


def nested_share(fine: np.ndarray, coarse: np.ndarray) -> float:
    """The share of rows that have the commonest coarse label of their fine one."""
    return sum(np.bincount(coarse[fine == label]).max() for label in np.unique(fine)) / len(fine)
