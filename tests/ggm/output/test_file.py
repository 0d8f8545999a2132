"""A saved mixture is the same fit, and keeps the training values to itself."""

from dataclasses import dataclass

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import probgm as pg

pytestmark = pytest.mark.filterwarnings("ignore::probgm.FitWarning")

SIMULATED = pg.simulate_mixture((90, 60), 4, shift=2.5, shared=0, seed=2)
X = (SIMULATED.data * [1, 10, 0.1, 5] + 3).set_axis(["a/b", "größe " * 60, 7, "d"], axis=1)
HOLED = X.mask(np.random.default_rng(0).random(X.shape) < 0.05).assign(flat=1.0)
KNOWN = SIMULATED.labels.map({0: "z", 1: "Ω"})


def reloaded(fit, folder, **options):
    fit.save(folder / "fit.nc", **options)
    return pg.load(folder / "fit.nc")


def numbers_in(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return np.concatenate([file[x][...].ravel() for x in names if getattr(file[x], "dtype", "") == "f8"])


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (pg.MixtureGGM(), None),
        (pg.MixtureGGM(2, pg.SCAD()), KNOWN),
        (pg.MixtureGGM(3), KNOWN.iloc[::5]),
        (pg.MixtureGGM(4, lambdas=(0.05, 0.05, 1.0), refit=False, base_priors=False), None),
    ],
)
def test_without_the_data_all_results_and_predictions_remain(model, labels, tmp_path):
    fit = model.fit(HOLED, labels=labels)
    loaded = reloaded(reloaded(fit, tmp_path), tmp_path)
    assert (loaded.model, loaded.summary(), loaded.objective) == (fit.model, fit.summary(), fit.objective)
    assert loaded.diagnose().table()["status"].equals(fit.diagnose().table()["status"])
    for name, table in fit.tables().items():
        pd.testing.assert_frame_equal(loaded.tables()[name], table)
    for call in (
        lambda f: f.intervals("edges"),
        lambda f: f.intervals("means"),
        lambda f: f.differential(0, 1),
        lambda f: f.simulate(),
        lambda f: f.predict_proba(X),
        lambda f: f.score_samples(HOLED).to_frame(),
    ):
        pd.testing.assert_frame_equal(call(loaded), call(fit))


def test_what_needs_the_data_says_so_and_works_with_them(tmp_path):
    fit = pg.MixtureGGM().fit(HOLED, labels=KNOWN.iloc[::5])
    bare = reloaded(fit, tmp_path)
    for call in (bare.stability, bare.numpyro_model, lambda: bare.save(tmp_path / "again.nc", True)):
        with pytest.raises(pg.InputError, match="include_data=True"):
            call()
    assert not hasattr(bare.to_arviz(5), "log_likelihood")
    whole = reloaded(fit, tmp_path, include_data=True)
    pd.testing.assert_frame_equal(whole.stability(3).edges, fit.stability(3).edges)
    np.testing.assert_array_equal(whole.to_arviz(5).log_likelihood["y"], fit.to_arviz(5).log_likelihood["y"])


def test_a_loaded_fit_writes_its_report(tmp_path):
    page = reloaded(pg.MixtureGGM().fit(SIMULATED.data), tmp_path).report(tmp_path / "r.html", color=KNOWN)
    text = page.read_text(encoding="utf-8")
    assert "fall into 2 subgroups" in text
    assert "The fit converged." in text


@pytest.mark.parametrize("transform", [None, "rank"])
def test_training_values_are_in_the_file_only_on_request(transform, tmp_path):
    fit = pg.MixtureGGM(transform=transform, scale=False).fit(X)
    for include_data, share in ((False, 0), (True, 1)):
        fit.save(tmp_path / "fit.nc", include_data)
        assert np.isin(X.to_numpy().round(11), numbers_in(tmp_path / "fit.nc").round(11)).mean() == share


def test_the_rank_transform_is_saved_whole(tmp_path):
    skewed = np.exp(SIMULATED.data / 2).assign(x4=SIMULATED.data["x4"].round())
    fit = pg.MixtureGGM(2, fusion=False, transform="rank").fit(skewed)
    loaded = reloaded(fit, tmp_path)
    pd.testing.assert_series_equal(loaded.score_samples(skewed), fit.score_samples(skewed))


def test_an_own_penalty_is_not_needed_to_load(tmp_path):
    @dataclass(frozen=True)
    class Linear(pg.Penalty):
        def __call__(self, t, strength):
            return strength * t

    fit = pg.MixtureGGM(2, Linear(), lambdas=(0.02, 0.02, 0)).fit(X)
    loaded = reloaded(fit, tmp_path)
    pd.testing.assert_frame_equal(loaded.edges, fit.edges)
    with pytest.raises(pg.InputError, match="penalty="):
        loaded.model.fit(X)
    assert pg.load(tmp_path / "fit.nc", penalty=Linear()).model == fit.model


def test_xarray_finds_the_results_by_name(tmp_path):
    fit = pg.MixtureGGM(2, fusion=False).fit(HOLED.rename(columns=str))
    fit.save(tmp_path / "fit.nc")
    saved = xr.load_dataset(tmp_path / "fit.nc")
    xr.testing.assert_equal(saved["precisions"], fit.precisions)
    for name in ("weights", "means", "responsibilities"):
        assert saved[name].to_pandas().to_dict() == getattr(fit, name).to_dict()
