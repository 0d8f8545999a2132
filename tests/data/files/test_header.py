import numpy as np
import pandas as pd
import pytest

import probgm as pg

CLEAN = "id,a,b,c\ns1,0.5,-2,30.25\ns2,1.5,4,0.001\ns3,2.25,7,8\n"
VALUES = [[0.5, -2, 30.25], [1.5, 4, 0.001], [2.25, 7, 8]]
BODY = CLEAN.split("\n", 1)[1]


def test_files_without_a_header(read):
    frame = read("0.5 1.5\n2.5 3.5\n", "motion.par")
    assert frame.to_dict("list") == {"x1": [0.5, 2.5], "x2": [1.5, 3.5]}
    frame = read(BODY, header=False)
    assert list(frame.index) == ["s1", "s2", "s3"]
    assert list(frame.columns) == ["x1", "x2", "x3"]


@pytest.mark.parametrize("header", ["id,400,402,404", ",0,1,2", "400,402,404"])
def test_numbers_as_column_names(read, header):
    frame = read(f"{header}\n{BODY}")
    assert list(frame.columns) == header.split(",")[-3:]
    np.testing.assert_array_equal(frame, VALUES)


def test_an_array_saved_by_pandas(read):
    assert read(pd.DataFrame(VALUES).to_csv(index=False)).to_numpy().tolist() == VALUES


@pytest.mark.parametrize("length", [3, 197, 198, 199, 200, 6000])
def test_footnotes_are_left_out_and_empty_samples_are_not(read, length):
    table = "id,a,b\n" + "".join(f"r{i},{i}.5,2\n" for i in range(length))
    assert read(f"{table},,\nSource: the lab,,\nIn mg,,\n").shape == (length, 2)
    assert list(read(f"{table},,\nPatient 1,,\nPatient 2,1,2\nPatient 3,,\n").index[length:]) == [
        f"Patient {i}" for i in (1, 2, 3)
    ]


def test_a_last_sample_without_values_is_no_footnote(read):
    assert read("id,a,b\nMouse 1,1,2\nMouse 2,3,4\n\nMouse 3,,\n").index[-1] == "Mouse 3"


@pytest.mark.parametrize("title", ["Design\n", "Design,\n,\n"])
def test_a_title_above_a_narrow_table_of_text(read, title):
    frame = read(title + "id,diet\ns1,x\ns2,y\n", reader=pg.read_annotations)
    assert frame.to_dict() == {"diet": {"s1": "x", "s2": "y"}}
