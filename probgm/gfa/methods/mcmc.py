"""NUTS and Gibbs, from the closed-form fit."""

import numpy as np
from numpyro import handlers
from numpyro.infer.reparam import LocScaleReparam

from probgm.gfa.methods.gibbs import run_gibbs
from probgm.gfa.methods.start import Outcome, Start
from probgm.gfa.posterior.draws import aligned, identified, summarise
from probgm.inference.diagnostics import MOST_R_HAT, mixing
from probgm.inference.draws import Draws, check_memory
from probgm.inference.methods import NUTS, Gibbs
from probgm.inference.nuts import run_nuts
from probgm.inference.progress import progress_bar
from probgm.priors.base import ScaleMixture

_CLEAR = 3.0  # standard errors from zero, beyond which the data and not the prior set a loading's scale


def by_gibbs(start: Start, method: Gibbs) -> Outcome:
    check_memory(method.chains * method.draws, 2 * start.mean_field.estimate.size)
    steps = method.chains * (method.warmup + method.draws * method.thin)
    with progress_bar("Gibbs", start.progress, steps) as bar:
        draws = run_gibbs(start.mean_field, method, np.random.default_rng(start.seed), bar.update)
    draws = aligned(draws, start.mean_field)
    return _outcome(start, draws, -draws.stats["misfit"] / 2)


def by_nuts(start: Start, method: NUTS) -> Outcome:
    check_memory(method.chains * method.draws, 2 * start.mean_field.estimate.size)
    draws = aligned(_nuts(start, method), start.mean_field)
    return _outcome(start, draws, draws.stats["lp"])


def _outcome(start: Start, draws: Draws, trace: np.ndarray) -> Outcome:
    converged = mixing(identified(draws, start.mean_field.estimate))[0] < MOST_R_HAT
    return Outcome(summarise(draws, start.study.codings), trace.ravel(), converged, draws)


def _nuts(start: Start, method: NUTS) -> Draws:
    """A loading that the prior governs is sampled in units of its prior scale, which removes the funnel."""
    summed_out, estimate = start.model.is_gaussian, start.mean_field.estimate
    model, centred, rng = start.program(summed_out), {}, np.random.default_rng(start.seed)
    if isinstance(start.model.prior, ScaleMixture) and estimate.n_factors:
        for view, active in zip(estimate.views, estimate.active, strict=True):
            clear = np.abs(estimate.loadings(view)) > _CLEAR * np.sqrt(estimate.loading_variances(view))
            centred[f"{view}.w"] = 1.0 * (
                clear if start.mean_field.entrywise else np.broadcast_to(active, clear.shape)
            )
        model = handlers.reparam(model, {site: LocScaleReparam(weights) for site, weights in centred.items()})
    starts, sites = [], start.sites(summed_out)
    for _ in range(method.chains):
        values = dict(sites)
        for view in estimate.views:
            site, jitter = f"{view}.w", rng.standard_normal(estimate.loadings(view).shape)
            values[site] = values[site] + jitter * np.sqrt(estimate.loading_variances(view))
            if site in centred:
                # The new site is declared inside the view's scope, and so gets its name a second time.
                values[f"{view}.{site}_decentered"] = np.where(centred[site], values.pop(site), jitter)
        starts.append(values)
    return run_nuts(model, method, start.seed, starts, start.progress, list(start.sites()))
