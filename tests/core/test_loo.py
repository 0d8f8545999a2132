"""Leave-one-out, against refitting by hand, and ArviZ's PIT."""

import arviz as az
import numpy as np
import pytest
from scipy import stats

import probgm as pg


def pointwise(loo):
    return loo.elpd_i.to_numpy()


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_on_wide_data_it_is_what_refitting_gives_and_importance_sampling_is_not():
    x = pg.simulate_factors(16, [150], shared=1, private=0, waves=0).views["view1"]
    model = pg.GFA(noise=pg.GammaNoise(outliers=False))
    fit, by_hand = model.fit(x), [model.fit(x.drop(name)).score(x.loc[[name]]) for name in x.index]
    found = fit.loo(x)
    np.testing.assert_allclose(pointwise(found), by_hand)
    assert pointwise(az.loo(fit.to_arviz(), pointwise=True)).sum() > sum(by_hand) + 50
    table = az.compare({"one": found, "same": found}, round_to="none")
    assert table["elpd"].iloc[0] == pytest.approx(sum(by_hand))
    with pytest.raises(pg.InputError, match="not the samples"):
        fit.loo(x[1:])


@pytest.mark.parametrize("model", [pg.GFA(), pg.MixtureGGM(1)], ids=["gfa", "mixture"])
def test_on_tall_data_it_is_arvizs_and_the_pit_is_uniform(model):
    x = pg.simulate_factors(200, [5], shared=1, private=0, waves=0, missing=0.05).views["view1"]
    fit = model.fit(x)
    draws = fit.to_arviz(1000)
    assert pointwise(fit.loo(x)).sum() == pytest.approx(pointwise(az.loo(draws, pointwise=True)).sum(), abs=3)
    pit = az.loo_pit(draws, var_names="y")["y"]
    assert stats.kstest(np.asarray(pit), "uniform").pvalue > 0.05
