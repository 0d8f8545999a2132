"""Tables that are read a few rows at a time: memory maps, HDF5 and Zarr arrays, and sparse matrices."""

import math
import mmap
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.annotated import Matrix
from probgm.data.table import Table, as_table, check_finite, numbered
from probgm.errors import InputError, Remedy, check_choice

PIECE_CELLS = 1 << 20  # read at once: 8 MB
SMALL_CELLS = 1 << 22  # data up to this size are simply loaded, which leaves every option open
_LOADED_CELLS = 1 << 27  # and so, up to this size, is a sparse AnnData that is in memory already
_LEAST_ROWS = 128
_MOST_STORED_CELLS = 1 << 24  # the largest block of a chunked file that is read whole


def is_out_of_core(source: Any) -> bool:
    """Whether a table is on disk or sparse, so that loading it would copy it. Known by its attributes."""
    if isinstance(source, RowSource | np.memmap):
        return True
    if isinstance(source, Matrix):
        return is_out_of_core(source.array)
    if isinstance(source, np.ndarray | pd.DataFrame | pd.Series) or hasattr(source, "coords"):
        return False
    return hasattr(source, "dtype") and any(
        hasattr(source, name) for name in ("tocsr", "chunks", "to_memory")
    )


def reads_in_pieces(tables: Collection[Any], stream: bool | None, sharded: bool) -> bool:
    """Whether to stream these tables, given the `stream` and `sharded` arguments of `fit`."""
    check_choice("stream", stream, (None, True, False))
    if not sharded and any(isinstance(table, RowSource) and table.is_shard for table in tables):
        raise InputError(
            "These are one process's rows, from `pg.shard`.",
            Remedy("Pass {sharded} to fit them all.", sharded=True),
        )
    if sharded and stream is False:
        raise InputError("Sharded rows are always read in pieces.", Remedy("Leave {stream} out.", stream=...))
    annotated = others = 0
    for table in filter(is_out_of_core, tables):
        if isinstance(table, Matrix) and hasattr(table.array, "tocsr"):
            annotated += math.prod(table.shape)
        else:
            others += math.prod(table.shape)
    is_large = annotated > _LOADED_CELLS or others > SMALL_CELLS
    return bool(sharded or (is_large if stream is None else stream))


def open_table(data: Any, name: str = "the data") -> Table:
    """As `as_table`, but out-of-core data are not read: the table's `values` are then a `RowSource`."""
    return RowSource.of(data, name).table() if is_out_of_core(data) else as_table(data, name)


@dataclass(eq=False)
class Marks:
    """A checksum of each run of rows as a fit first read it. Once `sealed`, later reads must match."""

    sums: dict[range, int] = field(default_factory=dict)
    sealed: bool = False

    def agree(self, rows: range, values: np.ndarray) -> bool:
        if rows not in self.sums:
            self.sums[rows] = _checksum(values)
            return True
        return not self.sealed or self.sums[rows] == _checksum(values)


def _checksum(values: np.ndarray) -> int:
    """Of one projection of each row, as hashing every byte would take longer than reading it."""
    probe = np.sqrt(np.arange(values.shape[1], dtype=values.dtype) + 2)
    with np.errstate(all="ignore"):
        marks = np.einsum("nd,d->n", values, probe)  # unlike BLAS, it rounds alike whatever the threads
        if (gaps := np.isnan(marks)).any():
            marks[gaps] = np.einsum("nd,d->n", np.where(np.isnan(some := values[gaps]), np.e, some), probe)
    return zlib.crc32(marks.data)


