"""Data for the mixture whose rows stay where they are, on disk or in other processes."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probgm.data.shards import Shards
from probgm.data.sources import RowSource, is_out_of_core, spans
from probgm.data.table import Table, as_table
from probgm.errors import InputError
from probgm.ggm.data import prepare as mixture
from probgm.ggm.data import screening
from probgm.ggm.data.prepare import MixtureData, Scaling, select_columns

PILOT_ROWS = 20_000  # kept in memory to make starts from, or 20 for each variable
_PILOT_PER_LABEL = 20


@dataclass(frozen=True, eq=False)
class Pieces:
    """This process's rows, and what is known of every process's."""

    source: RowSource
    left_out: np.ndarray  # this process's empty rows and outliers, in order
    n_samples: int
    n_fitted: int
    means: np.ndarray  # of the scaled columns
    variances: np.ndarray
    complete: bool
    all_known: bool
    pilot: Table  # a sample of the fitted rows as they were given, the same in every process
    pilot_labels: np.ndarray | None

    def scaled(self, scaling: Scaling, cells: int | None = None) -> Iterator[tuple[slice, np.ndarray]]:
        """Every row, as the solver sees it."""
        return ((span, scaling.apply(values)) for span, values in _read(self.source, scaling.kept, cells))

    def fitted(self, scaling: Scaling, cells: int | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The numbers and scaled values of the rows that shape the fit."""
        return _without(self.scaled(scaling, cells), self.left_out)


class _Columns(NamedTuple):
    counts: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    extremes: np.ndarray  # (2, p)


def prepare_pieces(data: Any, labels: Any, scale: bool, shards: Shards) -> MixtureData:
    """What `prepare` learns, in three passes. Collinear columns and copies are looked for in the pilot."""
    source, table = _open(data, shards)
    sizes, notes = shards.gather(len(table.samples)).astype(int), list[str]()
    n, p = int(sizes.sum()), len(table.features)
    mixture.require_room(min(n, _pilot_size(p)), p)
    mixture.check_usable(n, p)
    codes, classes = _known_labels(labels, table.samples, shards)

    lowest, highest = _ends(source, shards)
    kept = screening.varying_columns(np.array([lowest[0], highest[0]]), np.arange(p), table, notes)
    mixture.check_usable(n, len(kept))
    lowest, highest = lowest[:, kept], highest[:, kept]
    left_out = _unusable_rows(source, table, kept, lowest, highest, screening.few_among(n), shards, notes)
    n_fitted = n - int(shards.sum(len(left_out)))
    mixture.check_usable(n_fitted, len(kept))
    if len(left_out) == len(table.samples):
        raise InputError(f"Process {shards.index} has no usable rows. Give each process some.")

    all_known, wanted = False, _spread_rows(sizes, shards.index, _pilot_size(p))
    if codes is not None:
        codes_fitted = codes.copy()
        codes_fitted[left_out] = len(classes)
        tallies = shards.gather(np.bincount(codes_fitted + 1, minlength=len(classes) + 2)[:-1]).astype(int)
        mixture.check_classes(tallies.sum(axis=0), classes)
        all_known, earlier = not tallies[:, 0].any(), tallies[: shards.index, 1:].sum(axis=0)
        for label, seen in enumerate(np.minimum(earlier, _PILOT_PER_LABEL)):
            wanted = np.union1d(wanted, np.flatnonzero(codes_fitted == label)[: _PILOT_PER_LABEL - seen])
    wanted = np.setdiff1d(wanted, left_out)
    # Sums of squares are taken about a value that no outlier can move.
    inner = np.array([lowest[-1], highest[-1]]).mean(axis=0)
    origin = np.where(np.isnan(inner), lowest[0], inner)
    columns, own = _describe(source, kept, origin, left_out, wanted, shards)
    pilot = _stack(own, shards)

    usable = screening.varying_columns(columns.extremes, kept, table, notes)
    mixture.check_usable(n_fitted, len(usable))
    usable = screening.independent_columns(select_columns(pilot, usable), usable, table, notes)
    mixture.check_usable(n_fitted, len(usable))
    counts, centre, spread = (each[np.searchsorted(kept, usable)] for each in columns[:3])
    scaling = mixture.scaling_of(table.features, usable, centre, spread, scale)
    if screening.copies(np.ascontiguousarray(pilot[:, usable])).any():
        notes.append(
            "Some samples are duplicates, and every copy counts when rows are read in pieces. Drop the "
            "copies, or fit with stream=False."
        )
    order = mixture.central_first(np.nan_to_num((pilot[:, usable] - centre) / spread))
    pieces = Pieces(
        source,
        left_out,
        n,
        n_fitted,
        scaling.apply(centre),
        (spread / scaling.spread) ** 2,
        bool(counts.min() == n_fitted),
        all_known,
        replace(table, values=pilot[order], samples=_names(table.samples[wanted], shards)[order]),
        None if codes is None else _stack(codes[wanted], shards).astype(int)[order],
    )
    none = np.empty((0, len(usable)))
    return MixtureData(none, table.samples, np.arange(0), scaling, codes, classes, tuple(notes), pieces)


