import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import probgm as pg
from probgm.estimators import GraphicalMixture, GroupFactorAnalysis

pytestmark = pytest.mark.filterwarnings("ignore::probgm.FitWarning")


# Fixed strengths spare the checks' hundred fits their search.
@parametrize_with_checks([GroupFactorAnalysis(), GraphicalMixture(2, lambdas=(0.05, 0.05, 0.1))])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_factors_in_a_pipeline_and_a_search():
    truth = pg.simulate_factors(120, {"a": 8, "b": 6}, shared=2, private=0, waves=0, noise_variance=0.2)
    x, y = pd.concat(truth.views.values(), axis=1).iloc[:, ::-1], truth.factors.iloc[:, :2].sum(axis=1)
    factors = GroupFactorAnalysis(views={name: name[0] for name in x}).set_output(transform="pandas")
    grid = {"groupfactoranalysis__max_factors": [1, 4]}
    search = GridSearchCV(make_pipeline(factors, LinearRegression()), grid, cv=2).fit(x, y)
    assert search.best_score_ > 0.9
    best, own = search.best_estimator_[0], pg.GFA(4).fit(pg.split_views(x, [name[0] for name in x]))
    pd.testing.assert_frame_equal(best.transform(x), own.factors, check_names=False, atol=1e-6)
    np.testing.assert_allclose(best.components_.T, pd.concat(own.loadings.values()).loc[x.columns])


def test_a_search_by_held_out_density_finds_the_subgroups():
    truth = pg.simulate_mixture((70, 50), 5, shift=3)
    x = truth.data.sample(frac=1, random_state=0)
    mixture = GraphicalMixture(fusion=False, components="gaussian", column_transform=False, hidden_factors=0)
    grid = {"graphicalmixture__max_groups": [1, 2]}
    search = GridSearchCV(make_pipeline(StandardScaler(), mixture), grid, cv=2).fit(x)
    assert search.best_estimator_[-1].fit_.model.transform is False
    assert (search.predict(truth.data) == truth.labels).mean() > 0.95


def test_scikit_learn_is_optional():
    code = "import sys; sys.modules['sklearn'] = None; from probgm import *; import probgm.estimators"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install "probgm[sklearn]"' in done.stderr
