"""Predicting and imputing the views of breast_tcga, beside ridge regression, mofapy2 and scikit-learn.

Errors are mean squared errors in units of each column's variance, so predicting the mean scores about 1.
"""

import warnings

import numpy as np
from factor_peers import mofa
from factor_problems import Views, hidden_error, hide, load, parser, show
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import KFold

import probgm as pg


def prediction(views: Views, seed: int) -> None:
    """Each view from the other two, in five folds."""
    errors = {view: {"probgm": 0.0, "ridge": 0.0, "in_90%_interval": 0.0} for view in views}
    for train, test in KFold(5, shuffle=True, random_state=seed).split(views["mrna"]):
        fit = pg.GFA().fit({view: y[train] for view, y in views.items()}, progress=False)
        predicted = fit.predict({view: y[test] for view, y in views.items()})
        for view, y in views.items():
            x = np.hstack([other for name, other in views.items() if name != view])
            ridge = RidgeCV(np.logspace(0, 5, 31)).fit(x[train], y[train]).predict(x[test])
            for method, guess in (("probgm", predicted.mean[view].to_numpy()), ("ridge", ridge)):
                errors[view][method] += ((guess - y[test]) ** 2).sum() / y.size
            inside = np.abs(predicted.mean[view] - y[test]) < 1.645 * predicted.sd[view]
            errors[view]["in_90%_interval"] += inside.to_numpy().sum() / y.size
    show([{"predicted": view, **row} for view, row in errors.items()])


def imputation(views: Views, seed: int, share: float) -> None:
    holed = hide(views, share, seed)
    joined, edges = np.hstack(list(holed.values())), np.cumsum([y.shape[1] for y in views.values()])[:-1]
    filled = {"probgm": pg.GFA().fit(holed, progress=False).impute().mean}
    filled |= {f"mofapy2, {k} factors": mofa(holed, k, seed) for k in (15, 50)}
    imputers = {
        "mean": SimpleImputer(),
        "nearest neighbours": KNNImputer(n_neighbors=10),
        "iterative ridge": IterativeImputer(Ridge(200), max_iter=3, random_state=seed),
    }
    with warnings.catch_warnings(action="ignore"):
        for name, imputer in imputers.items():
            filled[name] = dict(
                zip(views, np.split(imputer.fit_transform(joined), edges, axis=1), strict=True)
            )
    show(
        [
            {"hidden": share, "imputer": name, "error": hidden_error(views, holed, x)}
            for name, x in filled.items()
            if x
        ]
    )


if __name__ == "__main__":
    given = parser(__doc__).parse_args()
    tumours = load(given.shared, "breast_tcga", given.seed).views
    prediction(tumours, given.seed)
    imputation(tumours, given.seed, 0.1)
