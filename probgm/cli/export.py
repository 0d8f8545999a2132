"""A fit's tables and plots as files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from probgm.cli.folder import safe_stems
from probgm.data.files.numbers import looks_numeric
from probgm.data.names import FORMULA_STARTS
from probgm.inference.progress import progress_bar
from probgm.report.content import Plot


def write_tables(tables: Mapping[str, pd.DataFrame], folder: Path, progress: bool) -> None:
    with progress_bar("Writing tables", progress, len(tables), "table") as bar:
        for stem, table in zip(safe_stems(tables), tables.values(), strict=True):
            _as_plain_text(table).to_csv(folder / f"{stem}.csv", index=False, encoding="utf-8")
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


def _as_plain_text(table: pd.DataFrame) -> pd.DataFrame:
    """Names that a spreadsheet would run as formulas get its mark for text, a leading quote."""
    table = table.reset_index(allow_duplicates=True)
    for position in np.flatnonzero([dtype.kind == "O" for dtype in table.dtypes]):
        table.isetitem(position, table.iloc[:, position].astype(object).map(_quoted))
    return table.set_axis([_quoted(name) for name in table.columns], axis=1)


def _quoted(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.startswith(FORMULA_STARTS) and not looks_numeric(cell)
    return f"'{cell}" if is_formula else cell
