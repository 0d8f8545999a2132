"""From the command line's file arguments to frames."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probgm.cli.options import Logarithm, Reading
from probgm.data.files.read import Format, read_annotations, read_numbers
from probgm.data.names import clean_name
from probgm.data.table import as_table, per_sample
from probgm.errors import InputError, listed
from probgm.inference.progress import progress_bar


@dataclass(frozen=True)
class Source:
    """FILE, FILE#SHEET, and either with :COLUMN,COLUMN. No path stands for a column of the data itself."""

    path: Path | None
    sheet: str | None = None
    columns: tuple[str, ...] | None = None

    @classmethod
    def of_data(cls, argument: str) -> "Source":
        name, mark, sheet = argument.rpartition("#")
        if not _exists(argument) and mark and _exists(name):
            return cls(Path(name), sheet)
        return cls(Path(argument))

    @classmethod
    def of_annotation(cls, argument: str) -> "Source":
        whole = cls.of_data(argument)
        if _exists(str(whole.path)) and ":" not in (whole.sheet or ""):
            return whole
        name, mark, columns = argument.rpartition(":")
        if mark:
            return replace(cls.of_data(name), columns=tuple(columns.split(",")))
        looks_like_a_file = re.search(r"[/\\]|\.(csv|tsv|txt|gz|xlsx?|parquet)$", argument, re.IGNORECASE)
        return whole if looks_like_a_file else cls(None, columns=tuple(argument.split(",")))


def _exists(name: str) -> bool:
    try:
        return Path(name).exists()
    except OSError:  # a long list of columns is too long for a file's name
        return False


def view_names(sources: Sequence[Source]) -> list[str]:
    """Each file's stem or sheet, with as much of its path as it takes to tell it from the others."""
    if len({(Path(str(source.path)).resolve(), source.sheet) for source in sources}) < len(sources):
        raise InputError("A file is given twice. Give each view once.")
    choices = []
    for source in sources:
        path = Path(str(source.path)).absolute()
        stem = Path(re.sub(r"\.(gz|bz2|xz)$", "", path.name, flags=re.IGNORECASE)).stem
        sheet = f"_{source.sheet}" if source.sheet else ""
        longer = [f"{path.parent.name}_{stem}", path.name, "_".join(path.parts[1:])]
        choices.append([source.sheet or stem, stem + sheet, *(name + sheet for name in longer)])
    uses = Counter(name for names in choices for name in set(names))
    return [next((name for name in names if uses[name] == 1), names[-1]) for names in choices]


def check_views(option: str, names: Iterable[str], views: Collection[str]) -> None:
    if unknown := [name for name in names if name not in views]:
        raise InputError(f"{option} names {listed(unknown)}, but the views are {listed(views, 10)}.")


