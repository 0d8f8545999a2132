"""Single precision saves time and changes nothing."""

import numpy as np
import pytest

import probgm as pg
from probgm.gfa.cavi import precision, stacks
from probgm.gfa.cavi.statistics import statistics_of


def planted(noise, kind="complete"):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(200, 5))
    views = {name: z @ rng.normal(size=(5, 100)) + noise * rng.normal(size=(200, 100)) for name in "ab"}
    if kind == "binary":
        views["b"] = 1.0 * (views["b"] > 0)
    if kind != "complete":
        views["a"][rng.random((200, 100)) < 0.4] = np.nan
    return views, pg.GFA(likelihoods={"b": "bernoulli"} if kind == "binary" else {})


def allowed(fit):
    problem, state = fit.mean_field.problem, fit.mean_field.state
    return precision.single_will_do(problem, [part.mean for part in state.loadings], state.noise, 0.03)


@pytest.mark.parametrize("kind", ["complete", "missing", "binary"])
def test_the_fit_is_that_of_double_precision(monkeypatch, kind):
    views, model = planted(2.0, kind)
    monkeypatch.setattr(precision, "_CELLS", (0, np.inf))
    quick = model.fit(views)
    assert allowed(quick)
    assert quick.mean_field.state.loadings[0].own_second.dtype == np.float64
    monkeypatch.setattr(precision, "_CELLS", (np.inf, np.inf))
    exact = model.fit(views)
    assert quick.elbo == pytest.approx(exact.elbo, abs=0.3)
    np.testing.assert_allclose(quick.signal().mean["a"], exact.signal().mean["a"], atol=0.02)


@pytest.mark.parametrize("noise", [2.0, 0.5, 0.1, 0.01, 0.001])
def test_it_is_used_only_where_its_rounding_is_within_the_tolerance(monkeypatch, noise):
    monkeypatch.setattr(precision, "_CELLS", (0, np.inf))
    views, model = planted(noise)
    fit = model.fit(views)
    problem, state = fit.mean_field.problem, fit.mean_field.state
    misfits = [
        sum(statistics_of(each, state.loadings, state.noise, state.statistics.carried).misfits)
        for each in (problem, problem.single)
    ]
    assert fit.n_factors == 5
    assert not allowed(fit) or np.ptp(misfits) / 2 < 0.03
    assert allowed(fit) if noise >= 2 else noise > 0.01 or np.ptp(misfits) / 2 > 0.03


@pytest.mark.parametrize("count", [3, 100])
@pytest.mark.parametrize("size", [1, 6, 30])
def test_stacks_are_inverted_as_by_lapack(size, count):
    roots = np.random.default_rng(0).normal(size=(count, size, 3 * size))
    matrices = roots @ roots.mT
    for kind, error in ((np.float64, 1e-10), (np.float32, 1e-4)):
        inverses, log_dets = stacks.invert(matrices.T.astype(kind))
        np.testing.assert_allclose(
            inverses.T @ matrices, np.broadcast_to(np.eye(size), matrices.shape), atol=error
        )
        np.testing.assert_allclose(log_dets, -np.linalg.slogdet(matrices)[1], atol=error)


@pytest.mark.parametrize("count", [3, 100])
@pytest.mark.parametrize("ridge", [1e-5, 1e-9])
def test_single_precision_refuses_a_nearly_singular_stack(count, ridge):
    roots = np.random.default_rng(0).normal(size=(count, 6, 2))
    with pytest.raises(stacks.IllConditionedError):
        stacks.invert((roots @ roots.mT + ridge * np.eye(6)).T.astype("float32"))
