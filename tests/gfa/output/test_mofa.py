"""`annotate` puts each loading on its own feature, however the MuData is arranged."""

import anndata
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
