"""q(W) for one view, and its exact update."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.ard import Spread
from probgm.gfa.cavi.problem import Block
from probgm.gfa.cavi.steps import step_length, variance_rate

_MASK_TILE = 512  # features whose mask is turned into floats at once


@dataclass(frozen=True, eq=False)
class DeferredSeconds:
    """`own_second` of a wide view, which is far larger than the rows' E[z z'] that it is made from."""

    common: np.ndarray  # packed: the sum over the rows that have every feature
    each: np.ndarray  # packed (., rows) for the other rows
    rows: np.ndarray
    observed: np.ndarray  # (samples, own)

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        observed = self.observed[:, index[1]]
        tiles = stacks.tiles(observed.shape[1], _MASK_TILE)
        sums = np.hstack([self.each @ observed[self.rows, tile].astype(float) for tile in tiles])
        return (sums + self.common[:, None])[index[0]]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.each), self.observed.shape[1]

    def select(self, kept: np.ndarray) -> DeferredSeconds:
        return replace(self, common=stacks.select(self.common, kept), each=stacks.select(self.each, kept))


class Anchor(NamedTuple):
    """The q(W) at which a view's pseudo-observations were made, and how far a step from it is trusted."""

    mean: np.ndarray  # (features, L)
    second: np.ndarray  # packed
    extremes: np.ndarray  # (L,) about the largest |z| of any row
    terms: int
    rate: float = 1.0

    def select(self, kept: np.ndarray) -> Anchor:
        return self._replace(
            mean=self.mean[:, kept], second=stacks.select(self.second, kept), extremes=self.extremes[kept]
        )


class ViewStatistics(NamedTuple):
    """All that one view's updates need from the rows."""

    cross: np.ndarray  # (features, L) Y' E[Z]
    second: np.ndarray  # (L, L) E[Z'Z] over the rows that have the view
    own_second: Any  # packed (., own): the same with each own feature's cell weights; or `DeferredSeconds`
    squares: np.ndarray  # (noise groups,) E[y^2]
    weights: np.ndarray  # (noise groups,) the cells' total weight
    anchor: Anchor | None = None  # for a view without noise

    @property
    def deferred(self) -> bool:
        return isinstance(self.own_second, DeferredSeconds)

    def select(self, kept: np.ndarray) -> ViewStatistics:
        return self._replace(
            anchor=self.anchor and self.anchor.select(kept),
            cross=self.cross[:, kept],
            second=self.second[np.ix_(kept, kept)],
            own_second=self.own_second.select(kept)
            if self.deferred
            else stacks.select(self.own_second, kept),
        )


