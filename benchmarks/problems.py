"""The benchmarks' problems: simulated ones with known truth, and real sets from a folder.

A seed always gives the same arrays, on which the manual's figures were measured. Tune on some seeds, and
judge on others.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

import probgm as pg

Views = dict[str, np.ndarray]


class FactorProblem(NamedTuple):
    views: Views
    max_factors: int  # the upper bound given to every method
    true_factors: int | None = None


class MixtureProblem(NamedTuple):
    x: np.ndarray
    labels: np.ndarray
    means: np.ndarray
    precisions: np.ndarray


def _named(views: Sequence[np.ndarray]) -> Views:
    return {f"view{m:02}": view for m, view in enumerate(views)}


def two_views(seed: int) -> FactorProblem:
    """After Remes's simulation: three shared factors (two of them waves), two private to each view."""
    rng, n = np.random.default_rng(seed), 100
    z = rng.standard_normal((n, 7))
    phase = np.arange(n) * 4 * np.pi / n
    z[:, 0], z[:, 1] = np.sqrt(2) * np.sin(phase), np.sqrt(2) * np.cos(phase)
    active = np.array([[1, 1, 1, 1, 1, 0, 0], [1, 1, 1, 0, 0, 1, 1]], bool)
    views = [
        z @ (rng.standard_normal((d, 7)) * on).T + np.sqrt(3) * rng.standard_normal((n, d))
        for d, on in zip((20, 15), active, strict=True)
    ]
    return FactorProblem(_named(views), 15, 7)


def many_views(
    n: int, dims: Sequence[int], k: int, max_factors: int, seed: int, noise: float = 1.0
) -> FactorProblem:
    """A third of the factors private, one in every view, the rest in random subsets."""
    rng = np.random.default_rng(seed)
    active = rng.random((len(dims), k)) < 0.3
    active[:, ::3] = False
    for j in np.flatnonzero(~active.any(axis=0)):
        active[rng.integers(len(dims)), j] = True
    active[:, 1] = True
    z = rng.standard_normal((n, k))
    views = [
        z @ (rng.standard_normal((d, k)) * on * rng.uniform(0.2, 0.6, k)).T
        + noise * rng.standard_normal((n, d))
        for d, on in zip(dims, active, strict=True)
    ]
    return FactorProblem(_named(views), max_factors, k)


def brain(seed: int) -> FactorProblem:
    """The size of Remes's fMRI study: 2746 images, 4698 voxels in 25 regions, 45 of 100 factors."""
    rng = np.random.default_rng(seed)
    dims = 30 + rng.multinomial(4698 - 25 * 30, rng.dirichlet(np.full(25, 3.0)))
    return many_views(2746, list(dims), 45, 100, seed, noise=2.0)


def power_law_block(rng: np.random.Generator, size: int) -> np.ndarray:
    """A diagonally dominant precision matrix on a preferential-attachment graph."""
    block = np.zeros((size, size))
    for node in range(1, size):
        pull = 1.0 + np.count_nonzero(block[:node], axis=1)
        for other in rng.choice(node, min(node, 2), replace=False, p=pull / pull.sum()):
            block[node, other] = block[other, node] = rng.uniform(0.1, 0.4) * rng.choice([-1, 1])
    return block + np.diag(np.abs(block).sum(axis=1) + 0.1)


def draw_mixture(
    rng: np.random.Generator, sizes: Sequence[int], shift: float, precisions: np.ndarray
) -> MixtureProblem:
    """Shuffled samples of subgroups whose means differ on the first eight variables."""
    signs = [[1] * 4 + [-1] * 4, [1] * 8, [-1] * 8, [-1] * 4 + [1] * 4, [1, -1] * 4]
    means = np.zeros(precisions.shape[:2])
    means[:, :8] = shift * np.array(signs[: len(sizes)])
    x = np.vstack(
        [
            rng.multivariate_normal(mean, np.linalg.inv(precision), n, method="cholesky")
            for mean, precision, n in zip(means, precisions, sizes, strict=True)
        ]
    )
    order = rng.permutation(len(x))
    return MixtureProblem(x[order], np.repeat(np.arange(len(sizes)), sizes)[order], means, precisions)


