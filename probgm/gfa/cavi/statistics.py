"""The pass over the rows: q(z) for each, summed at once into small statistics.

From a chunk to its sums, everything is written over the arrays' namespace, and so runs on NumPy and on JAX.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from probgm.data.arrays import add_at, namespace
from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.factors import (
    AllMoments,
    ChunkPseudo,
    Factors,
    ViewMoments,
    cell_weights,
    infer_factors,
    packed_second,
    presence,
    refresh_pseudo,
    responses,
)
from probgm.gfa.cavi.loadings import DeferredSeconds, Loadings, ViewStatistics
from probgm.gfa.cavi.problem import Chunk, Problem


@dataclass(frozen=True, eq=False)
class Statistics:
    views: Sequence[ViewStatistics]
    second: np.ndarray  # (L, L) E[Z'Z]
    covariance: np.ndarray  # (K, K) sum_n Cov(z_n)
    means: Sequence[np.ndarray]  # E[Z] of each chunk
    pseudo: Sequence[ChunkPseudo]
    misfits: Sequence[float]  # for each view, sum_d tau_d E[residual^2]
    bound: float  # -KL(q(Z) | p(Z)), and the pseudo-observations' terms


class ViewSums(NamedTuple):
    cross: np.ndarray  # (L, features)
    uniform_second: np.ndarray  # (L, L) over the uniform chunks that have the view
    other_second: np.ndarray  # (L, L) over its other rows
    own_second: np.ndarray  # packed (., own), over those other rows; empty where it is deferred
    own_misfit: Any  # where it is deferred, its product with the own features' tau E[w w']
    squares: np.ndarray  # (features,) of a latent noisy signal
    weights: np.ndarray  # (features,) of a view without noise


class Sums(NamedTuple):
    """What adds up over chunks, devices and processes."""

    views: Sequence[ViewSums]
    second: np.ndarray
    covariance: np.ndarray
    bound: Any

    @classmethod
    def zero(cls, moments: AllMoments, terms: int) -> "Sums":
        xp, size = namespace(moments[0].mean), len(moments[0].shared_precision)
        square, views = xp.zeros((size, size)), []
        for view_moments in moments:
            cross, by_feature = xp.zeros(view_moments.mean.shape[::-1]), xp.zeros(len(view_moments.mean))
            own_second = xp.zeros((0, 0) if view_moments.defers else view_moments.own_second.shape)
            views.append(ViewSums(cross, square, square, own_second, 0.0, by_feature, by_feature))
        return cls(views, square, square[terms:, terms:], 0.0)

    def first(self, size: int, terms: int) -> "Sums":
        """Without the factors that `ViewMoments.padded` added."""
        views = [
            view._replace(
                cross=view.cross[:size],
                uniform_second=view.uniform_second[:size, :size],
                other_second=view.other_second[:size, :size],
                own_second=view.own_second[: stacks.packed_length(size)],
            )
            for view in self.views
        ]
        return Sums(
            views, self.second[:size, :size], self.covariance[: size - terms, : size - terms], self.bound
        )


def add_chunk(
    sums: Sums,
    chunk: Chunk,
    moments: AllMoments,
    factors: Factors,
    pseudo: ChunkPseudo,
    values: Sequence[np.ndarray | None],
    each: np.ndarray | None = None,
) -> Sums:
    """`sums` is used up. `values` are the `responses`, and `each` is `packed_second` if that is at hand."""
    xp, terms = namespace(factors.mean), chunk.design.shape[1]
    inside = [m for m, view in enumerate(chunk.views) if view is not None]
    if chunk.uniform:
        spread, log_det = chunk.count * factors.covariance, chunk.count * factors.log_det
        total = add_at(factors.mean.T @ factors.mean, np.s_[terms:, terms:], spread)
    else:
        each = packed_second(factors) if each is None else each
        spread, log_det = factors.covariance.sum(axis=2), xp.sum(factors.log_det)
        totals = stacks.unpack(each @ presence(chunk).T)
        total = totals[..., 0]
    bound = sums.bound + (log_det + chunk.count * len(spread) - total.diagonal()[terms:].sum()) / 2
    views = list(sums.views)
    for position, m in enumerate(inside, start=1):
        (cross, uniform, other, own, misfit, squares, weights), cells = views[m], pseudo[m]
        cross += chunk.weigh(chunk.views[m], factors.mean).T @ (
            values[m] if cells is None else cells.response
        )
        if cells is not None:
            bound += xp.sum(cells.bound)
            squares = squares + cells.squares
            weights = weights if cells.weights is None else weights + cells.weights.sum(axis=0)
        if each is None:
            uniform = uniform + total
        else:
            other = other + totals[..., position]
            if moments[m].defers:
                misfit += stacks.multiplicity(each) @ (each * factors.own_precisions[m]).sum(axis=1)
            else:
                for tile, weighed in cell_weights(chunk, m, moments[m], cells):
                    own = add_at(own, np.s_[:, tile], each @ weighed)
        views[m] = ViewSums(cross, uniform, other, own, misfit, squares, weights)
    return Sums(views, sums.second + total, sums.covariance + spread, bound)


def finish(
    sums: Sums,
    moments: Sequence[ViewMoments],
    means: Sequence[np.ndarray],
    pseudo: Sequence[ChunkPseudo],
    seconds: Sequence[tuple[Chunk, np.ndarray]] = (),
) -> Statistics:
    """Views that defer need `seconds`: each chunk that is not uniform, with its `packed_second`."""
    views, misfits = [], []
    for m, (view_moments, view) in enumerate(zip(moments, sums.views, strict=True)):
        block, second = view_moments.block, view.uniform_second + view.other_second
        squares = block.squares if block.family.conjugate else block.by_group(view.squares)
        misfit = view_moments.noise @ squares + np.vdot(view_moments.shared_precision, second)
        misfit -= 2 * np.einsum("ld,dl->", view.cross, view_moments.weighted_mean)
        own_second: Any = view.own_second
        if view_moments.defers:
            own_second = _deferred(stacks.pack(view.uniform_second), seconds, m)
            misfit += view.own_misfit + np.vdot(
                view_moments.whole_precision - view_moments.shared_precision, view.uniform_second
            )
        elif len(block.own):
            own_second = np.require(own_second, requirements="W")
            own_second += stacks.pack(view.uniform_second)[:, None]
            products = np.einsum("pd,pd,d->p", own_second, view_moments.own_second, view_moments.own_noise)
            misfit += stacks.multiplicity(products) @ products
        weights = view.weights if block.noise is None else block.counts
        views.append(ViewStatistics(view.cross.T, second, own_second, squares, weights))
        misfits.append(float(misfit))
    return Statistics(views, sums.second, sums.covariance, means, pseudo, misfits, float(sums.bound))


def _deferred(common: np.ndarray, seconds: Sequence[tuple[Chunk, np.ndarray]], m: int) -> DeferredSeconds:
    parts = [
        (view, c.rows, c.weigh(view, each.T).T) for c, each in seconds if (view := c.views[m]) is not None
    ]
    observed = parts[0][0].observed
    rows = np.concatenate([np.arange(len(observed))[rows] for _, rows, _ in parts])
    return DeferredSeconds(common, np.hstack([each for _, _, each in parts]), rows, observed)


def pass_over_rows(
    chunks: Sequence[Chunk],
    moments: Sequence[ViewMoments],
    last: Sequence[ChunkPseudo],
    draw: Callable[[Factors], Factors] | None = None,
) -> Statistics:
    """Update q(z) and the pseudo-observations, and sum what other updates need. A sampler gives `draw`."""
    sums, means, refreshed, seconds = Sums.zero(moments, chunks[0].design.shape[1]), [], [], []
    for chunk, pseudo in zip(chunks, last, strict=True):
        values = responses(chunk, pseudo)
        factors = infer_factors(chunk, moments, values, pseudo)
        factors = factors if draw is None else draw(factors)
        each = None if chunk.uniform else packed_second(factors)
        pseudo = refresh_pseudo(chunk, moments, factors, each, pseudo)
        sums = add_chunk(sums, chunk, moments, factors, pseudo, values, each)
        means.append(factors.mean)
        refreshed.append(pseudo)
        if each is not None and any(view_moments.defers for view_moments in moments):
            seconds.append((chunk, each))
    return finish(sums, moments, means, refreshed, seconds)


def statistics_of(
    problem: Problem, loadings: Sequence[Loadings], noise: Sequence[np.ndarray], last: Sequence[ChunkPseudo]
) -> Statistics:
    """One pass over the problem's rows, wherever they are."""
    parts = zip(problem.blocks, loadings, noise, problem.deferring, strict=True)
    moments = [ViewMoments(*part) for part in parts]
    if problem.stream is not None:
        return problem.stream.statistics(moments)
    return pass_over_rows(problem.chunks, moments, last)
