"""Prepared data, held in memory or left on disk and in other processes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from probgm.data.design import Design
from probgm.data.sources import RowSource, spans
from probgm.data.table import Table
from probgm.ggm.data.margins import Margins
from probgm.ggm.data.scaling import Scaling


@dataclass(frozen=True, eq=False)
class Selection:
    """Some rows and columns of this process's table, read in chunks. A held table is one chunk."""

    source: RowSource
    held: bool
    columns: np.ndarray
    left_out: np.ndarray  # row numbers, in order

    def __len__(self) -> int:
        return self.source.shape[0] - len(self.left_out)

    def without(self, rows: np.ndarray) -> Selection:
        return replace(self, left_out=np.union1d(self.left_out, rows))

    def chunks(
        self, cells: int | None = None, check: bool = False
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Row numbers and values, which may be the user's own array: never write to them."""
        source = self.source
        for span in (
            [slice(0, len(source.rows))] if self.held else spans(*source.shape, source.stored_rows, cells)
        ):
            rows = np.arange(span.start, span.stop)
            values = select_columns(source.read(span, check), self.columns).astype(float, copy=False)
            gone = self.left_out[slice(*np.searchsorted(self.left_out, (span.start, span.stop)))] - span.start
            if not len(gone):
                yield rows, values
            elif len(gone) < len(rows):
                yield np.delete(rows, gone), np.delete(values, gone, axis=0)


@dataclass(frozen=True, eq=False)
class Pieces:
    """This process's streamed rows, and what is known of every process's."""

    fitted: Selection
    n_samples: int
    n_fitted: int
    complete: bool
    all_known: bool
    pilot: Table  # a sample of the fitted rows as they were given, the same in every process
    pilot_labels: np.ndarray | None


@dataclass(frozen=True, eq=False)
class MixtureData:
    """A table on the solver's scale, with the rows to fit and their known labels."""

    values: np.ndarray  # (n, p): every sample, scaled, NaN where missing
    samples: pd.Index
    fitted: np.ndarray  # the rows that shape the fit, in an order that does not depend on the given one
    scaling: Scaling
    labels: np.ndarray | None  # (n,): positions in `classes`, or -1
    classes: pd.Index
    warnings: tuple[str, ...]
    pieces: Pieces | None = None  # where the rows are, if `values` and `fitted` hold none of them
    margins: Margins = field(default_factory=Margins)  # as prepared, or in a fit as they were learned
    design: Design | None = None  # of the covariates
    terms: np.ndarray | None = None  # (n, terms): its matrix, without the intercept
    usual: tuple[np.ndarray, np.ndarray] | None = None  # the scaled columns' means and variances
    has_remote: bool = False  # whether those leave out a few remote rows

    @property
    def complete(self) -> bool:
        """Whether no value is missing."""
        return not np.isnan(self.values).any() if self.pieces is None else self.pieces.complete

    def locations(self, means: np.ndarray) -> np.ndarray:
        """(..., p) means on the modelled scale, in the data's units."""
        return self.scaling.unscale(self.margins.locations(means))

    def log_jacobian(self, values: np.ndarray) -> np.ndarray:
        """(n,): what turns the log density of scaled rows into one in the data's units."""
        return self.scaling.log_jacobian(self.margins.levels.continuous(values))

    def pilot(self) -> MixtureData:
        """The sample that is kept in memory of streamed data. Held data are their own."""
        if self.pieces is None:
            return self
        pilot, labels = self.pieces.pilot, self.pieces.pilot_labels
        values = self.scaling.apply(select_columns(pilot.values, self.scaling.kept))
        rows = np.arange(len(values))
        return replace(self, values=values, samples=pilot.samples, fitted=rows, labels=labels, pieces=None)

    def chunks(self) -> Iterator[tuple[np.ndarray | slice, np.ndarray]]:
        """The row numbers and scaled values of all this process's samples, fitted or not."""
        if self.pieces is None:
            yield slice(None), self.values
            return
        for rows, values in replace(self.pieces.fitted, left_out=np.arange(0)).chunks():
            yield rows, self.scaling.apply(values)


def select_columns(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return values if len(positions) == values.shape[1] else values[:, positions]
