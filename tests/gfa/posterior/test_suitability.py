"""Each warning about the data, where it is due and where it is not. Any other warning fails a test."""

import numpy as np
import pytest

import probgm as pg
from probgm.data import sources


def signal(rng, n=200, width=40):
    return rng.normal(size=(n, 2)) @ rng.normal(size=(2, width))


@pytest.mark.parametrize("stream", [False, True])
def test_a_view_that_is_copied_to_both_samples_of_a_patient_is_named(stream):
    rng = np.random.default_rng(0)
    views = {"own": signal(rng) + rng.normal(size=(200, 40)), "noise": rng.normal(size=(200, 20))}
    views["noise"][:, :3][rng.random((200, 3)) < 0.1] = np.nan
    side = {"covariates": rng.normal(size=200), "stream": stream}
    pg.GFA().fit(views, **side)
    views["noise"][1::2] = views["noise"][::2]
    with pytest.warns(
        pg.FitWarning, match="Samples '1', '3', .* and 95 more repeat '0', '2', .* in view 'noise'"
    ):
        pg.GFA().fit(views, **side)


def test_one_repeated_row_is_named_and_rows_that_agree_by_chance_are_not():
    rng = np.random.default_rng(1)
    x = signal(rng) + rng.normal(size=(200, 40))
    ratings = np.clip(np.rint(x[:, :5] / 2 + 3), 1, 5)
    assert len(np.unique(ratings, axis=0)) < 180
    pg.GFA().fit(ratings)
    x[150] = x[20]
    with pytest.warns(pg.FitWarning, match="Samples '150' repeat '20'"):
        pg.GFA().fit(x)


def test_copied_binary_rows_are_named_and_empty_ones_are_not():
    rng = np.random.default_rng(2)
    model, x = pg.GFA(likelihoods={"view1": "gaussian"}), 1.0 * (rng.random((200, 100)) < 0.2)
    x[:30] = 0
    pg.GFA(likelihoods={"view1": "gaussian"}, noise=pg.GammaNoise(outliers=False)).fit(
        x[:, :40] * (rng.random((200, 40)) < 0.2)
    )
    x[101::2] = x[100::2]
    with pytest.warns(pg.FitWarning, match="repeat"):
        model.fit(x)


@pytest.mark.parametrize("likelihood", ["bernoulli", "poisson", "negative_binomial"])
def test_binary_or_count_values_left_as_gaussian_are_named_with_their_likelihood(likelihood):
    rng = np.random.default_rng(3)
    rates = np.exp(1 + 0.2 * signal(rng))
    x = {
        "bernoulli": rng.random(rates.shape) < rates / 6,
        "poisson": rng.poisson(rates),
        "negative_binomial": rng.poisson(rng.gamma(2, rates / 2)),
    }[likelihood] * np.where(rng.random(rates.shape) < 0.05, np.nan, 1)
    with pytest.warns(pg.FitWarning, match="fitted as Gaussian") as caught:
        pg.GFA(noise=pg.GammaNoise(outliers=False)).fit({"x": x}, groups=np.arange(200) % 3)
    assert caught[0].message.remedies[0].settings == {"likelihoods": {"x": likelihood}}
    pg.GFA(noise=pg.GammaNoise(outliers=False), likelihoods={"x": "gaussian"}).fit({"x": x})


def test_whole_numbers_far_from_zero_pass_for_gaussian():
    rng = np.random.default_rng(4)
    pg.GFA().fit(np.rint(500 + 20 * signal(rng) + rng.normal(0, 20, (200, 40))))


def test_a_factor_that_follows_depth_is_named_unless_there_are_offsets():
    rng = np.random.default_rng(5)
    model, depths = pg.GFA(likelihoods={"rna": "poisson"}), rng.lognormal(0, 0.7, 120)
    rates = np.exp(1.5 + 0.3 * signal(rng, 120, 30))
    model.fit({"rna": rng.poisson(rates)})
    counts = {"rna": rng.poisson(depths[:, None] * rates)}
    model.fit(counts, offsets=depths)
    with pytest.warns(pg.FitWarning, match="factor1 follows the total count") as caught:
        model.fit(counts)
    assert "offsets" in caught[0].message.remedies[0].settings


@pytest.mark.parametrize("change", ["cell", "signs", "columns", "gap"])
def test_a_stream_that_changes_after_the_fit_is_refused(tmp_path, monkeypatch, change):
    monkeypatch.setattr(sources, "PIECE_CELLS", 1)
    rng = np.random.default_rng(6)
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", float, (300, 10))
    x[:] = signal(rng, 300, 10) + rng.normal(size=x.shape)
    x[200, 0] = np.nan
    fit, given = pg.GFA().fit(x, stream=True), np.array(x)
    if change == "signs":
        x[128:] *= -1
    elif change == "columns":
        x[128:] = given[128:, ::-1]
    else:
        x[200, 4] = 0.5 if change == "cell" else np.nan
    with pytest.raises(pg.InputError, match="Rows 128 to 256 of view 'view1' have changed"):
        _ = fit.factors
    x[:] = given
    np.testing.assert_allclose(fit.factors, fit.transform(given))
