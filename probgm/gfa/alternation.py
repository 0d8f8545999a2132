"""The closed-form fit under contaminated noise: the solver and the update of what is wild, in turn."""

from collections.abc import Callable
from dataclasses import replace

from probgm.core.job import Job
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.solve import MeanField, Solver
from probgm.gfa.data.reweigh import contamination, gaussian_views, reweighed
from probgm.gfa.data.study import Study
from probgm.gfa.posterior import outliers
from probgm.gfa.settings import Settings

_ROUNDS = 8
_UNMASKING = 0.05  # nats a cell, or a tenth of the noise; a larger change may uncover factors
_FEWER = 0.9  # of the factors; a smaller fall is within what other starts give
_SETTLED = 3e-3  # nats a cell; a smaller change is not worth another fit


def closed_form(
    model: Settings,
    study: Study,
    job: Job,
    start: Callable[[Study], Estimate | None],
    new: Callable[[Study], Solver],
) -> tuple[Study, MeanField]:
    """The study with what is wild in it, and its fit. Only the last of the solver's drafts is finished."""
    if study.wild:
        study = reweighed(study, study.wild, model.scale, job.placement.shards)
    solvers = [new(study)]
    try:
        solvers[0].begin(start(study))
        if model.noise.contaminated and gaussian_views(study):
            _alternate(model, solvers, job, new)
        del solvers[:-1]
        study = solvers[0].study
        if not job.placement.shards.sum(
            sum(len(own.rows) + len(own.weighted) for own in study.wild.values())
        ):
            study = replace(study, wild={})
        return study, solvers[0].finish(job.restarts)
    except KeyboardInterrupt:
        for solver in reversed(solvers):
            if (reached := solver.so_far()) is not None:
                return solver.study, reached
        raise


def _alternate(model: Settings, solvers: list[Solver], job: Job, new: Callable[[Study], Solver]) -> None:
    """It keeps the last two solvers in `solvers`, for an interrupt to find."""
    study, estimate, shards = solvers[0].study, solvers[0].drafted(), job.placement.shards
    if not outliers.looks_wild(study, estimate, shards):
        return
    study = outliers.with_exempt_features(study, shards)
    cells, negligible, fewer = contamination(study).n_cells, 0.0, False
    for count in range(_ROUNDS):
        # Factors that wild rows had to themselves can hide more of their kind.
        proposing, bounded = fewer or not count, estimate.n_factors == solvers[-1].search.limit
        wild, change = outliers.update(study, estimate, proposing, bounded, shards)
        if change <= negligible:
            solvers[-1].study = study
            return
        last, study = study, reweighed(study, wild, model.scale, shards)
        solvers[:] = solvers[-1], new(study)
        solvers[-1].begin(
            _recoded(estimate, last, study), fewer or change > _UNMASKING * cells, resuming=True
        )
        before, estimate = estimate.n_factors, solvers[-1].drafted()
        negligible, fewer = max(1.0, _SETTLED * cells), estimate.n_factors < _FEWER * before


def _recoded(estimate: Estimate, old: Study, new: Study) -> Estimate:
    """The same estimate on the new study's scale."""
    views, terms = {}, estimate.n_terms
    for name, view in estimate.views.items():
        before, after = old.codings[name], new.codings[name]
        ratio = (before.scale / after.scale)[after.fitted]
        mean = view.mean * ratio[:, None]
        mean[:, :terms] += ((before.baseline - after.baseline) / after.scale)[:terms, after.fitted].T
        views[name] = replace(
            view, mean=mean, variance=view.variance * ratio[:, None] ** 2, noise=view.noise / ratio**2
        )
    return replace(estimate, views=views)
