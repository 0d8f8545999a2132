"""Fits of awkward data that are streamed, against the same in memory."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import probgm as pg
from probgm.data import sources

N = 300


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(sources, "PIECE_CELLS", 1)
    monkeypatch.setattr(sources, "SMALL_CELLS", 1)


def simulate(n=N, widths=(14, 9), **design):
    views = pg.simulate_factors(n, widths, shared=2, private=1, seed=3, **design).views
    return {name: view.to_numpy().copy() for name, view in views.items()}


def assert_same(fit, reference):
    assert fit.converged
    assert fit.n_factors == reference.n_factors > 0
    assert fit.elbo == pytest.approx(reference.elbo, abs=1e-4)
    pd.testing.assert_frame_equal(pd.concat(fit.loadings), pd.concat(reference.loadings), atol=1e-4)
    pd.testing.assert_frame_equal(fit.factors, reference.factors, atol=1e-4)
    pd.testing.assert_frame_equal(fit.factor_sd, reference.factor_sd, atol=1e-4)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_a_sparse_matrix_beside_a_frame(form):
    views = simulate()
    views["view1"] = np.maximum(views["view1"], 0).round().astype(int)
    views["view2"] = pd.DataFrame(views["view2"], [f"s{n}" for n in range(N)], list("abcdefghi"))
    model = pg.GFA(likelihoods={"view1": "gaussian"})
    assert_same(model.fit(views | {"view1": form(views["view1"])}), model.fit(views))


@pytest.mark.parametrize("model", [pg.GFA(), pg.GFA.published(8)], ids=["default", "published"])
def test_groups_covariates_missing_values_and_absent_views(model):
    views, rng = simulate(), np.random.default_rng(0)
    side = {"groups": np.arange(N) // 110, "covariates": rng.standard_normal((N, 2))}
    views["view1"] += side["groups"][:, None] + side["covariates"][:, :1]
    views["view1"][:40, 2] = views["view1"][250:, 5] = views["view2"][::4] = np.nan
    assert_same(model.fit(views, stream=True, **side), model.fit(views, **side))


def test_useless_columns_are_set_aside_as_in_memory():
    views = simulate()
    views["view1"][:, 0], views["view1"][:, 1], views["view2"][:, 3] = (
        0.1,
        np.nan,
        5 - 2 * views["view1"][:, 4],
    )
    with pytest.warns(pg.FitWarning):
        fit, reference = pg.GFA().fit(views, stream=True), pg.GFA().fit(views)
    assert len(fit.notes) == 3
    assert fit.notes == reference.notes
    assert_same(fit, reference)


def test_bad_values_are_named_by_their_place_in_the_whole_table():
    views = simulate()
    views["view2"][271, 4] = -np.inf
    with pytest.raises(pg.InputError, match=r"infinite value in view 'view2', at sample '271', column 'x5'"):
        pg.GFA().fit(views, stream=True)
    with pytest.raises(pg.InputError, match="holds 0 and 1"):
        pg.GFA(likelihoods={"view1": "bernoulli"}).fit(simulate(), stream=True)
    with pytest.raises(pg.InputError, match="299 rows in view 'view2'"):
        pg.GFA().fit({"view1": views["view1"], "view2": sparse.csr_array(views["view1"][1:])})
