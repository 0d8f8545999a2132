"""Rotated and selected fits, top features and effects."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from scipy.stats import multivariate_normal
from statsmodels.multivariate.factor_rotation import rotate_factors

import probgm as pg

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")


@pytest.fixture(scope="module")
def views():
    """Three factors on blocks of view a; one shared with view b; and a faint one."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(400, 5))
    blocks = np.kron(np.eye(3), np.ones((1, 12))) * rng.uniform(0.8, 1.2, 36)
    a = z[:, :3] @ blocks + np.outer(z[:, 3], rng.normal(0, 0.5, 36))
    b = z[:, 3:] @ (rng.normal(size=(2, 60)) * [[1], [0.25]])
    frames = {
        name: pd.DataFrame(x + rng.normal(size=x.shape)).add_prefix(name)
        for name, x in {"a": a, "b": b}.items()
    }
    frames["a"] = frames["a"].mask(rng.random(a.shape) < 0.05) * rng.uniform(1, 50, 36)
    return frames


@pytest.fixture(
    scope="module", params=["closed_form", pg.Gibbs(draws=100, warmup=20, chains=1)], ids=["closed", "gibbs"]
)
def fit(request, views):
    return pg.GFA().fit(views, method=request.param, progress=False)


def standardised(fit):
    return pd.concat(
        [fit.top_features(k, 1000)["standardised"] for k in fit.factor_names], axis=1
    ).sort_index()


def test_varimax_is_that_of_statsmodels_and_finds_the_blocks(views):
    fit = pg.GFA().fit(views["a"])
    expected = rotate_factors(standardised(fit).to_numpy(), "varimax")[0]
    found = standardised(fit.rotate()).to_numpy()
    assert np.abs(np.corrcoef(expected.T, found.T)[:4, 4:]).max(axis=1) == pytest.approx(1, abs=1e-4)
    homes = fit.rotate().loadings["view1"].abs().idxmax(axis=1).to_numpy().reshape(3, 12)
    assert len({pd.Series(block).mode()[0] for block in homes}) == 3


def test_a_rotation_changes_no_prediction_and_keeps_each_factors_views(fit, views):
    turned, new = fit.rotate(), {"b": views["b"][:20]}
    assert not np.allclose(turned.loadings["a"], fit.loadings["a"], atol=0.5)
    assert sorted(map(tuple, turned.active.T.to_numpy())) == sorted(map(tuple, fit.active.T.to_numpy()))
    assert turned.variance_explained_by_factor.is_monotonic_decreasing
    np.testing.assert_allclose(turned.variance_explained_by_view, fit.variance_explained_by_view, rtol=1e-6)
    np.testing.assert_allclose(
        turned.factors @ turned.loadings["a"].T, fit.factors @ fit.loadings["a"].T, atol=1e-8
    )
    pd.testing.assert_frame_equal(turned.predict(new).intervals(), fit.predict(new).intervals())
    assert turned.score(new) == fit.score(new)


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.rotate(),
        lambda f: f.select(0.05),
        lambda f: f.select(factors=[0, 2, 3]).rotate(),
        lambda f: f.rotate().select(factors=["factor2", 3]),
    ],
    ids=["rotate", "select", "both", "reversed"],
)
def test_a_changed_fit_agrees_with_itself_and_its_file(fit, views, change, tmp_path):
    changed = change(fit)
    np.testing.assert_allclose(changed.transform(views), changed.factors, atol=1e-8)
    table, draws = changed.intervals("loadings").loc["a"], changed.to_arviz(200).posterior["loadings_a"]
    assert list(draws["factor"]) == list(changed.factor_names) == list(table.index.unique("factor"))
    np.testing.assert_allclose(table["mean"], changed.loadings["a"].stack(), atol=1e-8)
    np.testing.assert_allclose(table["sd"], changed.loading_sd["a"].stack(), rtol=1e-6)
    errors = (draws.mean(("chain", "draw")).to_numpy().ravel() - table["mean"]) / table["sd"]
    assert errors.abs().max() < 0.4
    np.testing.assert_allclose(draws.std(("chain", "draw")).to_numpy().ravel(), table["sd"], rtol=0.25)

    changed.save(tmp_path / "fit.nc")
    loaded = pg.load(tmp_path / "fit.nc")
    assert loaded.summary() == changed.summary()
    for what in ("loadings", "factors", "noise", "effects"):
        pd.testing.assert_frame_equal(loaded.intervals(what), changed.intervals(what))
    pd.testing.assert_frame_equal(loaded.transform(views), changed.transform(views))
    with xr.open_dataset(tmp_path / "fit.nc", engine="h5netcdf") as file:
        assert list(file["factor"]) == list(changed.factor_names)
        np.testing.assert_allclose(file["loadings"], pd.concat(changed.loadings))
    assert loaded.rotate().select(factors=[0]).factors.shape == (400, 1)


