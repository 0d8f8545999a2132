"""The parameters that are in play, as short vectors: Newton's method need not touch the zeros."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

_SINGLE_RANGE = 1e5
_FLUSH = 1e-14
_CHUNK_CELLS = 64_000  # rows are gathered in pieces that stay in the cache


class Support:
    """The p means, then the m cells of a precision matrix that `present` (K, p + 1, p) marks anywhere.

    Both cells of an edge are kept, so inner products are those of the packed arrays.
    """

    def __init__(self, present: np.ndarray) -> None:
        anywhere = np.logical_or.reduce(present)
        anywhere[0] = True
        self._p = p = anywhere.shape[1]
        self._positions = np.flatnonzero(anywhere)
        self._cells = self._positions[p:] - p
        self._rows, self._columns = np.divmod(self._cells, p)
        self.is_mean = self._positions < p
        # A sparse product costs about eight times more per term than a dense one, and has an overhead.
        self._sparse = 8 * len(self._cells) + 4000 < p * p

    def take(self, packed: np.ndarray) -> np.ndarray:
        """(..., p + 1, p) -> (..., p + m)."""
        return packed.reshape(*packed.shape[:-2], -1).take(self._positions, axis=-1)

    def packed(self, short: np.ndarray) -> np.ndarray:
        """(K, p + m) -> (K, p + 1, p), exactly symmetric and zero elsewhere."""
        p = self._p
        result = np.zeros((len(short), (p + 1) * p))
        result[:, self._positions] = short.take(self._upper, axis=1)
        return result.reshape(-1, p + 1, p)

    def sandwich(self, for_means: np.ndarray, outside: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The map to A d for the means d, and to B D B at the cells for the matrix D.

        A and B are symmetric and (K, p, p). A network that the subgroups have in common is worked on once.
        """
        p, diagonals = self._p, outside.diagonal(axis1=1, axis2=2)
        common = len(outside) > 1 and (diagonals == diagonals[0]).all() and (outside == outside[0]).all()
        if self._sparse and diagonals.min() > 1 / _SINGLE_RANGE and diagonals.max() < _SINGLE_RANGE:
            # Single precision is enough for a step's direction. Tiny entries would be slow denormals in it.
            outside = (outside + _FLUSH).astype(np.float32)

        def times(short: np.ndarray) -> np.ndarray:
            k = 1 if common and (short[:, p:] == short[0, p:]).all() else len(short)
            result = np.empty_like(short)
            result[:, :p] = (short[:, None, :p] @ for_means)[:, 0]
            if self._sparse:
                result[:, p:] = [self._sparse_sandwich(short[each, p:], outside[each]) for each in range(k)]
            else:
                inside = np.zeros((k, p * p))
                inside[:, self._cells] = short[:k, p:]
                whole = outside[:k] @ inside.reshape(k, p, p) @ outside[:k]
                result[:, p:] = whole.reshape(k, -1).take(self._cells, axis=1)
            return result

        return times

    @cached_property
    def _upper(self) -> np.ndarray:
        """Each parameter's own place or, below the diagonal, that of its mirror image."""
        p, cells = self._p, np.minimum(self._cells, self._columns * self._p + self._rows)
        return np.concatenate([np.arange(p), p + np.searchsorted(self._cells, cells)])

    @cached_property
    def _pattern(self) -> Any:
        """A sparse matrix with these cells, whose values are swapped in: building one takes longer."""
        from scipy.sparse import csr_array

        starts = np.searchsorted(self._rows, np.arange(self._p + 1))
        return csr_array((np.ones(len(self._cells)), self._columns, starts), (self._p, self._p))

    @cached_property
    def _pieces(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The cells on and above the diagonal, with their rows and columns."""
        upper = np.flatnonzero(self._rows <= self._columns)
        pieces = np.array_split(upper, len(upper) * self._p // _CHUNK_CELLS + 1)
        return [(piece, self._rows[piece], self._columns[piece]) for piece in pieces]

    def _sparse_sandwich(self, cells: np.ndarray, outside: np.ndarray) -> np.ndarray:
        size, result = np.abs(cells).max() + 1e-300, np.empty_like(cells)
        self._pattern.data = (cells / size).astype(outside.dtype)
        half = np.ascontiguousarray((self._pattern @ outside).T)
        for piece, rows, columns in self._pieces:
            result[piece] = np.vecdot(half.take(rows, axis=0), outside.take(columns, axis=0))
        return size * result[self._upper[self._p :] - self._p]
