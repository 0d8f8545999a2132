import pandas as pd
import pytest

import probgm as pg
from probgm import registry
from probgm.cli.messages import worded
from probgm.errors import Message, Remedy


def advice(command, *remedies):
    name, *arguments = command.split()
    with registry.output(name, "command").command.make_context(name, arguments):
        return worded(Message("Wrong.", *remedies)).removeprefix("Wrong.").strip()


@pytest.mark.parametrize(
    ("command", "name", "value", "expected"),
    [
        ("gfa a", "drop", "age", "--drop age"),
        ("gfa a", "ids", "gene id", "--ids 'gene id'"),
        ("gfa a", "ids", False, "--no-ids"),
        ("gfa a", "separator", ";", "--separator ';'"),
        ("gfa a", "header", True, "--header"),
        ("gfa a", "header", False, "--no-header"),
        ("gfa a", "transpose", True, "--transpose"),
        ("gfa a", "transpose", False, "--no-transpose"),
        ("gfa a b", "transpose", True, "--transpose-view VIEW"),
        ("gfa a", "max_factors", ..., "--max-factors"),
        ("gfa a", "restarts", 1, "--restarts 1"),
        ("gfa a", "likelihoods", ..., "--likelihood"),
        ("gfa a", "by", ..., "--split-by"),
        ("gfa a", "sheet", ..., "FILE#SHEET"),
        ("gfa a", "sheet", "day 1", "FILE#'day 1'"),
        ("ggm a", "transform", "rank", "--transform rank"),
        ("ggm a", "method", "nuts", "--method nuts"),
    ],
)
def test_a_setting_is_written_as_its_option(command, name, value, expected):
    assert advice(command, Remedy(f"Use {{{name}}}.", **{name: value})) == f"Use {expected}."


@pytest.mark.parametrize(
    ("name", "value"), [("max_factors", 3), ("fusion", "means"), ("tolerance", 0.1), ("criterion", "aic")]
)
def test_what_the_command_cannot_take_is_for_python_unless_another_remedy_applies(name, value):
    remedy = Remedy(f"Use {{{name}}}.", **{name: value})
    assert advice("ggm a", remedy) == f"From Python: Use {name}={value!r}."
    assert advice("ggm a", remedy, "Wait.") == "Wait."


def test_users_text_is_left_alone_but_on_one_line():
    assert advice("ggm a", "Rename max_groups\n{drop}.") == "Rename max_groups {drop}."


def test_the_advice_on_wild_values_can_be_followed(probgm, study):
    table = study.views["a"].copy()
    table.iloc[3, 4] = 999
    table.to_csv("a.csv")
    assert "outliers.csv; --keep-outliers" in probgm("gfa a.csv --plots none -o out").stderr
    assert pd.read_csv("out/outliers.csv")[["sample", "feature"]].values.tolist() == [["s4", "a_5"]]
    probgm("gfa a.csv --keep-outliers --plots none -o out")
    assert pg.load("out/fit.nc").outliers.empty
