"""The E-step on one chunk of rows, with missing values and known labels, in NumPy or JAX."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from probgm.data.arrays import add_at, namespace, set_at
from probgm.ggm.components import LOG_2PI, Component, on_observed
from probgm.ggm.data.levels import Cells
from probgm.ggm.data.margins import Modelled
from probgm.ggm.em.latent import between, condition
from probgm.ggm.em.state import Mixture

_CHUNK_CELLS = 32_000  # small enough for a chunk's temporaries to stay in the cache
_LOG_TINY = -200.0  # smaller responsibilities would reach the slow denormal numbers
_MANY_VARIABLES = 64
_NEGLIGIBLE = 1e-16
_WIDTH_RATIO = 4  # between the numbers of missing values that a device compiles for


class Missing(NamedTuple):
    """The rows of a chunk that lack m values each, or at most m if they are padded."""

    rows: np.ndarray  # (r, 1)
    variables: np.ndarray  # (r, m): distinct within a row
    real: np.ndarray | None = None  # (r, m): false where an observed variable is there as padding


class Chunk(NamedTuple):
    """Consecutive rows, transposed, with the places of their missing values."""

    columns: np.ndarray  # (p, rows), NaN where missing
    missing: list[Missing]
    n_missing: np.ndarray | None  # (rows,), unless the data are complete
    labels: np.ndarray | None  # (rows,): the component, or -1 where it is unknown
    real: np.ndarray | None = None  # (rows,): false for padding
    cells: Cells | None = None
    log_jacobian: np.ndarray | None = None  # (rows,)


class Parameters(NamedTuple):
    """A mixture as plain arrays, which can go to a device."""

    means: np.ndarray  # (K, p, 1)
    precisions: Any
    constants: np.ndarray  # (K, 1): log pi_k + log |Theta_k / (2 pi)| / 2
    labelling: Parameters | None = None  # those that give the responsibilities in `sums`, if others do

    @classmethod
    def of(cls, mixture: Mixture, implicit: bool = False) -> Parameters:
        """If `implicit`, the precisions can only multiply, which is all that exact rows on the host need."""
        constants = np.log(mixture.weights) + 0.5 * (
            mixture.marginal_log_dets - mixture.means.shape[1] * LOG_2PI
        )
        precisions = _Implicit(mixture) if implicit else mixture.marginal_precisions
        return cls(mixture.locations[:, :, None], precisions, constants[:, None])


class _Implicit(NamedTuple):
    mixture: Mixture

    def __matmul__(self, vectors: np.ndarray) -> np.ndarray:
        return self.mixture.pulled(vectors)


class Posterior(NamedTuple):
    """The conditional distribution of a chunk's labels and missing values."""

    log_density: np.ndarray  # (rows,)
    responsibilities: np.ndarray  # (K, rows)
    distances: np.ndarray  # (K, rows): squared Mahalanobis distances of the observed values
    residuals: np.ndarray  # (K, p, rows): x - mu_k, with missing values at their conditional means
    covariances: list[np.ndarray]  # (K, r, m, m): Theta_mm^-1, for each `Missing`
    variances: Any  # (K, d, rows): of any latent values


