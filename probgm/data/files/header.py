"""Where a table starts and ends in its file, and what its columns are called."""

import re
import statistics
from collections.abc import Iterable, Iterator
from itertools import pairwise

from probgm.data.files.numbers import is_missing, is_word, looks_numeric
from probgm.data.files.rows import Row
from probgm.data.names import UNNAMED, clean_name, names_features, names_samples
from probgm.errors import InputError, Remedy

_ENOUGH_TO_BE_SORTED = 8  # fewer values than this are too often in order by chance

# Marked, with a colon, or a sentence. "Mouse 3" and "knock out" are samples without values.
_CLEARLY_A_NOTE = re.compile(r"^[*#\u2020]|:\s|^(\S+\s+){3,}\S*\D$")


def is_blank(row: Row) -> bool:
    return not any(map(str.strip, row.cells))


def is_note(row: Row) -> bool:
    """Whether a row holds one phrase and nothing else."""
    return _filled(row) == 1 and re.search(r"[^\W\d]\W*\s+\S|^[*#]", "".join(row.cells).strip()) is not None


def without_footnotes(rows: Iterable[Row]) -> Iterator[Row]:
    """Leave out the notes that follow the last empty row. In a single column they may be labels, and stay."""
    held: list[Row] = []
    width, noted = 0, False
    for row in rows:
        if is_blank(row):
            held.append(row)
        elif (
            held
            and width != 1
            and is_note(row)
            and (noted or _CLEARLY_A_NOTE.search("".join(row.cells).strip()))
        ):
            held.append(row)
            noted = True
        else:
            yield from held
            yield row
            held, width, noted = [], len(row.cells), False


def find_header(head: list[Row], header: bool | None, source: str) -> tuple[list[str], int, bool]:
    """The column names, the last line before the values, and whether that line holds the names."""
    rows = [row for row in head if not is_blank(row)]
    rows = [row for row in rows if not _is_comment(row, rows[-1])]
    if not rows:
        raise InputError(f"{source} is empty.", "It needs a row of column names and a row for each sample.")
    width = max(statistics.multimode(len(row.cells) for row in rows[1:] or rows))
    start = _after_titles(rows, width, header)
    first, body = rows[start], rows[start + 1 :]
    if header is None:
        header = _is_header(first, body, width, start > 0, source)
    if not header:
        return [f"x{j + 1}" for j in range(len(first.cells))], first.line - 1, False
    if not body:
        raise InputError(f"{source} has no rows below its column names.", "It needs a row for each sample.")

    names = [clean_name(cell) for cell in first.cells]
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) < width and not any("".join(row.cells[len(names) :]).strip() for row in body):
        names += [""] * (width - len(names))  # the rows end in separators
    elif len(names) == width - 1 and not names_samples(names[0]):
        names.insert(0, "")  # R's write.table gives the row names no heading
    return [name or f"{UNNAMED}{j}" for j, name in enumerate(names)], first.line, True


def _is_comment(row: Row, last: Row) -> bool:
    return row.cells[0].startswith("#") and len(row.cells) != len(last.cells)


def _filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row.cells)))


def _after_titles(rows: list[Row], width: int, header: bool | None) -> int:
    """The first row that spans the table. Titles and export details above it fill few cells."""
    counts = [_filled(row) for row in rows]
    span = max(count for count, row in zip(counts, rows, strict=True) if len(row.cells) <= width)
    for position, (row, below) in enumerate(pairwise(rows)):
        if not any(map(is_word, row.cells)) and len(row.cells) == width and counts[position] > 1:
            return position
        if header is False and len(row.cells) == width and any(map(looks_numeric, row.cells)):
            return position
        if counts[position] == span or (counts[position] == span - 1 and not row.cells[0].strip()):
            return position
        names_below = counts[position + 1] >= span - 1 and all(
            is_word(cell) for cell in below.cells if cell.strip()
        )
        numbers_later = any(map(looks_numeric, rows[-1].cells))
        is_title = names_below and (numbers_later or names_samples(clean_name(below.cells[0])))
        spans = 2 * counts[position] > span or len(row.cells) == counts[position] == width - 1
        if spans and not is_title and counts[position + 1] > 1:
            return position
    return 0


def _is_header(first: Row, body: list[Row], width: int, titled: bool, source: str) -> bool:
    """Whether the first row holds names. Numbers may be names too: wavelengths, gene numbers, ids."""
    corner, *rest = (clean_name(cell) for cell in first.cells)
    if any(map(is_word, rest)) or names_samples(corner) or names_features(corner):
        return True
    if len(first.cells) == width - 1:
        return True
    first_column = [row.cells[0] for row in body if not is_missing(row.cells[0])]
    if is_word(corner) and not (rest and any(map(is_word, first_column))):
        return True
    whole_first_column = not any(looks_numeric(cell) and _is_fraction(cell) for cell in first_column)
    if not corner and whole_first_column and not any(map(_is_fraction, rest)):
        return True
    if not corner and any(map(is_word, first_column)):
        return True
    numbered = [corner, *rest] == [str(j) for j in range(width)]  # as pandas saves an array
    if numbered and any(_is_fraction(cell) for row in body for cell in row.cells):
        return True
    if corner and not titled and not is_word(corner) and _reads_as_values([corner, *rest]):
        return False
    raise InputError(
        f"Line {first.line} of {source} holds numbers where column names are expected.",
        Remedy("Set {header} if they are names.", header=True),
        Remedy("Set {header} if the file has none.", header=False),
    )


def _is_fraction(cell: str) -> bool:
    return re.search(r"\d[.,]\d", cell) is not None


def _reads_as_values(cells: list[str]) -> bool:
    """Names that are numbers are whole, as gene numbers are, or in order, as wavelengths are."""
    values = [float(cell) for cell in cells if re.fullmatch(r"[-+]?\d+(\.\d+)?", cell)]
    in_order = len(values) >= _ENOUGH_TO_BE_SORTED and (
        all(a < b for a, b in pairwise(values)) or all(a > b for a, b in pairwise(values))
    )
    return any(map(_is_fraction, cells)) and not in_order
