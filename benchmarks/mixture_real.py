"""How well the default mixture recovers the labels of real data, and whether seeds agree."""

from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
from measures import installed, parser, show, timed
from problems import available, read
from scores import ari, fit_mixture

import probgm as pg

BUNDLED = ("iris", "wine", "breast_cancer")  # with scikit-learn
REAL = {  # the table, the column of labels, and how many of the most variable columns are kept
    "ais": ("ais/x", "sex", None),
    "crabs": ("crabs/x", "class", None),
    "thyroid": ("thyroid/x", "diagnosis", None),
    "flow_hipc": ("flow_hipc/x", "gate", None),
    "srbct_100": ("srbct/x", "class", 100),
    "mrna_50": ("breast_tcga/mrna", "subtype", 50),
    "mrna_100": ("breast_tcga/mrna", "subtype", 100),
    "mrna_200": ("breast_tcga/mrna", "subtype", None),
    "mirna_100": ("breast_tcga/mirna", "subtype", 100),
    "protein": ("breast_tcga/protein", "subtype", None),
    "srbct": ("srbct/x", "class", None),
}
PANEL = (*BUNDLED, *list(REAL)[:7])


def labelled(name: str, data: Path | None) -> tuple[np.ndarray, np.ndarray]:
    if name in BUNDLED:
        from sklearn import datasets

        return getattr(datasets, f"load_{name}")(return_X_y=True)
    file, column, most = REAL[name]
    table, labels = read(data, file).dropna(), read(data, f"{file.partition('/')[0]}/labels")[column]
    if most:
        table = table[table.var().nlargest(most).index]
    return table.to_numpy(), labels[table.index].to_numpy()


def main() -> None:
    arguments = parser(__doc__, real_data=True)
    arguments.add_argument("--problems", nargs="+", choices=(*BUNDLED, *REAL), default=PANEL)
    arguments.add_argument("--seeds", type=int, default=4)
    given = arguments.parse_args()
    means = []
    for name in available(given.problems, REAL, given.data):
        if name in BUNDLED and not installed("sklearn"):
            continue
        x, labels = labelled(name, given.data)
        model = pg.MixtureGGM(15 if name == "flow_hipc" else 6)
        runs = [timed(partial(fit_mixture, model, x, seed=seed)) for seed in range(given.seeds)]
        found = [answer.labels for answer, _ in runs]
        scores = [ari(labels, each) for each in found]
        means.append(np.mean(scores))
        row = {
            "data": name,
            "shape": x.shape,
            "classes": len(set(labels)),
            "groups": [len(set(each)) for each in found],
            "ARI": " ".join(f"{score:.2f}" for score in scores),
            "mean ARI": means[-1],
            "least agreement": min((ari(*pair) for pair in combinations(found, 2)), default=np.nan),
            "CPU s": np.mean([seconds.cpu for _, seconds in runs]),
        }
        show([row])
    if means:
        print(f"Mean ARI: {np.mean(means):.3f}")


if __name__ == "__main__":
    main()