def chunks_of(modelled: Modelled, labels: np.ndarray | None, complete: bool) -> Iterator[Chunk]:
    """For NumPy, in the rows' order."""
    values = modelled.values
    size = max(_CHUNK_CELLS // values.shape[1], 512)
    for span in (slice(start, start + size) for start in range(0, len(values), size)):
        missing, counts = ([], None) if complete else _by_count(np.isnan(values[span]))
        known = None if labels is None else labels[span]
        yield Chunk(
            np.ascontiguousarray(values[span].T), missing, counts, known, None, *modelled.take(span)[1:]
        )


def _by_count(absent: np.ndarray) -> tuple[list[Missing], np.ndarray]:
    counts = absent.sum(axis=1)
    batches = (np.flatnonzero(counts == m) for m in np.unique(counts[counts > 0]))
    return [Missing(r[:, None], np.nonzero(absent[r])[1].reshape(len(r), -1)) for r in batches], counts


def padded_chunks(modelled: Modelled, labels: np.ndarray | None, cells: int) -> Iterator[Chunk]:
    """For a device, which compiles for each shape: rows that lack about as many values, in a few lengths."""
    absent, p = np.isnan(modelled.values), modelled.values.shape[1]
    ladder, counts = np.minimum([0, *_WIDTH_RATIO ** np.arange(1, 8)], p), absent.sum(axis=1)
    widths = ladder[np.searchsorted(ladder, counts)]
    for m in map(int, np.unique(widths)):
        alike, size = np.flatnonzero(widths == m), max(cells // (p + m * m), 1)
        for rows in np.split(alike, range(size, len(alike), size)):
            length = min(1 << (len(rows) - 1).bit_length(), size)
            real, rows, missing = np.arange(length) < len(rows), np.resize(rows, length), []
            if m:
                variables = np.argsort(~absent[rows], axis=1, kind="stable")[:, :m]
                missing = [Missing(np.arange(length)[:, None], variables, absent[rows[:, None], variables])]
            known = None if labels is None else labels[rows]
            values, intervals, logs = modelled.take(rows)
            yield Chunk(values.T, missing, counts[rows] if m else None, known, real, intervals, logs)


def posterior(component: Component, chunk: Chunk, parameters: Parameters) -> Posterior:
    """r_ik is proportional to pi_k (|Theta_k| / |Theta_k,mm|)^(1/2) g(d_ik, p_i), of shape (K, rows).

    Row i has p_i observed values o and the missing ones m. With e = x - mu, the conditional mean of e_m is
    -Theta_mm^-1 Theta_mo e_o, and d is e' Theta e for the row so completed. With latent values, d is its
    mean under their q, and the entropy of q is added.
    """
    xp, variances = namespace(chunk.columns), None
    residuals, distances, constants, covariances = _complete(
        chunk, parameters, chunk.columns - parameters.means
    )
    if chunk.cells is not None:
        weights, columns = _evaluate(component.scale_weights, distances, chunk), chunk.cells.columns
        residuals, variances, entropy = condition(
            parameters.precisions, residuals, weights + 1e-30, chunk.cells
        )
        residuals, distances, constants, covariances = _complete(chunk, parameters, residuals)
        distances = distances + xp.einsum("kd,kdn->kn", parameters.precisions[:, columns, columns], variances)
        constants = constants + entropy

    log_joint = constants + _evaluate(component._log_kernel, distances, chunk)
    if chunk.labels is not None:
        others = (chunk.labels >= 0) & (chunk.labels != xp.arange(len(log_joint))[:, None])
        log_joint = xp.where(others, -np.inf, log_joint)
    log_density, shares = normalise(log_joint)
    if chunk.log_jacobian is not None:
        log_density = log_density + chunk.log_jacobian
    if chunk.real is not None:
        log_density, shares = log_density * chunk.real, shares * chunk.real
    return Posterior(log_density, shares, distances, residuals, covariances, variances)


def _complete(chunk: Chunk, parameters: Parameters, residuals: Any) -> tuple[Any, Any, Any, list[Any]]:
    """With the missing values integrated out: the residuals, distances, log constants and covariances."""
    xp = namespace(residuals)
    for missing in chunk.missing:
        residuals = _fill(residuals, missing, 0.0)
    gradients = parameters.precisions @ residuals
    distances, constants, covariances = (
        xp.einsum("kpn,kpn->kn", gradients, residuals),
        parameters.constants,
        [],
    )
    if chunk.missing:
        constants = constants + xp.zeros_like(distances)
    for missing in chunk.missing:
        rows, variables, real = missing
        block = parameters.precisions[:, variables[:, :, None], variables[:, None, :]]
        if real is None:
            covariance, count = xp.linalg.inv(block), variables.shape[1]
        else:
            both = real[:, :, None] & real[:, None, :]
            block = xp.where(both, block, xp.eye(variables.shape[1]))
            covariance, count = xp.linalg.inv(block) * both, real.sum(axis=1)
        gradient, at = gradients[:, variables, rows], (slice(None), rows[:, 0])
        fill = -xp.einsum("krab,krb->kra", covariance, gradient)
        residuals = _fill(residuals, missing, fill)
        distances = set_at(distances, at, abs(distances[at] + (gradient * fill).sum(axis=2)))
        constants = add_at(constants, at, 0.5 * (count * LOG_2PI - xp.linalg.slogdet(block)[1]))
        covariances.append(covariance)
    return residuals, distances, constants, covariances


def _evaluate(method: Any, distances: np.ndarray, chunk: Chunk) -> Any:
    most = chunk.missing[-1].variables.shape[1] if chunk.missing else 0
    return on_observed(method, distances, len(chunk.columns), chunk.n_missing, most)


def _fill(residuals: np.ndarray, missing: Missing, values: Any) -> np.ndarray:
    at = (slice(None), missing.variables, missing.rows)
    if missing.real is not None:
        values = namespace(residuals).where(missing.real, values, residuals[at])
    return set_at(residuals, at, values)


def normalise(log_joint: np.ndarray, log_tiny: float = _LOG_TINY) -> tuple[np.ndarray, np.ndarray]:
    """(..., K, n) log weights -> the log of their sum over K, and their shares of it."""
    xp = namespace(log_joint)
    top = log_joint.max(axis=-2, keepdims=True)
    shares = xp.exp(xp.maximum(log_joint - top, log_tiny))
    total = shares.sum(axis=-2, keepdims=True)
    shares /= total
    return (top + xp.log(total))[..., 0, :], shares


def evidence(component: Component, chunk: Chunk, parameters: Parameters) -> tuple[np.ndarray, ...]:
    """A chunk's log likelihood alone."""
    return (posterior(component, chunk, parameters).log_density.sum(),)


def sums(component: Component, chunk: Chunk, parameters: Parameters) -> tuple[np.ndarray, ...]:
    """A chunk's log likelihood and expected sufficient statistics, which add across chunks.

    With the scale weights w = E[u | x] they are the sums over rows of r (K,), r w (K,), r w e (K, p) and
    r (w e e' + Theta_mm^-1) (K, p, p), the last term in the block of the row's missing values. Latent values
    add r w times their variances v, and times their covariances -w theta_ij v_i v_j.
    """
    log_density, shares, distances, residuals, covariances, variances = posterior(
        component, chunk, parameters
    )
    if parameters.labelling is not None:
        shares = posterior(component, chunk, parameters.labelling).responsibilities
    weights = _evaluate(component.scale_weights, distances, chunk)
    weighted = shares * weights
    second = _weighted_squares(residuals, weighted)
    for missing, covariance in zip(chunk.missing, covariances, strict=True):
        second = _scatter(second, missing.variables, covariance * shares[:, missing.rows, None])
    if chunk.cells is not None:
        columns, spread = chunk.cells.columns, variances * weighted[:, None]
        block = spread.sum(axis=2)[:, None] * np.eye(len(columns))
        block -= between(parameters.precisions, chunk.cells) * (
            (variances * (weighted * weights)[:, None]) @ variances.mT
        )
        second = add_at(second, (slice(None), columns[:, None], columns), block)
    first = (residuals @ weighted[:, :, None])[:, :, 0]
    return log_density.sum(), shares.sum(axis=1), weighted.sum(axis=1), first, second


def _weighted_squares(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(K, p, p): sum w e e'. Among many variables nearly every row is in just one component."""
    if not isinstance(residuals, np.ndarray) or residuals.shape[1] < _MANY_VARIABLES:
        return (residuals * weights[:, None, :]) @ residuals.mT
    members = weights > _NEGLIGIBLE * weights.max(axis=0)
    blocks = (e[:, rows] * np.sqrt(w[rows]) for e, w, rows in zip(residuals, weights, members, strict=True))
    return np.array([block @ block.T for block in blocks])


def _scatter(matrices: Any, variables: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Add (K, r, m, m) blocks to (K, p, p) matrices, at each row's variables."""
    if not isinstance(matrices, np.ndarray):
        return matrices.at[:, variables[:, :, None], variables[:, None, :]].add(blocks)
    p = matrices.shape[1]
    cells = (variables[:, :, None] * p + variables[:, None, :]).ravel()
    for matrix, own in zip(matrices, blocks, strict=True):
        matrix += np.bincount(cells, own.ravel(), p * p).reshape(p, p)
    return matrices
