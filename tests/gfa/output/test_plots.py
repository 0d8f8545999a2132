from dataclasses import replace
from itertools import pairwise

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

import probgm as pg
from probgm.gfa.output.slices import volumes
from probgm.gfa.output.standardised import standardised_loadings
from probgm.report import plotting

GRID = np.argwhere(np.ones((3, 3, 2)))  # a voxel for each of the 18 features
PLOTS = {
    "activity": (),
    "variance_explained": (),
    "hinton": (),
    "loadings": (),
    "traces": (),
    "scatter": (),
    "canonical": ("a", "b"),
    "brain": (0, GRID),
    "heatmap": (),
    "elbo": (),
    "model": (),
}


@pytest.fixture(autouse=True)
def _off_screen():
    with plotting.off_screen():
        yield


@pytest.fixture(scope="module")
def views():
    return pg.simulate_factors(60, {"a": 10, "b": 8}, shared=2, private=1, noise_variance=0.3).views


@pytest.fixture(scope="module")
def fit(views):
    # Names that matplotlib would take for mathematics, and samples that lack a view.
    return pg.GFA().fit({"a": views["a"].add_prefix(r"$\x^$"), "b": views["b"].iloc[4:]})


def texts(labels):
    return [label.get_text() for label in labels]


@pytest.mark.parametrize("name", PLOTS)
def test_each_plot_draws_on_the_given_axes_and_changes_no_style(fit, name):
    style, ax = dict.copy(mpl.rcParams), Figure().add_subplot()
    assert getattr(fit.plot, name)(*PLOTS[name], ax=ax) is ax
    ax.figure.draw_without_rendering()
    assert ax.has_data()
    assert dict.copy(mpl.rcParams) == style


@pytest.mark.parametrize("name", [name for name in PLOTS if name not in ("elbo", "model")])
def test_a_fit_without_factors_says_so(name):
    rng = np.random.default_rng(0)
    fit = pg.GFA().fit({"a": rng.normal(size=(200, 10)), "b": rng.normal(size=(200, 8))})
    assert "factor" in getattr(fit.plot, name)(*PLOTS[name]).texts[0].get_text()


def test_activity_is_sorted_by_column_norm_and_dots_mark_the_active(fit):
    ax = fit.plot.activity()
    order = [f"factor{number}" for number in texts(ax.get_xticklabels())]
    shown = ax.images[0].get_array()
    np.testing.assert_array_equal(shown, fit.activity[order])
    assert (np.diff(np.linalg.norm(shown, axis=0)) <= 0).all()
    np.testing.assert_array_equal(ax.collections[0].get_offsets()[:, ::-1], np.argwhere(fit.active[order]))


def test_standardised_loadings_are_correlations_in_any_units(views):
    fit = pg.GFA().fit({"a": views["a"] * np.logspace(-4, 5, 10), "b": views["b"]})
    correlations = views["a"].corrwith(fit.factors["factor1"])
    np.testing.assert_allclose(standardised_loadings(fit)[0]["a"]["factor1"], correlations, atol=0.15)


def test_hinton_areas_and_colours_follow_the_loadings(fit):
    squares = fit.plot.hinton("b").collections[0]
    values = standardised_loadings(fit)[0]["b"].to_numpy().ravel()
    areas = np.array([np.ptp(path.vertices, axis=0).prod() for path in squares.get_paths()])
    np.testing.assert_allclose(areas / areas.max(), np.abs(values) / np.abs(values).max(), atol=1e-9)
    assert list((squares.get_facecolor() == to_rgba(plotting.POSITIVE)).all(axis=1)) == list(values > 0)


def test_top_loadings_have_their_intervals(fit):
    ax = fit.plot.loadings("factor1", view="b", top=3, prob=0.95)
    mean, sd = (by_view["b"]["factor1"] for by_view in standardised_loadings(fit))
    top = mean.abs().nlargest(3).index
    assert texts(ax.get_yticklabels()) == list(top)
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends.T, [(mean - 1.96 * sd)[top], (mean + 1.96 * sd)[top]], atol=1e-4)


