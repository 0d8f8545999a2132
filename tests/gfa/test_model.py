"""The closed-form fit against known truth, and under everything that should not matter."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import FactorAnalysis

import probgm as pg
from probgm.gfa.cavi import search


def span_correlation(found, truth):
    bases = [np.linalg.qr(np.asarray(x - x.mean()))[0] for x in (found, truth)]
    return np.linalg.svd(bases[0].T @ bases[1], compute_uv=False).min()


def patterns(active):
    return sorted(map(tuple, np.asarray(active).T))


@pytest.mark.parametrize("model", [pg.GFA(), pg.GFA.published(15)], ids=["default", "published"])
def test_remes_simulation_gives_three_shared_and_two_private_factors(model):
    truths = [pg.simulate_factors(seed=seed) for seed in range(100)]
    assert sum(patterns(model.fit(t.views).active) == patterns(t.active) for t in truths) >= 90


def test_results_are_the_truth_in_the_original_units(truth, fit):
    assert patterns(fit.active) == patterns(truth.active)
    w, data = pd.concat(truth.loadings).to_numpy(), pd.concat(truth.views, axis=1).to_numpy()
    oracle = span_correlation(data @ w @ np.linalg.inv(np.eye(5) + w.T @ w), truth.factors)
    assert span_correlation(fit.factors, truth.factors) > oracle - 0.02
    for view, loadings in truth.loadings.items():
        signal = truth.factors @ loadings.T
        assert ((fit.factors @ fit.loadings[view].T - (signal - signal.mean())) ** 2).mean(axis=None) < 0.3
        assert fit.noise_variance[view].mean() == pytest.approx(1.0, abs=0.1)
        share = (signal.var() / truth.views[view].var()).mean()
        assert fit.variance_explained_by_view[view] == pytest.approx(share, abs=0.04)
    assert fit.variance_explained_by_factor.is_monotonic_decreasing
    assert fit.converged


def test_one_view_is_factor_analysis():
    data = pg.simulate_factors(3000, [12], shared=3, private=0, waves=0).views["view1"]
    fit, classical = pg.GFA().fit(data), FactorAnalysis(3, tol=1e-6, svd_method="lapack").fit(data)
    assert fit.n_factors == 3
    np.testing.assert_allclose(fit.noise_variance["view1"], classical.noise_variance_, rtol=0.03)
    assert fit.score(data) == pytest.approx(classical.score(data), abs=0.01)


def test_canonical_correlations_are_those_of_the_true_covariance():
    truth = pg.simulate_factors(5000, (8, 6), shared=2, private=1, waves=0, noise_variance=1.0)
    a, b = (w.to_numpy() for w in truth.loadings.values())
    roots = [np.linalg.inv(np.linalg.cholesky(w @ w.T + np.eye(len(w)))) for w in (a, b)]
    expected = np.linalg.svd(roots[0] @ a @ b.T @ roots[1].T, compute_uv=False)[:2]
    found = pg.GFA().fit(truth.views).canonical("view1", "view2")
    np.testing.assert_allclose(found.correlations, expected, atol=0.02)
    np.testing.assert_allclose(found.variates["view1"].corrwith(found.variates["view2"]), expected, atol=0.02)
    centred = truth.views["view1"] - truth.views["view1"].mean()
    np.testing.assert_allclose(centred @ found.weights["view1"], found.variates["view1"], atol=0.02)


@pytest.mark.parametrize(
    "design",
    [{}, {"missing": 0.3}, {"likelihoods": {"view1": "bernoulli", "view2": "poisson"}, "missing": 0.1}],
)
@pytest.mark.parametrize("per", ["feature", "view"])
def test_the_elbo_never_falls(design, per):
    for seed in range(3):
        views = pg.simulate_factors(
            80, (25, 20), loading_sd=0.7, noise_variance=1.0, seed=seed, **design
        ).views
        fit = pg.GFA(noise=pg.GammaNoise(per=per), likelihoods=design.get("likelihoods")).fit(views)
        assert np.diff(fit.trace).min() > -1e-6
        assert fit.trace[-1] == fit.elbo


@pytest.mark.parametrize("missing", [0.0, 0.2])
def test_units_and_order_change_nothing_else(missing):
    views = pg.simulate_factors(
        120, (25, 15, 10), shared=2, private=1, noise_variance=1.0, missing=missing
    ).views
    rng = np.random.default_rng(0)
    scales = {name: pd.Series(10.0 ** rng.uniform(-6, 6, v.shape[1]), v.columns) for name, v in views.items()}
    changed = {
        name: ((views[name] + 50) * scales[name])
        .sample(frac=1, random_state=m)
        .sample(frac=1, axis=1, random_state=m)
        for m, name in enumerate(reversed(views))
    }
    first, second = pg.GFA().fit(views), pg.GFA().fit(changed)
    np.testing.assert_allclose(second.factors.loc[first.factors.index], first.factors, atol=2e-3)
    for name, scale in scales.items():
        np.testing.assert_allclose(
            second.loadings[name].div(scale, axis=0).loc[scale.index], first.loadings[name], atol=2e-3
        )
    jacobian = sum(views[name].count() @ np.log(scale) for name, scale in scales.items())
    assert second.elbo + jacobian == pytest.approx(first.elbo, abs=0.01)


@pytest.mark.parametrize("shape", [(30, 5), (8, 1500), (100, 20), (40, 800), (3000, 10)])
@pytest.mark.parametrize("model", [pg.GFA(), pg.GFA.published(10)], ids=["default", "published"])
def test_pure_noise_gives_no_factors_and_a_result_that_works(shape, model):
    views = dict(zip("ab", np.random.default_rng(0).normal(5, 2, (2, *shape)), strict=True))
    fit = model.fit(views)
    assert fit.factors.shape == (shape[0], 0)
    prediction = fit.predict({"a": views["a"]})
    np.testing.assert_allclose(prediction.mean["b"].iloc[0], views["b"].mean(axis=0))
    assert prediction.sd["b"].mean(axis=None) == pytest.approx(2, rel=0.25)
    assert np.isfinite(fit.score(views))
    assert fit.canonical("a", "b").correlations.empty
    assert fit.intervals().empty
    assert "0 factors" in fit.summary()
    assert fit.diagnose().trustworthy
    assert fit.tables()["noise"].notna().all(axis=None)


def test_a_wide_view_does_not_hide_a_narrow_ones_factors():
    truth = pg.simulate_factors(150, (8000, 8), shared=1, private=2, waves=0, noise_variance=0.5)
    assert patterns(pg.GFA().fit(truth.views).active) == patterns(truth.active)


def test_the_bound_grows_until_factors_are_left_unused():
    views = pg.simulate_factors(300, (150, 150), shared=5, private=10, noise_variance=1.0).views
    fit = pg.GFA().fit(views)
    assert (fit.n_factors, fit.max_factors) == (25, 40)
    with pytest.warns(pg.FitWarning, match="All 4 factors"):
        assert pg.GFA(4).fit(views).n_factors == 4


def test_a_fit_that_stops_early_says_so_and_can_be_continued(truth, fit):
    with pytest.warns(pg.FitWarning, match="did not converge"):
        early = pg.GFA(max_sweeps=2, tolerance=1e-12).fit(truth.views)
    assert not early.diagnose().trustworthy
    assert pg.GFA().fit(truth.views, init=early).elbo == pytest.approx(fit.elbo, abs=0.1)


def test_restarts_keep_the_best_and_find_the_same_factors(truth, fit):
    several = pg.GFA().fit(truth.views, restarts=3, seed=4)
    assert several.elbo == several.recurrence["elbo"].max() >= fit.elbo
    assert (several.recurrence.drop(columns="elbo") > 0.99).all(axis=None)
    assert several.factors.equals(pg.GFA().fit(truth.views, restarts=3, seed=4).factors)


@pytest.mark.parametrize("likelihoods", [{}, {"view2": "bernoulli"}])
def test_the_search_on_filled_holes_ends_at_the_exact_optimum(monkeypatch, likelihoods):
    views = pg.simulate_factors(300, (200, 60), missing=0.2, likelihoods=likelihoods).views
    views["view1"], model = views["view1"][:250], pg.GFA(likelihoods=likelihoods)
    quick = model.fit(views)
    monkeypatch.setattr(search, "relax", lambda problem: None)
    exact = model.fit(views)
    assert len(quick.trace) < len(exact.trace)
    assert patterns(quick.active) == patterns(exact.active)
    assert quick.elbo == pytest.approx(exact.elbo, abs=1)


@pytest.mark.parametrize("likelihood", ["bernoulli", "poisson"])
def test_binary_and_count_views_give_the_true_factors(likelihood):
    kinds = {"view2": likelihood}
    truth = pg.simulate_factors(
        400, (20, 60), shared=2, private=1, loading_sd=0.8, noise_variance=1, likelihoods=kinds
    )
    fit = pg.GFA(likelihoods=kinds).fit(truth.views)
    assert patterns(fit.active) == patterns(truth.active)
    assert span_correlation(fit.factors, truth.factors) > 0.85
    assert list(fit.noise_variance) == ["view1"]


def test_low_counts_show_their_factors():
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.2 * np.exp(rng.normal(size=(400, 2)) @ rng.normal(0, 0.5, (2, 200))))
    assert pg.GFA(likelihoods={"view1": "poisson"}).fit(counts).n_factors == 2


@pytest.mark.parametrize("size", [2, 10])
def test_small_groups_do_not_shrink_the_loadings(size):
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(400, 1))
    fit = pg.GFA().fit([factor + rng.normal(0, 0.5, (400, 10)) for _ in "ab"], groups=np.arange(400) // size)
    within = factor.reshape(-1, size).var(axis=1, ddof=1).mean() ** 0.5
    assert fit.n_factors == 1
    assert fit.loadings["view1"].mean(axis=None) == pytest.approx(within, rel=0.04)
    assert fit.noise_variance["view1"].mean() == pytest.approx(0.25, rel=0.1)


def test_a_one_column_view_joins_the_factor_it_follows(truth):
    outcome = truth.factors["true3"] + np.random.default_rng(0).normal(0, 0.5, 150)
    fit = pg.GFA().fit({**truth.views, "outcome": outcome})
    assert fit.n_factors == 5
    assert fit.active.loc["view1", fit.variance_explained.loc["outcome"].idxmax()]
    assert fit.variance_explained_by_view["outcome"] == pytest.approx(0.8, abs=0.1)


def test_a_fit_does_not_change_with_its_input_or_its_output(truth):
    views = {name: view.to_numpy().copy() for name, view in truth.views.items()}
    fit, reference = pg.GFA().fit(views), pg.GFA().fit(views)
    before = reference.factors, reference.loadings["view1"]
    views["view1"][:] = 0
    for frame in (fit.factors, fit.loadings["view1"]):
        frame.iloc[:] = 0
    assert fit.factors.equals(before[0])
    assert fit.loadings["view1"].equals(before[1])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda views: pg.GFA(0), "max_factors"),
        (lambda views: pg.GFA(prior=pg.ARD), "instance"),
        (lambda views: pg.GFA(likelihoods={"view1": "normal"}), "'gaussian'"),
        (lambda views: pg.GFA().fit(views, method="em"), "'nuts'"),
        (lambda views: pg.GFA(prior=pg.Horseshoe()).fit(views, method="gibbs"), "'closed_form', 'svi'"),
        (
            lambda views: pg.GFA(prior=pg.SpikeAndSlab()).fit(views, method="gibbs"),
            "'svi', 'map', 'nuts'",
        ),
    ],
)
def test_bad_input_is_refused_with_the_remedy(truth, build, message):
    with pytest.raises(pg.InputError, match=message):
        build(truth.views)


@pytest.mark.parametrize("seed", range(3))
def test_many_rows_show_a_faint_factor_that_has_no_stronger_one_beside_it(seed):
    design = {"shared": 1, "private": 0, "waves": 0, "noise_variance": 5.0, "loading_sd": 0.8, "seed": seed}
    assert pg.GFA().fit(pg.simulate_factors(3000, [8], **design).views).n_factors == 1
