"""The parameters that are in play, as short vectors: Newton's method need not touch the zeros."""

from functools import cached_property

import numpy as np

_CHUNK_CELLS = 32_000  # rows are gathered in pieces that stay in the cache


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
        # A sparse product costs about fifteen times more per term than a dense one, and has an overhead.
        self._sparse = 15 * len(self._cells) + 10_000 < p * p

    def take(self, packed: np.ndarray) -> np.ndarray:
        """(..., p + 1, p) -> (..., p + m)."""
        return packed.reshape(*packed.shape[:-2], -1).take(self._positions, axis=-1)

    def packed(self, short: np.ndarray) -> np.ndarray:
        """(K, p + m) -> (K, p + 1, p), exactly symmetric and zero elsewhere."""
        p = self._p
        result = np.zeros((len(short), (p + 1) * p))
        result[:, self._positions] = short.take(self._upper, axis=1)
        return result.reshape(-1, p + 1, p)

    def sandwich(self, short: np.ndarray, for_means: np.ndarray, outside: np.ndarray) -> np.ndarray:
        """A d for the means d, and B D B at the cells for the matrix D, with symmetric (K, p, p) A and B."""
        k, p = len(short), self._p
        means = (short[:, None, :p] @ for_means)[:, 0]
        if self._sparse:
            cells = np.array(
                [self._sparse_sandwich(*each) for each in zip(short[:, p:], outside, strict=True)]
            )
        else:
            inside = np.zeros((k, p * p))
            inside[:, self._cells] = short[:, p:]
            cells = (outside @ inside.reshape(k, p, p) @ outside).reshape(k, -1).take(self._cells, axis=1)
        return np.concatenate([means, cells], axis=1)

    @cached_property
    def _upper(self) -> np.ndarray:
        """Each parameter's own place or, below the diagonal, that of its mirror image."""
        p, cells = self._p, np.minimum(self._cells, self._columns * self._p + self._rows)
        return np.concatenate([np.arange(p), p + np.searchsorted(self._cells, cells)])

    def _sparse_sandwich(self, cells: np.ndarray, outside: np.ndarray) -> np.ndarray:
        from scipy.sparse import csr_array

        p, rows, columns = self._p, self._rows, self._columns
        inside = csr_array((cells, columns, np.searchsorted(rows, np.arange(p + 1))), (p, p))
        half = np.ascontiguousarray((inside @ outside).T)
        upper, result = np.flatnonzero(rows <= columns), np.empty_like(cells)
        for piece in np.array_split(upper, len(upper) * p // _CHUNK_CELLS + 1):
            result[piece] = np.vecdot(half[rows[piece]], outside[columns[piece]])
        return result[self._upper[p:] - p]
