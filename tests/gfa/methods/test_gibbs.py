"""Geweke's test of the joint distribution: Gibbs's steps leave draws from the model as they were."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import probgm as pg
from probgm.gfa.cavi.loadings import loadings_at
from probgm.gfa.cavi.problem import pose
from probgm.gfa.methods import gibbs

MODEL = pg.GFA(2, pg.ARD(3.0, 2.0), pg.GammaNoise(4.0, 2.0, outliers=False), scale=False)
CORRELATION = np.array([[1, 0.6], [0.6, 1]])


@pytest.fixture(scope="module")
def fit():
    """Its shapes and missing cells are those of every data set."""
    views = pg.simulate_factors(8, (4, 3), shared=2, private=0, waves=0, noise_variance=0.01, seed=2).views
    views["view1"].iloc[:2, 0] = np.nan
    with pytest.warns(pg.FitWarning, match="All 2 factors"):
        return MODEL.fit(views)


def statistics(columns, noise, precisions, values):
    """Of the parameters alone, and of how they fit the data."""
    w, tau, y = np.vstack(columns), np.concatenate(noise), np.hstack(values)
    covariance = w[:, 1:] @ CORRELATION @ w[:, 1:].T + np.diag(1 / tau)
    gaps = (y - w[:, 0])[2:]
    fit = np.trace(gaps @ np.linalg.solve(covariance, gaps.T))
    sizes = [np.log((each[:, 1:] ** 2).sum(axis=0)) for each in columns]
    return np.hstack(
        [np.log(tau), np.log(precisions).ravel(), *sizes, w[:, 1] @ w[:, 2], w[:, 0] @ w[:, 0], fit]
    )


def scores(fit, count):
    """For each statistic, the z score of its mean change over four steps from the truth."""
    rng, study, start, changes = np.random.default_rng(0), fit.study, fit.mean_field, []
    estimate = replace(start.estimate, correlation=CORRELATION)
    for _ in range(count):
        factors, precisions = rng.multivariate_normal([0, 0], CORRELATION, 8), rng.gamma(3, 1 / 2, (2, 2))
        columns, noise, views = [], [], {}
        for m, (name, view) in enumerate(study.samples.views.items()):
            sds, size = (
                np.append(start.problem.term_precisions[m], precisions[m]) ** -0.5,
                view.values.shape[1],
            )
            columns.append(sds * rng.standard_normal((size, 3)))
            noise.append(rng.gamma(4, 1 / 2, size))
            signal = np.hstack([study.samples.design, factors]) @ columns[-1].T
            views[name] = replace(view, values=rng.normal(signal, noise[-1] ** -0.5) * view.mask())
        problem = pose(
            replace(study, samples=replace(study.samples, views=views)), MODEL.prior, MODEL.noise, True, 2
        )
        squares = [(view.values**2).sum(axis=0) for view in views.values()]
        blocks = [replace(block, squares=x) for block, x in zip(problem.blocks, squares, strict=True)]
        problem = replace(problem, blocks=blocks)  # the priors stay as they were
        loadings = [
            loadings_at(block, w, np.full_like(w, 1e-10))
            for block, w in zip(problem.blocks, columns, strict=True)
        ]
        state = replace(start.state, loadings=loadings, noise=noise, precisions=precisions)
        chain = gibbs._chain(
            replace(start, problem=problem, state=state, estimate=estimate), rng, lambda: None
        )
        values, after = [view.values for view in views.values()], next(islice(chain, 3, None))
        changes.append(statistics(*after[:3], values) - statistics(columns, noise, precisions, values))
    return np.mean(changes, axis=0) / np.std(changes, axis=0) * np.sqrt(count)


def test_the_steps_keep_the_joint_distribution_with_every_move_in_use(fit, monkeypatch):
    used = set()
    for name in ("_draw_without_factors", "_stretch", "_change_basis", "_draw_scales"):
        move = getattr(gibbs, name)
        monkeypatch.setattr(gibbs, name, lambda *given, move=move: used.add(move) or move(*given))
    assert np.abs(scores(fit, 400)).max() < 3.3
    assert len(used) == 4


def test_a_wrong_move_is_noticed(fit, monkeypatch):
    move = gibbs._draw_scales
    monkeypatch.setattr(gibbs, "_draw_scales", lambda shape, *rest: move(shape + 3, *rest))
    assert np.abs(scores(fit, 150)).max() > 4
