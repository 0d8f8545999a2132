"""Tails, transforms, hidden factors, latent levels, covariates and edge weights, against the truth."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import logsumexp
from sklearn.decomposition import FactorAnalysis
from sklearn.metrics import adjusted_rand_score

import probgm as pg
from probgm.data import sources
from probgm.ggm.em.latent import definite

pytestmark = pytest.mark.filterwarnings("ignore::probgm.FitWarning")

PLAIN = {"components": "gaussian", "transform": False, "hidden_factors": 0, "discrete": False}
TRUTH = pg.simulate_mixture((200, 160), 10, shift=2.0, seed=3)
X, CENTRES = TRUTH.data, TRUTH.means[TRUTH.labels]


def random(seed=0):
    return np.random.default_rng(seed)


def chain(r, n, p=6, correlation=0.5):
    return r.multivariate_normal(np.zeros(p), correlation ** abs(np.arange(p) - np.arange(p)[:, None]), n)


def right(fit):
    return fit.n_groups == 2 and adjusted_rand_score(TRUTH.labels, fit.labels) > 0.9


ONE = {
    "student": lambda r: r.normal(size=(500, 6)) / np.sqrt(r.chisquare(5, (500, 1)) / 5),
    "gamma": lambda r: r.gamma(3, size=(500, 6)),
    "uniform": lambda r: r.random((500, 4)),
    "coin": lambda r: np.column_stack([r.integers(2, size=500), r.normal(size=(500, 5))]),
    "dropouts": lambda r: r.lognormal(2, 0.3, (500, 6)) * (r.random((500, 6)) > 0.2),
    "floor": lambda r: np.maximum(chain(r, 500) + 0.3, 0),
}


@pytest.mark.parametrize("name", ONE)
def test_one_population_stays_one_where_plain_gaussians_split_it(name):
    x = ONE[name](random())
    assert pg.MixtureGGM(3).fit(x).n_groups == 1
    assert pg.MixtureGGM(3, criterion="bic", **PLAIN).fit(x).n_groups > 1


def test_components_that_only_patch_one_shape_are_one_subgroup():
    x = random().random((4000, 3))
    assert pg.MixtureGGM(2, **PLAIN).fit(x[:, :2] + x[:, 2:] ** 3).n_groups == 1
    assert pg.MixtureGGM(2, criterion="bic", **PLAIN).fit(x[:, :2] + x[:, 2:] ** 3).n_groups == 2


def test_a_valley_keeps_overlapping_subgroups_apart_among_many_rows():
    x = random().normal(size=(6000, 3))
    x[:3000, :2] += 2
    assert pg.MixtureGGM(3).fit(x).n_groups == 2


@pytest.mark.parametrize("factors", [0, None])
def test_one_strongly_correlated_gaussian_is_not_split(factors):
    r = random()
    x = r.normal(size=(2000, 3)) @ r.normal(size=(3, 20)) + 0.5 * r.normal(size=(2000, 20))
    fit = pg.MixtureGGM(2, hidden_factors=factors).fit(x)
    assert (fit.n_groups, fit.n_factors) == (1, 3 if factors is None else 0)


def test_gaussian_subgroups_get_no_part(clear_fit):
    assert clear_fit.component.is_conjugate
    assert set(clear_fit.scales["scale"]) == {"as given"}
    assert clear_fit.loadings.empty


def test_the_degrees_of_freedom_and_the_scale_are_learned():
    x = CENTRES + (X - CENTRES) / np.sqrt(random().chisquare(4, (360, 1)) / 4)
    fit = pg.MixtureGGM().fit(x)
    assert right(fit)
    assert 3 < fit.component.df < 5.5
    ratios = np.diagonal(fit.precisions, axis1=1, axis2=2) / np.diagonal(TRUTH.precisions, axis1=1, axis2=2)
    assert np.median(ratios) == pytest.approx(1, abs=0.12)
    assert f"{fit.component.df:g} degrees of freedom" in fit.summary()


def test_a_transform_is_learned_where_it_is_needed_and_means_are_medians(edge_f1):
    x = X.assign(**{name: np.exp(X[name] / 2) for name in ("x2", "x9")}, x10=-np.exp(X["x10"] / 2))
    fit = pg.MixtureGGM().fit(x)
    assert right(fit)
    assert fit.scales.index[fit.scales["scale"] == "power"].tolist() == ["x2", "x9", "x10"]
    assert fit.transform(x).corrwith(X).abs().min() > 0.98
    assert edge_f1(fit, TRUTH) > edge_f1(pg.MixtureGGM().fit(X), TRUTH) - 0.1
    np.testing.assert_allclose(fit.means["x2"], np.exp(TRUTH.means[:, 1] / 2), rtol=0.2)
    table = fit.intervals("means").xs("x2", level="variable")
    assert ((table["lower"] < fit.means["x2"]) & (fit.means["x2"] < table["upper"])).all()
    assert (
        stats.ks_2samp(pd.concat([fit.simulate(seed=s) for s in range(10)])["x9"], x["x9"]).statistic < 0.08
    )


@pytest.mark.parametrize("transform", ["power", "rank"])
def test_scores_are_a_density_of_the_data_under_a_transform(transform):
    x = 100 * np.exp(0.3 * chain(random(), 400, 2))
    fit = pg.MixtureGGM(1, transform=transform, components="gaussian").fit(x)
    steps = np.linspace(-50, 450, 1200)
    grid = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    assert np.exp(fit.score_samples(grid)).sum() * np.ptp(steps[:2]) ** 2 == pytest.approx(1, abs=0.01)


def test_hidden_factors_without_edges_are_factor_analysis():
    r = random()
    x = r.normal(size=(400, 2)) @ r.normal(size=(2, 9)) + r.normal(size=(400, 9))
    fit = pg.MixtureGGM(1, lambdas=(0, 5, 0), hidden_factors=2, base_priors=False).fit(x)
    peer = FactorAnalysis(2, tol=1e-8, svd_method="lapack").fit(x)
    assert fit.score(x) == pytest.approx(peer.score(x), abs=1e-3)
    np.testing.assert_allclose(
        fit.loadings @ fit.loadings.T, peer.components_.T @ peer.components_, atol=0.05
    )


@pytest.fixture(scope="module")
def confounded():
    truth, r = pg.simulate_mixture((250, 200), 20, shift=2.0, seed=1), random()
    return truth, truth.data + r.normal(size=(450, 2)) @ r.normal(0, 1.0, (2, 20))


def test_networks_are_what_remains_given_the_hidden_factors(confounded, edge_f1):
    truth, x = confounded
    fit = pg.MixtureGGM().fit(x)
    assert (fit.n_groups, fit.n_factors) == (2, 2)
    assert (
        edge_f1(fit, truth) > edge_f1(pg.MixtureGGM(2, fusion=False, hidden_factors=0).fit(x), truth) + 0.15
    )
    covariances = np.linalg.inv(fit.precisions) + (fit.loadings @ fit.loadings.T).to_numpy()
    each = [
        stats.multivariate_normal(m, c).logpdf(x)
        for m, c in zip(fit.means.to_numpy(), covariances, strict=True)
    ]
    np.testing.assert_allclose(fit.score_samples(x), logsumexp(each, 0, fit.weights.to_numpy()[:, None]))
    assert np.diff(fit.trace).min() > -1e-10
    assert np.abs(fit.simulate().corr() - x.corr()).to_numpy().mean() < 0.08


def test_subgroups_that_differ_a_little_in_every_mean_are_found():
    r, labels = random(), np.arange(120) % 3
    scores = np.array([[0, 0, 0], [6, 0, 0], [0, 6, 0]])[labels] + r.normal(size=(120, 3))
    fit = pg.MixtureGGM().fit(scores @ r.normal(0, 0.4, (3, 60)) + r.normal(size=(120, 60)))
    assert adjusted_rand_score(labels, fit.labels) > 0.9
    assert len(fit.edges) <= 2 * fit.n_groups


def test_the_probabilities_of_levels_are_near_scipys_and_edges_are_those_of_the_latent_variables():
    x = np.digitize(chain(random(), 3000, 3), [-0.5, 0.7]).astype(float)
    fit = pg.MixtureGGM(1).fit(x)
    assert set(fit.scales["kind"]) == {"ordinal"}
    assert fit.partial_correlations[0, 0, 1] == pytest.approx(1 / np.sqrt(5), abs=0.05)
    cuts = np.array([each.cuts.clip(-9, 9) for each in fit.data.margins.levels.ordinals])
    latent = stats.multivariate_normal(fit.mixture.means[0], fit.mixture.covariances[0], seed=0)
    patterns = np.unique(x, axis=0).astype(int)
    exact = [latent.cdf(cuts[range(3), each + 1], lower_limit=cuts[range(3), each]) for each in patterns]
    np.testing.assert_allclose(np.exp(fit.score_samples(patterns)), exact, atol=0.004)
    assert set(np.unique(fit.simulate())) == {0, 1, 2}


def test_ordinal_answers_keep_their_subgroups():
    assert right(pg.MixtureGGM(3).fit(np.digitize(X, [-2, -0.7, 0.7, 2])))


def test_a_floor_that_goes_with_other_columns_is_censored_and_other_zeros_are_dropouts():
    r = random()
    x = chain(r, 1500, 4) + 0.5
    x[:, 0], x[:, 3] = np.maximum(x[:, 0], 0), x[:, 3] * (r.random(1500) > 0.3)
    fit = pg.MixtureGGM(1).fit(x)
    assert fit.scales["kind"].tolist() == ["censored", "continuous", "continuous", "dropouts"]
    np.testing.assert_allclose(fit.means, 0.5, atol=0.1)
    np.testing.assert_allclose(np.diagonal(fit.partial_correlations[0], 1), [0.447, 0.4, 0.447], atol=0.06)
    assert np.exp(fit.score(np.array([np.nan] * 3 + [0]))) == pytest.approx((x[:, 3] == 0).mean())
    np.testing.assert_allclose((fit.simulate() == 0).mean(), (x == 0).mean(axis=0), atol=0.05)


@pytest.fixture(scope="module")
def batches():
    r = random()
    age = 50 + 10 * r.normal(size=360) + 8 * TRUTH.labels
    side = pd.DataFrame({"age": age, "site": r.choice(["a", "b"], 360)}, X.index)
    return X + np.outer(age, np.linspace(-0.2, 0.2, 10)) + 6 * (side[["site"]] == "b").to_numpy(), side


def test_covariates_are_fitted_with_the_subgroups_that_they_go_with(batches):
    x, side = batches
    fit = pg.MixtureGGM().fit(x, covariates=side)
    assert right(fit)
    assert not right(pg.MixtureGGM().fit(x))
    np.testing.assert_allclose(fit.effects.loc["age"], np.linspace(-0.2, 0.2, 10), atol=0.025)
    np.testing.assert_allclose(fit.effects.loc["site=b"] - fit.effects.loc["site=a"], 6, atol=0.5)
    assert fit.predict(x[:20], covariates=side[:20]).equals(fit.labels[:20])
    with pytest.raises(pg.InputError, match="new samples need theirs"):
        fit.predict(x)
    model = pg.MixtureGGM(2, fusion=False)
    assert (
        pg.cross_validate(model, x, 2, covariates=side)["score"].mean()
        > pg.cross_validate(model, x, 2)["score"].mean() + 0.5
    )


def test_many_covariates_invent_no_subgroups():
    truth = pg.simulate_mixture((90, 70), 8, shift=2.5, seed=1)
    fit = pg.MixtureGGM(4).fit(truth.data, covariates=random().normal(size=(160, 40)))
    assert adjusted_rand_score(truth.labels, fit.labels) == 1


def test_a_code_for_missing_values_is_named():
    x = X.copy()
    x.iloc[[3, 40, 41], 1] = x.iloc[[7, 90], 4] = -999
    notes = [pg.MixtureGGM().prepare(each).warnings for each in (x, X.round().clip(-3, 3), 1 * (X > 0))]
    assert [sum("-999 lies far from all others in 'x2'" in note for note in each) for each in notes] == [
        1,
        0,
        0,
    ]
    assert not any("lies far" in note for note in (*notes[1], *notes[2]))


def test_a_variance_that_rounding_took_below_zero_is_mended():
    mended = definite(np.array([np.diag([1.0, 2.0]), np.diag([1.0, -1e-41])]))
    np.testing.assert_allclose(mended, [np.diag([1.0, 2.0]), np.diag([1.0, 0.0])], atol=1e-12)


def test_edge_weights_keep_an_edge_in_or_out():
    x = pd.DataFrame(chain(random(), 300, 4), columns=list("abcd"))
    listed = pd.DataFrame({"source": ["a", "d"], "target": ["b", "a"], "weight": [np.inf, 0]})
    matrix = pd.DataFrame(1.0, x.columns, x.columns)
    matrix.loc["a", "b"] = matrix.loc["b", "a"] = np.inf
    matrix.loc["a", "d"] = matrix.loc["d", "a"] = 0
    for weights, expected in [
        (None, [1, 0]),
        (listed, [0, 1]),
        (matrix[::-1], [0, 1]),
        (matrix.to_numpy(), [0, 1]),
    ]:
        fit = pg.MixtureGGM(1, edge_weights=weights).fit(x)
        assert (fit.precisions[0, 0, [1, 3]] != 0).values.tolist() == expected


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"edge_weights": [[1, 2], [3, 1]]}, {}, "not symmetric"),
        ({"edge_weights": [[1, -1], [-1, 1]]}, {}, "negative or missing"),
        ({"edge_weights": (("x1", "y", 2),)}, {}, "names 'y'"),
        ({"edge_weights": "file"}, {}, "not a table of numbers"),
        ({"edge_weights": np.zeros((3, 3))}, {}, "3 unnamed rows, and the data 10 columns"),
        ({"edge_weights": (("x1", "x2", 0), ("x2", "x1", 2))}, {}, "two different weights"),
        ({}, {"covariates": 2 * X["x2"] + 1}, "determine these columns exactly: 'x2'"),
        ({"hidden_factors": 5}, {}, "at most 4 hidden factors"),
        ({"transform": "log"}, {}, "transform must be one of"),
        ({}, {"covariates": np.ones(360)}, "the same for every sample"),
        ({}, {"covariates": np.arange(360), "stream": True}, "covariates needs the data in memory"),
        ({}, {"method": "nuts"}, "latent variables of .*'x1'"),
    ],
)
def test_what_cannot_be_fitted_is_refused(settings, options, message):
    with pytest.raises(pg.InputError, match=message):
        pg.MixtureGGM(**settings).fit(X.assign(x1=1.0 * (X["x1"] > 0)), **options)


@pytest.fixture(scope="module", params=["continuous", "discrete"])
def everything(request, batches):
    """A fit with every part, and its arguments."""
    r, (x, side) = random(), batches
    x = x + r.normal(size=(360, 1)) * r.normal(size=10)
    x = x.assign(x1=np.exp(x["x1"] / 8), x5=x["x5"] * (r.random(360) > 0.2))
    if request.param == "discrete":
        x = x.assign(x2=1.0 * (x["x2"] > x["x2"].median()), x3=x["x3"].clip(x["x3"].quantile(0.3)))
    x = x.mask(r.random(x.shape) < 0.02)
    model = pg.MixtureGGM(
        2, fusion=False, components="student", hidden_factors=1, edge_weights=(("x1", "x2", 0.5),)
    )
    return model.fit(x, covariates=side, labels=TRUTH.labels[::9]), x, side


def test_the_solvers_objective_is_the_declared_log_density(everything):
    fit = everything[0]
    assert right(fit)
    assert fit.scales.loc["x1", "scale"] == "power"
    with jax.enable_x64(True):
        declared = jax.jit(lambda values: log_density(fit.numpyro_model(), (), {}, values)[0])(fit.parameters)
    assert float(declared) / 360 == pytest.approx(fit.objective, abs=1e-8)


def test_every_part_is_saved_and_reported(everything, tmp_path):
    fit, x, side = everything
    fit.save(tmp_path / "fit.nc", include_data=True)
    loaded = pg.load(tmp_path / "fit.nc")
    assert (loaded.model, loaded.summary()) == (fit.model, fit.summary())
    for name, table in fit.tables().items():
        pd.testing.assert_frame_equal(loaded.tables()[name], table)
    for call in (
        lambda f: f.score_samples(x, covariates=side).to_frame(),
        lambda f: f.intervals("edges"),
        lambda f: f.simulate(),
        lambda f: f.stability(2).edges,
        lambda f: f.to_arviz(2).log_likelihood["y"].to_dataframe(),
    ):
        pd.testing.assert_frame_equal(call(loaded), call(fit))
    for words in ("1 hidden factor", "learned scale", "dropout in 'x5'", "adjusted for 'age', 'site'"):
        assert words in fit.summary()


def test_streams_learn_the_same_parts(monkeypatch, confounded):
    monkeypatch.setattr(sources, "PIECE_CELLS", 1)
    x = confounded[1].assign(x1=lambda x: np.exp(x["x1"] / 3), x20=lambda x: 1.0 * (x["x20"] > 0))
    model = pg.MixtureGGM(2, fusion=False)
    held, streamed = model.fit(x), model.fit(x, stream=True)
    assert (held.n_factors, *held.scales["scale"].iloc[[0, -1]]) == (2, "power", "latent")
    np.testing.assert_allclose(streamed.precisions, held.precisions, atol=1e-5)
    assert streamed.objective == pytest.approx(held.objective)


def test_a_sampler_holds_the_parts_and_agrees_with_the_closed_form():
    r = random()
    x = r.normal(size=(400, 1)) * np.linspace(1, 2, 5) + r.normal(size=(400, 5))
    x[:, 0] = np.exp(x[:, 0] / 2)
    model = pg.MixtureGGM(1, hidden_factors=1)
    closed, sampled = model.fit(x), model.fit(x, method=pg.NUTS(draws=300, warmup=100, chains=1))
    for what in ("edges", "means"):
        table, expected = sampled.intervals(what), closed.intervals(what)
        assert ((table["mean"] - expected["mean"]) / expected["sd"]).abs().max() < 1
        # The closed form takes the factors' part of the scatter as known, so its edges are narrower.
        assert (table["sd"] / expected["sd"]).between(0.7, 1.4 if what == "means" else 3).all()
    assert sampled.score(x) == pytest.approx(closed.score(x), abs=0.01)


def test_strongly_correlated_binary_columns_have_intervals():
    r = random(1)
    fit = pg.MixtureGGM(2, fusion=False).fit(
        1.0 * (r.normal(size=(300, 1)) + 0.4 * r.normal(size=(300, 6)) > 0)
    )
    assert np.isfinite(fit.intervals("edges")).all(axis=None)
