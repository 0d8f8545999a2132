"""Each check of the model against the data fails on its own fault, and none on the model's own data."""

import numpy as np
import pytest

import probgm as pg

pytestmark = pytest.mark.filterwarnings("ignore::probgm.FitWarning")


def flags(observe, n=200, d=60, seed=0, **side):
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n, 2))
    x = observe(factors @ rng.normal(size=(2, d)), rng.normal(size=(n, d)), rng)
    table = pg.GFA(noise=pg.GammaNoise(outliers=False)).fit(x, **side).diagnose().table()
    return table.loc[table["status"] != "ok", "status"].to_dict()


def paired(signal, noise, rng):
    noise[:, 1:12:2] = 0.6 * noise[:, :12:2] + 0.8 * noise[:, 1:12:2]
    return signal + noise


@pytest.mark.parametrize(
    ("check", "status", "observe"),
    [
        ("residual_shape", "caution", lambda s, e, rng: s + rng.laplace(size=s.shape)),
        ("residual_shape", "caution", lambda s, e, rng: s + rng.beta(1, 4, s.shape) * 6),
        ("dependence", "problem", paired),
        (
            "few_features",
            "problem",
            lambda s, e, rng: s + e + 4 * np.pad(rng.normal(size=(200, 3)).repeat(2, 1), [(0, 0), (0, 54)]),
        ),
        ("related_rows", "problem", lambda s, e, rng: (s + e)[np.arange(len(s)) // 2] + 0.3 * e),
        ("few_rows", "problem", lambda s, e, rng: s + e + np.outer(np.arange(len(s)) == 7, 6 * e[0])),
        ("curvature", "problem", lambda s, e, rng: np.tanh(s) + 0.1 * e),
        ("missingness", "problem", lambda s, e, rng: np.where(s + e < -1, np.nan, s + e)),
    ],
)
def test_each_fails_on_its_fault(check, status, observe):
    assert flags(observe).get(check) == status


@pytest.mark.parametrize(("n", "d"), [(25, 200), (200, 60), (3000, 12)])
@pytest.mark.parametrize("missing", [0, 0.3])
def test_the_models_own_data_pass(n, d, missing):
    assert not flags(lambda s, e, rng: np.where(rng.random(s.shape) < missing, np.nan, s + e), n, d)


def test_tight_clusters_are_not_taken_for_a_curve():
    assert not flags(lambda s, e, rng: 2 * rng.normal(size=(3, 60))[rng.integers(3, size=200)] + e)


def test_repeats_pass_once_their_subjects_are_given_as_advised():
    subjects = np.arange(200) // 2
    found = flags(lambda s, e, rng: s + 2 * rng.normal(size=s.shape)[subjects] + e, groups=subjects)
    assert "problem" not in found.values()


@pytest.mark.parametrize("seed", range(3))
def test_independent_factors_need_not_be_normal(seed):
    def observe(signal, noise, rng):
        factors = np.column_stack([rng.exponential(size=(200, 2)), 2 * (rng.random(200) < 0.3)])
        return factors @ rng.normal(size=(3, 60)) + noise

    assert "problem" not in flags(observe, seed=seed).values()


def test_wild_cells_are_not_taken_for_missing_ones():
    rng = np.random.default_rng(0)
    signal = np.outer(rng.normal(size=300), rng.normal(size=40))
    fit = pg.GFA().fit(
        signal + rng.normal(size=signal.shape) + 30 * (signal > 1) * (rng.random(signal.shape) < 0.04)
    )
    assert (fit.outliers["kind"] == "cell").sum() > 20
    assert "missingness" not in fit.diagnose().table().index


def test_leaving_factors_out_is_no_fault_of_the_model(fit):
    assert fit.select(factors=["factor1"]).diagnose().trustworthy
