"""The methods that go on from the closed-form fit, at its number of factors."""

from dataclasses import replace
from functools import partial

import numpy as np

from probgm.gfa.align import best_sources
from probgm.gfa.estimate import Estimate
from probgm.gfa.fitting import MeanField
from probgm.gfa.gibbs import run_gibbs
from probgm.gfa.predict import factor_moments
from probgm.gfa.result import FactorFit, Run
from probgm.gfa.sampled import PriorVariable, aligned, as_estimate, as_sites, identified, summarise, turned
from probgm.gfa.uncertainty import CORRECTED, widened
from probgm.inference.diagnostics import MOST_R_HAT, mixing
from probgm.inference.draws import Draws, check_memory
from probgm.inference.methods import MAP, NUTS, SVI, ClosedForm, Gibbs
from probgm.inference.progress import progress_bar
from probgm.priors.ard import ARD
from probgm.priors.base import ScaleMixture

_CLEAR = 3.0  # standard errors from zero, beyond which the data and not the prior set a loading's scale


def refine(fit: FactorFit, seed: int, progress: bool) -> FactorFit:
    start, method, tails = fit.mean_field, fit.run.method, fit.model.noise.tails()
    assert start is not None
    if type(fit.model.prior) is not ARD:
        from probgm.gfa.any_prior import under_prior

        start = under_prior(fit.model, fit.study, start, seed, progress)
        fit = replace(fit, estimate=start.reported, run=Run.of(method, start), mean_field=start)
    if isinstance(method, SVI):
        fit = _by_svi(fit, start, method, seed, progress)
    elif isinstance(method, MAP):
        fit = _by_map(fit, start, method, seed, progress)
    elif not isinstance(method, ClosedForm):
        fit = _by_sampler(fit, start, method, seed, progress)
    arrangement = fit.estimate.arrangement()
    draws = fit.draws and turned(fit.draws, arrangement, start)
    run = replace(fit.run, recurrence=fit.run.recurrence @ np.abs(arrangement))
    estimate, order = (
        replace(fit.estimate.arranged(arrangement), tails=tails),
        best_sources(np.abs(arrangement)),
    )
    variables = {name: PriorVariable(site, order) for name, site in start.prior_sites.items()}
    return replace(fit, estimate=estimate, draws=draws, run=run, prior_variables=variables)


def _by_svi(fit: FactorFit, start: MeanField, method: SVI, seed: int, progress: bool) -> FactorFit:
    from probgm.gfa.declaration import declare
    from probgm.gfa.guide import Guide
    from probgm.inference.guides import fit_guide
    from probgm.inference.svi import run_svi

    batch_size = method.batch_size if (method.batch_size or np.inf) < start.problem.n_samples else None
    model = partial(declare, fit.model, fit.study, fit.n_factors, method.summed_out, batch_size)
    if method.guide is None:
        guide = Guide(
            fit.model, fit.study, start, "coupled" if method.summed_out else "mean_field", batch_size
        )
        found = run_svi(model, guide, method, seed, progress)
    else:
        found = fit_guide(
            method.guide, model, _sites_at(fit, start, method.summed_out), method, seed, progress
        )
    words = "A variational posterior, fitted by SVI"
    draws, elbo = found.posterior(_sites_at(fit, start), f"{words}.", seed, _size(fit.estimate))
    if not method.summed_out:
        loadings = {f"{view}.w": draws.values[f"{view}.w"] * start.stretch for view in fit.view_names}
        draws = replace(draws, values={**draws.values, **loadings})
    draws = aligned(draws, start)
    if method.guide is None and not method.summed_out:
        narrow, rng = summarise(draws, fit.study.codings), np.random.default_rng(seed)
        values = widened(draws.values, narrow, fit.study, rng)
        draws = replace(draws, values=values, approximation=f"{words}, and {CORRECTED}")
    run = replace(
        fit.run, elbo=elbo + start.unused, trace=found.trace + start.unused, converged=found.converged
    )
    return replace(fit, estimate=summarise(draws, fit.study.codings), run=run, draws=draws)


