"""The benchmarks start, and run from a plain checkout. Nothing here depends on a time."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

ROOT = Path(__file__).parents[1]
BENCHMARKS = ROOT / "benchmarks"
SCRIPTS = sorted(file.name for file in BENCHMARKS.glob("*.py") if "__doc__" in file.read_text())

# Appended to a copy's __init__.py, it changes every fit's units by a thousandth.
RESCALING = """
_model = __getattr__("GFA")
_fit = _model.fit
_model.fit = lambda self, views, **options: _fit(self, {k: 1.001 * v for k, v in views.items()}, **options)
"""


@pytest.fixture
def run(tmp_path):
    def run(script, *arguments, status=0):
        line, environment = [sys.executable, BENCHMARKS / script, *arguments], {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(
            line, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


@pytest.mark.parametrize("script", SCRIPTS)
def test_each_script_starts(run, script):
    assert run(script, "--help").startswith(f"usage: {script}")


def test_without_real_data_the_factor_benchmark_runs_a_simulated_problem(run):
    printed = run("factor_accuracy.py")
    assert "needs --data FOLDER: breast_tcga" in printed
    errors = dict(line.split()[-2:] for line in printed.splitlines() if line.split()[0] == "0.1")
    assert float(errors["probgm"]) < float(errors["mean"])


def test_without_real_data_the_mixture_benchmark_runs_a_simulated_problem(run):
    printed = run("mixture_accuracy.py", "--problems", "heteroggm_example", "one", "--seeds", "1")
    assert "needs --data FOLDER: heteroggm_example" in printed
    assert "one 1 of 1" in " ".join(printed.split())


def test_the_problems_are_those_of_the_manuals_figures(module):
    problems = module("problems")
    last_values = (
        problems.FACTOR["thesis"](seed=100).views["view01"][-1, -1],
        problems.FACTOR["omics"](seed=100).views["view03"][-1, -1],
        problems.MIXTURE["unequal"](seed=100).x[-1, -1],
    )
    assert last_values == pytest.approx((1.039407, 0.577748, -3.481445), abs=1e-6)


@pytest.mark.parametrize(("classes", "groups"), [(1, 1), (1, 3), (3, 1), (3, 4)])
def test_the_rand_index_is_scikit_learns(module, classes, groups):
    rng = np.random.default_rng(0)
    truth = rng.integers(classes, size=100)
    found = (truth + (rng.random(100) < 0.2)) % groups
    assert module("scores").ari(truth, found) == pytest.approx(adjusted_rand_score(truth, found))


def test_the_comparison_passes_an_equal_copy_and_flags_a_changed_one(run, tmp_path):
    copy = shutil.copytree(ROOT / "probgm", tmp_path / "copy" / "probgm")
    arguments = ("against_release.py", "results", "copy", "--only", "gfa/small_stream", "--cache", "cache")
    assert "other copy:" in run(*arguments)
    assert "other copy:" not in run(*arguments)
    with (copy / "__init__.py").open("a") as file:
        file.write(RESCALING)
    assert "tables.noise" in run(*arguments, "--all", status=1)


@pytest.mark.parametrize(("bias", "flagged"), [(0, False), (5, True)])
def test_sampled_results_are_judged_by_their_monte_carlo_error(module, bias, flagged):
    ours, *seeds = np.arange(200) + 0.01 * np.random.default_rng(0).standard_normal((5, 200))
    found = module("release_compare").statistically("x", ours + 0.01 * bias, seeds, 1e-6)
    assert found.size == pytest.approx(np.sqrt(1 + bias**2 / 1.25), rel=0.15)
    assert found.flagged == flagged
