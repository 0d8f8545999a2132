"""Intervals for a mixture's parameters: from a method's own draws, or else in closed form.

No prior makes every interval cover. Jeffreys's gives an edge n - 3 degrees of freedom where it has
n - p - 1, and a mean n - p where it has n - 1, so draws are rescaled by those ratios.
"""

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri, stdtrit

from probgm.errors import check_choice
from probgm.ggm.em.state import diagonal, outer
from probgm.ggm.posterior.networks import partial_correlations
from probgm.ggm.posterior.winners_curse import corrected, threshold
from probgm.ggm.result import MixtureFit
from probgm.inference.draws import Draws
from probgm.inference.intervals import draw_intervals, interval_table, tails


def intervals(fit: MixtureFit, what: str, prob: float) -> pd.DataFrame:
    tables = {"edges": _edges, "means": _means, "weights": _weights}
    check_choice("what", what, tables)
    return tables[what](fit, prob)


def differences(
    fit: MixtureFit, groups: list[int], source: np.ndarray, target: np.ndarray, prob: float
) -> pd.DataFrame:
    """One subgroup's partial correlations minus another's, for pairs that either of them selected."""
    if fit.draws is None:
        edges, z_errors = (x[groups] for x in _fisher(fit))
    else:
        draws = _edge_draws(fit, fit.draws)[:, groups]
        edges, z_errors = draws.mean(axis=0), np.arctanh(draws).std(axis=0)
    scores, selected = np.arctanh(edges) / z_errors, _pairs(fit.mixture.precisions[groups]) != 0
    thresholds = np.array([threshold(*each) for each in zip(scores, selected.sum(axis=1), strict=True)])

    places = np.zeros(fit.mixture.precisions.shape[1:], int)
    places[np.triu_indices_from(places, 1)] = np.arange(edges.shape[1])
    edges, z_errors, scores = (x[:, places[source, target]] for x in (edges, z_errors, scores))
    mean, sd = corrected(edges, (1 - edges**2) * z_errors, scores, thresholds)
    if groups[0] == groups[1]:
        mean = sd = np.zeros(len(source))
    index = pd.RangeIndex(len(source), name="edge")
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
        if fit.method.name == "nuts":  # a normal guide sees the mean precision, which has n - 1 already
            sizes = fit.conjugate.sizes[fit.order, None]
            draws = _stretched(draws, (sizes - len(names)) / (sizes - 1))
        return draw_intervals(index, scaling.centre + scaling.spread * draws, prob)
    moments = fit.conjugate.moments.take(fit.order)
    present = fit.conjugate.present[fit.order]
    freedom = np.maximum(present - 1, 1)
    mean = scaling.centre + scaling.spread * moments.means
    sd = np.where(present < 1, np.inf, scaling.spread * np.sqrt(diagonal(moments.covariances) / freedom))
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
        return draw_intervals(index, _edge_draws(fit, fit.draws), prob)
    edges, z_errors = _fisher(fit)
    ends = np.tanh(np.arctanh(edges) + np.multiply.outer(ndtri(tails(prob)), z_errors))
    return interval_table(index, edges, (1 - edges**2) * z_errors, ends)


def _fisher(fit: MixtureFit) -> tuple[np.ndarray, np.ndarray]:
    """(groups, pairs): the partial correlations, and the standard errors of their Fisher's z."""
    edges = _pairs(partial_correlations(fit.conjugate.centre.precisions[fit.order]))
    return edges, np.maximum(_informative_rows(fit) - len(fit.variables) - 1, 1) ** -0.5


def _edge_draws(fit: MixtureFit, draws: Draws) -> np.ndarray:
    """(draws, groups, pairs)."""
    z = np.arctanh(_pairs(partial_correlations(draws.pooled("precisions")))[:, fit.order])
    rows = _informative_rows(fit)
    posterior, fisher = rows + fit.conjugate.borrowed[fit.order, None] - 3, rows - len(fit.variables) - 1
    return np.tanh(_stretched(z, np.maximum(posterior, 1) / np.maximum(fisher, 1)))


def _informative_rows(fit: MixtureFit) -> np.ndarray:
    """(groups, pairs): how many complete rows would say as much about an edge as the data do.

    It needs both its variables, and to first order a neighbour m of either, if missing, takes a share
    rho_im^2 of the rest.
    """
    conjugate = fit.conjugate
    squares = partial_correlations(conjugate.centre.precisions) ** 2 - np.eye(len(fit.variables))
    losses = 1 + np.vecdot(squares, 1 / diagonal(conjugate.together)[:, None] - 1)
    return (conjugate.moments.counts[:, None] * _pairs(conjugate.together / outer(losses)))[fit.order]


def _pairs(matrices: np.ndarray) -> np.ndarray:
    source, target = np.triu_indices(matrices.shape[-1], 1)
    return matrices[..., source, target]


def _stretched(draws: np.ndarray, variance_ratio: np.ndarray) -> np.ndarray:
    centre = draws.mean(axis=0)
    return centre + np.sqrt(variance_ratio) * (draws - centre)
