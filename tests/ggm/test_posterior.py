"""Variational inference on the declaration, and draws for ArviZ."""

import numpy as np
import pytest
from numpyro.infer.autoguide import AutoNormal
from scipy import stats

import probgm as pg

SIMULATED = pg.simulate_mixture((240, 160), 4, shift=2.5, shared=0, seed=0)
X = SIMULATED.data * [1, 10, 0.1, 5] + 3


@pytest.fixture(scope="module")
def closed_form():
    return pg.MixtureGGM().fit(X)


@pytest.fixture(scope="module")
def variational():
    return pg.MixtureGGM().fit(X, method="svi")


def test_svi_agrees_with_the_closed_form(closed_form, variational):
    assert variational.converged
    assert (variational.labels == closed_form.labels).mean() > 0.99
    np.testing.assert_allclose(variational.partial_correlations, closed_form.partial_correlations, atol=0.05)
    np.testing.assert_array_equal(variational.precisions == 0, closed_form.precisions == 0)
    assert variational.trace[-100:].mean() > variational.trace[:20].mean()


@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_an_autoguide_starts_at_the_fit(closed_form):
    fit = pg.MixtureGGM().fit(X, method=pg.SVI(AutoNormal, steps=200))
    assert (fit.labels == closed_form.labels).mean() > 0.99


@pytest.mark.parametrize("method", ["closed_form", "variational"])
def test_draws_are_in_the_data_units_with_the_right_spread(method, request):
    fit = request.getfixturevalue(method)
    means = fit.to_arviz(draws=400).posterior["means"].sel(variable="x2", group=0).to_numpy()
    members = X["x2"][fit.labels == 0]
    assert means.mean() == pytest.approx(members.mean(), abs=members.sem())
    assert means.std() == pytest.approx(members.sem(), rel=0.3)


def test_the_pointwise_likelihood_is_that_of_each_draw(closed_form):
    exported = closed_form.to_arviz(draws=3)
    draw = exported.posterior.isel(chain=0, draw=2)
    expected = sum(
        weight * stats.multivariate_normal.pdf(X, mean, np.linalg.inv(precision))
        for weight, mean, precision in zip(
            *(draw[name].to_numpy() for name in closed_form.parameters), strict=True
        )
    )
    np.testing.assert_allclose(exported.log_likelihood["x"][0, 2], np.log(expected))
    assert list(exported.log_likelihood["observation"].to_numpy()) == list(X.index)


def test_arviz_summarises_the_draws(closed_form):
    import arviz as az

    table = az.summary(closed_form.to_arviz(), var_names=["weights"], kind="stats")
    np.testing.assert_allclose(table["mean"].astype(float), [0.6, 0.4], atol=0.02)
