"""New samples against plain Gaussian algebra and known truth, and the forms that other tools read."""

from dataclasses import dataclass, replace

import anndata
import mofax
import mudata
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from scipy import stats
from scipy.special import expit, logsumexp

import probgm as pg
from probgm.priors.noise import tails_of


def split(views, n):
    return {k: v.iloc[:n] for k, v in views.items()}, {k: v.iloc[n:] for k, v in views.items()}


@pytest.fixture(scope="module")
def truth():
    return pg.simulate_factors(4400, (12, 9), shared=2, private=1, waves=0, noise_variance=1.0, seed=2)


@pytest.fixture(scope="module")
def study(truth):
    training, new = split({name: 3 * view + 10 for name, view in truth.views.items()}, 4000)
    w = 3 * pd.concat(truth.loadings).to_numpy()
    return pg.GFA().fit(training), training, new, w @ w.T + 9 * np.eye(21)


def test_prediction_is_the_true_conditional(study):
    fit, _, new, covariance = study
    gain = np.linalg.solve(covariance[:12, :12], covariance[:12, 12:])
    found = fit.predict({"view1": new["view1"].iloc[:, ::-1].assign(extra=1.0)})
    assert list(found.mean) == ["view2"]
    assert np.abs(found.mean["view2"] - 10 - (new["view1"] - 10).to_numpy() @ gain).mean(axis=None) < 0.15
    expected = np.sqrt(np.diag(covariance[12:, 12:] - covariance[12:, :12] @ gain))
    np.testing.assert_allclose(found.sd["view2"].mean(), expected, rtol=0.04)
    assert fit.predict(new).mean["view2"].equals(found.mean["view2"])


def test_score_is_the_true_density_of_the_cells_present(study):
    fit, _, new, covariance = study
    rng = np.random.default_rng(0)
    holed = {name: view.mask(rng.random(view.shape) < 0.3) for name, view in new.items()}
    expected = [
        stats.multivariate_normal(cov=covariance[np.ix_(seen, seen)]).logpdf(y[seen] - 10)
        for y in np.hstack(list(holed.values()))
        for seen in [~np.isnan(y)]
    ]
    assert np.abs(fit.score_samples(holed) - expected).mean() < 0.2
    assert fit.score(holed) == pytest.approx(np.mean(expected), abs=0.04)


def test_transform_gives_the_training_factors_and_each_row_on_its_own(study):
    fit, training, new, _ = study
    pd.testing.assert_frame_equal(fit.transform(training), fit.factors)
    ragged = {"view1": new["view1"].iloc[:30], "view2": new["view2"].iloc[20:50]}
    np.testing.assert_allclose(
        fit.transform(ragged).iloc[:1], fit.transform({"view1": new["view1"].iloc[:1]})
    )


def test_imputation_keeps_what_was_observed_and_covers_what_was_not(truth):
    whole, _ = split(truth.views, 500)
    rng = np.random.default_rng(0)
    holed = {name: view.mask(rng.random(view.shape) < 0.25) for name, view in whole.items()}
    imputed = pg.GFA().fit(holed).impute()
    for name, view in whole.items():
        hidden, errors = holed[name].isna().to_numpy(), (imputed.mean[name] - view).to_numpy()
        assert np.abs(errors[~hidden]).max() < 1e-12
        assert not imputed.sd[name].to_numpy()[~hidden].any()
        assert np.mean(errors[hidden] ** 2) < 0.55 * view.var().mean()
        assert np.mean(np.abs(errors[hidden]) < 1.645 * imputed.sd[name].to_numpy()[hidden]) == pytest.approx(
            0.9, abs=0.03
        )


