import numpy as np
import pandas as pd
import pytest
import xarray as xr

import probgm as pg
from probgm.data.views import align

WIDE = pd.DataFrame(np.arange(8.0).reshape(2, 4), ["s1", "s2"], ["a", "b", "c", "d"])


def test_views_are_lined_up_by_sample_name():
    other = pd.DataFrame({"e": [30.0, 10.0]}, ["s3", "s1"])
    aligned = align({"wide": WIDE, "other": other})
    assert list(aligned.samples) == ["s1", "s2", "s3"]
    np.testing.assert_array_equal(aligned.spread("other", other.to_numpy())[:, 0], [10, np.nan, 30])
    np.testing.assert_array_equal(aligned.spread("wide", WIDE.to_numpy())[:, 0], [0, 4, np.nan])


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ({}, "0 views"),
        ({1: WIDE, "1": WIDE}, "same name"),
        ([WIDE, np.ones((3, 2))], "3 rows in view 'view2'"),
        ([WIDE, WIDE[::-1], np.ones((2, 2))], "'view3' have no names"),
    ],
)
def test_views_that_cannot_be_lined_up(views, message):
    with pytest.raises(pg.InputError, match=message):
        align(views)


@pytest.mark.parametrize("by", [[2, 1, 2, None], {"d": None, "c": 2, "b": 1, "a": 2}])
def test_split_views_by_position_or_by_name(by):
    views = pg.split_views(WIDE, by)
    assert list(views) == ["2", "1"]
    pd.testing.assert_frame_equal(views["2"], WIDE[["a", "c"]])
    pd.testing.assert_frame_equal(views["1"], WIDE[["b"]])


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ([1, 2], "2 labels for 4"),
        ({"a": 1, "b": 1, "c": 1}, "no label.*'d'"),
        (pd.Series(1, ["a", "a"]), "two"),
    ],
)
def test_labels_that_do_not_fit_the_columns(by, message):
    with pytest.raises(pg.InputError, match=message):
        pg.split_views(WIDE, by)


@pytest.mark.parametrize("model", [pg.GFA(), pg.MixtureGGM()], ids=["gfa", "ggm"])
def test_a_matrix_of_correlations_is_not_taken_for_samples(model):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 12)))
    for matrix in (x.corr(), x.cov().round(2).to_numpy(), x.corr().where(np.tri(12, dtype=bool))):
        with pytest.raises(pg.InputError, match="symmetric"):
            model.fit(matrix)
    assert pg.GFA().fit(x[:12]).factors.shape[0] == 12


def test_a_columns_name_without_obs_is_explained():
    with pytest.raises(pg.InputError, match=r"'batch' is not a file.*no `\.obs`"):
        pg.GFA().fit(pg.simulate_factors().views, groups="batch")


@pytest.mark.parametrize(
    "names",
    [pd.date_range("2020", periods=30, tz="Europe/Paris"), pd.period_range("2020", periods=30, freq="M")],
    ids=["zone", "period"],
)
def test_samples_named_by_times_reach_arvizs_file(names, tmp_path):
    table = pg.simulate_factors(30, (6,), shared=1, private=0, waves=0).views["view1"].set_axis(names)
    pg.GFA().fit(table).to_arviz(5).to_netcdf(tmp_path / "draws.nc")
    with xr.open_dataset(tmp_path / "draws.nc", group="observed_data") as saved:
        assert list(saved["observation"].values) == list(map(str, names))
