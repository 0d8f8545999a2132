"""MAP, from the closed-form fit."""

from dataclasses import replace

import numpy as np

from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.solve import MeanField
from probgm.gfa.declaration import view_infos
from probgm.gfa.methods.guide import Guide
from probgm.gfa.methods.variables import curvatures
from probgm.gfa.posterior.draws import as_estimate
from probgm.gfa.posterior.predict import factor_moments
from probgm.gfa.result import FactorFit
from probgm.inference.methods import MAP
from probgm.inference.svi import run_svi
from probgm.priors.base import ScaleMixture


def by_map(fit: FactorFit, start: MeanField, method: MAP, seed: int, progress: bool) -> FactorFit:
    """The mode, with the closed-form fit's curvature about it."""
    guide = Guide(fit.model, fit.study, start, "point")
    found = run_svi(fit.numpyro_model(guide.summed_out), guide, method, seed, progress)
    mode = as_estimate(found.mode(fit.site_values()), fit.study.codings)
    near = start.estimate if isinstance(fit.model.prior, ScaleMixture) else _curved_by_prior(fit, start, mode)
    # The prior's pull leaves the mode's loadings sqrt(N / (N + D)) of their size, and the factors too large.
    mean, sd = factor_moments([mode], fit.study.samples)
    sizes = np.sqrt((mean**2 + sd**2).mean(axis=0))
    terms, views = np.ones(mode.n_terms), {}
    for name, view in mode.views.items():
        mean = view.mean * np.append(terms, sizes)
        views[name] = replace(near.views[name], mean=mean, noise=view.noise, residual=view.residual)
    estimate = Estimate(views, mode.activity * sizes).stretched(start.stretch, fit.model.is_gaussian)
    return replace(fit, estimate=estimate, run=replace(fit.run, trace=found.trace, converged=found.converged))


def _curved_by_prior(fit: FactorFit, start: MeanField, mode: Estimate) -> Estimate:
    """The start's variances with the prior's curvature at the mode, in place of ARD's precisions."""
    medians = {name: site.median for name, site in start.prior_sites.items()}
    loadings, views = [mode.loadings(name).copy() for name in mode.views], {}
    bends = curvatures(fit.model.prior, view_infos(fit.study, fit.n_factors), medians, loadings)
    for name, block, bend in zip(mode.views, start.problem.blocks, bends, strict=True):
        view, counts = start.estimate.views[name], block.counts / (block.size if block.pooled else 1)
        information = counts * (0.25 if block.noise is None else view.noise)  # the factors have unit variance
        variances = 1 / (information[:, None] + np.maximum(bend, 0))
        views[name] = replace(view, variance=np.hstack([view.variance[:, : mode.n_terms], variances]))
    return replace(start.estimate, views=views)
