"""Files of every format open, and give the results that the release which wrote them gave."""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import probgm as pg
from probgm.storage import load_with_extra

pytestmark = pytest.mark.filterwarnings("ignore::probgm.FitWarning", "ignore:.*incomparable:RuntimeWarning")

FOLDER = Path(__file__).with_name("files")
MAKE = runpy.run_path(str(FOLDER / "make.py"))
VERSIONS = [2, 3]
CASES = {name: case for version in VERSIONS for name, case in MAKE["cases"](version).items()}
FILES = [(version, name) for version in VERSIONS for name in MAKE["cases"](version)]


def assert_gives(fit, expected, name, version):
    found = MAKE["results"](fit, *CASES[name][1:])
    for result, each in expected.items():
        assert found[result]["labels"] == each["labels"], result
        # What is computed anew for binary and count views no longer uses format 2's looser bounds.
        anew = version < 3 and "mixed" in name and result in ("scores", "predicted", "imputed")
        slack = 0.02 * each["sums"][0] if anew else 1e-9
        if (name, result) == ("ggm-nuts", "means intervals"):  # draws are no longer narrowed by a few percent
            slack = 3e-4 * each["sums"][0]
        assert found[result]["sums"] == pytest.approx(each["sums"], rel=1e-7, abs=slack), result


@pytest.mark.parametrize(("version", "name"), FILES)
def test_a_file_gives_its_results_and_keeps_them_when_saved_again(version, name, tmp_path):
    expected = json.loads((FOLDER / f"results-{version}.json").read_text())[name]
    if version < 3 and name.startswith("gfa"):
        del expected["predicted"]  # those releases added noise and correlations that the model did not have
    needed = MAKE["needed"](CASES[name][0])
    fit = pg.load(FOLDER / f"{name}-{version}.nc", **needed)
    assert_gives(fit, expected, name, version)
    fit.save(tmp_path / "again.nc", include_data=CASES[name][3])
    assert_gives(pg.load(tmp_path / "again.nc", **needed), expected, name, version)


@pytest.mark.parametrize(("version", "name"), FILES)
def test_the_settings_come_back_given_the_users_parts(version, name):
    model, _, options, _ = CASES[name]
    if version < 3 and isinstance(model, pg.GFA):
        model = replace(model, factor_prior=pg.IndependentFactors())  # then the only one
    own = {key: x for key, x in vars(model).items() if type(x).__name__.startswith("Own")}
    fit = pg.load(FOLDER / f"{name}-{version}.nc", **own, **MAKE["needed"](model))
    if version < 3 and "mixed" in name:  # "poisson" was overdispersed
        model = replace(model, likelihoods={**model.likelihoods, "counts": "negative_binomial"})
    if version < 3 and isinstance(model, pg.GFA) and "noise" not in own:
        model = replace(model, noise=replace(model.noise, outliers=False))
    assert (fit.model, fit.method) == (model, options.get("method", pg.ClosedForm()))
    for key, part in own.items():
        assert f"{key}={repr(part).rpartition('<locals>.')[2]}".replace(", outliers=True", "") in repr(
            pg.load(FOLDER / f"{name}-{version}.nc").model
        ).replace(", outliers=True", "")


@pytest.mark.parametrize("version", VERSIONS)
def test_a_commands_fit_remembers_its_logarithms(version):
    fit, extra = load_with_extra(FOLDER / f"command-{version}.nc")
    assert (fit.n_factors, extra["logarithm"]["log_view"]) == (2, ("a",))


def test_an_old_file_is_checked_too(tmp_path):
    (tmp_path / "fit.nc").write_bytes((FOLDER / "gfa-mixed-2.nc").read_bytes())
    with h5py.File(tmp_path / "fit.nc", "r+") as file:
        file["factors.float64"][0] += 1
    with pytest.raises(pg.InputError, match="checksum"):
        pg.load(tmp_path / "fit.nc")


def test_files_of_format_1_still_open():
    """The figures are those of the fits when they were saved."""
    fit, side = (
        pg.load(FOLDER / "factors-1.nc"),
        {"groups": ["a", "b"] * 15, "offsets": np.linspace(1, 2, 30)},
    )
    found = fit.elbo, fit.factors.iloc[0, 0], fit.loadings["levels"].loc["copy", "factor1"]
    assert found == pytest.approx((-575.4699, -0.2418, 1.7449), abs=1e-4)
    assert fit.score(fit.training_views(), **side) == pytest.approx(-14.4154, rel=0.01)
    sampled = pg.load(FOLDER / "factors-1-draws.nc")
    assert sampled.intervals()["upper"].iloc[0] == pytest.approx(2.682761, abs=1e-5)


def test_a_file_of_format_version_1_opens():
    """It is the default fit of two simulated subgroups."""
    fit = pg.load(FOLDER / "mixture-1.nc")
    assert fit.labels.value_counts().tolist() == [90, 60]
    assert fit.predict(2.5 * np.array([[1, 1, 1, 1], [1, -1, 1, -1]])).tolist() == [0, 1]
    assert fit.diagnose().trustworthy
    assert len(fit.intervals("edges")) == 12


@pytest.mark.parametrize(("version", "sd"), [(1, 0.099207), (2, 0.100625)])
def test_a_file_with_missing_values_opens_in_each_format(version, sd):
    """The figures are those of the fits when they were saved."""
    fit = pg.load(FOLDER / f"mixture-{version}-holes.nc")
    assert fit.labels.value_counts().tolist() == [91, 59]
    assert fit.intervals("means").iloc[0]["sd"] == pytest.approx(sd, abs=1e-6)
    assert fit.means.iloc[0, 0] == pytest.approx(2.482529, abs=1e-6)
