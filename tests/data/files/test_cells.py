import tracemalloc

import numpy as np
import pandas as pd
import pytest

import probgm as pg

CLEAN = "id,a,b,c\ns1,0.5,-2,30.25\ns2,1.5,4,0.001\ns3,2.25,7,8\n"


def test_a_label_column_can_be_dropped(read, assert_clean):
    content = "id,a,diet,b,c\ns1,0.5,fish,-2,30.25\ns2,1.5,oil,4,0.001\ns3,2.25,fish,7,8\nTotal,1,,2,3\n"
    with pytest.raises(pg.InputError, match="drop='diet'"):
        read(content)
    assert_clean(read(content, drop=["diet", "Total"]))
    with pytest.raises(pg.InputError, match="no column or row 'deit'"):
        read(CLEAN, drop="deit")


def test_absent_file(tmp_path):
    with pytest.raises(pg.InputError, match="no file"):
        pg.read_table(tmp_path / "absent.csv")


def test_parquet(read, assert_clean, tmp_path):
    frame, path = read(CLEAN), tmp_path / "x.parquet"
    for saved in (frame, frame.reset_index(), frame.rename_axis(None), frame.astype({"b": "Int64"})):
        saved.to_parquet(path)
        assert_clean(pg.read_table(path))
    frame.reset_index().assign(id=[7, 8, 9], diet=["x", "y", "x"]).to_parquet(path)
    with pytest.raises(pg.InputError, match="drop='diet'"):
        pg.read_table(path)
    assert list(pg.read_table(path, drop="diet").index) == ["7", "8", "9"]
    assert pg.read_annotations(path, "diet")["diet"].to_dict() == {"7": "x", "8": "y", "9": "x"}


@pytest.mark.parametrize(
    "late", ["s,NA,,", "s,,1e-3,NA", '"s",1,2,3', '"s,t",1,2,3', "s,n/a,2,3", "\ns,1,2,3", ",,,\ns,1,2,3"]
)
def test_lines_far_down_a_file_are_read_like_the_first(read, late):
    filler = "".join(f"r{i},{i}.5,2,3\n" for i in range(300))
    early, later = read(f"id,a,b,c\n{late}\n{filler}"), read(f"id,a,b,c\n{filler}{late}\n")
    pd.testing.assert_frame_equal(early.sort_index(), later.sort_index())


@pytest.mark.parametrize("late", ["s,1_0,2,3", "s,1,2", "s,1,2,3,4", "s,NAME,2,3", "s,1,2,3#"])
def test_faults_far_down_a_file_have_the_right_line(read, late):
    filler = "".join(f"r{i},{i}.5,2,3\n" for i in range(5500))
    with pytest.raises(pg.InputError, match="ine 5502"):
        read(f"id,a,b,c\n{filler}{late}\n")


def test_a_large_file_is_held_neither_as_text_nor_twice(tmp_path):
    values = np.random.default_rng(0).integers(10, 99, (10_000, 100)) / 8
    pd.DataFrame(values).add_prefix("v").to_csv(tmp_path / "x.csv", index_label="id")
    read_table = pg.read_table  # imported before memory is traced
    tracemalloc.start()
    frame = read_table(tmp_path / "x.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(frame, values)
    assert peak < 1.8 * values.nbytes
