"""The passes over rows that are on disk, on a device or in other processes.

Each piece of rows goes through the same functions as the chunks of a fit in memory. Nothing is kept of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from probgm.data.arrays import namespace
from probgm.gfa.cavi.factors import MomentArrays, ViewMoments, responses, settle
from probgm.gfa.cavi.problem import Chunk, Problem, split_rows
from probgm.gfa.cavi.statistics import Statistics, Sums, add_chunk, finish
from probgm.gfa.data.coding import View
from probgm.gfa.data.study import Study
from probgm.inference.passes import Passes, Placement
from probgm.likelihoods.family import Family

_LINK_TOLERANCE = 1e-3  # in E[z]; the ELBO falls short by its square
_SIZE_STEP = 8  # a device compiles for each number of factors, so that is rounded up


class Layout(NamedTuple):
    families: tuple[Family, ...]
    uniform: bool  # every row has every value, and no cell has a weight of its own


class Piece(NamedTuple):
    design: np.ndarray
    views: Sequence[tuple[Any, ...]]  # the arrays of each `View`


class Unexplained(NamedTuple):
    """Sums over the residual R, which is the score in views without noise."""

    product: np.ndarray  # R'R times a basis
    variances: np.ndarray  # (features,) of those scores, summed
    row_squares: np.ndarray  # (1 + views,) the squares of each row's count of cells: in all, then by view


class StreamedPasses:
    """A `Stream` of a study's rows."""

    def __init__(self, study: Study, problem: Problem, placement: Placement) -> None:
        self.study, self.placement, self.n_terms = study, placement, problem.n_terms
        blocks = problem.blocks
        uniform = all(block.n_present == problem.n_samples and not len(block.own) for block in blocks)
        uniform &= all(wild.weights is None for wild in study.wild.values())
        self.layout = Layout(tuple(block.family for block in blocks), uniform)
        row_bytes = sum(block.size * (9 if block.family.conjugate else 17) for block in blocks)
        self.passes = Passes(self._pieces, row_bytes * len(study.samples.names), placement)

    @property
    def plain(self) -> bool:
        """Whether the rows matter only through Y'Y."""
        return self.layout.uniform and all(family.conjugate for family in self.layout.families)

    def statistics(self, moments: Sequence[ViewMoments]) -> Statistics:
        sums = self.passes.total(_sums, self.layout, self._arrays(moments))
        return finish(
            sums.first(len(moments[0].shared_precision), self.n_terms), moments, [], [[None] * len(moments)]
        )

    def gram(self) -> np.ndarray:
        """Of the design and the views, side by side."""
        return self.passes.total(_gram, None)

    def unexplained(self, moments: Sequence[ViewMoments], basis: np.ndarray | None) -> Unexplained:
        """Without a basis, the product is R'R."""
        return self.passes.total(_unexplained, self.layout, self._arrays(moments), basis)

    def sample(self, count: int) -> tuple[list[View], np.ndarray]:
        """The views and the design of `count` evenly spaced rows, the same in every process."""
        shards, samples, parts = self.placement.shards, self.study.samples, []
        first = int(shards.gather(len(samples.names))[: shards.index].sum())
        wanted = np.arange(count) * self.study.n_samples // count - first
        for span, views in self.study.pieces():
            rows = wanted[(wanted >= span.start) & (wanted < span.stop)]
            parts.append([view.take(rows - span.start) for view in views.values()])
        own = (wanted >= 0) & (wanted < len(samples.names))

        def whole(arrays: list[Any]) -> Any:
            if arrays[0] is None:
                return None
            rows = np.zeros((count, *arrays[0].shape[1:]), arrays[0].dtype)
            rows[own] = np.concatenate(arrays)
            return shards.sum(rows).astype(rows.dtype, copy=False)

        fields = ("values", "present", "observed", "offset", "weights")
        sampled = [
            replace(column[0], **{name: whole([getattr(view, name) for view in column]) for name in fields})
            for column in zip(*parts, strict=True)
        ]
        return sampled, whole([samples.design[wanted[own], : self.n_terms]])

    def _pieces(self) -> Iterator[Piece]:
        for span, views in self.study.pieces(self.placement.piece_cells):
            arrays = [
                (v.values, v.present, v.incomplete, v.observed, v.offset, v.weights) for v in views.values()
            ]
            yield Piece(self.study.samples.design[span, : self.n_terms], arrays)

    def _arrays(self, moments: Sequence[ViewMoments]) -> list[MomentArrays]:
        size = len(moments[0].shared_precision)
        return [
            view_moments.padded(-size % _SIZE_STEP if self.placement.devices else 0)
            for view_moments in moments
        ]


def _chunks(layout: Layout, piece: Piece, size: int) -> list[Chunk]:
    """NumPy gains by sorting the rows by their missing values, and a device by keeping its shapes."""
    views = [View(kind, *arrays) for kind, arrays in zip(layout.families, piece.views, strict=True)]
    if isinstance(piece.design, np.ndarray):
        return split_rows(views, piece.design, size)
    return [Chunk(views, piece.design, slice(None), len(piece.design), layout.uniform)]


def _sums(layout: Layout, piece: Piece, moments: Sequence[MomentArrays]) -> Sums:
    sums = Sums.zero(moments, piece.design.shape[1])
    for chunk in _chunks(layout, piece, len(sums.second)):
        factors, pseudo = settle(chunk, moments, _LINK_TOLERANCE)
        sums = add_chunk(sums, chunk, moments, factors, pseudo, responses(chunk, pseudo))
    return sums


def _gram(_: None, piece: Piece) -> np.ndarray:
    rows = namespace(piece.design).concatenate([piece.design, *(view[0] for view in piece.views)], axis=1)
    return rows.T @ rows


def _unexplained(layout: Layout, piece: Piece, moments: Sequence[MomentArrays], basis: Any) -> Unexplained:
    xp, residuals, counts = namespace(piece.design), [], []
    variances = [xp.zeros(len(each.mean)) for each in moments]
    for chunk in _chunks(layout, piece, len(moments[0].shared_precision)):
        factors, pseudo = settle(chunk, moments, _LINK_TOLERANCE)
        parts, masks = [], []
        for m, (view, values) in enumerate(zip(chunk.views, responses(chunk, pseudo), strict=True)):
            fitted = factors.mean @ moments[m].mean.T
            masks.append(xp.zeros(fitted.shape, bool) if view is None else view.mask(chunk.rows))
            if view is not None and not view.family.has_noise:
                part, variance = view.family.score(view.cells(chunk.rows), fitted)
                variances[m] = variances[m] + variance
            else:
                part = fitted if values is None else values - fitted
            parts.append(part * masks[m] * chunk.weigh(view, xp.ones((len(part), 1))) ** 0.5)
        residuals.append(xp.concatenate(parts, axis=1))
        counts.append(xp.stack([mask.sum(axis=1) for mask in masks]))
    residual = xp.concatenate(residuals)
    product = residual.T @ (residual if basis is None else residual @ basis)
    return Unexplained(product, xp.concatenate(variances), row_squares(1.0 * xp.concatenate(counts, axis=1)))


def row_squares(counts: np.ndarray) -> np.ndarray:
    """From (views, rows) counts of cells."""
    return (namespace(counts).vstack([counts.sum(axis=0), counts]) ** 2).sum(axis=1)
