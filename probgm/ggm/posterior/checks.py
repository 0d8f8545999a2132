"""The findings of a mixture's diagnosis."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from probgm.errors import Message, Remedy
from probgm.ggm.data.dataset import MixtureData
from probgm.ggm.em.state import Moments
from probgm.ggm.posterior.conjugate import Conjugate
from probgm.ggm.posterior.notes import on_room
from probgm.ggm.posterior.rivals import nearest_rival
from probgm.ggm.settings import Settings
from probgm.inference.diagnostics import Finding, serial_correlation

_MOST_DOUBT = 0.02  # the expected share of samples with a wrong label
_MOST_MISSING = 0.9  # of the information, beyond which its normal approximation is poor
_SAMPLES_PER_VARIABLE = 2
_MOST_SERIES = 20


def room(model: Settings, data: MixtureData, n_groups: int, notes: Sequence[str]) -> Finding:
    """Whether `max_groups` bound. A loaded fit may not know its labels, so its notes must agree."""
    for message in on_room(model, data.pilot(), n_groups):
        for note in notes:
            if note.startswith(message.problem):
                return Finding("subgroups", "caution", message if note == message else note, n_groups)
    return Finding("subgroups", "ok", "The limit on subgroups did not bind.", n_groups)


def rivals(path: pd.DataFrame, p: int) -> list[Finding]:
    """How near the search's other starts and moves came with another partition."""
    rival = nearest_rival(path, p)
    if rival is None:
        return []
    return [Finding("rivals", "caution" if rival.close else "ok", rival.message, rival.margin)]


def overlap(responsibilities: np.ndarray, from_guide: bool, conjugate: Conjugate) -> Finding:
    """Whether doubt about the labels is more than the intervals allow for."""
    doubt = float(1 - responsibilities.max(axis=1).mean())
    message = f"About {doubt:.1%} of the labels are expected to be wrong."
    if doubt > _MOST_DOUBT and from_guide:
        problem = f"{message} The subgroups overlap, so a guide's intervals are too narrow."
        remedy = Remedy("Those of {method} allow for it.", method="closed_form")
        return Finding("overlap", "caution", Message(problem, remedy), doubt)
    if (missing := 1 - conjugate.weight_totals.min() / conjugate.moments.counts.sum()) > _MOST_MISSING:
        problem = f"{message} That takes {missing:.0%} of the information on a subgroup's size."
        remedy = Remedy("The subgroups are barely told apart: give some known {labels}.", labels=...)
        return Finding("overlap", "caution", Message(problem, remedy), doubt)
    return Finding("overlap", "ok", message, doubt)


def sample_size(moments: Moments) -> Finding:
    """Whether every subgroup has enough samples for an unpenalised posterior."""
    ratio = float(moments.counts.min() / moments.means.shape[1])
    message = f"The smallest subgroup has {ratio:.1f} samples for each variable."
    if ratio >= _SAMPLES_PER_VARIABLE:
        return Finding("sample_size", "ok", message, ratio)
    problem = f"{message} Its intervals and draws lean on its sparse estimate."
    return Finding("sample_size", "caution", Message(problem, "Fit fewer variables."), ratio)


def independence(responsibilities: np.ndarray, values: np.ndarray) -> Finding:
    """Whether consecutive rows are alike. `values` has no rows if the fit does not hold its data."""
    if not len(values):
        return serial_correlation(responsibilities, "the memberships")
    series = np.hstack([responsibilities, np.nan_to_num(values[:, :_MOST_SERIES])])
    return serial_correlation(series, "the memberships and variables")
