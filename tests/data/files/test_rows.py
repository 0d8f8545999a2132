import bz2
import gzip
import lzma
import textwrap

import numpy as np
import pandas as pd
import pytest

import probgm as pg
from probgm.data.files import rows

CLEAN = "id,a,b,c\ns1,0.5,-2,30.25\ns2,1.5,4,0.001\ns3,2.25,7,8\n"


def test_runs_of_spaces_separate_a_text_file(read, assert_clean):
    assert_clean(read(textwrap.indent(CLEAN.replace(",", "   "), "  "), "x.txt"))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed(read, assert_clean, suffix, module):
    packed = module.compress(CLEAN.encode())
    assert_clean(read(packed, f"x.csv.{suffix}"))
    with pytest.raises(pg.InputError, match="complete"):
        read(packed[:-12], f"x.csv.{suffix}")


def test_a_named_encoding(read, assert_clean):
    assert_clean(read(CLEAN.encode("utf-16"), encoding="utf-16"))


@pytest.mark.parametrize("option", [{"encoding": "x"}, {"separator": "ab"}, {"decimal": ";"}, {"ids": "x"}])
def test_bad_options(read, option):
    with pytest.raises(pg.InputError, match=next(iter(option))):
        read(CLEAN, **option)


@pytest.mark.parametrize("name", ["x.xlsx", "x.parquet", "x.csv.gz"])
def test_a_file_of_another_type_than_its_name(read, name):
    with pytest.raises(pg.InputError, match="Cannot read"):
        read(CLEAN, name)


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(rows, "MAX_LINE", 15)
    with pytest.raises(pg.InputError, match="limit"):
        read(CLEAN)


def test_workbooks(read, assert_clean, tmp_path):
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


def test_a_sheet_with_a_title_and_a_footnote_in_its_margin(read, assert_clean, tmp_path):
    with pd.ExcelWriter(tmp_path / "x.xlsx") as book:
        read(CLEAN).to_excel(book, sheet_name="S1", startrow=2, startcol=1)
        book.sheets["S1"]["A1"], book.sheets["S1"]["A8"] = "Table S1", "* In mg"
    assert_clean(pg.read_table(tmp_path / "x.xlsx"))
