"""The samples as the solver sees them. Nothing else in it depends on their number."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from probgm.ggm.em.estep import LOG_2PI, Chunk, Gaussians, Posterior, chunks_of, evidence, posterior, sums
from probgm.ggm.em.quadratic import gaussian_loss
from probgm.ggm.em.state import Mixture, Moments, outer, pack, symmetric

_LEAST_COUNT = 1e-100  # in single precision, responsibilities do reach zero


class AnyRows(ABC):
    """Rows that can be summed over, wherever they are."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def at_hand(self) -> "Rows":
        """Those in memory, to make starts from: all, or a sample with every known label in it."""

    @property
    @abstractmethod
    def all_known(self) -> bool: ...

    @property
    @abstractmethod
    def complete(self) -> bool: ...

    @abstractmethod
    def independent(self) -> Mixture:
        """One Gaussian of independent variables."""

    @abstractmethod
    def _total(self, kernel: Callable[..., tuple[Any, ...]], mixture: Mixture) -> tuple[Any, ...]:
        """One pass: the sum over all chunks of a kernel of `estep`."""

    def __len__(self) -> int:
        return self.shape[0]

    @cached_property
    def n_classes(self) -> int:
        """How many components, the first ones, are tied to a known label."""
        labels = self.at_hand.labels
        return 0 if labels is None else int(labels.max()) + 1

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

    def _expect(self, mixture: Mixture) -> tuple[Moments, float]:
        log_likelihood, counts, first, second = self._total(sums, mixture)
        counts = np.maximum(counts, _LEAST_COUNT)
        shift = first / counts[:, None]
        covariances = symmetric(second) / counts[:, None, None] - outer(shift)
        return Moments(counts, mixture.means + shift, covariances), float(log_likelihood)

    def _are_fixed(self, mixture: Mixture) -> bool:
        """With every label and value known, the moments do not depend on the mixture."""
        return self.all_known and self.complete and len(mixture) == self.n_classes

    @cached_property
    def _class_moments(self) -> Moments:
        return self._expect(self.independent().take([0] * self.n_classes))[0]


def independent_gaussian(means: np.ndarray, variances: np.ndarray) -> Mixture:
    precision = np.diag(1 / np.where(variances > 0, variances, 1))
    return Mixture.of(np.ones(1), pack(means[None], precision[None]))


@dataclass(frozen=True, eq=False)
class Rows(AnyRows):
    """Samples in memory, with what is known of their components."""

    values: np.ndarray  # (n, p), NaN where missing
    labels: np.ndarray | None = None  # (n,): the component, or -1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), self.values.shape[1]

    @property
    def at_hand(self) -> "Rows":
        return self

    @cached_property
    def all_known(self) -> bool:
        return self.labels is not None and bool((self.labels >= 0).all())

    @cached_property
    def complete(self) -> bool:
        return not np.isnan(self.values).any()

    @cached_property
    def chunks(self) -> list[Chunk]:
        return list(chunks_of(self.values, self.labels, self.complete))

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(self.values[rows], None if self.labels is None else self.labels[rows])

    def independent(self) -> Mixture:
        if self.complete:
            return independent_gaussian(self.values.mean(axis=0), self.values.var(axis=0))
        observed = np.ma.masked_invalid(self.values)
        return independent_gaussian(observed.mean(axis=0).filled(0), observed.var(axis=0).filled(0))

    def _total(self, kernel: Callable[..., tuple[Any, ...]], mixture: Mixture) -> tuple[Any, ...]:
        gaussians = Gaussians.of(mixture)
        total = kernel(None, self.chunks[0], gaussians)
        for chunk in self.chunks[1:]:
            total = tuple(a + b for a, b in zip(total, kernel(None, chunk, gaussians), strict=True))
        return total

    def _posteriors(self, mixture: Mixture) -> Iterator[Posterior]:
        gaussians = Gaussians.of(mixture)
        return (posterior(chunk, gaussians) for chunk in self.chunks)

    def distances(self, mixture: Mixture) -> np.ndarray:
        """(n,): each row's squared Mahalanobis distance from its nearest component."""
        each = (found.residuals for found in self._posteriors(mixture))
        return np.concatenate([((mixture.precisions @ d) * d).sum(axis=1).min(axis=0) for d in each])

    def log_density(self, mixture: Mixture) -> np.ndarray:
        """(n,): of each row's observed values, and of its label where that is known."""
        return np.concatenate([each.log_density for each in self._posteriors(mixture)])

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

    def observed_together(self, mixture: Mixture) -> np.ndarray:
        """(K, p, p): the share of each component's rows that have both of two variables."""
        present = Moments.of(1.0 * ~np.isnan(self.values.T), self.responsibilities(mixture))
        return present.covariances + outer(present.means)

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
