"""Which column of a table names its samples, and how names from different sources are compared."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np
import pandas as pd

from probgm.errors import InputError, Remedy, listed

UNNAMED = "Unnamed: "  # followed by the position: what pandas calls a column without a heading
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet runs text that starts so

_UNITS = "sample|subject|subj|patient|participant|individual|donor|animal|mouse|specimen|barcode"
_NAME_OF = "[ _.-]?(id|identifier|name|code|no|nr|num|number|#)s?"
_SAMPLE_HEADING = re.compile(
    rf"(?i:({_UNITS})s?({_NAME_OF})?|(cell|case|row|obs|scan|record){_NAME_OF}|id|iid|eid|.*[ _.-]id)"
    r"|.*[a-z](ID|Id)"
)
_FEATURE_HEADING = re.compile(
    r"(gene|protein|probe|probeset|feature|transcript|peptide|metabolite|compound|mirna|cpg|voxel|#?otu|"
    rf"hugo|hgnc|ensembl|entrez)s?([ _.-]?gene)?([ _.-]?symbol|{_NAME_OF})?|symbol|id_ref",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"(grand |sub ?)?totals?|sum|mean|average|median", re.IGNORECASE)
# These may be real names, such as SD or Max, and so count only beside a total.
_STATISTIC = re.compile(r"s\.?d\.?|sem?|st(d|an?d(ard)?)?\.? ?dev\w*|std|min|max|count|n", re.IGNORECASE)
_EDGE_ROWS = 10
_JUDGED_CELLS = 2000
_WHOLE = r"\d+"
# A measurement, with whatever decoration: 0.5, -3, 1,234.5, <0.1, 12%.
_MEASURE = r"[<>~$\u20ac\u00a3]?\s?[-+\u2212]?[\d.,' ]*\d([eE][-+]\d+)?\s?%?|(?i:true|false|-?inf)"
_NO_VALUE = r"(?i:|na|nan|n/a|#n/a|null|none|[-.?])"


def clean_name(cell: str) -> str:
    """A name as it reads: without padding, accents composed, and without the quote that marks it as text."""
    name = cell.strip(" \t\r\n\0\u00a0\ufeff")
    if name.startswith("'") and name[1:].startswith(FORMULA_STARTS):
        name = name[1:]
    return unicodedata.normalize("NFC", name)


def as_text(values: pd.Series | pd.Index) -> list[str]:
    """Values as a file would hold them, so that the sample 7 of a frame is the sample "7" of a file."""
    return [
        "" if value is None or value is pd.NA or value != value
        else repr(float(value)).removesuffix(".0") if isinstance(value, float)
        else str(value)
        for value in values.tolist()
    ]  # fmt: skip


def repeats(names: pd.Index) -> pd.Index:
    return names[names.duplicated()].unique()


def check_unique(names: pd.Index, kind: str, name: str) -> None:
    if names.has_duplicates:
        raise InputError(
            f"{kind} names are repeated in {name}: {listed(repeats(names))}.", "Make them unique."
        )


def made_unique(names: pd.Index) -> pd.Index:
    """A repeated name gets -1, -2 and so on after its first use, as in scanpy."""
    unique, taken, copies = names.tolist(), set(names), Counter[str]()
    for position in np.flatnonzero(names.duplicated()):
        name = unique[position]
        while unique[position] in taken:
            copies[name] += 1
            unique[position] = f"{name}-{copies[name]}"
        taken.add(unique[position])
    return pd.Index(unique, name=names.name)


def flat_names(names: pd.Index) -> pd.Index:
    """One level of plain names: the levels of a MultiIndex are joined by slashes."""
    if isinstance(names, pd.MultiIndex):
        return pd.Index(["/".join(map(str, name)) for name in names])
    return pd.Index(np.asarray(names), name=names.name) if isinstance(names, pd.CategoricalIndex) else names


def is_numbered(names: pd.Index) -> bool:
    """Whether rows are numbered by default. Under a heading, 0, 1, 2... are names like any others."""
    return names.name is None and names.equals(pd.RangeIndex(len(names)))


def numbered(n_features: int) -> pd.Index:
    return pd.Index([f"x{j + 1}" for j in range(n_features)])


def spelled_alike(labels: Iterable[str]) -> list[str]:
    """The first labels that differ only in case, spacing or a final full stop."""
    spellings: dict[str, list[str]] = {}
    for label in labels:
        plain = "".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        spellings.setdefault(plain, []).append(label)
    return next((alike for alike in spellings.values() if len(alike) > 1), [])


def names_samples(heading: str) -> bool:
    """Whether a heading says that its column names samples: `sample_id`, `Subject`, `patientID`."""
    return _SAMPLE_HEADING.fullmatch(heading) is not None and not names_features(heading)


def names_features(heading: str) -> bool:
    """Whether a heading says that its column names features: `gene_id`, `Hugo_Symbol`."""
    return _FEATURE_HEADING.fullmatch(heading) is not None


def summaries_among(names: pd.Index, dropped: Iterable[str]) -> list[str]:
    """The names at either end of a table that say `Total` or `Mean`, with any `SD` or `Max` beside them."""
    ends = list(dict.fromkeys(map(str, [*names[:_EDGE_ROWS], *names[-_EDGE_ROWS:]])))
    if not any(map(_TOTAL.fullmatch, [*ends, *dropped])):
        return []
    beside = takewhile(lambda name: _TOTAL.fullmatch(name) or _STATISTIC.fullmatch(name), reversed(ends))
    return list(dict.fromkeys([*filter(_TOTAL.fullmatch, ends), *beside]))


def may_hold_names(columns: Sequence[str]) -> list[str]:
    """The columns worth a look: those with no heading or a telling one, and the first with a heading."""
    first = next((name for name in columns if not name.startswith(UNNAMED)), None)
    return [name for name in columns if name == first or name.startswith(UNNAMED) or names_samples(name)]


def has_leading_zeros(column: pd.Series) -> bool:
    """Whether a column holds codes such as 007, which are not quantities."""
    return bool(column.str.fullmatch(r"0\d+").any())


def find_name_column(
    text: pd.DataFrame, columns: Sequence[str], source: str, labels_allowed: bool = False
) -> str | None:
    """The one of `columns` that names the rows, if any. `text` holds those that `may_hold_names`.

    With `labels_allowed`, a column of a few repeated words is a label, not a faulty list of names.
    """
    candidates = [name for name in may_hold_names(columns) if name in text]
    if not candidates:
        return None
    first = candidates[0]
    headed = [name for name in candidates if names_samples(name) and not _is_measured(text[name])]
    unique = [name for name in headed if text[name].is_unique]
    if first.startswith(UNNAMED) and first == columns[0]:
        if not text[first].str.fullmatch(_WHOLE).all():
            return first
        # Row numbers saved by R or pandas give way to real names.
        named = [name for name in candidates[1:2] if is_text(text[name]) and text[name].is_unique]
        return next(iter(unique + named), first)
    column = text[first]
    if first in unique or (column.is_unique and (is_text(column) or has_leading_zeros(column))):
        return first
    if unique or names_features(first):
        return next(iter(unique), first)
    repeated = headed or ([first] if is_text(column) else [])
    if repeated:
        is_label = 2 * text[repeated[0]].nunique() <= len(text) and not headed
        return None if labels_allowed and is_label else repeated[0]
    if names_samples(first) or (len(column) > 2 and column.is_unique and _is_mostly_whole(column)):
        raise InputError(
            f"Column {first!r} of {source} could hold sample names or values.",
            Remedy("Set {ids} if they are names.", ids=first),
            Remedy("Set {ids} if the rows have none.", ids=False),
        )
    return None


def check_no_hidden_ids(text: pd.DataFrame, source: str) -> None:
    """Refuse a column that is about to be fitted although its heading says that it holds ids."""
    for name in filter(names_samples, text.columns):
        if text[name].str.fullmatch(_WHOLE).all():
            raise InputError(
                f"Column {name!r} of {source} seems to hold ids, not measurements.",
                Remedy(
                    "Leave it out ({drop} when reading a file), or rename it if it is a feature.", drop=name
                ),
            )


def thinned(column: pd.Series) -> pd.Series:
    """Enough cells, from all along a column, to tell what most of it is."""
    return column.iloc[:: len(column) // _JUDGED_CELLS + 1]


def is_text(column: pd.Series) -> bool:
    """Whether most of a column is words, so that a typo does not turn a feature into names."""
    cells = thinned(column[column != ""])
    present = cells[~cells.str.fullmatch(_NO_VALUE)]
    return 2 * int(present.str.fullmatch(_MEASURE).sum()) < len(present)


def _is_measured(column: pd.Series) -> bool:
    return not is_text(column) and bool(column.str.fullmatch(r"[-+]?\d*[.,]\d+([eE].*)?").any())


def _is_mostly_whole(column: pd.Series) -> bool:
    return not _is_measured(column) and 2 * int(column.str.fullmatch(_WHOLE).sum()) >= len(column)
