"""The passes over rows that are on disk, on a device or in other processes.

Each piece of rows goes through the same functions as the chunks of a fit in memory. Where a view is not
Gaussian, each row's q(z) is kept for the next pass while there is room, and else is found afresh.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from probgm.data import sources
from probgm.data.arrays import namespace
from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.factors import AllMoments, MomentArrays, ViewMoments, responses
from probgm.gfa.cavi.problem import Chunk, Problem, split_rows
from probgm.gfa.cavi.pseudo import Basis, Rows, pseudo_at, rows_of, scores, settle
from probgm.gfa.cavi.statistics import (
    FIRST_TOLERANCE,
    Carried,
    Statistics,
    Sums,
    add_chunk,
    finish,
    infer_rows,
)
from probgm.gfa.data.coding import View
from probgm.gfa.data.study import Study
from probgm.inference.passes import Passes, Placement
from probgm.likelihoods.family import Family

_LINK_TOLERANCE = 1e-3  # in E[z]; the ELBO falls short by its square
_MOST_KEPT = 1 << 26  # numbers of the rows' moments, in each process
_CHUNK_WIDTH = 20  # sizes the chunks of a piece, which must not change with the number of factors
_DEVICE_WIDTH, _DEVICE_ENTRIES = 32, 1 << 22  # likewise size a device's pieces
_SIZE_STEP = 8  # a device compiles for each number of factors, so that is rounded up


class Layout(NamedTuple):
    families: tuple[Family, ...]
    uniform: bool  # every row has every value, and no cell has a weight of its own
    keeps: bool = False  # the rows' q(z)


class Piece(NamedTuple):
    design: np.ndarray
    views: Sequence[tuple[Any, ...]]  # the arrays of each `View`


class Unexplained(NamedTuple):
    """Sums over the residual R, which is the score in views without noise."""

    product: np.ndarray  # R'R times a basis
    variances: np.ndarray  # (features,) of those scores, summed
    row_squares: np.ndarray  # (1 + views,) the squares of each row's count of cells: in all, then by view
    rows: np.ndarray | None = None  # R itself, in place of the product, from a stream that holds its rows


class StreamedPasses:
    """A `Stream` of a study's rows."""

    def __init__(self, study: Study, problem: Problem, placement: Placement) -> None:
        self.study, self.placement, self.problem, self.n_terms = study, placement, problem, problem.n_terms
        blocks = problem.blocks
        uniform = all(block.n_present == problem.n_samples and not len(block.own) for block in blocks)
        uniform &= all(wild.weights is None for wild in study.wild.values())
        self.layout = Layout(tuple(block.family for block in blocks), uniform)
        row_bytes = sum(9 * block.size for block in blocks)
        self.piece_cells = placement.piece_cells
        if placement.devices and not uniform:  # each row has matrices of its own, all made at once
            rows = _DEVICE_ENTRIES // (self.n_terms + max(problem.max_factors, _DEVICE_WIDTH)) ** 2
            self.piece_cells = min(self.piece_cells or sources.PIECE_CELLS, rows * sum(problem.widths))
        self.passes = Passes(self._pieces, row_bytes * len(study.samples.names), placement)

    @property
    def plain(self) -> bool:
        """Whether the rows matter only through Y'Y."""
        return self.layout.uniform and all(family.conjugate for family in self.layout.families)

    def statistics(self, moments: Sequence[ViewMoments], last: Carried) -> Statistics:
        arrays, n_rows = self._arrays(moments), self.study.n_samples / self.placement.shards.count
        room = n_rows * stacks.packed_length(arrays[0].mean.shape[1]) <= _MOST_KEPT
        layout = self.layout._replace(keeps=self.problem.is_linked and room)
        sums, rows = self.passes.scan(_sums, layout, last.rows, arrays, last.basis(self.problem, arrays))
        kept = last._replace(rows=rows if layout.keeps else (), loadings=[each.mean for each in arrays])
        return finish(sums.first(len(moments[0].shared_precision), self.n_terms), moments, [], kept)

    def gram(self) -> np.ndarray:
        """Of the design and the views, side by side."""
        return self.passes.total(_gram, None)

    def unexplained(
        self, moments: Sequence[ViewMoments], last: Carried, basis: np.ndarray | None
    ) -> Unexplained:
        """Without a basis, the product is R'R."""
        return self.passes.scan(_unexplained, self.layout, last.rows, self._arrays(moments), basis)[0]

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

        fields = ("values", "present", "observed", "log_depth", "weights")
        sampled = [
            replace(column[0], **{name: whole([getattr(view, name) for view in column]) for name in fields})
            for column in zip(*parts, strict=True)
        ]
        return sampled, whole([samples.design[wanted[own], : self.n_terms]])

    def _pieces(self) -> Iterator[Piece]:
        for span, views in self.study.pieces(self.piece_cells):
            arrays = [
                (v.values, v.present, v.incomplete, v.observed, v.log_depth, v.level, v.weights)
                for v in views.values()
            ]
            yield Piece(self.study.samples.design[span, : self.n_terms], arrays)

    def _arrays(self, moments: Sequence[ViewMoments]) -> list[MomentArrays]:
        size = len(moments[0].shared_precision)
        return [
            view_moments.padded(-size % _SIZE_STEP if self.placement.devices else 0)
            for view_moments in moments
        ]


