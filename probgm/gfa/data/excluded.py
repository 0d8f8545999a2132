"""Columns that the model does not see: the empty, the constant, and copies of others."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from probgm.data.views import place_of
from probgm.errors import InputError, Message, listed
from probgm.gfa.data.coding import Coding, Duplicate
from probgm.gfa.data.duplicates import find_duplicates

Compared = tuple[np.ndarray, np.ndarray, np.ndarray]  # centred columns, their norms and counts of values
Copies = dict[tuple[str, int], tuple[str, int, float]]  # a view's column -> the one it repeats, and the sign


def copies_among(views: Mapping[str, Compared]) -> Copies:
    """The columns that duplicate an earlier one, in any view."""
    if not views:
        return {}
    names, found = list(views), find_duplicates(*zip(*views.values(), strict=True))
    return {(names[m], d): (names[first[0]], first[1], sign) for (m, d), (first, sign) in found.items()}


def set_aside(
    codings: dict[str, Coding], variances: dict[str, np.ndarray], copies: Copies
) -> tuple[dict[str, Coding], dict[str, np.ndarray]]:
    """Keep empty, constant and repeated columns from the model."""
    aside = {name: variance == 0 for name, variance in variances.items()}
    for name, column in copies:
        aside[name][column] = True
    rank = {name: np.cumsum(~flags) - 1 for name, flags in aside.items()}
    twins: dict[str, list[Duplicate]] = {name: [] for name in codings}
    for (name, column), (view, source, sign) in copies.items():
        ratio = np.sqrt(variances[name][column] / variances[view][source])
        twins[name].append(Duplicate(int(column), view, int(rank[view][source]), sign * ratio))
    for name, flags in aside.items():
        if flags.all():
            raise InputError(
                f"Every column of {place_of(name)} is empty, constant or a copy.", "Leave that view out."
            )
    codings = {
        name: replace(coding, fitted=np.flatnonzero(~aside[name]), twins=tuple(twins[name]))
        for name, coding in codings.items()
    }
    return codings, {name: variance[~aside[name]] for name, variance in variances.items()}


def column_notes(coding: Coding, variances: np.ndarray, precision: np.dtype, explained: bool) -> list[str]:
    """Notes on the columns that are empty, constant, or too coarsely stored for their variance."""
    empty = np.isnan(coding.mean)
    spread = np.sqrt(variances) * coding.scale
    coarse = (variances > 0) & (spread < 2 * np.finfo(precision).eps * np.abs(coding.mean))
    constant = "are constant" + (", or set by the groups and covariates" if explained else "")
    rounding = f"vary by little more than the rounding of {precision}"
    findings = [
        (empty, "have fewer than two values, and are left out of the results", []),
        (~empty & (variances == 0), f"{constant}, so their loadings are zero", []),
        (coarse, rounding, ["Subtract their mean before storing them."]),
    ]
    return [
        Message(f"Columns {listed(coding.columns[flags])} of {place_of(coding.name)} {finding}.", *remedies)
        for flags, finding, remedies in findings
        if flags.any()
    ]


def copy_notes(codings: dict[str, Coding]) -> list[str]:
    notes = []
    for name, coding in codings.items():
        if coding.twins:
            copies = coding.columns[[duplicate.column for duplicate in coding.twins]]
            sources = [codings[t.view].columns[codings[t.view].fitted[t.source]] for t in coding.twins]
            notes.append(
                f"Columns {listed(copies)} of {place_of(name)} are duplicates of {listed(sources)}, up to "
                "units. Each is counted once, and takes the results of the column it repeats."
            )
    return notes


def fill_from_duplicates(
    raws: dict[str, np.ndarray], codings: Mapping[str, Coding], design: np.ndarray
) -> None:
    """Where a fitted column is missing and its copy is not, the copy gives its value."""
    for name in list(raws):
        for duplicate in (duplicate for duplicate in codings[name].twins if duplicate.view in raws):
            own, source = codings[name], codings[duplicate.view]
            at = source.fitted[duplicate.source]
            centred = raws[name][:, duplicate.column] - design @ own.baseline[:, duplicate.column]
            modelled = centred / own.scale[duplicate.column]
            values = design @ source.baseline[:, at] + source.scale[at] * modelled / duplicate.gain
            if (gaps := np.isnan(raws[duplicate.view][:, at]) & ~np.isnan(values)).any():
                raws[duplicate.view] = np.array(raws[duplicate.view], float)  # it may be the user's own array
                raws[duplicate.view][gaps, at] = values[gaps]