def test_binary_and_count_predictions_are_probabilities_and_counts():
    kinds = {"view2": "bernoulli", "view3": "poisson"}
    truth = pg.simulate_factors(
        900, (60, 15, 15), shared=2, private=0, waves=0, loading_sd=0.6, noise_variance=0.2, likelihoods=kinds
    )
    training, new = split(truth.views, 700)
    fit = pg.GFA(likelihoods=kinds).fit(training)
    found, z = fit.predict({"view1": new["view1"]}), truth.factors.iloc[700:]
    assert np.abs(found.mean["view2"] - expit(z @ truth.loadings["view2"].T)).mean(axis=None) < 0.04
    assert np.abs(np.log(found.mean["view3"] / 10) - z @ truth.loadings["view3"].T).mean(axis=None) < 0.1
    # These counts have no extra dispersion, of which the bound always finds a little.
    assert 0.8 < ((new["view3"] - found.mean["view3"]) / found.sd["view3"]).stack().std() < 1.05

    # The score of linked views is a lower bound on the density, here found by quadrature over z.
    grid = np.stack(np.meshgrid(*[np.linspace(-5, 5, 81)] * 2), axis=-1).reshape(-1, 2)
    weights = np.exp(-(grid**2).sum(axis=1) / 2)
    chances = expit(grid @ truth.loadings["view2"].to_numpy().T)
    exact = np.log(
        stats.bernoulli(chances).pmf(new["view2"].to_numpy()[:, None]).prod(axis=2) @ weights / weights.sum()
    )
    assert exact.mean() - 0.2 < fit.score({"view2": new["view2"]}) < exact.mean()


def test_new_samples_bring_their_own_groups(truth):
    batch = pd.Series(np.where(np.arange(4400) % 2, "x", "y"), truth.factors.index)
    training, new = split(
        {name: view.add(20 * (batch == "x"), axis=0) for name, view in truth.views.items()}, 4000
    )
    fit = pg.GFA().fit(training, groups=batch)
    errors = fit.predict({"view1": new["view1"]}, groups=batch).mean["view2"] - new["view2"]
    assert errors.std().max() < 3
    with pytest.raises(pg.InputError, match="Pass `groups`"):
        fit.transform(new)
    with pytest.raises(pg.InputError, match="'z'"):
        fit.transform(new, groups=["z"] * 400)


@pytest.mark.filterwarnings("ignore:All . factors")
def test_cross_validation_prefers_the_right_model_and_keeps_blocks_whole(truth):
    views, _ = split(truth.views, 200)
    scores = [pg.cross_validate(pg.GFA(k), views)["score"].mean() for k in (1, 10)]
    assert scores[1] > scores[0] + 1
    run = np.repeat([0, 1, 2], [100, 60, 40])
    by_run = pg.cross_validate(pg.GFA(), views, blocks=run, groups=run).set_index("samples")
    assert sorted(by_run.index) == [40, 60, 100]
    training, held = split(views, 160)
    plain = pg.cross_validate(pg.GFA(), views, blocks=run).set_index("samples")
    assert plain.loc[40, "score"] == pytest.approx(pg.GFA().fit(training).score(held))
    assert by_run.loc[40, "score"] == pytest.approx(plain.loc[40, "score"], abs=0.5)


def test_split_views_by_a_label_for_each_column(study):
    fit, training, *_ = study
    wide = pd.concat(training.values(), axis=1).sample(frac=1, axis=1, random_state=0)
    regions = pd.Series(wide.columns.str[:5], wide.columns)
    assert pg.GFA().fit(pg.split_views(wide, by=regions[::-1])).elbo == pytest.approx(fit.elbo, abs=0.1)


@pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::UserWarning:mudata", "ignore::DeprecationWarning"
)
def test_mudata_in_and_results_back(truth):
    views = {"view1": truth.views["view1"].iloc[:200], "view2": truth.views["view2"].iloc[50:250]}
    data = mudata.MuData({name: anndata.AnnData(view) for name, view in views.items()})
    fit = pg.GFA().fit(data)
    assert fit.elbo == pytest.approx(pg.GFA().fit(views).elbo)
    fit.annotate(data)
    np.testing.assert_array_equal(data.obsm["X_mofa"], fit.factors.loc[data.obs_names])
    np.testing.assert_array_equal(data.varm["LFs"], pd.concat(fit.loadings.values()).loc[data.var_names])
    centred = views["view2"] - views["view2"].mean()
    left = centred - np.outer(fit.factors.loc[centred.index, "factor1"], fit.loadings["view2"]["factor1"])
    share = 1 - (left**2).sum().sum() / (centred**2).sum().sum()
    assert data.uns["mofa"]["variance"]["view2"][0] == pytest.approx(100 * share)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_mofax_opens_the_exported_file(truth, tmp_path):
    views = {"zeta": truth.views["view1"].iloc[:200] * 5 + 2, "alpha": truth.views["view2"].iloc[:180]}
    fit = pg.GFA().fit(views)
    fit.to_mofa(tmp_path / "model.hdf5")
    opened = mofax.mofa_model(tmp_path / "model.hdf5")
    assert opened.views == ["zeta", "alpha"]
    np.testing.assert_array_equal(opened.get_factors(), fit.factors)
    np.testing.assert_array_equal(opened.get_weights(views="alpha"), fit.loadings["alpha"])
    shares = opened.get_variance_explained().pivot_table("R2", "View", "Factor")
    y, z, w = opened.data["zeta"]["group1"][()], opened.get_factors(), opened.get_weights(views="zeta")
    left = [((y - np.outer(*pair)) ** 2).sum() / (y**2).sum() for pair in zip(z.T, w.T, strict=True)]
    np.testing.assert_allclose(shares.loc["zeta"], 100 * (1 - np.array(left)), atol=1e-8)
    np.testing.assert_allclose(opened.data["zeta"]["group1"], views["zeta"] - views["zeta"].mean(), atol=1e-9)
    opened.close()


@dataclass(frozen=True)
class StudentNoise(pg.GammaNoise):
    def distribution(self, mean, sd):
        return dist.StudentT(3.0, mean, sd)


def test_score_under_heavy_tails_is_the_integral_over_the_factors():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3040, 2)) @ rng.normal(size=(2, 12)) + rng.normal(size=(3040, 12))
    gaussian = pg.GFA(noise=pg.GammaNoise(outliers=False), scale=False, intercept=False).fit(values[:3000])
    fit = replace(gaussian, estimate=replace(gaussian.estimate, tails=tails_of(StudentNoise())))
    new = values[3000:] + rng.normal(0, 15, (40, 12)) * (rng.random((40, 12)) < 0.1)
    new[:20][rng.random((20, 12)) < 0.2] = np.nan

    axis = np.linspace(-5, 5, 101)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    means = values[:3000].mean(axis=0) + grid @ fit.loadings["view1"].to_numpy().T
    cells = stats.t.logpdf(new[:, None], 3, means, np.sqrt(fit.noise_variance["view1"]))
    expected = logsumexp(np.nansum(cells, axis=2) + stats.norm.logpdf(grid).sum(axis=1), b=0.1**2, axis=1)
    assert np.abs(fit.score_samples(new) - expected).mean() < 0.05
    assert fit.score(new) > gaussian.score(new) + 20


def test_a_count_that_one_group_lacks_is_still_predicted_sensibly():
    model, groups = pg.GFA(likelihoods={"view1": "poisson"}), np.arange(120) % 3
    views = model.simulate(120, (10, 8), shared=1, private=0, waves=0, loading_sd=0.5).views
    counts = views["view1"]["view1_1"]
    holed = views["view1"].assign(view1_1=counts.where(groups != 2))
    fit = model.fit({**views, "view1": holed}, groups=groups)
    for found in (fit.impute(), fit.signal(), fit.predict({"view2": views["view2"]}, groups=groups)):
        ratios = found.mean["view1"]["view1_1"].groupby(groups).mean() / counts.mean()
        assert ratios.between(0.5, 2).all()
        assert found.sd["view1"]["view1_1"].median() < 3 * counts.mean()
