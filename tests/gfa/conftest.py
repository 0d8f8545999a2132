import pytest

import probgm as pg


@pytest.fixture(scope="module")
def truth():
    return pg.simulate_factors(150, (30, 20, 12), shared=2, private=1, waves=0, noise_variance=1.0, seed=1)


@pytest.fixture(scope="module")
def fit(truth):
    return pg.GFA().fit(truth.views)
