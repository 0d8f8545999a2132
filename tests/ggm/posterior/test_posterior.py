"""Intervals, draws, resampling and diagnosis of the closed-form fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probgm as pg
from probgm.ggm.posterior.networks import partial_correlations

SIMULATED = pg.simulate_mixture((240, 160), 4, shift=4, shared=0, seed=0)
X = SIMULATED.data * [1, 10, 0.1, 5] + 3


@pytest.fixture(scope="module")
def fit():
    return pg.MixtureGGM().fit(X)


def residual_correlation(members):
    """Of x1 and x2 given the others, and Fisher's error."""
    design = np.column_stack([np.ones(len(members)), members[["x3", "x4"]]])
    pair = members[["x1", "x2"]].to_numpy()
    return np.corrcoef((pair - design @ np.linalg.lstsq(design, pair)[0]).T)[0, 1], (len(members) - 5) ** -0.5


def test_intervals_of_separate_subgroups_are_the_textbook_ones(fit):
    members, ends = X[SIMULATED.labels == 1], ["lower", "upper"]
    student = stats.t.interval(0.8, 159, members["x2"].mean(), members["x2"].sem())
    np.testing.assert_allclose(fit.intervals("means", 0.8).loc[(1, "x2"), ends], student, rtol=1e-3)
    r, error = residual_correlation(members)
    fisher = np.tanh(stats.norm.interval(0.9, np.arctanh(r), error))
    np.testing.assert_allclose(fit.intervals("edges").loc[(1, "x1", "x2"), ends], fisher, atol=1e-3)
    np.testing.assert_allclose(
        fit.intervals("weights").loc[1, ends], stats.beta.interval(0.9, 161, 241), 1e-3
    )


def test_a_difference_of_clear_edges_has_both_subgroups_errors(fit):
    (r0, error0), (r1, error1) = (residual_correlation(X[SIMULATED.labels == group]) for group in (0, 1))
    table = fit.differential(1, 0, prob=0.5).set_index(["source", "target"])
    level, sd = 1 - 0.5 * len(table) / 6, np.hypot(error0 * (1 - r0**2), error1 * (1 - r1**2))
    expected = stats.norm.interval(level, r1 - r0, sd)
    np.testing.assert_allclose(table.loc[("x1", "x2"), ["lower", "upper"]].astype(float), expected, atol=1e-3)


def test_differences_of_falsely_selected_edges_cover_zero():
    x = np.random.default_rng(0).standard_normal((600, 50))
    model = pg.MixtureGGM(2, lambdas=(0, 0.028, 0), share_edges=False)
    fit = model.fit(x, labels=np.arange(600) % 2)
    table, edges = fit.differential(0, 1), fit.intervals("edges")
    assert 0.85 < (table["lower"] * table["upper"] < 0).mean() < 0.97
    assert table["q_value"].min() > 0.05
    first, second = (
        edges.loc[group].loc[zip(table["source"], table["target"], strict=True)] for group in (0, 1)
    )
    assert (abs(first["mean"] - second["mean"]) < 1.645 * np.hypot(first["sd"], second["sd"])).mean() < 0.75


@pytest.mark.parametrize("missing", [0, 0.25])
def test_edges_are_covered_nine_times_in_ten(missing):
    covered = []
    for seed in range(20):
        truth = pg.simulate_mixture([200], 14, shared=0, seed=seed)
        incomplete = truth.data.mask(np.random.default_rng([seed, 1]).random((200, 14)) < missing)
        table = pg.MixtureGGM(1).fit(incomplete).intervals("edges")
        true = partial_correlations(truth.precisions[0])[np.triu_indices(14, 1)]
        covered += list((table["lower"] < true) & (true < table["upper"]))
    assert 0.875 < np.mean(covered) < 0.925


