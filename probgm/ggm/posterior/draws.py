"""Posterior draws for the user: new data sets, and the export to ArviZ."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import Mixture, outer, pack
from probgm.ggm.posterior.networks import partial_correlations
from probgm.ggm.result import MixtureFit
from probgm.inference.draws import MOST_VALUES, Draws, check_memory

_CONJUGATE = (
    "Dirichlet and normal-Wishart posterior of the selected subgroups without the penalty, given their "
    "responsibilities. It leaves out the uncertainty of memberships and of the selection."
)


def simulate(fit: MixtureFit, rng: np.random.Generator) -> pd.DataFrame:
    draws, scaling = fit.draws or _parameter_draws(fit, 1, rng), fit.data.scaling
    index = tuple(rng.integers(draws.shape))
    mixture = _as_mixture({name: x[index] for name, x in draws.values.items()})
    values = scaling.centre + scaling.spread * _replicate(mixture, len(fit.data.samples), rng)
    for column, (levels, scores) in zip(values.T, scaling.normal_scores or (), strict=False):
        column[:] = np.interp(column, scores, levels)
    return pd.DataFrame(values, fit.data.samples, scaling.variables)


def export(fit: MixtureFit, count: int, seed: int) -> Any:
    """The draws in the data's units, with the pointwise log likelihood of the samples that were fitted."""
    from probgm.inference.export import draws_to_arviz

    rng, data, scaling = np.random.default_rng(seed), fit.data, fit.data.scaling
    draws, names = _parameter_draws(fit, count, rng), fit.variables.to_numpy()
    weights, means, precisions = (draws.values[name].take(fit.order, axis=2) for name in fit.parameters)
    precisions /= outer(scaling.spread)
    posterior = {
        "weights": weights,
        "means": scaling.centre + scaling.spread * means,
        "precisions": precisions,
        "partial_correlations": partial_correlations(precisions),
    }
    # ArviZ 1.x cannot summarise a dimension called "variable".
    coords = {"group": np.arange(fit.n_groups), "feature": names, "row": names, "column": names}
    matrix = ("group", "row", "column")
    dims = {
        "weights": ("group",),
        "means": ("group", "feature"),
        "precisions": matrix,
        "partial_correlations": matrix,
        "x": ("observation", "feature"),
    }
    likelihood, observed, predictive = {}, {}, {}
    if fit.has_data:
        fitted, (chains, length) = np.sort(data.fitted), draws.shape
        rows = Rows(data.values, data.labels).take(fitted)
        check_memory(chains * length, len(rows))
        coords["observation"] = data.samples[fitted].to_numpy()
        pointwise = np.reshape([rows.log_density(_as_mixture(draw)) for draw in draws], (chains, length, -1))
        likelihood["x"] = pointwise + scaling.log_jacobian(rows.values)
        observed["x"] = scaling.centre + scaling.spread * rows.values
        # Replicates are as large as the data, so a large fit gets them for its first draws only.
        room = max(MOST_VALUES // (10 * chains * rows.values.size), 1)
        few = Draws({name: x[:, :room] for name, x in draws.values.items()}, "")
        predictive["x"] = np.empty((*few.shape, *rows.shape))
        for replicate, draw in zip(predictive["x"].reshape(-1, *rows.shape), few, strict=True):
            replicate[:] = scaling.centre + scaling.spread * _replicate(_as_mixture(draw), len(rows), rng)
    return draws_to_arviz(replace(draws, values=posterior), likelihood, predictive, observed, coords, dims)


def _parameter_draws(fit: MixtureFit, count: int, rng: np.random.Generator) -> Draws:
    """At most `count` draws in each chain, on the solver's scale and in its order."""
    if fit.draws is not None:
        return fit.draws.thinned(count)
    check_memory(count, 3 * fit.mixture.values.size)
    return Draws({name: x[None] for name, x in fit.conjugate.draw(count, rng).items()}, _CONJUGATE)


def _as_mixture(draw: Mapping[str, np.ndarray]) -> Mixture:
    return Mixture.of(draw["weights"], pack(draw["means"], draw["precisions"]))


def _replicate(mixture: Mixture, n: int, rng: np.random.Generator) -> np.ndarray:
    groups = rng.choice(len(mixture), n, p=mixture.weights)
    values = rng.standard_normal((n, mixture.means.shape[1]))
    for group, (mean, root) in enumerate(zip(mixture.means, mixture.roots, strict=True)):
        members = np.flatnonzero(groups == group)
        values[members] = mean + values[members] @ lapack.dtrtri(root, lower=True)[0]
    return values