def test_a_view_keeps_its_colour_whichever_others_are_shown(fit):
    alone, together = (fit.plot.loadings(view=view, top=18).get_legend() for view in ("b", None))
    assert alone.legend_handles[0].get_color() == together.legend_handles[1].get_color()


def test_colours_are_matched_by_sample_name(fit):
    side = (fit.factors["factor1"] > 0).map({True: "right", False: "left"})
    ax = fit.plot.scatter(color=side.iloc[:4:-1])
    assert [text.strip() for text in texts(ax.get_legend().get_texts())] == ["left", "right", "unknown"]
    x = {tuple(dots.get_facecolor()[0, :3]): dots.get_offsets()[:, 0] for dots in ax.collections}
    left, right = (x[to_rgba(color)[:3]] for color in plotting.COLORS[:2])
    assert left.max() < 0 < right.min()
    assert len(fit.plot.scatter(color=fit.factors["factor2"]).figure.axes) == 2  # a colour bar


def test_a_long_trace_keeps_its_spikes():
    study = pg.simulate_factors(9001, (6,), shared=1, private=0, noise_variance=0.1)
    study.views["view1"].iloc[4321] = 8 * study.loadings["view1"].iloc[:, 0]
    x, y = pg.GFA().fit(study.views).plot.traces().lines[0].get_data()
    assert len(x) < 4500
    assert x[np.abs(y).argmax()] == 4321


def test_a_loading_lands_on_its_voxel(fit):
    loadings = standardised_loadings(fit)[0]["b"]["factor1"]
    voxels = pd.DataFrame({"x": 3.0 * (np.arange(8) % 4) - 6, "y": np.arange(8) // 4}, loadings.index)
    image = fit.plot.brain(0, voxels.iloc[::-1], signed=True).images[0].get_array()
    np.testing.assert_allclose(image[:2, :4], loadings.to_numpy().reshape(2, 4))


def test_regions_share_a_volume_and_scans_do_not():
    names = pd.Index([f"v{j}" for j in range(18)])
    voxels = pd.DataFrame(GRID, names, list("xyz"))
    assert volumes({f"region{m}": names[m::6] for m in range(6)}, voxels) == [None]
    assert volumes({"fine": names[:9], "coarse": names[9:], "motion": pd.Index(["m"])}, voxels) == [
        "fine",
        "coarse",
    ]


def test_the_plate_diagram_follows_the_model(views):
    default, published = (
        texts(model.fit(views).plot.model().texts) for model in (pg.GFA(), pg.GFA.published())
    )
    assert {"baseline", "samples n: 60"} <= set(default)
    assert [labels[labels.index("\u03c4") + 1] for labels in (default, published)] == ["md", "m"]
    assert "baseline" not in published


def test_only_the_closed_form_trace_is_called_a_bound(fit):
    assert fit.plot.elbo().get_ylabel().startswith("ELBO")
    ax = replace(fit, run=replace(fit.run, method=pg.NUTS())).plot.elbo()
    assert (ax.get_ylabel(), ax.get_yscale()) == ("Log density", "linear")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), fit.trace)


def test_labels_stay_apart_with_25_views_and_100_factors():
    active = np.eye(25, dtype=bool).repeat(4, axis=1)
    views = pg.simulate_factors(400, [24] * 25, active=active, waves=0, noise_variance=0.1).views
    fit = pg.GFA(110, tolerance=1e-3).fit(views, progress=False)
    assert fit.n_factors >= 100
    for plot in (fit.plot.activity, fit.plot.hinton):
        ax = plot()
        ax.figure.draw_without_rendering()
        assert len(ax.get_yticklabels()) >= 25
        for labels in (ax.get_xticklabels(), ax.get_yticklabels()):
            assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in pairwise(labels))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda plot: plot.loadings("factor99"), "no factor 'factor99'"),
        (lambda plot: plot.hinton("c"), "'a', 'b'"),
        (lambda plot: plot.scatter(color=[1, 2]), "2 rows in color"),
        (lambda plot: plot.brain(0, GRID[:5]), "5 rows of coordinates"),
        (lambda plot: plot.brain(0, np.zeros((18, 3))), "share their coordinates"),
    ],
)
def test_bad_arguments_are_explained(fit, draw, message):
    with pytest.raises(pg.InputError, match=message):
        draw(fit.plot)
