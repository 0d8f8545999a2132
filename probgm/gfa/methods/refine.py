"""The priors and methods that go on from the closed-form fit under ARD, at its number of factors."""

from dataclasses import replace

import numpy as np

from probgm.gfa.cavi.solve import MeanField
from probgm.gfa.methods.map import by_map
from probgm.gfa.methods.mcmc import by_sampler
from probgm.gfa.methods.other_priors import under_prior
from probgm.gfa.methods.svi import by_svi
from probgm.gfa.posterior.alignment import best_sources
from probgm.gfa.posterior.draws import PriorVariable, turned
from probgm.gfa.result import FactorFit, Run
from probgm.inference.methods import MAP, SVI, ClosedForm
from probgm.priors.ard import ARD


def refine(fit: FactorFit, seed: int, progress: bool) -> FactorFit:
    start, method, tails = fit.mean_field, fit.run.method, fit.model.noise.tails()
    assert start is not None
    if type(fit.model.prior) is not ARD:
        start = under_prior(fit.model, fit.study, start, seed, progress)
        fit = replace(fit, estimate=start.reported, run=Run.of(method, start), mean_field=start)
        fit = replace(fit, prior_variables=_variables(start, np.arange(fit.n_factors)))
    if isinstance(method, SVI):
        fit = by_svi(fit, start, method, seed, progress)
    elif isinstance(method, MAP):
        fit = by_map(fit, start, method, seed, progress)
    elif not isinstance(method, ClosedForm):
        fit = by_sampler(fit, start, method, seed, progress)
    arrangement = fit.estimate.arrangement()
    return replace(
        fit,
        estimate=replace(fit.estimate.arranged(arrangement), tails=tails),
        draws=fit.draws and turned(fit.draws, arrangement, start),
        run=replace(fit.run, recurrence=fit.run.recurrence @ np.abs(arrangement)),
        prior_variables=_variables(start, best_sources(np.abs(arrangement))),
    )


def _variables(start: MeanField, order: np.ndarray) -> dict[str, PriorVariable]:
    return {name: PriorVariable(site, order) for name, site in start.prior_sites.items()}
