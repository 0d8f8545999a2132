"""Time against size, and peak memory."""

import tracemalloc
from functools import partial

from factor_problems import Views, fit_whole, show, timed

import probgm as pg


def simulate(n: int, d: int, missing: float = 0.0) -> Views:
    """Twenty factors in two views, which have four fifths and a fifth of the features."""
    design = {"shared": 10, "private": 5, "loading_sd": 0.4, "noise_variance": 1.0, "missing": missing}
    views = pg.simulate_factors(n, (d - d // 5, d // 5), seed=100, **design).views
    return {name: view.to_numpy() for name, view in views.items()}


def sizes() -> None:
    rows = []
    for n, d in [(1000, 2000), (10_000, 2000), (1000, 20_000)]:
        for missing in (0.0, 0.1):
            fit, seconds = timed(partial(fit_whole, pg.GFA(), simulate(n, d, missing)))
            rows.append({"n": n, "d": d, "missing": missing, "factors": fit.n_factors, "seconds": seconds})
    show(rows)


def memory() -> None:
    """What NumPy allocates beyond the data, which the caller holds."""
    for missing in (0.0, 0.1):
        views = simulate(1000, 50_000, missing)
        tracemalloc.start()
        fit_whole(pg.GFA(), views)
        extra = tracemalloc.get_traced_memory()[1] / sum(view.nbytes for view in views.values())
        tracemalloc.stop()
        print(f"1,000 x 50,000 with {missing:.0%} missing: peak {1 + extra:.2f} x the data, itself included")


if __name__ == "__main__":
    memory()
    sizes()
