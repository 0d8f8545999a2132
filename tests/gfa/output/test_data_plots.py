import anndata
import numpy as np
import pandas as pd
import pytest

import probgm as pg
from probgm.report import describe, plotting

TRUTH = pg.simulate_factors(80, {"a": 12, "b": 8}, shared=1, private=1, waves=0, noise_variance=0.3)
A, B = TRUTH.views["a"], TRUTH.views["b"][20:]
OBS = pd.DataFrame(
    {"sex": ["f", "m"] * 40, "kind": np.where(TRUTH.factors["true1"] > 0, "high", "low")}, A.index
)


@pytest.fixture(autouse=True)
def _off_screen():
    with plotting.off_screen():
        yield


@pytest.fixture(scope="module")
def fit():
    return pg.GFA().fit({"a": anndata.AnnData(A, OBS), "b": B.mask(B > 3)})


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_a_violin_has_each_groups_median(fit):
    ax = fit.plot.violin("factor2", "kind")
    bars = [lines.get_segments()[0][0, 1] for lines in ax.collections if hasattr(lines, "get_segments")]
    assert (
        dict(zip(ticks(ax.xaxis), bars, strict=True))
        == fit.factors["factor2"].groupby(OBS["kind"]).median().to_dict()
    )
    with pytest.raises(pg.InputError, match="as labels"):
        fit.plot.violin(0, fit.factors["factor1"])


def test_the_heat_map_has_the_strongest_features_in_the_factors_order(fit):
    ax = fit.plot.heatmap(0, "a", top=5, color="kind")
    assert set(ticks(ax.yaxis)) == set(fit.top_features(0, 5, "a").index.get_level_values("feature"))
    order = fit.factors["factor1"].sort_values().index
    np.testing.assert_allclose(
        ax.images[0].get_array().T, ((A - A.mean()) / A.std()).loc[order, ticks(ax.yaxis)]
    )
    band = ax.child_axes[0].images[0].get_array()[0]
    np.testing.assert_array_equal(pd.factorize(band[:, 0].data)[0], pd.factorize(OBS["kind"][order])[0])


def test_a_feature_against_a_factor(fit):
    drawn = fit.plot.feature(1, A.columns[3]).collections[0].get_offsets()
    np.testing.assert_allclose(drawn, np.column_stack([fit.factors["factor2"], A.iloc[:, 3]]))
    with pytest.raises(pg.InputError, match="no feature 'TP53'"):
        fit.plot.feature(0, "TP53")


def test_what_is_missing(fit):
    ax = fit.plot.missing()
    assert ticks(ax.yaxis) == ["a (80)", "b (60)"]
    expected = 100 * (B <= 3).mean(axis=1).sort_values(ascending=False).to_numpy()
    np.testing.assert_allclose(ax.images[0].get_array()[1], [*expected, *[0] * 20])


def test_a_wild_cell_is_not_drawn_as_missing():
    table = A.copy()
    table.iloc[3, 4] = 999
    with pytest.warns(pg.FitWarning, match="wild cell"):
        fit = pg.GFA().fit(table)
    assert (fit.plot.missing().images[0].get_array() == 100).all()
    assert "missing" not in [plot.name for plot in describe(fit).plots]


def test_the_map_of_tests_marks_the_discoveries(fit):
    tests = fit.associate(["sex", "kind"])
    ax = fit.plot.associations(tests)
    dots = {(ticks(ax.yaxis)[int(y)], f"factor{int(x) + 1}") for x, y in ax.collections[0].get_offsets()}
    assert dots == set(tests[tests["significant"]][["variable", "factor"]].itertuples(index=False)) != set()
    with pytest.raises(pg.InputError, match="enrichment"):
        fit.plot.enrichment(tests)


def test_the_reports_maps_order_the_factors_alike_and_the_closest_label_leads(fit):
    plots = {plot.name: plot for plot in describe(fit, ["sex", "kind"]).plots}
    maps = [ticks(plots[name].draw().xaxis) for name in ("activity", "variance_explained", "associations")]
    assert maps[0] == maps[1] == maps[2]
    assert [name for name in plots if name.startswith(("scatter", "violin"))][:3] == [
        "scatter_kind",
        "scatter_sex",
        "violin_kind",
    ]
    assert "missing" in plots
