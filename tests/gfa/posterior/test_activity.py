"""The probability that a factor is active, against the sampler's."""

import numpy as np
import pytest

import probgm as pg


def faint_in_the_second(size, seed):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(100, 1))
    return {
        name: factor * loadings + rng.normal(size=(100, len(loadings)))
        for name, loadings in (("clear", np.ones(20)), ("faint", size * np.resize([1, -1], 6)))
    }


@pytest.mark.parametrize("size", [0, 0.2, 0.25, 0.6])
def test_the_closed_form_has_the_samplers_doubt(size):
    views = faint_in_the_second(size, 0)
    fit, sampled = pg.GFA().fit(views), pg.GFA().fit(views, method=pg.Gibbs(draws=800, chains=2))
    np.testing.assert_allclose(fit.active_probability, sampled.active_probability, atol=0.12)
    assert sampled.active.equals(sampled.active_probability > 0.5)
    errors = fit.loading_sd["faint"] / np.hypot(
        sampled.loading_sd["faint"], sampled.loadings["faint"] - fit.loadings["faint"]
    )
    assert errors.mean(axis=None) == pytest.approx(1, abs=0.3)


def test_a_prior_without_one_precision_a_column_has_no_such_probability():
    with pytest.raises(pg.InputError, match="nuts"):
        _ = pg.GFA(prior=pg.SpikeAndSlab()).fit(faint_in_the_second(0, 0)).active_probability
