"""The criteria, and what a fit says of its rivals."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import probgm as pg
from probgm.ggm.em.quadratic import Quadratic
from probgm.ggm.posterior.checks import rivals
from probgm.ggm.selection.separation import adjusted_rand
from probgm.ggm.selection.structure import with_ties


@pytest.mark.parametrize("shape", [(50, 200), (100, 200), (30, 30), (2000, 10)])
def test_independent_variables_have_next_to_no_edges(shape):
    fits = [pg.MixtureGGM().fit(np.random.default_rng(seed).normal(size=shape)) for seed in range(4)]
    assert [fit.n_groups for fit in fits] == [1] * 4
    assert sum(len(fit.edges) for fit in fits) < 4


def test_the_extended_bic_is_that_of_foygel_and_drton():
    x = pg.simulate_mixture((300,), 6).data
    fit = pg.MixtureGGM(1, lambdas=(0, 0, 0), criterion="ebic", scale=False, base_priors=False).fit(x)
    deviance = 300 * (np.linalg.slogdet(2 * np.pi * np.cov(x.T, bias=True))[1] + 6)
    assert fit.criterion == pytest.approx(deviance + 27 * np.log(300) + 4 * 0.5 * 15 * np.log(6), abs=0.5)


def test_one_fit_has_one_criterion_all_along_the_path():
    """Unrelated networks are tuned at another gamma, which the rows before that must have too."""
    truth = pg.simulate_mixture((300, 300), 20, network="banded", shared=0, seed=0)
    related, apart = (
        pg.MixtureGGM(share_edges=on).fit(truth.data, labels=truth.labels) for on in (False, True)
    )
    assert apart.lambdas.sharing == 0
    first, unshared = apart.path.iloc[0], apart.path.query("origin == 'tune sharing'").iloc[0]
    discounts = [
        row["partition_criterion"] - row["criterion"] for row in (related.path.iloc[0], first, unshared)
    ]
    assert abs(discounts[1] - discounts[2]) < abs(discounts[1] - discounts[0])


def test_the_adjusted_rand_index_is_scikit_learns():
    first, noise = np.random.default_rng(0).integers(4, size=(2, 200))
    second = np.where(noise > 1, first, noise)
    assert adjusted_rand(first, second) == pytest.approx(adjusted_rand_score(first, second))


@pytest.mark.parametrize(
    ("agreement", "score", "status"), [(0.2, 103, "caution"), (0.2, 160, "ok"), (0.95, 103, "ok")]
)
def test_another_partition_of_the_same_size_is_a_rival(agreement, score, status):
    rows = [(2, 1.0, 100, True), (2, agreement, score, False), (1, 0.0, 200, False)]
    path = pd.DataFrame(rows, columns=["groups", "agreement", "partition_criterion", "selected"])
    assert rivals(path.assign(samples=100, origin="merge"), 10)[0].status == status


@pytest.mark.parametrize(
    ("origin", "scores", "status"),
    [
        ("regroup", (100, 101, 102), "ok"),
        ("regroup", (100, 140, 170), "caution"),
        ("tune edges", (100, 100, 128), "caution"),
    ],
)
def test_a_margin_counts_only_beyond_the_scatter_of_the_winners_own_untuned_fits(origin, scores, status):
    path = pd.DataFrame({"partition_criterion": [*scores, 130], "origin": [origin, origin, "merge", "merge"]})
    path = path.assign(groups=[2, 2, 2, 1], samples=100, selected=path.index == 0)
    assert rivals(path, 10)[0].status == status


@pytest.mark.filterwarnings("ignore::probgm.FitWarning")
def test_a_fit_says_when_partitions_are_nearly_equal():
    corner = np.random.default_rng(0).normal(size=(25, 2)) + 4
    square = np.vstack([corner, corner[:, ::-1] * [-1, 1], -corner, corner[:, ::-1] * [1, -1]])
    fit = pg.MixtureGGM(2, fusion=False).fit(square, restarts=4)
    assert any("hardly decide between partitions" in note for note in fit.notes)


def test_the_exact_inverse_undoes_the_information_under_zeros_and_ties():
    truth = pg.simulate_mixture((150, 100), 20, seed=1)
    state = pg.MixtureGGM(hidden_factors=1).fit(truth.data, labels=truth.labels).solution.state
    structure, model = with_ties(state.mixture, state.moments.counts), Quadratic(state.mixture, state.moments)
    support, unknowns = structure.support, structure.unknowns
    assert 0 < structure.common.sum() < len(structure.common)
    step = np.append(0, np.random.default_rng(0).normal(size=unknowns.max()))[unknowns]
    pulled = model.information(support, unknowns > 0)(step)
    np.testing.assert_allclose(model.exact_inverse(support, unknowns)(pulled), step, atol=1e-6)
