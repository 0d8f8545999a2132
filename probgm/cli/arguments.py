"""What the file arguments name: FILE, FILE#SHEET, and either with :COLUMN,COLUMN."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from probgm.errors import InputError, listed

_LIKE_A_FILE = re.compile(r"[/\\]|\.(csv|tsv|txt|gz|xlsx?|parquet|h5ad|h5mu)$", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    path: Path
    sheet: str | None = None

    @classmethod
    def parse(cls, argument: str) -> Self:
        name, mark, sheet = argument.rpartition("#")
        if not _exists(argument) and mark and _exists(name):
            return cls(Path(name), sheet)
        return cls(Path(argument))

    @property
    def identity(self) -> tuple[Path, str | None]:
        """The same for every way of spelling the path."""
        return self.path.resolve(), self.sheet


@dataclass(frozen=True)
class Annotation:
    source: Source | None  # None for columns of the data itself
    columns: tuple[str, ...] | None = None  # None for all

    @classmethod
    def parse(cls, argument: str) -> Self:
        whole = Source.parse(argument)
        if _exists(whole.path) and ":" not in (whole.sheet or ""):
            return cls(whole)
        name, mark, columns = argument.rpartition(":")
        if not mark and _LIKE_A_FILE.search(argument):
            return cls(whole)
        return cls(Source.parse(name) if mark else None, tuple(columns.split(",")))

    def may_be_in(self, data: Source) -> bool:
        return self.source is None or self.source.identity == data.identity


def _exists(name: str | Path) -> bool:
    try:
        return Path(name).exists()
    except OSError:  # a long list of columns is too long for a file's name
        return False


def view_names(sources: Sequence[Source]) -> list[str]:
    """Each file's stem or sheet, with as much of its path as it takes to tell it from the others."""
    if len({source.identity for source in sources}) < len(sources):
        raise InputError("A file is given twice.", "Give each view once.")
    choices = []
    for source in sources:
        path = source.path.absolute()
        stem = Path(re.sub(r"\.(gz|bz2|xz)$", "", path.name, flags=re.IGNORECASE)).stem or "data"
        sheet = f"_{source.sheet}" if source.sheet else ""
        longer = [f"{path.parent.name}_{stem}", path.name, "_".join(path.parts[1:])]
        choices.append([source.sheet or stem, stem + sheet, *(name + sheet for name in longer)])
    uses = Counter(name for names in choices for name in set(names))
    return [next((name for name in names if uses[name] == 1), names[-1]) for names in choices]


def check_views(option: str, names: Iterable[str], views: Collection[str]) -> None:
    if unknown := [name for name in names if name not in views]:
        raise InputError(f"{option} names {listed(unknown)}, but the views are {listed(views, 10)}.")
