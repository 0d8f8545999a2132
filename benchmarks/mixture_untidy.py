"""The default mixture on data that is not Gaussian: single populations, three subgroups, and pure noise."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from measures import parser, show, timed
from problems import MixtureProblem, subgroups
from scores import fit_mixture, mixture_scores

import probgm as pg

TABLES = ("one", "three", "noise")
NOISE = ((50, 200), (100, 200), (30, 30), (200, 50), (500, 10), (5000, 10))


def heavy(sizes: list[int], seed: int) -> MixtureProblem:
    """Student subgroups with four degrees of freedom."""
    problem, rng = subgroups(sizes, 20, seed, shift=2.0), np.random.default_rng([seed, 1])
    centres = problem.means[problem.labels]
    return problem._replace(
        x=centres + (problem.x - centres) * np.sqrt(4 / rng.chisquare(4, (len(centres), 1)))
    )


def skewed(sizes: list[int], seed: int) -> MixtureProblem:
    """Each variable is exponentiated at a rate of its own."""
    problem, rng = subgroups(sizes, 20, seed), np.random.default_rng([seed, 2])
    return problem._replace(x=np.exp(problem.x / problem.x.std(axis=0) * rng.uniform(0.05, 1.0, 20)))


def likert(sizes: list[int], seed: int) -> MixtureProblem:
    """Answers from 1 to 5, with floors and ceilings."""
    problem, rng = subgroups(sizes, 20, seed), np.random.default_rng([seed, 3])
    scores = (problem.x - problem.x.mean(axis=0)) / problem.x.std(axis=0) + rng.uniform(-1, 1, 20)
    return problem._replace(x=1.0 + np.digitize(scores, [-1.2, -0.4, 0.4, 1.2]))


def confounded(sizes: list[int], seed: int) -> MixtureProblem:
    """Three hidden factors, unrelated to the subgroups, add as much variance again to every variable."""
    problem, rng = subgroups(sizes, 50, seed), np.random.default_rng([seed, 4])
    return problem._replace(x=problem.x + rng.standard_normal((sum(sizes), 3)) @ rng.normal(0, 0.7, (3, 50)))


UNTIDY = {make.__name__: make for make in (heavy, skewed, likert, confounded)}
SHAPES: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "three_factors": lambda r, n: (
        r.normal(size=(n, 3)) @ r.normal(size=(3, 20)) + 0.5 * r.normal(size=(n, 20))
    ),
    "student": lambda r, n: r.normal(size=(n, 10)) / np.sqrt(r.chisquare(8, (n, 1)) / 8),
    "gamma": lambda r, n: r.gamma(4, size=(n, 10)),
    "log_normal": lambda r, n: r.lognormal(0, 0.3, (n, 10)),
    "coin_flip": lambda r, n: np.column_stack([r.integers(2, size=n), r.normal(size=(n, 9))]),
    "zeros": lambda r, n: r.normal(size=(n, 10)) * (r.random((n, 10)) > 0.2),
    "gamma_zeros": lambda r, n: r.gamma(4, size=(n, 10)) * (r.random((n, 10)) > 0.2),
}


def measure(make: Callable[[int], Any], groups: int, seeds: range) -> dict[str, Any]:
    rows = []
    for seed in seeds:
        problem = make(seed)
        known = isinstance(problem, MixtureProblem)
        answer, seconds = timed(partial(fit_mixture, pg.MixtureGGM(), problem.x if known else problem))
        found = mixture_scores(problem, answer) if known else {}
        edges = np.count_nonzero(np.triu(answer.precisions, 1))
        rows.append(
            {**found, "groups": len(answer.precisions) == groups, "edges": edges, "CPU s": seconds.cpu}
        )
    table = pd.DataFrame(rows)
    return {"right": f"{table.pop('groups').sum()} of {len(table)}", **table.mean()}


def single(name: str, n: int, seed: int) -> Any:
    return UNTIDY[name]([n], seed) if name in UNTIDY else SHAPES[name](np.random.default_rng(seed), n)


def noise(shape: tuple[int, int], seed: int) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=shape)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    arguments.add_argument("--rows", nargs="+", type=int, default=(200, 600, 2000, 20_000))
    arguments.add_argument("--first-seed", type=int, default=100)
    arguments.add_argument("--seeds", type=int, default=10)
    given = arguments.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    if "three" in given.only:
        show(
            [
                {"three of": name, **measure(partial(make, [200] * 3), 3, seeds)}
                for name, make in UNTIDY.items()
            ]
        )
    if "noise" in given.only:
        show([{"noise": shape, **measure(partial(noise, shape), 1, seeds)} for shape in NOISE])
    for n in given.rows if "one" in given.only else ():
        show(
            [
                {"one of": name, "rows": n, **measure(partial(single, name, n), 1, seeds)}
                for name in SHAPES | UNTIDY
            ]
        )


if __name__ == "__main__":
    main()
