"""A factor prior of the user's own, against known truth and the default."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions as dist
from scipy.signal import lfilter

import probgm as pg
from probgm.gfa.cavi.estimate import Estimate

TRUTH = pg.simulate_factors(80, [12], shared=1, private=0, waves=1, noise_variance=3.0, seed=0)
SIGNAL = TRUTH.factors @ TRUTH.loadings["view1"].T


@dataclass(frozen=True)
class Autoregressive(pg.FactorPrior):
    def factors(self, samples):
        memory = numpyro.sample("memory", dist.Uniform().expand([samples.n_factors]).to_event())
        steps = np.arange(samples.n_samples)
        return dist.MultivariateNormal(0.0, jnp.power(memory[:, None, None], np.abs(steps - steps[:, None])))


@dataclass(frozen=True)
class Wide(pg.FactorPrior):
    """The default model in other units."""

    def factors(self, samples):
        return dist.MultivariateNormal(0.0, 4.0 * np.eye(samples.n_factors))


def error(fit):
    return ((fit.signal().mean["view1"] - SIGNAL) ** 2).mean(axis=None)


@pytest.mark.parametrize("method", [pytest.param("svi", marks=pytest.mark.slow), "map"])
def test_a_smooth_prior_recovers_a_wave_better(method, tmp_path):
    fit = pg.GFA(factor_prior=Autoregressive()).fit(TRUTH.views, method=method, progress=False)
    plain = pg.GFA().fit(TRUTH.views)
    assert error(fit) < 0.75 * error(plain)
    smooth, rough = (abs(each.factors["factor1"].corr(TRUTH.factors["true1"])) for each in (fit, plain))
    assert smooth > rough + 0.03
    assert fit.to_arviz(50).posterior["factors.memory"].mean() > 0.6
    fit.save(tmp_path / "fit.nc", include_data=True)
    pd.testing.assert_frame_equal(pg.load(tmp_path / "fit.nc").intervals("signal"), fit.intervals("signal"))


def test_new_samples_get_the_spread_of_the_fitted_factors():
    views = pg.simulate_factors(80, (12, 10), shared=2, private=0, waves=0, noise_variance=2.0).views
    method = pg.NUTS(draws=500, warmup=300, chains=2)
    wide, plain = pg.GFA(factor_prior=Wide()).fit(views, method=method, progress=False), pg.GFA().fit(views)
    assert wide.factors.std().mean() == pytest.approx(2 * plain.factors.std().mean(), rel=0.1)
    np.testing.assert_allclose(wide.transform(views), wide.factors, atol=0.35)
    assert wide.total_variance_explained == pytest.approx(plain.total_variance_explained, abs=0.03)
    assert wide.score(views) == pytest.approx(plain.score(views), abs=0.1)
    predicted = [fit.predict({"view1": views["view1"]}).mean["view2"] for fit in (wide, plain)]
    np.testing.assert_allclose(*predicted, atol=0.5)


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        (lambda _, samples: dist.Normal(1.0), "both signs alike"),
        (lambda _, samples: dist.Normal(0, 1.0 + np.arange(samples.n_factors)), "all factors"),
        (lambda _, samples: dist.Normal(np.zeros(17)), "broadcasts to"),
    ],
)
def test_a_prior_that_a_fit_cannot_align_is_refused(factors, message):
    views = pg.simulate_factors(waves=0).views
    views["view1"] *= np.linspace(0.2, 3, 100)[:, None]
    with pytest.raises(pg.InputError, match=message):
        pg.GFA(factor_prior=type("Own", (pg.FactorPrior,), {"factors": factors})()).fit(views)


@dataclass(frozen=True)
class Correlated(pg.FactorPrior):
    def factors(self, samples):
        root = numpyro.sample("root", dist.LKJCholesky(samples.n_factors))
        return dist.MultivariateNormal(0.0, scale_tril=root)


def test_a_correlation_keeps_its_sign_however_the_factors_would_be_sorted(monkeypatch):
    rng = np.random.default_rng(0)
    factors = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 150)
    views = {
        name: np.outer(z, rng.normal(size=30)) + rng.normal(size=(150, 30))
        for name, z in zip("ab", factors.T, strict=True)
    }
    monkeypatch.setattr(Estimate, "arrangement", lambda _: np.array([[0.0, 1.0], [-1.0, 0.0]]))
    fit = pg.GFA(factor_prior=Correlated()).fit(views, method="map", progress=False)
    found = float(fit.to_arviz(100).posterior["factors.root"].mean(("chain", "draw"))[1, 0])
    assert abs(found) > 0.2
    assert found == pytest.approx(fit.factors.corr().iloc[0, 1], abs=0.15)


def test_memories_tell_factors_with_the_same_views_apart():
    rng = np.random.default_rng(2)
    slow = lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], rng.normal(size=100))
    factors = np.column_stack([slow / slow.std(), rng.normal(size=100)])
    half = rng.normal(size=(10, 2))
    loadings = np.vstack([half, half[:, ::-1]])  # so that ARD's factors are the sum and the difference
    view = factors @ loadings.T + 0.5 * rng.normal(size=(100, 20))
    plain, own = (
        pg.GFA().fit(view),
        pg.GFA(factor_prior=Autoregressive()).fit(view, method="map", progress=False),
    )
    mixed, found = (
        np.abs(np.corrcoef(factors.T, fit.factors.T)[:2, 2:]).max(axis=1).min() for fit in (plain, own)
    )
    assert mixed < 0.9
    assert found > 0.95
