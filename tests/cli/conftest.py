import pytest
from click.testing import CliRunner

import probgm as pg
from probgm.cli import main


@pytest.fixture
def probgm(tmp_path, monkeypatch):
    """Run a command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(command, fails=False):
        arguments = command.split() if isinstance(command, str) else command
        result = CliRunner().invoke(main, arguments, prog_name="probgm", catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result

    return run


@pytest.fixture
def study(tmp_path):
    """Two views in a.csv and b.csv, and info.csv, whose `kind` follows the first planted factor."""
    study = pg.simulate_factors(60, {"a": 8, "b": 6}, shared=1, private=1, waves=0, noise_variance=0.2)
    for name, view in study.views.items():
        view.to_csv(tmp_path / f"{name}.csv")
    first = study.factors.iloc[:, 0]
    info = (first > 0).map({True: "high", False: "low"}).to_frame("kind")
    info.assign(batch=[1, 2] * 30, dose=first).to_csv(tmp_path / "info.csv")
    return study


@pytest.fixture
def mixture(tmp_path):
    """Two subgroups in x.csv."""
    mixture = pg.simulate_mixture((70, 50), 6, shift=2.5)
    mixture.data.to_csv(tmp_path / "x.csv")
    return mixture
