"""Whole fits under each likelihood, against known truth."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions as dist
from scipy import sparse
from scipy.special import expit, softmax

import probgm as pg

NAMES = ["bernoulli", "poisson", "negative_binomial", "ordinal", "categorical", "student"]


def span(truth, fit):
    """The mean multiple correlation of the true factors with the fit's."""
    found = np.column_stack([np.ones(len(truth)), fit.factors])
    left = truth - found @ np.linalg.lstsq(found, truth)[0]
    return np.sqrt(1 - left.var(axis=0) / truth.var(axis=0)).mean()


def overdispersed(n=300, d=40, seed=0):
    rng = np.random.default_rng(seed)
    factors, depths, size = rng.normal(size=(n, 2)), rng.uniform(2, 20, n), np.geomspace(0.5, 10, d)
    rates = depths[:, None] * np.exp(factors @ rng.normal(0, 0.6, (2, d)))
    return {"y": rng.negative_binomial(size, size / (size + rates))}, depths, size, factors


@pytest.mark.parametrize(
    ("likelihood", "n"), [("poisson", 500), ("negative_binomial", 500), ("bernoulli", 1000)]
)
def test_factors_are_found_in_rare_events(likelihood, n):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(n, 3))
    signal = -3 + 0.4 * factors @ rng.normal(size=(3, 200))
    values = (
        rng.random(signal.shape) < expit(signal) if likelihood == "bernoulli" else rng.poisson(np.exp(signal))
    )
    fit = pg.GFA(likelihoods={"y": likelihood}).fit({"y": values})
    assert fit.n_factors == 3
    assert span(factors, fit) > 0.74


@pytest.mark.parametrize("likelihood", NAMES)
def test_nothing_is_found_in_independent_values(likelihood):
    model = pg.GFA(likelihoods={"view1": likelihood})
    assert model.fit(model.simulate(300, (12, 10), shared=0, private=0, waves=0).views).n_factors == 0


@pytest.mark.parametrize("likelihood", NAMES)
def test_each_is_the_same_fit_streamed_and_saved_with_holes_groups_and_covariates(likelihood, tmp_path):
    model, rng = pg.GFA(likelihoods={"view1": likelihood}), np.random.default_rng(0)
    views = model.simulate(200, (8, 10), shared=2, private=0, waves=0, noise_variance=1, loading_sd=0.8).views
    holes = rng.random((200, 1 if likelihood == "categorical" else 8)) < 0.1
    views["view1"] = views["view1"].mask(np.broadcast_to(holes, (200, 8)))
    side = {"groups": rng.integers(3, size=200), "covariates": rng.normal(size=200)}
    fit = model.fit(views, **side)
    assert (fit.n_factors, fit.converged) == (2, True)
    assert np.diff(fit.trace[-8:]).min() > -0.01
    assert model.fit(views, stream=True, **side).elbo == pytest.approx(fit.elbo, abs=0.05)
    np.testing.assert_allclose(fit.transform(views, **side), fit.factors, atol=0.05)
    fit.save(tmp_path / "fit.nc")
    loaded = pg.load(tmp_path / "fit.nc")
    assert loaded.score(views, **side) == pytest.approx(fit.score(views, **side))
    pd.testing.assert_frame_equal(
        loaded.predict(views, **side).sd["view1"], fit.predict(views, **side).sd["view1"]
    )


def test_a_device_gives_the_same_fit_under_every_likelihood():
    model = pg.GFA(3, likelihoods={f"view{m + 1}": name for m, name in enumerate(NAMES)})
    views = model.simulate(100, [4] * 6, shared=2, private=0, waves=0, loading_sd=0.8).views
    assert model.fit(views, device="cpu").elbo == pytest.approx(model.fit(views).elbo, abs=0.05)


@pytest.mark.parametrize("likelihood", ["bernoulli", "negative_binomial"])
def test_intervals_cover_the_signal_of_rare_features(likelihood):
    rng = np.random.default_rng(1)
    signal = np.linspace(-4, 0, 120) + rng.normal(size=(400, 2)) @ rng.normal(0, 0.6, (2, 120))
    expected = expit(signal) if likelihood == "bernoulli" else np.exp(signal)
    values = rng.random(signal.shape) < expected if likelihood == "bernoulli" else rng.poisson(expected)
    table = pg.GFA(likelihoods={"y": likelihood}).fit({"y": values}).intervals("signal")
    held = table.assign(truth=expected.ravel()).eval("lower < truth < upper").to_numpy().reshape(signal.shape)
    assert 0.86 < held.mean() < 0.93
    assert 0.83 < held[:, :40].mean() < 0.95


