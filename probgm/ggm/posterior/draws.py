"""Posterior draws for the user: new data sets, and the export to ArviZ."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from probgm.ggm.components import Component
from probgm.ggm.data.dataset import MixtureData
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import Mixture, outer
from probgm.ggm.posterior.conjugate import Conjugate
from probgm.ggm.posterior.networks import partial_correlations
from probgm.inference.draws import Draws, check_memory
from probgm.inference.export import Export

_CONJUGATE = (
    "Dirichlet, Student and Wishart distributions for the selected subgroups without the penalty, widened "
    "for doubt about memberships. They take the number of subgroups as given."
)


def simulate(
    data: MixtureData,
    component: Component,
    loadings: np.ndarray | None,
    draw: Mapping[str, np.ndarray],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """As many samples as the training data have, from one draw and in their units."""
    from_normal = component.from_normal(len(data.scaling.kept))
    values = _replicate(Mixture.from_sites(draw, loadings), from_normal, len(data.samples), rng)
    values = data.margins.observed(values, data.terms, rng)
    return pd.DataFrame(data.scaling.invert(values), data.samples, data.scaling.variables)


def export(
    data: MixtureData,
    component: Component,
    loadings: np.ndarray | None,
    order: np.ndarray,
    draws: Draws,
    rng: np.random.Generator,
) -> Export:
    """The draws in the data's units, with the pointwise log likelihood of the samples that were fitted."""
    scaling, names = data.scaling, data.scaling.variables.to_numpy()
    posterior = {name: draws.values[name].take(order, axis=2) for name in ("weights", "means", "precisions")}
    posterior["means"] = data.locations(posterior["means"])
    posterior["precisions"] /= outer(scaling.spread)
    posterior["partial_correlations"] = partial_correlations(posterior["precisions"])
    # ArviZ 1.x cannot summarise a dimension called "variable".
    coords = {"group": np.arange(len(order)), "feature": names, "row": names, "column": names}
    matrix = ("group", "row", "column")
    dims = {
        "weights": ("group",),
        "means": ("group", "feature"),
        "precisions": matrix,
        "partial_correlations": matrix,
        "y": ("observation",),
        "x": ("observation", "feature"),
    }
    if not len(data.values):
        return Export(posterior, coords, dims)
    fitted = np.sort(data.fitted)
    rows = Rows.every(data, component).take(fitted)
    log_jacobian, from_normal = data.log_jacobian(rows.values), component.from_normal(len(names))

    def pointwise(draw: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {"y": rows.log_density(Mixture.from_sites(draw, loadings)) + log_jacobian}

    def replicated(draw: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        values = _replicate(Mixture.from_sites(draw, loadings), from_normal, len(rows), rng)
        return {"x": scaling.unscale(data.margins.observed(values, rows.design, rng))}

    coords["observation"] = data.samples[fitted].to_numpy()
    observed = {"x": scaling.unscale(rows.values)}
    return Export(
        posterior, coords, dims, observed, lambda d: d.map(pointwise), lambda d: d.map(replicated), "y"
    )


def parameter_draws(conjugate: Conjugate, count: int, rng: np.random.Generator) -> Draws:
    """One chain, on the solver's scale and in its order."""
    check_memory(count, 3 * conjugate.sparse.values.size)
    return Draws({name: x[None] for name, x in conjugate.draw(count, rng).items()}, _CONJUGATE)


def _replicate(
    mixture: Mixture, from_normal: Callable[[np.ndarray], np.ndarray], n: int, rng: np.random.Generator
) -> np.ndarray:
    groups = rng.choice(len(mixture), n, p=mixture.weights)
    values = from_normal(rng.standard_normal((n, mixture.means.shape[1])))
    roots = mixture.roots if mixture.loadings is None else np.linalg.cholesky(mixture.marginal_precisions)
    for group, (mean, root) in enumerate(zip(mixture.means, roots, strict=True)):
        members = np.flatnonzero(groups == group)
        values[members] = mean + values[members] @ lapack.dtrtri(root, lower=True)[0]
    return values
