"""The pass over the rows: the E-step, in chunks, with missing values and known labels.

Nothing else in the solver depends on the number of samples.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probgm.ggm.quadratic import gaussian_loss
from probgm.ggm.state import Mixture, Moments, outer, pack, symmetric

_LOG_2PI = np.log(2 * np.pi)
_CHUNK_CELLS = 32_000  # small enough for a chunk's temporaries to stay in the cache
_LOG_TINY = -200.0  # smaller responsibilities would reach the slow denormal numbers


class Holes(NamedTuple):
    """The rows of a chunk that lack the same number m of values."""

    rows: np.ndarray  # (r, 1)
    variables: np.ndarray  # (r, m)


class Chunk(NamedTuple):
    columns: np.ndarray  # (p, rows), NaN where missing
    holes: list[Holes]
    labels: np.ndarray | None  # (rows,): the component, or -1 where it is unknown


class Posterior(NamedTuple):
    """What a mixture says about the rows of one chunk."""

    log_density: np.ndarray  # (rows,)
    responsibilities: np.ndarray  # (K, rows)
    residuals: np.ndarray  # (K, p, rows): x - mu_k, with holes at their conditional means
    hole_covariances: list[np.ndarray]  # (K, r, m, m) for each set of holes


@dataclass(frozen=True, eq=False)
class Rows:
    """Samples, with what is known of their components."""

    values: np.ndarray  # (n, p), NaN where missing
    labels: np.ndarray | None = None  # (n,): the component, or -1

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def n_classes(self) -> int:
        """How many components, the first ones, are tied to a known label."""
        return 0 if self.labels is None else int(self.labels.max()) + 1

    @cached_property
    def all_known(self) -> bool:
        return self.labels is not None and bool((self.labels >= 0).all())

    @cached_property
    def complete(self) -> bool:
        return not np.isnan(self.values).any()

    @cached_property
    def chunks(self) -> list[Chunk]:
        size = max(_CHUNK_CELLS // self.values.shape[1], 512)
        spans = [slice(start, start + size) for start in range(0, len(self), size)]
        return [
            Chunk(
                np.ascontiguousarray(self.values[span].T),
                [] if self.complete else _find_holes(self.values[span]),
                None if self.labels is None else self.labels[span],
            )
            for span in spans
        ]

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(self.values[rows], None if self.labels is None else self.labels[rows])

    def independent(self) -> Mixture:
        """One Gaussian of independent variables."""
        variances = np.nanvar(self.values, axis=0)
        precision = np.diag(1 / np.where(variances > 0, variances, 1))
        return Mixture.of(np.ones(1), pack(np.nanmean(self.values, axis=0)[None], precision[None]))

    def _posteriors(self, mixture: Mixture) -> Iterator[Posterior]:
        return (_posterior(chunk, mixture) for chunk in self.chunks)

    def distances(self, mixture: Mixture) -> np.ndarray:
        """(n,): each row's squared Mahalanobis distance from its nearest component."""
        each = (posterior.residuals for posterior in self._posteriors(mixture))
        return np.concatenate([((mixture.precisions @ d) * d).sum(axis=1).min(axis=0) for d in each])

    def log_density(self, mixture: Mixture) -> np.ndarray:
        """(n,): of each row's observed values, and of its label where that is known."""
        return np.concatenate([each.log_density for each in self._posteriors(mixture)])

    def log_likelihood(self, mixture: Mixture) -> float:
        if not self._are_fixed(mixture):
            return float(self.log_density(mixture).sum())
        moments, (n, p) = self._class_moments, self.values.shape
        labels = moments.counts @ np.log(mixture.weights)
        return float(labels - n * (gaussian_loss(mixture, moments) + 0.5 * p * _LOG_2PI))

    def _are_fixed(self, mixture: Mixture) -> bool:
        """With every label and value known, the moments do not depend on the mixture."""
        return self.all_known and self.complete and len(mixture) == self.n_classes

    @cached_property
    def _class_moments(self) -> Moments:
        members = [self.values[self.labels == label] for label in range(self.n_classes)]
        return Moments(
            np.array([float(len(rows)) for rows in members]),
            np.array([rows.mean(axis=0) for rows in members]),
            np.array([np.cov(rows.T, bias=True) for rows in members]),
        )

    def responsibilities(self, mixture: Mixture) -> np.ndarray:
        """(K, n)."""
        return np.hstack([each.responsibilities for each in self._posteriors(mixture)])

    def filled(self, mixture: Mixture) -> np.ndarray:
        """(n, p): the values, with each missing one at its conditional mean."""
        if self.complete:
            return self.values
        if len(mixture) < self.n_classes:
            return Rows(self.values).filled(mixture)
        means = mixture.means[:, :, None]
        return np.vstack(
            [
                np.einsum("kn,kpn->np", each.responsibilities, each.residuals + means)
                for each in self._posteriors(mixture)
            ]
        )

    def expect(self, mixture: Mixture) -> tuple[Moments, float]:
        """The E-step: each component's expected moments, and the log likelihood."""
        if self._are_fixed(mixture):
            return self._class_moments, self.log_likelihood(mixture)
        sums = (_sums(chunk, _posterior(chunk, mixture)) for chunk in self.chunks)
        total = next(sums)
        for more in sums:
            total = tuple(a + b for a, b in zip(total, more, strict=True))
        log_likelihood, counts, first, second = total
        shift = first / counts[:, None]
        covariances = symmetric(second) / counts[:, None, None] - outer(shift)
        return Moments(counts, mixture.means + shift, covariances), float(log_likelihood)


