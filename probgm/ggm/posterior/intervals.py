"""Intervals for a mixture's parameters: from a method's own draws, or else in closed form."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri, stdtrit

from probgm.ggm.data.dataset import MixtureData
from probgm.ggm.em.state import diagonal
from probgm.ggm.posterior.conjugate import Conjugate
from probgm.ggm.posterior.edge_estimates import EdgeEstimates
from probgm.ggm.posterior.networks import pairs, partial_correlations
from probgm.inference.discoveries import with_discoveries
from probgm.inference.draws import Draws
from probgm.inference.intervals import draw_intervals, interval_table, tails


@dataclass(frozen=True, eq=False)
class Intervals:
    """Tables of central intervals, with subgroups in `order` and in the data's units."""

    conjugate: Conjugate
    order: np.ndarray
    data: MixtureData
    draws: Draws | None

    def weights(self, prob: float) -> pd.DataFrame:
        """Without draws, the Dirichlet's beta marginals."""
        if self.draws is not None:
            return draw_intervals(self._groups, self.draws.pooled("weights")[:, self.order], prob)
        shapes, totals = (
            self.conjugate.moments.counts[self.order] + 1,
            self.conjugate.weight_totals[self.order],
        )
        mean = shapes / shapes.sum()
        ends = betaincinv(mean * totals, (1 - mean) * totals, tails(prob)[:, None] * np.ones(len(shapes)))
        sd = np.sqrt(mean * (1 - mean) / (totals + 1))
        return interval_table(self._groups, mean, sd, np.where(len(shapes) > 1, ends, 1.0))

    def means(self, prob: float) -> pd.DataFrame:
        """Without draws, Student's interval for each."""
        index = pd.MultiIndex.from_product([self._groups, self._names], names=["group", "variable"])
        if self.draws is not None:
            draws = self.draws.pooled("means")[:, self.order]
            return draw_intervals(index, self.data.locations(draws), prob)
        moments, present = self.conjugate.moments.take(self.order), self.conjugate.present[self.order]
        freedom, centres = np.maximum(present - 1, 1), moments.means
        variances = diagonal(self.conjugate.moments.covariances) * self.conjugate.mean_inflation
        errors, locate = np.sqrt(variances[self.order] / freedom), self.data.locations
        sd = np.where(present < 1, np.inf, (locate(centres + errors) - locate(centres - errors)) / 2)
        steps = np.where(present < 1, np.inf, errors) * stdtrit(freedom, tails(prob)[:, None, None])
        return interval_table(index, locate(centres), sd, locate(centres + steps))

    def edges(self, prob: float) -> pd.DataFrame:
        """Partial correlations. Without draws, Fisher's z interval for each."""
        if self.draws is not None:
            return draw_intervals(self._pairs, self._edge_draws(self.draws), prob)
        return self._estimates.intervals(self._pairs, prob)

    def edge_tests(self, fdr: float) -> pd.DataFrame:
        return self._estimates.tests(self._pairs, fdr)

    def differences(self, groups: list[int]) -> pd.DataFrame:
        """One subgroup's partial correlations minus another's, for every pair by its variables' positions."""
        source, target = np.triu_indices(len(self._names), 1)
        table = self._estimates.take(groups).differences().assign(source=source, target=target)
        return with_discoveries(table, 0.5).drop(columns="significant").set_index(["source", "target"])

    def selected_differences(
        self, groups: list[int], source: np.ndarray, target: np.ndarray, prob: float
    ) -> pd.DataFrame:
        """R of m pairs, with intervals that each miss R / m as often (Benjamini and Yekutieli, 2005)."""
        every = self.differences(groups)
        table = every.reindex(pd.MultiIndex.from_arrays([source, target])).reset_index(drop=True)
        reach = -ndtri(tails(prob)[0] * len(table) / len(every)) * table["sd"]
        table = table.assign(lower=table["mean"] - reach, upper=table["mean"] + reach)
        return table[["mean", "sd", "lower", "upper", "p_value", "q_value"]]

    @property
    def _groups(self) -> pd.Index:
        return pd.RangeIndex(len(self.order), name="group")

    @property
    def _names(self) -> pd.Index:
        return self.data.scaling.variables.to_flat_index()

    @property
    def _pairs(self) -> pd.MultiIndex:
        k, (source, target) = len(self.order), np.triu_indices(len(self._names), 1)
        return pd.MultiIndex(
            [self._groups, self._names, self._names],
            [np.arange(k).repeat(len(source)), np.tile(source, k), np.tile(target, k)],
            names=["group", "source", "target"],
        )

    @property
    def _estimates(self) -> EdgeEstimates:
        """Tails that far out need a formula, so draws are used only where there is no closed form."""
        if self.draws is None or self.conjugate.component.is_scale_mixture:
            return EdgeEstimates.of(self.conjugate).take(self.order)
        z = np.arctanh(self._edge_draws(self.draws))
        return EdgeEstimates(z.mean(axis=0), z.var(axis=0), np.zeros(z.shape[1:]))

    def _edge_draws(self, draws: Draws) -> np.ndarray:
        """(draws, groups, pairs)."""
        return pairs(partial_correlations(draws.pooled("precisions")))[:, self.order]
