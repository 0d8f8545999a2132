"""Time against size, and peak memory."""

from functools import partial

from measures import fastest, parser, show
from memory import allocated
from problems import twenty_factors
from scores import fit_factors

import probgm as pg


def sizes() -> None:
    rows = []
    for n, d in [(1000, 2000), (10_000, 2000), (1000, 20_000)]:
        for missing in (0.0, 0.1):
            fit, seconds = fastest(partial(fit_factors, pg.GFA(), twenty_factors(n, d, missing)))
            rows.append({"n": n, "d": d, "missing": missing, "factors": fit.n_factors, "seconds": seconds})
    show(rows)


def memory() -> None:
    """What NumPy allocates beyond the data, which the caller holds."""
    for missing in (0.0, 0.1):
        views = twenty_factors(1000, 50_000, missing)
        extra = allocated(partial(fit_factors, pg.GFA(), views)) / sum(view.nbytes for view in views.values())
        print(f"1,000 x 50,000 with {missing:.0%} missing: peak {1 + extra:.2f} x the data, itself included")


if __name__ == "__main__":
    parser(__doc__).parse_args()
    memory()
    sizes()
