"""Whether a file's samples are its rows, as far as the names of its rows and columns tell."""

import re
from collections.abc import Sequence

import pandas as pd

from probgm.data.names import names_features, names_samples, summaries_among
from probgm.errors import InputError, Remedy, listed

_JUDGED, _MOST = 200, 0.8  # how many names are looked at, and the share of them that decides
_SAYS_LITTLE = re.compile(
    r"(row|unique)?[ _.-]?id", re.IGNORECASE
)  # a heading of genes as often as of samples
_SAMPLE = re.compile(
    r"(GSM|[SED]RR|SAMN)\d+|(TCGA|GTEX)[-.].+|.*[ACGT]{12}.*|[Ss][ _.-]?\d+|(?i:.*\.(bam|cel|fcs|raw)(\.gz)?"
    r"|(.*[ _.-])?(sample|subj(ect)?|sub|patient|donor|mouse|cell|rep|ctrl|control|treated|wt|ko)[ _.-]?\d.*)"
)
_FEATURE = re.compile(
    r"ENS[A-Z]*[GTP]\d+(\.\d+)?|cg\d{8}|ILMN_\d+|\d+(_[a-z])?_at|rs\d+|(?i:[a-z]{3}-(mir|let)-.+"
    r"|(.*[ _.-])?([fgqvxy]|var|col|feat(ure)?|gene|protein|probe|item|voxel|roi|otu|pc|factor)[ _.-]?\d+)"
)
_SYMBOL = re.compile(r"[A-Z][A-Za-z0-9]{1,9}([-.][A-Za-z0-9]+)?")
_SERIAL = re.compile(r"(\D*)\d+")
# Numbers that describe a gene, and that would pass for a sample once the table is transposed.
_ANNOTATION = re.compile(
    r"((gene|tx|transcript|exon|eff(ective)?)[ _.-]?)?(start|end|stop|length|width|strand)|chr(om(osome)?)?"
    r"|pos(ition)?|gc([ _.-]?content)?|m/?z|rt|retention[ _.-]?time",
    re.IGNORECASE,
)
_UNASSIGNED = (
    *("__no_feature", "__ambiguous", "__too_low_aQual", "__not_aligned", "__alignment_not_unique"),  # HTSeq's
    *("N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"),  # STAR's
)


def check_samples_in_rows(rows: pd.Index, heading: str, columns: Sequence[str], source: str) -> None:
    """Stop where the columns' names are more like those of samples than the rows' are."""
    if names_features(heading):
        evidence = f"are named by {heading!r}"
    elif names_samples(heading) and not _SAYS_LITTLE.fullmatch(heading):
        return
    else:
        # Columns that are bare numbers are as often wavelengths or times as they are samples.
        across = 0 if all(map(str.isdecimal, columns[:_JUDGED])) else _like_samples(columns)
        down = _like_samples(rows)
        # Genes outnumber the samples, whose names may be cell lines' or those that R makes of numbers.
        if across <= down and not (down == -1 and len(rows) > 5 * len(columns) > 0):
            return
        evidence = f"have names such as {rows[0]!r}" + "".join(
            f", and its columns {x!r}" for x in columns[:1]
        )
    raise InputError(
        f"The rows of {source} {evidence}, so the rows may be features.",
        Remedy("Set {transpose} if they are.", transpose=True),
        Remedy("Set {transpose} if they are the samples.", transpose=False),
    )


def check_no_annotations(samples: pd.Index, source: str) -> None:
    """Refuse the columns of a transposed table that describe its features."""
    if found := [name for name in samples if _ANNOTATION.fullmatch(name) or names_features(name)]:
        raise InputError(
            f"These columns of {source} describe the features, and are not samples: {listed(found)}.",
            Remedy("Leave each out, as in {drop}, or rename it if it is a sample.", drop=found[0]),
        )


def without_tallies(genes: pd.DataFrame, source: str) -> pd.DataFrame:
    """Features in rows, less the counts of reads that belong to none. A row of totals is refused."""
    if totals := summaries_among(genes.index, ()):
        raise InputError(
            f"{source} has a summary of the features among them: {listed(totals)}.",
            Remedy("Leave each out, as in {drop}, or rename it if it is a feature.", drop=totals[0]),
        )
    unassigned = genes.index.isin(_UNASSIGNED)
    return genes[~unassigned] if unassigned.any() else genes


def _like_samples(every: Sequence[str]) -> float:
    """From 2 for the usual names of samples, through serial numbers, codes and gene symbols, to -2."""
    names = list(every[:: len(every) // _JUDGED + 1])

    def share(pattern: re.Pattern[str] | str) -> float:
        return sum(re.fullmatch(pattern, name) is not None for name in names) / len(names)

    if share(_FEATURE) >= _MOST:
        return -2
    if share(_SAMPLE) >= _MOST:
        return 2
    if len(names) < 3:
        return 0
    stems = pd.Series([found[1] for name in names if (found := _SERIAL.fullmatch(name))], dtype=object)
    if len(stems) and stems.value_counts().iloc[0] >= _MOST * len(names):
        return 1
    if len(lengths := set(map(len, names))) == 1 and min(lengths) > 3 and share(r".*\d.*") >= _MOST:
        return 0.5
    varied = len({name[:3] for name in names}) >= max(3, len(names) / 10) and len(lengths) > 1
    coded = share(r"[A-Za-z]{2,}.*\d.*") >= 0.25 or share(r"[A-Z0-9.-]{3,}") >= _MOST
    return -int(share(_SYMBOL) >= _MOST and varied and coded)