def _by_map(fit: FactorFit, start: MeanField, method: MAP, seed: int, progress: bool) -> FactorFit:
    """The mode, with the closed-form fit's curvature about it."""
    from probgm.gfa.guide import Guide
    from probgm.inference.svi import run_svi

    guide = Guide(fit.model, fit.study, start, "point")
    found = run_svi(fit.numpyro_model(guide.summed_out), guide, method, seed, progress)
    mode = as_estimate(found.mode(_sites_at(fit, start)), fit.study.codings)
    near = start.estimate if isinstance(fit.model.prior, ScaleMixture) else _curved_by_prior(fit, start, mode)
    # The prior's pull leaves the mode's loadings sqrt(N / (N + D)) of their size, and the factors too large.
    mean, sd = factor_moments([mode], fit.study.samples)
    sizes = np.sqrt((mean**2 + sd**2).mean(axis=0))
    terms, views = np.ones(mode.n_terms), {}
    for name, view in mode.views.items():
        mean = view.mean * np.append(terms, sizes)
        views[name] = replace(near.views[name], mean=mean, noise=view.noise, residual=view.residual)
    estimate = Estimate(views, mode.activity * sizes).stretched(
        start.stretch, noise_too=fit.model.is_gaussian
    )
    return replace(fit, estimate=estimate, run=replace(fit.run, trace=found.trace, converged=found.converged))


def _curved_by_prior(fit: FactorFit, start: MeanField, mode: Estimate) -> Estimate:
    """The start's variances with the prior's curvature at the mode, in place of ARD's precisions."""
    from probgm.gfa.declaration import view_infos
    from probgm.gfa.scales import curvatures

    medians = {name: site.median for name, site in start.prior_sites.items()}
    loadings, views = [mode.loadings(name).copy() for name in mode.views], {}
    bends = curvatures(fit.model.prior, view_infos(fit.study, fit.n_factors), medians, loadings)
    for (name, view), block, bend in zip(
        start.estimate.views.items(), start.problem.blocks, bends, strict=True
    ):
        counts = block.counts / (block.size if block.pooled else 1)
        information = counts * (0.25 if block.noise is None else view.noise)  # the factors have unit variance
        variances = 1 / (information[:, None] + np.maximum(bend, 0))
        views[name] = replace(view, variance=np.hstack([view.variance[:, : mode.n_terms], variances]))
    return replace(start.estimate, views=views)


def _by_sampler(
    fit: FactorFit, start: MeanField, method: NUTS | Gibbs, seed: int, progress: bool
) -> FactorFit:
    check_memory(method.chains * method.draws, 2 * _size(fit.estimate))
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
    from numpyro import handlers
    from numpyro.infer.reparam import LocScaleReparam

    from probgm.inference.nuts import run_nuts

    summed_out, estimate, rng = fit.model.is_gaussian, start.estimate, np.random.default_rng(seed)
    model, centred = fit.numpyro_model(summed_out), {}
    if isinstance(fit.model.prior, ScaleMixture) and fit.n_factors:
        for view, active in zip(estimate.views, estimate.active, strict=True):
            clear = np.abs(estimate.loadings(view)) > _CLEAR * np.sqrt(estimate.loading_variances(view))
            centred[f"{view}.w"] = 1.0 * (clear if start.entrywise else np.broadcast_to(active, clear.shape))
        model = handlers.reparam(model, {site: LocScaleReparam(weights) for site, weights in centred.items()})
    starts = []
    for _ in range(method.chains):
        values = _sites_at(fit, start, summed_out)
        for view in estimate.views:
            site, jitter = f"{view}.w", rng.standard_normal(estimate.loadings(view).shape)
            values[site] = values[site] + jitter * np.sqrt(estimate.loading_variances(view))
            if site in centred:
                # The new site is declared inside the view's scope, and so gets its name a second time.
                values[f"{view}.{site}_decentered"] = np.where(centred[site], values.pop(site), jitter)
        starts.append(values)
    return run_nuts(model, method, seed, starts, progress, list(_sites_at(fit, start)))


def _sites_at(fit: FactorFit, start: MeanField, summed_out: bool = True) -> dict[str, np.ndarray]:
    """The closed-form fit as values for the sites. Unless `summed_out`, those of the samples too."""
    values = as_sites(fit.estimate, fit.model) if summed_out else fit.parameters
    return {name: site.median for name, site in start.prior_sites.items()} | values


def _size(estimate: Estimate) -> int:
    return sum(view.mean.size + len(view.noise) for view in estimate.views.values())
