"""The pass over the rows: q(z) for each, summed at once into small statistics.

From a chunk to its sums, everything is written over the arrays' namespace, and so runs on NumPy and on JAX.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from probgm.data.arrays import add_at, namespace
from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.dynamics import Dynamics
from probgm.gfa.cavi.factors import (
    AllMoments,
    Factors,
    ViewMoments,
    cell_weights,
    presence,
    responses,
)
from probgm.gfa.cavi.loadings import Anchor, DeferredSeconds, Loadings, ViewStatistics
from probgm.gfa.cavi.problem import Chunk, Problem
from probgm.gfa.cavi.pseudo import Basis, Inferred, Rows, advance, carry, inferred_at, settle
from probgm.gfa.cavi.rotation import ProcessTerm
from probgm.gfa.cavi.steps import VariableStep

FIRST_TOLERANCE = 0.05  # in E[z], for rows that start from nothing and go on in later passes
_NORM = 8  # the norm of a factor's values that stands for the largest, and can be summed


class Carried(NamedTuple):
    """What one pass leaves for the next to step from, where some view is not Gaussian."""

    variables: Sequence[VariableStep] = ()  # of each view's likelihood
    rows: Sequence[Any] = ()  # `Rows`, by chunk or by piece
    loadings: Sequence[np.ndarray] = ()  # each view's means, under which those were found
    weights: Sequence[np.ndarray] = ()  # and each feature's mean precision in a row
    rate: float = 1.0  # of the next steps

    def held(self) -> Carried:
        """For a pass that leaves the likelihoods' variables where they are."""
        return self._replace(variables=[each._replace(step=0 * each.step) for each in self.variables])

    def basis(self, problem: Problem, moments: AllMoments) -> Basis | None:
        if not self.rows:
            return None
        return carry(problem, self.loadings, self.weights, moments)._replace(rate=self.rate)


NOTHING = Carried()


@dataclass(frozen=True, eq=False)
class Statistics:
    views: Sequence[ViewStatistics]
    second: np.ndarray  # (L, L) E[Z'Z]
    covariance: np.ndarray  # (K, K) sum_n Cov(z_n)
    means: Sequence[np.ndarray]  # E[Z] of each chunk
    carried: Carried
    misfits: Sequence[float]  # for each view, sum_d tau_d E[residual^2]
    bound: float  # -KL(q(Z) | p(Z)), and the terms of the views that are not Gaussian
    term: ProcessTerm | None = None  # of factors that are not independent between rows
    series: tuple[np.ndarray, np.ndarray, Dynamics] | None = None  # and their means, sds and processes

    def divergences(self, n_samples: int) -> np.ndarray:
        """(K,) about what each factor's KL(q(z) | p(z)) takes from the ELBO."""
        if self.term is not None:
            return self.term.divergences
        narrowing = n_samples * np.linalg.inv(self.covariance).diagonal()
        squares = self.second.diagonal()[len(self.second) - len(self.covariance) :]
        return (squares - n_samples + n_samples * np.log(narrowing)) / 2

    def slowed(self, rate: float) -> Statistics:
        """For a sweep whose Newton steps are this share of the whole."""
        views = [v._replace(anchor=v.anchor and v.anchor._replace(rate=rate)) for v in self.views]
        term = self.term and self.term._replace(rate=rate)
        return replace(self, views=views, carried=self.carried._replace(rate=rate), term=term)

    def lean(self) -> Statistics:
        """Without what grows with the data."""
        return replace(self, views=[], means=[], carried=Carried(self.carried.variables), series=None)


class ViewSums(NamedTuple):
    cross: np.ndarray  # (L, features)
    uniform_second: np.ndarray  # (L, L) over the uniform chunks that have the view
    other_second: np.ndarray  # (L, L) over its other rows
    own_second: np.ndarray  # packed (., own), over those other rows; empty where it is deferred
    own_misfit: Any  # where it is deferred, its product with the own features' tau E[w w']
    squares: np.ndarray  # (features,) of a view with filled cells
    weights: np.ndarray  # (features,) of a view without noise
    score: np.ndarray  # of its likelihood's variables
    information: np.ndarray


