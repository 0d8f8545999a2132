"""Where a table starts and ends in its file, and what its columns are called."""

import re
import statistics
from collections.abc import Iterable, Iterator
from itertools import pairwise

from probgm.data.files.numbers import is_missing, is_word, looks_numeric
from probgm.data.files.rows import Row
from probgm.data.names import UNNAMED, clean_name, names_features, names_samples, numbered
from probgm.errors import InputError, Remedy

_HEAD_ROWS, _HEAD_CELLS, _LEAST_ROWS = 200, 400_000, 8
_ENOUGH_TO_BE_SORTED = 8  # fewer values than this are too often in order by chance

_PHRASE = re.compile(r"[^\W\d]\W*\s+\S|^[*#]")
# Marked, with a colon, or a sentence. "Mouse 3" and "knock out" are samples without values.
_FIRST_FOOTNOTE = re.compile(r"^[*#\u2020]|:\s|^(\S+\s+){3,}\S*\D$")


def is_blank(cells: list[str]) -> bool:
    return not (cells and (cells[0].strip() or any(map(str.strip, cells))))  # the first cell mostly decides


def without_footnotes(rows: Iterable[Row]) -> Iterator[Row]:
    """Leave out the notes that follow the last empty row. In a single column they may be labels, and stay."""
    held: list[Row] = []
    width, in_notes = 0, False
    for row in rows:
        _, cells = row
        if is_blank(cells):
            held.append(row)
        elif held and width != 1 and _is_note(cells) and (in_notes or _FIRST_FOOTNOTE.search(_text(cells))):
            held.append(row)
            in_notes = True
        else:
            if held:
                yield from held
                held, in_notes = [], False
            yield row
            width = len(cells)


def take_head(rows: Iterator[Row]) -> list[Row]:
    """The first rows, which show the header and the decimal mark. They never end among comments."""
    head, n_cells = [], 0
    for line, cells in rows:
        head.append((line, cells))
        n_cells += len(cells)
        enough = len(head) >= _HEAD_ROWS or (n_cells >= _HEAD_CELLS and len(head) >= _LEAST_ROWS)
        if enough and not is_blank(cells) and not _is_note(cells):
            break
    return head


def find_header(head: list[Row], header: bool | None, source: str) -> tuple[list[str], int, bool]:
    """The column names, the last line before the values, and whether that line holds the names."""
    head = [(line, cells) for line, cells in head if not is_blank(cells)]
    if not head:
        raise InputError(f"{source} is empty.", "It needs a row of column names and a row for each sample.")
    _, last = head[-1]
    head = [(line, cells) for line, cells in head if len(cells) == len(last) or not cells[0].startswith("#")]
    rows = [cells for _, cells in head]
    width = max(statistics.multimode(map(len, rows[1:] or rows)))
    start = _after_titles(rows, width, header)
    (line, first), body = head[start], rows[start + 1 :]
    names = list(map(clean_name, first))
    if header is None:
        header = _is_header(names, body, width, f"Line {line} of {source}", below_title=start > 0)
    if not header:
        return list(numbered(len(names))), line - 1, False
    if not body:
        raise InputError(f"{source} has no rows below its column names.", "It needs a row for each sample.")

    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) < width and all(is_blank(cells[len(names) :]) for cells in body):
        names += [""] * (width - len(names))  # the rows end in separators
    elif len(names) == width - 1 and not names_samples(names[0]):
        names.insert(0, "")  # R's write.table gives the row names no heading
    return [name or f"{UNNAMED}{j}" for j, name in enumerate(names)], line, True


def _text(cells: list[str]) -> str:
    return "".join(cells).strip()


def _count_filled(cells: list[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _is_note(cells: list[str]) -> bool:
    """Whether a row holds one phrase and nothing else."""
    return _count_filled(cells) == 1 and _PHRASE.search(_text(cells)) is not None


def _after_titles(rows: list[list[str]], width: int, header: bool | None) -> int:
    """The first row that spans the table. Titles and export details above it fill few cells."""
    counts = list(map(_count_filled, rows))
    span = max(count for count, row in zip(counts, rows, strict=True) if len(row) <= width)
    has_numbers = any(map(looks_numeric, rows[-1]))
    for position, (row, below) in enumerate(pairwise(rows)):
        filled, filled_below = counts[position : position + 2]
        if len(row) == width and filled > 1 and not any(map(is_word, row)):
            return position
        if len(row) == width and header is False and any(map(looks_numeric, row)):
            return position
        if filled == span or (filled == span - 1 and not row[0].strip()):
            return position
        names_below = filled_below >= span - 1 and all(map(is_word, filter(str.strip, below)))
        is_title = names_below and (has_numbers or names_samples(clean_name(below[0])))
        if (2 * filled > span or len(row) == filled == width - 1) and not is_title and filled_below > 1:
            return position
    return 0


def _is_header(first: list[str], body: list[list[str]], width: int, place: str, below_title: bool) -> bool:
    """Whether the first row holds names. Numbers may be names too: wavelengths, gene numbers, ids."""
    corner, *rest = first
    if any(map(is_word, rest)) or names_samples(corner) or names_features(corner) or len(first) == width - 1:
        return True
    first_column = [row[0] for row in body if not is_missing(row[0])]
    named_rows = any(map(is_word, first_column))
    if is_word(corner) and not (rest and named_rows):
        return True
    if not corner and (named_rows or not any(map(_is_fraction, first_column + rest))):
        return True
    if first == [str(j) for j in range(width)] and any(_is_fraction(cell) for row in body for cell in row):
        return True  # as pandas saves an array
    if corner and not below_title and not is_word(corner) and _reads_as_values(first):
        return False
    raise InputError(
        f"{place} holds numbers where column names are expected.",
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
