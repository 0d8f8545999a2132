"""The simulation of Remes (2012): two views with three shared factors and two private ones each.

The text can be read as a noise variance of 3 or of 1/3, so both are run. Shared factors are identified only
up to a rotation, so each method is judged by the mean canonical correlation of its span with the true one.
"""

import numpy as np
import pandas as pd
from scipy.linalg import subspace_angles
from sklearn.cross_decomposition import CCA
from sklearn.decomposition import FactorAnalysis

import probgm as pg


def span_correlation(found, truth):
    return (
        np.cos(subspace_angles(found - found.mean(axis=0), truth - truth.mean(axis=0))).sum() / truth.shape[1]
    )


def one_run(noise_variance, seed):
    truth = pg.simulate_factors(noise_variance=noise_variance, seed=seed)
    fit = pg.GFA.published(max_factors=15).fit(truth.views)
    in_both = fit.active.all()
    first, second = CCA(3, max_iter=2000).fit_transform(*truth.views.values())
    # Factor analysis cannot say which factors are shared, so it is given its first three.
    joined = FactorAnalysis(7, random_state=seed).fit_transform(pd.concat(truth.views, axis=1))[:, :3]
    shared = truth.factors.to_numpy()[:, :3]
    return {
        "3 + 2 + 2": [in_both.sum(), *fit.active.loc[:, ~in_both].sum(axis=1)] == [3, 2, 2],
        "GFA": span_correlation(fit.factors.loc[:, in_both].to_numpy(), shared),
        "CCA": span_correlation(first / first.std(axis=0) + second / second.std(axis=0), shared),
        "factor analysis": span_correlation(joined, shared),
    }


for label, variance in {"3": 3.0, "1/3": 1 / 3}.items():
    runs = pd.DataFrame([one_run(variance, seed) for seed in range(20)])
    print(f"Noise variance {label}: the pattern 3 + 2 + 2 in {runs.pop('3 + 2 + 2').sum()} of 20 runs")
    print(runs.mean().round(3).to_string(), end="\n\n")