def _chunks(layout: Layout, piece: Piece) -> list[Chunk]:
    """NumPy gains by sorting the rows by their missing values, and a device by keeping its shapes."""
    views = [View(kind, *arrays) for kind, arrays in zip(layout.families, piece.views, strict=True)]
    if isinstance(piece.design, np.ndarray):
        return split_rows(views, piece.design, piece.design.shape[1] + _CHUNK_WIDTH)
    return [Chunk(views, piece.design, slice(None), len(piece.design), layout.uniform)]


def _sums(
    layout: Layout,
    piece: Piece,
    last: Sequence[Any] | None,
    moments: Sequence[MomentArrays],
    basis: Basis | None,
) -> tuple[Sums, list[Rows | None] | None]:
    sums, chunks, kept = Sums.zero(moments, piece.design.shape[1]), _chunks(layout, piece), []
    tolerance = FIRST_TOLERANCE if layout.keeps else _LINK_TOLERANCE
    for chunk, rows in zip(chunks, last or [None] * len(chunks), strict=True):
        found, rows = infer_rows(chunk, moments, _expanded(rows), basis, tolerance)
        sums = add_chunk(sums, chunk, moments, found)
        kept.append(_compact(rows))
    return sums, kept if layout.keeps else None


def _compact(rows: Rows | None) -> Rows | None:
    """Rows in single precision keep their covariances in half, which is enough to take a step from."""
    if rows is None or rows.second is None or rows.second.dtype != np.float32:
        return rows
    return Rows(rows.mean.astype("float32"), (rows.second - stacks.outer(rows.mean.T)).astype("float16"))


def _expanded(rows: Rows | None) -> Rows | None:
    if rows is None or rows.second is None or rows.second.dtype != np.float16:
        return rows
    return Rows(rows.mean, stacks.outer(rows.mean.T) + rows.second.astype("float32"))


def _gram(_: None, piece: Piece) -> np.ndarray:
    rows = namespace(piece.design).concatenate([piece.design, *(view[0] for view in piece.views)], axis=1)
    return rows.T @ rows


def _unexplained(
    layout: Layout, piece: Piece, last: Sequence[Any] | None, moments: Sequence[MomentArrays], basis: Any
) -> tuple[Unexplained, None]:
    xp, residuals, counts, chunks = namespace(piece.design), [], [], _chunks(layout, piece)
    variances = [xp.zeros(len(each.mean)) for each in moments]
    # As in memory, single precision is enough to find a direction.
    kind = piece.design.dtype if all(family.conjugate for family in layout.families) else "float32"
    for chunk, rows in zip(chunks, last or [None] * len(chunks), strict=True):
        rows = _expanded(rows) or rows_of(chunk, settle(chunk, moments, _LINK_TOLERANCE))
        parts, own = chunk_residual(chunk, moments, rows, kind)
        variances = [total + more for total, more in zip(variances, own, strict=True)]
        residuals.append(xp.concatenate(parts, axis=1))
        none = xp.zeros(len(rows.mean), int)
        counts.append(xp.stack([none if v is None else v.mask(chunk.rows).sum(axis=1) for v in chunk.views]))
    residual = xp.concatenate(residuals)
    product = residual.T @ (residual if basis is None else residual @ basis.astype(kind))
    return Unexplained(
        product, xp.concatenate(variances), row_squares(1.0 * xp.concatenate(counts, axis=1))
    ), None


def chunk_residual(chunk: Chunk, moments: AllMoments, rows: Rows, kind: Any) -> tuple[list[Any], list[Any]]:
    """Each view's residual, which is the score in one without noise; and those scores' variances."""
    xp, pseudo, parts, variances = namespace(chunk.design), pseudo_at(chunk, moments, rows), [], []
    for view, values, cells, given in zip(
        chunk.views, responses(chunk, pseudo), pseudo, moments, strict=True
    ):
        part, variance = rows.mean.astype(kind) @ given.mean.T.astype(kind), 0.0
        if cells is not None:
            part, variance = scores(cells, part)
        elif values is not None:
            part = values - part
        seen = False if view is None else view.mask(chunk.rows)
        parts.append(part.astype(kind) * (seen * chunk.weigh(view, xp.ones((len(part), 1), kind)) ** 0.5))
        variances.append(variance)
    return parts, variances


def row_squares(counts: np.ndarray) -> np.ndarray:
    """From (views, rows) counts of cells."""
    return (namespace(counts).vstack([counts.sum(axis=0), counts]) ** 2).sum(axis=1)