def test_a_selected_fit_is_the_smaller_factor_model(fit, views):
    small = fit.select(0.05)
    kept = fit.factor_names[fit.variance_explained.max() >= 0.05]
    assert list(small.factor_names) == list(kept)
    assert 0 < len(kept) < fit.n_factors
    pd.testing.assert_frame_equal(small.loadings["b"], fit.loadings["b"][kept])
    np.testing.assert_allclose(small.variance_explained, fit.variance_explained[kept])
    assert small.factors.corrwith(fit.factors[kept]).min() > 0.99
    w, noise = small.loadings["b"].to_numpy(), small.noise_variance["b"]
    np.testing.assert_allclose((w**2).sum(axis=1) + noise, views["b"].var(), rtol=0.05)
    expected = multivariate_normal(views["b"].mean(), w @ w.T + np.diag(noise)).logpdf(views["b"]).mean()
    assert small.score({"b": views["b"]}) == pytest.approx(expected, abs=0.1)
    assert small.score({"b": views["b"]}) < fit.score({"b": views["b"]}) - 0.2


def test_no_factor_at_all_can_be_rotated_and_summarised(fit, views):
    empty = fit.select(0.99).rotate()
    assert empty.n_factors == 0
    assert "0 factors" in empty.summary()
    assert empty.associate(views["a"].iloc[:, :2]).empty
    np.testing.assert_allclose(
        empty.predict({"a": views["a"][:2]}).mean["b"].iloc[0], views["b"].mean(), atol=0.05
    )


def test_top_features_are_the_most_correlated_in_any_units(fit, views):
    turned = fit.rotate()
    top = turned.top_features("factor2", 5, view="a").loc["a"]
    correlations = views["a"].corrwith(turned.factors["factor2"])
    assert set(top.index) <= set(correlations.abs().nlargest(12).index)
    np.testing.assert_allclose(top["standardised"], correlations[top.index], atol=0.08)
    np.testing.assert_allclose(top["loading"], turned.loadings["a"].loc[top.index, "factor2"])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda f: f.rotate("promax"), "varimax"),
        (lambda f: f.select(5), "0.01 for 1%"),
        (lambda f: f.select(factors=["factor99"]), "no factor 'factor99'"),
        (lambda f: f.top_features(0, view="c"), "one of 'a', 'b'"),
        (lambda f: f.inclusion, "SpikeAndSlab"),
    ],
)
def test_bad_input_is_refused(fit, call, words):
    with pytest.raises(pg.InputError, match=words):
        call(fit)


@pytest.fixture(scope="module")
def designed():
    rng = np.random.default_rng(1)
    known = pd.DataFrame(
        {
            "batch": rng.choice(list("cab"), 300),
            "age": rng.normal(50, 9, 300),
            "sex": rng.choice(["m", "f"], 300),
        }
    )
    terms = pd.get_dummies(known).to_numpy(float)
    y = terms @ rng.normal(size=(6, 12)) + rng.normal(size=(300, 2)) @ rng.normal(size=(2, 12))
    return known, pd.DataFrame(7 * (y + rng.normal(size=y.shape))).add_prefix("y")


@pytest.mark.parametrize("model", [pg.GFA(), pg.GFA(intercept=False)], ids=["inferred", "subtracted"])
def test_effects_and_their_errors_are_those_of_regression(designed, model):
    known, y = designed
    fit = model.fit(y, groups=known["batch"], covariates=known[["age", "sex"]])
    assert list(fit.effects["view1"]) == ["intercept", "group: b vs a", "group: c vs a", "age", "sex: m vs f"]
    for each in (fit, fit.rotate(), fit.select(factors=[0])):
        for feature in y.columns[:4]:
            expected = smf.ols(f"{feature} ~ batch + sex + age", known.join(y)).fit()
            found = each.intervals("effects").loc["view1"].loc[feature].iloc[[0, 1, 2, 4, 3]]
            np.testing.assert_allclose(found["mean"], expected.params, atol=0.02 * expected.bse.min())
            np.testing.assert_allclose(found["sd"], expected.bse, rtol=0.06)


def test_an_effect_that_others_determine_is_not_given(designed):
    known, y = designed
    covariates = known[["age"]].assign(site=known["batch"] == "c", constant=3.0)
    effects = pg.GFA().fit(y, groups=known["batch"], covariates=covariates).effects["view1"]
    assert list(effects.dropna(axis=1)) == ["group: b vs a", "age"]


@pytest.mark.parametrize("likelihood", ["bernoulli", "poisson"])
def test_effects_and_standardised_loadings_hold_under_a_link(likelihood):
    rng = np.random.default_rng(2)
    z, dose = rng.normal(size=(2, 1500))
    signal = np.outer(z, rng.choice([-0.7, 0.7], 30)) + 0.5 * dose[:, None]
    y = rng.poisson(4 * np.exp(signal / 2)) if likelihood == "poisson" else 1 * (rng.logistic(signal) > 0)
    fit = pg.GFA(likelihoods={"view1": likelihood}).fit(y, covariates=pd.DataFrame({"dose": dose}))
    assert fit.effects["view1"]["dose"].mean() == pytest.approx(
        0.25 if likelihood == "poisson" else 0.5, rel=0.1
    )
    rest = y - np.outer(dose, dose @ (y - y.mean(axis=0)) / (dose @ dose))
    expected = np.abs(np.corrcoef(z, rest.T)[0, 1:]).mean()
    assert fit.top_features(0, 30)["standardised"].abs().mean() == pytest.approx(expected, abs=0.05)