@dataclass(frozen=True, eq=False)
class Loadings:
    """Gaussians with full covariances. Most features have Cov(w_d) = basis diag(spectrum_d) basis'."""

    mean: np.ndarray  # (features, L)
    basis: np.ndarray  # (L, L)
    spectrum: np.ndarray  # (noise groups, L)
    own_second: np.ndarray  # packed (., own): E[w w'] of the features that have their own covariance
    log_det: float  # of all the covariances together

    def shared_second(self, block: Block, weights: np.ndarray) -> np.ndarray:
        """sum_d weights_d E[w_d w_d'] over the features that are not `own`; weights are by noise group."""
        if len(block.own) == block.size:
            return np.zeros_like(self.basis)
        mean = np.delete(self.mean, block.own, axis=0) if len(block.own) and block.pooled else self.mean
        weighted = weights * block.shared
        means = (mean.T @ mean) * weights if block.pooled else (mean.T * weighted) @ mean
        return means + (self.basis * (weighted @ self.spectrum)) @ self.basis.T

    def second(self, block: Block) -> np.ndarray:
        """E[W'W]."""
        if not len(block.own):
            return self.mean.T @ self.mean + (self.basis * (block.shared @ self.spectrum)) @ self.basis.T
        return self.shared_second(block, np.ones(len(block.counts))) + stacks.unpack(
            self.own_second.sum(axis=1, dtype=float)
        )

    def variances(self, block: Block) -> np.ndarray:
        """(features, L)."""
        variances = np.empty((block.size, len(self.basis)))
        variances[:] = self.spectrum @ (self.basis**2).T
        if len(block.own):
            variances[block.own] = stacks.diagonal(self.own_second).T - self.mean[block.own] ** 2
        return variances

    def spread(self, block: Block, terms: int) -> Spread:
        """The factors' squared means and variances."""
        mean = self.mean[:, terms:]
        if block.pooled and not len(block.own):
            variances = block.size * self.spectrum @ (self.basis[terms:] ** 2).T
            return Spread(np.einsum("dk,dk->k", mean, mean)[None], variances)
        return Spread(mean**2, self.variances(block)[:, terms:])

    def covariances(self, block: Block, features: np.ndarray) -> np.ndarray:
        """Packed Cov(w_d) for some features."""
        spectrum = self.spectrum[np.zeros_like(features) if block.pooled else features]
        packed = stacks.outer(self.basis) @ spectrum.T
        own = np.isin(features, block.own)
        second = self.own_second[:, np.searchsorted(block.own, features[own])]
        packed[:, own] = second - stacks.outer(self.mean[features[own]].T)
        return packed

    def moved(self, block: Block, mean: np.ndarray) -> Loadings:
        """The same covariances about other means. It takes this one's `own_second`, and overwrites it."""
        for tile in stacks.tiles(len(block.own), stacks.tile_length(len(self.basis))):
            features = block.own[tile]
            new, old = (each[features].T.astype(self.own_second.dtype) for each in (mean, self.mean))
            self.own_second[:, tile] += stacks.outer(new) - stacks.outer(old)
        return Loadings(mean, self.basis, self.spectrum, self.own_second, self.log_det)

    def transformed(
        self, block: Block, transform: np.ndarray, log_det: float, overwrite: bool = False
    ) -> Loadings:
        """q of W T, given log |det T|. With `overwrite` it takes this one's `own_second`."""
        own_second = self.own_second
        if len(block.own):
            own_second = stacks.congruence(own_second, transform, overwrite)
        log_det = self.log_det + 2 * block.size * log_det
        return Loadings(self.mean @ transform, transform.T @ self.basis, self.spectrum, own_second, log_det)


def loadings_at(block: Block, mean: np.ndarray, variance: np.ndarray | None = None) -> Loadings:
    """Independent loadings, to start from or to plug in. They have no entropy, and by default no variance."""
    size = mean.shape[1]
    own_second, spectrum = (
        stacks.outer(mean[block.own].T.astype(block.dtype)),
        np.zeros((len(block.counts), size)),
    )
    if variance is not None:
        own_second[stacks.diagonal(np.arange(len(own_second)))] += variance[block.own].T
        spectrum = variance.mean(axis=0, keepdims=True) if block.pooled else variance
    return Loadings(mean, np.eye(size), spectrum, own_second, 0.0)


