"""Posterior draws for the user: new data sets, and the export to ArviZ."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import Mixture, outer, pack
from probgm.ggm.posterior.networks import partial_correlations
from probgm.ggm.result import MixtureFit
from probgm.inference.draws import Draws, check_memory
from probgm.inference.export import Export

_CONJUGATE = (
    "Dirichlet and normal-Wishart posterior of the selected subgroups without the penalty, given their "
    "responsibilities. It leaves out the uncertainty of memberships and of the selection."
)


def simulate(fit: MixtureFit, draw: Mapping[str, np.ndarray], rng: np.random.Generator) -> pd.DataFrame:
    mixture, scaling = _as_mixture(draw), fit.data.scaling
    values = scaling.centre + scaling.spread * _replicate(mixture, len(fit.data.samples), rng)
    for column, (levels, scores) in zip(values.T, scaling.normal_scores or (), strict=False):
        column[:] = np.interp(column, scores, levels)
    return pd.DataFrame(values, fit.data.samples, scaling.variables)


def export(fit: MixtureFit, draws: Draws, rng: np.random.Generator) -> Export:
    """The draws in the data's units, with the pointwise log likelihood of the samples that were fitted."""
    data, scaling, names = fit.data, fit.data.scaling, fit.variables.to_numpy()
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
    if not fit.has_data:
        return Export(posterior, coords, dims)
    fitted = np.sort(data.fitted)
    rows = Rows(data.values, data.labels).take(fitted)
    log_jacobian = scaling.log_jacobian(rows.values)

    def pointwise(draw: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {"x": rows.log_density(_as_mixture(draw)) + log_jacobian}

    def replicated(draw: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {"x": scaling.centre + scaling.spread * _replicate(_as_mixture(draw), len(rows), rng)}

    coords["observation"] = data.samples[fitted].to_numpy()
    observed = {"x": scaling.centre + scaling.spread * rows.values}
    return Export(posterior, coords, dims, observed, lambda d: d.map(pointwise), lambda d: d.map(replicated))


def parameter_draws(fit: MixtureFit, count: int, rng: np.random.Generator) -> Draws:
    """One chain, on the solver's scale and in its order."""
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
