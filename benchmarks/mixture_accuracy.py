"""Accuracy of the default mixture on problems with known truth, over ten seeds."""

from pathlib import Path
from typing import Any

import pandas as pd
from measures import parser, show, timed
from problems import MIXTURE, REAL_MIXTURE, available, mixture_problem
from scores import fit_mixture, mixture_scores, true_ari

import probgm as pg

PROBLEMS = (*REAL_MIXTURE, *MIXTURE)


def measure(data: Path | None, name: str, seed: int) -> dict[str, Any]:
    problem = mixture_problem(name, seed, data)
    fit_seed = seed if name in REAL_MIXTURE else 0
    answer, seconds = timed(lambda: fit_mixture(pg.MixtureGGM(), problem.x, seed=fit_seed))
    found = mixture_scores(problem, answer)
    right = found["groups"] == len(problem.means)
    return {"seed": seed, "right": right, "true ARI": true_ari(problem), **found, "CPU s": seconds.cpu}


def main() -> None:
    arguments = parser(__doc__, real_data=True)
    arguments.add_argument("--problems", nargs="+", choices=PROBLEMS, default=PROBLEMS)
    arguments.add_argument("--first-seed", type=int, default=100)
    arguments.add_argument("--seeds", type=int, default=10)
    arguments.add_argument("--each", action="store_true", help="print every seed")
    given = arguments.parse_args()
    summary = []
    for name in available(given.problems, REAL_MIXTURE, given.data):
        seeds = range(given.first_seed, given.first_seed + given.seeds)
        table = pd.DataFrame([measure(given.data, name, seed) for seed in seeds])
        if given.each:
            show(table.assign(problem=name))
        means = table[["true ARI", "ARI", "edge F1", "CPU s"]].mean()
        summary.append({"problem": name, "right": f"{table['right'].sum()} of {len(table)}", **means})
    show(summary)


if __name__ == "__main__":
    main()
