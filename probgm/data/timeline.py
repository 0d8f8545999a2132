"""When or where each sample was taken, and in which series: the `times` and `series` of a fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.side import per_sample
from probgm.errors import InputError, Remedy, listed

_ONLY_SERIES = "all"
_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True, eq=False)
class Timeline:
    points: np.ndarray  # (samples, axes); dates are days since 1970
    series: np.ndarray  # (samples,) positions in `labels`
    labels: pd.Index
    axes: pd.Index
    dated: bool = False
    counted: bool = False  # the times were not given, and count each series' rows

    @classmethod
    def of(cls, samples: pd.Index, times: Any, series: Any) -> Timeline | None:
        """None if neither is given. Without `times`, each series' rows are in order, at steps of 1."""
        if times is None and series is None:
            return None
        codes, labels = np.zeros(len(samples), int), pd.Index([_ONLY_SERIES])
        if series is not None:
            if (given := per_sample(series, samples, "series")).shape[1] != 1:
                raise InputError(f"There are {given.shape[1]} columns in series.", "Give one label a sample.")
            codes, labels = pd.factorize(given.iloc[:, 0].to_numpy(object))
            labels = pd.Index(list(labels))
        if times is None:
            steps = pd.Series(codes).groupby(codes).cumcount().to_numpy(float)
            return cls(steps[:, None], codes, labels, pd.Index(["time"]), counted=True)
        frame = per_sample(times, samples, "times")
        parsed = [_with_dates(column) for _, column in frame.items()]
        columns = [_as_numbers(column) for column in parsed]
        axes = pd.Index(["time"] if frame.shape[1] == 1 and frame.columns[0] == 0 else frame.columns)
        dated = any(column.dtype.kind == "M" for column in parsed)
        if dated and len(columns) > 1:
            raise InputError("Dates cannot be one of several coordinates.", "Give numbers in one unit.")
        return cls(np.column_stack(columns), codes, labels, axes, dated)

    def take(self, rows: np.ndarray) -> Timeline:
        return replace(self, points=self.points[rows], series=self.series[rows])

    def followed_by(self, new: Timeline) -> Timeline:
        """These samples and then others. A series goes on if its label comes again."""
        if new.counted and not self.counted:
            raise InputError("The fit had times.", Remedy("Pass the new samples' {times}.", times=...))
        named = len(self.axes) > 1 and set(new.axes) == set(self.axes)
        points = new.points[:, new.axes.get_indexer(self.axes)] if named else new.points
        if points.shape[1] != len(self.axes) or new.dated != self.dated:
            kind = "dates" if self.dated else f"numbers along {listed(self.axes)}"
            raise InputError(f"The fit's times were {kind}.", Remedy("Give {times} alike.", times=...))
        if self.labels.equals(pd.Index([_ONLY_SERIES])) < new.labels.equals(pd.Index([_ONLY_SERIES])):
            raise InputError("The fit had series.", Remedy("Pass the new samples' {series}.", series=...))
        labels = self.labels.append(new.labels[~new.labels.isin(self.labels)])
        series = np.concatenate([self.series, labels.get_indexer(new.labels)[new.series]])
        return replace(self, points=np.vstack([self.points, points]), series=series, labels=labels)

    def frame(self) -> pd.DataFrame:
        """The series and the times, as they were given but for a time zone."""
        frame = pd.DataFrame(self.points, columns=self.axes)
        if self.dated:
            frame = frame.apply(lambda days: pd.to_datetime(days, unit="D").dt.round("ms"))
        frame.insert(0, "series", self.labels[self.series], allow_duplicates=True)
        return frame

    def blocks(self, count: int) -> np.ndarray:
        """What resampling keeps whole: the series; or of one series in time, `count` stretches."""
        if len(self.labels) > 1:
            return self.series
        if len(self.axes) > 1:
            return np.arange(len(self.series))
        return (pd.Series(self.points[:, 0]).rank(method="min").to_numpy(int) - 1) * count // len(self.series)


def _with_dates(column: pd.Series) -> pd.Series:
    """Text such as 2021-03-04, as from a file. Other orders of day and month are ambiguous.

    Where some text is no date, only that is returned, to be refused.
    """
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if pd.to_numeric(column.astype(object), errors="coerce").notna().any() or column.dtype.kind in "Mm":
        return column
    dates = pd.to_datetime(column, errors="coerce", format="ISO8601", utc=True)
    return column[dates.isna()] if dates.hasnans else dates


def _as_numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if column.dtype.kind == "m":
        return (column / _DAY).to_numpy(float)
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float)
    if not np.isfinite(values).all():
        raise InputError(
            f"These times are not finite numbers or dates: {listed(column[~np.isfinite(values)].unique())}.",
            "Give numbers, or dates as in 2021-03-04.",
        )
    return values
