"""From the command line's file arguments to frames."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from probgm.cli.arguments import Annotation, Source, check_views, view_names
from probgm.cli.options import Reading
from probgm.data.annotated import (
    Layer,
    Views,
    check_selection,
    is_anndata,
    is_mudata,
    merged_obs,
    obs_of,
    selected,
)
from probgm.data.files.read import Format, as_frames, obs_columns, read_annotations, read_contents
from probgm.data.images import Scan, read_images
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
        self._reading, self._drop = reading, set(map(clean_name, reading.drop))
        self._home_of: dict[str, Source] = {}  # the data file in which a side column was found
        self.choice: dict[str, Any] = {
            "layer": _layer(reading.layer),
            "highly_variable": reading.highly_variable,
        }
        # `read` finds these.
        self.scan: Scan | None = None
        self.annotated: dict[str, Any] = {}  # each AnnData or MuData
        self.obs: pd.DataFrame | None = None

    @property
    def paths(self) -> list[Path]:
        sources = [*self.sources.values(), *(side.source for side in self.side.values())]
        images = [Path(name) for name in (self._reading.atlas, self._reading.mask) if name]
        return [*(source.path for source in sources if source), *images]

    def read(self, progress: bool, new_for: Any = None) -> dict[str, pd.DataFrame]:
        """The views, less the columns that are dropped or that serve as labels.

        As new samples for the fit `new_for`, they come from its layer and have all their features.
        """
        reading, choice = self._reading, self.choice
        if reading.atlas or reading.mask:
            paths = [source.path for source in self.sources.values()]
            self.scan = read_images(paths, atlas=reading.atlas, mask=reading.mask)
            return self.scan.views
        contents, undropped = {}, {}
        with progress_bar("Reading", progress, len(self.sources), "file") as bar:
            for name in self.sources:
                contents[name], undropped[name] = self._contents(name)
                bar.update()
        self.annotated = {name: x for name, x in contents.items() if is_anndata(x) or is_mudata(x)}
        if new_for is None:
            check_selection(_by_view(contents), **choice)
        else:
            choice = {"layer": new_for.reading.get("layer"), "highly_variable": False}
            if isinstance(choice["layer"], dict):  # which is by view, so an AnnData must be named as one
                alone = [name for name, x in contents.items() if is_anndata(x)]
                check_views("A file", alone, getattr(new_for, "view_names", choice["layer"]))
        frames: dict[str, pd.DataFrame] = {}
        unused, known = set(self._drop), {}
        for name, found in contents.items():
            path = str(self.sources[name].path)
            chosen = selected({name: found} if is_anndata(found) else found, **choice)
            views, absent = as_frames(chosen, path, undropped[name] & self._drop)
            named = dict(views) if isinstance(chosen, Views) else {name: views["view1"]}
            if clash := frames.keys() & named:
                raise InputError(f"Two of the files have a view called {listed(clash)}.", "Rename one.")
            for frame in named.values():
                as_table(frame, path)  # so that a fault is reported under the file's name
            frames |= named
            unused, known[name] = unused & absent, obs_of(found)
        if unused:
            raise InputError(f"There is no column or row {listed(sorted(unused))} to drop.")
        self.obs = merged_obs({name: obs for name, obs in known.items() if obs is not None and obs.size})
        return frames

    def _contents(self, name: str) -> tuple[Any, set[str]]:
        source, reading = self.sources[name], self._reading
        own = [side for side in self.side.values() if side.may_be_in(source)]
        labels = {column for side in own for column in side.columns or ()}
        transpose = True if name in reading.transpose_view else reading.transpose
        options = replace(self._format, sheet=source.sheet)
        found, absent = read_contents(
            source.path, options, self._ids, self._drop, transpose, reading.long, labels
        )
        self._home_of = dict.fromkeys(labels - absent, source) | self._home_of
        return found, absent

    def annotation(self, argument: str | None, text: bool = False) -> pd.DataFrame | None:
        """A side table. Call `read` first."""
        if argument is None:
            return None
        side, said = self.side[argument], self._format
        if self.obs is not None and all(name in self.obs for name in argument.split(",")):  # as in rna:batch
            side = Annotation(None, tuple(argument.split(",")))
        source = side.source or self._home_of.get(argument.partition(",")[0])
        if source is None and self.obs is not None:
            return obs_columns(self.obs, side.columns or (), text)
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


def _layer(arguments: Sequence[str]) -> Layer:
    pairs = [argument.rpartition("=") for argument in arguments]
    if len(pairs) > 1 and not all(view for view, _, _ in pairs):
        raise InputError("Give --layer once for all the views, or as VIEW=NAME for each.")
    by_view = {view: layer for view, _, layer in pairs}
    return by_view.get("") or by_view or None


def _by_view(contents: dict[str, Any]) -> Any:
    """The files as one collection of views, in which a MuData's modalities stand for it."""
    if len(contents) == 1 and is_mudata(only := next(iter(contents.values()))):
        return only
    return {
        view: x
        for name, found in contents.items()
        for view, x in (found.mod if is_mudata(found) else {name: found}).items()
    }
