import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import probgm as pg

CLEAN = "id,a,b,c\ns1,0.5,-2,30.25\ns2,1.5,4,0.001\ns3,2.25,7,8\n"
BODY = CLEAN.split("\n", 1)[1]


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
def test_each_form_gives_the_clean_result(read, assert_clean, form):
    assert_clean(read(SAME[form]))


def test_features_in_rows(read, assert_clean):
    content = "gene,about,s1,s2,s3\nclass,,x,y,x\na,p,0.5,1.5,2.25\nb,q,-2,4,7\nc,r,30.25,0.001,8\n"
    assert_clean(read(content, transpose=True, drop=["about", "class"]))
    with pytest.raises(pg.InputError, match="transpose=True"):
        read(content, drop=["about", "class"])
    assert list(read("gene,007,7\n7157,1,2\n672,3,4\n", transpose=True).index) == ["007", "7"]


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


def test_each_remedy_gives_the_right_table(read, assert_clean):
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


def test_dropping_a_column_of_totals_casts_no_doubt_on_the_samples(read):
    assert list(read("country,a,Total\nDE,1,2\nFR,2,3\nSE,3,4\n", drop="Total").index) == ["DE", "FR", "SE"]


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


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (BODY, [{"header": True}, {"header": False}]),
        ("tube,a\n101,0.5\n205,1.5\n307,2.5\n", [{"ids": "tube"}, {"ids": False}]),
        ("gene,s1\na,0.5\n", [{"transpose": True}, {"transpose": False}]),
        ("id;a\ns1;1.234\n", [{"decimal": "."}, {"decimal": ","}]),
        ("a\n1,5\n2,25\n", [{"separator": ";"}, {"separator": ","}]),
        (CLEAN + "Total,1,2,3\n", [{"drop": "Total"}]),
    ],
)
def test_a_program_can_apply_the_remedies(read, content, settings):
    with pytest.raises(pg.InputError) as caught:
        read(content)
    assert [remedy.settings for remedy in caught.value.remedies] == settings
    for options in settings:
        assert read(content, **options).size
