"""Factors are identified only up to sign, order and some rotations. These choose among them."""

from collections.abc import Sequence

import numpy as np


def same_views(active: np.ndarray) -> list[np.ndarray]:
    """The factors, grouped by the views in which they are active."""
    patterns = [column.tobytes() for column in active.T]
    return [np.flatnonzero([other == pattern for other in patterns]) for pattern in dict.fromkeys(patterns)]


def alignment(
    loadings: np.ndarray, reference: np.ndarray, groups: Sequence[np.ndarray], reorder: bool = True
) -> np.ndarray:
    """For each of (..., features, K) loadings, the orthogonal R that brings `loadings @ R` nearest to
    `reference`, rotating only within `groups`."""
    overlap = loadings.mT @ reference
    sizes = np.einsum("...dk,...dk->...k", loadings, loadings)[..., None] * (reference**2).sum(axis=0)
    squared_cosines = overlap**2 / sizes
    fits = 1e-3 * squared_cosines
    for group in groups:
        fits[..., group] += squared_cosines[..., group].sum(axis=-1, keepdims=True)
    sources, rotation = (
        best_sources(fits if reorder else 0 * fits + np.eye(fits.shape[-1])),
        np.zeros_like(overlap),
    )
    for group in groups:
        rows, columns = sources[..., group, None], rotation[..., group]
        np.put_along_axis(
            columns, rows, _nearest_orthogonal(np.take_along_axis(overlap[..., group], rows, -2)), -2
        )
        rotation[..., group] = columns
    return rotation


def best_sources(fits: np.ndarray) -> np.ndarray:
    """(..., K): for each column of each (K, K) matrix a row of its own, so that their fits sum highest."""
    from scipy.optimize import linear_sum_assignment

    sources = np.empty(fits.shape[:-1], int)
    for index in np.ndindex(fits.shape[:-2]):
        sources[index] = linear_sum_assignment(fits[index].T, maximize=True)[1]
    return sources


def varimax(loadings: np.ndarray, groups: Sequence[np.ndarray], steps: int = 100) -> np.ndarray:
    """The rotation within each group that makes its loadings most uneven (Kaiser 1958)."""
    rotation = np.eye(loadings.shape[1])
    for group in groups:
        part, within = loadings[:, group], np.eye(len(group))
        for _ in range(steps if len(group) > 1 else 0):
            rotated = part @ within
            squares = rotated * rotated
            last, within = within, _nearest_orthogonal(part.T @ (rotated * (squares - squares.mean(axis=0))))
            if np.abs(within - last).max() < 1e-6:
                break
        rotation[np.ix_(group, group)] = within
    return rotation


def _nearest_orthogonal(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    return left @ right
