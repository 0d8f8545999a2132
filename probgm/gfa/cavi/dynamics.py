"""What a fit knows of its samples' order: each factor's process, and each feature's autoregression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probgm.data.timeline import Timeline
from probgm.priors.autoregression import innovation_share
from probgm.priors.pieces import Pieces
from probgm.priors.smooth import Kernel, inflation, kernel_bounds, variances

_MARGIN = 1e-9  # a sampler cannot start on a bound


@dataclass(frozen=True, eq=False)
class Dynamics:
    timeline: Timeline
    kernels: np.ndarray  # (K, 4) each factor's `Kernel`
    # (samples, K) independent terms exp(linear z - precision z^2 / 2) that stand in for the data. Under the
    # processes they give the factors' posterior means again, and so let new samples join the series.
    precision: np.ndarray
    linear: np.ndarray
    partials: Sequence[np.ndarray]  # of each view's noise, (order, features)

    @cached_property
    def inflation(self) -> np.ndarray:
        """(K, 1 + K): how many times more a factor's mean, and its product with another, vary."""
        return inflation([Kernel(*each) for each in self.kernels.tolist()], self.pieces)

    def dependence(self, axes: np.ndarray) -> np.ndarray:
        """(K,): each factor's variance along centred, orthonormal `axes`, over that in any direction."""
        count, ratios = len(axes), []
        for kernel, level in zip(self.kernels.tolist(), self.inflation[:, 0], strict=True):
            about_mean = max((count - level) / (count - 1), 1 / count)
            ratios.append(variances(Kernel(*kernel), self.pieces, axes).mean() / about_mean)
        return np.maximum(ratios, 1)

    @cached_property
    def pieces(self) -> Pieces:
        return Pieces.of(self.timeline.points, self.timeline.series)

    @property
    def is_void(self) -> bool:
        """Whether the samples were found to be independent."""
        return not self.kernels[:, 0].any() and not any(map(len, self.partials))

    def sites(self, views: Sequence[str], values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Its values for the declaration, in which tau is the precision of the noise's innovations."""
        low, high = np.array(kernel_bounds(self.pieces))
        inside = np.clip(self.kernels, low + _MARGIN, high - _MARGIN)
        sites = {f"factors.{name}": x for name, x in zip(Kernel._fields, inside.T, strict=True)}
        for view, partials in zip(views, self.partials, strict=True):
            if len(partials):
                tau = values[f"{view}.tau"]
                sites |= {
                    f"{view}.partials": partials,
                    f"{view}.tau": tau / innovation_share(partials)[: len(tau)],
                }
        return sites

    def arranged(self, arrangement: np.ndarray) -> Dynamics:
        """Under a signed permutation, which may leave factors out."""
        order = np.abs(arrangement).argmax(axis=0) if arrangement.size else np.zeros(0, int)
        return replace(
            self,
            kernels=self.kernels[order],
            precision=self.precision[:, order],
            linear=self.linear @ arrangement,
        )
