"""A saved fit of a user's own model has its results without the model, and all its calls with it."""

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

RNG = np.random.default_rng(0)
DAYS = pd.date_range("2020-01-01", periods=17)
X = pd.DataFrame(RNG.normal(size=(17, 2)), DAYS, ["dose", "age/y"])
DATA = {"x": X, "y": (X @ [2, -1] + RNG.normal(size=17)).to_frame(7)}


def regression(x, y, prior_sd=3.0):
    slopes = numpyro.sample("slopes", dist.Normal(0, prior_sd).expand([2]).to_event())
    numpyro.deterministic("doubled/slopes", 2 * slopes)
    numpyro.deterministic("echo", y + 0 * slopes[0])
    with numpyro.plate("sample", len(x)):
        numpyro.sample("y", dist.Normal((x @ slopes)[:, None], 1).to_event(1), obs=y)


@dataclass(frozen=True)
class Regression(pg.Model):
    prior_sd: float = 3.0
    dims = {"slopes": ("feature_x",)}  # noqa: RUF012

    def prepare(self, data, training=None):
        data = super().prepare(data, training)
        data["centre"] = data["x"].mean("sample") if training is None else training["centre"]
        return data.assign_coords(first=data["x"][:, 0].variable).assign_attrs(unit="mg")

    def declare(self, data):
        regression((data["x"] - data["centre"]).values, data["y"].values, self.prior_sd)

    def tables(self, fit):
        return {"centre": fit.data["centre"].to_dataframe()}


@pytest.fixture(scope="module")
def fit():
    return Regression().fit(DATA, method=pg.NUTS(draws=20, warmup=30, chains=2), progress=False)


def numbers_in(path):
    with xr.open_datatree(path) as tree:
        arrays = [x.to_numpy().ravel() for node in tree.subtree for x in node.variables.values()]
    return np.concatenate([x for x in arrays if x.dtype == float])


@pytest.mark.parametrize("include_data", [False, True])
def test_without_its_model_it_has_its_results_and_says_what_to_pass(fit, include_data, tmp_path):
    fit.save(tmp_path / "first.nc", include_data)
    pg.load(tmp_path / "first.nc").save(tmp_path / "fit.nc", include_data)
    loaded = pg.load(tmp_path / "fit.nc")
    assert (loaded.summary(), str(loaded.diagnose())) == (fit.summary(), str(fit.diagnose()))
    pd.testing.assert_frame_equal(loaded.tables()["slopes"], fit.intervals("slopes"))
    pd.testing.assert_frame_equal(loaded.intervals("doubled/slopes"), fit.intervals("doubled/slopes"))
    np.testing.assert_array_equal(loaded.to_arviz().posterior["slopes"], fit.draws.values["slopes"])
    page = loaded.report(tmp_path / "report.html").read_text("utf-8")
    assert "Regression" in page
    assert "prior_sd" in page
    for call in (loaded.predict, loaded.score, loaded.cross_validate):
        with pytest.raises(pg.InputError, match=r"Regression\(prior_sd=3.0\).*model=\.\.\."):
            call(DATA)


def test_with_its_model_it_predicts_and_scores(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = pg.load(tmp_path / "fit.nc", model=Regression())
    pd.testing.assert_frame_equal(loaded.predict({"x": X[:3]}).mean["y"], fit.predict({"x": X[:3]}).mean["y"])
    pd.testing.assert_frame_equal(loaded.tables()["centre"], fit.tables()["centre"])
    assert loaded.score(DATA) == fit.score(DATA)
    for call in (
        loaded.simulate,
        lambda: loaded.intervals("echo"),
        lambda: loaded.save(tmp_path / "b.nc", True),
    ):
        with pytest.raises(pg.InputError, match="include_data=True"):
            call()
    fit.save(tmp_path / "fit.nc", include_data=True)
    whole = pg.load(tmp_path / "fit.nc", model=Regression())
    xr.testing.assert_identical(whole.data, fit.data)
    pd.testing.assert_frame_equal(whole.simulate()["y"], fit.simulate()["y"], check_freq=False)


def test_xarray_finds_the_sites_and_the_data_only_on_request(fit, tmp_path):
    for include_data in (False, True):
        fit.save(tmp_path / "fit.nc", include_data)
        for table in DATA.values():
            assert np.isin(table, numbers_in(tmp_path / "fit.nc")).mean() == include_data
    slopes = xr.load_dataset(tmp_path / "fit.nc")["slopes"].mean(["chain", "draw"])
    assert slopes.to_series().to_dict() == pytest.approx(fit.intervals("slopes")["mean"].to_dict())


def test_a_functions_fit_is_saved_without_the_data_that_it_is_bound_to(tmp_path):
    y = DATA["y"].to_numpy()
    program = partial(regression, X.to_numpy(), y)
    fit = pg.infer(program, "map", progress=False)
    fit.save(tmp_path / "fit.nc")
    assert not np.isin(y, numbers_in(tmp_path / "fit.nc")).any()
    assert f"{y[0, 0]:.8f}"[:7].encode() not in (tmp_path / "fit.nc").read_bytes()
    # A function does not say which axes are the samples, so no deterministic array is kept.
    assert pg.load(tmp_path / "fit.nc").quantities == ("slopes",)

    fit.save(tmp_path / "fit.nc", include_data=True)
    loaded = pg.load(tmp_path / "fit.nc")
    assert loaded.summary() == fit.summary()
    assert "slopes" in loaded.to_arviz().posterior
    with pytest.raises(pg.InputError, match=r"regression.*model=\.\.\."):
        loaded.simulate()
    loaded.save(tmp_path / "again.nc")
    assert not np.isin(y, numbers_in(tmp_path / "again.nc")).any()
    assert pg.load(tmp_path / "fit.nc", model=program).simulate()["y"].equals(fit.simulate()["y"])
