"""The two readers: a table of numbers, and a table of labels or covariates that goes with one."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from probgm.data.files.cells import Request, read_cells
from probgm.data.files.frames import annotation_frame, numeric_frame
from probgm.data.files.rows import Format
from probgm.data.names import clean_name, numbered, summaries_among
from probgm.errors import InputError, Remedy, listed


def read_table(
    path: str | os.PathLike[str],
    *,
    ids: str | bool | None = None,
    drop: str | Iterable[str] = (),
    transpose: bool = False,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    r"""Read a table of numbers from delimited text, a spreadsheet or a Parquet file.

    The separator, the decimal mark, the header and the column of sample names are inferred from the file,
    unless they are given. Titles above the table and footnotes below it are skipped.

    Parameters
    ----------
    path : str or path-like
        A spreadsheet (.xlsx, .xlsm, .xlsb, .xls, .ods), a Parquet file (.parquet, .pq), or else delimited
        text, which may be compressed (.gz, .bz2, .xz).
    ids : str or bool, optional
        The column that names the rows: its heading, True for the first, or False for none.
    drop : str or iterable of str, optional
        Columns to leave out, by heading, or rows, by name.
    transpose : bool, default False
        Whether the file has features in rows and samples in columns.
    header : bool, optional
        Whether the table's first row holds the column names.
    separator : str, optional
        The character between cells. A space stands for any run of spaces.
    decimal : {".", ","}, optional
        The decimal mark. If it is given, thousands separators are read too.
    sheet : str, optional
        The sheet to read. It is needed if a workbook has several that are filled.
    encoding : str, default "utf-8-sig"
        The encoding of a text file. The default is UTF-8, with or without a byte-order mark.

    Returns
    -------
    pandas.DataFrame of shape (n_samples, n_features)
        Float64 values in the file's units, with NaN for missing values. Sample and feature names are text.
        Samples without names are numbered from 0, and features without names are called x1, x2, ...

    Raises
    ------
    InputError
        If the file has a fault or could be read in two ways. Its `remedies` name the argument to set.

    See Also
    --------
    read_annotations : Read labels and covariates, which may be text.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("liver.csv").write_text("mouse;diet;alt;ast\n007;fish;31,5;80\n012;oil;NA;95\n")
    >>> pg.read_table("liver.csv", drop="diet")
            alt   ast
    mouse
    007    31.5  80.0
    012     NaN  95.0
    """
    options = Format(header, separator, decimal, sheet, encoding)
    frame, unknown = read_numbers(path, options, ids, drop, transpose)
    if unknown:
        raise InputError(f"There is no column or row {listed(sorted(unknown))} to drop in {path}.")
    return frame


def read_numbers(
    path: str | os.PathLike[str],
    options: Format,
    ids: str | bool | None,
    drop: str | Iterable[str],
    transpose: bool,
) -> tuple[pd.DataFrame, set[str]]:
    """`read_table` for one file of several: it also returns the names to drop that this one lacks."""
    unwanted = set(_names(drop))
    cells = read_cells(Path(path).expanduser(), Request([ids], drop=unwanted), options)
    frame = numeric_frame(cells, ids, transpose)
    unknown = unwanted - cells.dropped_columns - cells.dropped_rows
    if rows := [name for name in unknown if name in frame.index]:
        frame, unknown = frame.drop(index=rows), unknown - set(rows)
    if frame.empty:
        raise InputError(f"Every row of {path} is dropped.", "Keep some.")
    if transpose:
        features = frame.index if frame.index.dtype.kind == "O" else numbered(len(frame))
        frame = frame.T.set_axis(features, axis=1).rename_axis(index="sample", columns=None)
        frame = frame if cells.has_header else frame.reset_index(drop=True)
    dropped_samples = cells.dropped_columns if transpose else {*cells.dropped_rows, *rows}
    if summaries := summaries_among(frame.index, dropped_samples):
        raise InputError(
            f"{path} has a summary of the samples among them: {listed(summaries)}.",
            Remedy("Delete it, or leave each out, as in {drop}.", drop=summaries[0]),
        )
    return frame, unknown


def read_annotations(
    path: str | os.PathLike[str],
    columns: str | Iterable[str] | None = None,
    *,
    text: bool = False,
    ids: str | bool | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    r"""Read labels, groups or covariates from a file with a row for each sample.

    Parameters
    ----------
    path : str or path-like
        A file of any type that `read_table` reads.
    columns : str or iterable of str, optional
        The columns to read. By default, all but the sample names.
    text : bool, default False
        Whether to keep numbers as text, so that 1.1 and 1.10 are two labels.
    ids, header, separator, decimal, sheet, encoding : optional
        As for `read_table`.

    Returns
    -------
    pandas.DataFrame of shape (n_samples, n_columns)
        Indexed by sample name, or numbered from 0 if the file has no names. A column that is mostly numbers
        is float64. Any other is text, as is one with codes such as 007. Missing values are NaN.

    Raises
    ------
    InputError
        If the file has a fault or could be read in two ways. Its `remedies` name the argument to set.

    Warns
    -----
    FitWarning
        If labels differ only in case or spacing, such as wt and WT. They are kept apart.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("mice.csv").write_text("mouse,diet,age\n007,fish,12\n012,oil,NA\n")
    >>> pg.read_annotations("mice.csv")
           diet   age
    mouse
    007    fish  12.0
    012     oil   NaN
    """
    wanted = [] if columns is None else _names(columns)
    request = Request([*wanted, ids] if wanted else None, numbers=False)
    cells = read_cells(Path(path).expanduser(), request, Format(header, separator, decimal, sheet, encoding))
    return annotation_frame(cells, wanted, ids, text)


def _names(names: str | Iterable[str]) -> list[str]:
    return [clean_name(str(name)) for name in ([names] if isinstance(names, str) else names)]
