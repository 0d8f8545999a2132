"""How central each variable is in a weighted network."""

import numpy as np
import pandas as pd

from probgm.ggm.posterior.networks import partial_correlations

_TAILS = (0.05, 0.95)


def strengths(precisions: np.ndarray) -> np.ndarray:
    """(K, p): the sum of each variable's absolute partial correlations."""
    return np.abs(_edges(precisions)).sum(axis=2)


def centralities(precisions: np.ndarray, names: pd.Index) -> pd.DataFrame:
    """By (group, variable). Paths are measured as by Opsahl, Agneessens and Skvoretz (2010)."""
    edges = _edges(precisions)
    closeness, betweenness = zip(*(_on_paths(np.abs(each)) for each in edges), strict=True)
    columns = {
        "degree": (edges != 0).sum(axis=2),
        "strength": strengths(precisions),
        "expected_influence": edges.sum(axis=2),
        "closeness": closeness,
        "betweenness": betweenness,
        "rank": _ranks(strengths(precisions), "min"),
    }
    return _table(columns, len(precisions), names)


def strength_ranges(resampled: np.ndarray, names: pd.Index) -> pd.DataFrame:
    """From (resamples, K, p) strengths. Tied variables may have any of their ranks."""
    lower, upper = np.quantile(resampled, _TAILS, axis=0)
    columns = {
        "strength_lower": lower,
        "strength_upper": upper,
        "rank_lower": np.quantile(_ranks(resampled, "min"), _TAILS[0], axis=0, method="lower"),
        "rank_upper": np.quantile(_ranks(resampled, "max"), _TAILS[1], axis=0, method="higher"),
    }
    return _table(columns, resampled.shape[1], names)


def _edges(precisions: np.ndarray) -> np.ndarray:
    return partial_correlations(precisions) - np.eye(precisions.shape[-1])


def _ranks(values: np.ndarray, ties: str) -> np.ndarray:
    from scipy.stats import rankdata

    return rankdata(-values, ties, axis=-1).astype(int)


def _on_paths(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean inverse distance to the others, and the share of their shortest paths that pass through."""
    from scipy.sparse import csgraph, csr_array

    p, lengths = len(sizes), csr_array(sizes)
    lengths.data = 1 / lengths.data
    distances, before = csgraph.dijkstra(lengths, return_predecessors=True)
    np.fill_diagonal(distances, np.inf)
    through, (starts, ends) = np.zeros(p), np.nonzero(before >= 0)
    while len(ends):  # walk every path back at once
        ends = before[starts, ends]
        starts, ends = starts[ends != starts], ends[ends != starts]
        through += np.bincount(ends, minlength=p)
    return (1 / distances).sum(axis=1) / (p - 1), through / max((p - 1) * (p - 2), 1)


def _table(columns: dict, n_groups: int, names: pd.Index) -> pd.DataFrame:
    index = pd.MultiIndex.from_product([range(n_groups), names.to_flat_index()], names=["group", "variable"])
    return pd.DataFrame({name: np.ravel(values) for name, values in columns.items()}, index)
