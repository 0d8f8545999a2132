"""The parameters that are in play, as short vectors: nothing in a step need touch the other zeros."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]

_SINGLE_RANGE = 1e5
_FLUSH = 1e-14
_CHUNK_CELLS = 64_000  # rows are gathered in pieces that stay in the cache
_WALKS = 0.15  # of cells times variables: listing more walks takes longer than the products that it saves


class Support:
    """The p means, then some m cells of a precision matrix, by their `positions` in a (p + 1, p) block.

    The diagonal and both cells of an edge are kept, so inner products are those of the packed arrays.
    """

    def __init__(self, positions: np.ndarray, p: int) -> None:
        self.positions, self.p = positions, p
        self.rows, self.columns = np.divmod(positions - p, p)  # a mean is in row -1
        self.is_mean = self.rows < 0
        self.is_edge = ~self.is_mean & (self.rows != self.columns)
        # A sparse product costs about eight times more per term than a dense one, and has an overhead.
        self.is_sparse = 8 * (len(positions) - p) + 4000 < p * p

    @classmethod
    def of(cls, cells: np.ndarray) -> Support:
        """With the (p, p) marked cells and their mirror images."""
        p = len(cells)
        marks = np.ones((p + 1) * p, bool)
        marks[p:] = cells.ravel()
        rows, columns = np.divmod(np.flatnonzero(cells), p)
        marks[p + columns * p + rows] = marks[p :: p + 1] = True
        return cls(np.flatnonzero(marks), p)

    def joined(self, cells: np.ndarray) -> Support:
        """With (p, p) more marked cells. The marks are overwritten."""
        np.put(cells, self._cells, True)
        return Support.of(cells)

    def narrowed(self, present: np.ndarray) -> tuple[Support, np.ndarray]:
        """Without the edges that (K, p + m) `present` marks nowhere; and the places of what is left."""
        kept = np.flatnonzero(np.logical_or.reduce(present)[self.mirror] | ~self.is_edge)
        return self if len(kept) == len(self.positions) else Support(self.positions[kept], self.p), kept

    def take(self, packed: np.ndarray) -> np.ndarray:
        """(..., p + 1, p) -> (..., p + m)."""
        return packed.reshape(*packed.shape[:-2], -1).take(self.positions, axis=-1)

    def cells_of(self, matrices: np.ndarray) -> np.ndarray:
        """(K, p, p) -> (K, m)."""
        return matrices.reshape(len(matrices), -1).take(self._cells, axis=1)

    def packed(self, short: np.ndarray) -> np.ndarray:
        """(K, p + m) -> (K, p + 1, p), exactly symmetric and zero elsewhere."""
        p = self.p
        result = np.zeros((len(short), (p + 1) * p), short.dtype)
        result[:, self.positions] = short.take(self.mirror, axis=1)
        return result.reshape(-1, p + 1, p)

    def products(self, for_means: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """(K, p + m): (K, p) values for the means, and for each cell the product of its two factors."""
        result = factors.take(self.rows, axis=-1) * factors.take(self.columns, axis=-1)
        result[..., : self.p] = for_means
        return result

    @cached_property
    def diagonal(self) -> np.ndarray:
        return np.flatnonzero(self.rows == self.columns)

    @cached_property
    def mirror(self) -> np.ndarray:
        """Each parameter's own place or, below the diagonal, that of its mirror image."""
        upper = np.where(self.rows > self.columns, (self.columns + 1) * self.p + self.rows, self.positions)
        return np.searchsorted(self.positions, upper)

    def sandwich(self, outside: np.ndarray, within: bool = False) -> Operator:
        """The map from the (K, m) cells of D to those of B D B, for symmetric B (K, p, p).

        `within` says that B is zero off the support. A network that subgroups share is worked on once.
        """
        diagonals = outside.diagonal(axis1=1, axis2=2)
        if within and self.is_sparse and self._walks is not None:
            first, middle, last, starts = self._walks
            values = self.cells_of(outside)
            terms = values.take(first, axis=1) * values.take(last, axis=1)
            return lambda cells: np.add.reduceat(terms * cells.take(middle, axis=1), starts, axis=1).take(
                self._to_upper, axis=1
            )
        common = len(outside) > 1 and (diagonals == diagonals[0]).all() and (outside == outside[0]).all()
        outside = outside[:1] if common else outside
        if self.is_sparse and diagonals.min() > 1 / _SINGLE_RANGE and diagonals.max() < _SINGLE_RANGE:
            # Single precision is enough for a step's direction. Tiny entries would be slow denormals in it.
            outside = np.add(outside, _FLUSH, out=np.empty(outside.shape, np.float32))
        product = self._sparse_sandwich if self.is_sparse else self._dense_sandwich
        return lambda cells: product(cells[:1] if common and (cells == cells[0]).all() else cells, outside)

    def matrix(self, cells: np.ndarray) -> Any:
        """The sparse block-diagonal matrix of (K, m) cells."""
        from scipy.sparse import csr_array

        (k, m), p = cells.shape, self.p
        shifts = np.arange(k)[:, None]
        starts = np.append(self._starts[:-1] + m * shifts, k * m)
        return csr_array((cells.ravel(), (self.columns[p:] + p * shifts).ravel(), starts), (k * p, k * p))

    @cached_property
    def _cells(self) -> np.ndarray:
        return self.positions[self.p :] - self.p

    @cached_property
    def _starts(self) -> np.ndarray:
        """Where each row's cells begin, and the last one's end."""
        return np.searchsorted(self.rows[self.p :], np.arange(self.p + 1))

    @cached_property
    def _upper(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of the cells on and above the diagonal."""
        upper = ~self.is_mean & (self.rows <= self.columns)
        return self.rows[upper], self.columns[upper]

    @cached_property
    def _to_upper(self) -> np.ndarray:
        """(m,): the place among those of each cell or its mirror image."""
        p = self.p
        return (self.rows[p:] <= self.columns[p:]).cumsum()[self.mirror[p:] - p] - 1

    @cached_property
    def _walks(self) -> tuple[np.ndarray, ...] | None:
        """The cells ik, kl and jl of the walks from i to j, for each upper cell ij; and their starts."""
        p, (source, target), starts = self.p, self._upper, self._starts
        degrees, columns = np.diff(starts), self.columns[self.p :]
        if degrees[source] @ degrees[target] > _WALKS * len(columns) * p:
            return None
        owners, first = _ranges(starts[source], degrees[source])
        steps, last = _ranges(starts[target[owners]], degrees[target[owners]])
        places = np.zeros(p * p, np.int32)
        places[self._cells] = np.arange(1, len(columns) + 1)
        middle = places[(p * columns[first])[steps] + columns[last]]
        closed = np.flatnonzero(middle)
        steps = steps[closed]
        begins = np.searchsorted(owners[steps], np.arange(len(source)))
        return first[steps], middle[closed].astype(int) - 1, last[closed], begins

    @cached_property
    def _pattern(self) -> Any:
        """A sparse matrix with these cells, whose values are swapped in: building one takes longer."""
        return self.matrix(np.ones((1, len(self._cells))))

    def _dense_sandwich(self, cells: np.ndarray, outside: np.ndarray) -> np.ndarray:
        inside = np.zeros((len(cells), self.p**2))
        inside[:, self._cells] = cells
        return self.cells_of(outside @ inside.reshape(-1, self.p, self.p) @ outside)

    def _sparse_sandwich(self, cells: np.ndarray, outside: np.ndarray) -> np.ndarray:
        (rows, columns), size, step = self._upper, np.abs(cells).max() + 1e-300, _CHUNK_CELLS // self.p + 1
        result = np.empty((len(cells), len(rows)))
        for k, own in enumerate((cells / size).astype(outside.dtype)):
            self._pattern.data, matrix = own, outside[k % len(outside)]
            half = np.ascontiguousarray((self._pattern @ matrix).T)
            for at in (slice(start, start + step) for start in range(0, len(rows), step)):
                result[k, at] = np.vecdot(half.take(rows[at], axis=0), matrix.take(columns[at], axis=0))
        return size * result.take(self._to_upper, axis=1)


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For ranges laid end to end: the range that each number is in, and the numbers."""
    owners = np.repeat(np.arange(len(starts)), lengths)
    return owners, np.arange(len(owners)) + (starts + lengths - lengths.cumsum())[owners]
