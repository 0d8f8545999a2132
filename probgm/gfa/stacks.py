"""Many small symmetric matrices at once.

A stack is (L, L, count), or packed to its lower triangle as (L (L + 1) / 2, count). With the count last,
each NumPy call runs over long contiguous rows, and a weighted sum of a stack is one matrix product.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

_TILE_CELLS = 150_000  # an unpacked tile stays in the processor's cache


@cache
def _triangle(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, columns = np.tril_indices(size)
    positions = np.zeros((size, size), np.intp)
    positions[rows, columns] = positions[columns, rows] = np.arange(len(rows))
    return rows, columns, positions


def _size(packed: np.ndarray) -> int:
    return math.isqrt(2 * len(packed))


def pack(stack: np.ndarray) -> np.ndarray:
    rows, columns, _ = _triangle(len(stack))
    return stack[rows, columns]


def unpack(packed: np.ndarray) -> np.ndarray:
    return packed[_triangle(_size(packed))[2]]


def select(packed: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The packed submatrices on these rows and columns."""
    return packed[pack(_triangle(_size(packed))[2][np.ix_(kept, kept)])]


def diagonal(packed: np.ndarray) -> np.ndarray:
    return packed[np.diag(_triangle(_size(packed))[2])]


def multiplicity(packed: np.ndarray) -> np.ndarray:
    """How often each packed entry occurs in its matrix: tr(A B) = sum(multiplicity * a * b)."""
    rows, columns, _ = _triangle(_size(packed))
    return 2.0 - (rows == columns)


def outer(vectors: np.ndarray) -> np.ndarray:
    """The packed outer products of the columns of `vectors`."""
    size, count = vectors.shape
    vectors = np.ascontiguousarray(vectors)
    packed = np.empty((size * (size + 1) // 2, count))
    for j in range(size):
        first = j * (j + 1) // 2
        np.multiply(vectors[: j + 1], vectors[j], out=packed[first : first + j + 1])
    return packed


def tile_length(size: int) -> int:
    return max(256, _TILE_CELLS // max(size, 1) ** 2)


def tiles(count: int, length: int) -> Iterator[slice]:
    return (slice(first, min(first + length, count)) for first in range(0, count, length))


def invert(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses of a positive-definite stack, and the log determinants of those inverses.

    It builds the inverse Cholesky factors row by row for the whole stack, since LAPACK's cost for each
    call outweighs the arithmetic at these sizes.
    """
    size = len(stack)
    root = np.zeros_like(stack)
    for j in range(size):
        known = root[:j, :j]
        row = np.einsum("ijb,jb->ib", known, stack[j, :j])
        root[j, j] = 1 / np.sqrt(stack[j, j] - np.einsum("ib,ib->b", row, row))
        np.einsum("ijb,ib->jb", known, row * -root[j, j], out=root[j, :j])
    inverse = np.empty_like(stack)
    for j in range(size):
        np.einsum("ijb,ib->jb", root[j:, : j + 1], root[j:, j], out=inverse[j, : j + 1])
        inverse[:j, j] = inverse[j, :j]
    return inverse, 2 * np.log(np.einsum("iib->ib", root)).sum(axis=0)


def congruence(packed: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """T' A T for each packed A."""
    size, kept = transform.shape
    result = np.empty((kept * (kept + 1) // 2, packed.shape[1]))
    for tile in tiles(packed.shape[1], tile_length(size)):
        half = np.tensordot(transform, unpack(packed[:, tile]), (0, 0))
        result[:, tile] = pack(transform.T @ half)
    return result
