"""More problems for group factor analysis: real tables cut into views, and a likeness of a tumour study."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import problems
from problems import FactorProblem, Views, read


def _standardised(views: Views) -> Views:
    varying = {name: view[:, view.std(axis=0) > 0] for name, view in views.items()}
    return {name: (view - view.mean(axis=0)) / view.std(axis=0) for name, view in varying.items()}


def _alternate(table: np.ndarray, width: int) -> Views:
    """The most variable columns, dealt into two views."""
    top = table[:, np.argsort(table.var(axis=0))[-width:]]
    return _standardised({"odd": top[:, ::2], "even": top[:, 1::2]})


def digits(seed: int) -> FactorProblem:
    """The top and bottom halves of 150 of scikit-learn's images, without the pixels that are seldom inked."""
    from sklearn.datasets import load_digits

    images = np.random.default_rng(seed).permutation(load_digits().data)[:150]
    images *= (images > 0).mean(axis=0) > 0.1
    return FactorProblem(_standardised({"top": images[:, :32], "bottom": images[:, 32:]}), 30)


def tumours(seed: int) -> FactorProblem:
    """348 x 1642, with many more factors than the bound, of falling size and shared in part."""
    rng, n, k, views = np.random.default_rng(seed), 348, 120, {}
    common = rng.standard_t(8, (n, k))
    for name, width in {"mrna": 645, "methylation": 574, "mirna": 423}.items():
        shared = np.where(rng.random(k) < 0.5, 1, rng.uniform(0, 0.6, k))
        factors = common * shared + rng.normal(size=(n, k)) * np.sqrt(1 - shared**2)
        sizes = 0.55 * (np.arange(1, k + 1) * rng.uniform(0.6, 1.6, k)) ** -0.6
        noise = rng.normal(size=(n, width)) * rng.uniform(0.4, 1.2, width)
        views[name] = factors * sizes @ rng.standard_t(5, (k, width)) + noise
    return FactorProblem(_standardised(views), 40)


def srbct(data: Path) -> FactorProblem:
    return FactorProblem(_alternate(read(data, "srbct/x").to_numpy(), 1000), 40)


def spikes(data: Path) -> FactorProblem:
    """The square roots of the counts in two visual areas, in about 2000 bins spread over the recording."""
    areas = {area: read(data, f"v1v2_spikes/{area}").to_numpy() for area in ("v1", "v2")}
    return FactorProblem(_standardised({a: np.sqrt(y[:: len(y) // 2000]) for a, y in areas.items()}), 40)


def spots(data: Path) -> FactorProblem:
    """Log counts of an olfactory bulb's spots, at a common depth."""
    counts = read(data, "mob_spatial/counts").to_numpy()
    depths = counts.sum(axis=1, keepdims=True)
    return FactorProblem(_alternate(np.log1p(counts * np.median(depths) / depths), 1000), 40)


_SEEDED: dict[str, Callable[[int], FactorProblem]] = {"digits": digits, "tumours": tumours}
_READ: dict[str, Callable[[Path], FactorProblem]] = {
    "srbct": srbct,
    "v1v2_spikes": spikes,
    "mob_spatial": spots,
}
REAL = (*problems.REAL_FACTOR, *_READ)
PROBLEMS = (*problems.FACTOR, *_SEEDED, *REAL)


def factor_problem(name: str, seed: int, data: Path | None) -> FactorProblem:
    if name in _SEEDED:
        return _SEEDED[name](seed)
    return _READ[name](data) if data and name in _READ else problems.factor_problem(name, seed, data)
