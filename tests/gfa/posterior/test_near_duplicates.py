"""Columns that repeat one another but for their missing values or a little noise."""

import numpy as np
import pandas as pd
import pytest

import probgm as pg


def test_a_copy_with_its_own_holes_is_counted_once(truth, fit):
    source = truth.views["view1"]["view1_3"]
    views = {
        **truth.views,
        "view2": truth.views["view2"].assign(copy=2 * source.mask(np.arange(150) % 5 == 0)),
    }
    views["view1"] = views["view1"].assign(view1_3=source.mask(np.arange(150) % 5 == 1))
    with pytest.warns(pg.FitWarning, match="'copy' of view 'view2' are duplicates of 'view1_3'"):
        found = pg.GFA().fit(views)
    np.testing.assert_allclose(found.factors, fit.factors, atol=1e-3)
    np.testing.assert_allclose(found.impute(views).mean["view1"]["view1_3"], source)
    with pytest.warns(pg.FitWarning, match="duplicates"):
        assert (
            pg.GFA().fit(dict(reversed(found.training_views().items())), init=found).n_factors
            == fit.n_factors
        )


def test_a_near_copy_and_a_column_with_one_value_are_named(truth):
    near = truth.views["view1"]["view1_3"] + np.random.default_rng(0).normal(0, 0.05, 150)
    views = {**truth.views, "view2": truth.views["view2"].assign(near=near, lone=near.iloc[:1])}
    with pytest.warns(pg.FitWarning) as caught:
        found = pg.GFA().fit(views)
    assert "'lone'" in str(caught[0].message)
    assert "'view1_3' of view 'view1' and 'near' of view 'view2'" in str(caught[1].message)
    assert "lone" not in found.impute().mean["view2"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("groups", [None, np.arange(80) % 8], ids=["plain", "groups"])
def test_a_copy_with_other_holes_takes_no_factor(seed, groups):
    truth = pg.simulate_factors(
        80, (10, 8), shared=1, private=1, waves=0, noise_variance=1.0, missing=0.15, seed=seed
    )
    first, second = truth.views["view1"], truth.views["view2"].iloc[20:]
    groups = None if groups is None else pd.Series(groups, first.index)
    clean = pg.GFA().fit({"a": first, "b": second}, groups=groups)
    with pytest.warns(pg.FitWarning, match="'copy'"):
        fit = pg.GFA().fit({"a": first, "b": second.assign(copy=-2 * first["view1_1"])}, groups=groups)
    assert fit.n_factors == clean.n_factors
    assert fit.noise_variance["a"].iloc[0] == pytest.approx(clean.noise_variance["a"].iloc[0], rel=0.1)


@pytest.mark.filterwarnings("ignore:All 1 factors")
def test_rare_events_that_agree_by_chance_are_not_copies(truth):
    view = truth.views["view1"]
    rare = np.zeros((len(view), 2))
    rare[0], rare[1], rare[2] = [1, 1], [1, np.nan], [np.nan, 1]
    fit = pg.GFA(1).fit(view.assign(first=rare[:, 0], second=rare[:, 1]))
    assert fit.training_views()["view1"][["first", "second"]].isna().sum().tolist() == [1, 1]


def test_a_remote_subgroup_makes_no_column_a_duplicate():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 12))
    x[:30] += 2000 * rng.uniform(1, 2, 12)
    x[:30, :3] += 2000
    assert np.corrcoef(x.T).min() > 0.999992
    study = pg.GFA(noise=pg.GammaNoise(outliers=False)).prepare(np.vstack([x[:5], x[30:]]))
    assert not study.notes
