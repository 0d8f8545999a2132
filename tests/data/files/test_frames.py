import numpy as np
import pandas as pd
import pytest

import probgm as pg

CLEAN = "id,a,b,c\ns1,0.5,-2,30.25\ns2,1.5,4,0.001\ns3,2.25,7,8\n"


@pytest.mark.parametrize("heading", ["id", "Subject", "patientID", "sample no", "", "tube"])
def test_numeric_names_stay_text(read, heading):
    frame = read(f"{heading},a\n007,0.5\n7,1.5\n70,2.5\n")
    assert list(frame.index) == ["007", "7", "70"]
    assert list(frame.columns) == ["a"]


def test_names_that_look_like_other_things(read):
    assert list(read("tube,a\nNA,1\n1_2,2\n2e3x,3\n'=b,4\n").index) == ["NA", "1_2", "2e3x", "=b"]


@pytest.mark.parametrize("heading", ["a", "ID1", "BID", "lipid", "CCND1"])
def test_a_first_feature_is_not_taken_for_names(read, heading):
    frame = read(f"{heading},b\n0.5,1\n1.5,2\nNA,3\n")
    assert list(frame.columns) == [heading, "b"]
    assert frame.index.equals(pd.RangeIndex(3))


def test_whole_numbers_in_the_first_column_need_a_decision(read):
    content = "tube,a\n101,0.5\n205,1.5\n307,2.5\n"
    with pytest.raises(pg.InputError, match="ids='tube'"):
        read(content)
    assert (
        list(read(content, ids="tube").index) == list(read(content, ids=True).index) == ["101", "205", "307"]
    )
    assert read(content, ids=False)["tube"].tolist() == [101, 205, 307]


def test_a_row_of_labels_is_not_mistaken_for_a_misspelt_column(read):
    with pytest.raises(pg.InputError, match="'diet' is a row"):
        read("gene,s1,s2\ndiet,x,y\na,1,2\n", reader=pg.read_annotations, columns="diet")


def test_annotations_keep_labels_as_written(read):
    content = "id;age;site;drug;dose\n01;30,5;007;None;1,10\n1;NA;7;NA;1,1\n"
    frame = read(content, reader=pg.read_annotations)
    assert list(frame.index) == ["01", "1"]
    np.testing.assert_array_equal(frame["age"], [30.5, np.nan])
    assert frame["site"].tolist() == ["007", "7"]
    assert frame["drug"].fillna("absent").tolist() == ["None", "absent"]
    labels = read(content, reader=pg.read_annotations, columns="dose", text=True)
    assert labels.to_dict("list") == {"dose": ["1,10", "1,1"]}


@pytest.mark.parametrize("content", ["diet\nx\ny\nx\nx\n", "diet,sex\nx,f\ny,f\nx,m\nx,m\n"])
def test_annotations_without_names(read, content):
    frame = read(content, reader=pg.read_annotations)
    assert frame["diet"].to_dict() == {0: "x", 1: "y", 2: "x", 3: "x"}


def test_a_typo_does_not_turn_a_covariate_into_categories(read):
    with pytest.raises(pg.InputError, match="'4o' at line 3"):
        read("id,age\na,30\nb,4o\nc,50\n", reader=pg.read_annotations)


@pytest.mark.parametrize("other", ["WT", "wt.", "w t"])
def test_labels_that_may_be_misspelt_are_kept_apart_with_a_warning(read, other):
    with pytest.warns(pg.FitWarning, match="kept apart"):
        labels = read(f"id,kind\ns1,wt\ns2,{other}\ns3,ko\n", reader=pg.read_annotations)
    assert list(labels["kind"]) == ["wt", other, "ko"]


def test_an_empty_list_of_columns_reads_them_all(read):
    assert list(read(CLEAN, reader=pg.read_annotations, columns=[])) == ["a", "b", "c"]


def test_a_heading_that_only_starts_like_that_of_an_unnamed_column(read):
    with pytest.raises(pg.InputError, match="drop='Unnamed: 0_level_0'"):
        read("id,Unnamed: 0_level_0,a\ns1,x,1\n")
