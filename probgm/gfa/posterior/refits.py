"""What other closed-form fits say of a fit: of some of its rows, or with other numbers of factors."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.side import block_codes
from probgm.errors import InputError, Remedy, check_count
from probgm.gfa.cavi.add_factors import Start, new_loadings
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.evidence import log_evidence
from probgm.gfa.cavi.solve import Solver, factor_limit
from probgm.gfa.data.study import Samples, Study
from probgm.gfa.posterior.checks import RECURS
from probgm.gfa.settings import Settings
from probgm.inference.passes import Placement
from probgm.inference.progress import progress_bar

_STRETCHES = 10  # of a lone series
_FINER = 50  # a draft climbs so many times more loosely than a fit, and these drafts are compared as fits


def stability(
    model: Settings,
    study: Study,
    estimate: Estimate,
    resamples: int,
    fraction: float,
    blocks: Any,
    seed: int,
    progress: bool,
) -> dict[str, np.ndarray]:
    """Rows are drawn without replacement, as a repeated row of wide data would make a factor of its own."""
    check_count("resamples", resamples, least=2)
    check_count("seed", seed, least=0)
    if not isinstance(fraction, Real) or not 0 < fraction < 1:
        raise InputError(f"fraction must be between 0 and 1, not {fraction!r}.")
    blocks = study.timeline.blocks(_STRETCHES) if blocks is None and study.timeline else blocks
    rng, codes = np.random.default_rng(seed), block_codes(blocks, study.samples.names)
    count, own = codes.max() + 1, _unit_columns(estimate.standardised())
    if count < 2:
        remedy = Remedy("Make {blocks} shorter, or leave it out.", blocks=...)
        raise InputError("Resampling needs at least two blocks.", remedy)
    cosines, congruences = np.zeros((2, resamples, estimate.n_factors))
    with progress_bar("Resamples", progress, resamples, "resample") as bar:
        for index in range(resamples):
            chosen = rng.permutation(count) < min(max(round(fraction * count), 1), count - 1)
            solver = Solver(model, _of_rows(study, chosen[codes]), rng, lambda: None, Placement(), False)
            solver.begin(None)
            found = _unit_columns(solver.finish(1).estimate.standardised())
            cosines[index] = np.linalg.norm(np.linalg.qr(found)[0].T @ own, axis=0)
            congruences[index] = np.abs(found.T @ own).max(axis=0, initial=0)
            bar.update()
    return {
        "frequency": (cosines >= RECURS).mean(axis=0),
        "cosine": np.median(cosines, axis=0),
        "congruence": np.median(congruences, axis=0),
    }


def _unit_columns(loadings: np.ndarray) -> np.ndarray:
    return loadings / np.maximum(np.linalg.norm(loadings, axis=0), 1e-300)


def _of_rows(study: Study, chosen: np.ndarray) -> Study:
    """On the same scale, and with wild rows and cells as they are. The design is made orthonormal again."""
    samples, rows = study.samples, np.flatnonzero(chosen)
    views = {name: view.take(rows) for name, view in samples.views.items()}
    if min(view.present.sum() for view in views.values()) < 2 or len(rows) < samples.design.shape[1] + 2:
        raise InputError(
            f"A resample of {len(rows)} rows has too few in some view, or for the means and effects.",
            Remedy("Raise {fraction}, or make {blocks} smaller.", fraction=..., blocks=...),
        )
    axes, triangle = np.linalg.qr(samples.design[rows])
    design = axes * np.copysign(np.sqrt(len(rows)), triangle.diagonal())
    for view in views.values():  # a feature with no value left gets one, a 0, which says next to nothing
        view.observed[view.present.argmax(), ~view.observed.any(axis=0)] = True
    variances = dict(study.variances)  # the solver takes its sums of squares from these
    for name, view in views.items():
        if view.family.conjugate:
            own = view.squares() / view.counts()
            variances[name] = np.where(own > 0, own, variances[name])
    samples, timeline = (
        Samples(samples.names[rows], views, design, {}, {}),
        study.timeline and study.timeline.take(rows),
    )
    return replace(study, samples=samples, variances=variances, wild={}, timeline=timeline)


def evidence(model: Settings, study: Study, estimate: Estimate, around: int) -> pd.Series:
    """From starts without the weakest factors, and with the residual's strongest directions."""
    check_count("around", around)
    size, rng = estimate.n_factors, np.random.default_rng(0)
    most = min(size + around, max(size, factor_limit(replace(model, max_factors=None), study)))
    finer = replace(model, max_factors=max(most, 1), tolerance=model.tolerance / _FINER)
    solver, drafts = Solver(finer, study, rng, lambda: None, Placement(), False), []
    for count in range(max(size - around, 0), size + 1):
        solver.begin(estimate.arranged(np.eye(size)[:, :count]), growing=False, resuming=True)
        drafts.append(solver.draft)
    problem, state = solver.draft.problem, solver.draft.ascent.state
    added, solver.search.growing = new_loadings(problem, state, around, rng), False
    for count in range(1, min(added[0].shape[1], most - state.n_factors) + 1):
        means = [
            np.hstack([old.mean, new[:, :count]]) for old, new in zip(state.loadings, added, strict=True)
        ]
        drafts.append(
            solver.search.begin(
                solver.small, Start(means, state.noise, state.statistics.carried, state.precisions)
            )
        )
    found = pd.Series(
        [log_evidence(each.problem, each.ascent.state) for each in drafts],
        pd.Index([each.ascent.state.n_factors for each in drafts], name="factors"),
        name="log_evidence",
    )
    return (found - found.max()).groupby(level=0).max()
