"""Views that are not Gaussian, as Gaussian pseudo-observations, and q(z) under them.

This is conjugate-computation variational inference (Khan and Lin 2017). With f(s) = log p(y | s), a cell has

    weight = -E f''   and   response = E f' + weight E[eta],

so that the Gaussian updates are Newton steps on the ELBO. The pseudo-observations are never kept: they are
made from q(z) whenever they are needed. All but `carry` runs on NumPy and on JAX.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from probgm.data.arrays import namespace, repeat_while, set_at
from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.factors import (
    AllMoments,
    ChunkPseudo,
    Factors,
    Pseudo,
    infer_factors,
    packed_second,
    responses,
)
from probgm.gfa.cavi.problem import Chunk, Problem
from probgm.gfa.cavi.steps import step_length
from probgm.gfa.data.coding import View
from probgm.likelihoods.family import NONE

_MOST_STEPS = 200
_SINGLE_TOLERANCE = 1e-3  # what single precision can resolve in E[z]
_WILD = 8.0  # standard deviations of a score
_RIDGE = 1e-3  # of a row's information, against the prior's 1


class Rows(NamedTuple):
    """The moments of a chunk's q(z), from which its pseudo-observations are made."""

    mean: np.ndarray  # (rows, L)
    second: Any  # packed (., rows); None for a uniform chunk


class Basis(NamedTuple):
    """The present loadings, for rows whose q(z) is from an earlier pass. That had other factors."""

    transform: np.ndarray  # (L then, L): z = z then @ this keeps the signal as nearly as it can
    means: Sequence[np.ndarray]  # of each view, (features, L then)
    seconds: Sequence[np.ndarray]  # packed (., own)
    rate: Any = 1.0  # of Newton's step


class Inferred(NamedTuple):
    factors: Factors
    pseudo: ChunkPseudo  # at `factors`
    rows: Rows


def carry(
    problem: Problem, earlier: Sequence[np.ndarray], weights: Sequence[Any], moments: AllMoments
) -> Basis:
    """From the earlier loadings' means, and each feature's mean weight in a row, by least squares."""
    size, then, terms = moments[0].mean.shape[1], earlier[0].shape[1], problem.n_terms
    transform = np.zeros((then, size))
    transform[:terms, :terms] = np.eye(terms)
    gram, cross = _RIDGE * np.eye(size - terms), np.zeros((then, size - terms))
    for old, view, weight in zip(earlier, moments, weights, strict=True):
        weighted = view.mean[:, terms:] * weight[: len(old), None]  # a compressed view has fewer
        gram += view.mean[:, terms:].T @ weighted
        cross += old.T @ weighted
        cross[:terms] -= view.mean[:, :terms].T @ weighted
    transform[:, terms:] = np.linalg.solve(gram, cross.T).T
    seconds = [
        NONE if block.family.has_noise else stacks.congruence(view.own_second, transform.T)
        for block, view in zip(problem.blocks, moments, strict=True)
    ]
    return Basis(transform, [view.mean @ transform.T for view in moments], seconds)


def pseudo_at(
    chunk: Chunk, moments: AllMoments, rows: Rows, basis: Basis | None = None, whole: bool = False
) -> ChunkPseudo:
    """Each view's pseudo-observations. They have their bound only if they are `whole`."""
    pseudo: list[Pseudo | None] = [None] * len(moments)
    for m, (view, given) in enumerate(zip(chunk.views, moments, strict=True)):
        if view is None or view.family.conjugate:
            continue
        kind = view.values.dtype
        mean, second = (given.mean, given.own_second) if basis is None else (basis.means[m], basis.seconds[m])
        eta = rows.mean.astype(kind, copy=False) @ mean.T.astype(kind, copy=False)
        if view.family.has_noise:
            pseudo[m] = _filled(view, chunk.rows, eta, given.noise)
            continue
        doubled = rows.second.T.astype(kind, copy=False) * stacks.multiplicity(second).astype(kind)
        square = doubled @ second.astype(kind, copy=False)
        pseudo[m] = _expanded(view.take(chunk.rows), eta, square, given.point, whole, chunk.memos[m])
    return pseudo


def _filled(view: Any, rows: Any, eta: Any, noise: np.ndarray) -> Pseudo:
    """Gaussian values, where each that was not `seen` is N(E[eta], 1 / tau). `eta` is used up."""
    missing = ~view.seen[rows]
    counts = np.einsum("nd->d", missing.view(np.uint8), dtype=np.int32)
    eta *= missing
    eta += view.values[rows]
    squares = np.einsum("nd,nd->d", view.weigh(eta, rows), eta) + counts / noise
    return Pseudo(eta, None, squares, (counts * np.log(2 * math.pi * math.e / noise)).sum() / 2)


def _expanded(view: View, eta: Any, square: Any, point: Any, whole: bool, memo: dict[str, Any]) -> Pseudo:
    """`eta` becomes the responses and `square` the weights, a tile at a time."""
    xp = namespace(eta)
    length = len(eta) if xp is not np else (view.family.tile_cells or eta.size) // eta.shape[1]
    constant, score, information = (
        view.family.value_terms(view.cells(slice(None))._replace(memo=memo), point) if whole else (0.0,) * 3
    )
    bounds = []
    for tile in stacks.tiles(len(eta), max(length, 1)):
        cells, mean = view.cells(tile), eta[tile]
        variance = xp.abs(square[tile] - mean * mean)  # only rounding takes it below 0
        found = view.family.expand(cells, mean + view.offset(tile), variance, point, whole)
        square = set_at(square, tile, cells.masked(found.curvature))
        eta = set_at(eta, tile, cells.masked(found.gradient + found.curvature * mean))
        bounds.append(found.log_likelihood)
        score, information = score + found.score, information + found.information
    return Pseudo(
        eta, square, 0.0, constant + xp.concatenate(bounds, dtype=float) if whole else 0.0, score, information
    )


