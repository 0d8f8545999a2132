"""Samples from subgroups with known means and networks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, solve_triangular

from probgm.errors import InputError, check_choice, check_count
from probgm.ggm.components import GAUSSIAN, Component

_BLOCK = 10  # variables
_SHIFTED = 8  # variables whose means differ


@dataclass(frozen=True, eq=False)
class SimulatedMixture:
    """Simulated samples, with the truth behind them.

    Attributes
    ----------
    data : DataFrame of shape (samples, variables)
        In random order. Samples are named "s1", "s2" and so on, and variables "x1", "x2" and so on.
    labels : Series of int
        Each sample's subgroup, numbered in the order of `sizes`.
    means : ndarray of shape (subgroups, variables)
        In the data's units.
    precisions : ndarray of shape (subgroups, variables, variables)
        Inverse covariance matrices, with zeros where there is no edge.
    """

    data: pd.DataFrame
    labels: pd.Series
    means: np.ndarray
    precisions: np.ndarray


def simulate_mixture(
    sizes: Sequence[int] = (200, 200, 200),
    n_variables: int = 20,
    *,
    network: Literal["power_law", "banded", "random"] = "power_law",
    shift: float = 1.5,
    shared: float = 0.5,
    seed: int = 0,
    component: Component = GAUSSIAN,
    hidden_factors: int = 0,
) -> SimulatedMixture:
    """Draw Gaussian subgroups whose networks are made of blocks of ten variables.

    Parameters
    ----------
    sizes : sequence of int, default (200, 200, 200)
        The number of samples in each subgroup, for 16 subgroups at most.
    n_variables : int, default 20
        How many variables there are.
    network : {"power_law", "banded", "random"}, default "power_law"
        The kind of graph in a block.
    shift : float, default 1.5
        The first eight means are plus or minus this, in a pattern of each subgroup's own.
    shared : float, default 0.5
        The fraction of the blocks that all subgroups have in common. With 0 nothing is shared, and each
        subgroup's network is one graph over all the variables.
    seed : int, default 0
        The same seed gives the same data.
    component : Component, optional
        The distribution of a subgroup, in place of the Gaussian.
    hidden_factors : int, default 0
        Common causes, with standard normal loadings, that the networks are conditional on.

    Returns
    -------
    SimulatedMixture
        The `data` as a frame of samples by variables, and the true `labels`, `means` and `precisions`.

    Examples
    --------
    >>> truth = pg.simulate_mixture((100, 50), 10)
    >>> truth.data.shape, truth.precisions.shape
    ((150, 10), (2, 10, 10))
    """
    if np.ndim(sizes) != 1 or len(sizes) == 0:
        raise InputError(f"sizes must list the samples in each subgroup, such as (200, 100), not {sizes!r}.")
    for size in sizes:
        check_count("each of sizes", size)
    check_count("n_variables", n_variables, least=2, most=5000)
    check_count("hidden_factors", hidden_factors, least=0)
    check_count("seed", seed, least=0)
    check_choice("network", network, _GRAPHS)
    if not (isinstance(shift, Real) and np.isfinite(shift) and isinstance(shared, Real) and 0 <= shared <= 1):
        raise InputError(
            f"shift must be a number and shared a fraction from 0 to 1, not {shift!r} and {shared!r}."
        )

    rng = np.random.default_rng(seed)
    widths = np.diff([*range(0, n_variables, _BLOCK), n_variables]) if shared else np.array([n_variables])
    n_own = len(widths) - round(shared * len(widths))
    common = [_precision(_GRAPHS[network](width, rng), rng) for width in widths[n_own:]]
    precisions = np.array(
        [
            block_diag(*(_precision(_GRAPHS[network](w, rng), rng) for w in widths[:n_own]), *common)
            for _ in sizes
        ]
    )
    means = np.zeros((len(sizes), n_variables))
    means[:, :_SHIFTED] = shift * _sign_patterns(len(sizes))[:, :n_variables]

    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    values = component.from_normal(n_variables)(rng.standard_normal((len(labels), n_variables)))
    loadings = rng.standard_normal((n_variables, hidden_factors))
    for group, (mean, precision) in enumerate(zip(means, precisions, strict=True)):
        members, marginal = labels == group, precision
        if hidden_factors:
            marginal = np.linalg.inv(np.linalg.inv(precision) + loadings @ loadings.T)
        values[members] = mean + solve_triangular(np.linalg.cholesky(marginal).T, values[members].T).T
    samples = pd.Index([f"s{i + 1}" for i in range(len(labels))], name="sample")
    data = pd.DataFrame(values, samples, [f"x{j + 1}" for j in range(n_variables)])
    return SimulatedMixture(data, pd.Series(labels, samples, name="group"), means, precisions)


def _sign_patterns(k: int) -> np.ndarray:
    """Rows of a Hadamard matrix and then their negatives: any two differ in at least four places."""
    check_count("the number of sizes", k, most=2 * _SHIFTED)
    rows = (-1.0) ** np.bitwise_count(np.arange(_SHIFTED)[:, None] & np.arange(_SHIFTED))
    return np.vstack([rows, -rows])[:k]


def _power_law(size: int, rng: np.random.Generator) -> np.ndarray:
    """Preferential attachment: each node joins two earlier ones, the well connected more often."""
    graph = np.zeros((size, size), bool)
    degrees = np.ones(size)
    for node in range(1, size):
        others = rng.choice(node, min(node, 2), replace=False, p=degrees[:node] / degrees[:node].sum())
        graph[node, others] = True
        degrees[others] += 1
        degrees[node] += len(others)
    return graph


def _banded(size: int, rng: np.random.Generator) -> np.ndarray:
    """Each node joins the next two, in a random order of the nodes."""
    places = rng.permutation(size)
    return np.tril(np.abs(places[:, None] - places) <= 2, -1)


def _random(size: int, rng: np.random.Generator) -> np.ndarray:
    """Each pair joins independently, for three neighbours a node on average."""
    return np.tril(rng.random((size, size)) < 3 / size, -1)


_GRAPHS: dict[str, Callable[[int, np.random.Generator], np.ndarray]] = {
    "power_law": _power_law,
    "banded": _banded,
    "random": _random,
}


def _precision(graph: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A diagonally dominant matrix on a lower-triangular graph, with edges of size 0.2 to 0.5."""
    lower = graph * rng.uniform(0.2, 0.5, graph.shape) * rng.choice([-1, 1], graph.shape)
    edges = lower + lower.T
    return edges + np.diag(np.abs(edges).sum(axis=1) + 0.2)