def _find_holes(values: np.ndarray) -> list[Holes]:
    missing = np.isnan(values)
    counts = missing.sum(axis=1)
    batches = (np.flatnonzero(counts == m) for m in np.unique(counts[counts > 0]))
    return [Holes(rows[:, None], np.nonzero(missing[rows])[1].reshape(len(rows), -1)) for rows in batches]


def _posterior(chunk: Chunk, mixture: Mixture) -> Posterior:
    """r_ik is proportional to pi_k N(x_io | mu_k, Theta_k^-1), for the observed part o of row i.

    With d = x - mu, the missing part m has mean -Theta_mm^-1 Theta_mo d_o and covariance Theta_mm^-1, and
    the density of the observed part is that of the row so completed over that of the missing part.
    """
    residuals = chunk.columns - mixture.means[:, :, None]
    for rows, variables in chunk.holes:
        residuals[:, variables, rows] = 0
    pulls = mixture.precisions @ residuals
    deviance = np.einsum("kpn,kpn->kn", pulls, residuals)

    hole_covariances = []
    for rows, variables in chunk.holes:
        block = mixture.precisions[:, variables[:, :, None], variables[:, None, :]]
        covariance = np.linalg.inv(block)
        pull = pulls[:, variables, rows]
        fill = -np.einsum("krab,krb->kra", covariance, pull)
        residuals[:, variables, rows] = fill
        deviance[:, rows[:, 0]] += (
            (pull * fill).sum(axis=2) + np.linalg.slogdet(block)[1] - variables.shape[1] * _LOG_2PI
        )
        hole_covariances.append(covariance)

    constants = np.log(mixture.weights) + 0.5 * (mixture.log_dets - len(chunk.columns) * _LOG_2PI)
    log_joint = constants[:, None] - 0.5 * deviance
    if chunk.labels is not None:
        log_joint[(chunk.labels >= 0) & (chunk.labels != np.arange(len(mixture))[:, None])] = -np.inf
    return Posterior(*normalise(log_joint), residuals, hole_covariances)


def normalise(log_joint: np.ndarray, log_tiny: float = _LOG_TINY) -> tuple[np.ndarray, np.ndarray]:
    """(..., K, n) log weights -> the log of their sum over K, and their shares of it."""
    top = log_joint.max(axis=-2, keepdims=True)
    shares = np.exp(np.maximum(log_joint - top, log_tiny))
    total = shares.sum(axis=-2, keepdims=True)
    shares /= total
    return (top + np.log(total))[..., 0, :], shares


def _sums(chunk: Chunk, posterior: Posterior) -> tuple[np.ndarray, ...]:
    """A chunk's log likelihood and its sums of r, r E[d] and r E[d d'], which add across chunks."""
    shares, residuals = posterior.responsibilities, posterior.residuals
    second = (residuals * shares[:, None, :]) @ residuals.mT
    p = len(chunk.columns)
    for (rows, variables), covariance in zip(chunk.holes, posterior.hole_covariances, strict=True):
        cells = (variables[:, :, None] * p + variables[:, None, :]).ravel()
        for total, weighted in zip(second, covariance * shares[:, rows, None], strict=True):
            total += np.bincount(cells, weighted.ravel(), p * p).reshape(p, p)
    first = (residuals @ shares[:, :, None])[:, :, 0]
    return posterior.log_density.sum(), shares.sum(axis=1), first, second
