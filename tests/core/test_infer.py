"""A user's own model against its exact posterior, and the diagnostics against known answers."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.contrib.control_flow import scan
from numpyro.infer.autoguide import AutoDelta
from scipy import stats

import probgm as pg
from probgm.inference.diagnostics import mixing, pareto_k

DATA = np.random.default_rng(0).normal(1.5, 1, 24)


def normal_mean():
    mean = numpyro.sample("mean", dist.Normal(0, 1))
    numpyro.deterministic("twice", 2 * mean)
    with numpyro.plate("row", len(DATA)):
        numpyro.sample("x", dist.Normal(mean, 1), obs=DATA)


@pytest.mark.parametrize("method", ["map", "svi", "nuts"])
def test_a_conjugate_model_gets_its_exact_posterior(method):
    fit = pg.infer(normal_mean, method, progress=False)
    found = fit.intervals("mean").iloc[0]
    assert found["mean"] == pytest.approx(DATA.sum() / 25, abs=0.04)
    assert found["sd"] == pytest.approx(0.2, rel=0.15)
    np.testing.assert_allclose(fit.samples["twice"], 2 * fit.samples["mean"])
    assert fit.diagnose().trustworthy
    exported = fit.to_arviz(draws=200)
    assert "mean" in az.summary(exported, kind="stats").index
    assert exported.log_likelihood["x"].shape[2:] == exported.posterior_predictive["x"].shape[2:] == (24,)


def test_a_point_is_not_passed_off_as_a_posterior():
    with pytest.raises(pg.InputError, match="is a point"):
        pg.infer(normal_mean, pg.SVI(AutoDelta, steps=2, particles=1))


def test_methods_that_need_a_known_model_are_refused():
    with pytest.raises(pg.InputError, match="'map', 'svi', 'nuts'"):
        pg.infer(normal_mean, "gibbs")


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_is_the_tail_shape(shape):
    ratios = stats.genpareto(shape).rvs(200_000, random_state=0)
    assert pareto_k(np.log(ratios)) == pytest.approx(shape, abs=0.1)


def test_mixing_sees_chains_that_disagree_and_draws_that_repeat():
    draws = np.random.default_rng(0).normal(size=(4, 1000))
    r_hat, size = mixing({"x": draws})
    assert r_hat < 1.01
    assert size > 3000
    assert mixing({"x": draws + np.arange(4)[:, None]})[0] > 1.3
    assert mixing({"x": draws[:, :100].repeat(10, axis=1)})[1] == pytest.approx(400, rel=0.4)


@pytest.mark.parametrize("method", ["svi", "map"])
@pytest.mark.parametrize("unit", [1e-4, 1e3])
def test_gradient_methods_reach_the_posterior_in_any_units(method, unit):
    values = unit * (20 + DATA)

    def model():
        with numpyro.handlers.scope(prefix="inner"):
            mean = numpyro.sample("mean", dist.Normal(0, 100 * unit))
        sd = numpyro.sample("sd", dist.HalfNormal(10 * unit))
        numpyro.sample("x", dist.Normal(mean, sd), obs=values)

    found = pg.infer(model, method, progress=False).intervals("inner/mean").iloc[0]
    assert found["mean"] == pytest.approx(values.mean(), abs=0.3 * stats.sem(values))
    assert found["sd"] == pytest.approx(stats.sem(values), rel=0.2)


def test_minibatches_and_parameters_of_the_model_reach_the_results():
    values = np.random.default_rng(0).normal(3, 1, 400)

    def model():
        mean = numpyro.deterministic(
            "mean", numpyro.param("base", 0.0) + numpyro.sample("rest", dist.Normal())
        )
        with numpyro.plate("row", len(values), subsample_size=100) as rows:
            numpyro.sample("x", dist.Normal(mean, 1), obs=jnp.asarray(values)[rows])

    fit = pg.infer(model, "svi", progress=False)
    assert fit.samples["mean"].mean() == pytest.approx(values.mean(), abs=0.03)
    assert fit.samples["mean"].std() == pytest.approx(0.05, rel=0.25)
    np.testing.assert_allclose(fit.samples["mean"], fit.params["base"] + fit.samples["rest"])
    replicates = fit.to_arviz(50).posterior_predictive["x"]
    assert replicates.shape[2:] == (400,)
    assert float(replicates.mean()) == pytest.approx(values.mean(), abs=0.1)


@pytest.mark.parametrize(("method", "batch"), [("map", None), ("svi", None), ("svi", 50)])
def test_a_regression_on_calendar_years_gets_least_squares(method, batch):
    rng = np.random.default_rng(0)
    years = rng.uniform(2000, 2020, 100)
    values = 0.5 * (years - 2010) + rng.normal(size=100)

    def model():
        line = numpyro.sample("line", dist.Normal(0, 1e4).expand([2]).to_event())
        sd = numpyro.sample("sd", dist.HalfNormal(5))
        with numpyro.plate("row", 100, subsample_size=batch) as rows:
            means = line[0] + line[1] * jnp.asarray(years)[rows]
            numpyro.sample("y", dist.Normal(means, sd), obs=jnp.asarray(values)[rows])

    found = pg.infer(model, method, init={"line": [0, 0]}, progress=False).intervals("line").iloc[1]
    exact = stats.linregress(years, values)
    assert found["mean"] == pytest.approx(exact.slope, abs=0.4 * exact.stderr)
    assert found["sd"] == pytest.approx(exact.stderr, rel=0.2)


def test_variables_inside_a_scan_get_their_exact_mode():
    def walk():
        def step(level, value):
            level = numpyro.sample("level", dist.Normal(level, 1))
            numpyro.sample("x", dist.Normal(level, 1), obs=value)
            return level, None

        scan(step, 0.0, 20 + DATA[:5])

    prior = np.minimum.outer(np.arange(1, 6), np.arange(1, 6))
    exact = prior @ np.linalg.solve(prior + np.eye(5), 20 + DATA[:5])
    np.testing.assert_allclose(
        pg.infer(walk, "map", progress=False).samples["level"].mean(axis=0), exact, atol=0.1
    )


def test_each_row_of_a_minibatched_plate_gets_its_own_variable():
    def model():
        with numpyro.plate("row", len(DATA), subsample_size=12) as rows:
            level = numpyro.sample("level", dist.Normal())
            numpyro.sample("x", dist.Normal(level, 1), obs=jnp.asarray(DATA)[rows])

    np.testing.assert_allclose(
        pg.infer(model, "svi", progress=False).samples["level"].mean(axis=0), DATA / 2, atol=0.25
    )


def test_a_guide_may_be_a_plain_function():
    def guide():
        numpyro.sample("mean", dist.Normal(numpyro.param("loc", 1.0), 0.2))

    fit = pg.infer(normal_mean, pg.SVI(guide, learning_rate=0.01), progress=False)
    assert fit.samples["mean"].mean() == pytest.approx(DATA.sum() / 25, abs=0.04)


def coin():
    numpyro.sample("side", dist.Bernoulli(0.5))


def funnel():
    spread = numpyro.sample("spread", dist.HalfCauchy(5))
    effects = numpyro.sample("effects", dist.Normal(0, spread).expand([8]).to_event())
    numpyro.sample("x", dist.Normal(effects, 10), obs=DATA[:8])


@pytest.mark.parametrize(
    ("model", "method", "init", "message"),
    [
        (coin, "nuts", None, "'side' is discrete"),
        (funnel, pg.SVI(lambda: None), None, "lacks 'effects', 'spread'"),
        (normal_mean, "nuts", {"nope": 1.0}, "names none"),
        (funnel, "map", None, "no peak"),
    ],
)
def test_what_cannot_be_fitted_is_explained(model, method, init, message):
    with pytest.raises(pg.InputError, match=message):
        pg.infer(model, method, init=init, progress=False)


def test_a_report_does_not_show_the_data_that_a_function_is_bound_to(tmp_path):
    def model(values):
        numpyro.sample("x", dist.Normal(numpyro.sample("mean", dist.Normal(0, 1e3))), obs=values)

    fit = pg.infer(partial(model, np.array([123.4567, 765.4321])), "map", progress=False)
    assert "123.4567" not in fit.report(tmp_path / "report.html").read_text("utf-8")


def test_a_start_of_another_size_is_refused():
    with pytest.raises(pg.InputError, match=r"'mean' the shape \(3,\), and the model \(\)"):
        pg.infer(normal_mean, init={"mean": np.zeros(3)})


def test_data_that_jax_has_met_in_single_precision_are_fitted_in_double():
    y = 1e8 + DATA  # float32 rounds all of these to one number

    def model():
        mean = numpyro.sample("mean", dist.Normal(0, 1))
        numpyro.sample("x", dist.Normal(1e8 + mean, 1), obs=y)

    earlier = jax.jit(lambda mean: numpyro.infer.util.log_density(model, (), {}, {"mean": mean})[0])
    earlier(0.0)
    found = pg.infer(model, pg.NUTS(300, 100, 1), progress=False).samples["mean"]
    assert found.mean() == pytest.approx(DATA.sum() / 25, abs=0.08)


def test_fits_in_threads_give_what_each_gives_alone():
    def fitted(seed):
        return pg.infer(normal_mean, "svi", seed=seed, progress=False).samples["mean"]

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(fitted, (0, 1)))
    np.testing.assert_array_equal(together[1], fitted(1))
