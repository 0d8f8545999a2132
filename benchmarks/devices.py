"""Fits on a device beside NumPy's: wall time at first and once compiled, and whether the answers agree."""

from functools import partial

import numpy as np
from counts import cells
from measures import parser, show, timed
from problems import hide, many_views, subgroups

import probgm as pg

LIKELIHOODS = ("bernoulli", "poisson", "negative_binomial", "ordinal", "categorical", "student")


def gaussian(missing: float):
    views = many_views(200_000, [400, 100], 20, 30, 100).views
    return partial(pg.GFA().fit, hide(views, missing, 100) if missing else views)


def counts():
    values, depths, _ = cells(50_000, 2000, 20, 100)
    return partial(pg.GFA(likelihoods={"rna": "negative_binomial"}).fit, {"rna": values}, offsets=depths)


def every_likelihood():
    model = pg.GFA(likelihoods={f"view{m + 1}": name for m, name in enumerate(LIKELIHOODS)})
    design = {"shared": 3, "private": 0, "waves": 0, "loading_sd": 0.6}
    return partial(model.fit, model.simulate(5000, [10] * len(LIKELIHOODS), seed=100, **design).views)


def mixture():
    return partial(pg.MixtureGGM().fit, subgroups([250_000, 150_000, 100_000], 50, 100).x)


PROBLEMS = {
    "complete": partial(gaussian, 0),
    "missing": partial(gaussian, 0.1),
    "counts": counts,
    "likelihoods": every_likelihood,
    "mixture": mixture,
}


def compare(name: str, device: str) -> list[dict]:
    work, rows = partial(PROBLEMS[name](), progress=False), []
    for precision in (None, "float64", "float32"):
        options = {"device": device, "precision": precision} if precision else {}
        runs = [timed(partial(work, **options)) for _ in range(2 if precision else 1)]
        fit = runs[0][0]
        if not precision:
            reference = fit.trace[-1]
        row = {"problem": name, "on": precision or "NumPy", "first_s": runs[0][1].wall, "s": runs[-1][1].wall}
        found = fit.n_factors if isinstance(fit, pg.FactorFit) else fit.n_groups
        rows.append(row | {"found": found, "objective_gain": np.round(fit.trace[-1] - reference, 1)})
    return rows


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--device", choices=["gpu", "tpu", "cpu"], default="gpu")
    arguments.add_argument("--problems", nargs="+", choices=list(PROBLEMS), default=list(PROBLEMS))
    given = arguments.parse_args()
    for problem in given.problems:
        show(compare(problem, given.device))
