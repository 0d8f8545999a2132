"""The E-step on one chunk of rows, with missing values and known labels, in NumPy or JAX."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from probgm.data.arrays import namespace, set_at
from probgm.ggm.em.state import Mixture

LOG_2PI = float(np.log(2 * np.pi))
_CHUNK_CELLS = 32_000  # small enough for a chunk's temporaries to stay in the cache
_LOG_TINY = -200.0  # smaller responsibilities would reach the slow denormal numbers
_WIDTH_RATIO = 4  # between the numbers of holes that a device compiles for


class Holes(NamedTuple):
    """The rows of a chunk that lack m values each, or at most m if they are padded."""

    rows: np.ndarray  # (r, 1)
    variables: np.ndarray  # (r, m): distinct within a row
    real: np.ndarray | None = None  # (r, m): false where an observed variable is there as padding


class Chunk(NamedTuple):
    columns: np.ndarray  # (p, rows), NaN where missing
    holes: list[Holes]
    labels: np.ndarray | None  # (rows,): the component, or -1 where it is unknown
    real: np.ndarray | None = None  # (rows,): false for padding


class Gaussians(NamedTuple):
    """A mixture as plain arrays, which can go to a device."""

    means: np.ndarray  # (K, p, 1)
    precisions: np.ndarray
    constants: np.ndarray  # (K, 1): log weights and normalisers

    @classmethod
    def of(cls, mixture: Mixture) -> "Gaussians":
        constants = np.log(mixture.weights) + 0.5 * (mixture.log_dets - mixture.means.shape[1] * LOG_2PI)
        return cls(mixture.means[:, :, None], mixture.precisions, constants[:, None])


class Posterior(NamedTuple):
    """What a mixture says about the rows of one chunk."""

    log_density: np.ndarray  # (rows,)
    responsibilities: np.ndarray  # (K, rows)
    residuals: np.ndarray  # (K, p, rows): x - mu_k, with holes at their conditional means
    hole_covariances: list[np.ndarray]  # (K, r, m, m) for each set of holes


def chunks_of(values: np.ndarray, labels: np.ndarray | None, complete: bool) -> Iterator[Chunk]:
    """For NumPy, in the rows' order."""
    size = max(_CHUNK_CELLS // values.shape[1], 512)
    for span in (slice(start, start + size) for start in range(0, len(values), size)):
        holes = [] if complete else _find_holes(values[span])
        yield Chunk(np.ascontiguousarray(values[span].T), holes, None if labels is None else labels[span])


def _find_holes(values: np.ndarray) -> list[Holes]:
    missing = np.isnan(values)
    counts = missing.sum(axis=1)
    batches = (np.flatnonzero(counts == m) for m in np.unique(counts[counts > 0]))
    return [Holes(rows[:, None], np.nonzero(missing[rows])[1].reshape(len(rows), -1)) for rows in batches]


def padded_chunks(values: np.ndarray, labels: np.ndarray | None, cells: int) -> Iterator[Chunk]:
    """For a device, which compiles for each shape: rows with about as many holes, in a few lengths."""
    missing, p = np.isnan(values), values.shape[1]
    ladder = np.minimum([0, *_WIDTH_RATIO ** np.arange(1, 8)], p)
    widths = ladder[np.searchsorted(ladder, missing.sum(axis=1))]
    for m in map(int, np.unique(widths)):
        alike, size = np.flatnonzero(widths == m), max(cells // (p + m * m), 1)
        for rows in np.split(alike, range(size, len(alike), size)):
            length = min(1 << (len(rows) - 1).bit_length(), size)
            real, rows, holes = np.arange(length) < len(rows), np.resize(rows, length), []
            if m:
                variables = np.argsort(~missing[rows], axis=1, kind="stable")[:, :m]
                holes = [Holes(np.arange(length)[:, None], variables, missing[rows[:, None], variables])]
            yield Chunk(values[rows].T, holes, None if labels is None else labels[rows], real)


def posterior(chunk: Chunk, gaussians: Gaussians) -> Posterior:
    """r_ik is proportional to pi_k N(x_io | mu_k, Theta_k^-1), for the observed part o of row i.

    With d = x - mu, the missing part m has mean -Theta_mm^-1 Theta_mo d_o and covariance Theta_mm^-1, and
    the density of the observed part is that of the row so completed over that of the missing part.
    """
    xp, every = namespace(chunk.columns), slice(None)
    residuals = chunk.columns - gaussians.means
    for holes in chunk.holes:
        residuals = _fill(residuals, holes, 0.0)
    pulls = gaussians.precisions @ residuals
    deviance = xp.einsum("kpn,kpn->kn", pulls, residuals)

    hole_covariances = []
    for holes in chunk.holes:
        rows, variables, real = holes
        block = gaussians.precisions[:, variables[:, :, None], variables[:, None, :]]
        if real is None:
            covariance, count = xp.linalg.inv(block), variables.shape[1]
        else:
            both = real[:, :, None] & real[:, None, :]
            block = xp.where(both, block, xp.eye(variables.shape[1]))
            covariance, count = xp.linalg.inv(block) * both, real.sum(axis=1)
        pull, at = pulls[:, variables, rows], (every, rows[:, 0])
        fill = -xp.einsum("krab,krb->kra", covariance, pull)
        residuals = _fill(residuals, holes, fill)
        change = (pull * fill).sum(axis=2) + xp.linalg.slogdet(block)[1] - count * LOG_2PI
        deviance = set_at(deviance, at, deviance[at] + change)
        hole_covariances.append(covariance)

    log_joint = gaussians.constants - 0.5 * deviance
    if chunk.labels is not None:
        others = (chunk.labels >= 0) & (chunk.labels != xp.arange(len(log_joint))[:, None])
        log_joint = xp.where(others, -np.inf, log_joint)
    log_density, shares = normalise(log_joint)
    if chunk.real is not None:
        log_density, shares = log_density * chunk.real, shares * chunk.real
    return Posterior(log_density, shares, residuals, hole_covariances)


def _fill(residuals: np.ndarray, holes: Holes, values: Any) -> np.ndarray:
    at = (slice(None), holes.variables, holes.rows)
    if holes.real is not None:
        values = namespace(residuals).where(holes.real, values, residuals[at])
    return set_at(residuals, at, values)


def normalise(log_joint: np.ndarray, log_tiny: float = _LOG_TINY) -> tuple[np.ndarray, np.ndarray]:
    """(..., K, n) log weights -> the log of their sum over K, and their shares of it."""
    xp = namespace(log_joint)
    top = log_joint.max(axis=-2, keepdims=True)
    shares = xp.exp(xp.maximum(log_joint - top, log_tiny))
    total = shares.sum(axis=-2, keepdims=True)
    shares /= total
    return (top + xp.log(total))[..., 0, :], shares


def evidence(_: None, chunk: Chunk, gaussians: Gaussians) -> tuple[np.ndarray, ...]:
    """A chunk's log likelihood alone."""
    return (posterior(chunk, gaussians).log_density.sum(),)


def sums(_: None, chunk: Chunk, gaussians: Gaussians) -> tuple[np.ndarray, ...]:
    """A chunk's log likelihood and its sums of r, r E[d] and r E[d d'], which add across chunks."""
    log_density, shares, residuals, hole_covariances = posterior(chunk, gaussians)
    second = (residuals * shares[:, None, :]) @ residuals.mT
    for holes, covariance in zip(chunk.holes, hole_covariances, strict=True):
        second = _scatter(second, holes.variables, covariance * shares[:, holes.rows, None])
    first = (residuals @ shares[:, :, None])[:, :, 0]
    return log_density.sum(), shares.sum(axis=1), first, second


def _scatter(matrices: Any, variables: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Add (K, r, m, m) blocks to (K, p, p) matrices, at each row's variables."""
    if not isinstance(matrices, np.ndarray):
        return matrices.at[:, variables[:, :, None], variables[:, None, :]].add(blocks)
    p = matrices.shape[1]
    cells = (variables[:, :, None] * p + variables[:, None, :]).ravel()
    for matrix, own in zip(matrices, blocks, strict=True):
        matrix += np.bincount(cells, own.ravel(), p * p).reshape(p, p)
    return matrices
