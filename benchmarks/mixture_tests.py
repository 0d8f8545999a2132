"""The error rates and power of a mixture's `edge_tests` and `compare`, over simulated data sets.

Subgroups 0 and 1 have the same network, and subgroup 2 has another. A set whose fit has another number of
subgroups is counted apart.
"""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from measures import parser
from problems import draw_mixture, power_law_block
from scipy.linalg import block_diag
from scipy.optimize import linear_sum_assignment

import probgm as pg


class Design(NamedTuple):
    samples: int = 450
    variables: int = 10
    shift: float = 3.0
    known: bool = False
    fault: str = ""
    empty: bool = False


DESIGNS = {
    "known": Design(known=True),
    "known_wide": Design(150, 100, known=True),
    "known_empty": Design(150, 100, known=True, empty=True),
    "separated": Design(),
    "overlapping": Design(shift=1.1),
    "overlapping_empty": Design(shift=0.9, empty=True),
    "found_wide": Design(300, 60, shift=2.5),
    **{
        fault: Design(600, 20, 1.5, fault=fault)
        for fault in ("missing", "heavy", "skewed", "ordinal", "hidden", "covariates")
    },
}


def simulate(design: Design, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict]:
    """The data, their labels and precision matrices, and what `fit` is told."""
    rng = np.random.default_rng([seed, 7])
    n, p = design.samples, design.variables
    same, other = (block_diag(*(power_law_block(rng, 10) for _ in range(p // 10))) for _ in range(2))
    precisions = np.array([np.eye(p)] * 3 if design.empty else [same, same, other])
    x, labels, means, _ = draw_mixture(rng, rng.multinomial(n, [1 / 3] * 3), design.shift, precisions)
    told = {"labels": labels} if design.known else {}
    match design.fault:
        case "missing":
            x[rng.random(x.shape) < 0.1] = np.nan
        case "heavy":
            x = means[labels] + (x - means[labels]) * np.sqrt(4 / rng.chisquare(4, (n, 1)))
        case "skewed":
            x = np.exp(x / x.std(axis=0) * rng.uniform(0.05, 1.0, p))
        case "ordinal":
            x = np.digitize(x / x.std(axis=0) + rng.uniform(-1, 1, p), [-1.2, -0.4, 0.4, 1.2])
        case "hidden":
            x = x + rng.standard_normal((n, 2)) @ rng.normal(0, 0.7, (2, p))
        case "covariates":
            told["covariates"] = rng.standard_normal((n, 10))
            x = x + told["covariates"] @ rng.normal(0, 0.3, (10, p))
    return x, labels, precisions, told


def measure(design: Design, seed: int) -> dict[str, float] | None:
    x, labels, precisions, told = simulate(design, seed)
    with warnings.catch_warnings(action="ignore", category=pg.FitWarning):
        fit = pg.MixtureGGM(3 if design.known else 6).fit(x, seed=seed, progress=False, **told)
    if fit.n_groups != 3:
        return None
    match = linear_sum_assignment(np.eye(3)[fit.labels].T @ np.eye(3)[labels], maximize=True)[1]
    tests, (first, second, third) = fit.edge_tests(0.05), np.argsort(match)
    source, target = (fit.variables.get_indexer(tests[end]) for end in ("source", "target"))
    real, found = precisions[match[tests["group"]], source, target] != 0, tests["significant"]
    return {
        "false discoveries": (found & ~real).sum() / max(found.sum(), 1),
        "edges found": (found & real).sum() / max(real.sum(), 1),
        "null p < 0.05": (tests["p_value"][~real] < 0.05).mean(),
        "size of compare": fit.compare(first, second)["p_value"] < 0.05,
        "its power": fit.compare(first, third)["p_value"] < 0.05,
    }


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sets", type=int, default=200)
    arguments.add_argument("--first-seed", type=int, default=1000)
    arguments.add_argument("--designs", nargs="+", default=list(DESIGNS), choices=DESIGNS)
    given = arguments.parse_args()
    for name in given.designs:
        scored = [measure(DESIGNS[name], given.first_seed + each) for each in range(given.sets)]
        runs = 100 * pd.DataFrame([each for each in scored if each]).astype(float)
        cells = [f"{what} {runs[what].mean():.1f} ± {runs[what].sem():.1f}" for what in runs]
        print(f"{name}, {len(runs)} of {given.sets} sets: {', '.join(cells)}", flush=True)
