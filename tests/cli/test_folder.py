from itertools import count
from pathlib import Path

import pytest
from tqdm import tqdm

import probgm as pg
from probgm.cli.folder import results_folder, safe_stems

RUN = "gfa a.csv b.csv --plots none -o"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def fill(folder, **files):
    with results_folder(folder, "gfa", {}, ["factors.csv"], []) as staging:
        for name, text in files.items():
            (staging / f"{name}.csv").write_text(text)


def test_a_second_run_replaces_its_own_files_as_a_set(tmp_path):
    fill(tmp_path, factors="old", stale="old")
    (tmp_path / "notes.txt").write_text("mine")
    fill(tmp_path, factors="new")
    assert {path.name for path in tmp_path.iterdir()} == {"factors.csv", "notes.txt", "run.json"}
    assert (tmp_path / "factors.csv").read_text() == "new"


def test_a_clash_found_after_the_work_loses_neither_file(tmp_path):
    (tmp_path / "extra.csv").write_text("mine")
    with pytest.raises(pg.InputError, match="results are kept in"):
        fill(tmp_path, extra="result")
    assert sorted(path.read_text() for path in tmp_path.rglob("extra.csv")) == ["mine", "result"]


def test_an_interrupted_run_keeps_the_earlier_results(tmp_path):
    fill(tmp_path, factors="old")
    before = contents(tmp_path)

    def interrupted():
        with results_folder(tmp_path, "gfa", {}, [], []) as staging:
            (staging / "factors.csv").write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert contents(tmp_path) == before


@pytest.mark.parametrize("command", ["gfa", "ggm"])
def test_ctrl_c_during_the_fit_fails_and_keeps_the_earlier_results(probgm, study, monkeypatch, command):
    steps = []
    monkeypatch.setattr(tqdm, "update", lambda bar, n=1: steps.append(bar.desc))
    probgm(f"{command} a.csv --plots none -o out")
    before, halfway, counter = contents("out"), steps.index("Writing tables") // 2, count()

    def step(bar, n=1):
        if next(counter) == halfway:
            raise KeyboardInterrupt

    monkeypatch.setattr(tqdm, "update", step)
    done = probgm(f"{command} a.csv --plots none -o out", fails=True)
    assert "Warning: The fit was interrupted.\n" in done.stderr
    assert contents("out") == before


@pytest.mark.parametrize("name", ["factors.csv", "Factors.CSV", "report.html", "run.json"])
def test_a_users_file_is_never_overwritten(probgm, study, name):
    Path(name).write_text("mine")
    before = contents(".")
    assert name in probgm(f"{RUN} .", fails=True).stderr
    assert contents(".") == before


@pytest.mark.parametrize(
    ("edit", "command", "message"),
    [
        (b"my remark\n", f"{RUN} out", "has been changed"),
        (b"", "gfa out/factors.csv -o out", "is an input"),
        (b"", "ggm a.csv -o out", "holds results of probgm gfa"),
    ],
)
def test_results_that_the_user_still_needs_are_kept(probgm, study, edit, command, message):
    probgm(f"{RUN} out")
    with Path("out/factors.csv").open("ab") as file:
        file.write(edit)
    before = contents("out")
    assert message in probgm(command, fails=True).stderr
    assert contents("out") == before


def test_file_names_are_safe_and_distinct():
    stems = safe_stems(["a/b", "A_B", "..", "\u00e9" * 300])
    assert stems == ["a_b", "A_B_2", "_", "\u00e9" * 75]
