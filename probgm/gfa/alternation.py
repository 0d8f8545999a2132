"""The closed-form fit under contaminated noise: the solver and the update of what is wild, in turn."""

from collections.abc import Callable
from dataclasses import replace

from probgm.data.shards import Shards
from probgm.gfa.data.reweigh import contamination, gaussian_views, reweighed
from probgm.gfa.data.study import Study
from probgm.gfa.posterior import outliers
from probgm.gfa.result import FactorFit

_ROUNDS = 8
_UNMASKING = 0.05  # nats a cell, or a tenth of the noise; a larger change may uncover factors
_FEWER = 0.9  # of the factors; a smaller fall is within what other starts give
_SETTLED = 3e-3  # nats a cell; a smaller change is not worth another fit

# From a study, a fit to start at, and whether to look for more factors and to restart.
Solver = Callable[[Study, FactorFit | None, bool, bool], FactorFit]


def alternate(study: Study, solve: Solver, standardise: bool, restarts: bool, shards: Shards) -> FactorFit:
    """The last step is the solver's. Where nothing is wild, its first fit is the result."""
    if study.wild:
        study = reweighed(study, study.wild, standardise, shards)
    fit = first = solve(study, None, True, True)
    if fit.interrupted or not gaussian_views(study):
        return fit
    try:
        if not outliers.looks_wild(fit.study, fit.estimate, shards):
            return fit
        fit = replace(fit, study=outliers.with_exempt_features(fit.study, shards))
        cells, negligible, fewer = contamination(study).n_cells, 0.0, False
        for count in range(_ROUNDS):
            # Factors that wild rows had to themselves can hide more of their kind.
            proposing, bounded = fewer or not count, fit.n_factors == fit.max_factors
            wild, change = outliers.update(fit.study, fit.estimate, proposing, bounded, shards)
            if change <= negligible:
                break
            last, study = fit, reweighed(fit.study, wild, standardise, shards)
            fit = solve(study, last, fewer or change > _UNMASKING * cells, False)
            if fit.interrupted:
                return fit
            negligible, fewer = max(1.0, _SETTLED * cells), fit.n_factors < _FEWER * last.n_factors
        if not shards.sum(sum(len(own.rows) + len(own.weighted) for own in fit.study.wild.values())):
            if not first.study.wild:
                return first
            fit = replace(fit, study=replace(fit.study, wild={}))
        return solve(fit.study, fit, True, True) if restarts and negligible else fit
    except KeyboardInterrupt:
        return replace(fit, run=replace(fit.run, converged=False, interrupted=True))
