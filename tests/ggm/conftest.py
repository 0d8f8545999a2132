import numpy as np
import pytest

import probgm as pg


@pytest.fixture(scope="session")
def clear():
    """Three well separated subgroups, with columns in different units."""
    simulated = pg.simulate_mixture((180, 140, 100), 10, shift=2.0, shared=0, seed=1)
    return simulated, simulated.data * np.geomspace(0.1, 50, 10) + np.arange(10)


@pytest.fixture(scope="session")
def clear_fit(clear):
    return pg.MixtureGGM().fit(clear[1])


@pytest.fixture(scope="session")
def edge_f1():
    """The mean over true subgroups of the F1 of the network of the subgroup that holds most of each."""

    def score(fit, simulated):
        each = []
        for group, precision in enumerate(simulated.precisions):
            match = fit.labels[simulated.labels.to_numpy() == group].mode()[0]
            found, true = np.triu(fit.precisions.to_numpy()[match] != 0, 1), np.triu(precision != 0, 1)
            each.append(2 * (found & true).sum() / (found.sum() + true.sum()))
        return np.mean(each)

    return score
