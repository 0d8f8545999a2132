"""Whether default fits find the true canonical correlation, number of factors and pattern of views."""

from collections import Counter

import numpy as np
from measures import parser, show
from problems import Views

import probgm as pg

# Rows, the views' widths, factors and the noise's standard deviation.
SIZES = {
    "50 x 30, noise alone": (50, [20, 10], 0, 1),
    "50 x 30": (50, [20, 10], 5, 1),
    "50 x 1000": (50, [700, 300], 8, 1),
    "50 x 100, one view": (50, [100], 15, 1),
    "50 rows, 200 views of 5": (50, [5] * 200, 5, 1),
    "200 rows, 200 views of 5": (200, [5] * 200, 5, 1),
    "300,000 x 400": (300_000, [200, 200], 6, 2),
    "1,000,000 x 20": (1_000_000, [10, 10], 4, 1),
}


def canonical(seeds: range) -> None:
    """Two views of 300 samples with a factor each. `se` is that of a correlation of the true factors."""
    rows = []
    for width in (50, 5000):
        for rho in (0, 0.3, 0.5, 0.8):
            found, errors = [], []
            for rng in map(np.random.default_rng, seeds):
                z = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], 300)
                views = [
                    np.outer(each, rng.normal(size=width)) + rng.normal(size=(300, width)) for each in z.T
                ]
                pairs = pg.GFA().fit(dict(zip("ab", views, strict=True)), progress=False).canonical("a", "b")
                found.append(max(pairs.correlations, default=0.0))
                errors.append(found[-1] - rho)
            row = {"features": width, "true": rho, "mean": np.mean(found)}
            rows.append(row | {"rmse": np.sqrt(np.mean(np.square(errors))), "se": (1 - rho**2) / 300**0.5})
    show(rows)


def planted(seed: int, n: int, widths: list[int], k: int, noise: float) -> Views:
    rng, views = np.random.default_rng(seed), {}
    z = rng.normal(size=(n, k))
    for m, width in enumerate(widths):
        views[f"view{m}"] = rng.normal(0, noise, (n, width))
        views[f"view{m}"] += z @ rng.normal(size=(k, width))
    return views


def counts(seeds: range) -> None:
    for name, size in SIZES.items():
        found = Counter(pg.GFA().fit(planted(seed, *size), progress=False).n_factors for seed in seeds)
        print(f"{name}: {size[2]} true; found {dict(found)}", flush=True)


def pattern(seeds: range) -> None:
    """Remes's simulation: three shared factors, and two in each view alone."""
    for name, model in {"default": pg.GFA(), "published": pg.GFA.published(15)}.items():
        right = 0
        for truth in (pg.simulate_factors(seed=seed) for seed in seeds):
            tables = model.fit(truth.views).active, truth.active
            found, true = (sorted(map(tuple, table.to_numpy().T)) for table in tables)
            right += found == true
        print(f"{name}: {right} of {len(seeds)}")


if __name__ == "__main__":
    arguments = parser(__doc__)
    measures = {"canonical": canonical, "counts": counts, "pattern": pattern}
    arguments.add_argument("measure", choices=list(measures))
    arguments.add_argument("--seed", type=int, default=1000, help="the first")
    arguments.add_argument("--seeds", type=int, default=20, help="how many")
    given = arguments.parse_args()
    measures[given.measure](range(given.seed, given.seed + given.seeds))
