"""The gradient methods, which go on from the closed-form fit at its subgroups and edges."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy.optimize import linear_sum_assignment

from probgm.core.fit import Run
from probgm.ggm.declaration import declare_unpenalised
from probgm.ggm.em.state import Mixture, Moments, outer, pack, symmetric
from probgm.ggm.methods.coordinates import Coordinates
from probgm.ggm.methods.guide import guide, point_guide
from probgm.ggm.result import MixtureFit
from probgm.ggm.selection.criteria import refit_on_support
from probgm.ggm.selection.solve import fitted_rows
from probgm.inference.diagnostics import MOST_R_HAT, mixing
from probgm.inference.draws import Draws, check_memory
from probgm.inference.guides import fit_guide
from probgm.inference.methods import MAP, NUTS, SVI, Method
from probgm.inference.nuts import run_nuts
from probgm.inference.programs import Program
from probgm.inference.svi import run_svi

_TARGET = "of the selected subgroups without the penalty"


def refine(fit: MixtureFit, method: Method, seed: int, progress: bool) -> MixtureFit:
    if isinstance(method, MAP):
        mixture, run, draws = _by_map(fit, method, seed, progress)
    elif isinstance(method, SVI):
        mixture, run, draws = _by_svi(fit, method, seed, progress)
    else:
        assert isinstance(method, NUTS)
        mixture, run, draws = _by_nuts(fit, method, seed, progress)
    order = mixture.heaviest_first
    return replace(fit, mixture=mixture.take(order), order=order, run=run, draws=draws)


def aligned(draws: Mapping[str, np.ndarray], reference: Mixture, known: int) -> dict[str, np.ndarray]:
    """Each draw's components in the order of least KL divergence from `reference`. The first `known` stay."""
    values = {name: x.copy() for name, x in draws.items()}
    for index in np.ndindex(values["weights"].shape[:2]):
        means, precisions = values["means"][index][known:], values["precisions"][index][known:]
        scatter = reference.covariances[known:, None] + outer(reference.means[known:, None] - means)
        order = linear_sum_assignment((scatter * precisions).sum(axis=(2, 3)))[1]
        for x in values.values():
            x[index][known:] = x[index][known:][order]
    return values


def _by_map(fit: MixtureFit, method: MAP, seed: int, progress: bool) -> tuple[Mixture, Run, Draws | None]:
    point = partial(point_guide, fit.solution.state.mixture, len(fit.data.fitted))
    found = run_svi(fit.numpyro_model(), point, method, seed, progress)
    mode = found.mode(fit.parameters)
    mixture = Mixture.of(mode["weights"], pack(mode["means"], mode["precisions"]))
    return mixture, Run(method, found.trace, found.converged), None


def _by_svi(fit: MixtureFit, method: SVI, seed: int, progress: bool) -> tuple[Mixture, Run, Draws | None]:
    rows, centre = fitted_rows(fit.data), fit.conjugate.centre
    batch_size = method.batch_size if (method.batch_size or np.inf) < len(rows) else None
    model = partial(declare_unpenalised, rows, fit.conjugate, fit.solution.objective.prior, batch_size)
    start = {name: getattr(centre, name) for name in fit.parameters}
    if method.guide is None:
        found = run_svi(model, partial(guide, Coordinates(fit.conjugate)), method, seed, progress)
    else:
        found = fit_guide(method.guide, model, start, method, seed, progress)
    words = f"A variational posterior {_TARGET}, fitted by SVI."
    draws = found.posterior(start, words, seed, centre.values.size)[0]
    draws = replace(draws, values=aligned(draws.values, centre, rows.n_classes))
    return _sparse_summary(fit, draws), Run(method, found.trace, found.converged), draws


def _by_nuts(fit: MixtureFit, method: NUTS, seed: int, progress: bool) -> tuple[Mixture, Run, Draws | None]:
    coordinates, rng = Coordinates(fit.conjugate), np.random.default_rng(seed)
    check_memory(method.chains * method.draws, 3 * fit.mixture.values.size)
    starts = [{"point": rng.standard_normal(coordinates.size)} for _ in range(method.chains)]
    model = partial(_in_coordinates, fit.numpyro_model(penalised=False), coordinates)
    sampled = run_nuts(model, method, seed, starts, progress, ["point"])
    sites = [coordinates.place(point)[0] for point in sampled.pooled("point")]
    values = {
        name: np.reshape([each[name] for each in sites], (*sampled.shape, *first.shape))
        for name, first in sites[0].items()
    }
    values = aligned(values, fit.conjugate.centre, len(fit.data.classes))
    draws = Draws(values, f"{method.chains} chains of NUTS on the posterior {_TARGET}.", sampled.stats)
    mixed = mixing(values)[0] < MOST_R_HAT
    return _sparse_summary(fit, draws), Run(method, sampled.stats["lp"].ravel(), mixed), draws


def _in_coordinates(model: Program, coordinates: Coordinates) -> None:
    flat: Any = dist.Normal().expand([coordinates.size]).to_event(1).mask(False)
    sites, log_jacobian = coordinates.place(numpyro.sample("point", flat))
    with handlers.block():
        density = log_density(model, (), {}, sites)[0]
    numpyro.factor("density", density + log_jacobian)


def _sparse_summary(fit: MixtureFit, draws: Draws) -> Mixture:
    """Draws have no zeros, so this is the mixture with the search's zeros that is nearest to their mean."""
    weights, means, precisions = (draws.pooled(name).mean(axis=0) for name in fit.parameters)
    covariances = symmetric(np.linalg.inv(precisions))
    return refit_on_support(fit.conjugate.sparse, Moments(len(fit.data.fitted) * weights, means, covariances))
