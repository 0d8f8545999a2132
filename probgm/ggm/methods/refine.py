"""The gradient methods, which go on from the closed-form fit at its subgroups and edges."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy.optimize import linear_sum_assignment

from probgm.core.fit import Run
from probgm.core.job import Job
from probgm.ggm.declaration import declare, declare_unpenalised
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import Mixture, Moments, outer, symmetric
from probgm.ggm.methods.coordinates import Coordinates
from probgm.ggm.methods.guide import guide, point_guide
from probgm.ggm.posterior.conjugate import Conjugate
from probgm.ggm.selection.criteria import refit_on_support
from probgm.ggm.selection.solve import Solution
from probgm.inference.diagnostics import has_mixed
from probgm.inference.draws import Draws, check_memory
from probgm.inference.guides import fit_guide
from probgm.inference.methods import MAP, NUTS, SVI
from probgm.inference.nuts import run_nuts
from probgm.inference.programs import OnOneVector
from probgm.inference.svi import run_svi

_TARGET = "of the selected subgroups without the penalty"


Refined = tuple[Mixture, Run, Draws | None]


def refine(rows: Rows, solution: Solution, conjugate: Conjugate, job: Job) -> Refined:
    """Run the job's method. The mixture and the draws are in the solver's order."""
    if isinstance(job.method, MAP):
        return _by_map(rows, solution, job.method, job)
    model = partial(declare_unpenalised, rows, conjugate, solution.objective.prior)
    if isinstance(job.method, SVI):
        run, draws = _by_svi(model, rows, conjugate, job.method, job)
    else:
        assert isinstance(job.method, NUTS)
        run, draws = _by_nuts(model, rows, conjugate, job.method, job)
    return _sparse_summary(draws, conjugate.sparse, len(rows)), run, draws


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


def _by_map(rows: Rows, solution: Solution, method: MAP, job: Job) -> Refined:
    start = solution.state.mixture
    model = partial(declare, rows, len(start), solution.objective, start)
    found = run_svi(model, partial(point_guide, start, len(rows)), method, job.seed, job.progress)
    return (
        replace(
            Mixture.from_sites(next(iter(found.guide_draws(1, 0, start.sites))), start.loadings),
            shifts=start.shifts,
        ).absorbed,
        Run(method, found.trace, found.converged),
        None,
    )


def _by_svi(model: Any, rows: Rows, conjugate: Conjugate, method: SVI, job: Job) -> tuple[Run, Draws]:
    centre = conjugate.centre
    model = partial(model, method.batch_size if (method.batch_size or np.inf) < len(rows) else None)
    if method.guide is None:
        found = run_svi(model, partial(guide, Coordinates(conjugate)), method, job.seed, job.progress)
    else:
        found = fit_guide(method.guide, model, centre.sites, method, job.seed, job.progress)
    words = f"A variational posterior {_TARGET}, fitted by SVI."
    draws = found.posterior(centre.sites, words, job.seed, centre.values.size)[0]
    draws = replace(draws, values=aligned(draws.values, centre, rows.n_classes))
    return Run(method, found.trace, found.converged), draws


def _by_nuts(model: Any, rows: Rows, conjugate: Conjugate, method: NUTS, job: Job) -> tuple[Run, Draws]:
    coordinates, rng = Coordinates(conjugate), np.random.default_rng(job.seed)
    check_memory(method.chains * method.draws, 3 * conjugate.sparse.values.size)
    starts = [{"_point": rng.standard_normal(coordinates.size)} for _ in range(method.chains)]

    def density(point: Any) -> tuple[Any, dict[str, Any]]:
        values, log_jacobian = coordinates.place(point)
        with handlers.block():
            return log_density(model, (), {}, values)[0] + log_jacobian, {}

    sampled = run_nuts(
        OnOneVector(coordinates.size, density), method, job.seed, starts, job.progress, ["_point"]
    )
    sites = [coordinates.place(point)[0] for point in sampled.pooled("_point")]
    values = {
        name: np.reshape([each[name] for each in sites], (*sampled.shape, *first.shape))
        for name, first in sites[0].items()
    }
    values = aligned(values, conjugate.centre, rows.n_classes)
    draws = Draws(values, f"{method.chains} chains of NUTS on the posterior {_TARGET}.", sampled.stats)
    return Run(method, sampled.stats["lp"].ravel(), has_mixed(values)), draws


def _sparse_summary(draws: Draws, sparse: Mixture, n: int) -> Mixture:
    """Draws have no zeros, so this is the mixture with the search's zeros that is nearest to their mean."""
    weights, means, precisions = (draws.pooled(name).mean(axis=0) for name in sparse.sites)
    covariances = symmetric(np.linalg.inv(precisions))
    if sparse.loadings is not None:
        covariances += sparse.loadings @ sparse.loadings.T
    return refit_on_support(sparse, Moments(n * weights, means, covariances))
