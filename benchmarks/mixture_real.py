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
DIGITS = {"digits_0123": (0, 1, 2, 3), "digits_479": (4, 7, 9)}  # with scikit-learn
OTHERS = {  # no default was chosen on these, or on the digits
    "nutrimouse": ("nutrimouse/gene", "genotype", None),
    "leukemia_100": ("leukemia_genesets/expression", "class", 100),
    "pbmc_components": ("pbmc_facs/counts", "subpop", None),
    "sachs": ("sachs/proteins", "condition", None),
}
MOST_GROUPS = {"flow_hipc": 15, "sachs": 12, "pbmc_components": 10}


def labelled(name: str, data: Path | None) -> tuple[np.ndarray, np.ndarray]:
    if name in (*BUNDLED, *DIGITS):
        from sklearn import datasets

        x, labels = getattr(datasets, "load_digits" if name in DIGITS else f"load_{name}")(return_X_y=True)
        kept = np.isin(labels, DIGITS.get(name, labels))
        return x[kept], labels[kept]
    file, column, most = (REAL | OTHERS)[name]
    table, labels = read(data, file).dropna(), read(data, f"{file.partition('/')[0]}/labels")[column]
    if most:
        table = table[table.var().nlargest(most).index]
    x = table.to_numpy()
    return components(x) if name == "pbmc_components" else x, labels[table.index].to_numpy()


def components(counts: np.ndarray) -> np.ndarray:
    """The ten leading principal components of log counts at the median depth."""
    depths = counts.sum(axis=1, keepdims=True)
    logs = np.log1p(counts * np.median(depths) / depths)
    logs -= logs.mean(axis=0)
    return logs @ np.linalg.eigh(logs.T @ logs)[1][:, -10:]


def main() -> None:
    arguments = parser(__doc__, real_data=True)
    arguments.add_argument(
        "--problems", nargs="+", choices=(*BUNDLED, *REAL, *DIGITS, *OTHERS), default=PANEL
    )
    arguments.add_argument("--seeds", type=int, default=4)
    given = arguments.parse_args()
    means = []
    for name in available(given.problems, REAL | OTHERS, given.data):
        if name in (*BUNDLED, *DIGITS) and not installed("sklearn"):
            continue
        x, labels = labelled(name, given.data)
        model = pg.MixtureGGM(MOST_GROUPS.get(name, 6))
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