@dataclass(frozen=True, eq=False)
class RowSource:
    """Some consecutive rows of an array that is only ever sliced, and never written to."""

    array: Any
    name: str  # how messages refer to it
    rows: range
    features: pd.Index
    is_shard: bool = False
    hidden: tuple[np.ndarray, np.ndarray] | None = None  # the rows, rising, and columns of cells read as NaN
    marks: Marks = field(default_factory=Marks)

    @classmethod
    def of(cls, source: Any, name: str = "the data") -> RowSource:
        """Every row of an array, with numbered features unless it has names."""
        if isinstance(source, RowSource):
            return replace(source, name=name, marks=Marks())
        if len(source.shape) != 2 or 0 in source.shape or np.dtype(source.dtype).kind not in "biuf":
            raise InputError(
                f"The array for {name} is {source.dtype} of shape {source.shape}.",
                "Give a numeric array of samples by features.",
            )
        if isinstance(source, Matrix):
            rows = replace(source, array=source.array.tocsr()) if hasattr(source.array, "tocsr") else source
            return cls(rows, name, range(source.shape[0]), source.features)
        array = source.tocsr() if hasattr(source, "tocsr") else source
        return cls(array, name, range(source.shape[0]), numbered(source.shape[1]))

    @classmethod
    def of_table(cls, table: Table, name: str = "the data") -> RowSource:
        """The rows of a table from `open_table`, whether or not they are in memory."""
        values: Any = table.values
        return (
            values if isinstance(values, RowSource) else cls(values, name, range(len(values)), table.features)
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.features)

    @property
    def dtype(self) -> np.dtype:
        """Of the values that `read` returns."""
        return np.dtype(np.float32 if self.array.dtype == np.float32 else np.float64)

    @property
    def stored_rows(self) -> int:
        """The rows that the file compresses together, and which are best read together."""
        chunks = getattr(self.array, "chunks", None)
        return chunks[0] if chunks and isinstance(chunks[0], int) else 1

    def read(self, span: slice, check: bool = False) -> np.ndarray:
        """Dense values, with NaN for missing. `check` refuses infinite ones, and is for the first pass."""
        rows = self.rows[span]
        try:
            values = self.array[rows.start : rows.stop]
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(
                f"Rows {rows.start} to {rows.stop} of {self.name} cannot be read ({error}).",
                "Keep the file open and unchanged while its fit is in use.",
            ) from error
        values = np.asarray(values.toarray() if hasattr(values, "toarray") else values, self.dtype)
        _release_pages(self.array)
        if span != slice(None) and not self.marks.agree(rows, values):
            raise InputError(
                f"Rows {rows.start} to {rows.stop} of {self.name} have changed since they were fitted.",
                "Restore them, or fit again. `transform` gives the factors of other data.",
            )
        if check:
            check_finite(Table(values, pd.RangeIndex.from_range(rows), self.features), self.name)
        if self.hidden is not None:
            (at, columns), first = self.hidden, rows.start - self.rows.start
            if len(at[inside := slice(*np.searchsorted(at, (first, first + len(rows))))]):
                values = values.copy()
                values[at[inside] - first, columns[inside]] = np.nan
        return values

    def without(self, rows: np.ndarray, columns: np.ndarray) -> RowSource:
        """With these cells missing, and no longer those of an earlier call. `rows` are in rising order."""
        return replace(self, hidden=(rows, columns))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.read(slice(None)), dtype, copy=copy)

    def table(self) -> Table:
        """A table whose `values` are this source, for aligning it with others."""
        named = isinstance(self.array, Matrix) and self.array.is_named
        samples = self.array.samples if named else pd.RangeIndex(self.rows.stop, name="sample")
        return Table(self, samples[self.rows.start : self.rows.stop], self.features, named, named)  # type: ignore[arg-type]


def spans(n_rows: int, width: int, stored_rows: int = 1, cells: int | None = None) -> Iterator[slice]:
    """Chunks of about `cells` values, all but the last of one length, in whole blocks of the file."""
    length = max((cells or PIECE_CELLS) // width, _LEAST_ROWS)
    if stored_rows * width <= _MOST_STORED_CELLS:
        length = max(length // stored_rows, 1) * stored_rows
    else:
        length = max(length, _MOST_STORED_CELLS // width)
    return (slice(first, min(first + length, n_rows)) for first in range(0, n_rows, length))


def _release_pages(array: Any) -> None:
    """Release a read-only map's pages, or they would count as resident memory. They stay readable."""
    if isinstance(array, np.memmap) and array.mode == "r" and hasattr(mmap, "MADV_DONTNEED"):
        base: Any = array
        while isinstance(base, np.ndarray):
            base = base.base
        if isinstance(base, mmap.mmap):
            base.madvise(mmap.MADV_DONTNEED)
