from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import probgm as pg
from probgm.ggm.output.drawing import draw_network, lay_out
from probgm.ggm.posterior.networks import partial_correlations
from probgm.report import plotting

ON_ONE_AXES = ["differential", "overlap", "means", "memberships", "selection_path"]


@pytest.fixture(autouse=True)
def _off_screen():
    with plotting.off_screen():
        yield


@pytest.fixture(scope="module")
def truth():
    return pg.simulate_mixture((300, 200), 10, shared=0, shift=2.5)


@pytest.fixture(scope="module")
def fit(truth):
    return pg.MixtureGGM(4).fit(truth.data.rename(columns={"x9": r"$\x^$"}), progress=False)


def drawn_edges(ax):
    """The signs of the lines in a network, by the labels at their ends."""
    name_at = {text.xy: text.get_text().replace(r"\$", "$") for text in ax.texts}
    lines = ax.collections[0]
    return {
        frozenset(name_at[tuple(end)] for end in ends): tuple(color[:3]) == to_rgb(plotting.POSITIVE)
        for ends, color in zip(lines.get_segments(), lines.get_colors(), strict=True)
    }


def signs(table, column):
    return {frozenset((row.source, row.target)): getattr(row, column) > 0 for row in table.itertuples()}


@pytest.mark.parametrize("name", ON_ONE_AXES)
def test_each_plot_draws_on_the_given_axes(fit, name):
    ax = Figure().add_subplot()
    assert getattr(fit.plot, name)(ax=ax) is ax
    ax.figure.draw_without_rendering()
    assert ax.has_data()


def test_networks_show_each_subgroups_edges_on_one_layout(fit):
    axes = Figure().subplots(1, fit.n_groups)
    assert list(fit.plot.networks(axes=axes)) == list(axes)
    axes[0].figure.draw_without_rendering()
    for group, edges in fit.edges.groupby("group"):
        assert drawn_edges(axes[group]) == signs(edges, "partial_correlation")
    assert [text.xy for text in axes[0].texts] == [text.xy for text in axes[1].texts]


def test_a_neighbourhood_has_only_the_variables_edges(fit):
    (ax,) = fit.plot.neighborhood("x1", groups=1)
    assert set(drawn_edges(ax)) == {frozenset(("x1", name)) for name in fit.neighbors("x1", 1).index}


def test_the_differential_network_agrees_with_the_table(fit):
    table = fit.differential(1, 0).query("abs(difference) >= 0.15")
    assert drawn_edges(fit.plot.differential(1, 0, least=0.15)) == signs(table, "difference")


def test_heat_maps_hold_the_fits_values(fit):
    np.testing.assert_array_equal(fit.plot.overlap().images[0].get_array(), fit.overlap)
    np.testing.assert_array_equal(
        fit.plot.precisions(scaled=False)[1].images[0].get_array(), fit.precisions[1]
    )
    ax = fit.plot.precisions(top=4)[0]
    names = [label.get_text().replace(r"\$", "$") for label in ax.get_yticklabels()]
    expected = fit.partial_correlations.sel(group=0, row=names, column=names) - np.eye(4)
    np.testing.assert_allclose(ax.images[0].get_array(), expected)


def test_membership_areas_are_the_subgroups_sizes(fit):
    steps = [patch.get_data() for patch in fit.plot.memberships().patches]
    areas = [(step.values - step.baseline) @ np.diff(step.edges) for step in steps]
    np.testing.assert_allclose(areas, fit.responsibilities.sum())


def test_the_selected_candidate_is_ringed(fit):
    assert fit.plot.selection_path().collections[-1].get_offsets()[0, 0] == fit.path["selected"].idxmax()


def test_the_fusion_path_falls_to_one_subgroup(truth):
    fit = pg.MixtureGGM(4, lambdas=pg.Grid([0.05], [0.1], [2.0, 50.0], extend=False)).fit(truth.data)
    strengths, groups = fit.plot.fusion_path().lines[0].get_data()
    assert list(strengths) == [2.0, 50.0]
    assert groups[0] > groups[1] == 1


def test_known_labels_name_the_subgroups(truth):
    fit = pg.MixtureGGM().fit(truth.data, labels=truth.labels.map({0: "well", 1: "ill"}))
    assert fit.plot.networks("ill")[0].get_title().startswith("Subgroup 1: ill (40%)")
    assert [label.get_text() for label in fit.plot.overlap().get_yticklabels()] == ["0: well", "1: ill"]


def test_one_subgroup_without_edges_can_be_drawn():
    fit = pg.MixtureGGM(1).fit(np.random.default_rng(0).normal(size=(200, 4)))
    for plot in (fit.plot.networks(), fit.plot.neighborhood("x1")):
        plot[0].figure.draw_without_rendering()
        assert "0 edges" in plot[0].get_title()
    assert fit.plot.differential().texts[0].get_text() == "There is only one subgroup"


@pytest.mark.parametrize("size", [36, 500])
def test_labels_do_not_cover_each_other(size):
    weights = partial_correlations(pg.simulate_mixture((1,), size, shared=0).precisions[0]) - np.eye(size)
    layout = lay_out(weights != 0, [f"GENE{j}" for j in range(size)])
    ax = plotting.one_axes(None, layout.panel_inches, layout.panel_inches)
    assert draw_network(ax, layout, weights, 1.0) == np.count_nonzero(weights) / 2
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) == (size if size < 40 else 12)
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_bad_arguments_are_explained(fit):
    with pytest.raises(pg.InputError, match="no variable 'y'"):
        fit.plot.neighborhood("y")
    with pytest.raises(pg.InputError, match="no subgroup 7"):
        fit.plot.networks([7])
    with pytest.raises(pg.InputError, match="1 axes were given"):
        fit.plot.networks(axes=Figure().add_subplot())


def test_networks_can_show_the_tested_edges(fit):
    found = fit.edge_tests(0.3).query("significant")
    assert len(found) != len(fit.edges)
    for group, ax in enumerate(fit.plot.networks(fdr=0.3)):
        assert drawn_edges(ax) == signs(found[found["group"] == group], "partial_correlation")
