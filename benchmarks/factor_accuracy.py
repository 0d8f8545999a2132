"""Predicting and imputing views, beside ridge regression, mofapy2 and scikit-learn's imputers.

Errors are mean squared errors in units of each column's variance, so predicting the mean scores about 1.
"""

from collections import Counter

import numpy as np
from factor_peers import imputers, mofa, ridge
from factor_sets import PROBLEMS, REAL, factor_problem
from measures import parser, show
from problems import Views, available, hide
from scores import hidden_error

import probgm as pg


def prediction(views: Views, seed: int) -> None:
    """Each view from the others, in five folds."""
    errors = {view: Counter() for view in views}
    order = np.random.RandomState(seed).permutation(len(next(iter(views.values()))))
    for test in np.array_split(order, 5):
        train = np.setdiff1d(order, test)
        fit = pg.GFA().fit({view: y[train] for view, y in views.items()}, progress=False)
        predicted = fit.predict({view: y[test] for view, y in views.items()})
        for view, y in views.items():
            x = np.hstack([other for name, other in views.items() if name != view])
            guesses = {"probgm": predicted.mean[view].to_numpy(), "ridge": ridge(x[train], y[train], x[test])}
            for method, guess in guesses.items():
                if guess is not None:
                    errors[view][method] += ((guess - y[test]) ** 2 / y.var(axis=0, ddof=1)).sum() / y.size
            inside = np.abs(predicted.mean[view] - y[test]) < 1.645 * predicted.sd[view]
            errors[view]["in_90%_interval"] += inside.to_numpy().sum() / y.size
    show([{"predicted": view, **row} for view, row in errors.items()])


def imputation(views: Views, seed: int, share: float) -> None:
    incomplete = hide(views, share, seed)
    filled = {"probgm": pg.GFA().fit(incomplete, progress=False).impute().mean}
    most = min(np.hstack(list(views.values())).shape)  # mofapy2 starts from as many principal components
    filled |= {f"mofapy2, {k} factors": mofa(incomplete, k, seed) for k in (15, min(50, most))}
    filled |= imputers(incomplete, seed) or {}
    errors = {name: hidden_error(views, incomplete, each) for name, each in filled.items() if each}
    show([{"hidden": share, "imputer": name, "error": error} for name, error in errors.items()])


if __name__ == "__main__":
    arguments = parser(__doc__, real_data=True)
    arguments.add_argument("--problems", nargs="+", choices=PROBLEMS, default=["thesis", "breast_tcga"])
    arguments.add_argument("--seed", type=int, default=100)
    arguments.add_argument("--no-imputation", action="store_true", help="only predict whole views")
    given = arguments.parse_args()
    for name in available(given.problems, REAL, given.data):
        print(name)
        views = factor_problem(name, given.seed, given.data).views
        prediction(views, given.seed)
        if not given.no_imputation:
            imputation(views, given.seed, 0.1)
