"""Factors are identified only up to sign, order and some rotations. These choose among them."""

from collections.abc import Sequence

import numpy as np


def same_views(active: np.ndarray) -> list[np.ndarray]:
    """The factors, grouped by the views in which they are active."""
    patterns = [column.tobytes() for column in active.T]
    return [np.flatnonzero([other == pattern for other in patterns]) for pattern in dict.fromkeys(patterns)]


def alignment(loadings: np.ndarray, reference: np.ndarray, groups: Sequence[np.ndarray]) -> np.ndarray:
    """The orthogonal R that brings `loadings @ R` nearest to `reference`, rotating only within `groups`."""
    from scipy.optimize import linear_sum_assignment

    overlap = loadings.T @ reference
    cosines = overlap / np.outer(np.linalg.norm(loadings, axis=0), np.linalg.norm(reference, axis=0))
    fits = np.empty_like(cosines)
    for group in groups:
        fits[:, group] = (cosines[:, group] ** 2).sum(axis=1, keepdims=True)
    sources = linear_sum_assignment((fits + 1e-3 * cosines**2).T, maximize=True)[1]
    rotation = np.zeros_like(overlap)
    for group in groups:
        block = np.ix_(sources[group], group)
        rotation[block] = _nearest_orthogonal(overlap[block])
    return rotation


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
