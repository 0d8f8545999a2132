"""Tests of edges and of networks, centralities, and what unknown labels and factors add to the errors."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probgm as pg

PLAIN = {"components": "gaussian", "transform": False, "hidden_factors": 0}


def test_with_known_groups_an_edges_test_is_that_of_a_regression_slope(clear):
    truth, x = clear
    tests = pg.MixtureGGM(3, **PLAIN).fit(x, labels=truth.labels).edge_tests(0.1)
    members = x[truth.labels == 2]
    design = np.column_stack([np.ones(100), members.drop(columns="x1")])
    slopes, squares = np.linalg.lstsq(design, members["x1"])[:2]
    scores = (slopes / np.sqrt(np.linalg.inv(design.T @ design).diagonal() * squares / 90))[1:]
    found = tests.query("group == 2 and source == 'x1'").set_index("target").loc[x.columns[1:]]
    np.testing.assert_allclose(found["statistic"], scores, atol=0.03)
    np.testing.assert_allclose(found["p_value"], 2 * stats.t.sf(abs(found["statistic"]), 90), rtol=1e-5)
    np.testing.assert_allclose(tests["q_value"], stats.false_discovery_control(tests["p_value"]))
    assert tests["significant"].equals(tests["q_value"] <= 0.1)


def test_with_more_variables_than_samples_edges_are_found_and_nulls_are_uniform():
    truth = pg.simulate_mixture([80], 100, network="banded", seed=1)
    tests = pg.MixtureGGM(1, **PLAIN).fit(truth.data).edge_tests()
    source, target = (truth.data.columns.get_indexer(tests[end]) for end in ("source", "target"))
    real = truth.precisions[0, source, target] != 0
    assert (tests["p_value"][~real] < 0.05).mean() == pytest.approx(0.05, abs=0.012)
    assert tests["significant"][real].sum() > 8 * max(tests["significant"][~real].sum(), 1)


def test_networks_are_compared_apart_from_means_and_variances(clear, clear_fit):
    assert clear_fit.compare(0, 1)["p_value"] < 1e-3
    rng, root = np.random.default_rng(0), np.linalg.cholesky(np.linalg.inv(clear[0].precisions[0]))
    model, labels = pg.MixtureGGM(2, lambdas=(0, 0.05, 0)), np.arange(200) % 2
    sets = (
        rng.standard_normal((200, 10)) @ root.T * (1 + labels[:, None]) + labels[:, None] for _ in range(60)
    )
    p_values = [model.fit(x, labels=labels).compare(0, 1)["p_value"] for x in sets]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_the_errors_of_overlapping_subgroups_are_those_of_the_likelihoods_curvature(tmp_path):
    rng = np.random.default_rng(0)
    first = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 1800)
    x = np.vstack([first, rng.multivariate_normal([2, 1], [[1, -0.5], [-0.5, 1]], 1200)])
    fit = pg.MixtureGGM(2, fusion=False, lambdas=(0, 0, 0)).fit(x)

    def log_likelihood(point):
        total = 0
        for weight, (*mean, a, b, r) in zip((point[0], 1 - point[0]), point[1:].reshape(2, 5), strict=True):
            total += weight * stats.multivariate_normal.pdf(x, mean, [[a * a, r * a * b], [r * a * b, b * b]])
        return np.log(total).sum()

    sds = np.sqrt(np.linalg.inv(fit.precisions.to_numpy()).diagonal(axis1=1, axis2=2))
    groups = np.column_stack([fit.means, sds, fit.partial_correlations[:, 0, 1]])
    mode, steps = np.append(fit.weights[0], groups), 1e-3 * np.eye(11)
    corners = [
        [sum(s * t * log_likelihood(mode + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in steps]
        for b in steps
    ]
    errors = np.sqrt(np.linalg.inv(-np.array(corners) / 4e-6).diagonal())
    assert errors[0] > 1.5 * np.sqrt(0.24 / 3000)
    fit.save(tmp_path / "fit.nc")
    for each in (fit, pg.load(tmp_path / "fit.nc")):
        for what, places in {"weights": [0, 0], "means": [1, 2, 6, 7], "edges": [5, 10]}.items():
            np.testing.assert_allclose(each.intervals(what)["sd"], errors[places], rtol=0.03)
    drawn = pg.load(tmp_path / "fit.nc").to_arviz(2000).posterior.std(("chain", "draw"))
    found = [drawn["weights"][0], *drawn["means"].to_numpy().ravel(), *drawn["partial_correlations"][:, 0, 1]]
    np.testing.assert_allclose(found, errors[[0, 1, 2, 6, 7, 5, 10]], rtol=0.08)


def test_an_edges_error_allows_for_a_hidden_factor():
    precision, loadings = np.eye(8), np.array([2.0, 2, 0.8, 0.8, 0.8, 0.8, 0.8, 0.8])
    precision[0, 1] = precision[1, 0] = -0.6
    rng, covariance = np.random.default_rng(0), np.linalg.inv(precision) + np.outer(loadings, loadings)
    known = pd.DataFrame(np.inf, range(8), range(8))
    known.iloc[0, 1] = known.iloc[1, 0] = 0
    model = pg.MixtureGGM(1, lambdas=(0, 0.05, 0), hidden_factors=1, edge_weights=known)
    sets = (pd.DataFrame(rng.multivariate_normal(np.zeros(8), covariance, 1000)) for _ in range(30))
    found = pd.DataFrame([model.fit(x).intervals("edges").iloc[0] for x in sets])
    assert found["mean"].std() > 1.5 * (1 - 0.6**2) / np.sqrt(1000)
    assert found["sd"].mean() == pytest.approx(found["mean"].std(), rel=0.25)


def test_centralities_are_those_of_networkx(clear_fit):
    table, graph = clear_fit.centrality(0).loc[1], clear_fit.graph(1)
    nx.set_edge_attributes(graph, {(a, b): 1 / size for a, b, size in graph.edges(data="weight")}, "length")
    expected = {
        "degree": graph.degree,
        "strength": graph.degree(weight="weight"),
        "expected_influence": graph.degree(weight="partial_correlation"),
        "closeness": {name: x / 9 for name, x in nx.harmonic_centrality(graph, distance="length").items()},
        "betweenness": nx.betweenness_centrality(graph, weight="length"),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], pd.Series(dict(values))[table.index], atol=1e-12)


def test_a_hubs_rank_is_stable_and_its_spokes_ranks_are_not():
    rng = np.random.default_rng(0)
    hub = rng.standard_normal((400, 1))
    table = (
        pg.MixtureGGM(1, **PLAIN)
        .fit(np.hstack([hub, hub / 2 + rng.standard_normal((400, 6))]))
        .centrality(30)
    )
    assert table[["rank", "rank_lower", "rank_upper"]].iloc[0].tolist() == [1, 1, 1]
    assert (table["rank_upper"] - table["rank_lower"]).iloc[1:].median() >= 3
    assert table["strength"].between(table["strength_lower"], table["strength_upper"]).all()


def test_zeros_that_were_selected_do_not_narrow_the_weights():
    x = np.random.default_rng(0).normal(size=(500, 6)) + 1.2 * (np.arange(500) < 250)[:, None]
    sparse, dense = (pg.MixtureGGM(2, fusion=False, lambdas=each).fit(x) for each in (None, (0, 0, 0)))
    assert not len(sparse.edges)
    assert (sparse.intervals("weights")["sd"] / dense.intervals("weights")["sd"]).between(0.95, 1.25).all()
