"""A fit's tables and plots as files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from probgm.cli.folder import safe_stems
from probgm.data.files.numbers import looks_numeric
from probgm.data.names import FORMULA_STARTS, as_text
from probgm.inference.progress import progress_bar
from probgm.report.content import Plot


def write_tables(tables: Mapping[str, pd.DataFrame], folder: Path, progress: bool) -> None:
    with progress_bar("Writing tables", progress, len(tables), "table") as bar:
        for stem, table in zip(safe_stems(tables), tables.values(), strict=True):
            # Arrow writes numbers several times faster than pandas does.
            with (folder / f"{stem}.csv").open("wb") as file:
                csv.write_csv(_for_spreadsheets(table), file)
            bar.update()


def write_plots(plots: Sequence[Plot], folder: Path, kind: str, progress: bool) -> dict[str, bytes]:
    """Save the plots in one format, and return them as PNG for the report."""
    if kind == "none":
        return {}
    from probgm.report.images import draw_images

    pngs = {}
    with progress_bar("Drawing", progress, len(plots), "plot") as bar:
        for stem, plot in zip(safe_stems(plot.name for plot in plots), plots, strict=True):
            images = draw_images(plot, kind)
            (folder / f"{stem}.{kind}").write_bytes(images[kind])
            pngs[plot.name] = images["png"]
            bar.update()
    return pngs


def _for_spreadsheets(table: pd.DataFrame) -> pa.Table:
    table = table.reset_index(allow_duplicates=True)
    columns = [
        pa.array(column)
        if column.dtype.kind in "biuf"
        else pa.array(map(_plain, as_text(column)), pa.string())
        for _, column in table.items()
    ]
    return pa.table(columns, names=list(map(_plain, as_text(table.columns))))


def _plain(name: str) -> str:
    """A name that a spreadsheet would run as a formula gets its mark for text, a leading quote."""
    return f"'{name}" if name.startswith(FORMULA_STARTS) and not looks_numeric(name) else name
