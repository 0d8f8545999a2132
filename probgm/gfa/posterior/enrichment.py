"""Competitive tests of sets of features, which allow for correlation within a set (Wu and Smyth 2012)."""

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr

_BACKGROUND = 500  # features that stand for all, in the mean squared correlation
_ONE_WAY = 0.5  # of a set's absolute loadings: what their signed sum must reach to give it a direction


def set_tests(
    loadings: np.ndarray, correlated: np.ndarray, members: np.ndarray, freedom: int
) -> pd.DataFrame:
    """One row for each set and factor, in that order.

    `loadings` (features, K) are correlations with the factors, `members` is (features, sets), and the
    features' correlations are `correlated @ correlated.T` off the diagonal.

    Members and other features are compared in the normal scores of their loadings, and in those of their
    absolute loadings; the smaller p is doubled. Each variance is multiplied by 1 + (m - 1) rho. For the
    first, rho is the members' mean correlation given the factor. For the second it is their mean squared
    correlation, which bounds that of even functions of normals, beyond what any features have.
    """
    from scipy.stats import rankdata

    size, tests = len(loadings), []
    scores = [ndtri(rankdata(x, axis=0) / (size + 1)) for x in (loadings, np.abs(loadings))]
    signed, absolute = ((x - x.mean(axis=0)) / np.maximum(x.std(axis=0, ddof=1), 1e-12) for x in scores)
    some = np.random.default_rng(0).permutation(size)[:_BACKGROUND]
    usual = _partial_correlations(loadings[some], correlated[some])[1]
    for inside in members.T:
        count, own = int(inside.sum()), loadings[inside]
        mean, square = _partial_correlations(own, correlated[inside])
        variance = (1 - count / size) / count  # of the mean of a random set's scores
        shift, excess = (
            x[inside].mean(axis=0) / np.sqrt(variance * (1 + (count - 1) * np.maximum(rho, 0)))
            for x, rho in ((signed, mean), (absolute, square - usual))
        )
        shifted, larger = 2 * stdtr(freedom, -np.abs(shift)), stdtr(freedom, -excess)
        one_way = np.abs(own.sum(axis=0)) > _ONE_WAY * np.abs(own).sum(axis=0)
        sign = np.where(shifted <= larger, np.sign(shift), one_way * np.sign(own.sum(axis=0)))
        columns = {
            "size": count,
            "direction": np.array(["down", "mixed", "up"])[sign.astype(int) + 1],
            "mean_loading": own.mean(axis=0),
            "strength": np.sqrt((own**2).mean(axis=0) / (loadings[~inside] ** 2).mean(axis=0).clip(1e-300)),
            "correlation": mean,
            "p_value": np.minimum(2 * np.minimum(shifted, larger), 1),
        }
        tests.append(pd.DataFrame(columns))
    return pd.concat(tests, ignore_index=True)


def _partial_correlations(loadings: np.ndarray, correlated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By factor, the mean and mean square over pairs of (r_gh - l_g l_h) / sqrt((1 - l_g^2) (1 - l_h^2))."""
    correlations, pairs = correlated @ correlated.T, len(loadings) * (len(loadings) - 1)
    np.fill_diagonal(correlations, 0)
    weights = 1 / np.maximum(1 - loadings**2, 1e-6)

    def form(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return np.einsum("gk,gk->k", vectors, matrix @ vectors)

    def cross(vectors: np.ndarray) -> np.ndarray:
        return vectors.sum(axis=0) ** 2 - (vectors**2).sum(axis=0)

    mean = form(correlations, np.sqrt(weights)) - cross(loadings * np.sqrt(weights))
    square = form(correlations**2, weights) - 2 * form(correlations, loadings * weights)
    return mean / pairs, (square + cross(loadings**2 * weights)) / pairs
