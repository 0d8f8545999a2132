"""A saved factor fit is the same fit, and a bad file is named."""

import datetime
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import numpyro
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import distributions as dist

import probgm as pg
from probgm.storage.netcdf import read_record, write_record
from probgm.storage.record import Variable

pytestmark = pytest.mark.filterwarnings("ignore::probgm.FitWarning")


@pytest.fixture(scope="module")
def study():
    kinds = {"a/b": "poisson"}
    widths = {"größe " * 60: 8, "a/b": 6}
    views = pg.simulate_factors(
        60, widths, shared=1, private=1, noise_variance=0.3, likelihoods=kinds, missing=0.1
    ).views
    first = next(iter(views))
    views[first] = views[first].assign(**{"flat/1": 1.0, "Ωμ": views[first].iloc[:, 0] * 2})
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


def test_a_damaged_file_never_gives_a_wrong_fit(study, tmp_path):
    fit, path = study[0], tmp_path / "fit.nc"
    fit.save(path)
    whole, refused = path.read_bytes(), 0
    for place in np.linspace(0, len(whole) - 1, 25).astype(int):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            try:
                assert pg.load(path).factors.equals(fit.factors)
            except pg.InputError:
                refused += 1
    assert refused > 30


def test_a_newer_file_and_a_foreign_one_are_named(study, tmp_path):
    study[0].save(tmp_path / "fit.nc")
    with h5py.File(tmp_path / "fit.nc", "r+") as file:
        file.attrs["format_version"] = 99
    xr.Dataset({"x": ("n", [1.0])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    messages = {"fit.nc": "Upgrade", "other.nc": "not a fit", "absent.nc": "no file", ".": "is a folder"}
    for name, message in messages.items():
        with pytest.raises(pg.InputError, match=message):
            pg.load(tmp_path / name)


def test_a_sample_alone_in_its_group_is_not_saved_unasked(tmp_path):
    fit = pg.GFA().fit(pg.simulate_factors().views, groups=["alone"] + ["others"] * 99)
    with pytest.raises(pg.InputError, match="'s1' are alone"):
        fit.save(tmp_path / "fit.nc")
    fit.save(tmp_path / "fit.nc", include_data=True)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    write_record({"x": np.ones(3)}, tmp_path / "fit.nc")
    with pytest.raises(TypeError):
        write_record({"x": Variable({"part": np.array([object()])}, ("n",), along="n")}, tmp_path / "fit.nc")
    assert read_record(tmp_path / "fit.nc")["x"].tolist() == [1, 1, 1]
    assert [path.name for path in tmp_path.iterdir()] == ["fit.nc"]


NAMES = st.one_of(
    st.text(),
    st.integers(),
    st.floats(allow_nan=False),
    st.dates(),
    st.tuples(st.text(), st.integers()),
    st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2200, 1, 1)),
)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(NAMES, max_size=5), st.text())
def test_any_names_come_back(tmp_path_factory, names, heading):
    path, index = (
        tmp_path_factory.mktemp("names") / "x.nc",
        pd.Index(names, name=heading, tupleize_cols=False),
    )
    write_record({"names": index}, path)
    found = read_record(path)["names"]
    assert (found.tolist(), found.name) == (index.tolist(), heading)


def test_files_of_format_1_still_open():
    """The figures are those of the fits when they were saved."""
    folder = Path(__file__).with_name("files")
    fit, side = (
        pg.load(folder / "factors-1.nc"),
        {"groups": ["a", "b"] * 15, "offsets": np.linspace(1, 2, 30)},
    )
    found = fit.elbo, fit.factors.iloc[0, 0], fit.loadings["levels"].loc["copy", "factor1"]
    assert found == pytest.approx((-575.4699, -0.2418, 1.7449), abs=1e-4)
    assert fit.score(fit.training_views(), **side) == pytest.approx(-14.4154, abs=1e-3)
    sampled = pg.load(folder / "factors-1-draws.nc")
    assert sampled.intervals()["upper"].iloc[0] == pytest.approx(2.682761, abs=1e-5)
