import json
import subprocess
import sys
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pandas.testing import assert_frame_equal

import probgm as pg
from probgm import registry
from probgm.cli import main

QUICK = "--plots none -o out"


def result(name, **options):
    return pd.read_csv(f"out/{name}.csv", index_col=0, **options)


def assert_factors_of(fit):
    assert_frame_equal(result("factors"), fit.factors, check_names=False, atol=1e-6)


@pytest.mark.parametrize("name", ["", "gfa", "predict"])
def test_help_imports_no_numerical_library(name):
    command = [sys.executable, "-X", "importtime", "-m", "probgm", *name.split(), "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert f"Usage: probgm {name}" in done.stdout
    assert "click" in imported
    assert not imported & {"numpy", "pandas", "matplotlib", "jax"}


def test_a_run_without_plots_imports_neither_matplotlib_nor_jax(study, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "probgm", "gfa", "a.csv", *QUICK.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "pandas" in imported
    assert not imported & {"matplotlib", "jax", "arviz"}


def test_demo_recovers_both_truths_and_draws(probgm):
    printed = probgm("demo").stdout
    assert "Planted: 7 factors, 3 of them shared. Found: 7, 3 of them shared." in printed
    assert "Planted: 3 subgroups. Found: 3" in printed
    for plot in ("gfa/activity.png", "ggm/networks.png"):
        assert Path("probgm-demo", plot).read_bytes().startswith(b"\x89PNG")
    assert pg.read_table("probgm-demo/gfa/input_view1.csv").shape == (100, 20)
    assert "data:image/png" in Path("probgm-demo/ggm/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("kind", registry.COMMANDS)
def test_every_table_is_announced_before_the_work(probgm, study, kind):
    probgm(f"{kind} a.csv {QUICK}")
    assert {path.stem for path in Path("out").glob("*.csv")} == {*registry.output(kind, "actions").TABLES}


def test_gfa_gives_the_librarys_result_whatever_the_row_order(probgm, study):
    study.views["b"].iloc[::-1].to_csv("b.csv")
    probgm(f"gfa a.csv b.csv {QUICK}")
    assert result("factors").index.name == "sample"
    assert_factors_of(pg.GFA().fit(study.views))
    assert list(result("active").index) == ["a", "b"]
    assert not list(Path("out").glob("*.png"))
    assert json.loads(Path("out/run.json").read_bytes())["settings"]["command"].endswith(f"b.csv {QUICK}")


def test_model_options_reach_the_model(probgm, study):
    done = probgm(f"gfa a.csv b.csv --published --max-factors 2 --seed 3 --restarts 2 {QUICK}")
    with pytest.warns(pg.FitWarning):
        assert_factors_of(pg.GFA.published(2).fit(study.views, seed=3, restarts=2))
    assert "Raise --max-factors" in done.stderr
    assert "Raise" not in done.stdout


def test_groups_and_covariates_are_adjusted_for(probgm, study):
    probgm(f"gfa a.csv b.csv --groups info.csv:batch --covariates info.csv:dose {QUICK}")
    info = pd.read_csv("info.csv", index_col=0)
    assert_factors_of(pg.GFA().fit(study.views, groups=info["batch"], covariates=info[["dose"]]))


def test_classes_are_fitted_and_predicted(probgm):
    truth = pg.simulate_factors(80, {"a": 10}, shared=1, private=0, waves=0, noise_variance=0.5)
    kinds = pd.cut(truth.factors["true1"], [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"]).rename("kind")
    truth.views["a"][:60].to_csv("a.csv")
    truth.views["a"][60:].to_csv("new.csv")
    kinds[3:].to_csv("info.csv")
    probgm("gfa a.csv --classes info.csv:kind -o fitted")
    probgm("predict fitted new.csv -o out")
    predicted = result("predicted")
    np.testing.assert_allclose(predicted.sum(axis=1), 1, atol=1e-5)
    assert (predicted.idxmax(axis=1) == "kind:" + kinds[60:].astype(str)).mean() > 0.6


def test_counts_with_offsets(probgm):
    views = pg.simulate_factors(40, {"a": 6, "n": 5}, shared=1, private=0, likelihoods={"n": "poisson"}).views
    depth = pd.Series(np.linspace(1, 2, 40), views["a"].index, name="depth")
    for name, table in (views | {"depth": depth}).items():
        table.to_csv(f"{name}.csv")
    probgm(f"gfa a.csv n.csv --likelihood n=poisson --offsets depth.csv {QUICK}")
    assert_factors_of(pg.GFA(likelihoods={"n": "poisson"}).fit(views, offsets=depth))


def test_sheets_transposed_views_and_logs(probgm, study):
    with pd.ExcelWriter("book.xlsx") as book:
        study.views["a"].T.rename_axis("gene").to_excel(book, sheet_name="a")
        np.exp(study.views["b"]).to_excel(book, sheet_name="b")
    probgm(f"gfa book.xlsx#a book.xlsx#b --transpose-view a --log-view b {QUICK}")
    assert_factors_of(pg.GFA().fit(study.views))


def test_one_table_is_split_into_views_and_drawn_on_slices(probgm, study):
    table = pd.concat(study.views.values(), axis=1)
    table.to_csv("all.csv")
    voxels = {"region": [name[0] for name in table], "x": np.arange(14) % 4, "y": np.arange(14) // 4}
    pd.DataFrame(voxels, table.columns.rename("voxel")).iloc[::-1].to_csv("voxels.csv")
    probgm("gfa all.csv --split-by voxels.csv:region --coordinates voxels.csv:x,y --plots svg -o out")
    assert_factors_of(pg.GFA().fit(study.views))
    assert b"<svg" in Path("out/brain_a_factor1.svg").read_bytes()


def test_files_of_the_same_name_are_different_views(probgm, study):
    for folder, view in zip(("left", "right"), study.views.values(), strict=True):
        Path(folder).mkdir()
        view.to_csv(f"{folder}/data.csv")
    probgm(f"gfa left/data.csv right/data.csv {QUICK}")
    assert list(result("active").index) == ["left_data", "right_data"]


def test_samples_that_a_file_lacks_are_reported(probgm, study):
    study.views["b"].rename({"s1": "S1"}).to_csv("b.csv")
    done = probgm(f"gfa a.csv b.csv -q {QUICK}")
    assert done.stdout == ""
    assert "'a' lacks 'S1'; 'b' lacks 's1'" in done.stderr
    assert "'b' lacks 's1'" in unescape(Path("out/report.html").read_text(encoding="utf-8"))


def test_a_view_with_features_in_rows_is_told_its_option(probgm, study):
    study.views["b"].T.to_csv("b.csv")
    assert "Set --transpose-view" in probgm(f"gfa a.csv b.csv {QUICK}", fails=True).stderr


def test_names_that_the_output_cannot_hold_are_escaped(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").rename("\u03b1.csv")
    done = CliRunner(charset="cp1252").invoke(main, f"gfa \u03b1.csv {QUICK}", catch_exceptions=False)
    assert "\\u03b1" in done.stdout


def test_ggm_finds_the_subgroups(probgm, mixture):
    np.exp(mixture.data).to_csv("x.csv")
    assert "2 subgroups" in probgm(f"ggm x.csv --log --penalty scad {QUICK}").stdout
    assert result("labels")["group"].to_dict() == mixture.labels.to_dict()
    np.testing.assert_allclose(result("means"), mixture.means, atol=0.5)
    assert "SCAD" in Path("out/report.html").read_text(encoding="utf-8")


def test_a_column_of_the_data_serves_as_labels_and_is_not_fitted(probgm, mixture):
    kinds = mixture.labels.map({0: "1.1", 1: "1.10"})
    mixture.data.assign(kind=kinds.mask(np.arange(120) % 2 == 0)).to_csv("x.csv")
    probgm(f"ggm x.csv --labels kind {QUICK}")
    assert result("labels", dtype=str)["label"].to_dict() == kinds.to_dict()
    assert list(result("means")) == list(mixture.data)


def test_names_stay_text_in_the_tables(probgm, study):
    names = {"s1": "007", "s2": "7", "s3": "=1+1", "s4": "-5", "s5": 'Zo\u00eb, "b"'}
    view = study.views["a"].rename(index=names, columns={"a_1": "@SUM(A1)"})
    view.to_csv("a.csv")
    probgm(f"gfa a.csv {QUICK}")
    assert list(result("factors", dtype=str).index[:5]) == ["007", "7", "'=1+1", "-5", 'Zo\u00eb, "b"']
    assert result("loadings")["feature"].iloc[0] == "'@SUM(A1)"
    assert list(pg.read_table("out/factors.csv").index) == list(view.index)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("gfa", "Missing argument"),
        ("gfa a.csv --bogus", "probgm gfa --help"),
        ("gfa absent.csv", "There is no file absent.csv"),
        ("gfa .", "is a folder"),
        ("gfa a.csv ./a.csv", "given twice"),
        ("gfa info.csv", "as in --drop kind"),
        ("gfa a.csv info.csv --drop batch --drop dose", "give it to --color"),
        ("gfa a.csv --drop nothing", "no column or row 'nothing'"),
        ("gfa a.csv --log", "Cannot take the logarithm"),
        ("gfa a.csv --log-offset 1", "needs --log"),
        ("gfa a.csv --log-view c", "the views are 'a'"),
        ("gfa a.csv --likelihood poisson", "VIEW=poisson"),
        ("gfa a.csv --likelihood c=poisson", "the views are 'a'"),
        ("gfa a.csv --published --likelihood a=poisson", "Leave --published out."),
        ("gfa a.csv --offsets info.csv:batch", "Name one in --likelihood."),
        ("gfa a.csv --groups info.csv", "as in info.csv:kind"),
        ("gfa a.csv --color kind", "neither a file nor a column"),
        ("gfa a.csv --coordinates info.csv:batch,dose", "no coordinates for any of the features"),
        ("gfa a.csv b.csv --split-by info.csv:kind", "splits one table"),
        ("gfa a.csv --ids sample --no-ids", "contradict"),
        ("ggm a.csv --method guess", "'closed_form'"),
        ("ggm a.csv --max-groups 99", "--max-groups must be"),
    ],
)
def test_bad_input_gives_one_line_and_leaves_nothing(probgm, study, command, message):
    done = probgm(f"{command} -o out/first", fails=True)
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert done.stdout == ""
    assert not Path("out").exists()
