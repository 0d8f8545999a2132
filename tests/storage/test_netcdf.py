"""A record comes back from its file as it was, and a bad file is named."""

import datetime

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import probgm as pg
from probgm.storage.netcdf import read_record, write_record
from probgm.storage.record import Variable


@pytest.fixture(scope="module")
def fit():
    return pg.GFA().fit(pg.simulate_factors(60, (8, 6), shared=1, private=1, noise_variance=0.3).views)


def test_a_damaged_file_never_gives_a_wrong_fit(fit, tmp_path):
    path = tmp_path / "fit.nc"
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


def test_a_newer_file_and_a_foreign_one_are_named(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    with h5py.File(tmp_path / "fit.nc", "r+") as file:
        file.attrs["format_version"] = 99
    xr.Dataset({"x": ("n", [1.0])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    messages = {"fit.nc": "Upgrade", "other.nc": "not a fit", "absent.nc": "no file", ".": "is a folder"}
    for name, message in messages.items():
        with pytest.raises(pg.InputError, match=message):
            pg.load(tmp_path / name)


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
    write_record({"names": index, "coords": {heading: index}}, path)
    found = read_record(path)["names"]
    assert (found.tolist(), found.name) == (index.tolist(), heading)


@pytest.mark.parametrize("name", ["factors", "loading_sd", "state/estimate/variance", "settings"])
def test_the_checksum_covers_results_state_and_settings(fit, tmp_path, name):
    fit.save(tmp_path / "fit.nc")
    with h5py.File(tmp_path / "fit.nc", "r+") as file:
        if name in file:
            file[name][0, 0] += 1e-9
        else:
            file.attrs[name] = np.bytes_(file.attrs[name].replace(b"2000", b"2001"))
    with pytest.raises(pg.InputError, match="checksum"):
        pg.load(tmp_path / "fit.nc")


def test_any_arrays_come_back_under_any_names(tmp_path):
    arrays = {
        "a/b": np.arange(6.0).reshape(2, 3).T,
        "a_b": np.array([True, False]),
        "state": np.array(2.5, np.float32),
        "n": np.empty((0, 2)),
        "@": np.array(["x", "größe"]),
        "": np.array(["2020-01-01", "NaT"], "datetime64[ns]"),
        7: np.array([1, "a", None], object),
    }
    results = {name: Variable(x, ("n", "n")) for name, x in arrays.items()}
    write_record({"results": results, "coords": {"n": pd.Index(["p", "q"])}}, tmp_path / "x.nc")
    found = read_record(tmp_path / "x.nc")["results"]
    assert list(found) == list(arrays)
    for name, x in arrays.items():
        np.testing.assert_array_equal(found[name], x, strict=True)
    with xr.open_dataset(tmp_path / "x.nc") as opened:
        assert opened["a_b_"].to_series().to_dict() == {"p": True, "q": False}
