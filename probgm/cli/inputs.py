"""From the command line's file arguments to frames."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from probgm.cli.arguments import Annotation, Source, check_views, view_names
from probgm.cli.options import Reading
from probgm.data.files.read import Format, read_annotations, read_numbers
from probgm.data.names import clean_name
from probgm.data.side import per_sample
from probgm.data.table import as_table
from probgm.errors import InputError, listed
from probgm.inference.progress import progress_bar


class Inputs:
    """The data files of one run, and the side tables that go with them."""

    def __init__(self, files: Sequence[str], annotations: Iterable[str | None], reading: Reading) -> None:
        if reading.ids is not None and reading.no_ids:
            raise InputError("--ids and --no-ids contradict each other.", "Give one.")
        sources = [Source.parse(file) for file in files]
        self.sources = dict(zip(view_names(sources), sources, strict=True))
        self.side = {text: Annotation.parse(text) for text in annotations if text is not None}
        check_views("--transpose-view", reading.transpose_view, self.sources)
        separator = "\t" if reading.separator in ("tab", r"\t") else reading.separator
        self._format = Format(reading.header, separator, reading.decimal, encoding=reading.encoding)
        self._ids = False if reading.no_ids else reading.ids
        self._drop = set(map(clean_name, reading.drop))
        self._transposed = self.sources if reading.transpose else reading.transpose_view
        self._home_of: dict[str, Source] = {}  # the data file in which a side column was found

    @property
    def paths(self) -> list[Path]:
        sources = [*self.sources.values(), *(side.source for side in self.side.values())]
        return [source.path for source in sources if source]

    def read(self, progress: bool) -> dict[str, pd.DataFrame]:
        """The data, less the columns that are dropped or that serve as labels."""
        frames, unused = {}, set(self._drop)
        with progress_bar("Reading", progress, len(self.sources), "file") as bar:
            for name, source in self.sources.items():
                options = replace(self._format, sheet=source.sheet)
                own = [side for side in self.side.values() if side.may_be_in(source)]
                labels = {column for side in own for column in side.columns or ()}
                frame, absent = read_numbers(
                    source.path, options, self._ids, self._drop | labels, name in self._transposed
                )
                as_table(frame, str(source.path))  # so that a fault is reported under the file's name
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
        side, said = self.side[argument], self._format
        source = side.source or self._home_of.get(argument.partition(",")[0])
        if source is None:
            raise InputError(f"{argument!r} is neither a file nor a column of the data.", "Give FILE:COLUMN.")
        read = partial(
            read_annotations,
            source.path,
            side.columns,
            text=text,
            sheet=source.sheet,
            decimal=said.decimal,
            encoding=said.encoding,
        )
        if any(source.identity == data.identity for data in self.sources.values()):
            return read(ids=self._ids, header=said.header, separator=said.separator)
        # --ids and --no-ids describe the data, and a side table may name its rows otherwise.
        first, second = (self._ids, None) if self._ids else (None, self._ids)
        try:
            return read(ids=first)
        except InputError:
            if first == second:
                raise
            return read(ids=second)

    def column(self, argument: str | None) -> pd.Series | None:
        """One label for each row."""
        frame = self.annotation(argument, text=True)
        if frame is None or argument is None:
            return None
        if frame.shape[1] != 1:
            source = self.side[argument].source
            raise InputError(
                f"{argument} has the columns {listed(frame.columns, 10)}.",
                f"Choose one, as in {source.path if source else 'FILE'}:{frame.columns[0]}.",
            )
        return frame.iloc[:, 0]

    def colors(self, argument: str | None, samples: pd.Index) -> pd.DataFrame | None:
        """What to compare the results with, matched now so that a fault does not wait for the fit."""
        frame = self.annotation(argument)
        return None if frame is None else per_sample(frame, samples, str(argument), partial=True)
