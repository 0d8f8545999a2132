"""`annotate` puts each loading on its own feature, however the MuData is arranged."""

import anndata
import h5py
import mofax
import mudata
import numpy as np
import pandas as pd
import pytest

import probgm as pg

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:.*(var_names|Variable names):UserWarning"
)

VIEWS = pg.simulate_factors(40, (5, 4), shared=1, private=0, noise_variance=0.3).views
NAMES = {"view1": list("gcaei"), "view2": list("hbfd")}


def fitted(names=NAMES):
    views = {view: x.set_axis(names[view], axis=1) for view, x in VIEWS.items()}
    return pg.GFA().fit(views), mudata.MuData({view: anndata.AnnData(x) for view, x in views.items()})


def assert_by_name(fit, data):
    fit.annotate(data)
    np.testing.assert_array_equal(data.varm["LFs"], pd.concat(fit.loadings.values()).loc[data.var_names])


def test_features_in_another_order():
    fit, data = fitted()
    assert_by_name(fit, data[:, sorted(data.var_names)].copy())


@pytest.mark.parametrize("kept", [[3, 0], [4, 3, 2, 1, 0]])
def test_a_modality_that_was_changed_without_update(kept):
    fit, data = fitted()
    data.mod["view1"] = data["view1"][:, kept].copy()
    assert_by_name(fit, data)
    data.update()
    assert_by_name(fit, data)


def test_views_that_have_the_same_feature_names():
    fit, data = fitted({"view1": list("abcde"), "view2": list("dcba")})
    fit.annotate(data)
    np.testing.assert_array_equal(data.varm["LFs"], pd.concat(fit.loadings.values()))


def test_a_modality_that_was_added_without_update_is_named():
    fit, data = fitted()
    first = mudata.MuData({"view1": data["view1"]})
    first.mod["view2"] = data["view2"]
    with pytest.raises(pg.InputError, match=r"'view2'.*update"):
        fit.annotate(first)
    assert "LFs" not in first.varm


def test_variance_explained_is_mofas(tmp_path):
    views = pg.simulate_factors(300, (12, 9), shared=2, private=1, noise_variance=0.5).views
    views["view1"] *= np.geomspace(1, 30, 12)
    holes = {
        name: view.mask(np.random.default_rng(0).random(view.shape) < 0.1) for name, view in views.items()
    }
    fit = pg.GFA().fit(holes)
    fit.to_mofa(tmp_path / "model.hdf5")
    fit.annotate(data := mudata.MuData({name: anndata.AnnData(view) for name, view in views.items()}))
    with h5py.File(tmp_path / "model.hdf5") as file:
        y, z, w = (
            file[x][()] for x in ("data/view1/group1", "expectations/Z/group1", "expectations/W/view1")
        )
        each, total = (file[f"variance_explained/r2_{x}/group1"][0] for x in ("per_factor", "total"))
    signals = [*map(np.outer, z, w, strict=True), z.T @ w]
    expected = [100 * (1 - np.nansum((y - signal) ** 2) / np.nansum(y**2)) for signal in signals]
    np.testing.assert_allclose([*each, total], expected)
    np.testing.assert_allclose(data.uns["mofa"]["variance"]["view1"], expected[:-1])
    fit.save(tmp_path / "fit.nc")
    pg.load(tmp_path / "fit.nc").annotate(data)
    np.testing.assert_allclose(data.uns["mofa"]["variance"]["view1"], expected[:-1], atol=3)


def test_names_that_mofa2_cannot_read_are_changed_with_a_warning(tmp_path):
    names = ["IL-1\u03b2", "IL-1beta", "M\u00fcller", "\u57fa", "e"]
    fit = pg.GFA().fit({"covariates": VIEWS["view1"].set_axis(names, axis=1), "a/b": VIEWS["view2"]})
    with pytest.warns(pg.FitWarning, match="covariates as covariates_view"):
        fit.to_mofa(tmp_path / "model.hdf5")
    opened = mofax.mofa_model(tmp_path / "model.hdf5")
    assert opened.views == ["covariates_view", "a_b"]
    assert list(opened.features["covariates_view"]) == ["IL-1beta", "IL-1beta-1", "Muller", "u57fa", "e"]
    opened.close()


def test_a_fit_without_factors_is_not_written(tmp_path):
    with pytest.raises(pg.InputError, match="no factors"):
        pg.GFA().fit(np.random.default_rng(0).normal(size=(40, 5))).to_mofa(tmp_path / "model.hdf5")