def subgroups(
    sizes: Sequence[int], p: int, seed: int, shift: float = 1.5, shared: bool = True
) -> MixtureProblem:
    """Networks of ten-node blocks: one block of each subgroup is its own, or all if not `shared`."""
    rng = np.random.default_rng(seed)
    common = [power_law_block(rng, 10) for _ in range(p // 10)]
    precisions = [
        block_diag(
            *(block if shared and b != k - 1 else power_law_block(rng, 10) for b, block in enumerate(common))
        )
        for k in range(len(sizes))
    ]
    return draw_mixture(rng, sizes, shift, np.array(precisions))


FACTOR: dict[str, Callable[..., FactorProblem]] = {
    "thesis": two_views,
    "omics": partial(many_views, 200, [5000, 4000, 300, 70], 15, 30),
    "tall": partial(many_views, 50_000, [100, 60, 40], 12, 25),
    "fmri": brain,
}

MIXTURE: dict[str, Callable[..., MixtureProblem]] = {
    "unequal": partial(subgroups, [100, 200, 300], 50),
    "p100": partial(subgroups, [200] * 3, 100),
    "weak": partial(subgroups, [200] * 3, 20, shift=0.75),
    "one": partial(subgroups, [600], 20),
    "networks_only": partial(subgroups, [400] * 2, 20, shift=0.0, shared=False),
    "p500": partial(subgroups, [300] * 3, 500),
    "tall": partial(subgroups, [30_000, 30_000, 40_000], 30),
}

# Each real set's files, and the bound on its factors.
REAL_FACTOR = {
    "nutrimouse": (("gene", "lipid"), 20),
    "breast_tcga": (("mrna", "mirna", "protein"), 50),
    "haxby_fmri": (("slice", "wholebrain_25mm", "motion"), 50),
}
REAL_MIXTURE = ("heteroggm_example",)


def read(data: Path, name: str) -> pd.DataFrame:
    """A table of a real set, such as "sachs/proteins", whether or not it is compressed."""
    plain = data / f"{name}.csv"
    return pd.read_csv(plain if plain.exists() else f"{plain}.gz", index_col=0)


def available(names: Iterable[str], real: Iterable[str], data: Path | None) -> list[str]:
    """The names less those of real sets, with a line that says so, if there is no folder of data."""
    skipped = [] if data else [name for name in names if name in real]
    if skipped:
        print(f"Skipped, as real data needs --data FOLDER: {', '.join(skipped)}", flush=True)
    return [name for name in names if name not in skipped]


def factor_problem(name: str, seed: int, data: Path | None) -> FactorProblem:
    """A simulated problem, or a real set's complete samples, standardised."""
    if name in FACTOR:
        return FACTOR[name](seed=seed)
    files, max_factors = REAL_FACTOR[name]
    whole = pd.concat({view: read(data, f"{name}/{view}") for view in files}, axis=1).dropna()
    whole = (whole - whole.mean()) / whole.std()
    return FactorProblem({view: np.ascontiguousarray(whole[view]) for view in files}, max_factors)


def mixture_problem(name: str, seed: int, data: Path | None = None) -> MixtureProblem:
    """A simulated problem, or HeteroGGM's example, which is the same at every seed."""
    if name in MIXTURE:
        return MIXTURE[name](seed=seed)
    x, labels, means, precisions = (
        read(data, f"{name}/{table}") for table in ("x", "labels", "true_means", "true_precisions")
    )
    precisions = precisions[x.columns].to_numpy().reshape(len(means), x.shape[1], x.shape[1])
    return MixtureProblem(x.to_numpy(), labels.to_numpy()[:, 0], means.to_numpy(), precisions)


def twenty_factors(n: int, d: int, missing: float = 0.0) -> Views:
    """Two views, which have four fifths and a fifth of the features."""
    design = {"shared": 10, "private": 5, "loading_sd": 0.4, "noise_variance": 1.0, "missing": missing}
    views = pg.simulate_factors(n, (d - d // 5, d // 5), seed=100, **design).views
    return {name: view.to_numpy() for name, view in views.items()}


def hide(views: Views, share: float, seed: int) -> Views:
    """The views with about that share of their values missing at random."""
    rng = np.random.default_rng(seed)
    return {name: np.where(rng.random(view.shape) < share, np.nan, view) for name, view in views.items()}
