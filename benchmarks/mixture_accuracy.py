"""Accuracy of the default mixture on problems with known truth, over ten seeds."""

from pathlib import Path
from typing import Any

import pandas as pd
from mixture_problems import PROBLEMS, fit_quietly, load, parser, scores, show, timed, true_ari

import probgm as pg


def measure(shared: Path, name: str, seed: int) -> dict[str, Any]:
    problem = load(shared, name, seed)
    fit_seed = seed if name == "heteroggm_example" else 0
    answer, seconds = timed(lambda: fit_quietly(pg.MixtureGGM(), problem.x, seed=fit_seed))
    found = scores(problem, answer)
    right = found["groups"] == len(problem.means)
    return {"seed": seed, "right": right, "true ARI": true_ari(problem), **found, "CPU s": seconds.cpu}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--problems", nargs="+", choices=PROBLEMS, default=PROBLEMS)
    arguments.add_argument("--first-seed", type=int, default=100)
    arguments.add_argument("--seeds", type=int, default=10)
    arguments.add_argument("--each", action="store_true", help="print every seed")
    given = arguments.parse_args()
    summary = []
    for name in given.problems:
        seeds = range(given.first_seed, given.first_seed + given.seeds)
        table = pd.DataFrame([measure(given.shared, name, seed) for seed in seeds])
        if given.each:
            show(table.assign(problem=name))
        means = table[["true ARI", "ARI", "edge F1", "CPU s"]].mean()
        summary.append({"problem": name, "right": f"{table['right'].sum()} of {len(table)}", **means})
    show(summary)


if __name__ == "__main__":
    main()
