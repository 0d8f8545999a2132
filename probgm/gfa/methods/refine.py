"""The priors and methods that go on from the closed-form fit under ARD, at its number of factors."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probgm.core.job import Job
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.solve import MeanField, with_correlation
from probgm.gfa.data.study import Study
from probgm.gfa.methods.spike_and_slab import under_spike_and_slab
from probgm.gfa.methods.start import Outcome, Start
from probgm.gfa.posterior.draws import Variable, turned
from probgm.gfa.settings import Settings
from probgm.inference.draws import Draws
from probgm.inference.methods import MAP, NUTS, SVI, Gibbs, Method
from probgm.priors.noise import tails_of


class Refined(NamedTuple):
    """With the factors sorted and signed for reporting, except in `mean_field`."""

    estimate: Estimate
    draws: Draws | None
    variables: Mapping[str, Variable]
    mean_field: MeanField
    recurrence: np.ndarray
    elbo: float
    trace: np.ndarray
    converged: bool


def _run(start: Start, method: Method) -> Outcome:
    """Each is imported when it is used, as Gibbs needs no JAX."""
    match method:
        case Gibbs():
            from probgm.gfa.methods.gibbs import by_gibbs

            return by_gibbs(start, method)
        case NUTS():
            from probgm.gfa.methods.nuts import by_nuts

            return by_nuts(start, method)
        case SVI():
            from probgm.gfa.methods.svi import by_svi

            return by_svi(start, method)
        case MAP():
            from probgm.gfa.methods.map import by_map

            return by_map(start, method)
    return Outcome(start.mean_field.reported, start.mean_field.trace, start.mean_field.converged)


def refine(model: Settings, study: Study, mean_field: MeanField, job: Job) -> Refined:
    tails = tails_of(model.noise)
    if model.prior.spike_and_slab:
        mean_field = with_correlation(model, under_spike_and_slab(model, study, mean_field, job.progress))
    elif not model.prior.conjugate:
        from probgm.gfa.methods.other_priors import under_prior

        mean_field = with_correlation(model, under_prior(model, study, mean_field, job.seed, job.progress))
    if not model.factor_prior.is_normal:
        from probgm.gfa.methods.other_parts import under_factor_prior

        mean_field = under_factor_prior(model.factor_prior, study, mean_field, job.seed)
    found = _run(Start(model, study, mean_field, job.seed, job.progress), job.method)
    arrangement = found.estimate.arrangement()
    if mean_field.fixed_order:
        arrangement = np.diag(arrangement.sum(axis=1))
    if mean_field.fixed_signs:
        arrangement = np.abs(arrangement)
    return Refined(
        replace(found.estimate.arranged(arrangement), tails=tails),
        found.draws and turned(found.draws, arrangement, mean_field),
        {
            name: Variable(site, arrangement)
            for name, site in {**mean_field.sites, **(found.sites or {})}.items()
        },
        mean_field,
        mean_field.recurrence @ np.abs(arrangement),
        float(mean_field.trace[-1]) if found.elbo is None else found.elbo,
        found.trace,
        found.converged,
    )
