"""Networks that share nothing, against a graphical lasso given the true labels and its best penalty."""

import warnings
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from measures import installed, parser, show
from problems import MixtureProblem
from scores import edge_f1, fit_mixture, mixture_scores, true_ari

import probgm as pg

SHAPES = (((300, 300), 20), ((100, 150, 200), 30), ((150,) * 4, 40), ((200,) * 5, 20), ((60, 60), 80))


def oracle_f1(problem: MixtureProblem) -> float:
    """The penalty is chosen for each subgroup by the true edges."""
    from sklearn.covariance import graphical_lasso

    def best(rows: np.ndarray, true: np.ndarray) -> float:
        correlation, alphas = np.corrcoef(rows.T), np.geomspace(1, 5, 15) / np.sqrt(len(rows))
        with warnings.catch_warnings(action="ignore"):
            return max(edge_f1(graphical_lasso(correlation, alpha)[1], true) for alpha in alphas)

    return float(np.mean([best(problem.x[problem.labels == k], t) for k, t in enumerate(problem.precisions)]))


def measure(network: Any, sizes: tuple[int, ...], p: int, seed: int) -> dict[str, float]:
    drawn = pg.simulate_mixture(sizes, p, network=network, shared=0, seed=seed)
    problem = MixtureProblem(drawn.data.to_numpy(), drawn.labels.to_numpy(), drawn.means, drawn.precisions)
    found = mixture_scores(problem, fit_mixture(pg.MixtureGGM(), problem.x))
    right = found.pop("groups") == len(sizes)
    oracle = {"oracle F1": oracle_f1(problem)} if installed("sklearn") else {}
    return {"right": right, "true ARI": true_ari(problem), **found, **oracle}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--first-seed", type=int, default=100)
    arguments.add_argument("--seeds", type=int, default=10)
    given = arguments.parse_args()
    seeds, rows = range(given.first_seed, given.first_seed + given.seeds), []
    for network, (sizes, p) in product(("banded", "random"), SHAPES):
        table = pd.DataFrame([measure(network, sizes, p, seed) for seed in seeds])
        right = f"{table.pop('right').sum()} of {len(table)}"
        rows.append({"network": network, "sizes": sizes, "variables": p, "right": right, **table.mean()})
    show(rows)


if __name__ == "__main__":
    main()
