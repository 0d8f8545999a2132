"""A saved factor fit is the same fit, and other programs can read its results."""

import json
from dataclasses import dataclass
from functools import partial

import numpy as np
import numpyro
import pandas as pd
import pytest
import xarray as xr
from numpyro import distributions as dist

import probgm as pg

pytestmark = pytest.mark.filterwarnings("ignore::probgm.FitWarning")


@pytest.fixture(scope="module")
def study():
    kinds = {"a/b": "poisson"}
    widths = {"größe " * 60: 8, "a/b": 6}
    views = pg.simulate_factors(
        60, widths, shared=1, private=1, noise_variance=0.3, likelihoods=kinds, missing=0.1
    ).views
    first = next(iter(views))
    views[first] = views[first].assign(**{"flat/1": 1.0, "empty": np.nan, "Ωμ": views[first].iloc[:, 0] * 2})
    rng = np.random.default_rng(0)
    side = {
        "groups": pd.cut(rng.random(60), 2),
        "covariates": pd.DataFrame({"age": rng.random(60), 7: ["x", "y"] * 30}),
        "offsets": rng.uniform(1, 2, 60),
    }
    return pg.GFA(likelihoods=kinds).fit(views, restarts=2, **side), views, side


def assert_same(fit, loaded, views, **side):
    assert (loaded.summary(), loaded.notes, loaded.run.method) == (fit.summary(), fit.notes, fit.run.method)
    np.testing.assert_array_equal(loaded.trace, fit.trace)
    for name, table in fit.tables().items():
        pd.testing.assert_frame_equal(loaded.tables()[name], table)
    for call in (
        lambda f: f.recurrence,
        lambda f: f.intervals("noise"),
        lambda f: f.canonical(*views).correlations.to_frame(),
        lambda f: f.transform(views, **side),
        lambda f: f.predict(views, **side).intervals(),
        lambda f: f.score_samples(views, **side).to_frame(),
    ):
        pd.testing.assert_frame_equal(call(loaded), call(fit))


def test_without_the_data_all_results_and_predictions_remain(study, tmp_path):
    fit, views, side = study
    fit.save(tmp_path / "fit.nc")
    loaded = pg.load(tmp_path / "fit.nc")
    assert loaded.model == fit.model
    assert_same(fit, loaded, views, **side)
    assert "loadings_a_b" in loaded.to_arviz(draws=5).posterior
    assert loaded.diagnose().trustworthy
    loaded.report(tmp_path / "report.html")
    for needs_data in (loaded.impute, loaded.signal, loaded.simulate, loaded.numpyro_model):
        with pytest.raises(pg.InputError, match="include_data=True"):
            needs_data()
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as opened:
        assert "data" not in opened["state"]
    assert loaded.model.fit(views, init=loaded, **side).elbo == pytest.approx(fit.elbo, abs=0.5)


def test_with_the_data_it_imputes_too(study, tmp_path):
    fit = study[0]
    fit.save(tmp_path / "fit.nc", include_data=True)
    pg.load(tmp_path / "fit.nc").save(tmp_path / "again.nc", include_data=True)
    pd.testing.assert_frame_equal(
        pg.load(tmp_path / "again.nc").impute().intervals(), fit.impute().intervals()
    )


@pytest.mark.parametrize("factors", [0, 2])
def test_draws_and_empty_fits_are_kept(tmp_path, factors):
    views = pg.simulate_factors(40, (5, 4), shared=factors, private=0, noise_variance=0.3).views
    fit = pg.GFA().fit(views, method=pg.Gibbs(draws=10, warmup=0, chains=2))
    fit.save(tmp_path / "fit.nc")
    assert fit.n_factors == factors
    assert_same(fit, pg.load(tmp_path / "fit.nc"), views)


@dataclass(frozen=True)
class Own(pg.ScaleMixture):
    rate: float = 0.1

    def precision(self, view):
        return numpyro.sample("alpha", dist.Gamma(1.0, self.rate))


def test_a_users_prior_is_saved_as_words(tmp_path):
    views = pg.simulate_factors(40, (5, 4), shared=1, private=0, noise_variance=0.3).views
    fit = pg.GFA(prior=Own()).fit(views)
    fit.save(tmp_path / "fit.nc")
    loaded = pg.load(tmp_path / "fit.nc")
    assert_same(fit, loaded, views)
    assert "Own(rate=0.1)" in repr(loaded.model)
    with pytest.raises(pg.InputError, match="prior="):
        loaded.model.fit(views, method="svi")
    assert pg.load(tmp_path / "fit.nc", prior=Own()).model == fit.model


def test_a_sample_alone_in_its_group_is_not_saved_unasked(tmp_path):
    fit = pg.GFA().fit(pg.simulate_factors().views, groups=["alone"] + ["others"] * 99)
    with pytest.raises(pg.InputError, match="'s1' are alone"):
        fit.save(tmp_path / "fit.nc")
    fit.save(tmp_path / "fit.nc", include_data=True)


def test_xarray_finds_the_results_by_name(study, tmp_path):
    fit = study[0]
    fit.save(tmp_path / "fit.nc")
    saved = xr.load_dataset(tmp_path / "fit.nc")
    same = partial(pd.testing.assert_frame_equal, check_names=False, check_exact=True)
    for name in ("factors", "factor_sd", "activity", "active", "variance_explained"):
        same(saved[name].to_pandas(), getattr(fit, name))
    for view in fit.view_names:
        features = saved.sel(feature=saved["feature_view"] == view).dropna("feature", subset=["loadings"])
        same(features["loadings"].to_pandas(), fit.loadings[view])
        same(features["loading_sd"].to_pandas(), fit.loading_sd[view])
        np.testing.assert_array_equal(features["noise_variance"], fit.noise_variance.get(view, np.nan))
    assert saved.sel(feature="empty")[["loadings", "loading_sd"]].to_dataarray().isnull().all()
    assert json.loads(saved.attrs["settings"])["model"]["class"] == "GFA"


def test_training_values_are_in_the_file_only_on_request(tmp_path):
    views = pg.simulate_factors(40, (5, 4), shared=1, private=0, noise_variance=0.3).views
    fit = pg.GFA(scale=False, intercept=False).fit(views, method=pg.Gibbs(draws=5, warmup=0, chains=1))
    for include_data in (False, True):
        fit.save(tmp_path / "fit.nc", include_data)
        with xr.open_datatree(tmp_path / "fit.nc") as tree:
            arrays = [x for node in tree.subtree for x in node.data_vars.values()]
            numbers = np.concatenate([x.to_numpy().ravel() for x in arrays]).round(10)
        centred = views["view1"] - fit.study.codings["view1"].baseline
        assert np.isin(centred.round(10), numbers).mean() == include_data
        assert not np.isin(views["view1"].round(10), numbers).any() or include_data


def test_more_views_make_no_more_variables(tmp_path):
    def variables(n_views):
        views = pg.simulate_factors(40, (4,) * n_views, shared=1, private=0, noise_variance=0.3).views
        pg.GFA(1).fit(views, method=pg.Gibbs(draws=4, warmup=0, chains=1)).save(tmp_path / "fit.nc", True)
        with xr.open_datatree(tmp_path / "fit.nc") as tree:
            return {(node.path, name): x.dims for node in tree.subtree for name, x in node.data_vars.items()}

    few = variables(2)
    assert few["/state/draws/values", "w"] == ("chain", "draw", "fitted_feature", "factor")
    assert variables(7) == few
