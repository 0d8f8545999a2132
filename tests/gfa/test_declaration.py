"""The closed-form solver against the NumPyro declaration, and against the textbook updates."""

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions as dist
from numpyro import handlers
from scipy import stats
from scipy.special import digamma, gammaln

import probgm as pg
from probgm.inference.svi import Approximation

pytestmark = pytest.mark.filterwarnings("ignore:All . factors")


def small(**design):
    return pg.simulate_factors(40, (7, 5), shared=1, private=1, noise_variance=0.5, seed=3, **design).views


def linked(missing):
    """Two views with a factor each, which correlate."""
    rng = np.random.default_rng(1)
    z = rng.multivariate_normal([0, 0], [[1, 0.55], [0.55, 1]], 60, method="cholesky")
    views = [np.outer(factor, rng.normal(size=40)) + rng.normal(size=(60, 40)) for factor in z.T]
    return {f"view{m}": pd.DataFrame(y).mask(rng.random(y.shape) < missing) for m, y in enumerate(views, 1)}


def numpyro_elbo(fit):
    """A Monte Carlo estimate for the mirroring guide, and its standard error."""
    mirror = Approximation(fit.numpyro_model(), fit.numpyro_guide(), {}, np.zeros(1), True)
    ratios = mirror.sample(4000, 0, ["z"])[1]
    return ratios.mean() + fit.mean_field.unused, ratios.std() / np.sqrt(len(ratios))


def test_elbo_is_numpyros_with_holes_groups_covariates_and_counts():
    views = small(missing=0.15, likelihoods={"view2": "poisson"}, loading_sd=0.7)
    views = {"view1": views["view1"].iloc[:30] * 7 + 3, "view2": views["view2"]}
    rng = np.random.default_rng(0)
    model = pg.GFA(3, pg.ARD(1.5, 0.3), pg.GammaNoise(2.5, 0.7), {"view2": "poisson"})
    side = {"groups": np.arange(40) % 2, "covariates": rng.normal(size=40), "offsets": rng.uniform(1, 2, 40)}
    fit = model.fit(views, **side)
    estimate, error = numpyro_elbo(fit)
    assert fit.n_factors >= 2
    assert error < 0.15
    assert fit.elbo == pytest.approx(estimate, abs=4 * error + 0.02)


@pytest.mark.parametrize("missing", [0.0, 0.2])
def test_elbo_is_numpyros_with_correlated_factors(missing):
    fit = pg.GFA(2).fit(linked(missing))
    estimate, error = numpyro_elbo(fit)
    assert fit.trace[-1] - fit.trace[-2] > 3
    assert fit.elbo == pytest.approx(estimate, abs=4 * error + 0.02)


def test_elbo_is_numpyros_for_the_published_model_on_wide_data():
    views = pg.simulate_factors(15, (60, 5), shared=2, private=0, noise_variance=0.5).views
    fit = pg.GFA.published(2).fit(views)
    estimate, error = numpyro_elbo(fit)
    assert fit.n_factors == 2
    assert fit.elbo == pytest.approx(estimate, abs=4 * error)


@pytest.mark.parametrize(
    "likelihood", ["bernoulli", "negative_binomial", "ordinal", "categorical", "student"]
)
def test_elbo_is_nearly_numpyros_under_each_likelihood(likelihood):
    """Nearly, as the solver takes a signal as normal and a likelihood's variables by Laplace's method.

    It also widens the variance of a softmax's signals, which NumPyro's guide draws independently.
    """
    model = pg.GFA(2, likelihoods={"view2": likelihood})
    views = model.simulate(120, (12, 5), shared=2, private=0, waves=0, noise_variance=0.5, seed=3).views
    fit = model.fit({**views, "view2": views["view2"][10:] * (3 if likelihood == "student" else 1)})
    assert fit.n_factors == 2
    assert fit.elbo == pytest.approx(numpyro_elbo(fit)[0], abs=3 if likelihood == "categorical" else 1.5)


