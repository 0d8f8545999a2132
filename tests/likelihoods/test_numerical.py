"""A likelihood of the user's own, against closed forms, brute force and known truth."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions as dist
from numpyro.infer import Trace_ELBO
from scipy import stats
from scipy.special import gammaln, logsumexp

import probgm as pg


@dataclass(frozen=True)
class Counts(pg.Likelihood):
    takes_offsets = True

    def distribution(self, signal):
        return dist.Poisson(jnp.exp(signal))


@dataclass(frozen=True)
class FastCounts(Counts):
    def expected_derivatives(self, values, mean, variance):
        xp = mean.__array_namespace__()
        rate = xp.exp(mean + variance / 2)
        log_factorial = (gammaln if xp is np else jax.scipy.special.gammaln)(values + 1)
        return values * mean - rate - log_factorial, values - rate, rate


@dataclass(frozen=True)
class Student(pg.Likelihood):
    def distribution(self, signal):
        return dist.StudentT(4, signal, numpyro.sample("scale", dist.HalfNormal(2)))


def counts(n=150, k=2, seed=0):
    rng = np.random.default_rng(seed)
    depths = rng.uniform(1, 10, n)
    signal = rng.normal(size=(n, k)) @ rng.normal(0, 0.6, (k, 15))
    values = 1.0 * rng.poisson(depths[:, None] * np.exp(signal))
    values[rng.random(values.shape) < 0.05] = np.nan
    return {"y": values}, depths, depths[:, None] * np.exp(signal)


@pytest.fixture(scope="module")
def fast():
    views, depths, _ = counts()
    return pg.GFA(likelihoods={"y": FastCounts()}).fit(views, offsets=depths)


def test_quadrature_gives_the_closed_form():
    rng = np.random.default_rng(0)
    cells = 1.0 * rng.poisson(2, (4, 3)), rng.normal(size=(4, 3)), rng.uniform(0.01, 1, (4, 3))
    np.testing.assert_allclose(*(kind().expected_derivatives(*cells) for kind in (Counts, FastCounts)), 1e-3)


def test_written_derivatives_serve_the_closed_form(fast):
    rates = counts()[2]
    assert (fast.method.name, fast.n_factors, fast.converged) == ("closed_form", 2, True)
    assert np.corrcoef(np.log(fast.signal().mean["y"]).to_numpy().ravel(), np.log(rates).ravel())[0, 1] > 0.97
    inside = fast.intervals("signal").assign(truth=rates.ravel()).eval("lower < truth < upper")
    assert 0.84 < inside.mean() < 0.95


def test_its_elbo_is_the_declarations(fast):
    model, guide = fast.numpyro_model(), fast.numpyro_guide()
    with jax.enable_x64(True):
        loss = jax.jit(lambda key: Trace_ELBO(1000).loss(key, {}, model, guide))
        assert -float(loss(jax.random.key(0))) + fast.mean_field.unused == pytest.approx(fast.elbo, abs=1.5)


def test_its_score_is_just_below_the_density_by_brute_force(fast):
    views, depths, _ = counts()
    factors, mean = np.random.default_rng(0).normal(size=(100_000, 2)), fast.estimate.views["y"].mean
    level = fast.study.codings["y"].baseline[0] + mean[:, 0] - np.log(depths).mean()
    each = stats.poisson.logpmf(
        views["y"][:6, None], depths[:6, None, None] * np.exp(level + factors @ mean[:, 1:].T)
    )
    exact = logsumexp(np.nansum(each, axis=2), axis=1) - np.log(len(factors))
    np.testing.assert_allclose(
        fast.score_samples({"y": views["y"][:6]}, offsets=depths[:6]), exact, atol=0.15
    )


@pytest.mark.parametrize("options", [{"stream": True}, {"device": "cpu"}])
def test_it_streams_and_runs_on_devices(fast, options):
    views, depths, _ = counts()
    other = fast.model.fit(views, offsets=depths, **options)
    assert other.elbo == pytest.approx(fast.elbo, abs=0.5)


def test_noise_has_no_factors():
    views, depths, _ = counts(k=0)
    assert pg.GFA(likelihoods={"y": FastCounts()}).fit(views, offsets=depths).n_factors == 0


@pytest.mark.parametrize("method", ["closed_form", "svi"])
def test_a_declaration_alone_keeps_the_whole_result(method, tmp_path):
    rng = np.random.default_rng(1)
    signal = rng.normal(size=(120, 2)) @ rng.normal(size=(2, 12))
    values = pd.DataFrame(signal + 0.4 * rng.standard_t(4, signal.shape)).add_prefix("gene")
    fit = pg.GFA(likelihoods={"y": Student()}).fit({"y": values[:100]}, method=method, progress=False)
    assert fit.n_factors == 2
    assert float(fit.to_arviz(20).posterior["y.scale"].mean()) == pytest.approx(0.4, abs=0.05)
    filled = fit.impute({"y": values[100:].assign(gene0=np.nan)})
    assert np.sqrt(np.mean((filled.mean["y"]["gene0"] - signal[100:, 0]) ** 2)) < 0.35
    assert filled.sd["y"]["gene0"].mean() == pytest.approx(0.6, abs=0.1)  # Student's t(4) has a variance of 2
    assert fit.simulate()["y"].std().mean() == pytest.approx(values.std().mean(), rel=0.25)

    fit.save(tmp_path / "fit.nc")
    bare, whole = pg.load(tmp_path / "fit.nc"), pg.load(tmp_path / "fit.nc", likelihoods={"y": Student()})
    pd.testing.assert_frame_equal(bare.intervals(), fit.intervals())
    assert bare.summary() == fit.summary()
    pd.testing.assert_frame_equal(whole.transform({"y": values[100:]}), fit.transform({"y": values[100:]}))
    assert whole.parameters["y.scale"] == pytest.approx(fit.parameters["y.scale"], abs=0.02)
    assert "loadings_y" in whole.to_arviz(10).posterior
    with pytest.raises(pg.InputError, match="Student"):
        bare.transform({"y": values[100:]})


class Clashing(pg.Likelihood):
    def distribution(self, signal):
        return dist.Normal(signal, numpyro.sample("alpha", dist.HalfNormal()))


class Joint(pg.Likelihood):
    def distribution(self, signal):
        return dist.Normal(signal).to_event(1)


@pytest.mark.parametrize(
    ("likelihood", "values", "message"),
    [
        (Counts(), [[0, 1], [2, -1], [1, 3]], "has -1 in column 'x2'"),
        (Student(), [[1e3, 1], [2e3, 2], [3e3, 0]], "No signal of order one fits columns 'x1'"),
        (Clashing(), [[0, 1], [2, 1], [1, 3]], "declares 'alpha'"),
        (Joint(), [[0, 1], [2, 1], [1, 3]], "single cells"),
    ],
)
def test_what_it_cannot_fit_is_refused(likelihood, values, message):
    with pytest.raises(pg.InputError, match=message):
        pg.GFA(likelihoods={"y": likelihood}).fit({"y": np.array(values)})


def test_a_family_with_variables_can_be_a_key_for_compiled_passes():
    first, second = (Student().family().given({"scale": np.full(2, x)}) for x in (1.0, 2.0))
    assert len({first, first, second}) == 2


class Ordinal(pg.Likelihood):
    def distribution(self, signal):
        return dist.OrderedLogistic(signal, jnp.array([-1.0, 0, 1]))


def test_ordered_categories_are_fitted_and_predicted():
    truth = pg.simulate_factors(
        100, [12], shared=1, private=0, loading_sd=2, likelihoods={"view1": Ordinal()}
    )
    fit = pg.GFA(likelihoods={"view1": Ordinal()}).fit(truth.views, progress=False)
    signal = (truth.factors @ truth.loadings["view1"].T).to_numpy()
    expected = stats.logistic.cdf(signal[..., None] - [-1, 0, 1]).sum(axis=2)
    assert np.sqrt(np.mean((fit.signal().mean["view1"].to_numpy() - expected) ** 2)) < 0.3
