"""Text formats that wrap a table of features in rows: GCT, GEO's series matrix and featureCounts."""

import re
from collections.abc import Iterator
from itertools import chain, dropwhile, islice, takewhile

from probgm.data.files.header import is_blank
from probgm.data.files.rows import Row
from probgm.errors import InputError

_FEATURE_COUNTS = ["Geneid", "Chr", "Start", "End", "Strand", "Length"]
_HEADING = "feature"  # of the first column, which tells the header's reader that this row holds names


def plain_rows(rows: Iterator[Row], source: str) -> tuple[Iterator[Row], bool]:
    """The rows of the table alone, and whether the file is one of these formats."""
    head = list(islice(rows, 2))
    rows, first = chain(head, rows), "".join(head[0][1][:1]).strip() if head else ""
    if re.fullmatch(r"#1\.[23]", first):
        return _gct(rows, source), True
    if first.startswith(("!Series_", "!series_matrix_table_begin")):
        return _series_matrix(rows, source), True
    if first.startswith("%%MatrixMarket"):
        raise InputError(
            f"{source} is in the Matrix Market format.", "Name it .mtx, or .mtx.gz if compressed."
        )
    for position, (_, cells) in enumerate(head):
        if cells[: len(_FEATURE_COUNTS)] == _FEATURE_COUNTS:
            return _without_columns(islice(rows, position, None), len(_FEATURE_COUNTS) - 1), True
    return rows, False


def _without_columns(rows: Iterator[Row], count: int) -> Iterator[Row]:
    """Less the `count` columns that follow the features' names and describe them."""
    for position, (line, cells) in enumerate(rows):
        cells[: 1 + count] = cells[:1] if position else [_HEADING]
        yield line, cells


def _gct(rows: Iterator[Row], source: str) -> Iterator[Row]:
    """The second line counts the features, the samples, and in version 1.3 the annotations of each."""
    head = list(islice(rows, 3))
    sizes = " ".join(head[1][1]).split() if len(head) == 3 else []
    if len(sizes) not in (2, 4) or not all(map(str.isdecimal, sizes)):
        raise InputError(f"Line 2 of {source} does not give the size of its table, as a GCT file's does.")
    n_features, n_samples, n_columns, n_rows = map(int, [*sizes, "1", "0"][:4])
    body = (row for row in islice(rows, n_rows, None) if not is_blank(row[1]))
    count, width = -1, sum(bool(cell.strip()) for cell in head[2][1][1 + n_columns :])
    for count, row in enumerate(_without_columns(chain(head[2:], body), n_columns)):  # noqa: B007
        yield row
    if (count, width) != (n_features, n_samples):
        raise InputError(
            f"{source} has {count:,} features of {width:,} samples, but its second line says {n_features:,} "
            f"and {n_samples:,}.",
            "Check that the file is complete, or correct that line.",
        )


def _series_matrix(rows: Iterator[Row], source: str) -> Iterator[Row]:
    def is_remark(row: Row) -> bool:
        return is_blank(row[1]) or row[1][0].startswith("!")

    table = takewhile(lambda row: row[1][:1] != ["!series_matrix_table_end"], dropwhile(is_remark, rows))
    if len(head := list(islice(table, 2))) < 2:
        raise InputError(
            f"The series matrix {source} describes its samples, but has no values.",
            "GEO keeps those of sequencing studies in the supplementary files.",
        )
    return chain(head, table)
