"""How well each criterion recovers the labels of real data, beside scikit-learn's mixture chosen by BIC."""

from functools import partial
from pathlib import Path

import numpy as np
from measures import installed, parser, show, timed
from mixture_peers import mixture_by_bic
from problems import available, read
from scores import ari, fit_mixture

import probgm as pg

CRITERIA = ("ebic", "bic", "holdout")
BUNDLED = ("iris", "wine", "breast_cancer", "digits")  # with scikit-learn
REAL = ("sachs", "tcga_mrna", "tcga_mirna", "tcga_protein")


def labelled(name: str, data: Path | None) -> tuple[np.ndarray, np.ndarray]:
    if name in BUNDLED:
        from sklearn import datasets

        return getattr(datasets, f"load_{name}")(return_X_y=True)
    if name == "sachs":
        table, labels = np.log(read(data, "sachs/proteins")), read(data, "sachs/labels")["condition"]
    else:
        table = read(data, f"breast_tcga/{name.removeprefix('tcga_')}").dropna()
        labels = read(data, "breast_tcga/labels")["subtype"]
    return table.to_numpy(), labels[table.index].to_numpy()


def by_bic(x: np.ndarray, most: int) -> np.ndarray:
    x = x[:, x.std(axis=0) > 0]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    return mixture_by_bic(x, most).predict(x)


def main() -> None:
    arguments = parser(__doc__, real_data=True)
    arguments.add_argument("--criteria", nargs="+", choices=CRITERIA, default=CRITERIA)
    arguments.add_argument("--problems", nargs="+", choices=BUNDLED + REAL, default=BUNDLED + REAL)
    arguments.add_argument("--seed", type=int, default=0)
    given = arguments.parse_args()
    for name in available(given.problems, REAL, given.data):
        if name in BUNDLED and not installed("sklearn"):
            continue
        x, labels = labelled(name, given.data)
        classes = len(set(labels))
        most = max(6, classes + 3)
        row = {"data": name, "shape": x.shape, "classes": classes}
        found = {"scikit-learn": by_bic(x, most)} if installed("sklearn") else {}
        for criterion in given.criteria:
            model = pg.MixtureGGM(most, criterion=criterion)
            answer, seconds = timed(partial(fit_mixture, model, x, seed=given.seed))
            found[criterion], row[f"{criterion} CPU s"] = answer.labels, seconds.cpu
        for method, groups in found.items():
            row[f"{method} groups, ARI"] = f"{len(set(groups))}, {ari(labels, groups):.2f}"
        show([row])


if __name__ == "__main__":
    main()
