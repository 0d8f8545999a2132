"""Columns that repeat one another up to their units.

With one noise precision for each feature, a factor can explain such a pair exactly, and that is worth
more to the likelihood than any real factor.
"""

from collections.abc import Sequence

import numpy as np

_DISTANCE = 4e-3  # between unit vectors; copies rounded to three digits are within it
COPY_CORRELATION = 1 - _DISTANCE**2 / 2  # the same limit: 0.999992
_BULK_DISTANCE = 0.1  # in interquartile ranges
_PROBES = 8
_LEAST_ROWS = 10  # with fewer values, columns agree by chance

Column = tuple[int, int]  # a matrix, and a column of it


def _alike_in_bulk(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two columns agree in their ordinary rows too, as a few remote ones make any correlation 1."""
    both = np.array([first, first - second])[:, :: len(first) // 1024 + 1]
    spread, difference = np.diff(np.quantile(both, [0.25, 0.75], axis=1), axis=0)[0]
    return bool(spread < 1e-15 or difference < _BULK_DISTANCE * spread)


def find_duplicates(
    matrices: Sequence[np.ndarray], norms: Sequence[np.ndarray], counts: Sequence[np.ndarray]
) -> dict[Column, tuple[Column, float]]:
    """Map each repeated column to the first like it, and the sign between them. Columns are centred.

    Copies have close projections on any direction, so only neighbours in projection are compared.
    """
    usable = [
        np.flatnonzero((norm > 0) & (count >= _LEAST_ROWS)) for norm, count in zip(norms, counts, strict=True)
    ]
    columns = np.concatenate([np.column_stack([np.full(len(u), m), u]) for m, u in enumerate(usable)])
    # Projecting a few hundred rows is enough to tell columns apart, and cheap when there are many.
    stride = max(1, len(matrices[0]) // 256)
    probes = np.random.default_rng(0).standard_normal((_PROBES, len(matrices[0][::stride])))
    marks = np.abs(
        np.hstack(
            [(probes @ x[::stride])[:, u] / n[u] for x, n, u in zip(matrices, norms, usable, strict=True)]
        )
    )
    window = 4 * _DISTANCE / np.sqrt(stride)

    def unit(index: int) -> np.ndarray:
        matrix, column = columns[index]
        return matrices[matrix][:, column] / norms[matrix][column]

    from scipy.spatial import KDTree

    tree = KDTree(marks.T)
    crowded = np.flatnonzero(
        np.isfinite(tree.query(marks.T, [2], p=np.inf, distance_upper_bound=window)[0][:, 0])
    )
    found: dict[int, tuple[int, float]] = {}
    for first in crowded.tolist():
        if first in found:
            continue
        reference = unit(first)
        for other in tree.query_ball_point(marks[:, first], window, p=np.inf):
            if other > first and other not in found:
                correlation = float(reference @ unit(other))
                if 2 - 2 * abs(correlation) < _DISTANCE**2 and _alike_in_bulk(
                    reference, np.sign(correlation) * unit(other)
                ):
                    found[other] = first, float(np.sign(correlation))
    return {tuple(columns[copy]): (tuple(columns[first]), sign) for copy, (first, sign) in found.items()}
