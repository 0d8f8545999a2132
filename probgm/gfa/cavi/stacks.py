"""Many small symmetric matrices at once.

A stack is (L, L, count), or packed to its lower triangle as (L (L + 1) / 2, count). With the count last,
each NumPy call runs over long contiguous rows, and a weighted sum of a stack is one matrix product.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import lapack

from probgm.data.arrays import namespace

_TILE_CELLS = 150_000  # an unpacked tile stays in the processor's cache
_SMALL_SIZE, _FEW_MATRICES = 4, 64
_MOST_INFLATION = 1e3  # of a variance by collinearity, in single precision
_FEW_CELLS = 256  # below it, a loop costs more than the copies that it saves


class IllConditionedError(FloatingPointError):
    """Single precision cannot invert a stack."""


@cache
def _triangle(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, columns = np.tril_indices(size)
    positions = np.zeros((size, size), np.intp)
    positions[rows, columns] = positions[columns, rows] = np.arange(len(rows))
    return rows, columns, positions


def _triangle_for(array: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    """JAX ties an array to the precision in which it first saw it, so it gets copies."""
    indices = _triangle(size)
    return indices if isinstance(array, np.ndarray) else tuple(index.copy() for index in indices)


def packed_length(size: int) -> int:
    """The first so many packed entries are those of the leading `size` rows and columns."""
    return size * (size + 1) // 2


def _size(packed: np.ndarray) -> int:
    return math.isqrt(2 * len(packed))


def pack(stack: np.ndarray) -> np.ndarray:
    rows, columns, _ = _triangle_for(stack, len(stack))
    return stack[rows, columns]


def unpack(packed: np.ndarray) -> np.ndarray:
    return packed[_triangle_for(packed, _size(packed))[2]]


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
    if not isinstance(vectors, np.ndarray) or size * count < _FEW_CELLS:
        rows, columns, _ = _triangle_for(vectors, size)
        return vectors[rows] * vectors[columns]
    vectors = np.ascontiguousarray(vectors)
    packed = np.empty((packed_length(size), count), vectors.dtype)
    for j in range(size):
        first = j * (j + 1) // 2
        np.multiply(vectors[: j + 1], vectors[j], out=packed[first : first + j + 1])
    return packed


def tile_length(size: int) -> int:
    return max(256, _TILE_CELLS // max(size, 1) ** 2)


def tiles(count: int, length: int) -> Iterator[slice]:
    return (slice(first, min(first + length, count)) for first in range(0, count, length))


def invert(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses of a positive-definite stack, and the log determinants of those inverses."""
    if not isinstance(stack, np.ndarray):
        return _invert_on_device(stack)
    few = len(stack) > _SMALL_SIZE and stack.shape[2] < _FEW_MATRICES
    work = _invert_each if few else _invert_together
    if stack.dtype != np.float32:
        return work(stack)
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        inverse, log_dets = work(stack)
        if np.isfinite(log_dets).all() and (np.einsum("iib,iib->ib", stack, inverse) < _MOST_INFLATION).all():
            return inverse, log_dets
    raise IllConditionedError


def _invert_together(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cholesky's factors and then Takahashi's recursion, a column at a time for the whole stack.

    At these sizes LAPACK's cost for each call outweighs the arithmetic.
    """
    roots, inverse, pivots = (
        np.empty_like(stack),
        np.empty_like(stack),
        np.empty(stack.shape[1:], stack.dtype),
    )
    for j in range(len(stack)):
        column = stack[j, j:] - np.einsum("kib,kb->ib", roots[:j, j:], roots[:j, j])
        pivots[j] = column[0]
        np.divide(column, np.sqrt(column[0]), out=roots[j, j:])
    for j in reversed(range(len(stack))):
        slopes, rest = roots[j, j + 1 :] / -roots[j, j], slice(j + 1, None)
        inverse[rest, j] = np.einsum("ikb,ib->kb", inverse[rest, rest], slopes, out=inverse[j, rest])
        inverse[j, j] = 1 / pivots[j] + np.einsum("ib,ib->b", slopes, inverse[j, rest])
    return inverse, -np.log(pivots).sum(axis=0, dtype=float)


def _invert_each(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    roots = np.linalg.cholesky(stack.T)
    log_dets = -2 * np.log(np.einsum("bii->bi", roots)).sum(axis=1, dtype=float)
    triangular_inverse = lapack.get_lapack_funcs("trtri", (roots,))
    for root in roots:
        root[:] = triangular_inverse(root.T)[0].T
    return np.ascontiguousarray((roots.mT @ roots).T), log_dets


def _invert_on_device(stack: Any) -> tuple[Any, Any]:
    from jax.scipy.linalg import solve_triangular

    xp = namespace(stack)
    root = xp.linalg.cholesky(stack.T)
    half = solve_triangular(root, xp.broadcast_to(xp.eye(len(stack)), root.shape), lower=True)
    return (half.mT @ half).T, -2 * xp.log(xp.einsum("bii->bi", root)).sum(axis=1)


def congruence(packed: np.ndarray, transform: np.ndarray, overwrite: bool = False) -> np.ndarray:
    """T' A T for each packed A. Only a square T may `overwrite` them."""
    size, kept = transform.shape
    result = packed if overwrite else np.empty((packed_length(kept), packed.shape[1]), packed.dtype)
    transform = transform.astype(packed.dtype)
    for tile in tiles(packed.shape[1], tile_length(size)):
        half = np.tensordot(transform, unpack(packed[:, tile]), (0, 0))
        result[:, tile] = pack(transform.T @ half)
    return result