def scores(cells: Pseudo, eta: Any) -> tuple[Any, Any]:
    """Each cell's gradient, and each feature's sum of their variances: a residual in which to seek factors.

    So that noise has its usual spectrum, rows of unequal information are evened out, and wild cells are cut.
    """
    xp, weights = namespace(eta), cells.weights
    gradient = cells.response - weights * eta.astype(weights.dtype, copy=False)
    variances = xp.maximum(weights.sum(axis=0), 1e-20)
    by_row = weights @ (1 / variances) / xp.maximum((weights > 0).sum(axis=1), 1)
    gradient /= xp.sqrt(xp.maximum(by_row / by_row.mean(), 0.01))[:, None].astype(gradient.dtype)
    reach = _WILD * xp.sqrt(variances / xp.maximum((weights > 0).sum(axis=0), 1)).astype(gradient.dtype)
    gradient = xp.minimum(xp.maximum(gradient, -reach), reach)
    return gradient, xp.maximum(variances / 4, xp.einsum("nd,nd->d", gradient, gradient))


def advance(chunk: Chunk, moments: AllMoments, last: Rows, basis: Basis) -> Factors:
    """One safeguarded Newton step from the last pass's q(z)."""
    pseudo = pseudo_at(chunk, moments, last, basis)
    factors = infer_factors(chunk, moments, responses(chunk, pseudo), pseudo)
    del pseudo
    start = last.mean @ basis.transform
    step = factors.mean - start
    return factors._replace(mean=start + basis.rate * trusted(chunk, moments, step)[:, None] * step)


def settle(chunk: Chunk, moments: AllMoments, tolerance: float) -> Factors:
    """q(z) from nothing, by such steps until it stands still. A row that turns back halves its rate."""
    xp = namespace(chunk.design)
    if chunk.conjugate:
        none = [None] * len(moments)
        return infer_factors(chunk, moments, responses(chunk, none), none)
    if any(view is not None and view.values.dtype == np.float32 for view in chunk.views):
        tolerance = max(tolerance, _SINGLE_TOLERANCE)
    design, size = chunk.design[chunk.rows], moments[0].mean.shape[1]

    def step(last: _Settling) -> _Settling:
        pseudo = pseudo_at(chunk, moments, rows_of(chunk, last.at))
        found = infer_factors(chunk, moments, responses(chunk, pseudo), pseudo)
        wanted = found.mean - last.at.mean
        turned = (wanted * last.wanted).sum(axis=1) < -0.3 * (last.wanted**2).sum(axis=1)
        rate = xp.where(turned, last.rate / 2, xp.minimum(1.2 * last.rate, 1))
        mean = last.at.mean + (rate * trusted(chunk, moments, wanted))[:, None] * wanted
        covariance = found.covariance
        if not chunk.uniform:
            covariance = last.at.covariance + rate.astype(covariance.dtype) * (
                covariance - last.at.covariance
            )
        change = xp.abs(wanted).max(initial=0) + xp.where(last.steps, 0, math.inf)
        return _Settling(Factors(mean, covariance, 0.0), found, wanted, rate, change, last.steps + 1)

    start = Factors(xp.pad(design, ((0, 0), (0, size - design.shape[1]))), xp.zeros(()), 0.0)
    spread = xp.zeros((size - design.shape[1],) * 2 + (len(design),), moments[0].own_second.dtype)
    first = _Settling(start._replace(covariance=spread), start, 0 * start.mean, xp.ones(len(design)), 0.0, 0)
    end = repeat_while(xp, lambda at: (at.change >= tolerance) & (at.steps < _MOST_STEPS), step, step(first))
    return end.found._replace(mean=end.at.mean)


class _Settling(NamedTuple):
    at: Factors
    found: Factors
    wanted: Any
    rate: Any
    change: Any
    steps: Any


def rows_of(chunk: Chunk, factors: Factors) -> Rows:
    return Rows(factors.mean, None if chunk.uniform else packed_second(factors))


def inferred_at(chunk: Chunk, moments: AllMoments, factors: Factors) -> Inferred:
    rows = rows_of(chunk, factors)
    return Inferred(factors, pseudo_at(chunk, moments, rows, whole=True), rows)


def trusted(chunk: Chunk, moments: AllMoments, step: Any) -> Any:
    """The share of each row's step to take, by how far it would move any signal that has a link."""
    xp = namespace(step)
    reach = xp.zeros(len(step))
    for view, given in zip(chunk.views, moments, strict=True):
        if view is not None and not view.family.has_noise:
            moves = step.astype(view.values.dtype) @ given.mean.T.astype(view.values.dtype, copy=False)
            reach = xp.maximum(reach, xp.maximum(moves.max(axis=1), -moves.min(axis=1)))
    return step_length(reach)
