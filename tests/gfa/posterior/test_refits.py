"""Stability under resampling, and the evidence for other numbers of factors."""

import numpy as np
import pandas as pd
import pytest

import probgm as pg


def with_strengths(*strengths, n=120, d=40, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(n, len(strengths))) * strengths @ rng.normal(size=(len(strengths), d))
    return signal + rng.normal(size=(n, d))


def test_a_faint_factor_does_not_survive_halving_and_a_strong_one_does():
    fit = pg.GFA().fit(with_strengths(1.5, 0.7, 0.23))
    table = fit.stability(10)
    assert table["frequency"].tolist() == pytest.approx([1, 1, 0], abs=0.2)
    assert (table["congruence"] <= table["cosine"] + 1e-9).all()
    pd.testing.assert_frame_equal(fit.stability(2, seed=1), fit.stability(2, seed=1))


def test_blocks_show_that_a_factor_rests_on_one_subject():
    x, subjects = with_strengths(1.5), np.arange(120) // 20
    x[:20] += with_strengths(3, n=20, seed=1)
    fit = pg.GFA(noise=pg.GammaNoise(outliers=False)).fit(x)
    assert fit.stability(6)["frequency"].iloc[:2].tolist() == [1, 1]
    assert fit.stability(8, blocks=subjects)["frequency"].iloc[:2].min() == pytest.approx(0.5, abs=0.3)


def test_resamples_may_lack_a_group_or_a_feature():
    model = pg.GFA(likelihoods={"view2": "bernoulli"})
    views = model.simulate(120, shared=1, private=0, waves=0, noise_variance=1.0).views
    views["view1"].iloc[20:, 0] = np.nan
    table = model.fit(views, groups=np.arange(120) // 20).stability(4, blocks=20)
    assert table["frequency"].tolist() == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"fraction": 1}, "between 0 and 1"), ({"fraction": 0.01}, "too few"), ({"blocks": 500}, "two blocks")],
)
def test_what_cannot_be_resampled_is_refused(fit, options, message):
    with pytest.raises(pg.InputError, match=message):
        fit.stability(**options)


@pytest.mark.filterwarnings("ignore:All . factors")
def test_the_evidence_peaks_at_the_truth_and_agrees_with_fits_of_each_size():
    x = with_strengths(1.5, 0.7, 0.4)
    found, bounded = pg.GFA().fit(x).evidence(), pg.GFA(2).fit(x).evidence(1)
    assert found.idxmax() == bounded.idxmax() == 3
    assert found[1] < found[2] < -20
    np.testing.assert_allclose(bounded[[1, 2]], found[[1, 2]], atol=1)


def test_noise_has_evidence_for_no_factor():
    assert pg.GFA().fit(with_strengths()).evidence().idxmax() == 0


def test_a_resample_is_fitted_as_those_rows_would_be_by_themselves():
    x = with_strengths(1.5, 0.7) * np.where(np.arange(120) < 60, 1, 3)[:, None]
    model = pg.GFA(noise=pg.GammaNoise(outliers=False))
    fit = model.fit(x)
    halves = [model.fit(half).estimate.standardised() for half in (x[:60], x[60:])]
    own = fit.estimate.standardised()[:, 0]
    cosines = [np.linalg.norm(np.linalg.qr(half)[0].T @ own) / np.linalg.norm(own) for half in halves]
    found = fit.stability(3, blocks=60)["cosine"].iloc[0]
    assert min(abs(found - each) for each in cosines) < 1e-3