def test_a_factor_that_has_faded_to_nothing_is_not_reported():
    rng = np.random.default_rng(11)
    signal = np.linspace(-4, 0, 100) + rng.normal(size=(500, 3)) @ rng.normal(0, 0.8, (100, 3)).T
    assert (
        pg.GFA(likelihoods={"y": "bernoulli"}).fit({"y": rng.random(signal.shape) < expit(signal)}).n_factors
        == 3
    )


def test_each_features_dispersion_is_learned():
    views, depths, size, factors = overdispersed()
    fit = pg.GFA(likelihoods={"y": "negative_binomial"}).fit(views, offsets=depths)
    assert (fit.n_factors, span(factors, fit) > 0.95) == (2, True)
    assert np.abs(np.log(fit.likelihood_variables["y"]["size"] / size)).mean() < 0.15
    draws = fit.to_arviz(400).posterior["y.size"].quantile([0.05, 0.95], ["chain", "draw"]).to_numpy()
    assert 0.75 < np.mean((draws[0] < size) & (size < draws[1])) < 1


def test_overdispersed_counts_under_a_poisson_are_named():
    views, depths, *_ = overdispersed(150, 30)
    with pytest.warns(pg.FitWarning) as caught:
        pg.GFA(3, likelihoods={"y": "poisson"}).fit(views, offsets=depths)
    assert any("negative_binomial" in str(each.message) for each in caught)


def test_a_users_likelihood_with_variables_gives_the_built_in_fit():
    @dataclass(frozen=True)
    class Counts(pg.Likelihood):
        takes_offsets = True

        def distribution(self, signal):
            size = numpyro.sample("size", dist.LogNormal(np.log(10), 2).expand(signal.shape[-1:]).to_event())
            return dist.NegativeBinomial2(jnp.exp(signal), size)

    views, depths, *_ = overdispersed(150, 15)
    views["y"] = np.where(np.random.default_rng(0).random(views["y"].shape) < 0.05, np.nan, views["y"])
    own, built = (
        pg.GFA(likelihoods={"y": x}).fit(views, offsets=depths) for x in (Counts(), "negative_binomial")
    )
    assert own.method.name == "closed_form"
    np.testing.assert_allclose(own.factors, built.factors, atol=0.1)
    np.testing.assert_allclose(own.parameters["y.size"], built.parameters["y.size"], rtol=0.15)


def test_sparse_counts_in_single_precision_give_the_fit_in_double(monkeypatch):
    views, depths, *_ = overdispersed()
    model = pg.GFA(likelihoods={"y": "negative_binomial"})
    exact = model.fit(views, offsets=depths)
    monkeypatch.setattr("probgm.gfa.data.prepare._LEAST_SINGLE_CELLS", 0)
    single = model.fit({"y": sparse.csr_array(views["y"])}, offsets=depths, stream=True)
    assert single.study.codings["y"].single
    assert single.elbo == pytest.approx(exact.elbo, abs=0.1)
    assert not model.prepare({"y": views["y"] * 1000}).codings["y"].single


@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial"])
def test_markers_of_a_rare_type_do_not_throw_the_steps(likelihood):
    rng = np.random.default_rng(0)
    rare = np.arange(400) < 6
    signal = rng.normal(0, 3, 60) + rng.normal(size=(400, 1)) * rng.normal(0, 0.5, 60)
    signal[:, :10] = -3 + 9 * rare[:, None]
    fit = pg.GFA(likelihoods={"y": likelihood}).fit({"y": rng.poisson(np.exp(signal))})
    assert (fit.n_factors, fit.converged) == (2, True)
    assert fit.signal().mean["y"].iloc[:6, :10].to_numpy() == pytest.approx(np.exp(6), rel=0.3)


def test_wild_cells_do_not_bend_a_student_view():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(150, 2))
    signal = 50 + 10 * factors @ rng.normal(size=(2, 20))
    values = np.where(rng.random(signal.shape) < 0.02, 9999, signal + rng.normal(0, 4, signal.shape))
    fit = pg.GFA(likelihoods={"y": "student"}).fit({"y": values})
    assert fit.n_factors == 2
    assert np.sqrt(np.mean((fit.signal().mean["y"].to_numpy() - signal) ** 2)) < 2


