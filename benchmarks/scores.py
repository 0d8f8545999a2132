"""Fits in the form that the peers return them, and their scores against the truth."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from problems import MixtureProblem, Views
from scipy.stats import multivariate_normal

import probgm as pg


class Answer(NamedTuple):
    labels: np.ndarray
    precisions: np.ndarray


def fit_factors(model: pg.GFA, views: Views) -> pg.FactorFit:
    """A fit with the results that it computes on demand."""
    fit = model.fit(views, progress=False)
    _ = fit.factors, fit.loadings
    return fit


def fit_mixture(model: pg.MixtureGGM, x: Any, **options: Any) -> Answer:
    fit = model.fit(x, progress=False, **options)
    return Answer(fit.labels.to_numpy(), fit.precisions.to_numpy())


def covered(intervals: pd.DataFrame, truth: np.ndarray) -> np.ndarray:
    """Whether each interval holds the truth."""
    return ((intervals["lower"] <= np.ravel(truth)) & (np.ravel(truth) <= intervals["upper"])).to_numpy()


def hidden_error(whole: Views, incomplete: Views, filled: Views) -> float:
    """The mean over views of the hidden cells' squared error, in units of each column's variance."""
    errors = [
        ((np.asarray(filled[v]) - y) ** 2 / y.var(axis=0))[np.isnan(incomplete[v])].mean()
        for v, y in whole.items()
    ]
    return float(np.mean(errors))


def edge_f1(found: np.ndarray, true: np.ndarray) -> float:
    """Of the edges of a precision matrix, or of all those in a stack."""
    found, true = np.triu(found != 0, 1), np.triu(true != 0, 1)
    return float(2 * (found & true).sum() / (found.sum() + true.sum()))


def ari(first: np.ndarray, second: np.ndarray) -> float:
    """The adjusted Rand index, written out so that scikit-learn is needed only as a peer."""
    table = pd.crosstab(first, second).to_numpy(float)
    both, rows, columns, every = (
        np.sum(n * (n - 1) / 2) for n in (table, table.sum(axis=1), table.sum(axis=0), table.sum())
    )
    chance = rows * columns / every
    return 1.0 if both == rows == columns else float((both - chance) / ((rows + columns) / 2 - chance))


def mixture_scores(problem: MixtureProblem, answer: Answer) -> dict[str, float]:
    """Each true subgroup's network is compared with that of the subgroup that holds most of its samples."""
    each = [
        edge_f1(answer.precisions[np.bincount(answer.labels[problem.labels == group]).argmax()], true)
        for group, true in enumerate(problem.precisions)
    ]
    groups = len(answer.precisions)
    return {"groups": groups, "ARI": ari(problem.labels, answer.labels), "edge F1": float(np.mean(each))}


def true_ari(problem: MixtureProblem) -> float:
    """What classifying with the true parameters reaches."""
    log_joint = [
        np.log(count) + multivariate_normal(mean, np.linalg.inv(precision)).logpdf(problem.x)
        for count, mean, precision in zip(
            np.bincount(problem.labels), problem.means, problem.precisions, strict=True
        )
    ]
    return ari(problem.labels, np.argmax(log_joint, axis=0))
