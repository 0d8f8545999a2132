import numpy as np
import pytest

import probgm as pg


@pytest.fixture
def read(tmp_path):
    def read(content, name="x.csv", reader=pg.read_table, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader(path, **options)

    return read


@pytest.fixture
def assert_clean():
    """Check that a frame is the table that the tests' `CLEAN` file holds."""

    def assert_clean(frame):
        assert list(frame.index) == ["s1", "s2", "s3"]
        assert list(frame.columns) == ["a", "b", "c"]
        np.testing.assert_array_equal(frame.to_numpy(), [[0.5, -2, 30.25], [1.5, 4, 0.001], [2.25, 7, 8]])

    return assert_clean
