"""MAP, from the closed-form fit."""

from dataclasses import replace

import numpy as np

from probgm.errors import InputError, Remedy
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.solve import MeanField
from probgm.gfa.data.study import Study
from probgm.gfa.data.view_info import view_infos
from probgm.gfa.methods.guide import Guide
from probgm.gfa.methods.other_priors import curvatures
from probgm.gfa.methods.start import Outcome, Start
from probgm.gfa.posterior.draws import summarise
from probgm.gfa.posterior.predict import factor_moments
from probgm.gfa.settings import Settings
from probgm.inference.methods import MAP
from probgm.inference.svi import run_svi

_DRAWS = 200


def by_map(start: Start, method: MAP) -> Outcome:
    """The mode, with the closed-form fit's curvature about it."""
    model, study, mean_field = start.model, start.study, start.mean_field
    if mean_field.bounded:
        problem = "The mode of bounded loadings lies on their limits, where no normal describes them."
        raise InputError(problem, Remedy("Use {method}, or 'svi'.", method="nuts"))
    guide = Guide(model, study, mean_field, "point", given_correlation=True)
    found = run_svi(start.program(guide.summed_out), guide, method, start.seed, start.progress)
    # A factor prior's factors and variables, and a likelihood's variables, stay variational.
    own = [f"{name}.{site}" for name, coding in study.codings.items() for site in coding.family.variables]
    own += [site for site in mean_field.sites if site.startswith("factors.") and "z" in start.kept]
    drawn = found.guide_draws(_DRAWS if own or "z" in start.kept else 1, start.seed, start.kept)
    mode, sites = (
        replace(summarise(drawn, study.codings), correlation=mean_field.estimate.correlation),
        {name: mean_field.sites[name].matching(drawn.pooled(name)) for name in own},
    )
    near = (
        mean_field.estimate if model.prior.scale_mixture else _curved_by_prior(model, study, mean_field, mode)
    )
    # The prior's pull leaves the mode's loadings sqrt(N / (N + D)) of their size, and the factors too large.
    mean, sd = mode.factors or factor_moments([mode], study.samples)
    sizes = np.sqrt((mean**2 + sd**2).mean(axis=0))
    factors = mode.factors and (mean / sizes, sd / sizes)
    terms, views = np.ones(mode.n_terms), {}
    for name, view in mode.views.items():
        mean = view.mean * np.append(terms, sizes)
        views[name] = replace(
            near.views[name], mean=mean, noise=view.noise, residual=view.residual, variables=view.variables
        )
    estimate = replace(mode, views=views, activity=mode.activity * sizes, factors=factors).stretched(
        mean_field.stretch, model.is_gaussian
    )
    return Outcome(estimate, found.trace, found.converged, sites=sites)


def _curved_by_prior(model: Settings, study: Study, start: MeanField, mode: Estimate) -> Estimate:
    """The start's variances with the prior's curvature at the mode, in place of ARD's precisions."""
    medians = {name: site.median for name, site in start.sites.items()}
    loadings, views = [mode.loadings(name).copy() for name in mode.views], {}
    bends = curvatures(model.prior, view_infos(study, mode.n_factors), medians, loadings)
    for name, block, bend in zip(mode.views, start.problem.blocks, bends, strict=True):
        view, counts = start.estimate.views[name], block.counts / (block.size if block.pooled else 1)
        information = counts / view.residual  # the factors have unit variance
        variances = 1 / (information[:, None] + np.maximum(bend, 0))
        views[name] = replace(view, variance=np.hstack([view.variance[:, : mode.n_terms], variances]))
    return replace(start.estimate, views=views)