class Sums(NamedTuple):
    """What adds up over chunks, devices and processes."""

    views: Sequence[ViewSums]
    second: np.ndarray
    covariance: np.ndarray
    bound: Any
    powers: np.ndarray  # (L,) of E[z], where some view has no noise

    @classmethod
    def zero(cls, moments: AllMoments, terms: int) -> Sums:
        xp, size = namespace(moments[0].mean), len(moments[0].shared_precision)
        square, views = xp.zeros((size, size)), []
        for view_moments in moments:
            cross, by_feature = xp.zeros(view_moments.mean.shape[::-1]), xp.zeros(len(view_moments.mean))
            own_second = xp.zeros((0, 0)) if view_moments.defers else xp.zeros_like(view_moments.own_second)
            flat = xp.zeros(len(view_moments.point))
            views.append(ViewSums(cross, square, square, own_second, 0.0, by_feature, by_feature, flat, flat))
        return cls(views, square, square[terms:, terms:], 0.0, xp.zeros(size))

    def first(self, size: int, terms: int) -> Sums:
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
            views,
            self.second[:size, :size],
            self.covariance[: size - terms, : size - terms],
            self.bound,
            self.powers[:size],
        )


def add_chunk(sums: Sums, chunk: Chunk, moments: AllMoments, inferred: Inferred) -> Sums:
    """`sums` is used up."""
    factors, pseudo, (_, each) = inferred
    values, powers = responses(chunk, pseudo), sums.powers
    xp, terms = namespace(factors.mean), chunk.design.shape[1]
    inside = [m for m, view in enumerate(chunk.views) if view is not None]
    if chunk.uniform:
        spread, log_det = chunk.count * factors.covariance, chunk.count * factors.log_det
        total = add_at(factors.mean.T @ factors.mean, np.s_[terms:, terms:], spread)
    else:
        spread, log_det = factors.covariance.sum(axis=2), xp.sum(factors.log_det)
        totals = stacks.unpack(each @ presence(chunk).T)
        total = totals[..., 0]
    bound = sums.bound + (log_det + chunk.count * len(spread) - total.diagonal()[terms:].sum()) / 2
    views = list(sums.views)
    for position, m in enumerate(inside, start=1):
        (cross, uniform, other, own, misfit, squares, weights, score, information), cells = (
            views[m],
            pseudo[m],
        )
        response: Any = values[m]
        cross += chunk.weigh(chunk.views[m], factors.mean).T.astype(response.dtype, copy=False) @ response
        if cells is not None:
            bound += xp.sum(cells.bound)
            squares, score, information = (
                squares + cells.squares,
                score + cells.score,
                information + cells.information,
            )
            if cells.weights is not None:
                weights = weights + xp.ones(chunk.count, response.dtype) @ cells.weights
                powers = sums.powers + ((factors.mean**2) ** (_NORM // 2)).sum(axis=0)
        if each is None:
            uniform = uniform + total
        else:
            other = other + totals[..., position]
            if moments[m].defers:
                misfit += stacks.multiplicity(each) @ (each * factors.own_precisions[m]).sum(axis=1)
            else:
                for tile, weighed in cell_weights(chunk, m, moments[m], cells):
                    own = add_at(own, np.s_[:, tile], each.astype(weighed.dtype, copy=False) @ weighed)
        views[m] = ViewSums(cross, uniform, other, own, misfit, squares, weights, score, information)
    return Sums(views, sums.second + total, sums.covariance + spread, bound, powers)


def finish(
    sums: Sums,
    moments: Sequence[ViewMoments],
    means: Sequence[np.ndarray],
    carried: Carried,
    seconds: Sequence[tuple[Chunk, np.ndarray]] = (),
) -> Statistics:
    """Views that defer need `seconds`: each chunk that is not uniform, with its `packed_second`."""
    views, misfits, bound = [], [], float(sums.bound)
    variables = list(carried.variables or (VariableStep.at(each.point) for each in moments))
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
            own_second += stacks.pack(view.uniform_second)[:, None].astype(own_second.dtype)
            products = own_second * view_moments.own_second
            misfit += stacks.multiplicity(products).astype(products.dtype) @ products @ view_moments.own_noise
        weights, anchor = block.counts, None
        if block.noise is None:
            weights = view.weights
            anchor = Anchor(
                view_moments.mean,
                view_moments.own_second,
                sums.powers ** (1 / _NORM),
                len(second) - len(sums.covariance),
            )
            variables[m], density = variables[m].aimed(
                block.family.space(block.size), view.score, view.information
            )
            bound += density
        views.append(ViewStatistics(view.cross.T, second, own_second, squares, weights, anchor))
        misfits.append(float(misfit))
    return Statistics(
        views, sums.second, sums.covariance, means, carried._replace(variables=variables), misfits, bound
    )


def _deferred(common: np.ndarray, seconds: Sequence[tuple[Chunk, np.ndarray]], m: int) -> DeferredSeconds:
    parts = [
        (view, c.rows, c.weigh(view, each.T).T) for c, each in seconds if (view := c.views[m]) is not None
    ]
    observed = parts[0][0].observed
    rows = np.concatenate([np.arange(len(observed))[rows] for _, rows, _ in parts])
    return DeferredSeconds(common, np.hstack([each for _, _, each in parts]), rows, observed)


def infer_rows(
    chunk: Chunk,
    moments: AllMoments,
    last: Rows | None,
    basis: Basis | None,
    tolerance: float,
    draw: Callable[[Factors], Factors] | None = None,
) -> tuple[Inferred, Rows | None]:
    """q(z), from the last pass's if there is one; and what the next will need of it."""
    factors = (
        settle(chunk, moments, tolerance)
        if last is None or basis is None
        else advance(chunk, moments, last, basis)
    )
    found = inferred_at(chunk, moments, draw(factors) if draw else factors)
    kinds = [cells.response.dtype for cells in found.pseudo if cells is not None]
    if not kinds:
        return found, None
    mean, second = found.rows
    return found, Rows(mean, None if second is None else second.astype(np.result_type(*kinds), copy=False))


def pass_over_rows(
    chunks: Sequence[Chunk],
    moments: Sequence[ViewMoments],
    last: Carried = NOTHING,
    basis: Basis | None = None,
    draw: Callable[[Factors], Factors] | None = None,
) -> Statistics:
    """Update q(z), and sum what other updates need. A sampler of Gaussian views gives `draw`."""
    sums, means, kept, seconds = Sums.zero(moments, chunks[0].design.shape[1]), [], [], []
    for chunk, rows in zip(chunks, last.rows or [None] * len(chunks), strict=True):
        found, rows = infer_rows(chunk, moments, rows, basis, FIRST_TOLERANCE, draw)
        sums = add_chunk(sums, chunk, moments, found)
        means.append(found.factors.mean)
        kept.append(rows)
        if not chunk.uniform and any(view_moments.defers for view_moments in moments):
            seconds.append((chunk, found.rows.second))
        del found
    return finish(sums, moments, means, last._replace(rows=kept if any(kept) else ()), seconds)


def moments_of(
    problem: Problem, loadings: Sequence[Loadings], noise: Sequence[np.ndarray], carried: Carried
) -> list[ViewMoments]:
    points: list[Any] = [each.point for each in carried.variables] or [None] * len(loadings)
    return [
        ViewMoments(*part)
        for part in zip(problem.blocks, loadings, noise, problem.deferring, points, strict=True)
    ]


def statistics_of(
    problem: Problem, loadings: Sequence[Loadings], noise: Sequence[np.ndarray], last: Carried
) -> Statistics:
    """One pass over the problem's rows, wherever they are, after a step of the likelihoods' variables."""
    if problem.is_linked:
        last = last._replace(variables=[each.moved(last.rate) for each in last.variables])
    moments = moments_of(problem, loadings, noise, last)
    if problem.stream is not None:
        found = problem.stream.statistics(moments, last)
    else:
        found = pass_over_rows(problem.chunks, moments, last, last.basis(problem, moments))
    if not found.carried.rows:
        return replace(found, carried=Carried(found.carried.variables))
    weights = [
        np.broadcast_to(
            tau * view.weights / (block.size if block.pooled else 1) / problem.n_samples, block.size
        )
        for block, view, tau in zip(problem.blocks, found.views, noise, strict=True)
    ]
    earlier = found.carried.loadings if problem.stream is not None else [part.mean for part in loadings]
    return replace(found, carried=found.carried._replace(loadings=earlier, weights=weights, rate=1.0))