def update_loadings(
    block: Block, statistics: ViewStatistics, precision: np.ndarray, noise: np.ndarray
) -> tuple[Loadings, np.ndarray]:
    """Cov(w_d)^-1 = diag(precision) + tau_d E[Z'Z], and E[w_d] = tau_d Cov(w_d) E[Z]' y_d.

    Also returns each noise group's expected squared residual. One generalised eigendecomposition of
    (E[Z'Z], diag(precision)) diagonalises every feature's covariance, whatever its tau. Where every
    feature is `own`, each may have its own row of `precision`.
    """
    own_precision = np.broadcast_to(precision, (len(block.own), precision.shape[-1]))
    precision = precision[0] if precision.ndim == 2 else precision
    scale = precision**-0.5
    strengths, axes = np.linalg.eigh(statistics.second * scale * scale[:, None])
    strengths = np.maximum(strengths, 0)
    basis = axes * scale[:, None]
    kind = block.dtype
    spectrum = 1 / (1 + noise.astype(kind)[:, None] * strengths.astype(kind))
    log_det = block.shared @ (np.log(spectrum) @ np.ones(len(basis), kind))
    log_det += 2 * block.shared.sum() * np.log(scale).sum()

    projected = (statistics.cross @ basis).astype(kind, copy=False)
    if len(block.own):
        projected[block.own] = 0
    solved = projected * (noise.astype(kind)[:, None] * spectrum)
    mean = (solved @ basis.T.astype(kind)).astype(float, copy=False)
    # In this basis, 2 E[w]'c - E[w]' E[Z'Z] E[w] is a weighted sum of the squares of c.
    solved *= projected
    explained = block.by_group(np.einsum("dl,dl->d", solved, 1 + spectrum).astype(float))
    spectrum = spectrum.astype(float, copy=False)
    residuals = statistics.squares - explained + block.shared * (spectrum @ strengths)

    own_second = np.empty(statistics.own_second.shape, block.dtype)
    if len(block.own):
        own_residuals = np.zeros(block.size)
        own_noise = block.at_own(noise).astype(block.dtype)
        for tile in stacks.tiles(len(block.own), stacks.tile_length(len(precision))):
            features = block.own[tile]
            cross = np.ascontiguousarray(statistics.cross[features].T, block.dtype)
            second = statistics.own_second[:, tile].astype(block.dtype, copy=False)
            own_mean, own_second[:, tile], tile_log_det = _solve_each(
                cross, second, own_precision[tile].T, own_noise[tile]
            )
            if statistics.anchor is not None:
                own_mean, own_second[:, tile], tile_log_det = _safeguarded(
                    statistics.anchor,
                    tile,
                    statistics.weights[features],
                    own_mean,
                    own_second[:, tile],
                    tile_log_det,
                )
            quadratic = stacks.multiplicity(second).astype(block.dtype) @ (second * own_second[:, tile])
            own_residuals[features] = quadratic - 2 * np.einsum("ld,ld->d", own_mean, cross)
            mean[features] = own_mean.T
            log_det += tile_log_det
        residuals += block.by_group(own_residuals)
    return Loadings(mean, basis, spectrum, own_second, float(log_det)), residuals


def _solve_each(
    cross: np.ndarray, second: np.ndarray, precision: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The means (L, features), packed second moments and total log determinant, one solve a feature."""
    inverse = stacks.unpack(second * noise)
    np.einsum("iid->id", inverse)[...] += precision
    covariance, log_dets = stacks.invert(inverse)
    mean = np.einsum("ijd,jd->id", covariance, cross * noise)
    return mean, stacks.pack(covariance) + stacks.outer(mean), float(log_dets.sum())


def _safeguarded(
    anchor: Anchor, tile: slice, weights: np.ndarray, mean: np.ndarray, second: np.ndarray, log_det: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """What `_solve_each` found, as far from the anchor as can be trusted."""
    start, covariance = anchor.mean[tile].T.astype(mean.dtype), second - stacks.outer(mean)
    reach = np.sqrt(anchor.extremes**2 @ (mean - start) ** 2)
    mean = start + (anchor.rate * step_length(reach)).astype(mean.dtype) * (mean - start)
    old = anchor.second[:, tile]
    if anchor.rate < 1:
        covariance += (1 - anchor.rate) * (old - stacks.outer(start) - covariance)
        log_det = float(np.linalg.slogdet(stacks.unpack(covariance).T)[1].sum())
    elif (rates := variance_rate(weights)).min() < 1:
        ratios = np.maximum(stacks.diagonal(old) - start**2, 0) / stacks.diagonal(covariance)
        scales = np.sqrt(rates + (1 - rates) * ratios)
        scales[anchor.terms :] = 1
        covariance *= stacks.outer(scales.astype(mean.dtype))
        log_det += 2 * float(np.log(scales).sum())
    return mean, covariance + stacks.outer(mean), log_det
