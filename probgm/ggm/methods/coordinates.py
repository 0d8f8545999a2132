"""Coordinates in which a mixture's posterior is close to a standard normal, for SVI and NUTS."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probgm.ggm.em.state import diagonal
from probgm.ggm.posterior.conjugate import Conjugate


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Log odds of the weights, whitened means, and Theta = R A A' R' about the centre R R'.

    A is lower triangular with its diagonal on the log scale. Under a Wishart its entries are independent
    (Bartlett's decomposition), so a guide with independent coordinates loses almost nothing.
    """

    conjugate: Conjugate

    @property
    def size(self) -> int:
        k, p = self.conjugate.centre.means.shape
        return k - 1 + k * (p + p * (p + 1) // 2)

    def place(self, point: Any) -> tuple[dict[str, Any], Any]:
        """The sites at a NumPy or JAX point, and the log determinant of the map to them."""
        xp, centre = point.__array_namespace__(), self.conjugate.centre
        counts, sizes, (k, p) = self.conjugate.moments.counts, self.conjugate.sizes, centre.means.shape
        blocks = point[k - 1 :].reshape(k, -1)

        odds_root = np.linalg.cholesky(np.diag(1 / counts[:-1]) + 1 / counts[-1])
        odds = counts * xp.exp(xp.concat([odds_root @ point[: k - 1], xp.zeros(1)]))
        weights = odds / odds.sum()

        mean_roots = np.linalg.inv(centre.roots).mT / np.sqrt(counts)[:, None, None]
        means = centre.means + (mean_roots @ blocks[:, :p, None])[..., 0]

        place = np.zeros((p, p), int)
        place[np.tril_indices(p)] = p + np.arange(p * (p + 1) // 2)
        errors = (np.tri(p, k=-1) + np.eye(p) / np.sqrt(2)) / np.sqrt(sizes)[:, None, None]
        entries = blocks[:, place] * errors
        roots = np.array(centre.roots) @ xp.where(np.eye(p, dtype=bool), xp.exp(entries), entries)

        linear = (odds_root.diagonal(), diagonal(mean_roots), errors[errors > 0])
        constant = sum(xp.log(scales).sum() for scales in linear)
        constant += k * p * np.log(2) + (p + 1) * xp.sum(centre.log_dets) / 2
        log_jacobian = constant + xp.log(weights).sum() + (diagonal(entries) * (p + 1 - np.arange(p))).sum()
        return {"weights": weights, "means": means, "precisions": roots @ roots.mT}, log_jacobian
