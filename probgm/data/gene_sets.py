"""Named sets of features: read from GMT files, checked, and matched to a view's columns."""

import re
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.files.rows import Format, open_rows
from probgm.data.names import as_text, clean_name
from probgm.errors import InputError, listed

Sets = dict[str, tuple[str, ...]]

_WEIGHT = re.compile(r",\s*-?[\d.]+$")  # as in Enrichr's "TP53,1.0"
_LAYOUT = "Each line of a GMT file has a set's name, a description and its genes, with tabs between them."


def read_gene_sets(path: str | PathLike[str], *, encoding: str = "utf-8-sig") -> dict[str, list[str]]:
    """Read a GMT file, as MSigDB and Enrichr give them.

    Parameters
    ----------
    path : str or path
        Each line has a set's name, a description and its genes, separated by tabs. The file may be
        compressed, or saved from a spreadsheet.
    encoding : str, default "utf-8-sig"
        Of the text.

    Returns
    -------
    dict of list of str
        Each set's genes, without repeats. Sets and genes are in the file's order.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("sets.gmt").write_text("hypoxia\\tna\\tPGK1\\tPDK1\\nrepair\\tna\\tBRCA1\\n")
    >>> pg.read_gene_sets("sets.gmt")
    {'hypoxia': ['PGK1', 'PDK1'], 'repair': ['BRCA1']}
    """
    path, sets = Path(path).expanduser(), dict[str, list[str]]()
    separator = None if ".csv" in path.name.lower() else "\t"
    with open_rows(path, Format(separator=separator, encoding=encoding)) as (rows, _):
        for line, row in rows:
            cells = [clean_name(cell) for cell in row]
            if not any(cells) or cells[0].startswith("#"):
                continue
            if len(cells) < 2 or not cells[0]:
                raise InputError(f"Line {line} of {path} is not a gene set.", _LAYOUT)
            genes = list(dict.fromkeys(_WEIGHT.sub("", cell) for cell in cells[2:] if cell))
            if set(sets.setdefault(cells[0], genes)) != set(genes):
                raise InputError(f"{path} has two different sets named {listed(cells[:1])}.", "Rename one.")
    if not any(sets.values()):
        raise InputError(f"{path} has no gene sets.", _LAYOUT)
    return sets


def as_sets(sets: Any) -> Sets:
    """From a mapping or a GMT file, with every name as text."""
    if isinstance(sets, str | PathLike):
        sets = read_gene_sets(sets)
    if not isinstance(sets, Mapping) or not sets:
        raise InputError("The sets must be a dict of lists of feature names, with at least one set.")
    checked = {}
    for name, members in sets.items():
        if isinstance(members, str | Mapping) or not isinstance(members, Iterable):
            raise InputError(f"The set {listed([name])} is not a list of feature names.")
        names = list(dict.fromkeys(as_text(pd.Series(list(members), dtype=object))))
        checked[str(name)] = tuple(sorted(names) if isinstance(members, set | frozenset) else names)
    return checked


def membership(sets: Mapping[str, Iterable[str]], features: pd.Index) -> np.ndarray:
    """(features, sets): whether each feature is in each set."""
    rows = {name: row for row, name in enumerate(as_text(features))}
    members = np.zeros((len(features), len(sets)), bool)
    for column, names in enumerate(sets.values()):
        members[[rows[name] for name in names if name in rows], column] = True
    return members


def check_overlap(sets: Mapping[str, Iterable[str]], features: Iterable[pd.Index]) -> None:
    """Refuse sets that name none of the views' features."""
    genes = dict.fromkeys(name for names in sets.values() for name in names)
    columns = [name for view in features for name in as_text(view)]
    if genes.keys().isdisjoint(columns):
        raise InputError(
            f"The sets ({listed(genes, 3)}) name none of the data's features ({listed(columns, 3)}).",
            "Use the same kind of identifier, in the same case, in both.",
        )
