"""SVI, from the closed-form fit."""

from dataclasses import replace
from functools import partial

import numpy as np

from probgm.gfa.cavi.solve import MeanField
from probgm.gfa.declaration import declare
from probgm.gfa.methods.guide import Guide
from probgm.gfa.posterior.draws import aligned, summarise
from probgm.gfa.posterior.uncertainty import CORRECTED, widened
from probgm.gfa.result import FactorFit
from probgm.inference.guides import fit_guide
from probgm.inference.methods import SVI
from probgm.inference.svi import run_svi


def by_svi(fit: FactorFit, start: MeanField, method: SVI, seed: int, progress: bool) -> FactorFit:
    summed_out, words = method.summed_out, "A variational posterior, fitted by SVI"
    batch_size = method.batch_size if (method.batch_size or np.inf) < start.problem.n_samples else None
    model = partial(declare, fit.model, fit.study, fit.n_factors, summed_out, batch_size)
    if method.guide is None:
        guide = Guide(fit.model, fit.study, start, "coupled" if summed_out else "mean_field", batch_size)
        found = run_svi(model, guide, method, seed, progress)
    else:
        found = fit_guide(method.guide, model, fit.site_values(summed_out), method, seed, progress)
    draws, elbo = found.posterior(fit.site_values(), f"{words}.", seed, fit.estimate.size)
    if not summed_out:
        loadings = {f"{view}.w": draws.values[f"{view}.w"] * start.stretch for view in fit.view_names}
        draws = replace(draws, values={**draws.values, **loadings})
    draws = aligned(draws, start)
    if method.guide is None and not summed_out:
        narrow, rng = summarise(draws, fit.study.codings), np.random.default_rng(seed)
        values = widened(draws.values, narrow, fit.study, rng)
        draws = replace(draws, values=values, approximation=f"{words}, and {CORRECTED}")
    elbo, trace = elbo + start.unused, found.trace + start.unused
    run = replace(fit.run, elbo=elbo, trace=trace, converged=found.converged)
    return replace(fit, estimate=summarise(draws, fit.study.codings), run=run, draws=draws)
