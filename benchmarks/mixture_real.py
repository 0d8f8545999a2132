"""How well each criterion recovers the labels of real data, beside scikit-learn's mixture chosen by BIC."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from mixture_problems import fit_quietly, parser, show, timed
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import probgm as pg

CRITERIA = ("ebic", "bic", "holdout")


def labelled_sets(shared: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    def read(name: str) -> pd.DataFrame:
        return pd.read_csv(shared / "data" / f"{name}.csv", index_col=0)

    for name in ("iris", "wine", "breast_cancer", "digits"):
        yield name, *getattr(datasets, f"load_{name}")(return_X_y=True)
    yield "sachs", np.log(read("sachs/proteins").to_numpy()), read("sachs/labels")["condition"].to_numpy()
    subtypes = read("breast_tcga/labels")["subtype"]
    for view in ("mrna", "mirna", "protein"):
        table = read(f"breast_tcga/{view}").dropna()
        yield f"tcga_{view}", table.to_numpy(), subtypes[table.index].to_numpy()


def by_bic(x: np.ndarray, most: int) -> np.ndarray:
    x = x[:, x.std(axis=0) > 0]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    fits = [GaussianMixture(k, random_state=0).fit(x) for k in range(1, most + 1)]
    return min(fits, key=lambda fit: fit.bic(x)).predict(x)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--criteria", nargs="+", choices=CRITERIA, default=CRITERIA)
    arguments.add_argument("--data", nargs="+", help="only the data sets with these names")
    arguments.add_argument("--seed", type=int, default=0)
    given = arguments.parse_args()
    for name, x, labels in labelled_sets(given.shared):
        if given.data and name not in given.data:
            continue
        classes = len(set(labels))
        most = max(6, classes + 3)
        row = {"data": name, "shape": x.shape, "classes": classes}
        found = {"scikit-learn": by_bic(x, most)}
        for criterion in given.criteria:
            model = pg.MixtureGGM(most, criterion=criterion)
            answer, seconds = timed(partial(fit_quietly, model, x, seed=given.seed))
            found[criterion], row[f"{criterion} CPU s"] = answer.labels, seconds.cpu
        for method, groups in found.items():
            row[f"{method} groups, ARI"] = f"{len(set(groups))}, {adjusted_rand_score(labels, groups):.2f}"
        show([row])


if __name__ == "__main__":
    main()
