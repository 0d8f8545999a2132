"""NUTS, from the closed-form fit."""

import numpy as np
from numpyro import handlers
from numpyro.infer.reparam import LocScaleReparam

from probgm.gfa.methods.start import Outcome, Start
from probgm.gfa.posterior.draws import aligned
from probgm.inference.draws import Draws, check_memory
from probgm.inference.methods import NUTS
from probgm.inference.nuts import run_nuts

_CLEAR = 3.0  # standard errors from zero, beyond which the data and not the prior set a loading's scale


def by_nuts(start: Start, method: NUTS) -> Outcome:
    check_memory(method.chains * method.draws, 2 * start.size)
    draws = aligned(_nuts(start, method), start.mean_field)
    return start.sampled(draws, draws.stats["lp"])


def _nuts(start: Start, method: NUTS) -> Draws:
    """A loading that the prior governs is sampled in units of its prior scale, which removes the funnel."""
    summed_out, estimate = start.model.is_gaussian, start.mean_field.estimate
    model, centred, rng = start.program(summed_out), {}, np.random.default_rng(start.seed)
    if start.model.prior.scale_mixture and estimate.n_factors:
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
            step = jitter * np.sqrt(estimate.loading_variances(view))
            values[site] = values[site] + step * (not start.mean_field.bounded)
            if site in centred:
                # The new site is declared inside the view's scope, and so gets its name a second time.
                values[f"{view}.{site}_decentered"] = np.where(centred[site], values.pop(site), jitter)
        starts.append(values)
    return run_nuts(model, method, start.seed, starts, start.progress, start.kept)
