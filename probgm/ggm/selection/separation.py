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

_STEPS = np.linspace(0, 1, 41)
_SHALLOW = 0.9  # two equal Gaussians have such a valley at 2.4 standard deviations apart


def patch_penalty(mixture: Mixture, shares: np.ndarray, rows: Rows, paid: float) -> float:
    """sum max(2 H - `paid`, 0) over pairs that form one shape, for the entropy H of the labels within a pair.

    So such a pair must gain both its complexity, which it has `paid`, and its entropy. `shares` are (K, n).
    """
    total, own = 0.0, entr(shares).sum(axis=1)
    for first, second in combinations(range(len(mixture)), 2):
        entropy = own[first] + own[second] - entr(shares[first] + shares[second]).sum()
        excess = 2 * entropy * len(rows) / shares.shape[1] - paid
        if second >= rows.n_classes and excess > 0:
            pair = mixture.take([first, second])
            if valley(pair) > _SHALLOW and network_share(pair) < 0.5:
                total += excess
    return total


def valley(pair: Mixture) -> float:
    """Along Fisher's discriminant, the least density between two modes over the lower one. It is 1 for one."""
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

    whole = gap @ np.linalg.solve(covariances.mean(axis=0), gap) / 8 + distance(covariances)
    return distance(covariances / outer(np.sqrt(diagonal(covariances)))) / (whole + 1e-12)


def adjusted_rand(first: np.ndarray, second: np.ndarray) -> float:
    """The adjusted Rand index of two sets of labels, numbered from zero."""
    width = int(second.max()) + 1
    tallies = np.bincount(first.astype(int) * width + second), np.bincount(first), np.bincount(second)
    both, one, other = (float(n @ (n - 1)) for n in tallies)
    chance = one * other / (len(first) * (len(first) - 1))
    return 1.0 if both == one == other else (both - chance) / ((one + other) / 2 - chance)
