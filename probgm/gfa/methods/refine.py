"""The priors and methods that go on from the closed-form fit under ARD, at its number of factors."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from probgm.core.job import Job
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.solve import MeanField
from probgm.gfa.data.study import Study
from probgm.gfa.methods.map import by_map
from probgm.gfa.methods.mcmc import by_gibbs, by_nuts
from probgm.gfa.methods.other_priors import under_prior
from probgm.gfa.methods.start import Outcome, Start
from probgm.gfa.methods.svi import by_svi
from probgm.gfa.posterior.alignment import best_sources
from probgm.gfa.posterior.draws import Variable, turned
from probgm.gfa.settings import Settings
from probgm.inference.draws import Draws
from probgm.priors.ard import ARD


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


def _as_it_is(start: Start, _: Any) -> Outcome:
    return Outcome(start.mean_field.reported, start.mean_field.trace, start.mean_field.converged)


_METHODS: dict[str, Callable[[Start, Any], Outcome]] = {
    "closed_form": _as_it_is,
    "svi": by_svi,
    "map": by_map,
    "nuts": by_nuts,
    "gibbs": by_gibbs,
}


def refine(model: Settings, study: Study, mean_field: MeanField, job: Job) -> Refined:
    tails = model.noise.tails()
    if type(model.prior) is not ARD:
        mean_field = under_prior(model, study, mean_field, job.seed, job.progress)
    found = _METHODS[job.method.name](Start(model, study, mean_field, job.seed, job.progress), job.method)
    arrangement = found.estimate.arrangement()
    order = best_sources(np.abs(arrangement))
    return Refined(
        replace(found.estimate.arranged(arrangement), tails=tails),
        found.draws and turned(found.draws, arrangement, mean_field),
        {name: Variable(site, order) for name, site in mean_field.sites.items()},
        mean_field,
        mean_field.recurrence @ np.abs(arrangement),
        float(mean_field.trace[-1]) if found.elbo is None else found.elbo,
        found.trace,
        found.converged,
    )
