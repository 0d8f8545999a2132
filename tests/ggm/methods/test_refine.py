"""The gradient methods: one contract for all, and each against an answer found another way."""

from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer.autoguide import AutoDelta, AutoNormal
from scipy import stats

import probgm as pg
from probgm.ggm.methods.coordinates import Coordinates
from probgm.ggm.methods.refine import aligned
from probgm.ggm.posterior.networks import pairs, partial_correlations

SIMULATED = pg.simulate_mixture((150, 100), 3, shift=5, shared=0, seed=0)
X = SIMULATED.data * [1, 10, 0.1] + 3
METHODS = {
    "closed_form": pg.ClosedForm(),
    "svi": pg.SVI(),
    "map": pg.MAP(),
    "nuts": pg.NUTS(draws=400, warmup=100, chains=2),
}


@cache
def fitted(method):
    return pg.MixtureGGM(3).fit(X, method=METHODS[method])


@pytest.mark.parametrize("method", pg.MixtureGGM().methods)
def test_every_method_gives_the_exact_intervals(method, tmp_path):
    fit, start = fitted(method), fitted("closed_form")
    assert fit.diagnose().trustworthy
    assert fit.labels.equals(SIMULATED.labels)
    assert fit.predict(X).equals(fit.labels)
    np.testing.assert_array_equal(fit.precisions == 0, start.precisions == 0)
    # These subgroups are so far apart that the closed form's intervals are exact.
    for what in ("edges", "means", "weights"):
        found, exact = fit.intervals(what), start.intervals(what)
        np.testing.assert_allclose(found["sd"], exact["sd"], rtol=0.2)
        assert (found - exact).div(exact["sd"], axis=0).abs().max(axis=None) < 0.5
    pd.testing.assert_frame_equal(fit.edge_tests(), start.edge_tests())
    assert fit.to_arviz(20).posterior_predictive["x"].shape[1:] == (20, *X.shape)
    fit.save(tmp_path / "fit.nc")
    loaded = pg.load(tmp_path / "fit.nc")
    assert loaded.method == fit.method
    pd.testing.assert_frame_equal(loaded.simulate(), fit.simulate())


@pytest.mark.parametrize("method", [pg.SVI(), pg.NUTS(draws=400, warmup=100, chains=2)], ids=["svi", "nuts"])
def test_draws_are_reported_as_they_are_and_are_those_of_jeffreyss_prior(method):
    x = pg.simulate_mixture([36], 12, seed=0).data
    fit = pg.MixtureGGM(1).fit(x, method=method)
    exact = stats.wishart.rvs(35, np.linalg.inv(35 * x.cov()), 2000, random_state=0)
    sds, exported = fit.intervals("edges")["sd"], fit.to_arviz(10**4).posterior["partial_correlations"]
    assert (sds / pairs(partial_correlations(exact)).std(axis=0)).mean() == pytest.approx(1, abs=0.06)
    np.testing.assert_allclose(sds, pairs(exported.std(("chain", "draw")).to_numpy()[0]))


def test_the_guide_is_close_to_the_posterior():
    assert fitted("svi").diagnose().table().loc["pareto_k", "value"] < 0.7


def test_minibatches_with_missing_values_and_labels_reach_the_whole_datas_posterior():
    incomplete = X.mask(np.random.default_rng(0).random(X.shape) < 0.03)
    fit = pg.MixtureGGM(3).fit(incomplete, labels=SIMULATED.labels.iloc[:20], method=pg.SVI(batch_size=50))
    assert fit.trace[-100:].std() > 5 * fitted("svi").trace[-100:].std()
    found, members = fit.intervals("means"), incomplete.groupby(SIMULATED.labels)
    np.testing.assert_allclose(found["sd"].unstack(), members.sem(), rtol=0.25)
    assert (np.abs(found["mean"].unstack() - members.mean()) < members.sem()).all(axis=None)


@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_an_autoguide_starts_at_the_fit():
    fit = pg.MixtureGGM(3).fit(X, method=pg.SVI(AutoNormal, steps=100, particles=1))
    assert fit.labels.equals(SIMULATED.labels)


def test_a_point_is_not_passed_off_as_a_posterior():
    with pytest.raises(pg.InputError, match="is a point"):
        pg.MixtureGGM(1).fit(X, method=pg.SVI(AutoDelta, steps=2, particles=1))


def test_a_penalty_that_calls_numpy_is_told_what_to_call():
    class Logarithmic(pg.Penalty):
        def __call__(self, t, strength):
            return strength * np.log1p(t)

    with pytest.raises(pg.InputError, match="Logarithmic calls NumPy"):
        pg.MixtureGGM(1, Logarithmic()).fit(X, method="map")


@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_map_climbs_from_an_unfinished_fit_to_the_solvers_mode():
    x = pg.simulate_mixture((200, 150), 2, shift=1.0, seed=1).data
    early, full = (
        pg.MixtureGGM(2, lambdas=(0, 0, 0), fusion=False, max_sweeps=sweeps) for sweeps in (2, 5000)
    )
    start, mode, fit = early.fit(x), full.fit(x), early.fit(x, method="map")
    assert mode.objective - fit.trace[-1] / len(x) < 0.1 * (mode.objective - start.objective)


def test_the_coordinates_know_their_jacobian():
    coordinates = Coordinates(fitted("closed_form").conjugate)
    point, (row, column) = stats.norm.rvs(size=coordinates.size, random_state=0), np.tril_indices(3)

    def free(at):
        sites = coordinates.place(at)[0]
        return np.hstack([sites["weights"][:-1], *sites["means"], *sites["precisions"][:, row, column]])

    jacobian = [(free(point + step) - free(point - step)) / 2e-4 for step in 1e-4 * np.eye(len(point))]
    assert coordinates.place(point)[1] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-5)


def test_switched_labels_are_put_back():
    conjugate = fitted("closed_form").conjugate
    draws = jax.tree.map(lambda x: x[None], conjugate.draw(6, np.random.default_rng(0)))
    switched = {name: np.concatenate([x[:, :3], x[:, 3:, ::-1]], axis=1) for name, x in draws.items()}
    for known, expected in ((0, draws), (2, switched)):
        np.testing.assert_equal(aligned(switched, conjugate.centre, known), expected)


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        (pg.MixtureGGM(), "gibbs", "'closed_form', 'svi', 'map', 'nuts'"),
        (pg.MixtureGGM(), pg.SVI(summed_out=True), "always summed out"),
        (pg.MixtureGGM(lambdas=(0.1, 0.1, 1), refit=False), "map", "refit=False"),
    ],
)
def test_what_is_not_supported_is_refused_before_the_data_are_read(model, method, message):
    with pytest.raises(pg.InputError, match=message):
        model.fit("no such file.csv", method=method)