def test_each_subgroup_counts_its_own_missing_values(fit, tmp_path):
    incomplete = X.assign(x1=X["x1"].mask((SIMULATED.labels == 1) & (np.arange(400) % 4 > 0)))
    found = pg.MixtureGGM().fit(incomplete, labels=SIMULATED.labels)
    errors = incomplete.groupby(SIMULATED.labels)["x1"].sem()
    np.testing.assert_allclose(found.intervals("means")["sd"].unstack()["x1"], errors, rtol=0.1)
    pd.testing.assert_frame_equal(found.intervals().loc[0], fit.intervals().loc[0], atol=1e-3)
    found.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(pg.load(tmp_path / "fit.nc").intervals(), found.intervals())


@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_what_a_subgroup_never_shows_is_named_and_left_open():
    first, even = SIMULATED.labels == 0, np.arange(400) % 2 == 0
    incomplete = X.assign(
        x1=X["x1"].where(first), x3=X["x3"].mask(first & even), x4=X["x4"].mask(first & ~even)
    )
    with pytest.warns(pg.FitWarning, match="almost no values"):
        found = pg.MixtureGGM().fit(incomplete, labels=SIMULATED.labels)
    assert [note.partition(",")[0] for note in found.notes[-2:]] == [
        "Subgroup 0 has almost no values of 'x3 with x4'",
        "Subgroup 1 has almost no values of 'x1'",
    ]
    assert found.intervals("means").loc[(1, "x1"), "upper"] == np.inf
    assert found.intervals().eval("upper - lower").loc[0, "x3", "x4"] > 1.5


@pytest.mark.filterwarnings("ignore::probgm.FitWarning")
def test_fewer_samples_than_variables_give_intervals_that_cover_and_a_caution():
    small = pg.MixtureGGM(1).fit(np.random.default_rng(0).standard_normal((15, 20)))
    table = small.intervals("edges")
    assert 0.85 < (table["lower"] * table["upper"] < 0).mean() < 0.95
    assert small.intervals("weights").loc[0].tolist() == [1, 0, 1, 1]
    assert small.diagnose().table().loc["sample_size", "status"] == "caution"


def test_draws_are_in_the_data_units_with_the_right_spread(fit):
    means = fit.to_arviz(draws=400).posterior["means"].sel(feature="x2", group=0).to_numpy()
    members = X["x2"][fit.labels == 0]
    assert means.mean() == pytest.approx(members.mean(), abs=members.sem())
    assert means.std() == pytest.approx(members.sem(), rel=0.15)


def test_the_pointwise_likelihood_is_that_of_each_draw(fit):
    exported = fit.to_arviz(draws=3)
    draw = exported.posterior.isel(chain=0, draw=2)
    expected = sum(
        weight * stats.multivariate_normal.pdf(X, mean, np.linalg.inv(precision))
        for weight, mean, precision in zip(*(draw[name].to_numpy() for name in fit.parameters), strict=True)
    )
    np.testing.assert_allclose(exported.log_likelihood["y"][0, 2], np.log(expected))
    assert list(exported.log_likelihood["observation"].to_numpy()) == list(X.index)


def test_arviz_summarises_the_draws(fit):
    import arviz as az

    exported = fit.to_arviz()
    means = az.summary(exported, kind="stats")["mean"].astype(float)
    np.testing.assert_allclose(means[["weights[0]", "weights[1]"]], [0.6, 0.4], atol=0.02)
    assert means["means[1, x2]"] == pytest.approx(X["x2"][fit.labels == 1].mean(), abs=0.5)
    loo = az.loo(exported)
    assert (loo.p_loo if hasattr(loo, "p_loo") else loo.p) == pytest.approx(1 + 2 * (4 + 10), rel=0.2)


