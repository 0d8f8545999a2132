"""The variance that is added because labels and hidden factors are not observed (Louis, 1982).

The information in a mixture is that of labelled samples, A, less the variance of their scores over the
labels, U U'. The added covariance is (A - U U')^-1 - A^-1, for the weights, the means and the selected edges.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from probgm.ggm.components import Efficiency
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import Mixture, diagonal, outer

_MOST_ROWS = 10_000
_MOST_VARIABLES = 300  # among more, hidden factors are as good as observed
_MOST_DENSE = 4e6  # rows x subgroups x variables^2, up to which every pair is freed in about a second
_NEGLIGIBLE = 1e-4  # the product of a row's two responsibilities


class AddedVariance(NamedTuple):
    """In the solver's order."""

    weights: np.ndarray  # (K,)
    means: np.ndarray  # (K, p)
    edges: np.ndarray  # (K, p, p): of the partial correlations' Fisher's z


def added_variance(rows: Rows, mixture: Mixture, together: np.ndarray) -> AddedVariance | None:
    """None where nothing is in doubt. `together` is that of `Conjugate`."""
    (k, p), efficiency = mixture.means.shape, Efficiency(*rows.component.efficiency(rows.shape[1]))
    groups = [
        _Group(mixture.take([g]), len(rows) * mixture.weights[g], efficiency, together[g]) for g in range(k)
    ]
    added = None if k == 1 or rows.all_known else _by_labels(rows, mixture, groups)
    small = mixture.weights.min() * len(rows) >= 2 * p and len(rows) * k * p**2 <= _MOST_DENSE
    if added and small and mixture.loadings is None:
        # The edges were selected to suit these weights, so holding the others at zero would vouch for them.
        dense = _by_labels(rows, mixture, [replace(group, dense=True) for group in groups])
        added = dense and added._replace(weights=dense.weights)
    if mixture.loadings is None or p > _MOST_VARIABLES:
        return added
    added = added or AddedVariance(np.zeros(k), np.zeros((k, p)), np.zeros((k, p, p)))
    return added._replace(edges=added.edges + _by_factors(groups, mixture.loadings))


