"""The samples as the solver sees them. Nothing else in it depends on their number, or on where they are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from probgm.data import sources
from probgm.ggm.components import GAUSSIAN, LOG_2PI, Component
from probgm.ggm.data.dataset import MixtureData, Pieces
from probgm.ggm.data.margins import Margins, Modelled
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
from probgm.ggm.em.latent import definite, truncated_draws
from probgm.ggm.em.quadratic import gaussian_loss
from probgm.ggm.em.state import Mixture, Moments, diagonal, outer, pack, symmetric
from probgm.inference.passes import Passes, Placement

_LEAST_COUNT = 1e-100  # in single precision, responsibilities do reach zero


class Shape(NamedTuple):
    """What all subgroups share beside any hidden factors."""

    component: Component
    margins: Margins

    @property
    def is_plain(self) -> bool:
        return self.component.is_conjugate and self.margins.warp is None and self.margins.effects is None


@dataclass(frozen=True, eq=False)
class Rows:
    """Samples with any known labels, and the distribution that each component gives them.

    Sums run over all of them, wherever `placement` says. Results with an entry for each row are for those in
    memory, which of streamed data are a pilot sample with every known label in it.
    """

    values: np.ndarray  # (n, p): scaled, NaN where missing
    labels: np.ndarray | None = None  # (n,): the component, or -1
    component: Component = GAUSSIAN
    placement: Placement = field(default_factory=Placement)
    streamed: MixtureData | None = None
    margins: Margins = field(default_factory=Margins)
    design: np.ndarray | None = None  # (n, terms)
    given_moments: tuple[np.ndarray, np.ndarray] | None = None  # see `usual`

    @classmethod
    def of(cls, data: MixtureData, component: Component, placement: Placement | None = None) -> Rows:
        """The rows that shape the fit."""
        pilot = data.pilot()
        rows = cls.every(pilot, component).take(pilot.fitted)
        return replace(rows, placement=placement or Placement(), streamed=data if data.pieces else None)

    @classmethod
    def every(cls, data: MixtureData, component: Component) -> Rows:
        """All those that are held, in the order given."""
        return cls(
            data.values, data.labels, component, Placement(), None, data.margins, data.terms, data.usual
        )

    def __len__(self) -> int:
        return self._pieces.n_fitted if self._pieces else len(self.values)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.values.shape[1]

    @property
    def in_memory(self) -> Rows:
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
        if self.margins.levels.dropouts:
            return False
        return self._pieces.complete if self._pieces else not np.isnan(self.values).any()

    @cached_property
    def modelled(self) -> Modelled:
        return self.margins.apply(self.values, self.design)

    @property
    def n_observed(self) -> np.ndarray | int:
        return self.shape[1] if self.complete else (~np.isnan(self.modelled.values)).sum(axis=1)

    @cached_property
    def usual(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns' means and variances, without remote rows if preparation found any."""
        if self.given_moments is not None:
            return self.given_moments
        observed = np.ma.masked_invalid(self.values)
        return np.ma.filled(observed.mean(axis=0), 0), np.ma.filled(observed.var(axis=0), 0)

    def take(self, rows: np.ndarray | slice) -> Rows:
        labels, design = (None if x is None else x[rows] for x in (self.labels, self.design))
        return replace(
            self, values=self.values[rows], labels=labels, design=design, placement=Placement(), streamed=None
        )

    def thinned(self, most: int) -> Rows:
        """Evenly spaced rows of those in memory."""
        return (
            self if len(self.values) <= most else self.take(slice(None, None, len(self.values) // most + 1))
        )

    @property
    def shape_in_common(self) -> Shape:
        return Shape(self.component, self.margins)

    def under(self, shape: Shape) -> Rows:
        if shape.component == self.component and shape.margins is self.margins:
            return self
        return replace(self, component=shape.component, margins=shape.margins)

    def independent(self) -> Mixture:
        """One Gaussian of independent variables."""
        means, variances = self.usual
        precision = np.diag(1 / np.where(variances > 0, variances, 1))
        return Mixture.of(np.ones(1), pack(means[None], precision[None]))

    def log_likelihood(self, mixture: Mixture) -> float:
        if not self._are_fixed(mixture):
            return float(self._total(evidence, mixture)[0])
        moments, (n, p) = self._class_moments, self.shape
        labels = moments.counts @ np.log(mixture.weights)
        return float(labels - n * (gaussian_loss(mixture, moments) + 0.5 * p * LOG_2PI) + self._log_jacobian)

    def expect(self, mixture: Mixture) -> tuple[Moments, float]:
        """The E-step: each component's expected moments, and the log likelihood."""
        if self._are_fixed(mixture):
            return self._class_moments, self.log_likelihood(mixture)
        return self._expect(mixture)

    def refilled(self, mixture: Mixture, labelling: Mixture) -> Moments:
        """The E-step's moments, with the responsibilities that `labelling` gives."""
        return self._expect(mixture, Parameters.of(labelling))[0]

    def log_density(self, mixture: Mixture) -> np.ndarray:
        """(n,): of each row's observed values, and of its label where that is known."""
        return np.concatenate([each.log_density for each in self._posteriors(mixture)])

    def responsibilities(self, mixture: Mixture) -> np.ndarray:
        """(K, n): the probability of each component."""
        return np.hstack([each.responsibilities for each in self._posteriors(mixture)])

    def memberships(self, mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
        """(K, n) responsibilities and squared Mahalanobis distances."""
        shares, distances = zip(*(each[1:3] for each in self._posteriors(mixture)), strict=True)
        return np.hstack(shares), np.hstack(distances)

    def completed(self, mixture: Mixture) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(K, n) responsibilities and scale weights, and (K, p, n) residuals with missing values filled."""
        shares, distances, residuals = (
            np.concatenate(x, axis=-1)
            for x in zip(*(each[1:4] for each in self._posteriors(mixture)), strict=True)
        )
        weights = self.component.scale_weights(distances, np.maximum(self.n_observed, 1))
        return shares, weights * np.ones_like(shares), residuals

    def distances(self, mixture: Mixture) -> np.ndarray:
        """(n,): each row's squared Mahalanobis distance from its nearest component."""
        return np.concatenate([each.distances.min(axis=0) for each in self._posteriors(mixture)])

    def observed_together(self, mixture: Mixture) -> np.ndarray:
        """(K, p, p): the share of each component's rows that have both of two variables."""
        shown, cells = 1.0 * ~np.isnan(self.modelled.values.T), self.modelled.cells
        if cells is not None:  # an interval counts for the share of the latent variance that it removes
            inverse = 1 / diagonal(mixture.marginal_covariances)[:, cells.columns]
            lost = [
                np.einsum("kn,kdn,kd->dn", x.responsibilities, x.variances, inverse)
                for x in self._posteriors(mixture)
            ]
            shown[cells.columns] -= np.minimum(np.hstack(lost), 1)
        present, every = Moments.of(shown, self.responsibilities(mixture)), np.arange(len(shown))
        together = present.covariances + outer(present.means)
        together[:, every, every] = present.means
        return together

    def filled(self, mixture: Mixture) -> np.ndarray:
        """(n, p): the modelled values, with missing ones at their conditional means and latent ones drawn."""
        return self._completed(mixture, draw_missing=False)

    def drawn(self, mixture: Mixture) -> np.ndarray:
        """The same with missing values drawn too."""
        return self._completed(mixture, draw_missing=True)

    def _completed(self, mixture: Mixture, draw_missing: bool) -> np.ndarray:
        """Each draw is given the rest of its row in its likeliest subgroup, from the same random numbers."""
        values, cells, _ = self.modelled
        if self.complete and cells is None:
            return values
        if len(mixture) < self.n_classes:
            return replace(self, labels=None)._completed(mixture, draw_missing)
        parts = [
            (
                np.einsum("kn,kpn->np", shares, residuals + mixture.locations[:, :, None]),
                shares.argmax(axis=0),
            )
            for _, shares, _, residuals, *_ in self._posteriors(mixture)
        ]
        filled, groups = (np.concatenate(each) for each in zip(*parts, strict=True))
        filled = np.where(np.isnan(values) | (cells is not None), filled, values)
        precisions, rng = mixture.marginal_precisions, np.random.default_rng(0)
        sd = diagonal(precisions)[groups] ** -0.5
        if cells is not None:
            centres = filled.copy()
            for k, (mean, precision) in enumerate(zip(mixture.locations, precisions, strict=True)):
                centres[groups == k] -= (filled[groups == k] - mean) @ precision / precision.diagonal()
            d, rows = np.nonzero(cells.above > cells.below)
            at = rows, cells.columns[d]
            ends = values[at] + cells.below[d, rows], values[at] + cells.above[d, rows]
            filled[at] = truncated_draws(centres[at], sd[at], *ends, rng.uniform(1e-6, 1 - 1e-6, len(d)))
        if draw_missing:
            filled += np.isnan(values) * sd * rng.standard_normal(sd.shape)
        return filled

    def _expect(self, mixture: Mixture, labelling: Parameters | None = None) -> tuple[Moments, float]:
        """m_k = mu_k + sum r w e / sum r w, and S_k = sum r E[u (x - m_k)(x - m_k)'] / sum r."""
        log_likelihood, counts, weighted, first, second = self._total(sums, mixture, labelling)
        counts, weighted = np.maximum(counts, _LEAST_COUNT), np.maximum(weighted, _LEAST_COUNT)
        shift, scales = first / weighted[:, None], weighted / counts
        covariances = symmetric(second) / counts[:, None, None] - outer(shift * np.sqrt(scales)[:, None])
        if len(self.margins.levels.latent):
            covariances = definite(covariances)
        return Moments(counts, mixture.locations + shift, covariances, scales), float(log_likelihood)

    def _are_fixed(self, mixture: Mixture) -> bool:
        """With every label and value known, sufficient moments do not depend on the mixture."""
        known = self.all_known and self.complete and len(mixture) == self.n_classes
        plain = not self.margins if self._pieces else not len(self.margins.levels.latent)
        return known and plain and self.component.is_conjugate

    @cached_property
    def _log_jacobian(self) -> float:
        logs = self.modelled.log_jacobian
        return 0.0 if logs is None else float(logs.sum())

    @cached_property
    def _class_moments(self) -> Moments:
        if self._pieces:
            return self._expect(self.independent().take([0] * self.n_classes))[0]
        members = [self.modelled.values[self.labels == label] for label in range(self.n_classes)]
        each = ((float(len(rows)), rows.mean(axis=0), np.cov(rows.T, bias=True)) for rows in members)
        return Moments(*map(np.array, zip(*each, strict=True)))

    @property
    def _pieces(self) -> Pieces | None:
        return self.streamed.pieces if self.streamed else None

    @cached_property
    def _on_host(self) -> Rows:
        return self.take(slice(None))

    @cached_property
    def _chunks(self) -> list[Chunk]:
        return list(chunks_of(self.modelled, self.labels, self.complete))

    def _posteriors(self, mixture: Mixture) -> Iterator[Posterior]:
        parameters = self._parameters(mixture)
        return (posterior(self.component, chunk, parameters) for chunk in self._chunks)

    def _total(
        self, kernel: Callable[..., tuple[Any, ...]], mixture: Mixture, labelling: Parameters | None = None
    ) -> tuple[Any, ...]:
        """One pass: the sum over all chunks of a kernel of `estep`."""
        return self._passes.total(
            kernel, self.component, self._parameters(mixture)._replace(labelling=labelling)
        )

    def _parameters(self, mixture: Mixture) -> Parameters:
        exact = self.complete and not len(self.margins.levels.latent)
        return Parameters.of(mixture, exact and not self.placement.devices)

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
        pieces: Any = (
            (rows, held.margins.apply(data.scaling.apply(x), None))
            for rows, x in data.pieces.fitted.chunks(cells)
        )
    else:
        labels = held.labels
        pieces = ((span, held.modelled.take(span)) for span in sources.spans(*held.shape, cells=cells))
    for rows, modelled in pieces:
        known = None if labels is None else labels[rows]
        if placement.devices:
            yield from padded_chunks(modelled, known, max(cells or sources.PIECE_CELLS, modelled.values.size))
        else:
            yield from chunks_of(modelled, known, complete)
