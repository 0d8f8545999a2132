"""The number of factors against known truth, from few rows to many and from one view to many."""

import numpy as np
import pytest

import probgm as pg
from probgm.gfa.cavi import solve
from probgm.gfa.cavi.evidence import rotation_volumes


def planted(n, widths, k, seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(n, k))
    return {f"v{m}": z @ rng.normal(size=(k, d)) + rng.normal(size=(n, d)) for m, d in enumerate(widths)}


@pytest.mark.parametrize(
    ("n", "widths", "k", "seeds"),
    [
        (50, [20, 10], 0, 10),
        (50, [20, 10], 5, 5),
        (50, [700, 300], 8, 3),
        (50, [100], 15, 3),
        (200, [5] * 200, 5, 1),
        (200, [5] * 50, 5, 3),
        (100_000, [10, 10], 4, 5),
        (1_000_000, [12], 3, 2),
    ],
)
def test_the_number_of_factors_is_the_true_one(n, widths, k, seeds):
    found = [pg.GFA().fit(planted(n, widths, k, seed), progress=False).n_factors for seed in range(seeds)]
    assert found == [k] * seeds


def test_a_faint_factor_that_many_rows_establish_is_kept():
    rng = np.random.default_rng(0)
    faint = np.outer(rng.normal(size=100_000), rng.normal(0, 0.1, 20))
    assert pg.GFA().fit(planted(100_000, [20], 2, 1)["v0"] + faint).n_factors == 3


def test_only_factors_with_a_view_in_common_have_rotations(monkeypatch):
    seen, criterion = [], solve._criterion
    monkeypatch.setattr(solve, "_criterion", lambda solution: seen.append(solution) or criterion(solution))
    pg.GFA().fit({"a": planted(200, [40], 2, 0)["v0"], "b": planted(200, [40], 1, 1)["v0"]})
    problem, state = seen[-1].problem, seen[-1].ascent.state
    home, volumes = state.precisions.argmin(axis=0), rotation_volumes(problem, state)
    together = home == home[:, None]
    assert volumes[together & ~np.eye(3, dtype=bool)].min() > 2
    assert volumes[~together].max() < 0.1


@pytest.mark.parametrize(("n", "width", "loading"), [(5000, 20, 0.2), (1000, 50, 0.14)])
def test_a_weak_factor_of_one_view_is_found_where_there_is_no_strong_one(n, width, loading):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(n, width))
    assert pg.GFA().fit({"a": noise + loading * rng.normal(size=(n, 1))}).n_factors == 1
    assert pg.GFA().fit({"a": noise}).n_factors == 0
