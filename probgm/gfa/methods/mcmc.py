"""NUTS and Gibbs, from the closed-form fit."""

from dataclasses import replace

import numpy as np
from numpyro import handlers
from numpyro.infer.reparam import LocScaleReparam

from probgm.gfa.cavi.solve import MeanField
from probgm.gfa.methods.gibbs import run_gibbs
from probgm.gfa.posterior.draws import aligned, identified, summarise
from probgm.gfa.result import FactorFit
from probgm.inference.diagnostics import MOST_R_HAT, mixing
from probgm.inference.draws import Draws, check_memory
from probgm.inference.methods import NUTS, Gibbs
from probgm.inference.nuts import run_nuts
from probgm.inference.progress import progress_bar
from probgm.priors.base import ScaleMixture

_CLEAR = 3.0  # standard errors from zero, beyond which the data and not the prior set a loading's scale


def by_sampler(
    fit: FactorFit, start: MeanField, method: NUTS | Gibbs, seed: int, progress: bool
) -> FactorFit:
    check_memory(method.chains * method.draws, 2 * fit.estimate.size)
    if isinstance(method, Gibbs):
        steps = method.chains * (method.warmup + method.draws * method.thin)
        with progress_bar("Gibbs", progress, steps) as bar:
            draws = run_gibbs(start, method, np.random.default_rng(seed), bar.update)
    else:
        draws = _nuts(fit, start, method, seed, progress)
    draws = aligned(draws, start)
    trace = draws.stats["lp"] if "lp" in draws.stats else -draws.stats["misfit"] / 2
    converged = mixing(identified(draws, fit.estimate))[0] < MOST_R_HAT
    run = replace(fit.run, trace=trace.ravel(), converged=converged)
    return replace(fit, estimate=summarise(draws, fit.study.codings), run=run, draws=draws)


def _nuts(fit: FactorFit, start: MeanField, method: NUTS, seed: int, progress: bool) -> Draws:
    """A loading that the prior governs is sampled in units of its prior scale, which removes the funnel."""
    summed_out, estimate, rng = fit.model.is_gaussian, start.estimate, np.random.default_rng(seed)
    model, centred = fit.numpyro_model(summed_out), {}
    if isinstance(fit.model.prior, ScaleMixture) and fit.n_factors:
        for view, active in zip(estimate.views, estimate.active, strict=True):
            clear = np.abs(estimate.loadings(view)) > _CLEAR * np.sqrt(estimate.loading_variances(view))
            centred[f"{view}.w"] = 1.0 * (clear if start.entrywise else np.broadcast_to(active, clear.shape))
        model = handlers.reparam(model, {site: LocScaleReparam(weights) for site, weights in centred.items()})
    starts = []
    for _ in range(method.chains):
        values = fit.site_values(summed_out)
        for view in estimate.views:
            site, jitter = f"{view}.w", rng.standard_normal(estimate.loadings(view).shape)
            values[site] = values[site] + jitter * np.sqrt(estimate.loading_variances(view))
            if site in centred:
                # The new site is declared inside the view's scope, and so gets its name a second time.
                values[f"{view}.{site}_decentered"] = np.where(centred[site], values.pop(site), jitter)
        starts.append(values)
    return run_nuts(model, method, seed, starts, progress, list(fit.site_values()))