def test_replicates_have_the_moments_of_the_data(fit):
    replicates = fit.to_arviz(draws=300).posterior_predictive["x"].to_numpy().reshape(-1, 4)
    for values in (replicates, pd.concat([fit.simulate(seed) for seed in range(300)])):
        standard, given = ((np.asarray(x) - X.mean().to_numpy()) / X.std().to_numpy() for x in (values, X))
        np.testing.assert_allclose(standard.mean(axis=0), 0, atol=0.05)
        np.testing.assert_allclose(np.cov(standard.T), np.cov(given.T), atol=0.07)


def test_a_rank_fit_simulates_in_the_original_units():
    skewed = np.exp(np.random.default_rng(0).standard_normal((400, 3)))
    simulated = pg.MixtureGGM(1, transform="rank").fit(skewed).simulate()
    assert stats.ks_2samp(simulated.to_numpy().ravel(), skewed.ravel()).statistic < 0.08


def test_true_edges_and_clear_memberships_are_stable():
    truth = pg.simulate_mixture((500, 300), 6, shift=1.0, shared=0, seed=3)
    fit = pg.MixtureGGM(2, fusion=False).fit(truth.data)
    found = fit.stability(30)
    edges, place = found.edges, truth.data.columns.get_indexer
    true = truth.precisions[edges["group"], place(edges["source"]), place(edges["target"])] != 0
    assert edges["frequency"][true].median() > 0.8
    assert edges["frequency"][~true].median() < 0.3
    certainty = fit.responsibilities.max(axis=1)
    assert found.memberships[certainty > 0.99].min() > 0.95
    assert found.memberships[certainty < 0.6].mean() < 0.85
    assert found.groups.between(0.85, 0.999).all()


def test_blocks_expose_the_false_edges_of_a_time_series():
    rng = np.random.default_rng(0)
    series = rng.standard_normal((30, 8)).repeat(20, axis=0) + 0.3 * rng.standard_normal((600, 8))
    fit = pg.MixtureGGM(1).fit(series)
    assert fit.diagnose().table().loc["serial_correlation", "status"] == "caution"
    by_row, by_block, by_label = (
        fit.stability(20, blocks=blocks).edges for blocks in (None, 20, np.arange(600) // 20)
    )
    pd.testing.assert_frame_equal(by_block, by_label)
    assert (by_row["frequency"] > 0.9).sum() > 2 * (by_block["frequency"] > 0.9).sum()


def test_diagnosis_tells_a_good_fit_from_a_doubtful_one(fit):
    assert fit.diagnose().verdict == "No problem was found."
    overlapping = pg.simulate_mixture((200, 200), 4, shift=0.7, seed=1).data
    with pytest.warns(pg.FitWarning, match="did not converge"):
        diagnosis = pg.MixtureGGM(2, fusion=False, max_sweeps=2).fit(overlapping).diagnose()
    assert not diagnosis.trustworthy
    barely = pg.simulate_mixture((200, 200), 3, shift=0.6, seed=1).data
    for x, status in ((X, "ok"), (barely, "caution")):
        assert pg.MixtureGGM(2, fusion=False).fit(x).diagnose().table().loc["overlap", "status"] == status


def test_cross_validation_prefers_the_true_number_of_subgroups():
    one, free = (pg.cross_validate(model, X, 2)["score"] for model in (pg.MixtureGGM(1), pg.MixtureGGM()))
    assert (free > one + 0.3).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.intervals("loadings"), "'edges', 'means', 'weights'"),
        (lambda fit: fit.intervals("edges", 90), "between 0 and 1"),
        (lambda fit: fit.stability(blocks=1000), "two blocks"),
        (lambda fit: fit.edge_tests(5), "fdr must"),
        (lambda fit: fit.compare(1, 1), "given twice"),
        (lambda fit: fit.centrality(-1), "resamples must"),
        (lambda fit: fit.stability(blocks=0), "blocks must"),
        (lambda fit: fit.to_arviz(10**8), "2 GB"),
    ],
)
def test_bad_requests_are_named(fit, call, message):
    with pytest.raises(pg.InputError, match=message):
        call(fit)
