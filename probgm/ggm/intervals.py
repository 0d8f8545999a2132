"""Intervals for a mixture's parameters: from a method's own draws, or else in closed form."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri, stdtrit

from probgm.errors import check_choice
from probgm.ggm.networks import partial_correlations
from probgm.ggm.result import MixtureFit
from probgm.ggm.state import diagonal
from probgm.inference.intervals import draw_intervals, interval_table, tails


class _Edges(NamedTuple):
    """(groups, pairs) of each."""

    mean: np.ndarray
    sd: np.ndarray
    z_error: np.ndarray  # of Fisher's z


def intervals(fit: MixtureFit, what: str, prob: float) -> pd.DataFrame:
    tables = {"edges": _edges, "means": _means, "weights": _weights}
    check_choice("what", what, tables)
    return tables[what](fit, prob)


def differences(
    fit: MixtureFit, groups: list[int], source: np.ndarray, target: np.ndarray, prob: float
) -> pd.DataFrame:
    """One subgroup's partial correlations minus another's, for some pairs of variables."""
    index, signs = pd.RangeIndex(len(source), name="edge"), np.array([1, -1])
    if fit.draws is not None:
        draws = partial_correlations(fit.draws.pooled("precisions")[:, fit.order[groups]])
        return draw_intervals(index, signs @ draws[..., source, target], prob)
    edges = _fisher(fit, source, target)
    mean, sd = signs @ edges.mean[groups], np.hypot(*edges.sd[groups]) * (groups[0] != groups[1])
    return interval_table(index, mean, sd, mean + np.outer(ndtri(tails(prob)), sd))


def _weights(fit: MixtureFit, prob: float) -> pd.DataFrame:
    index = fit.weights.index
    if fit.draws is not None:
        return draw_intervals(index, fit.draws.pooled("weights")[:, fit.order], prob)
    shapes = fit.conjugate.moments.counts[fit.order] + 1
    total = shapes.sum()
    mean = shapes / total
    ends = betaincinv(shapes, total - shapes, tails(prob)[:, None] * np.ones(len(shapes)))
    sd = np.sqrt(mean * (1 - mean) / (total + 1))
    return interval_table(index, mean, sd, np.where(fit.n_groups > 1, ends, 1.0))


def _means(fit: MixtureFit, prob: float) -> pd.DataFrame:
    """Without draws, Student's interval for each."""
    scaling, names = fit.data.scaling, fit.variables.to_flat_index()
    index = pd.MultiIndex.from_product([fit.weights.index, names], names=["group", "variable"])
    if fit.draws is not None:
        draws = fit.draws.pooled("means")[:, fit.order]
        return draw_intervals(index, scaling.centre + scaling.spread * draws, prob)
    moments = fit.conjugate.moments.take(fit.order)
    freedom = np.maximum(np.outer(moments.counts, fit.conjugate.observed) - 1, 1)
    mean = scaling.centre + scaling.spread * moments.means
    sd = scaling.spread * np.sqrt(diagonal(moments.covariances) / freedom)
    return interval_table(index, mean, sd, mean + sd * stdtrit(freedom, tails(prob)[:, None, None]))


def _edges(fit: MixtureFit, prob: float) -> pd.DataFrame:
    k, names = fit.n_groups, fit.variables.to_flat_index()
    source, target = np.triu_indices(len(names), 1)
    index = pd.MultiIndex(
        [fit.weights.index, names, names],
        [np.arange(k).repeat(len(source)), np.tile(source, k), np.tile(target, k)],
        names=["group", "source", "target"],
    )
    if fit.draws is not None:
        draws = partial_correlations(fit.draws.pooled("precisions"))[..., source, target]
        return draw_intervals(index, draws[:, fit.order], prob)
    edges = _fisher(fit, source, target)
    ends = np.tanh(np.arctanh(edges.mean) + np.multiply.outer(ndtri(tails(prob)), edges.z_error))
    return interval_table(index, edges.mean, edges.sd, ends)


def _fisher(fit: MixtureFit, source: np.ndarray, target: np.ndarray) -> _Edges:
    """Fisher's z of a partial correlation has variance 1 / (n - p - 1), in the rows that have both values."""
    conjugate = fit.conjugate
    mean = partial_correlations(conjugate.centre.precisions[fit.order])[:, source, target]
    rows = np.outer(
        conjugate.moments.counts[fit.order], conjugate.observed[source] * conjugate.observed[target]
    )
    error = np.maximum(rows - len(conjugate.observed) - 1, 1) ** -0.5
    return _Edges(mean, (1 - mean**2) * error, error)
