"""What the summary, the report and the command line say of factors, gene sets and known labels."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import probgm as pg
from probgm.cli import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two factors on sets of genes and a faint one. The first shortens a censored time."""
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    z, loadings = rng.normal(size=(1500, 3)), np.zeros((3, 200))
    loadings[0, :20], loadings[1, 20:40], loadings[2, 40:] = 1.3, 1, rng.choice([-0.1, 0.1], 160)
    names = pd.Index([f"s{i}" for i in range(1500)], name="sample")
    pd.DataFrame(z @ loadings + rng.normal(size=(1500, 200)), names).add_prefix("g").to_csv(
        folder / "rna.csv"
    )
    times, ends = rng.exponential(np.exp(-z[:, 0])), rng.exponential(0.5, 1500)
    known = pd.DataFrame({"os_months": np.minimum(times, ends), "os_status": times < ends}, names)
    known.to_csv(folder / "known.csv")
    known.set_axis(["a", "b"], axis=1).to_csv(folder / "unnamed.csv")
    sets = {"=<b>first": range(20), "second": range(20, 40), "third": range(60, 80)}
    lines = ("\t".join([name, "na", *(f"g{i}" for i in genes)]) for name, genes in sets.items())
    (folder / "sets.gmt").write_text("\n".join(lines))
    return folder


@pytest.fixture
def run(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda options: CliRunner().invoke(
        main, ["gfa", "rna.csv", "--plots", "none", "-o", str(tmp_path), *options.split()]
    )


def test_the_summary_and_the_report_lead_with_the_factors_that_matter(run, tmp_path):
    printed, page = run("").output, (tmp_path / "report.html").read_text("utf-8")
    assert "3 factors" in printed
    assert "factor3" not in printed
    assert "The other factor explains under 1%" in printed
    assert "leads with factor1 and factor2." in page
    assert page.index("Minor factors") < page.index("factor3")


@pytest.mark.parametrize("options", ["--color known.csv", "--color unnamed.csv --survival a=b"])
def test_a_censored_time_is_tested_by_its_hazard(run, tmp_path, options):
    assert run(f"{options} --rotate varimax").exit_code == 0
    best = pd.read_csv(tmp_path / "associations.csv").query("measure == 'hazard ratio'").iloc[0]
    assert best["factor"] == "factor1"
    assert best["effect"] == pytest.approx(np.e, rel=0.12)
    assert "censored) is predicted by factor1 (hazard ratio" in (tmp_path / "report.html").read_text("utf-8")


def test_selection_rotation_and_enrichment_reach_the_files(run, tmp_path):
    assert run("--min-variance 0.01 --rotate varimax --gene-sets sets.gmt").exit_code == 0
    found = pd.read_csv(tmp_path / "enrichment.csv").query("significant")
    assert dict(zip(found["set"], found["factor"], strict=True)) == {
        "'=<b>first": "factor1",
        "second": "factor2",
    }
    assert "factor1 for =&lt;b&gt;first" in (tmp_path / "report.html").read_text("utf-8")
    expected = pg.GFA().fit("rna.csv").select().rotate().factors
    np.testing.assert_allclose(pg.load(tmp_path / "fit.nc").factors, expected)


def test_feature_sets_name_the_columns(run, tmp_path):
    assert run("--prior feature-sets --gene-sets sets.gmt").exit_code == 0
    assert list(pd.read_csv(tmp_path / "inclusion.csv"))[2:5] == ["'=<b>first", "second", "third"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--prior feature-sets", "Give --gene-sets"),
        ("--survival a=b", "columns of --color"),
        ("--color known.csv --survival a=b", "In --survival"),
    ],
)
def test_a_mistake_is_named_in_the_commands_words(run, options, words):
    assert words in run(options).output