class Inputs:
    """The data files of one run, and the side tables that go with them."""

    def __init__(self, files: Sequence[str], annotations: Iterable[str | None], reading: Reading) -> None:
        if reading.ids is not None and reading.no_ids:
            raise InputError("--ids and --no-ids contradict each other. Give one.")
        sources = [Source.of_data(file) for file in files]
        self.sources = dict(zip(view_names(sources), sources, strict=True))
        self.side = {text: Source.of_annotation(text) for text in annotations if text is not None}
        check_views("--transpose-view", reading.transpose_view, self.sources)
        separator = "\t" if reading.separator in ("tab", r"\t") else reading.separator
        self._format = Format(reading.header, separator, reading.decimal, encoding=reading.encoding)
        self._ids = False if reading.no_ids else reading.ids
        self._drop = set(map(clean_name, reading.drop))
        self._transposed = self.sources if reading.transpose else reading.transpose_view
        self._home_of: dict[str, Source] = {}  # the data file in which a side column was found

    @property
    def paths(self) -> list[Path]:
        return [source.path for source in (*self.sources.values(), *self.side.values()) if source.path]

    def read(self, progress: bool) -> dict[str, pd.DataFrame]:
        """The data, less the columns that are dropped or that serve as labels."""
        frames, unused = {}, set(self._drop)
        with progress_bar("Reading", progress, len(self.sources), "file") as bar:
            for name, source in self.sources.items():
                path, options = Path(str(source.path)), replace(self._format, sheet=source.sheet)
                labels = {
                    c for side in self.side.values() if _is_in(side, source) for c in side.columns or ()
                }
                frame, absent = read_numbers(
                    path, options, self._ids, self._drop | labels, name in self._transposed
                )
                as_table(frame, str(path))  # so that a fault is reported under the file's name
                frames[name] = frame
                unused &= absent
                self._home_of = dict.fromkeys(labels - absent, source) | self._home_of
                bar.update()
        if unused:
            raise InputError(f"There is no column or row {listed(sorted(unused))} to drop.")
        return frames

    def annotation(self, argument: str | None, text: bool = False) -> pd.DataFrame | None:
        """A side table. Call `read` first."""
        if argument is None:
            return None
        source = self.side[argument]
        if source.path is None:
            home = self._home_of.get((source.columns or ("",))[0])
            if home is None:
                raise InputError(
                    f"{argument!r} is neither a file nor a column of the data. Give FILE:COLUMN."
                )
            source = replace(home, columns=source.columns)
        read = partial(
            read_annotations, Path(str(source.path)), source.columns, text=text, sheet=source.sheet
        )
        options: dict[str, Any] = {"decimal": self._format.decimal, "encoding": self._format.encoding}
        if any(_is_in(source, data) for data in self.sources.values()):
            return read(
                ids=self._ids, header=self._format.header, separator=self._format.separator, **options
            )
        # --ids and --no-ids describe the data, and a side table may name its rows otherwise.
        first, second = (self._ids, None) if self._ids else (None, self._ids)
        try:
            return read(ids=first, **options)
        except InputError:
            if first == second:
                raise
            return read(ids=second, **options)

    def column(self, argument: str | None) -> pd.Series | None:
        """One label for each row."""
        frame = self.annotation(argument, text=True)
        if frame is None or argument is None:
            return None
        if frame.shape[1] != 1:
            raise InputError(
                f"{argument} has the columns {listed(frame.columns, 10)}. Choose one, as in "
                f"{self.side[argument].path or 'FILE'}:{frame.columns[0]}."
            )
        return frame.iloc[:, 0]

    def colors(self, argument: str | None, samples: pd.Index) -> pd.DataFrame | None:
        """What to compare the results with, matched now so that a fault does not wait for the fit."""
        frame = self.annotation(argument)
        return None if frame is None else per_sample(frame, samples, str(argument), partial=True)


def _is_in(side: Source, data: Source) -> bool:
    if side.path is None:
        return True
    return side.sheet == data.sheet and side.path.resolve() == Path(str(data.path)).resolve()


def take_logs(frames: dict[str, pd.DataFrame], logarithm: Logarithm) -> dict[str, pd.DataFrame]:
    check_views("--log-view", logarithm.log_view, frames)
    chosen, offset = frames if logarithm.log else logarithm.log_view, logarithm.log_offset
    if offset is not None and not (chosen and math.isfinite(offset)):
        raise InputError("--log-offset takes a finite number, and needs --log too.")
    return {
        name: _logged(frame, offset or 0, name) if name in chosen else frame for name, frame in frames.items()
    }


def _logged(frame: pd.DataFrame, offset: float, name: str) -> pd.DataFrame:
    """log(value + offset), in natural logarithms."""
    values = frame.to_numpy() + offset
    if np.fmin.reduce(values, axis=None) <= 0:
        row, column = np.argwhere(values <= 0)[0]
        raise InputError(
            f"Cannot take the logarithm of {frame.iat[row, column]:g}, at sample "
            f"{listed([frame.index[row]])}, column {listed([frame.columns[column]])} of {name!r}. For data "
            "with zeros, add --log-offset 1; negative values are usually logged already."
        )
    return pd.DataFrame(np.log(values, out=values), frame.index, frame.columns, copy=False)