@dataclass(frozen=True, eq=False)
class _Group:
    """One subgroup's parameters: its log count, its mean, and its precision matrix's non-zero entries."""

    mixture: Mixture
    count: float
    efficiency: Efficiency
    together: np.ndarray
    dense: bool = False  # every entry, zero or not

    @cached_property
    def support(self) -> tuple[np.ndarray, ...]:
        return np.nonzero(np.triu((self.mixture.precisions[0] != 0) | self.dense))

    @cached_property
    def gain(self) -> np.ndarray:
        """(p, p): it takes the hidden factors out of a residual."""
        return self.mixture.covariances[0] @ self.mixture.marginal_precisions[0]

    @cached_property
    def mean_root(self) -> np.ndarray:
        """The Cholesky factor of the information on the mean."""
        shown = outer(np.sqrt(diagonal(self.together)))
        return np.linalg.cholesky(
            self.count * self.efficiency.means * self.mixture.marginal_precisions[0] * shown
        )

    @cached_property
    def network_root(self) -> np.ndarray:
        return self.root_at(self.gain @ self.mixture.covariances[0])

    def root_at(self, spread: np.ndarray) -> np.ndarray:
        """The Cholesky factor of the information on the network, for residuals of this covariance."""
        (i, j), share = self.support, self.efficiency.edges
        each = share * (spread[i][:, i] * spread[j][:, j] + spread[i][:, j] * spread[j][:, i])
        each += (share - 1) * outer(spread[i, j])
        return np.linalg.cholesky(self.count * each * outer(np.sqrt(self.together[i, j])))

    def scores(self, residuals: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """(parameters, rows): each row's if it were a member, whitened."""
        (i, j), own = self.support, self.gain @ residuals
        products = -weights * own[i] * own[j]
        products -= (products @ shares / shares.sum())[:, None]
        pulls = weights * (self.mixture.marginal_precisions[0] @ residuals)
        return np.vstack(
            [
                np.full(len(shares), self.count**-0.5),
                solve_triangular(self.mean_root, pulls, lower=True),
                solve_triangular(self.network_root, products, lower=True),
            ]
        )

    def edge_variances(self, root: np.ndarray) -> np.ndarray:
        """(p, p): of Fisher's z, from a root of the covariance of the network's entries."""
        (i, j), precision = self.support, self.mixture.precisions[0]
        scales, off = outer(np.sqrt(diagonal(precision)))[i, j, None], i != j
        # A step in a parameter moves two entries, which on the diagonal are the same one.
        moves, correlations = root * np.where(off, 1, 2)[:, None] / scales, precision[i, j, None] / scales
        moves = moves - correlations * (moves[~off][i] + moves[~off][j]) / 2
        variances = np.zeros_like(precision)
        variances[i[off], j[off]] = ((moves[off] / (1 - correlations[off] ** 2)) ** 2).sum(axis=1)
        return variances + variances.T


def _by_labels(rows: Rows, mixture: Mixture, groups: list[_Group]) -> AddedVariance | None:
    """None where less than one label is expected to be wrong."""
    sample, p = rows.in_memory.thinned(_MOST_ROWS), rows.shape[1]
    shares, scale_weights, residuals = sample.completed(mixture)
    if (1 - shares.max(axis=0)).sum() < 1:
        return None
    scores = [group.scores(residuals[g], scale_weights[g], shares[g]) for g, group in enumerate(groups)]
    ends, columns, label_sds = np.cumsum([0, *map(len, scores)]), [], []
    for a, b in combinations(range(len(groups)), 2):
        doubtful = shares[a] * shares[b] > _NEGLIGIBLE
        moves = np.zeros((ends[-1], doubtful.sum()))
        moves[ends[a] : ends[a + 1]] = scores[a][:, doubtful]
        moves[ends[b] : ends[b + 1]] = -scores[b][:, doubtful]
        label_sds.append(np.sqrt((shares[a] * shares[b])[doubtful] * len(rows) / len(sample)))
        columns.append(moves * label_sds[-1])
    axes, sizes, patterns = np.linalg.svd(np.hstack(columns), full_matrices=False)
    # A label lies between 0 and 1, which bounds the variance where the information runs out (Popoviciu).
    most = (np.abs(patterns) @ (len(rows) / len(sample) / 2 / np.concatenate(label_sds))) ** 2
    roots = np.split(axes * sizes / np.sqrt(np.maximum(1 - sizes**2, 1 / most)), ends[1:-1])

    log_counts, means, edges = [], [], []
    for group, root in zip(groups, roots, strict=True):
        log_counts.append(root[0] / np.sqrt(group.count))
        means.append((solve_triangular(group.mean_root.T, root[1 : p + 1]) ** 2).sum(axis=1))
        edges.append(group.edge_variances(solve_triangular(group.network_root.T, root[p + 1 :])))
    weights = mixture.weights[:, None] * (log_counts - mixture.weights @ log_counts)
    return AddedVariance((weights**2).sum(axis=1), np.array(means), np.array(edges))


def _by_factors(groups: list[_Group], loadings: np.ndarray) -> np.ndarray:
    """(K, p, p): the edges' variances with the loadings free, less those with the factors observed."""
    left, crosses = np.zeros((loadings.size,) * 2), []
    for group in groups:
        (i, j), gain, count = group.support, group.gain, group.count * group.efficiency.edges
        marginal, along = group.mixture.marginal_precisions[0], gain @ loadings
        pulled = marginal @ loadings
        left += count * np.kron(marginal, loadings.T @ pulled)
        left += count * np.einsum("ad,cb->abcd", pulled, pulled).reshape(left.shape)
        cross = gain[i, :, None] * along[j, None] + gain[j, :, None] * along[i, None]
        cross = count * cross.reshape(len(i), -1) * np.sqrt(group.together[i, j, None])
        crosses.append(solve_triangular(group.network_root, cross, lower=True))
        left -= crosses[-1].T @ crosses[-1]
    sizes, axes = np.linalg.eigh(left)
    known = np.abs(sizes) > 1e-8 * sizes[-1]  # rotations of the loadings change nothing
    added = []
    for group, cross in zip(groups, crosses, strict=True):
        whitened = np.hstack([np.eye(len(cross)), cross @ axes[:, known] / np.sqrt(np.abs(sizes[known]))])
        hidden = group.edge_variances(solve_triangular(group.network_root.T, whitened))
        added.append(
            hidden - group.edge_variances(np.linalg.inv(group.root_at(group.mixture.covariances[0]).T))
        )
    return np.maximum(added, 0)
