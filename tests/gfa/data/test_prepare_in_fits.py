"""What preparation does for a fit: alignment, adjustment, and the columns that are set aside."""

import numpy as np
import pandas as pd
import pytest

import probgm as pg


def span_correlation(found, truth):
    bases = [np.linalg.qr(np.asarray(x - x.mean()))[0] for x in (found, truth)]
    return np.linalg.svd(bases[0].T @ bases[1], compute_uv=False).min()


def patterns(active):
    return sorted(map(tuple, np.asarray(active).T))


@pytest.fixture(scope="module")
def truth():
    return pg.simulate_factors(150, (30, 20, 12), shared=2, private=1, waves=0, noise_variance=1.0, seed=1)


@pytest.fixture(scope="module")
def fit(truth):
    return pg.GFA().fit(truth.views)


def test_views_that_overlap_in_part_are_aligned_by_name(truth):
    first, second, third = truth.views.values()
    fit = pg.GFA().fit({"view1": first.iloc[:110], "view2": second.iloc[40:][::-1], "view3": third})
    assert patterns(fit.active) == patterns(truth.active)
    shared = fit.factors.loc[truth.factors.index, fit.active.all()]
    assert span_correlation(shared, truth.factors.iloc[:, :2]) > 0.93


def test_offsets_keep_depth_out_of_the_factors():
    rng = np.random.default_rng(0)
    depth, z = np.exp(rng.normal(8, 1, 200)), rng.normal(size=(200, 1))
    counts = rng.poisson(depth[:, None] * np.exp(z * rng.normal(0, 0.5, 40) - 6))
    model = pg.GFA(likelihoods={"rna": "poisson"})
    with pytest.warns(pg.FitWarning, match="sequencing depth"):
        assert model.fit({"rna": counts}).n_factors == 2
    fit = model.fit({"rna": counts}, offsets=depth)
    assert fit.n_factors == 1
    assert span_correlation(fit.factors, z) > 0.97


def test_groups_and_covariates_are_not_absorbed(truth):
    rng = np.random.default_rng(0)
    batch, age = np.arange(150) % 3, rng.normal(50, 10, 150)
    views = {
        name: view
        + 3 * rng.normal(size=(3, view.shape[1]))[batch]
        + np.outer(age, rng.normal(0, 0.2, view.shape[1]))
        for name, view in truth.views.items()
    }
    assert pg.GFA().fit(views).n_factors == 8
    fit = pg.GFA().fit(views, groups=batch, covariates=pd.DataFrame({"age": age}, truth.factors.index))
    assert patterns(fit.active) == patterns(truth.active)
    assert span_correlation(fit.factors, truth.factors) > 0.88


def test_awkward_columns_and_samples_are_named_and_change_nothing(truth, fit):
    views = dict(truth.views)
    views["view1"] = views["view1"].assign(flat=7.0, empty=np.nan, copy=views["view2"]["view2_1"] * -3 + 1)
    views["view3"] = views["view3"].reindex([*views["view3"].index, "nobody"])
    with pytest.warns(pg.FitWarning) as caught:
        awkward = pg.GFA().fit({name: views[name] for name in ("view2", "view1", "view3")})
    said = " ".join(str(warning.message) for warning in caught)
    assert all(repr(name) in said for name in ("flat", "empty", "copy", "nobody"))
    np.testing.assert_allclose(awkward.factors.iloc[:150], fit.factors, atol=0.03)
    loadings = awkward.loadings
    np.testing.assert_allclose(loadings["view1"].loc["copy"], -3 * loadings["view2"].loc["view2_1"])
    assert (loadings["view1"].loc["flat"] == 0).all()
    assert awkward.noise_variance["view1"]["copy"] == pytest.approx(9, rel=0.3)
    assert awkward.impute().mean["view1"].notna().all(axis=None)
    assert awkward.intervals("noise").notna().all(axis=None)


def test_row_numbers_are_names_beside_a_frame_that_was_shuffled(truth, fit):
    first, second, third = (view.reset_index(drop=True) for view in truth.views.values())
    assert pg.GFA().fit([first, second.sample(frac=1, random_state=0), third]).elbo == pytest.approx(
        fit.elbo, abs=0.01
    )
    with pytest.raises(pg.InputError, match="other numbers"):
        pg.GFA().fit([first[:100], second[50:]])


def test_unnamed_groups_need_one_order_of_the_samples(truth):
    first, second, _ = truth.views.values()
    assert pg.GFA().fit([first, second[30:]], groups=np.arange(150) // 75).converged
    with pytest.raises(pg.InputError, match="different orders, so groups"):
        pg.GFA().fit([second[30:], first], groups=np.arange(150) // 75)


def test_float32_with_a_large_mean(truth, fit):
    shifted = pg.GFA().fit({name: (view + 1e4).astype("float32") for name, view in truth.views.items()})
    np.testing.assert_allclose(shifted.factors, fit.factors, atol=0.01)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda views: pg.GFA(likelihoods={"other": "poisson"}).fit(views), "'other'"),
        (lambda views: pg.GFA(likelihoods={"view1": "poisson"}).fit(views), "whole counts"),
        (lambda views: pg.GFA().fit({**views, "view2": views["view2"].T}), "samples in rows"),
        (lambda views: pg.GFA().fit({**views, "view2": views["view2"] / 0}), "infinite"),
        (lambda views: pg.GFA().fit({**views, "view2": np.ones((10, 3))}), "10 rows"),
        (lambda views: pg.GFA().fit(views, groups=[1, 2]), "groups"),
    ],
)
def test_bad_data_are_refused_with_the_remedy(truth, build, message):
    with pytest.raises(pg.InputError, match=message):
        build(truth.views)
