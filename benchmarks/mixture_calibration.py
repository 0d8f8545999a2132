"""How often a mixture's 90% intervals hold the truth, for each method, over simulated data sets.

Subgroups and lambdas are selected anew in each. A set whose fit has another number of subgroups has no
intervals to score, and is counted apart.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import probgm as pg


class Design(NamedTuple):
    weights: tuple[float, ...] = (0.45, 0.33, 0.22)
    samples: int = 450
    variables: int = 10
    shift: float = 3.0
    missing: float = 0.0


DESIGNS = {
    "separated": Design(),
    "wide": Design(variables=30),
    "missing": Design(missing=0.1),
    "overlapping": Design(shift=0.9),
}
METHODS = {
    "closed_form": pg.ClosedForm(),
    "nuts": pg.NUTS(draws=400, warmup=100, chains=1),
    "svi": pg.SVI(),
    "svi_batches": pg.SVI(batch_size=100),
}


def covered(table: pd.DataFrame, truth: np.ndarray) -> np.ndarray:
    return ((table["lower"] <= np.ravel(truth)) & (np.ravel(truth) <= table["upper"])).to_numpy()


def coverage(design: Design, method: str, seed: int) -> dict[str, float] | None:
    rng = np.random.default_rng([seed, 1])
    sizes = rng.multinomial(design.samples, design.weights).tolist()
    truth = pg.simulate_mixture(sizes, design.variables, shift=design.shift, shared=0, seed=seed)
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
    return {
        "null edges": holds[edges == 0].mean(),
        "non-null edges": holds[edges != 0].mean(),
        "differences": covered(differential, (partial[0] - partial[1])[listed]).mean(),
        "means": covered(fit.intervals("means"), truth.means[match]).mean(),
        "weights": covered(fit.intervals("weights"), np.array(design.weights)[match]).mean(),
    }


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--sets", type=int, default=200)
    arguments.add_argument("--first-seed", type=int, default=1000)
    arguments.add_argument("--methods", nargs="+", default=["closed_form"], choices=METHODS)
    arguments.add_argument("--designs", nargs="+", default=["separated"], choices=DESIGNS)
    given = arguments.parse_args()
    warnings.simplefilter("ignore", pg.FitWarning)
    for design in given.designs:
        for method in given.methods:
            scored = []
            for seed in range(given.first_seed, given.first_seed + given.sets):
                scored.append(coverage(DESIGNS[design], method, seed))
                if method != "closed_form":
                    import jax

                    jax.clear_caches()  # each set compiles anew, and the old programs would fill the memory
            runs = 100 * pd.DataFrame([each for each in scored if each])
            cells = [f"{what} {runs[what].mean():.1f} ± {runs[what].sem():.1f}" for what in runs]
            print(f"{design}, {method}, {len(runs)} of {given.sets} sets: {', '.join(cells)}", flush=True)