def pilot_of(data: MixtureData) -> MixtureData:
    """The sample that is kept of data read in pieces, on their scale. Data in memory are their own."""
    if data.pieces is None:
        return data
    pilot, labels = data.pieces.pilot, data.pieces.pilot_labels
    values = data.scaling.apply(select_columns(pilot.values, data.scaling.kept))
    rows = np.arange(len(values))
    return replace(data, values=values, samples=pilot.samples, fitted=rows, labels=labels, pieces=None)


def _pilot_size(p: int) -> int:
    return max(PILOT_ROWS, 20 * p)


def _open(data: Any, shards: Shards) -> tuple[RowSource, Table]:
    if is_out_of_core(data):
        source = RowSource.of(data)
        table = source.table()
    else:
        table = as_table(data)
        source = RowSource(table.values, "the data", range(len(table.samples)), table.features)
    if np.ptp(shards.gather(zlib.crc32(repr(table.features.tolist()).encode()))):
        raise InputError("The processes' columns differ. Give each the same columns, in one order.")
    return source, table


def _read(
    source: RowSource, kept: np.ndarray, cells: int | None = None
) -> Iterator[tuple[slice, np.ndarray]]:
    for span in spans(*source.shape, source.stored_rows, cells):
        yield span, select_columns(source.read(span), kept).astype(float, copy=False)


