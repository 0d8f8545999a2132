"""q(z) for the rows of one chunk, and its exact update.

It is written over the arrays' namespace, and so runs on NumPy and on JAX.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from probgm.data.arrays import add_at, namespace, set_at
from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.loadings import Loadings
from probgm.gfa.cavi.problem import Block, Chunk
from probgm.likelihoods.family import NONE

_FEATURE_TILE = 2048


class Pseudo(NamedTuple):
    """Gaussian pseudo-observations: a cell adds tau (response eta - weight eta^2 / 2) to the ELBO."""

    response: np.ndarray  # (rows, features)
    weights: Any  # without noise, where tau is 1; else None, as an observed cell weighs 1
    squares: np.ndarray | float  # (features,) with noise: the sum of E[y^2]
    bound: (
        np.ndarray | float
    )  # without noise, each row's E log p(y | s); else what the noise's terms leave out
    score: Any = NONE  # of the likelihood's variables
    information: Any = NONE


ChunkPseudo = Sequence[Pseudo | None]  # one for each view


class MomentArrays(NamedTuple):
    """A `ViewMoments`'s arrays alone, which can go to a device."""

    mean: np.ndarray
    weighted_mean: np.ndarray
    noise: np.ndarray
    own_noise: np.ndarray
    own_second: np.ndarray
    shared_precision: np.ndarray
    whole_precision: np.ndarray
    point: np.ndarray
    defers: None = None


class ViewMoments:
    """Moments of one view's q(W) and q(tau) that the update of q(z) uses."""

    def __init__(
        self,
        block: Block,
        loadings: Loadings,
        noise: np.ndarray,
        defers: bool = False,
        point: np.ndarray | None = None,
    ) -> None:
        self.block, self.loadings, self.noise = block, loadings, noise
        self.point = block.first_point if point is None else point  # of the likelihood's variables
        self.defers = defers  # whether the view's statistics hold `DeferredSeconds`
        self.mean, self.own_noise = loadings.mean, noise[:0]
        self.own_second = loadings.own_second.astype(block.dtype, copy=False)
        self.weighted_mean = loadings.mean * noise[:, None]
        # sum_d tau_d E[w_d w_d'], without and with the own features
        self.shared_precision = self.whole_precision = loadings.shared_second(block, noise)
        if len(block.own):
            self.own_noise = block.at_own(noise)
            self.whole_precision = self.shared_precision + stacks.unpack(loadings.own_second @ self.own_noise)

    @cached_property
    def single(self) -> ViewMoments:
        block = replace(self.block, dtype=np.float32)
        return ViewMoments(block, self.loadings, self.noise, self.defers, self.point)

    def padded(self, extra: int) -> MomentArrays:
        """With more factors, whose loadings are zero: they keep their prior, and add nothing to the bound."""
        mean, weighted_mean = (np.pad(x, ((0, 0), (0, extra))) for x in (self.mean, self.weighted_mean))
        shared, whole = (np.pad(x, (0, extra)) for x in (self.shared_precision, self.whole_precision))
        own_second = np.zeros((stacks.packed_length(len(shared)), len(self.own_noise)))
        if len(self.own_noise):
            own_second[: len(self.own_second)] = self.own_second
        return MomentArrays(
            mean, weighted_mean, self.noise, self.own_noise, own_second, shared, whole, self.point
        )


AllMoments = Sequence[ViewMoments | MomentArrays]


class Factors(NamedTuple):
    """q(z) for the rows of one chunk."""

    mean: np.ndarray  # (rows, L), the design included
    covariance: np.ndarray  # (K, K) for a uniform chunk, else (K, K, rows)
    log_det: np.ndarray | float  # of each covariance
    own_precisions: Sequence[Any] = ()  # for each view that defers, packed (., rows): its own features' share


def responses(chunk: Chunk, pseudo: ChunkPseudo) -> list[np.ndarray | None]:
    return [
        None if view is None else view.values[chunk.rows] if cells is None else cells.response
        for view, cells in zip(chunk.views, pseudo, strict=True)
    ]


def linear_terms(chunk: Chunk, moments: AllMoments, values: Sequence[np.ndarray | None]) -> np.ndarray:
    """(rows, L): sum_d tau_d y_d E[w_d]."""
    design = chunk.design[chunk.rows]
    total = namespace(design).zeros((len(design), moments[0].weighted_mean.shape[1]))
    for view, view_moments, response in zip(chunk.views, moments, values, strict=True):
        if response is not None:
            total += chunk.weigh(
                view, response @ view_moments.weighted_mean.astype(response.dtype, copy=False)
            )
    return total


