"""Intervals for a mixture's parameters: from a method's own draws, or else in closed form.

No prior makes every interval cover. Jeffreys's gives an edge n - 3 degrees of freedom where it has
n - p - 1, and a mean n - p where it has n - 1, so draws are rescaled by those ratios.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri, stdtrit

from probgm.ggm.data.dataset import MixtureData
from probgm.ggm.em.state import Mixture, diagonal, outer
from probgm.ggm.posterior.conjugate import Conjugate
from probgm.ggm.posterior.networks import partial_correlations
from probgm.ggm.posterior.winners_curse import corrected, threshold
from probgm.inference.draws import Draws
from probgm.inference.intervals import draw_intervals, interval_table, tails


@dataclass(frozen=True, eq=False)
class Intervals:
    """Tables of central intervals, with subgroups in `order` and in the data's units."""

    conjugate: Conjugate
    order: np.ndarray
    data: MixtureData
    draws: Draws | None
    sampled: bool  # whether the draws are a sampler's, and not a guide's

    def weights(self, prob: float) -> pd.DataFrame:
        """Without draws, the Dirichlet's beta marginals."""
        if self.draws is not None:
            return draw_intervals(self._groups, self.draws.pooled("weights")[:, self.order], prob)
        shapes = self.conjugate.moments.counts[self.order] + 1
        total = shapes.sum()
        mean = shapes / total
        ends = betaincinv(shapes, total - shapes, tails(prob)[:, None] * np.ones(len(shapes)))
        sd = np.sqrt(mean * (1 - mean) / (total + 1))
        return interval_table(self._groups, mean, sd, np.where(len(shapes) > 1, ends, 1.0))

    def means(self, prob: float) -> pd.DataFrame:
        """Without draws, Student's interval for each."""
        index = pd.MultiIndex.from_product([self._groups, self._names], names=["group", "variable"])
        if self.draws is not None:
            draws = self.draws.pooled("means")[:, self.order]
            if self.sampled:  # a normal guide sees the mean precision, which has n - 1 already
                sizes = self.conjugate.sizes[self.order, None]
                draws = _stretched(draws, (sizes - len(self._names)) / (sizes - 1))
            return draw_intervals(index, self.data.locations(draws), prob)
        moments, present = self.conjugate.moments.take(self.order), self.conjugate.present[self.order]
        freedom, centres = np.maximum(present - 1, 1), moments.means
        errors, locate = np.sqrt(diagonal(moments.covariances) / freedom), self.data.locations
        sd = np.where(present < 1, np.inf, (locate(centres + errors) - locate(centres - errors)) / 2)
        steps = np.where(present < 1, np.inf, errors) * stdtrit(freedom, tails(prob)[:, None, None])
        return interval_table(index, locate(centres), sd, locate(centres + steps))

    def edges(self, prob: float) -> pd.DataFrame:
        """Partial correlations. Without draws, Fisher's z interval for each."""
        k, names = len(self.order), self._names
        source, target = np.triu_indices(len(names), 1)
        index = pd.MultiIndex(
            [self._groups, names, names],
            [np.arange(k).repeat(len(source)), np.tile(source, k), np.tile(target, k)],
            names=["group", "source", "target"],
        )
        if self.draws is not None:
            return draw_intervals(index, self._edge_draws(self.draws), prob)
        edges, z_errors = self._fisher()
        ends = np.tanh(np.arctanh(edges) + np.multiply.outer(ndtri(tails(prob)), z_errors))
        return interval_table(index, edges, (1 - edges**2) * z_errors, ends)

    def differences(
        self, sparse: Mixture, groups: list[int], source: np.ndarray, target: np.ndarray, prob: float
    ) -> pd.DataFrame:
        """One subgroup's partial correlations minus another's, for pairs that either has in `sparse`."""
        if self.draws is None:
            edges, z_errors = (x[groups] for x in self._fisher())
        else:
            draws = self._edge_draws(self.draws)[:, groups]
            edges, z_errors = draws.mean(axis=0), np.arctanh(draws).std(axis=0)
        scores, selected = np.arctanh(edges) / z_errors, _pairs(sparse.precisions[groups]) != 0
        thresholds = np.array([threshold(*each) for each in zip(scores, selected.sum(axis=1), strict=True)])

        places = np.zeros(sparse.precisions.shape[1:], int)
        places[np.triu_indices_from(places, 1)] = np.arange(edges.shape[1])
        edges, z_errors, scores = (x[:, places[source, target]] for x in (edges, z_errors, scores))
        mean, sd = corrected(edges, (1 - edges**2) * z_errors, scores, thresholds)
        if groups[0] == groups[1]:
            mean = sd = np.zeros(len(source))
        index = pd.RangeIndex(len(source), name="edge")
        return interval_table(index, mean, sd, mean + np.outer(ndtri(tails(prob)), sd))

    @property
    def _groups(self) -> pd.Index:
        return pd.RangeIndex(len(self.order), name="group")

    @property
    def _names(self) -> pd.Index:
        return self.data.scaling.variables.to_flat_index()

    def _fisher(self) -> tuple[np.ndarray, np.ndarray]:
        """(groups, pairs): the partial correlations, and the standard errors of their Fisher's z."""
        edges = _pairs(partial_correlations(self.conjugate.centre.precisions[self.order]))
        return edges, np.maximum(self._effective_sizes() - len(self._names) - 1, 1) ** -0.5

    def _edge_draws(self, draws: Draws) -> np.ndarray:
        """(draws, groups, pairs)."""
        z = np.arctanh(_pairs(partial_correlations(draws.pooled("precisions")))[:, self.order])
        rows = self._effective_sizes()
        posterior, fisher = rows + self.conjugate.borrowed[self.order, None] - 3, rows - len(self._names) - 1
        return np.tanh(_stretched(z, np.maximum(posterior, 1) / np.maximum(fisher, 1)))

    def _effective_sizes(self) -> np.ndarray:
        """(groups, pairs): how many complete Gaussian rows would say as much about an edge as the data do.

        It needs both its variables, and to first order a neighbour m of either, if missing, takes a share
        rho_im^2 of the rest.
        """
        conjugate = self.conjugate
        squares = partial_correlations(conjugate.centre.precisions) ** 2 - np.eye(len(self._names))
        losses = 1 + np.vecdot(squares, 1 / diagonal(conjugate.together)[:, None] - 1)
        counts = conjugate.efficiency.edges * conjugate.moments.counts
        return (counts[:, None] * _pairs(conjugate.together / outer(losses)))[self.order]


def _pairs(matrices: np.ndarray) -> np.ndarray:
    source, target = np.triu_indices(matrices.shape[-1], 1)
    return matrices[..., source, target]


def _stretched(draws: np.ndarray, variance_ratio: np.ndarray) -> np.ndarray:
    centre = draws.mean(axis=0)
    return centre + np.sqrt(variance_ratio) * (draws - centre)