def test_cutpoints_are_learned_and_answers_keep_their_levels():
    rng = np.random.default_rng(0)
    latent = rng.logistic(rng.normal(size=(1500, 2)) @ rng.normal(size=(2, 10)))
    answers = np.digitize(latent, [-3, -0.5, 0, 2]) - 2.0
    fit = pg.GFA(likelihoods={"y": "ordinal"}).fit({"y": answers})
    np.testing.assert_allclose(fit.parameters["y.gaps"].mean(axis=0), [2.5, 0.5, 2], rtol=0.07)
    assert set(fit.simulate()["y"].stack()) == {-2, -1, 0, 1, 2}
    with pytest.raises(pg.InputError, match="whole numbers from -2 to 2"):
        fit.transform({"y": answers + 1})
    answers[0, 0] = 3  # a level that one fold lacks
    assert pg.cross_validate(fit.model, {"y": answers[:200]}, 2, progress=False)["score"].notna().all()


def test_a_factor_that_is_left_out_still_counts_in_the_mean_and_spread_of_counts(tmp_path):
    views, depths, *_ = overdispersed()
    fit = pg.GFA(likelihoods={"y": "negative_binomial"}).fit(views, offsets=depths).select(factors=[0])
    fit.save(tmp_path / "fit.nc", include_data=True)
    for each in (fit, pg.load(tmp_path / "fit.nc")):
        moved = np.abs(each.estimate.views["y"].dropped) > 0.5
        ratios = each.signal().mean["y"].sum().to_numpy() / views["y"].sum(axis=0)
        assert np.median(ratios[moved]) == pytest.approx(1, abs=0.15)


def test_classes_that_some_groups_lack_do_not_send_the_ascent_downhill():
    model = pg.GFA(likelihoods={"view1": "categorical"})
    views = model.simulate(120, (3, 20), shared=2, private=0, waves=0, loading_sd=2).views
    fit = model.fit(views, groups=np.arange(120) % 20)
    assert (fit.n_factors, fit.converged, fit.elbo) == (2, True, pytest.approx(fit.trace.max()))


def test_a_class_label_is_predicted_with_probabilities_that_sum_to_one():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(500, 2))
    chances = softmax(factors @ [[2, -2, 0], [1, 1, -2]], axis=1)
    labels = pd.Series(np.array(["Basal", "Her2", "LumA"])[rng.multinomial(1, chances).argmax(axis=1)])
    x = pd.DataFrame(factors @ rng.normal(size=(2, 30)) + rng.normal(size=(500, 30)))
    model, views = (
        pg.GFA(likelihoods={"type": "categorical"}),
        {"x": x[:400], "type": labels[:400].mask(x[0] > 2)},
    )
    fit = model.fit(views)
    predicted = fit.predict({"x": x[400:]}).mean["type"]
    assert predicted.columns.tolist() == ["Basal", "Her2", "LumA"]
    np.testing.assert_allclose(predicted.sum(axis=1), 1)
    assert np.abs(predicted - chances[400:]).to_numpy().mean() < 0.07
    assert pg.cross_validate(model, views, 2, progress=False)["score"].notna().all()
    with pytest.raises(pg.InputError, match="no class 'LumB'"):
        fit.transform({"type": pd.Series(["LumB", "Her2"])})


@pytest.mark.parametrize(
    ("likelihood", "values", "message"),
    [
        ("ordinal", [[1, 2], [2, 2.5], [3, 1]], "has 2.5 in column 'x2'"),
        ("ordinal", [[1, 2], [2, 99], [3, 1]], "NaN and no other code"),
        ("negative_binomial", [[1, 2], [2, -1], [3, 1]], "whole counts"),
        ("categorical", [[1, 0], [1, 1], [0, 1]], "a single 1"),
        ("categorical", [["a", "b"], ["a", "c"], ["b", "b"]], "its own categorical view"),
        ("categorical", [["a"], ["b"], ["c"]], "3 classes among the 3 labels"),
    ],
)
def test_values_that_a_likelihood_cannot_have_are_refused(likelihood, values, message):
    with pytest.raises(pg.InputError, match=message):
        pg.GFA(likelihoods={"y": likelihood}).fit(
            {"y": pd.DataFrame(values).rename(columns=lambda j: f"x{j + 1}")}
        )
