"""Files of every format open, and give the results that the release which wrote them gave."""

import json
import runpy
from pathlib import Path

import h5py
import pytest

import probgm as pg
from probgm.storage import load_with_extra

pytestmark = pytest.mark.filterwarnings("ignore::probgm.FitWarning", "ignore:.*incomparable:RuntimeWarning")

FOLDER = Path(__file__).with_name("files")
MAKE = runpy.run_path(str(FOLDER / "make.py"))
CASES = MAKE["cases"]()
VERSIONS = [2]


def assert_gives(fit, expected, name):
    found = MAKE["results"](fit, *CASES[name][1:])
    for result, each in expected.items():
        assert found[result]["labels"] == each["labels"], result
        assert found[result]["sums"] == pytest.approx(each["sums"], rel=1e-7, abs=1e-9), result


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("version", VERSIONS)
def test_a_file_gives_its_results_and_keeps_them_when_saved_again(version, name, tmp_path):
    expected = json.loads((FOLDER / f"results-{version}.json").read_text())[name]
    fit = pg.load(FOLDER / f"{name}-{version}.nc")
    assert_gives(fit, expected, name)
    fit.save(tmp_path / "again.nc", include_data=CASES[name][3])
    assert_gives(pg.load(tmp_path / "again.nc"), expected, name)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("version", VERSIONS)
def test_the_settings_come_back_given_the_users_parts(version, name):
    model, _, options, _ = CASES[name]
    own = {key: x for key, x in vars(model).items() if type(x).__name__.startswith("Own")}
    fit = pg.load(FOLDER / f"{name}-{version}.nc", **own)
    assert (fit.model, fit.method) == (model, options.get("method", pg.ClosedForm()))
    for key, part in own.items():
        assert f"{key}={part!r}" in repr(pg.load(FOLDER / f"{name}-{version}.nc").model)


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
