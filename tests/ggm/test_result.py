"""What a fit reports, against its own means and precision matrices."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import probgm as pg


@pytest.fixture(scope="module")
def edge_sets(clear_fit):
    names = clear_fit.variables
    return [
        {(names[i], names[j]) for i, j in np.argwhere(np.triu(m, 1))} for m in clear_fit.precisions.to_numpy()
    ]


def pairs(table):
    return set(zip(table["source"], table["target"], strict=True))


@pytest.mark.parametrize("hidden", [[], ["x1", "x7"]])
def test_new_samples_are_scored_in_their_own_units(clear, clear_fit, hidden):
    new = clear[1].iloc[:20] * 1.1
    seen = ~new.columns.isin(hidden)
    covariances = np.linalg.inv(clear_fit.precisions)[:, seen][:, :, seen]
    joint = clear_fit.weights.to_numpy() * np.transpose(
        [
            multivariate_normal.pdf(new.loc[:, seen], mean[seen], covariance)
            for mean, covariance in zip(clear_fit.means.to_numpy(), covariances, strict=True)
        ]
    )
    new[hidden] = np.nan
    new = new.iloc[:, ::-1]
    np.testing.assert_allclose(clear_fit.predict_proba(new), joint / joint.sum(axis=1)[:, None], atol=1e-9)
    np.testing.assert_array_equal(clear_fit.predict(new), joint.argmax(axis=1))
    assert clear_fit.score(new) == pytest.approx(np.log(joint.sum(axis=1)).mean())


def test_one_new_sample_may_be_a_series_or_a_vector(clear, clear_fit):
    expected = clear_fit.score_samples(clear[1].iloc[[5]])
    pd.testing.assert_series_equal(
        clear_fit.score_samples(clear[1].iloc[5][::-1]), expected, check_names=False
    )
    assert clear_fit.score(clear[1].to_numpy()[5]) == pytest.approx(expected.item())


def test_edge_tables_follow_the_precisions(clear_fit, edge_sets):
    first, second, third = edge_sets
    assert pairs(clear_fit.edges.query("group == 1")) == second
    assert clear_fit.overlap.to_numpy().tolist() == [[len(a & b) for a in edge_sets] for b in edge_sets]
    assert set(clear_fit.common_edges.index) == first & second & third
    assert pairs(clear_fit.specific_edges(0)) == first - second - third
    assert pairs(clear_fit.differential(0, 1).query("kind == 'only second'")) == second - first


def test_a_partial_correlation_is_that_of_the_conditional_distribution(clear_fit):
    edge = clear_fit.edges.iloc[0]
    ends = clear_fit.variables.isin([edge.source, edge.target])
    s = np.linalg.inv(clear_fit.precisions.to_numpy()[edge.group])
    given = s[ends][:, ends] - s[ends][:, ~ends] @ np.linalg.solve(s[~ends][:, ~ends], s[~ends][:, ends])
    assert edge.partial_correlation == pytest.approx(given[0, 1] / np.sqrt(given[0, 0] * given[1, 1]))


def test_graphs_neighbours_and_hubs_agree(clear_fit, edge_sets):
    graph = nx.Graph(list(edge_sets[0]))
    (_, hub), degree = next(iter(clear_fit.hubs(0)["degree"].items()))
    assert degree == graph.degree[hub] == max(dict(graph.degree).values())
    assert set(clear_fit.neighbors(hub, 0).index) == set(graph[hub])
    assert nx.utils.edges_equal(clear_fit.graph(0).edges, graph.edges)


def test_graphml_reads_back(clear_fit, edge_sets, tmp_path):
    clear_fit.to_graphml(tmp_path / "all.graphml")
    graph, edge = nx.read_graphml(tmp_path / "all.graphml"), clear_fit.edges.iloc[0]
    assert nx.utils.edges_equal(graph.edges, set.union(*edge_sets))
    assert graph[edge.source][edge.target]["partial_correlation_0"] == edge.partial_correlation


def test_the_shifted_variables_have_nonzero_means(clear_fit):
    # The first and fifth have the same mean in these three subgroups, and the last two are never shifted.
    assert list(clear_fit.nonzero_means) == ["x2", "x3", "x4", "x6", "x7", "x8"]
    assert "3 subgroups in 420 samples" in clear_fit.summary()


def test_a_true_or_false_label_names_its_own_subgroup(clear):
    fit = pg.MixtureGGM().fit(clear[1], labels=clear[0].labels != 2)
    assert fit.classes.tolist() == [True, False]
    assert (fit.graph(True).graph["group"], fit.graph(1).graph["group"]) == (0, 1)


def test_unknown_names_are_refused(clear_fit):
    for variable in ("x99", ["x1"]):
        with pytest.raises(pg.InputError, match="no variable"):
            clear_fit.neighbors(variable)
    with pytest.raises(pg.InputError, match="from 0 to 2"):
        clear_fit.graph(3)


@pytest.mark.parametrize("network", ["power_law", "banded", "random"])
def test_simulated_samples_have_the_stated_parameters(network):
    simulated = pg.MixtureGGM().simulate((20_000, 100), 12, network=network)
    rows = simulated.data[simulated.labels == 0]
    np.testing.assert_allclose(rows.mean(), simulated.means[0], atol=0.06)
    np.testing.assert_allclose(np.linalg.inv(rows.cov()), simulated.precisions[0], atol=0.1)
