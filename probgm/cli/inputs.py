"""From the command line's file arguments to frames."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from probgm.data.files.read import Format, read_annotations, read_numbers
from probgm.data.table import as_table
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


class Inputs:
    """The data files of one run, and the side tables that go with them."""

    def __init__(
        self,
        files: Sequence[str],
        annotations: Iterable[str | None],
        options: Format,
        ids: str | bool | None,
        drop: Collection[str],
    ) -> None:
        sources = [Source.of_data(file) for file in files]
        self.sources = dict(zip(view_names(sources), sources, strict=True))
        self.side = {text: Source.of_annotation(text) for text in annotations if text is not None}
        self.options, self.ids, self.drop = options, ids, set(drop)
        self._home_of: dict[str, Source] = {}  # the data file in which a side column was found

    @property
    def paths(self) -> list[Path]:
        return [source.path for source in (*self.sources.values(), *self.side.values()) if source.path]

    def check_views(self, option: str, names: Iterable[str], views: Collection[str] | None = None) -> None:
        views = self.sources if views is None else views
        if unknown := [name for name in names if name not in views]:
            raise InputError(f"{option} names {listed(unknown)}, but the views are {listed(views, 10)}.")

    def read(self, transposed: Collection[str], progress: bool) -> dict[str, pd.DataFrame]:
        """The data, less the columns that are dropped or that serve as labels."""
        frames, unused = {}, set(self.drop)
        with progress_bar("Reading", progress, len(self.sources), "file") as bar:
            for name, source in self.sources.items():
                path, options = Path(str(source.path)), replace(self.options, sheet=source.sheet)
                labels = {c for side in self.side.values() if _is_in(side, source) for c in side.columns or ()}
                frame, absent = read_numbers(path, options, self.ids, self.drop | labels, name in transposed)
                as_table(frame, str(path))  # so that a fault is reported under the file's name
                frames[name] = frame
                unused &= absent
                self._home_of = dict.fromkeys(labels - absent, source) | self._home_of
                bar.update()
        if unused:
            raise InputError(f"There is no column or row {listed(sorted(unused))} to drop.")
        return frames

    def annotation(self, argument: str, text: bool = False) -> pd.DataFrame:
        source = self.side[argument]
        options = Format(decimal=self.options.decimal, sheet=source.sheet, encoding=self.options.encoding)
        if source.path is None:
            home = self._home_of.get((source.columns or ("",))[0])
            if home is None:
                raise InputError(f"{argument!r} is neither a file nor a column of the data. Give FILE:COLUMN.")
            source = replace(home, columns=source.columns)
        path = Path(str(source.path))
        if any(_is_in(source, data) for data in self.sources.values()):
            options = replace(self.options, sheet=source.sheet)
            return read_annotations(path, source.columns, text=text, ids=self.ids, **asdict(options))
        if self.ids:
            try:
                return read_annotations(path, source.columns, text=text, ids=self.ids, **asdict(options))
            except InputError:
                pass  # --ids describes the data, and a side table may head its names otherwise
        try:
            return read_annotations(path, source.columns, text=text, **asdict(options))
        except InputError:
            if self.ids is not False:
                raise
            return read_annotations(path, source.columns, text=text, ids=False, **asdict(options))

    def column(self, argument: str | None, text: bool = True) -> pd.Series | None:
        """One value for each row, such as a label."""
        if argument is None:
            return None
        frame = self.annotation(argument, text)
        if frame.shape[1] != 1:
            raise InputError(
                f"{argument} has the columns {listed(frame.columns, 10)}. Choose one, as in "
                f"{self.side[argument].path or 'FILE'}:{frame.columns[0]}."
            )
        return frame.iloc[:, 0]


def _is_in(side: Source, data: Source) -> bool:
    if side.path is None:
        return True
    return side.sheet == data.sheet and side.path.resolve() == Path(str(data.path)).resolve()


def logged(frame: pd.DataFrame, offset: float, name: str) -> pd.DataFrame:
    """log(value + offset), in natural logarithms."""
    values = frame.to_numpy() + offset
    if np.fmin.reduce(values, axis=None) <= 0:
        row, column = np.argwhere(values <= 0)[0]
        raise InputError(
            f"Cannot take the logarithm of {frame.iat[row, column]:g}, at sample {listed([frame.index[row]])}, "
            f"column {listed([frame.columns[column]])} of {name!r}. For data with zeros, add --log-offset 1; "
            "negative values are usually logged already."
        )
    return pd.DataFrame(np.log(values, out=values), frame.index, frame.columns, copy=False)
