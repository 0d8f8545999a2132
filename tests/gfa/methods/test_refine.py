"""The methods and priors against each other."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpyro.infer.autoguide import AutoNormal

import probgm as pg
from probgm.gfa.posterior.draws import identified


@pytest.fixture(scope="module")
def truth():
    return pg.simulate_factors(60, (8, 6), active=[[1, 1], [1, 0]], waves=0, noise_variance=0.5, seed=5)


def signal_error(fit, truth):
    signal = truth.factors @ truth.loadings["view1"].T
    return ((fit.signal().mean["view1"] - signal) ** 2).mean(axis=None)


def test_svi_stays_at_the_closed_form_elbo_and_the_richer_guide_passes_it(truth):
    exact = pg.GFA().fit(truth.views)
    mirror = pg.GFA().fit(truth.views, method="svi", progress=False)
    richer = pg.GFA().fit(truth.views, method=pg.SVI(summed_out=True, batch_size=30), progress=False)
    assert mirror.elbo == pytest.approx(exact.elbo, abs=0.7)
    assert richer.elbo > exact.elbo + 2


@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_map_recovers_the_loadings_of_wide_data():
    truth = pg.simulate_factors(40, [300], shared=1, private=0, waves=0, noise_variance=1.0)
    fit = pg.GFA().fit(truth.views, method=pg.MAP(steps=600), progress=False)
    expected = truth.loadings["view1"].abs().mean(axis=None) * truth.factors.std().iloc[0]
    assert fit.loadings["view1"].abs().mean(axis=None) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_an_autoguide_plugs_in_whatever_the_units(truth, unit):
    model, data = pg.GFA(scale=False), truth.views["view2"] * unit
    fit, gibbs = (
        model.fit(data, method=method, progress=False)
        for method in (pg.SVI(AutoNormal, summed_out=True), "gibbs")
    )
    found, exact = (each.intervals("noise") for each in (fit, gibbs))
    assert ((found["mean"] - exact["mean"]).abs() < exact["sd"]).all()
    assert (fit.loading_sd["view1"] / gibbs.loading_sd["view1"]).median(axis=None) == pytest.approx(
        0.8, abs=0.25
    )


@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_nuts_starts_at_the_closed_form_fit(truth):
    fit = pg.GFA().fit(
        truth.views, method=pg.NUTS(draws=4, warmup=0, chains=1, max_tree_depth=1), progress=False
    )
    assert signal_error(fit, truth) < 0.25


@pytest.mark.parametrize("likelihood", ["poisson", "bernoulli"])
def test_intervals_cover_the_loadings_of_counts_and_binary_values(likelihood):
    model, holds = pg.GFA(likelihoods={"view1": likelihood}), []
    for seed in range(100, 140):
        truth = model.simulate(400, (12, 8), shared=1, private=0, waves=0, noise_variance=1.0, seed=seed)
        fit = model.fit(truth.views)
        sign = np.sign(fit.factors["factor1"].corr(truth.factors["true1"]))
        found = fit.intervals("loadings").loc["view1"].xs("factor1", level="factor")
        holds.append((sign * truth.loadings["view1"]["true1"]).between(found["lower"], found["upper"]).mean())
    assert np.mean(holds) == pytest.approx(0.9, abs=0.05)


def test_gibbs_and_nuts_agree_on_what_is_identified(truth):
    rng = np.random.default_rng(0)
    views = {
        "view1": truth.views["view1"].mask(rng.random((60, 8)) < 0.1),
        "view2": truth.views["view2"].iloc[:50],
    }
    model = pg.GFA(prior=pg.ARD(1.0, 0.05))
    gibbs = model.fit(views, method=pg.Gibbs(draws=1500, chains=2), progress=False)
    nuts = model.fit(views, method=pg.NUTS(draws=500, warmup=250, chains=2), progress=False)
    first, second = (identified(fit.draws, fit.estimate, model) for fit in (gibbs, nuts))
    for name in first:
        if name.endswith("tau"):  # its upper tail is long
            first[name], second[name] = np.log(first[name]), np.log(second[name])
        ours, theirs = (np.quantile(draws[name], [0.1, 0.5, 0.9], axis=(0, 1)) for draws in (first, second))
        assert (np.abs(ours - theirs) < 0.2 * (theirs[2] - theirs[0])).all()
    assert all(fit.diagnose().table().loc["r_hat", "value"] < 1.05 for fit in (gibbs, nuts))


@pytest.fixture(scope="module")
def sampled():
    views = pg.simulate_factors(noise_variance=1.0, waves=0).views
    return views, pg.GFA().fit(views, method="gibbs", progress=False)


@pytest.mark.parametrize("method", ["closed_form", pytest.param("svi", marks=pytest.mark.slow)])
def test_mean_field_intervals_are_as_wide_as_the_samplers(sampled, method):
    views, gibbs = sampled
    fit = pg.GFA().fit(views, method=method, progress=False)
    for what in ("factors", "noise", "signal"):
        ratios = fit.intervals(what)["sd"] / gibbs.intervals(what)["sd"]
        assert ratios.median() == pytest.approx(1, abs=0.1)
    active = fit.active.loc["view1"]
    ratios = fit.loading_sd["view1"].loc[:, active] / gibbs.loading_sd["view1"].loc[:, active]
    assert ratios.median(axis=None) == pytest.approx(1, abs=0.1)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter", "ignore:All . factors")
@pytest.mark.parametrize("method", ["closed_form", "gibbs"])
def test_arviz_summarises_and_compares(truth, method):
    fits = {f"k{k}": pg.GFA(k).fit(truth.views, method=method, progress=False) for k in (1, 2)}
    exported = {name: fit.to_arviz(draws=200) for name, fit in fits.items()}
    assert az.compare(exported).index[0] == "k2"
    best = exported["k2"]
    assert "loadings_view1[view1_1, factor1]" in az.summary(best, kind="stats").index
    assert float(best.log_likelihood["y"].mean()) == pytest.approx(fits["k2"].score(truth.views), abs=0.6)
    np.testing.assert_allclose(best.observed_data["y_view2"], truth.views["view2"])
    spread = best.posterior_predictive["y_view2"].std(("chain", "draw", "observation"))
    np.testing.assert_allclose(spread, truth.views["view2"].std(), rtol=0.15)


def test_too_many_draws_are_refused_before_any_work():
    fit = pg.GFA().fit(pd.DataFrame(np.random.default_rng(0).normal(size=(10, 2000))))
    with pytest.raises(pg.InputError, match="at most"):
        fit.to_arviz(draws=10**6)
