import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import probgm as pg
from probgm.data.side import per_sample
from probgm.data.table import as_table, match_columns

VALUES = np.array([[1.0, 0.0], [np.nan, 4.0], [5.0, 6.0]])
FRAME = pd.DataFrame(VALUES, ["s1", "s2", "s3"], ["a", "b"])

CONTAINERS = {
    "array": VALUES,
    "lists": [[1, 0], [None, 4], [5, 6]],
    "masked": np.ma.masked_equal([[1, 0], [-9, 4], [5, 6]], -9),
    "sparse": scipy.sparse.csr_array(VALUES),
    "records": FRAME.to_records(index=False),
    "frame": FRAME,
    "nullable": FRAME.astype({"a": "Int64", "b": "Float64"}),
    "arrow": FRAME.astype("float64[pyarrow]"),
    "sparse frame": FRAME.astype(pd.SparseDtype(float, 0)),
    "objects": FRAME.assign(a=[Decimal(1), pd.NA, 5]),
    "xarray": xr.DataArray(FRAME),
    "xarray dataset": FRAME.to_xarray(),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_containers_give_the_same_numbers(kind):
    values = as_table(CONTAINERS[kind]).values
    assert type(values) is np.ndarray
    assert values.dtype == np.float64
    np.testing.assert_array_equal(values, VALUES)


def test_names_are_kept_and_arrays_have_none(tmp_path):
    FRAME.to_csv(tmp_path / "x.csv")
    for source in (FRAME, xr.DataArray(FRAME), tmp_path / "x.csv"):
        table = as_table(source)
        assert (list(table.samples), list(table.features)) == (["s1", "s2", "s3"], ["a", "b"])
        assert table.named_samples
    assert not as_table(VALUES).named_samples
    assert not as_table(FRAME.reset_index(drop=True)).named_samples
    assert as_table(VALUES[:, 0]).values.shape == as_table(FRAME["a"]).values.shape == (3, 1)


def test_ids_that_count_from_zero_are_still_names():
    assert as_table(FRAME.set_axis(pd.Index([0, 1, 2], name="id"))).named_samples


def test_levels_are_joined():
    levels = pd.MultiIndex.from_tuples([("r1", 0), ("r1", 1), ("r2", 0)])
    table = as_table(FRAME.set_axis(levels).set_axis(levels[:2], axis=1))
    assert (list(table.samples), list(table.features)) == (["r1/0", "r1/1", "r2/0"], ["r1/0", "r1/1"])
    assert per_sample(pd.Series([1, 2, 3], levels)[::-1], table.samples, "x")[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("heading", "names"), [("tube", ["x", "y", "z"]), ("sample_id", [9, 4, 7]), ("Unnamed: 0", [1, 2, 3])]
)
@pytest.mark.parametrize("rows", [[0, 1, 2], [8, 2, 5]])
def test_names_in_a_column_become_the_index(heading, names, rows):
    frame = FRAME.set_axis(rows)
    frame.insert(0, heading, names)
    table = as_table(frame)
    assert (list(table.samples), list(table.features)) == (names, ["a", "b"])
    assert table.named_samples
    assert heading in frame


def test_counts_in_the_first_column_are_a_feature():
    assert list(as_table(pd.DataFrame({"a": [9, 4, 7], "b": [1, 1, 2]})).features) == ["a", "b"]


REFUSED = {
    "differ in length": [[1, 2], [3]],
    "3 dimensions": np.zeros((2, 2, 2)),
    "no rows": np.zeros((0, 2)),
    "numeric array": np.array([["1", "2"]]),
    "as a frame": {"a": VALUES},
    "a file or": VALUES * 1j,
    "infinite.*'s3'.*'b'": FRAME.assign(b=[0, 1, -np.inf]),
    "beyond.*'s1'.*'b'": FRAME.assign(b=[1e300, 1, 2]),
    "not numeric: 'diet'": FRAME.assign(diet=["x", "y", "x"]),
    "not numeric: 'batch'": FRAME.assign(batch=pd.Categorical([1, 2, 1])),
    "not numeric: 'code'": FRAME.assign(code=["007", "7", "8"]),
    "not numeric: 'day'": FRAME.assign(day=pd.date_range("2020", periods=3)),
    "not numeric: 'a'": pd.DataFrame({"a": ["0.5", "oops", "1.5"], "b": 1.0}),
    "'subject' .* ids": FRAME.reset_index(drop=True).assign(subject=[1, 1, 2]),
    "Sample names are repeated": FRAME.set_axis(["s", "s", "t"]),
    "Column names are repeated": FRAME.set_axis(["a", "a"], axis=1),
    "has no name": FRAME.set_axis(["s", None, "t"]),
    "limit": scipy.sparse.coo_array((10**6, 10**5)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_faults_are_named(message):
    with pytest.raises(pg.InputError, match=message):
        as_table(REFUSED[message])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("wrap", [np.asarray, lambda values: pd.DataFrame(values, copy=False)])
def test_floats_are_neither_copied_nor_shadowed(dtype, wrap):
    values = np.ones((4000, 1000), dtype)
    source = wrap(values)
    tracemalloc.start()
    table = as_table(source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.shares_memory(table.values, values)
    assert peak < values.size / 4


def test_columns_are_matched_by_name_or_else_by_position():
    shuffled = as_table(FRAME.assign(extra=1.0)[["b", "extra", "a"]])
    for table in (shuffled, as_table(VALUES), as_table(pd.DataFrame(VALUES))):
        np.testing.assert_array_equal(match_columns(table, FRAME.columns), VALUES)
    numbered = as_table(FRAME.set_axis(["20", "10"], axis=1))
    np.testing.assert_array_equal(match_columns(numbered, pd.Index([10, 20])), VALUES[:, ::-1])
    with pytest.raises(pg.InputError, match=r"absent.*'b'"):
        match_columns(as_table(FRAME[["a"]]), FRAME.columns)
    with pytest.raises(pg.InputError, match="same columns"):
        match_columns(as_table(VALUES[:, :1]), FRAME.columns)
