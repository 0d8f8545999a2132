"""A model's `simulate` draws from that model."""

import numpy as np
from scipy import stats

import probgm as pg


def test_factors_have_the_models_number_and_prior():
    truth = pg.GFA(1, prior=pg.Horseshoe()).simulate(50, [400])
    assert truth.factors.shape == (50, 1)
    assert stats.kurtosistest(truth.loadings["view1"]["true1"], alternative="greater").pvalue < 0.001
    assert pg.GFA(2).simulate().active.shape == (2, 2)


def test_subgroups_have_the_models_number_and_shape():
    assert pg.MixtureGGM(5, fusion=False).simulate().labels.nunique() == 5
    plain, heavy, hidden = (
        pg.MixtureGGM(1, **parts).simulate([3000], 6)
        for parts in ({}, {"components": "student"}, {"hidden_factors": 2})
    )
    assert pg.MixtureGGM(1).simulate().labels.nunique() == 1
    assert stats.kurtosis(plain.data).mean() < 0.2 < 0.8 < stats.kurtosis(heavy.data).mean()
    excess = np.linalg.eigvalsh(hidden.data.cov() - np.linalg.inv(hidden.precisions[0]))
    assert (excess > 0.3).sum() == 2
