"""Rows that are on disk, on a device or in other processes. Their chunks go through the usual E-step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from probgm.data import sources
from probgm.ggm.data.pieces import pilot_of
from probgm.ggm.data.prepare import MixtureData
from probgm.ggm.em.estep import Chunk, Gaussians, chunks_of, padded_chunks
from probgm.ggm.em.rows import AnyRows, Rows, independent_gaussian
from probgm.ggm.em.state import Mixture
from probgm.inference.passes import Passes, Placement


@dataclass(frozen=True, eq=False)
class Stream(AnyRows):
    read: Callable[[int | None], Iterator[Rows]]  # this process's rows, in pieces of about so many cells
    placement: Placement
    sample: Rows
    n: int  # over all processes, as are the next three
    pooled: Mixture
    labelled: bool
    whole: bool

    @classmethod
    def of(cls, data: MixtureData, placement: Placement) -> "Stream":
        pieces, pilot = data.pieces, pilot_of(data)
        assert pieces is not None

        def read(cells: int | None) -> Iterator[Rows]:
            for rows, values in pieces.fitted(data.scaling, cells):
                yield Rows(values, None if data.labels is None else data.labels[rows])

        pooled, n = independent_gaussian(pieces.means, pieces.variances), pieces.n_fitted
        sample = Rows(pilot.values, pilot.labels)
        return cls(read, placement, sample, n, pooled, pieces.all_known, pieces.complete)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n, self.sample.shape[1]

    @property
    def at_hand(self) -> Rows:
        return self.sample

    @property
    def all_known(self) -> bool:
        return self.labelled

    @property
    def complete(self) -> bool:
        return self.whole

    def independent(self) -> Mixture:
        return self.pooled

    def _total(self, kernel: Callable[..., tuple[Any, ...]], mixture: Mixture) -> tuple[Any, ...]:
        return self._passes.total(kernel, None, Gaussians.of(mixture))

    @cached_property
    def _passes(self) -> Passes:
        # Padding can double a piece, and the places of its holes take as much again.
        n_bytes = (16 if self.complete else 32) * self.n * self.shape[1] / self.placement.shards.count
        return Passes(self._chunks, n_bytes, self.placement)

    def _chunks(self) -> Iterator[Chunk]:
        cells = self.placement.piece_cells
        for piece in self.read(cells):
            if self.placement.devices:
                most = max(cells or sources.PIECE_CELLS, piece.values.size)
                yield from padded_chunks(piece.values, piece.labels, most)
            else:
                yield from chunks_of(piece.values, piece.labels, self.complete)


def placed(rows: Rows, placement: Placement) -> AnyRows:
    """Rows in memory, with their passes on the devices if there are any."""
    if not placement.devices:
        return rows

    def read(cells: int | None) -> Iterator[Rows]:
        return (rows.take(span) for span in sources.spans(*rows.shape, cells=cells))

    return Stream(read, placement, rows, len(rows), rows.independent(), rows.all_known, rows.complete)


def each_piece(data: MixtureData, labels: np.ndarray | None) -> Iterator[tuple[slice, Rows]]:
    """All of this process's samples, fitted or not, for results that have a row for each."""
    pieces = [(slice(None), data.values)] if data.pieces is None else data.pieces.scaled(data.scaling)
    return ((span, Rows(values, None if labels is None else labels[span])) for span, values in pieces)
