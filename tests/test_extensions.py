"""The gallery's extensions of GFA find their simulated truth, and keep the whole result."""

import runpy
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpyro.infer.util import log_density

import probgm as pg

NAMES = ["non_negative", "outcome", "pathways", "smooth_loadings", "subjects"]


@cache
def example(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "models" / f"{name}.py")))


def signal_error(fit, view, signal):
    return np.mean((fit.signal().mean[view].to_numpy() - signal) ** 2)


@pytest.mark.parametrize("name", NAMES)
def test_each_converges_and_keeps_the_whole_result(name, tmp_path):
    fit, views = example(name).fit, example(name).views
    assert fit.diagnose().trustworthy
    assert fit.n_factors >= 2
    np.testing.assert_allclose(fit.transform(views), fit.factors, atol=0.05)
    view, drawn = fit.view_names[0], fit.to_arviz(50).posterior.mean(("chain", "draw"))
    np.testing.assert_allclose(drawn[f"loadings_{view}"], fit.loadings[view], atol=0.15)
    assert fit.plot.activity(ax=Figure().subplots()).has_data()
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(pg.load(tmp_path / "fit.nc").intervals(), fit.intervals())


def test_pathways_keep_their_order_even_where_one_is_silent():
    found = example("pathways")
    fit, estimated = found.fit, found.fit.loadings["rna"].to_numpy()
    assert fit.active.loc["rna"].to_dict() == {f"pathway{k}": k != 1 for k in range(4)}
    signs = np.sign((estimated * found.loadings).sum(axis=0))
    assert np.abs(estimated * signs - found.loadings).mean() < 0.05
    assert np.abs(estimated[found.loadings == 0]).max() < 0.05
    with jax.enable_x64(True):
        density = jax.jit(lambda: log_density(fit.numpyro_model(), (), {}, fit.parameters)[0])()
    assert float(density) > fit.elbo


def test_non_negative_loadings_are_found_and_every_draw_is_within_bounds():
    found = example("non_negative")
    estimated = found.fit.loadings["spectrum"].to_numpy()
    assert min(np.abs(each - found.loadings).mean() for each in (estimated, estimated[:, ::-1])) < 0.1
    assert found.fit.to_arviz().posterior["loadings_spectrum"].min() > 0
    with pytest.raises(pg.InputError, match="lies on their limits"):
        found.fit.model.fit(found.views, method="map")


def test_smooth_loadings_recover_the_signal_better_than_ard():
    found = example("smooth_loadings")
    signal = found.factors @ found.loadings.T
    assert signal_error(found.fit, "scan", signal) < 0.8 * signal_error(
        pg.GFA().fit(found.views), "scan", signal
    )


def test_the_groups_maps_turn_with_the_subjects_loadings():
    found = example("subjects")
    drawn, own = found.fit.to_arviz().posterior.mean(("chain", "draw")), list(found.fit.loadings.values())
    np.testing.assert_allclose(drawn["maps"], np.mean(own, axis=0), atol=0.1)
    assert float(drawn["spread"]) == pytest.approx(0.15, abs=0.06)
    signal, plain = found.factors @ found.loadings[0].T, pg.GFA().fit(found.views)
    assert signal_error(found.fit, "subject0", signal) < signal_error(plain, "subject0", signal)


def test_an_outcomes_slopes_are_those_of_the_fits_factors():
    found = example("outcome")
    loadings = (
        pd.concat([each[view] for view in ("view1", "view2")])
        for each in (found.fit.loadings, found.truth.loadings)
    )
    expected = [0.8, -0.4] @ np.linalg.inv(np.linalg.lstsq(*loadings)[0])
    slopes = found.fit.intervals("loadings", 0.99).loc["outcome"]
    assert (slopes["lower"] < expected).all()
    assert (expected < slopes["upper"]).all()
    assert slopes["sd"].max() < 0.15
