"""The readers: a table of numbers, a file of several views, and labels or covariates that go with them."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.annotated import Layer, Matrix, Views, check_selection, obs_column, obs_of, selected
from probgm.data.files.arrays import ANNOTATED, check_readable, open_arrays, read_annotated
from probgm.data.files.cells import Cells, Request, read_cells
from probgm.data.files.frames import annotation_frame, numeric_frame
from probgm.data.files.long import Long, widened
from probgm.data.files.orientation import check_no_annotations, without_tallies
from probgm.data.files.rows import Format
from probgm.data.names import as_text, clean_name, numbered, summaries_among
from probgm.errors import InputError, Remedy, listed


def read_table(
    path: str | os.PathLike[str],
    *,
    ids: str | bool | None = None,
    drop: str | Iterable[str] = (),
    transpose: bool | None = None,
    long: str | Sequence[str] | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    r"""Read a table of numbers from delimited text, a spreadsheet, or a file of arrays.

    The separator, the decimal mark, the header and the column of sample names are inferred from the file,
    unless they are given. Titles above the table and footnotes below it are skipped.

    Parameters
    ----------
    path : str or path-like
        A spreadsheet (.xlsx, .xlsm, .xlsb, .xls, .ods), a Parquet file (.parquet, .pq), an AnnData's X
        (.h5ad), an array (.npy, .mtx), a 10x folder, or else delimited text, which may be compressed (.gz,
        .bz2, .xz). Text may be a GCT file, a GEO series matrix or featureCounts' output.
    ids : str or bool, optional
        The column that names the rows: its heading, True for the first, or False for none.
    drop : str or iterable of str, optional
        Columns to leave out, by heading, or rows, by name.
    transpose : bool, optional
        Whether the file has features in rows and samples in columns. By default it has samples in rows unless
        its format says otherwise, and names that cast doubt on that are an error.
    long : str or sequence of str, optional
        For a table with a row for each value, the headings of its sample, feature and value columns. It is
        not needed where they are such as `sample`, `feature` and `value`.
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
    read_views : Read a file that holds several views.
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
    contents, unknown = read_contents(path, options, ids, drop, transpose, long)
    views, unknown = as_frames(selected(contents, highly_variable=False), str(path), unknown)
    if unknown:
        raise InputError(f"There is no column or row {listed(sorted(unknown))} to drop in {path}.")
    if len(views) > 1:
        raise InputError(
            f"{path} holds the views {listed(views)}, and one table is needed.",
            Remedy("Read it with {read_views}, and choose or join them.", read_views=...),
        )
    (frame,) = views.values()
    return frame if (frame.dtypes == np.float64).all() else frame.astype(float)


