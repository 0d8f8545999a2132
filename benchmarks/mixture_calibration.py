"""How often a mixture's 90% intervals hold the truth, for each method, over simulated data sets.

Subgroups and lambdas are selected anew in each. A set whose fit has another number of subgroups has no
intervals to score, and is counted apart.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from measures import parser
from scipy.optimize import linear_sum_assignment
from scores import covered

import probgm as pg


class Design(NamedTuple):
    weights: tuple[float, ...] = (0.45, 0.33, 0.22)
    samples: int = 450
    variables: int = 10
    shift: float = 3.0
    missing: float = 0.0
    shared: float = 0.0


DESIGNS = {
    "separated": Design(),
    "wide": Design(variables=30),
    "shared": Design(variables=30, shared=2 / 3),
    "missing": Design(missing=0.1),
    "overlapping": Design(shift=0.9),
}
METHODS = {
    "closed_form": pg.ClosedForm(),
    "nuts": pg.NUTS(draws=400, warmup=100, chains=1),
    "svi": pg.SVI(),
    "svi_batches": pg.SVI(batch_size=100),
}


def coverage(design: Design, method: str, seed: int) -> dict[str, np.ndarray] | None:
    """Whether each interval of each kind holds the truth."""
    rng = np.random.default_rng([seed, 1])
    sizes = rng.multinomial(design.samples, design.weights).tolist()
    truth = pg.simulate_mixture(sizes, design.variables, shift=design.shift, shared=design.shared, seed=seed)
    data = truth.data.mask(rng.random(truth.data.shape) < design.missing)
    fit = pg.MixtureGGM().fit(data, method=METHODS[method], seed=seed, progress=False)
    if fit.n_groups != len(sizes):
        return None
    match = linear_sum_assignment(pd.crosstab(fit.labels, truth.labels), maximize=True)[1]
    scales = np.sqrt(truth.precisions.diagonal(axis1=1, axis2=2))
    partial = (-truth.precisions / scales[:, None] / scales[:, :, None])[match]
    source, target = np.triu_indices(design.variables, 1)
    edges = partial[:, source, target].ravel()
    holds, differential = covered(fit.intervals("edges"), edges), fit.differential(0, 1)
    listed = tuple(data.columns.get_indexer(differential[end]) for end in ("source", "target"))
    differences = (partial[0] - partial[1])[listed]
    return {
        "null edges": holds[edges == 0],
        "non-null edges": holds[edges != 0],
        "differences": covered(differential, differences),
        "means": covered(fit.intervals("means"), truth.means[match]),
        "weights": covered(fit.intervals("weights"), np.array(design.weights)[match]),
    }


def percentage(sets: list[np.ndarray]) -> str:
    """Of all the intervals, with a standard error that treats only the sets as independent."""
    hits, counts = np.array([(holds.sum(), len(holds)) for holds in sets]).T
    share = hits.sum() / counts.sum()
    return f"{100 * share:.1f} ± {100 * np.linalg.norm(hits - share * counts) / counts.sum():.1f}"


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sets", type=int, default=200)
    arguments.add_argument("--first-seed", type=int, default=1000)
    arguments.add_argument("--methods", nargs="+", default=["closed_form"], choices=METHODS)
    arguments.add_argument("--designs", nargs="+", default=["separated"], choices=DESIGNS)
    given = arguments.parse_args()
    for design in given.designs:
        for method in given.methods:
            seeds = range(given.first_seed, given.first_seed + given.sets)
            scored = [coverage(DESIGNS[design], method, seed) for seed in seeds]
            runs = pd.DataFrame([each for each in scored if each])
            cells = [f"{what} {percentage(list(runs[what]))}" for what in runs]
            print(f"{design}, {method}, {len(runs)} of {given.sets} sets: {', '.join(cells)}", flush=True)
