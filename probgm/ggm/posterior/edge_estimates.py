"""Every pair's partial correlation without the penalty, as Fisher's z with its standard error."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr

from probgm.ggm.em.state import diagonal, outer
from probgm.ggm.posterior.conjugate import Conjugate
from probgm.ggm.posterior.networks import pairs, partial_correlations
from probgm.inference.discoveries import with_discoveries
from probgm.inference.intervals import interval_table, tails


class EdgeEstimates(NamedTuple):
    """Arrays of (groups, pairs), for the pairs above the diagonal."""

    z: np.ndarray
    labelled: np.ndarray  # the variance if labels and hidden factors were observed
    added: np.ndarray  # as they are not

    @classmethod
    def of(cls, conjugate: Conjugate) -> EdgeEstimates:
        """Given all other variables, or in a subgroup with too few samples given the pair's neighbours."""
        sparse, moments = conjugate.sparse, conjugate.moments
        edges = pairs(partial_correlations(conjugate.centre.precisions))
        given = np.full(edges.shape, sparse.means.shape[1] - 2)
        scatter = sparse.network_scatter(moments, moments.means)
        for group in np.flatnonzero(conjugate.is_wide):
            edges[group], given[group] = map(
                pairs, _given_neighbours(scatter[group], sparse.precisions[group])
            )
        added = np.zeros(edges.shape) if conjugate.added is None else pairs(conjugate.added.edges)
        return cls(_fisher(edges), 1 / np.maximum(conjugate.edge_sizes - given - 3, 1), added)

    @property
    def errors(self) -> np.ndarray:
        return np.sqrt(self.labelled + self.added)

    def take(self, groups: np.ndarray | list[int]) -> EdgeEstimates:
        return EdgeEstimates(*(x[groups] for x in self))

    def intervals(self, index: pd.Index, prob: float) -> pd.DataFrame:
        edges, ends = np.tanh(self.z), np.tanh(self.z + np.multiply.outer(ndtri(tails(prob)), self.errors))
        return interval_table(index, edges, (1 - edges**2) * self.errors, ends)

    def tests(self, index: pd.Index, fdr: float) -> pd.DataFrame:
        """Student's test that each partial correlation is zero, which is exact for known Gaussian groups."""
        freedom = 1 / self.labelled + 1
        scores = np.sqrt(freedom) * np.sinh(self.z * np.sqrt(self.labelled) / self.errors)
        found = {
            "partial_correlation": np.tanh(self.z),
            "statistic": scores,
            "p_value": _two_sided(scores, freedom),
        }
        columns = {name: values.ravel() for name, values in found.items()}
        return with_discoveries(pd.DataFrame(columns, index).reset_index(), fdr)

    def differences(self) -> pd.DataFrame:
        """By pair: the `mean` and `sd` of the first subgroup less the second, and a test of zero."""
        edges = np.tanh(self.z)
        scores = (self.z[0] - self.z[1]) / self._difference_errors(1.0)
        sd = self._difference_errors(1 - edges**2)
        freedom = self.labelled.sum(axis=0) ** 2 / (self.labelled**3).sum(axis=0)  # Welch's
        p_values = _two_sided(scores, freedom)
        return pd.DataFrame({"mean": edges[0] - edges[1], "sd": sd, "statistic": scores, "p_value": p_values})

    def _difference_errors(self, slopes: np.ndarray | float) -> np.ndarray:
        """What one subgroup loses the other gains, so the labels' parts are added at their worst."""
        return np.sqrt(
            (slopes**2 * self.labelled).sum(axis=0) + (slopes * np.sqrt(self.added)).sum(axis=0) ** 2
        )


def _fisher(correlations: np.ndarray) -> np.ndarray:
    return np.arctanh(correlations.clip(-1 + 1e-12, 1 - 1e-12))


def _two_sided(scores: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    return 2 * stdtr(freedom, -np.abs(scores))


def _given_neighbours(scatter: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(p, p) correlations after regression on selected neighbours, and the numbers of those (Liu, 2013).

    The errors of the two regressions enter only as a product. The ends of an edge are both regressed on all
    the neighbours of either, apart from each other.
    """
    linked, slopes = precision != 0, np.zeros_like(precision)
    for variable, near in enumerate(map(np.flatnonzero, linked)):
        slopes[variable, near] = np.linalg.pinv(scatter[near[:, None], near], hermitian=True) @ (
            near == variable
        )
    residual = slopes @ scatter @ slopes.T
    correlations, degrees = residual / outer(np.sqrt(diagonal(residual))), linked.sum(axis=0) - 1
    given = degrees[:, None] + degrees
    for i, j in np.argwhere(np.triu(linked, 1)):
        near = np.flatnonzero(linked[i] | linked[j])
        partial = partial_correlations(np.linalg.pinv(scatter[near[:, None], near], hermitian=True))
        correlations[i, j], given[i, j] = partial[tuple(np.searchsorted(near, (i, j)))], len(near) - 2
    return correlations, given
