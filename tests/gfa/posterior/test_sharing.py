"""Views that are linked through correlated factors, against known truth and plain Gaussian algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probgm as pg
from probgm.gfa.methods.gibbs import _draw_scales

INDEPENDENT = pg.GFA(factor_prior=pg.IndependentFactors())


def linked(rho, width, n=300, seed=0, sd=1.0):
    """Two views with a factor each, and the factors."""
    rng = np.random.default_rng(seed)
    z = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], n, method="cholesky")
    views = [np.outer(factor, rng.normal(0, sd, width)) + rng.normal(size=(n, width)) for factor in z.T]
    return dict(zip("ab", views, strict=True)), z


@pytest.fixture(scope="module")
def study():
    views, _ = linked(0.8, 500, n=1300)
    training, new = ({name: view[rows] for name, view in views.items()} for rows in np.s_[:300, 300:])
    return pg.GFA().fit(training), training, new


@pytest.mark.parametrize("width", [50, 5000])
@pytest.mark.parametrize("rho", [0.3, 0.5, 0.8])
def test_canonical_correlations_are_those_of_the_factors(rho, width):
    views, z = linked(rho, width, seed=11)
    found = pg.GFA().fit(views).canonical("a", "b")
    assert found.correlations.tolist() == pytest.approx([np.corrcoef(z.T)[0, 1]], abs=0.04)
    variates = [variate["pair1"] for variate in found.variates.values()]
    assert np.corrcoef(variates)[0, 1] == pytest.approx(found.correlations.iloc[0], abs=0.04)


@pytest.mark.parametrize("width", [50, 5000])
def test_views_with_nothing_in_common_share_nothing(width):
    fit = pg.GFA().fit(linked(0.0, width, seed=11)[0])
    np.testing.assert_array_equal(fit.factor_correlations, np.eye(2))
    assert fit.canonical("a", "b").correlations.empty
    assert fit.sharing.loc["a", "b"] < 0.01
    assert "correlate" not in str(fit.summary())


def test_one_link_among_many_factors_is_found():
    (views, z), rng = linked(0.8, 400), np.random.default_rng(1)
    views = {
        name: y + rng.normal(size=(300, 10)) @ rng.normal(0, 0.6, (10, 400)) for name, y in views.items()
    }
    fit = pg.GFA().fit(views)
    assert fit.n_factors == 22
    assert fit.canonical("a", "b").correlations.iloc[0] == pytest.approx(np.corrcoef(z.T)[0, 1], abs=0.05)


def test_a_link_is_estimated_from_the_rows_that_have_both_views():
    views, z = linked(0.8, 300, n=500)
    views["a"][:200] = views["b"][-200:] = np.nan
    found = pg.GFA().fit(views).factor_correlations.iloc[0, 1]
    assert abs(found) == pytest.approx(np.corrcoef(z[200:300].T)[0, 1], abs=0.05)


def test_sharing_is_what_predictions_achieve_on_new_samples(study):
    fit, training, new = study
    predicted = fit.predict(new)
    for view, other in ("ab", "ba"):
        errors = predicted.mean[view].to_numpy() - new[view]
        achieved = 1 - (errors.var(axis=0) / new[view].var(axis=0)).mean()
        assert fit.sharing.loc[view, other] == pytest.approx(achieved, abs=0.04)
        assert achieved > 0.15
        assert (np.abs(errors) < 1.645 * predicted.sd[view].to_numpy()).mean() == pytest.approx(0.9, abs=0.02)
    assert INDEPENDENT.fit(training).sharing.loc["a", "b"] < 0.05


def test_predict_score_and_transform_follow_from_one_normal():
    views, _ = linked(0.4, 150, n=1040, sd=0.5)
    fit = pg.GFA().fit({name: view[:1000] for name, view in views.items()})
    w, correlations = pd.concat(fit.loadings).to_numpy(), fit.factor_correlations.to_numpy()
    assert abs(correlations[0, 1]) > 0.3
    covariance = w @ correlations @ w.T + np.diag(pd.concat(fit.noise_variance))
    y = np.hstack(list(views.values()))
    mean, new = y[:1000].mean(axis=0), {name: view[1000:] for name, view in views.items()}
    given = np.linalg.solve(covariance[:150, :150], (y[1000:] - mean)[:, :150].T).T
    np.testing.assert_allclose(fit.transform({"a": new["a"]}), given @ w[:150] @ correlations, atol=0.03)
    expected = mean[150:] + given @ covariance[:150, 150:]
    np.testing.assert_allclose(fit.predict({"a": new["a"]}).mean["b"], expected, atol=0.03)
    density = stats.multivariate_normal(mean, covariance).logpdf(y[1000:])
    assert fit.score(new) == pytest.approx(density.mean(), abs=0.03)


def test_the_summary_and_the_report_name_the_link(study, tmp_path):
    fit = study[0]
    words = f"correlate at {fit.factor_correlations.iloc[0, 1]:.2f}"
    assert words in str(fit.summary())
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert words in page
    assert "The most correlated combinations" in page


def test_streamed_and_saved_fits_keep_the_link(study, tmp_path):
    fit, training, new = study
    streamed = pg.GFA().fit(training, stream=True)
    np.testing.assert_allclose(streamed.factor_correlations, fit.factor_correlations, atol=0.005)
    fit.save(tmp_path / "fit.nc")
    loaded = pg.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.sharing, fit.sharing)
    assert loaded.score(new) == pytest.approx(fit.score(new))


def test_gibbs_keeps_the_link(study):
    fit, training, new = study
    sampled = pg.GFA().fit(training, method=pg.Gibbs(draws=500, warmup=100, chains=2), progress=False)
    np.testing.assert_allclose(sampled.sharing, fit.sharing, atol=0.02)
    np.testing.assert_allclose(sampled.variance_explained_by_view, fit.variance_explained_by_view, atol=0.015)
    some = {"a": new["a"][:20]}
    assert np.abs(sampled.predict(some).mean["b"] - fit.predict(some).mean["b"]).mean(axis=None) < 0.05


def test_the_move_that_rescales_correlated_factors_has_the_right_distribution():
    shape, rates, coupling = 4.0, np.array([9.0, 6.0]), np.array([[0, -9.0], [-9.0, 0]])
    rng, t, draws = np.random.default_rng(0), np.ones(2), []
    for _ in range(20_000):
        t = t * _draw_scales(shape, rates * t**2, coupling * np.outer(t, t), rng)
        draws.append(t)
    grid = np.stack(np.meshgrid(*[np.linspace(0.005, 4, 400)] * 2), axis=-1).reshape(-1, 2)
    logs = ((2 * shape - 1) * np.log(grid) - rates * grid**2).sum(axis=1) + 9 * grid.prod(axis=1)
    np.testing.assert_allclose(np.mean(draws, axis=0), np.average(grid, 0, np.exp(logs)), rtol=0.015)


def test_a_concentration_shrinks_the_link_and_must_leave_a_mode(study):
    fit, training, _ = study
    firm = pg.GFA(factor_prior=pg.CorrelatedFactors(1000)).fit(training)
    assert 0 < abs(firm.factor_correlations.iloc[0, 1]) < abs(fit.factor_correlations.iloc[0, 1]) / 2
    with pytest.raises(pg.InputError, match="below 1"):
        pg.CorrelatedFactors(0.5)