def read_views(
    path: str | os.PathLike[str],
    *,
    layer: Layer = None,
    highly_variable: bool | None = None,
    long: str | Sequence[str] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> dict[str, pd.DataFrame]:
    r"""Read a file that holds several views: a MuData, a long table, or a 10x folder of several assays.

    Parameters
    ----------
    path : str or path-like
        A file of any type that `read_table` reads, or an .h5mu file.
    layer, highly_variable : optional
        As for `GFA.fit`.
    long : str or sequence of str, optional
        The headings of a long table's sample, feature, value and view columns, in that order.
    separator, decimal, sheet, encoding : optional
        As for `read_table`.

    Returns
    -------
    dict of pandas.DataFrame
        By view, samples by features. A lone table is called `view1`. The dict's attribute `obs` has what the
        file says of the samples, and `fit` takes those columns by name.

    Examples
    --------
    >>> from pathlib import Path
    >>> rows = "sample,feature,view,value\na,TP53,rna,1\nb,TP53,rna,2\na,CRP,blood,5\n"
    >>> _ = Path("long.csv").write_text(rows)
    >>> {name: view.shape for name, view in pg.read_views("long.csv").items()}
    {'rna': (2, 1), 'blood': (1, 1)}
    """
    contents, _ = read_contents(path, Format(None, separator, decimal, sheet, encoding), long=long)
    check_selection(contents, layer, highly_variable)
    return as_frames(selected(contents, layer, highly_variable), str(path), set())[0]


def read_contents(
    path: str | os.PathLike[str],
    options: Format = Format(),  # noqa: B008 (it is immutable)
    ids: str | bool | None = None,
    drop: str | Iterable[str] = (),
    transpose: bool | None = None,
    long: str | Sequence[str] | None = None,
    labels: Collection[str] = (),
) -> tuple[Any, set[str]]:
    """A frame, a `Matrix`, `Views`, an AnnData or a MuData; and the names that are still to be dropped.

    `labels` are columns of side information, which a wide table drops too.
    """
    check_readable(path := Path(path).expanduser())
    unwanted = set(_names(drop)) | set(labels)
    if (contents := open_arrays(path, transpose)) is not None:
        return contents, unwanted
    request = Request([ids], drop=unwanted, long=Long.of(long) if long else not transpose, labels=labels)
    cells = read_cells(path, request, options)
    if headings := request.long_among(cells.columns, cells.source):
        if long or not cells.text[headings.sample].is_unique:
            return widened(
                cells.text, cells.numbers[:, 0], headings, cells.notation, cells.source
            ), unwanted - cells.dropped_columns - cells.dropped_rows
        cells = read_cells(path, Request([ids], drop=unwanted), options)
    return _wide(cells, ids, unwanted, True if cells.features_in_rows and transpose is None else transpose)


def as_frames(contents: Any, source: str, drop: set[str]) -> tuple[Views, set[str]]:
    """What `selected` made of a file, less the samples and features to drop; and the names that it lacks."""
    views, unknown = Views({}, obs_of(contents)), set(drop)
    for name, table in (contents if isinstance(contents, Views) else {"view1": contents}).items():
        frame = table.frame(source) if isinstance(table, Matrix) else table
        if found := {each for each in drop if each in frame.index or each in frame.columns}:
            frame, unknown = frame.loc[~frame.index.isin(found), ~frame.columns.isin(found)], unknown - found
        views[name] = frame
    return views, unknown


def _wide(
    cells: Cells, ids: str | bool | None, unwanted: set[str], transpose: bool | None
) -> tuple[pd.DataFrame, set[str]]:
    frame, source = numeric_frame(cells, ids, transpose), cells.source
    unknown = unwanted - cells.dropped_columns - cells.dropped_rows
    if rows := [name for name in unknown if name in frame.index]:
        frame, unknown = frame.drop(index=rows), unknown - set(rows)
    if frame.empty:
        raise InputError(f"Every row of {source} is dropped.", "Keep some.")
    if transpose:
        check_no_annotations(frame.columns, source)
        frame = without_tallies(frame, source)
        features = frame.index if frame.index.dtype.kind == "O" else numbered(len(frame))
        frame = frame.T.set_axis(features, axis=1).rename_axis(index="sample", columns=None)
        frame = frame if cells.has_header else frame.reset_index(drop=True)
    dropped_samples = cells.dropped_columns if transpose else {*cells.dropped_rows, *rows}
    if summaries := summaries_among(frame.index, dropped_samples):
        raise InputError(
            f"{source} has a summary of the samples among them: {listed(summaries)}.",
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
        Delimited text, a spreadsheet or a Parquet file; or the `.obs` of an .h5ad or .h5mu file.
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
    check_readable(path := Path(path).expanduser())
    if path.suffix.lower() in ANNOTATED:
        data = read_annotated(path, backed=True)
        data.file.close()
        return obs_columns(obs_of(data), wanted, text)
    request = Request([*wanted, ids] if wanted else None, numbers=False)
    cells = read_cells(path, request, Format(header, separator, decimal, sheet, encoding))
    return annotation_frame(cells, wanted, ids, text)


def obs_columns(obs: Any, wanted: Sequence[str], text: bool) -> pd.DataFrame:
    """As `read_annotations`, from what a file says of its samples."""
    frame = pd.concat([obs_column(name, obs) for name in wanted], axis=1) if wanted else obs
    return frame.apply(lambda x: pd.Series(as_text(x), x.index, object).mask(x.isna())) if text else frame


def _names(names: str | Iterable[str]) -> list[str]:
    return [clean_name(str(name)) for name in ([names] if isinstance(names, str) else names)]
