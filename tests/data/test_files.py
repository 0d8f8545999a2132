import bz2
import gzip
import lzma

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import probgm as pg
from probgm.data.files import rows

CLEAN = "id,a,b,c\ns1,0.5,-2,30.25\ns2,1.5,4,0.001\ns3,2.25,7,8\n"
VALUES = [[0.5, -2, 30.25], [1.5, 4, 0.001], [2.25, 7, 8]]
BODY = CLEAN.split("\n", 1)[1]


@pytest.fixture
def read(tmp_path):
    def read(content, name="x.csv", reader=pg.read_table, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader(path, **options)

    return read


def assert_clean(frame):
    assert list(frame.index) == ["s1", "s2", "s3"]
    assert list(frame.columns) == ["a", "b", "c"]
    np.testing.assert_array_equal(frame.to_numpy(), VALUES)


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each_line(lambda line: '"' + line.replace(",", '","').replace(".", ",") + '"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "padding": CLEAN.replace(",", " , "),
    "title": "Liver study, 2024\n\n" + CLEAN,
    "padded title": "Liver study,,,\n,,,\n" + CLEAN,
    "export details": "Exported by,Kim\nYear,2024\n\n" + CLEAN,
    "comments": "# one, two, three, four, five\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("s2", "\n,,,\n  \ns2") + ",,,\n\n",
    "trailing separators": each_line(lambda line: line + ","),
    "trailing separators below the header": "id,a,b,c\n" + BODY.replace("\n", ",\n"),
    "empty first column": each_line(lambda line: "," + line),
    "R's write.csv": '"","a","b","c"\n' + BODY,
    "R's write.table": "a,b,c\n" + BODY,
    "R's row numbers": '"",id,a,b,c\n' + "".join(f"{i},{x}\n" for i, x in enumerate(BODY.split(), 1)),
    "names last": each_line(lambda line: ",".join([*line.split(",")[1:], line.split(",")[0]])),
    "any heading": CLEAN.replace("id", "tube"),
    "footnotes": CLEAN + "\nSource: the liver study\n*estimated\n",
    "padded footnotes": CLEAN + ",,,\nSource: the liver study,,,\n,,,\n,All in mg,,\n",
    "minus sign": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("form", SAME)
def test_each_form_gives_the_clean_result(read, form):
    assert_clean(read(SAME[form]))


def test_runs_of_spaces_separate_a_text_file(read):
    assert_clean(read(each_line(lambda line: "  " + line.replace(",", "   ")), "x.txt"))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed(read, suffix, module):
    packed = module.compress(CLEAN.encode())
    assert_clean(read(packed, f"x.csv.{suffix}"))
    with pytest.raises(pg.InputError, match="complete"):
        read(packed[:-12], f"x.csv.{suffix}")


@pytest.mark.parametrize("word", ["", "NA", "na", "N/A", "NaN", "#N/A", "NULL", "None", ".", "-", " NA "])
def test_spellings_of_missing(read, word):
    expected = np.array(VALUES)
    expected[1, 1] = np.nan
    np.testing.assert_array_equal(read(CLEAN.replace(",4,", f",{word},")), expected)


def test_logical_values_are_numbers(read):
    assert read("id,a\ns1,TRUE\ns2,FALSE\n")["a"].tolist() == [1, 0]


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


def test_features_in_rows(read):
    content = "gene,about,s1,s2,s3\nclass,,x,y,x\na,p,0.5,1.5,2.25\nb,q,-2,4,7\nc,r,30.25,0.001,8\n"
    assert_clean(read(content, transpose=True, drop=["about", "class"]))
    with pytest.raises(pg.InputError, match="transpose=True"):
        read(content, drop=["about", "class"])
    assert list(read("gene,007,7\n7157,1,2\n672,3,4\n", transpose=True).index) == ["007", "7"]


def test_thousands_separators_once_the_mark_is_named(read):
    content = "id;a\ns1;1.234\ns2;987\n"
    assert read(content, decimal=",")["a"].tolist() == [1234, 987]
    assert read(content, decimal=".")["a"].tolist() == [1.234, 987]
    assert read('id,a\ns1,"1,234.5"\n', decimal=".")["a"].tolist() == [1234.5]


def test_a_label_column_can_be_dropped(read):
    content = "id,a,diet,b,c\ns1,0.5,fish,-2,30.25\ns2,1.5,oil,4,0.001\ns3,2.25,fish,7,8\nTotal,1,,2,3\n"
    with pytest.raises(pg.InputError, match="drop='diet'"):
        read(content)
    assert_clean(read(content, drop=["diet", "Total"]))
    with pytest.raises(pg.InputError, match="no column or row 'deit'"):
        read(CLEAN, drop="deit")


REFUSED = {
    "is empty": "\n\n",
    "no rows": "id,a,b\n",
    "'oops' at line 3, column 'b'": CLEAN.replace(",4,", ",oops,"),
    "'1_2' at line 3": CLEAN.replace(",4,", ",1_2,"),
    "'#DIV/0!' at line 3": CLEAN.replace(",4,", ",#DIV/0!,"),
    "'<0.1' at line 3, column 'a'": "a,b\n0.5,1\n<0.1,2\n0.7,3\n",
    "Line 4 .* has 3 cells": CLEAN[:-3],
    "Line 3 .* has 5 cells": CLEAN.replace(",4,", ",4,5,"),
    "Line 2 .* units.*drop='unit'": "id,a,b,c\nunit,mg,ml,kg\n" + BODY,
    "repeated in column 'id'.*'s1'": CLEAN.replace("s2", "s1"),
    "Column names are repeated.*'a'": CLEAN.replace("b", "a"),
    "line 3 .* no name": CLEAN.replace("s2", ""),
    "Column 3 .* no name": CLEAN.replace("b", ""),
    "summary.*'Total'": CLEAN + "Total,1,2,3\n",
    "summary.*'Mean', 'SD'": CLEAN + "Mean,1,2,3\nSD,1,2,3\n",
    "summary.*'Average'": CLEAN.replace("s1", "Average"),
    "such as 'ENSG01'.*transpose=True": ",s1,s2\nENSG01,0.5,1\nENSG02.4,2,3\n",
    "one number or two cells": "a\n1,5\n2,25\n",
    "such as '12%'.*`ids`.$": "id,a,b\ns1,1,12%\ns2,2,3%\n",
    "table of labels": "id,diet,sex\ns1,x,f\ns2,y,m\n",
    "thousands separator": 'id,a\ns1,"1,234"\ns2,987\n',
    "decimal mark": "id;a\ns1;0,5\ns2;1,5\ns3;1.234\n",
    "header=True": "7157,672,1956\n3,0,5\n3,1,2\n",
    "header=False": BODY,
    "'subject_id' .* ids": "name,subject_id,a\nx,11,0.5\ny,11,1.5\n",
    "counts the rows": "a,n\n" + "".join(f"0.{i},{i}\n" for i in range(1, 10)),
    "Line 3 .* is empty": "a,b\n0.5,1\n,\n0.7,3\n",
    "separator=": "id:a\ns1:1\ns2:2\n",
    "encoding=": "id,a\nMüller,1\n".encode("cp1252"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_faults_and_ambiguities_are_named(read, message):
    with pytest.raises(pg.InputError, match=message):
        read(REFUSED[message])


def test_each_remedy_gives_the_right_table(read):
    assert read("a\n1,5\n2,25\n", separator=";")["a"].tolist() == [1.5, 2.25]
    assert read("a\n1,5\n2,25\n", separator=",")["a"].to_dict() == {"1": 5, "2": 25}
    assert read(",s1,s2\nENSG01,0.5,1\n", ids="Unnamed: 0").shape == (1, 2)
    summarised = CLEAN + "Mean,1,2,3\nSD,1,2,3\n"
    with pytest.raises(pg.InputError, match="drop='SD'"):
        read(summarised, drop="Mean")
    assert_clean(read(summarised, drop=["Mean", "SD"]))


def test_a_name_like_a_statistic_is_a_sample_where_there_is_no_total(read):
    assert list(read("name,a\nAda,1\nMax,2\n").index) == ["Ada", "Max"]


def test_a_column_of_totals_does_not_become_a_sample(read):
    with pytest.raises(pg.InputError, match="drop='Total'"):
        read("gene,s1,s2,Total\na,1,2,3\n", transpose=True)


@pytest.mark.parametrize("length", [3, 197, 198, 199, 200, 6000])
def test_footnotes_are_left_out_and_empty_samples_are_not(read, length):
    table = "id,a,b\n" + "".join(f"r{i},{i}.5,2\n" for i in range(length))
    assert read(f"{table},,\nSource: the lab,,\nIn mg,,\n").shape == (length, 2)
    assert list(read(f"{table},,\nPatient 1,,\nPatient 2,1,2\nPatient 3,,\n").index[length:]) == [
        f"Patient {i}" for i in (1, 2, 3)
    ]


def test_a_last_sample_without_values_is_no_footnote(read):
    assert read("id,a,b\nMouse 1,1,2\nMouse 2,3,4\n\nMouse 3,,\n").index[-1] == "Mouse 3"


def test_dropping_a_column_of_totals_casts_no_doubt_on_the_samples(read):
    assert list(read("country,a,Total\nDE,1,2\nFR,2,3\nSE,3,4\n", drop="Total").index) == ["DE", "FR", "SE"]


def test_a_row_of_labels_is_not_mistaken_for_a_misspelt_column(read):
    with pytest.raises(pg.InputError, match="'diet' is a row"):
        read("gene,s1,s2\ndiet,x,y\na,1,2\n", reader=pg.read_annotations, columns="diet")


def test_a_named_encoding(read):
    assert_clean(read(CLEAN.encode("utf-16"), encoding="utf-16"))


@pytest.mark.parametrize("option", [{"encoding": "x"}, {"separator": "ab"}, {"decimal": ";"}, {"ids": "x"}])
def test_bad_options(read, option):
    with pytest.raises(pg.InputError, match=next(iter(option))):
        read(CLEAN, **option)


@pytest.mark.parametrize("name", ["x.xlsx", "x.parquet", "x.csv.gz"])
def test_a_file_of_another_type_than_its_name(read, name):
    with pytest.raises(pg.InputError, match="Cannot read"):
        read(CLEAN, name)


def test_absent_file(tmp_path):
    with pytest.raises(pg.InputError, match="no file"):
        pg.read_table(tmp_path / "absent.csv")


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(rows, "MAX_LINE", 15)
    with pytest.raises(pg.InputError, match="limit"):
        read(CLEAN)


def test_workbooks(read, tmp_path):
    frame, path = read(CLEAN), tmp_path / "x.xlsx"
    frame.to_excel(path, startrow=2, startcol=1)
    assert_clean(pg.read_table(path))
    with pd.ExcelWriter(path) as book:
        frame.to_excel(book, sheet_name="liver")
        pd.DataFrame({"id": range(300), "a": 0.1 + 0.2 * np.arange(300)}).to_excel(
            book, sheet_name="blood", index=False
        )
    with pytest.raises(pg.InputError, match=r"'liver', 'blood'.*sheet="):
        pg.read_table(path)
    assert_clean(pg.read_table(path, sheet="liver"))
    assert list(pg.read_table(path, sheet="blood").index) == [str(i) for i in range(300)]


def test_a_sheet_with_a_title_and_a_footnote_in_its_margin(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "x.xlsx") as book:
        read(CLEAN).to_excel(book, sheet_name="S1", startrow=2, startcol=1)
        book.sheets["S1"]["A1"], book.sheets["S1"]["A8"] = "Table S1", "* In mg"
    assert_clean(pg.read_table(tmp_path / "x.xlsx"))


def test_parquet(read, tmp_path):
    frame, path = read(CLEAN), tmp_path / "x.parquet"
    for saved in (frame, frame.reset_index(), frame.rename_axis(None), frame.astype({"b": "Int64"})):
        saved.to_parquet(path)
        assert_clean(pg.read_table(path))
    frame.reset_index().assign(id=[7, 8, 9], diet=["x", "y", "x"]).to_parquet(path)
    with pytest.raises(pg.InputError, match="drop='diet'"):
        pg.read_table(path)
    assert list(pg.read_table(path, drop="diet").index) == ["7", "8", "9"]
    assert pg.read_annotations(path, "diet")["diet"].to_dict() == {"7": "x", "8": "y", "9": "x"}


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


@pytest.mark.parametrize("title", ["Design\n", "Design,\n,\n"])
def test_a_title_above_a_narrow_table_of_text(read, title):
    frame = read(title + "id,diet\ns1,x\ns2,y\n", reader=pg.read_annotations)
    assert frame.to_dict() == {"diet": {"s1": "x", "s2": "y"}}


def test_a_typo_does_not_turn_a_covariate_into_categories(read):
    with pytest.raises(pg.InputError, match="'4o' at line 3"):
        read("id,age\na,30\nb,4o\nc,50\n", reader=pg.read_annotations)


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


NAMES = st.text(st.sampled_from(list("ab07 ,;|\"'é基-.$")), min_size=1, max_size=6).map(lambda s: f"n{s}_")


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    data=st.data(),
    samples=st.lists(NAMES, min_size=2, max_size=5, unique=True),
    features=st.lists(NAMES, min_size=2, max_size=5, unique=True),
    dialect=st.sampled_from([(",", "."), ("\t", "."), (";", "."), (";", ","), ("\t", ",")]),
    missing=st.sampled_from(["", "NA", "n/a"]),
    copies=st.sampled_from([1, 120]),
)
def test_any_saved_frame_comes_back_exactly(
    tmp_path_factory, data, samples, features, dialect, missing, copies
):
    values = data.draw(arrays(float, (len(samples), len(features)), elements=st.floats(allow_infinity=False)))
    values[0] = 0.25
    index = pd.Index([f"{name}{i}" for i in range(copies) for name in samples], name="id")
    frame = pd.DataFrame(np.tile(values, (copies, 1)), index, features)
    path = tmp_path_factory.getbasetemp() / "saved.csv"
    frame.to_csv(path, sep=dialect[0], decimal=dialect[1], na_rep=missing)
    pd.testing.assert_frame_equal(pg.read_table(path), frame, check_exact=True)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([",", ",", "\n", "\n", ";", '"', " ", "1", "0.5", "a", "id", "NA", "#"])))
def test_any_text_is_read_or_explained(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_text("".join(pieces))
    for reader in (pg.read_table, pg.read_annotations):
        try:
            frame = reader(path)
        except pg.InputError:
            continue
        assert frame.size
        assert frame.index.is_unique


@pytest.mark.parametrize("other", ["WT", "wt.", "w t"])
def test_labels_that_may_be_misspelt_are_kept_apart_with_a_warning(read, other):
    with pytest.warns(pg.FitWarning, match="kept apart"):
        labels = read(f"id,kind\ns1,wt\ns2,{other}\ns3,ko\n", reader=pg.read_annotations)
    assert list(labels["kind"]) == ["wt", other, "ko"]
