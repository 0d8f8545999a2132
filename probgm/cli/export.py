"""A fit's tables and plots as files."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probgm.cli.folder import safe_stems
from probgm.data.files.numbers import looks_numeric
from probgm.data.names import FORMULA_STARTS
from probgm.inference.progress import progress_bar

_DOTS_PER_INCH = 130


def write_tables(tables: Mapping[str, pd.DataFrame], folder: Path, progress: bool) -> None:
    with progress_bar("Writing tables", progress, len(tables), "table") as bar:
        for stem, table in zip(safe_stems(tables), tables.values(), strict=True):
            _as_plain_text(table).to_csv(folder / f"{stem}.csv", index=False, encoding="utf-8")
            bar.update()


def write_plots(plots: Mapping[str, Callable[[], Any]], folder: Path, progress: bool) -> None:
    from probgm.plotting import off_screen

    with off_screen(), progress_bar("Drawing", progress, len(plots), "plot") as bar:
        for stem, plot in zip(safe_stems(plots), plots.values(), strict=True):
            figure = np.ravel(plot())[0].figure
            figure.savefig(folder / f"{stem}.png", dpi=_DOTS_PER_INCH, pil_kwargs={"compress_level": 3})
            bar.update()


def _as_plain_text(table: pd.DataFrame) -> pd.DataFrame:
    """Names that a spreadsheet would run as formulas get its mark for text, a leading quote."""
    table = table.copy(deep=False)
    for position in np.flatnonzero([dtype.kind == "O" for dtype in table.dtypes]):
        table.isetitem(position, table.iloc[:, position].astype(object).map(_quoted))
    return table.set_axis([_quoted(name) for name in table.columns], axis=1)


def _quoted(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.startswith(FORMULA_STARTS) and not looks_numeric(cell)
    return f"'{cell}" if is_formula else cell