def infer_factors(
    chunk: Chunk, moments: AllMoments, values: Sequence[np.ndarray | None], pseudo: ChunkPseudo
) -> Factors:
    """Cov(z)^-1 = I + sum_d tau_d E[w_d w_d'] and E[z] = Cov(z) sum_d tau_d y_d E[w_d], over its cells."""
    design = chunk.design[chunk.rows]
    xp, terms, size = namespace(design), design.shape[1], moments[0].weighted_mean.shape[1]
    mean = linear_terms(chunk, moments, values)
    if chunk.uniform:
        precision = xp.eye(size)
        for view_moments, response in zip(moments, values, strict=True):
            if response is not None:
                precision += view_moments.whole_precision
        root = xp.linalg.cholesky(precision[terms:, terms:])
        covariance = xp.linalg.inv(precision[terms:, terms:])
        log_det = -2 * xp.log(root.diagonal()).sum()
        solve = set_at(xp.zeros((size, size)), np.s_[terms:, terms:], covariance)
        mean = mean @ solve
        if terms:
            mean += design @ (xp.eye(terms, size) - precision[:terms] @ solve)
        return Factors(mean, covariance, log_det)
    packed, own_precisions = row_precisions(chunk, moments, pseudo)
    precisions = stacks.unpack(packed)
    covariances, log_dets = stacks.invert(precisions[terms:, terms:])
    linear = mean.T[terms:] - xp.einsum("kcn,nc->kn", precisions[terms:, :terms], design)
    factors = xp.einsum("jkn,kn->jn", covariances, linear.astype(covariances.dtype).copy())  # count last
    return Factors(xp.concatenate([design, factors.T], axis=1), covariances, log_dets, own_precisions)


def row_precisions(chunk: Chunk, moments: AllMoments, pseudo: ChunkPseudo) -> tuple[np.ndarray, list[Any]]:
    xp, inside = namespace(chunk.design), [m for m, view in enumerate(chunk.views) if view is not None]
    shared = [xp.eye(len(moments[0].shared_precision)), *(moments[m].shared_precision for m in inside)]
    kind, kept = moments[0].own_second.dtype, [None] * len(moments)
    packed = stacks.pack(xp.stack(shared, axis=-1)).astype(kind) @ presence(chunk).astype(kind)
    for m in inside:
        before = packed.copy() if moments[m].defers else None
        for tile, weights in cell_weights(chunk, m, moments[m], pseudo[m], times_noise=True):
            packed += moments[m].own_second[:, tile].astype(weights.dtype, copy=False) @ weights.T
        kept[m] = None if before is None else packed - before
    return packed, kept


def presence(chunk: Chunk) -> np.ndarray:
    """A row of ones, and then for each view in the chunk each row's weight, or 0 if it lacks it."""
    xp, views = namespace(chunk.design), [view for view in chunk.views if view is not None]
    present = [chunk.weigh(view, view.present[chunk.rows, None])[:, 0] for view in views]
    return xp.array([xp.ones(chunk.count), *present])


def cell_weights(
    chunk: Chunk,
    m: int,
    view_moments: ViewMoments | MomentArrays,
    cells: Pseudo | None,
    times_noise: bool = False,
) -> Iterator[tuple[slice, np.ndarray]]:
    """The own features' weights (rows, features), a tile at a time."""
    view, count = chunk.views[m], len(view_moments.own_noise)
    assert view is not None
    for tile in stacks.tiles(count, _FEATURE_TILE if isinstance(view.values, np.ndarray) else count + 1):
        if cells is not None and cells.weights is not None:
            yield tile, cells.weights[:, tile]
            continue
        weights = view.observed[chunk.rows, tile].astype(view.values.dtype)
        if times_noise:
            weights *= view_moments.own_noise[tile].astype(weights.dtype)
        yield tile, chunk.weigh(view, weights)


def packed_second(factors: Factors) -> np.ndarray:
    """Packed E[z z'] of each row, the design included."""
    second = stacks.outer(factors.mean.T.astype(factors.covariance.dtype, copy=False))
    size, n_factors = factors.mean.shape[1], len(factors.covariance)
    if not n_factors:
        return second
    entries = stacks.select(np.arange(len(second)), np.arange(size - n_factors, size))
    return add_at(second, entries, stacks.pack(factors.covariance).reshape(len(entries), -1))
