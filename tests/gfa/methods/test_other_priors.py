"""Priors and noise other than the default, as users write them."""

from dataclasses import dataclass

import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist

import probgm as pg

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")


@pytest.fixture(scope="module")
def truth():
    return pg.simulate_factors(60, (8, 6), active=[[1, 1], [1, 0]], waves=0, noise_variance=0.5, seed=5)


@dataclass(frozen=True)
class OwnARD(pg.ScaleMixture):
    def precision(self, view):
        return numpyro.sample("alpha", dist.Gamma(1.0, 0.05).expand([view.n_factors]).to_event())


@pytest.mark.filterwarnings("ignore:All . factors")
def test_the_fast_path_with_ard_written_by_hand_reaches_the_exact_updates(truth):
    views = {"view1": truth.views["view1"], "view2": truth.views["view2"].iloc[:50]}
    exact, fast = (pg.GFA(2, prior, tolerance=1e-8).fit(views) for prior in (pg.ARD(1.0, 0.05), OwnARD()))
    assert fast.elbo == pytest.approx(exact.elbo, abs=0.3)
    assert np.diff(fast.trace).min() > -1e-6
    np.testing.assert_allclose(fast.loadings["view1"], exact.loadings["view1"], atol=0.03)


def test_the_horseshoe_finds_sparse_loadings_that_ard_blurs():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(80, 3)) * (rng.random((80, 3)) < 0.15) * 1.5
    signal = rng.normal(size=(60, 3)) @ loadings.T
    data = signal + rng.normal(size=signal.shape)
    errors = [
        ((pg.GFA(prior=p).fit(data).signal().mean["view1"] - signal) ** 2).mean(axis=None)
        for p in (pg.ARD(), pg.Horseshoe())
    ]
    assert errors[1] < 0.85 * errors[0]


@dataclass(frozen=True)
class WithStages(pg.ScaleMixture):
    """As many stages as the data have factors, and a variable whose first axis is by factor."""

    def precision(self, view):
        numpyro.sample("stages", dist.Normal(np.array([10.0, 20.0, 30.0]), 0.1).to_event())
        alpha = numpyro.sample("alpha", dist.Gamma(1.0, 0.05).expand([view.n_factors, 1]).to_event())
        return alpha.T


@pytest.mark.parametrize("method", ["closed_form", pg.NUTS(draws=100, warmup=100, chains=1)], ids=str)
def test_a_priors_variables_follow_the_factors_only_along_axes_by_factor(method):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(100, 3)) * [3, 1.1, 1] @ rng.normal(size=(3, 20)) + rng.normal(size=(100, 20))
    fit = pg.GFA(prior=WithStages(), scale=False).fit(data, method=method, progress=False)
    posterior = fit.to_arviz(100).posterior.mean(("chain", "draw"))
    np.testing.assert_allclose(posterior["view1.stages"], [10, 20, 30], atol=0.1)
    assert posterior["view1.alpha"].dims[0] == "factor"
    np.testing.assert_allclose(posterior["view1.alpha"][:, 0] ** -0.5, fit.activity.iloc[0], rtol=0.2)
    np.testing.assert_allclose(fit.parameters["view1.alpha"][:, 0] ** -0.5, fit.activity.iloc[0], rtol=0.2)


def test_a_prior_is_told_which_features_it_has(truth):
    @dataclass(frozen=True)
    class WithoutOne(pg.ScaleMixture):
        def precision(self, view):
            return np.where(view.features == "view1_3", 1e8, 1.0)[:, None]

    with pytest.warns(pg.FitWarning, match="view1_1"):
        fit = pg.GFA(prior=WithoutOne()).fit(truth.views["view1"].assign(view1_1=1.0))
    sizes = fit.loadings["view1"].abs().max(axis=1)
    assert sizes.index[sizes < 1e-3].tolist() == ["view1_1", "view1_3"]


def test_a_prior_that_prefers_a_sign_keeps_it():
    class Negative(pg.Prior):
        def loadings(self, view):
            return dist.Normal(-0.7, 0.3)

    rng = np.random.default_rng(0)
    data = rng.normal(size=(60, 1)) * rng.uniform(0.5, 2, 6) + 0.5 * rng.normal(size=(60, 6))
    fit = pg.GFA(prior=Negative()).fit(data, method=pg.MAP(steps=100), progress=False)
    assert (fit.loadings["view1"] < 0).all(axis=None)


def test_a_prior_that_tells_its_factors_apart_needs_their_number(truth):
    class Shrinking(pg.ScaleMixture):
        def precision(self, view):
            return 2.0 ** np.arange(view.n_factors)

    with pytest.raises(pg.InputError, match=r"tells its factors apart.*max_factors"):
        pg.GFA(prior=Shrinking()).fit(truth.views)


def test_the_mode_under_spike_and_slab_has_each_factor_in_its_own_views():
    truth = pg.simulate_factors(100, shared=1, private=1, waves=0, noise_variance=1.0)
    fit = pg.GFA(prior=pg.SpikeAndSlab()).fit(truth.views, method="map", progress=False)
    assert sorted(map(tuple, fit.active.T.to_numpy())) == sorted(map(tuple, truth.active.T.to_numpy()))


def test_spike_and_slab_finds_nothing_in_noise():
    noise = np.random.default_rng(0).normal(size=(50, 6))
    assert pg.GFA(prior=pg.SpikeAndSlab()).fit(noise, method=pg.MAP(steps=100)).n_factors == 0


def test_noise_that_a_method_would_ignore_is_refused(truth):
    class Pinned(pg.GammaNoise):
        def precision(self, variances):
            return numpyro.sample("tau", dist.Gamma(1e4, 1e4).expand(variances.shape).to_event())

    class FreeTails(pg.GammaNoise):
        def distribution(self, mean, sd):
            return dist.StudentT(numpyro.sample("df", dist.Gamma(2, 0.1)), mean, sd)

    with pytest.raises(pg.InputError, match="Use 'nuts'"):
        pg.GFA(noise=Pinned()).fit(truth.views, method="svi")
    with pytest.raises(pg.InputError, match="may not declare 'df'"):
        pg.GFA(noise=FreeTails()).fit(truth.views, method="svi")
