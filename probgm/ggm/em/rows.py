"""The samples as the solver sees them. Nothing else in it depends on their number, or on where they are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from probgm.data import sources
from probgm.ggm.components import GAUSSIAN, LOG_2PI, Component
from probgm.ggm.data.dataset import MixtureData, Pieces
from probgm.ggm.em.estep import (
    Chunk,
    Parameters,
    Posterior,
    chunks_of,
    evidence,
    padded_chunks,
    posterior,
    sums,
)
from probgm.ggm.em.quadratic import gaussian_loss
from probgm.ggm.em.state import Mixture, Moments, outer, pack, symmetric
from probgm.inference.passes import Passes, Placement

_LEAST_COUNT = 1e-100  # in single precision, responsibilities do reach zero


@dataclass(frozen=True, eq=False)
class Rows:
    """Samples with any known labels, and the distribution that each component gives them.

    Sums run over all of them, wherever `placement` says. Results with an entry for each row are for those in
    memory, which of streamed data are a pilot sample with every known label in it.
    """

    values: np.ndarray  # (n, p), NaN where missing
    labels: np.ndarray | None = None  # (n,): the component, or -1
    component: Component = GAUSSIAN
    placement: Placement = field(default_factory=Placement)
    streamed: MixtureData | None = None

    @classmethod
    def of(cls, data: MixtureData, component: Component, placement: Placement | None = None) -> "Rows":
        """The rows that shape the fit."""
        pilot = data.pilot()
        rows = cls(pilot.values, pilot.labels).take(pilot.fitted)
        return cls(
            rows.values, rows.labels, component, placement or Placement(), data if data.pieces else None
        )

    def __len__(self) -> int:
        return self._pieces.n_fitted if self._pieces else len(self.values)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.values.shape[1]

    @property
    def in_memory(self) -> "Rows":
        """Those to make starts from, with their sums on the host."""
        return self._on_host if self._pieces or self.placement.devices else self

    @cached_property
    def n_classes(self) -> int:
        """How many components, the first ones, are tied to a known label."""
        return 0 if self.labels is None else int(self.labels.max()) + 1

    @cached_property
    def all_known(self) -> bool:
        if self._pieces:
            return self._pieces.all_known
        return self.labels is not None and bool((self.labels >= 0).all())

    @cached_property
    def complete(self) -> bool:
        return self._pieces.complete if self._pieces else not np.isnan(self.values).any()

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(self.values[rows], None if self.labels is None else self.labels[rows], self.component)

    def independent(self) -> Mixture:
        """One Gaussian of independent variables."""
        if self._pieces:
            means, variances = self._pieces.means, self._pieces.variances
        else:
            means, variances = self._column_moments
        precision = np.diag(1 / np.where(variances > 0, variances, 1))
        return Mixture.of(np.ones(1), pack(means[None], precision[None]))

    def log_likelihood(self, mixture: Mixture) -> float:
        if not self._are_fixed(mixture):
            return float(self._total(evidence, mixture)[0])
        moments, (n, p) = self._class_moments, self.shape
        labels = moments.counts @ np.log(mixture.weights)
        return float(labels - n * (gaussian_loss(mixture, moments) + 0.5 * p * LOG_2PI))

    def expect(self, mixture: Mixture) -> tuple[Moments, float]:
        """The E-step: each component's expected moments, and the log likelihood."""
        if self._are_fixed(mixture):
            return self._class_moments, self.log_likelihood(mixture)
        return self._expect(mixture)

    def log_density(self, mixture: Mixture) -> np.ndarray:
        """(n,): of each row's observed values, and of its label where that is known."""
        return np.concatenate([each.log_density for each in self._posteriors(mixture)])

    def responsibilities(self, mixture: Mixture) -> np.ndarray:
        """(K, n): the probability of each component."""
        return np.hstack([each.responsibilities for each in self._posteriors(mixture)])

    def distances(self, mixture: Mixture) -> np.ndarray:
        """(n,): each row's squared Mahalanobis distance from its nearest component."""
        return np.concatenate([each.distances.min(axis=0) for each in self._posteriors(mixture)])

    def observed_together(self, mixture: Mixture) -> np.ndarray:
        """(K, p, p): the share of each component's rows that have both of two variables."""
        present = Moments.of(1.0 * ~np.isnan(self.values.T), self.responsibilities(mixture))
        return present.covariances + outer(present.means)

    def filled(self, mixture: Mixture) -> np.ndarray:
        """(n, p): the values, with each missing one at its conditional mean."""
        if self.complete:
            return self.values
        if len(mixture) < self.n_classes:
            return Rows(self.values, None, self.component).filled(mixture)
        means, found = mixture.means[:, :, None], self._posteriors(mixture)
        return np.vstack(
            [np.einsum("kn,kpn->np", each.responsibilities, each.residuals + means) for each in found]
        )

    def _expect(self, mixture: Mixture) -> tuple[Moments, float]:
        """m_k = mu_k + sum r w e / sum r w, and S_k = sum r E[u (x - m_k)(x - m_k)'] / sum r."""
        log_likelihood, counts, weighted, first, second = self._total(sums, mixture)
        counts, weighted = np.maximum(counts, _LEAST_COUNT), np.maximum(weighted, _LEAST_COUNT)
        shift, scales = first / weighted[:, None], weighted / counts
        covariances = symmetric(second) / counts[:, None, None] - outer(shift * np.sqrt(scales)[:, None])
        return Moments(counts, mixture.means + shift, covariances, scales), float(log_likelihood)

    def _are_fixed(self, mixture: Mixture) -> bool:
        """With every label and value known, sufficient moments do not depend on the mixture."""
        known = self.all_known and self.complete and len(mixture) == self.n_classes
        return known and self.component.is_conjugate

    @cached_property
    def _column_moments(self) -> tuple[np.ndarray, np.ndarray]:
        observed = self.values if self.complete else np.ma.masked_invalid(self.values)
        return np.ma.filled(observed.mean(axis=0), 0), np.ma.filled(observed.var(axis=0), 0)

    @cached_property
    def _class_moments(self) -> Moments:
        if self._pieces:
            return self._expect(self.independent().take([0] * self.n_classes))[0]
        members = [self.values[self.labels == label] for label in range(self.n_classes)]
        each = ((float(len(rows)), rows.mean(axis=0), np.cov(rows.T, bias=True)) for rows in members)
        return Moments(*map(np.array, zip(*each, strict=True)))

    @property
    def _pieces(self) -> Pieces | None:
        return self.streamed.pieces if self.streamed else None

    @cached_property
    def _on_host(self) -> "Rows":
        return self.take(slice(None))

    @cached_property
    def _chunks(self) -> list[Chunk]:
        return list(chunks_of(self.values, self.labels, self.complete))

    def _posteriors(self, mixture: Mixture) -> Iterator[Posterior]:
        parameters = Parameters.of(mixture)
        return (posterior(self.component, chunk, parameters) for chunk in self._chunks)

    def _total(self, kernel: Callable[..., tuple[Any, ...]], mixture: Mixture) -> tuple[Any, ...]:
        """One pass: the sum over all chunks of a kernel of `estep`."""
        return self._passes.total(kernel, self.component, Parameters.of(mixture))

    @cached_property
    def _passes(self) -> Passes:
        if self.in_memory is self:
            return Passes(self._chunks.copy, 0, self.placement)
        # Padding can double a piece, and the places of its missing values take as much again.
        n_bytes = (16 if self.complete else 32) * len(self) * self.shape[1] / self.placement.shards.count
        read = partial(_read, self.in_memory, self.streamed, self.placement, self.complete)
        return Passes(read, n_bytes, self.placement)


def _read(held: Rows, data: MixtureData | None, placement: Placement, complete: bool) -> Iterator[Chunk]:
    """This process's rows afresh, in chunks that suit the host or the devices."""
    cells = placement.piece_cells
    if data and data.pieces:
        labels = data.labels
        pieces: Any = ((rows, data.scaling.apply(x)) for rows, x in data.pieces.fitted.chunks(cells))
    else:
        labels = held.labels
        pieces = ((span, held.values[span]) for span in sources.spans(*held.shape, cells=cells))
    for rows, values in pieces:
        known = None if labels is None else labels[rows]
        if placement.devices:
            yield from padded_chunks(values, known, max(cells or sources.PIECE_CELLS, values.size))
        else:
            yield from chunks_of(values, known, complete)
