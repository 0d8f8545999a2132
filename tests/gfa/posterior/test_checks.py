"""Each check of a factor fit, where it fails."""

from dataclasses import replace

import numpy as np

import probgm as pg


def test_smooth_factors_alone_are_no_serial_correlation_of_the_residuals():
    waves = pg.GFA().fit(pg.simulate_factors().views).diagnose()
    assert waves.table().loc["serial_correlation", "status"] == "ok"


def test_diagnose_notices_a_factor_that_the_data_barely_fix(truth):
    faint = pg.simulate_factors(3000, [8], shared=1, private=0, waves=0, noise_variance=10.0, loading_sd=0.8)
    found = [
        pg.GFA().fit(each.views).diagnose().table().loc["approximation", "status"] for each in (faint, truth)
    ]
    assert found == ["caution", "ok"]


def test_chains_that_disagree_on_a_priors_variable_alone_are_flagged(truth):
    fit = pg.GFA().fit(truth.views, method=pg.Gibbs(draws=300, chains=2))
    scales = np.random.default_rng(0).normal(size=(2, 300, fit.n_factors))
    for gap, status in ((0, "ok"), (3, "problem")):
        values = {**fit.draws.values, "view1.scale": scales + gap * np.arange(2)[:, None, None]}
        changed = replace(fit, draws=replace(fit.draws, values=values))
        assert changed.diagnose().table().loc["r_hat", "status"] == status


def test_a_binary_views_intervals_and_draws_have_one_spread():
    model = pg.GFA(likelihoods={"view2": "bernoulli"})
    fit = model.fit(model.simulate(150, shared=1, private=1, waves=0, noise_variance=1.0).views)
    drawn = fit._draw(2000, np.random.default_rng(0))
    np.testing.assert_allclose(drawn.pooled("view2.w").std(axis=0), fit.loading_sd["view2"], rtol=0.07)