def _without(
    pieces: Iterator[tuple[slice, np.ndarray]], left_out: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for span, values in pieces:
        rows = np.arange(span.start, span.stop)
        gone = left_out[slice(*np.searchsorted(left_out, (span.start, span.stop)))] - span.start
        if len(gone) < len(rows):
            yield (np.delete(rows, gone), np.delete(values, gone, axis=0)) if len(gone) else (rows, values)


def _known_labels(labels: Any, samples: pd.Index, shards: Shards) -> tuple[np.ndarray | None, pd.Index]:
    """Numbered alike in every process, whichever labels it has itself."""
    codes, own = mixture.known_labels(labels, samples)
    if shards.count == 1:
        return codes, own
    names = [name if isinstance(name, str | int | float) else str(name) for name in own.tolist()]
    classes = sorted(dict.fromkeys(name for each in shards.gather_json(names) for name in each), key=str)
    if not classes:
        return None, own
    renumbered = np.array([*map(classes.index, names), -1])
    return renumbered[np.full(len(samples), -1) if codes is None else codes], pd.Index(classes, object)


def _ends(source: RowSource, shards: Shards) -> tuple[np.ndarray, np.ndarray]:
    """The first pass, which checks every value: each column's few lowest and highest, the outermost first."""
    count, p = screening.MOST_OUTLIERS + 1, source.shape[1]

    def least(*parts: np.ndarray) -> np.ndarray:
        return np.sort(np.vstack(parts), axis=0)[:count]

    low = negated_high = np.full((count, p), np.inf)
    for span in spans(*source.shape, source.stored_rows):
        values = source.read(span, check=True)
        low = least(low, values[(values < low[-1]).any(axis=1)])
        negated_high = least(negated_high, -values[(values > -negated_high[-1]).any(axis=1)])
    low, high = least(*shards.gather(low)), -least(*shards.gather(negated_high))
    return np.where(np.isinf(low), np.nan, low), np.where(np.isinf(high), np.nan, high)


def _unusable_rows(
    source: RowSource,
    table: Table,
    kept: np.ndarray,
    lowest: np.ndarray,
    highest: np.ndarray,
    few: int,
    shards: Shards,
    notes: list[str],
) -> np.ndarray:
    """The second pass: this process's empty rows and outliers."""
    empty, beyond = [], np.arange(0)
    farthest, distances = np.full(few + 1, -1), np.zeros(few + 1)
    for span, values in _read(source, kept):
        rows = np.arange(span.start, span.stop)
        empty.append(rows[np.isnan(values).all(axis=1)])
        outside, own = screening.remoteness(values.T, lowest[few, :, None], highest[few, :, None])
        beyond = np.concatenate([beyond, rows[outside]])[: 2 * few + 1]
        distances, farthest = np.concatenate([distances, own]), np.concatenate([farthest, rows])
        top = np.argpartition(-distances, few)[: few + 1]
        distances, farthest = distances[top], farthest[top]
    left_out = np.concatenate(empty)
    if len(left_out):
        notes.append(screening.empty_note(table.samples[left_out]))
    usual = np.sort(shards.gather(distances), axis=None)[-few - 1]
    outliers = np.union1d(beyond, farthest[distances > screening.REMOTE * usual])
    if few and screening.are_trimmed(table.samples[outliers], int(shards.sum(len(outliers))), few, notes):
        return np.union1d(left_out, outliers)
    return left_out


def _spread_rows(sizes: np.ndarray, index: int, count: int) -> np.ndarray:
    """One row from each of `count` stretches of all the rows, and of those this process's.

    The place in each stretch is random, since even steps could fall in with a period in the rows' order.
    """
    count = min(count, sizes.sum())
    bounds = np.arange(count + 1) * sizes.sum() // count
    rows = np.random.default_rng(0).integers(bounds[:-1], bounds[1:]) - sizes[:index].sum()
    return rows[(rows >= 0) & (rows < sizes[index])]


def _describe(
    source: RowSource,
    kept: np.ndarray,
    origin: np.ndarray,
    left_out: np.ndarray,
    wanted: np.ndarray,
    shards: Shards,
) -> tuple[_Columns, np.ndarray]:
    """The third pass: the kept columns over the fitted rows, and the wanted rows with all their columns."""
    sums, extremes, picked = np.zeros((3, len(kept))), np.full((2, len(kept)), np.nan), []
    for rows, whole in _without(_read(source, np.arange(source.shape[1])), left_out):
        here = wanted[slice(*np.searchsorted(wanted, (rows[0], rows[-1] + 1)))]
        picked.append(whole[np.searchsorted(rows, here)])
        values = select_columns(whole, kept)
        extremes = np.fmax(extremes, [np.fmax.reduce(values), -np.fmin.reduce(values)])
        offsets, missing = values - origin, np.isnan(values)
        offsets[missing] = 0
        sums += len(rows) - missing.sum(axis=0), offsets.sum(axis=0), np.einsum("np,np->p", offsets, offsets)
    counts, first, second = shards.sum(sums)
    shift, square = np.array([first, second]) / np.maximum(counts, 1)
    extremes = np.fmax.reduce(shards.gather(extremes)) * [[1], [-1]]
    spread = np.sqrt(np.maximum(square - shift**2, 0))
    return _Columns(counts, origin + shift, spread, extremes), np.vstack(picked)


def _names(own: pd.Index, shards: Shards) -> pd.Index:
    if shards.count == 1:
        return own
    return pd.Index([name for each in shards.gather_json(list(map(str, own))) for name in each])


def _stack(own: np.ndarray, shards: Shards) -> np.ndarray:
    """Every process's rows, one after another."""
    counts = shards.gather(len(own)).astype(int)
    rows = np.zeros((counts.sum(), *own.shape[1:]))
    rows[counts[: shards.index].sum() :][: len(own)] = own
    return shards.sum(rows)