def textbook(views, z, a, b, sweeps):
    """Plain mean-field updates with every column kept, under Gamma(a, b) priors. Returns the last ELBO."""
    n, k = z.shape
    zz, alphas, taus = z.T @ z + np.eye(k), [np.ones(k) for _ in views], [1.0 for _ in views]

    def gamma_kl(shape, rate):
        return np.sum(
            (shape - a) * digamma(shape)
            - gammaln(shape)
            + gammaln(a)
            + a * np.log(rate / b)
            + shape * (b - rate) / rate
        )

    for _ in range(sweeps):
        covs = [np.linalg.inv(np.diag(alpha) + tau * zz) for alpha, tau in zip(alphas, taus, strict=True)]
        ws = [tau * y.T @ z @ cov for y, tau, cov in zip(views, taus, covs, strict=True)]
        wws = [w.T @ w + len(w) * cov for w, cov in zip(ws, covs, strict=True)]
        z_cov = np.linalg.inv(np.eye(k) + sum(tau * ww for tau, ww in zip(taus, wws, strict=True)))
        z = sum(tau * y @ w for tau, y, w in zip(taus, views, ws, strict=True)) @ z_cov
        zz = z.T @ z + n * z_cov
        elbo = (n * np.linalg.slogdet(z_cov)[1] + n * k - zz.trace()) / 2
        for m, (y, w, ww, cov) in enumerate(zip(views, ws, wws, covs, strict=True)):
            d, residual = len(w), (y**2).sum() - 2 * (y * (z @ w.T)).sum() + (ww * zz).sum()
            alpha, tau = (a + d / 2, b + ww.diagonal() / 2), (a + n * d / 2, b + residual / 2)
            alphas[m], taus[m] = alpha[0] / alpha[1], tau[0] / tau[1]
            elbo += n * d / 2 * (digamma(tau[0]) - np.log(2 * np.pi * tau[1])) - taus[m] * residual / 2
            elbo += (d * (digamma(alpha[0]) - np.log(alpha[1])) - alphas[m] * ww.diagonal()).sum() / 2
            elbo += d * (np.linalg.slogdet(cov)[1] + k) / 2 - gamma_kl(*alpha) - gamma_kl(*tau)
    return elbo


@pytest.mark.parametrize("shape", [(40, (7, 5)), (200, (7, 5)), (20, (50, 40))])
def test_pruned_factors_count_as_they_would_if_kept(shape):
    views = pg.simulate_factors(*shape, shared=1, private=1, noise_variance=0.5, seed=3).views
    prior, noise = pg.ARD(0.5, 1e-3), pg.GammaNoise(0.5, 1e-3, "view")
    plain = {"scale": False, "intercept": False, "factor_prior": pg.IndependentFactors()}
    fit = pg.GFA(6, prior, noise, tolerance=1e-10, **plain).fit(views)
    centred = [(view - view.mean()).to_numpy() for view in views.values()]
    assert fit.n_factors == 3
    assert fit.elbo == pytest.approx(
        textbook(centred, np.pad(fit.factors, ((0, 0), (0, 3))), 0.5, 1e-3, 3000), abs=0.02
    )


@pytest.mark.parametrize("missing", [0.0, 0.3])
def test_summed_out_likelihood_is_the_explicit_one_integrated(missing):
    views = {name: view * 3 + 1 for name, view in linked(missing).items()}
    fit = pg.GFA(3).fit(views)
    values, precision = fit.parameters, np.linalg.inv(fit.factor_correlations)
    assert abs(values["factors.correlation"][0, 1]) > 0.3

    def rows(summed_out, values):
        trace = handlers.trace(handlers.substitute(fit.numpyro_model(summed_out), data=values)).get_trace()
        sites = [
            s for name, s in trace.items() if s["type"] == "sample" and (s["is_observed"] or name == "z")
        ]
        return sum(np.asarray(site["fn"].log_prob(site["value"])) for site in sites)

    with jax.enable_x64(True):
        summed, joint = rows(True, values), rows(False, values)
    # p(y) = p(y, z) / p(z | y), with the conditional from plain Gaussian algebra.
    w, noise = pd.concat(fit.loadings).to_numpy(), pd.concat(fit.noise_variance).to_numpy()
    data = pd.concat(views, axis=1)
    effects = np.concatenate([values[f"{name}.b"][:, 0] for name in views])
    for n, y in enumerate((data - data.mean() - data.std(ddof=0) * effects).to_numpy()):
        seen = ~np.isnan(y)
        covariance = np.linalg.inv(precision + w[seen].T / noise[seen] @ w[seen])
        conditional = stats.multivariate_normal(covariance @ (w[seen].T @ (y / noise)[seen]), covariance)
        assert summed[n] == pytest.approx(joint[n] - conditional.logpdf(values["z"][n]), abs=1e-7)


def test_the_declaration_embeds_in_a_larger_model_and_its_prior_can_be_simulated():
    views = small()

    def larger():
        factors = pg.GFA(2).declare(views)["factors"]
        numpyro.sample("outcome", dist.Normal(factors.sum(axis=1)).to_event(1))

    with jax.enable_x64(True):
        trace = handlers.trace(handlers.seed(handlers.uncondition(larger), 0)).get_trace()
    assert trace["outcome"]["value"].shape == (40,)
    assert np.isfinite(trace["view1.y"]["value"]).all()
    assert not jax.config.jax_enable_x64
