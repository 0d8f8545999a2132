"""The search finds the subgroups that were planted, and says how."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

import probgm as pg


def test_the_default_finds_subgroups_means_and_networks(clear, clear_fit, edge_f1):
    simulated, x = clear
    assert adjusted_rand_score(simulated.labels, clear_fit.labels) > 0.98
    assert edge_f1(clear_fit, simulated) > 0.7
    np.testing.assert_allclose(clear_fit.weights, np.array([180, 140, 100]) / 420, atol=0.01)
    np.testing.assert_allclose(
        clear_fit.means / x.std(), x.groupby(simulated.labels).mean() / x.std(), atol=0.3
    )
    assert clear_fit.notes == ()


def test_the_path_says_where_each_candidate_came_from(clear_fit):
    path = clear_fit.path
    assert {"one group", "common network", "k-means", "merge", "tune edges"} < set(path["origin"])
    assert path["origin"].str.startswith("split").any()
    best = path.loc[path["partition_criterion"].idxmin(), "groups"]
    assert path.loc[path["selected"], "groups"].tolist() == [best]


@pytest.mark.parametrize(("n", "p"), [(15, 3), (40, 60), (400, 20), (3000, 4)])
def test_one_gaussian_is_not_split(n, p):
    assert pg.MixtureGGM().fit(pg.simulate_mixture((n,), p, seed=2).data).n_groups == 1


def test_subgroups_that_differ_only_in_their_networks_are_found():
    simulated = pg.simulate_mixture((500, 500), 20, shift=0, shared=0, seed=0)
    fit = pg.MixtureGGM().fit(simulated.data)
    assert fit.n_groups == 2
    assert adjusted_rand_score(simulated.labels, fit.labels) > 0.4


def test_overlapping_subgroups_are_also_sought_along_the_fusion_path():
    path = pg.MixtureGGM().fit(pg.simulate_mixture((150, 150), 10, shift=0.6, seed=0).data).path
    assert (path.loc[path["origin"] == "fusion path", "lambda_fusion"] > 0).any()


def test_more_variables_than_samples_in_a_subgroup():
    simulated = pg.simulate_mixture((50, 40), 60, shift=2, seed=0)
    fit = pg.MixtureGGM().fit(simulated.data, progress=False)
    assert adjusted_rand_score(simulated.labels, fit.labels) > 0.95
    assert np.linalg.eigvalsh(fit.precisions).min() > 0.01


def test_many_rows_are_searched_through_a_sample(edge_f1):
    simulated = pg.simulate_mixture((8000, 4000), 8, shared=0, seed=0)
    fit = pg.MixtureGGM().fit(simulated.data, progress=False)
    assert set(fit.path["samples"]) == {5000, 12000}
    assert fit.n_groups == 2
    assert edge_f1(fit, simulated) > 0.95


def test_the_species_of_iris_are_found():
    x, species = datasets.load_iris(return_X_y=True)
    assert adjusted_rand_score(species, pg.MixtureGGM().fit(x).labels) > 0.85


@pytest.mark.parametrize(
    "settings",
    [
        {"penalty": pg.SCAD()},
        {"penalty": pg.Lasso()},
        {"criterion": "bic"},
        {"fusion": "means"},
        {"fusion": False, "max_groups": 3},
        {"criterion": "holdout", "fusion": False, "max_groups": 3},
    ],
    ids=str,
)
def test_other_settings_find_the_same_subgroups(clear, settings):
    assert adjusted_rand_score(clear[0].labels, pg.MixtureGGM(**settings).fit(clear[1]).labels) > 0.98


def test_held_out_likelihood_prefers_the_true_subgroups_to_fewer(clear):
    path = pg.MixtureGGM(criterion="holdout").fit(clear[1]).path
    best = path.groupby("groups")["criterion"].min()
    assert set(path["samples"]) == {315}
    assert best[3] < best[best.index < 3].min() - 50


def test_sharing_is_chosen_and_helps_where_networks_agree(edge_f1):
    simulated = pg.simulate_mixture((100,) * 4, 20, shared=1, seed=0)
    shared, apart = (
        pg.MixtureGGM(share_edges=on).fit(simulated.data, labels=simulated.labels) for on in (True, False)
    )
    assert shared.lambdas.sharing > shared.lambdas.edges
    assert (shared.path["lambda_sharing"] == 0).any()
    assert not apart.path["lambda_sharing"].any()
    assert edge_f1(shared, simulated) > edge_f1(apart, simulated) + 0.1


def test_unrelated_networks_share_nothing():
    fit = pg.MixtureGGM().fit(pg.simulate_mixture((300, 300), 20, network="banded", shared=0, seed=0).data)
    assert fit.n_groups == 2
    assert fit.lambdas.sharing == 0


def test_a_grid_extends_past_an_optimum_at_its_edge(clear):
    def selected(extend):
        model = pg.MixtureGGM(lambdas=pg.Grid([0.01], [0.02, 0.04], extend=extend), share_edges=False)
        return model.fit(clear[1], labels=clear[0].labels).lambdas.edges

    assert selected(extend=False) == 0.02
    assert selected(extend=True) < 0.02


def test_a_full_grid_tries_every_combination(clear):
    grid = pg.Grid([0.01, 0.02], [0.005, 0.01, 0.02], sharing=[0, 0.01], full=True, extend=False)
    path = pg.MixtureGGM(lambdas=grid).fit(clear[1], labels=clear[0].labels).path
    assert len(path.filter(like="lambda").drop_duplicates()) == 12


def test_the_published_procedure_fuses_down_to_the_subgroups():
    simulated = pg.simulate_mixture((150, 150), 8, shift=2.5, seed=0)
    model = pg.MixtureGGM.published(4, pg.Grid([0.1], [0.03, 0.1], [0.3, 1.5, 9], extend=False))
    fit = model.fit(simulated.data)
    assert fit.path.groupby("lambda_fusion")["groups"].max().to_dict() == {0.3: 4, 1.5: 2, 9: 1}
    assert adjusted_rand_score(simulated.labels, fit.labels) == 1
    assert replace(model, penalty=pg.SCAD()).fit(simulated.data).n_groups == 2


def test_known_labels_are_kept_and_guide_the_rest(clear):
    simulated, x = clear
    names = simulated.labels.map({0: "c", 1: "b", 2: "a"})
    known = names.where(np.arange(len(x)) % 15 == 0)
    known.iloc[0] = "a" if names.iloc[0] != "a" else "b"
    fit = pg.MixtureGGM().fit(x, labels=known)
    found = fit.labels.map(fit.classes)
    assert (found == known)[known.notna()].all()
    assert (found == names).mean() > 0.98


def test_a_subgroup_without_any_label_is_still_found(clear):
    simulated, x = clear
    fit = pg.MixtureGGM().fit(x, labels=simulated.labels.where(simulated.labels == 1).iloc[::4].dropna())
    assert fit.classes.tolist() == [None, 1, None]


def test_missing_values_are_integrated_out(clear):
    simulated, x = clear
    fit = pg.MixtureGGM(components="gaussian").fit(x.mask(np.random.default_rng(0).random(x.shape) < 0.2))
    assert adjusted_rand_score(simulated.labels, fit.labels) > 0.95
    # Filling the missing values with any one value would shrink or inflate the variances.
    variances = np.linalg.inv(fit.precisions.to_numpy()).diagonal(axis1=1, axis2=2)
    assert (variances / x.groupby(simulated.labels).var()).mean(axis=None) == pytest.approx(1, abs=0.05)


def test_ranks_undo_a_monotone_distortion_up_to_the_steps_between_knots(clear):
    model, values = pg.MixtureGGM(3, fusion=False, transform="rank"), clear[0].data
    plain, skewed = model.fit(values), model.fit(np.exp(values))
    assert np.abs(skewed.partial_correlations - plain.partial_correlations).mean() < 0.02
    assert adjusted_rand_score(clear[0].labels, skewed.labels) > 0.98


def test_a_seed_repeats_and_an_earlier_fit_is_a_start(clear, clear_fit):
    np.testing.assert_array_equal(pg.MixtureGGM().fit(clear[1]).precisions, clear_fit.precisions)
    assert "init" in set(pg.MixtureGGM().fit(clear[1], init=clear_fit).path["origin"])


def test_a_fit_says_when_it_ran_out_of_subgroups_or_sweeps(clear):
    with pytest.warns(pg.FitWarning, match="used all 2 subgroups"):
        pg.MixtureGGM(2).fit(clear[1])
    with pytest.warns(pg.FitWarning, match="did not converge"):
        assert not pg.MixtureGGM(max_sweeps=2, tolerance=1e-14).fit(clear[1]).converged


@pytest.mark.parametrize(("edges", "said"), [([0.3, 0.6], True), ([0.001, 0.02, 0.6], False)])
def test_a_fit_says_when_its_grid_is_too_strong_for_the_edges(clear, edges, said):
    model = pg.MixtureGGM(3, lambdas=pg.Grid([0.01], edges, extend=False), share_edges=False, scale=False)
    fit = model.fit(clear[0].data, labels=clear[0].labels)
    assert any("smallest of its grid" in note for note in fit.notes) == said


@pytest.mark.parametrize("shift", [0, 8])
def test_among_very_many_correlated_variables_only_the_winner_gets_edges(monkeypatch, shift):
    monkeypatch.setattr("probgm.ggm.selection.candidates._VAST", 0)
    r, labels = np.random.default_rng(0), np.arange(40) % 2
    x = (r.normal(size=(40, 2)) + np.outer(labels, [shift, 0])) @ r.normal(size=(2, 170))
    noise = r.normal(size=x.shape)
    noise[:, 1] = noise[:, 0] + 0.2 * noise[:, 1]
    fit = pg.MixtureGGM(3).fit(x + noise)
    assert adjusted_rand_score(labels * shift, fit.labels) == 1
    assert (fit.path["edges"] > 0).tolist() == fit.path["selected"].tolist()
    assert (np.triu(fit.precisions[0], 1) != 0).sum() == (fit.precisions[0, 0, 1] != 0) == 1
