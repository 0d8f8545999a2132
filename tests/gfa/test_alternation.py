"""Wild rows and cells, from the fit to the saved file, against known truth and NumPyro."""

import warnings

import h5py
import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy import integrate, stats

import probgm as pg
from probgm.data import sources
from probgm.gfa.cavi import latent_missing, problem
from probgm.inference.svi import Approximation

PLAIN = pg.GFA(noise=pg.GammaNoise(outliers=False))


def simulate(seed=100, n=100, widths=(50, 30), k=3, noise=lambda rng, n: 1.0):
    """The views and their signal. `noise` gives each row's sd, for one view at a time."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n, k))
    signal = {f"v{m}": factors @ rng.normal(size=(k, d)) for m, d in enumerate(widths)}
    return {name: x + noise(rng, n) * rng.normal(size=x.shape) for name, x in signal.items()}, signal


def student(rng, n):
    return np.sqrt(5 / rng.chisquare(5, (n, 1)))


def three_loud(rng, n):
    return np.where(np.arange(n) < 3, 5.0, 1.0)[:, None]


def quietly(views, model=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pg.FitWarning)
        return (model or pg.GFA()).fit(views, **options)


def named(fit, kind):
    table = fit.outliers[fit.outliers["kind"] == kind]
    return set(map(tuple, table[["view", "sample", "feature"][: 2 + (kind == "cell")]].to_numpy()))


def contaminated(n=100, widths=(50, 30)):
    views = simulate(n=n, widths=widths, k=2, noise=three_loud)[0]
    views["v0"][10], views["v1"][20, 3], views["v1"][30, 1] = -999, 25, 5000
    return views


@pytest.mark.parametrize(
    ("code", "rows", "where"), [(-999, 1, 2), (9999, 1, 2), (9999, 1, 1), (-999, 8, 2), (12, 1, 2)]
)
def test_rows_of_a_code_for_missing_are_named_and_leave_the_factors_alone(code, rows, where):
    views, signal = simulate()
    for name in list(views)[:where]:
        views[name][:rows] = code
    with pytest.warns(pg.FitWarning, match="Samples '0'.* are wild") as caught:
        fit = pg.GFA().fit(views)
    assert len(caught) == 1  # and so no column is taken for a copy
    assert fit.n_factors == 3
    assert named(fit, "row") == {(name, row) for name in list(views)[:where] for row in range(rows)}
    assert (fit.signal().mean["v0"] - signal["v0"])[rows:].to_numpy().std() < 0.35
    assert "are wild" in fit.summary()
    assert fit.diagnose().table().loc["outliers", "status"] == "caution"


@pytest.mark.parametrize("size", [15, 1e4])
def test_wild_cells_give_the_fit_that_missing_ones_would(size):
    (views, _), rng = simulate(), np.random.default_rng(1)
    rows, columns = rng.choice(100, 12, replace=False), rng.choice(50, 12)
    missing = {**views, "v0": views["v0"].copy()}
    missing["v0"][rows, columns] = np.nan
    views["v0"][rows, columns] += size * rng.choice([-1, 1], 12)
    with pytest.warns(pg.FitWarning, match="12 wild cells"):
        fit = pg.GFA().fit(views)
    assert named(fit, "cell") == {("v0", row, f"x{d + 1}") for row, d in zip(rows, columns, strict=True)}
    np.testing.assert_allclose(fit.signal().mean["v0"], PLAIN.fit(missing).signal().mean["v0"], atol=0.01)
    np.testing.assert_allclose(fit.training_views()["v0"], views["v0"])
    np.testing.assert_allclose(fit.impute().mean["v0"], views["v0"])


@pytest.mark.parametrize(
    ("noise", "k", "n", "widths"),
    [
        (three_loud, 0, 100, (50, 30)),
        (student, 0, 100, (50, 30)),
        (student, 3, 100, (50, 30)),
    ],
)
def test_noisy_rows_take_no_factors(noise, k, n, widths):
    views = simulate(n=n, widths=widths, k=k, noise=noise)[0]
    assert quietly(views).n_factors == k < quietly(views, PLAIN).n_factors


def test_noisy_rows_of_wide_data_take_no_factor_that_matters():
    """Rows that are only a little noisier keep a weight of 1, and together can make one faint factor."""
    views = simulate(n=50, widths=(600, 200), noise=student)[0]
    assert quietly(views).select(0.002).n_factors == 3 < quietly(views, PLAIN).select(0.002).n_factors


def test_a_wild_row_in_a_held_out_fold_does_not_decide_between_models():
    views = simulate()[0]
    views["v0"][0] = -999
    with warnings.catch_warnings(action="ignore", category=pg.FitWarning):
        enough, few = (pg.cross_validate(pg.GFA(k), views, 3, progress=False)["score"].mean() for k in (5, 1))
    assert enough > few + 10


def test_wild_cells_are_missing_for_enrichment_and_for_mofa(tmp_path):
    views, sets = simulate()[0], {"set": [f"x{d}" for d in range(1, 16)]}
    clean = pg.GFA().fit({"v0": views["v0"][1:]}).enrichment(sets)
    views["v0"][0] = -999
    fit = quietly({"v0": views["v0"]})
    np.testing.assert_allclose(fit.enrichment(sets)["correlation"], clean["correlation"], atol=0.05)
    fit.to_mofa(tmp_path / "model.hdf5")
    with h5py.File(tmp_path / "model.hdf5") as file:
        assert np.isnan(file["data/v0/group1"][0]).all()


def test_weights_and_noise_are_the_true_ones():
    fit = quietly(simulate(noise=three_loud)[0])
    assert named(fit, "row") == {(name, row) for name in ("v0", "v1") for row in range(3)}
    np.testing.assert_allclose(fit.outliers["noise_ratio"], 5, rtol=0.3)
    assert fit.noise_variance["v0"].mean() == pytest.approx(1, abs=0.08)
    # The noise is the typical row's, and not the quietest one's, though most weights here are not 1.
    wide = quietly(simulate(n=50, widths=(600,), noise=student)[0])
    assert wide.sample_weights["v0"].median() == pytest.approx(1, abs=0.15)


def test_one_wild_row_or_cell_is_found_among_thousands():
    for cells, kind, place in (
        (np.s_[2345], "row", ("v0", 2345)),
        (np.s_[2345, 7], "cell", ("v0", 2345, "x8")),
    ):
        views = simulate(n=4000, widths=(30, 20))[0]
        views["v0"][cells] += 25 * np.random.default_rng(0).choice([-1, 1], views["v0"][cells].shape)
        assert place in named(quietly(views), kind)


def test_missing_values_groups_covariates_and_a_binary_view():
    views, rng = contaminated(), np.random.default_rng(2)
    side = {"groups": np.arange(100) % 5, "covariates": rng.normal(size=100)}
    views["v1"] += rng.normal(0, 3, (5, 30))[side["groups"]] + np.outer(
        side["covariates"], rng.normal(size=30)
    )
    views["v2"] = 1.0 * (simulate(widths=(50, 30, 10), k=2)[0]["v2"] > 0)
    views["v0"][rng.random((100, 50)) < 0.15] = np.nan
    fit = quietly(views, pg.GFA(likelihoods={"v2": "bernoulli"}), **side)
    assert fit.active.loc[["v0", "v1"]].any().sum() == 2
    assert named(fit, "row") == {("v0", 10), *((name, row) for name in ("v0", "v1") for row in range(3))}
    assert named(fit, "cell") == {("v1", 20, "x4"), ("v1", 30, "x2")}


@pytest.mark.parametrize(("members", "shift"), [(3, 3.0), (5, 30.0)])
def test_a_rare_subgroup_keeps_its_factor(members, shift):
    (views, _), rng = simulate(), np.random.default_rng(3)
    for x in views.values():
        x[:members] += shift * rng.normal(size=x.shape[1])
    fit = pg.GFA().fit(views)
    assert fit.n_factors == 4
    assert fit.outliers.empty


def test_skewed_factors_and_features_are_not_wild():
    rng = np.random.default_rng(4)
    factors = np.column_stack([np.exp(2 * rng.normal(size=200)), rng.normal(size=200)])
    x = factors @ rng.normal(size=(2, 40)) + rng.normal(size=(200, 40))
    x[:, 0], x[:, 1] = np.exp(1.3 * rng.normal(size=200)), np.arange(200) == 7
    fit = pg.GFA().fit(x)
    assert fit.outliers.empty
    assert fit.factors.corrwith(pd.Series(factors[:, 0])).abs().max() > 0.99


def test_clean_data_get_the_gaussian_fit_exactly_and_the_allowance_can_be_turned_off():
    views = simulate()[0]
    fit, plain = pg.GFA().fit(views), PLAIN.fit(views)
    assert fit.elbo == plain.elbo
    pd.testing.assert_frame_equal(fit.factors, plain.factors, check_exact=True)
    assert fit.diagnose().table().loc["outliers", "status"] == "ok"
    assert (fit.sample_weights == 1).all(axis=None)
    views["v0"][0] = -99
    for model in (PLAIN, pg.GFA.published()):
        assert quietly(views, model).outliers.empty
    with pytest.raises(pg.InputError, match="outliers must be"):
        pg.GammaNoise(outliers="no")


def test_factors_that_the_bound_leaves_in_the_residuals_make_no_row_wild():
    views = simulate(n=300, k=5)[0]
    assert (quietly(views, pg.GFA(2)).sample_weights == 1).all(axis=None)
    views["v0"][0] += 20 * np.random.default_rng(0).normal(size=50)
    assert named(quietly(views, pg.GFA(2)), "row") == {("v0", 0)}


@pytest.fixture(scope="module")
def small():
    views = contaminated(60, (14, 12))
    views["v0"][40:45, 2] = np.nan
    fit = quietly(views, pg.GFA(2), groups=np.arange(60) % 2)
    assert fit.n_factors == 2
    assert (fit.sample_weights[:3] < 0.25).all(axis=None)
    assert ("v1", 30, "x2") in named(fit, "cell")
    return fit


def test_elbo_is_numpyros(small):
    mirror = Approximation(small.numpyro_model(), small.numpyro_guide(), {}, np.zeros(1), True)
    ratios = mirror.sample(2000, 0, ["z"])[1]
    assert small.elbo == pytest.approx(ratios.mean(), abs=4 * ratios.std() / np.sqrt(len(ratios)))


def test_summing_the_factors_out_keeps_the_weights(small):
    with jax.enable_x64(True):
        program = handlers.substitute(small.numpyro_model(summed_out=True), small.parameters)
        site = handlers.trace(program).get_trace()["y"]
        found, centred = float(site["fn"].log_prob(site["value"])[0]), (site["value"] - site["fn"].loc)[0]
    loadings = pd.concat(small.loadings).to_numpy()
    noise = np.concatenate([x / small.sample_weights.loc[0, v] for v, x in small.noise_variance.items()])
    assert found == pytest.approx(
        stats.multivariate_normal(cov=loadings @ loadings.T + np.diag(noise)).logpdf(centred)
    )


def test_gibbs_holds_the_weights(small):
    sampled = quietly(
        small.training_views(),
        pg.GFA(2),
        groups=np.arange(60) % 2,
        method=pg.Gibbs(chains=1, warmup=30, draws=60),
    )
    pd.testing.assert_frame_equal(sampled.outliers, small.outliers, rtol=1e-3)
    assert (sampled.noise_variance["v1"] / small.noise_variance["v1"]).mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("include_data", [False, True])
def test_saving_keeps_them(small, tmp_path, include_data):
    small.save(tmp_path / "fit.nc", include_data)
    loaded, views, groups = pg.load(tmp_path / "fit.nc"), small.training_views(), np.arange(60) % 2
    pd.testing.assert_frame_equal(loaded.outliers, small.outliers)
    pd.testing.assert_frame_equal(loaded.sample_weights, small.sample_weights)
    assert loaded.score(views, groups=groups) == pytest.approx(small.score(views, groups=groups))
    assert (5000 in loaded.study.wild["v1"].values.round()) == include_data
    if include_data:
        pd.testing.assert_frame_equal(loaded.signal().mean["v1"], small.signal().mean["v1"])


def test_new_samples_are_weighted_too_and_their_score_is_the_mixtures():
    views = simulate(
        n=1100, widths=(40,), k=2, noise=lambda rng, n: np.where(np.arange(n) % 10, 1, 4)[:, None]
    )[0]
    fit, new = quietly(views["v0"][:1000]), views["v0"][1000:1002]
    loadings, noise = fit.loadings["view1"].to_numpy(), np.diag(fit.noise_variance["view1"])
    rate, mean = (fit.sample_weights != 1).mean(axis=None), fit.signal().mean["view1"].mean()

    def density(row, weight):
        return stats.multivariate_normal(mean, loadings @ loadings.T + noise / weight).pdf(row)

    weights = np.geomspace(0.01, 4, 100)
    for row, score in zip(new, fit.score_samples(new), strict=True):
        wild = integrate.trapezoid([density(row, u) for u in weights], weights) / 4
        assert score == pytest.approx(np.log((1 - rate) * density(row, 1) + rate * wild), abs=0.6)
    spoiled = new.copy()
    spoiled[1, 0] = -999
    np.testing.assert_allclose(fit.transform(spoiled), fit.transform(new), atol=0.15)


@pytest.mark.parametrize("options", [{"stream": True}, {"device": "cpu"}])
def test_streams_and_devices_agree_with_memory(monkeypatch, options):
    monkeypatch.setattr(sources, "PIECE_CELLS", 1)
    views, model = contaminated(256, (14, 12)), pg.GFA(3, tolerance=1e-8)
    held, fit = quietly(views, model), quietly(views, model, **options)
    pd.testing.assert_frame_equal(fit.outliers, held.outliers, rtol=0.01)
    assert fit.elbo == pytest.approx(held.elbo, abs=0.1)
    np.testing.assert_allclose(fit.factors, held.factors, atol=0.02)


@pytest.mark.parametrize(("module", "limit"), [(problem, "_WIDE"), (latent_missing, "_LEAST_CELLS")])
def test_the_solvers_routes_for_many_missing_values_keep_the_weights(monkeypatch, module, limit):
    views = simulate(n=40, widths=(120,), noise=three_loud)[0]
    views["v0"][np.random.default_rng(5).random((40, 120)) < 0.1] = np.nan
    direct = quietly(views)
    # A prepared study keeps its weights, and starts from nothing.
    job = pg.Job(views, {}, direct.method, 0, None, False, 1, pg.inference.passes.Placement(), False)
    expected = pg.GFA()._closed_form(direct.study, job).elbo
    monkeypatch.setattr(module, limit, 0)
    assert pg.GFA()._closed_form(direct.study, job).elbo == pytest.approx(expected, abs=0.1)
