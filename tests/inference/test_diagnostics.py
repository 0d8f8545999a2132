"""The diagnostics against known answers and ArviZ, with chains that must fail them."""

import arviz as az
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import probgm as pg
from probgm.inference.diagnostics import MOST_R_HAT, convergence, draw_findings, mixing, pareto_k
from probgm.inference.draws import Draws


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("sd", [0.5, 2, 10])
@pytest.mark.parametrize("draws", [200, 1600])
def test_pareto_k_is_that_of_arviz(sd, draws):
    ratios = sd * noise(draws)
    expected = array_stats.psislw(-ratios)[1]  # it takes log likelihoods, and negates them
    assert pareto_k(ratios) == pytest.approx(expected, abs=1e-8)


def test_pareto_k_of_an_exact_and_of_a_hopeless_approximation():
    assert pareto_k(np.full(200, -3.0)) == 0
    assert 10 < pareto_k(5000 * noise(200)) < np.inf


def test_the_screen_finds_the_entries_that_arviz_finds_worst():
    draws, memory = noise(4, 300, 700), np.random.default_rng(1).uniform(0, 0.9, 700)
    for step in range(1, 300):
        draws[:, step] += memory * draws[:, step - 1]
    entries = np.moveaxis(draws, 2, 0)
    expected = float(max(map(az.rhat, entries))), float(min(map(az.ess, entries)))
    assert mixing({"a": draws[..., :100], "b": draws[..., 100:].reshape(4, 300, 20, 30)}) == pytest.approx(
        expected
    )


FAULTS = {
    "far apart": lambda x: x + 50 * np.arange(4)[:, None],
    "one a little apart": lambda x: x + np.array([0, 0, 0, 1])[:, None],
    "one too narrow": lambda x: x / np.array([20, 1, 1, 1])[:, None],
    "one too wide": lambda x: x * np.array([20, 1, 1, 1])[:, None],
    "one frozen": lambda x: x * np.array([0, 1, 1, 1])[:, None],
    "all frozen apart": lambda x: 0 * x + np.arange(4)[:, None],
    "frozen in pairs": lambda x: 0 * x + np.array([0, 0, 1, 1])[:, None],
    "all drifting": lambda x: x + np.linspace(0, 3, x.shape[1]),
}


@pytest.mark.parametrize(
    "others", [stats.norm(), stats.cauchy(), stats.bernoulli(0.1)], ids=lambda x: x.dist.name
)
@pytest.mark.parametrize("fault", FAULTS)
def test_one_bad_entry_among_many_is_flagged(fault, others):
    draws = others.rvs((4, 500, 600), random_state=0).astype(float)
    assert mixing({"x": draws})[0] < 1.02
    draws[..., 301] = FAULTS[fault](noise(4, 500))
    assert mixing({"x": draws})[0] > MOST_R_HAT


def test_chains_that_never_leave_a_common_start_are_flagged():
    assert mixing({"x": np.ones((4, 100, 3))})[0] == np.inf


def test_constant_and_undefined_entries_beside_moving_ones_are_passed_over():
    draws = noise(4, 200).cumsum(axis=1)
    rest = {"one": np.ones((4, 200, 50)), "nan": np.full((4, 200), np.nan), "empty": np.zeros((4, 200, 0))}
    assert mixing({"x": draws, **rest}) == pytest.approx((float(az.rhat(draws)), float(az.ess(draws))))
    assert mixing({"zeros": np.zeros((4, 200, 3))}) == (1, np.inf)


def test_a_single_chain_is_compared_with_itself():
    assert mixing({"x": noise(1, 1001, 40)})[0] < 1.02
    assert mixing({"x": noise(1, 1001) + np.linspace(0, 3, 1001)})[0] > MOST_R_HAT
    assert mixing({"x": noise(1, 4)})[0] > MOST_R_HAT  # too short to tell


def test_findings_carry_the_settings_to_change():
    values = {"x": noise(4, 100).cumsum(axis=1)}
    draws = Draws(values, "", {"diverging": noise(4, 100) > 1})
    findings = [convergence(False, pg.ClosedForm()), *draw_findings(draws, values)]
    found = {f.check: (f.status, [name for r in f.message.remedies for name in r.settings]) for f in findings}
    assert found == {
        "convergence": ("problem", ["max_sweeps", "init"]),
        "r_hat": ("problem", ["warmup", "draws"]),
        "ess": ("caution", ["draws"]),
        "divergences": ("problem", ["target_accept"]),
    }
    assert not pg.Diagnosis(tuple(findings)).trustworthy
