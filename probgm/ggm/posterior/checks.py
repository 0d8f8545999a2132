"""Whether to trust a mixture fit."""

import numpy as np

from probgm.ggm.posterior.notes import room_warning
from probgm.ggm.result import MixtureFit
from probgm.inference.diagnostics import Finding, draw_findings, serial_correlation

_DECISIVE = 6.0  # of the criterion: odds of 20 to 1
_MOST_DOUBT = 0.02  # the expected share of samples with a wrong label
_SAMPLES_PER_VARIABLE = 2
_MOST_SERIES = 20


def checks(fit: MixtureFit) -> list[Finding]:
    findings = [_room(fit), *_rivals(fit), _overlap(fit), _size(fit)]
    if fit.draws is not None:
        findings += draw_findings(fit.draws, fit.draws.values)
    series, what = fit.responsibilities.to_numpy(), "the memberships"
    if fit.has_data:
        series = np.hstack([series, np.nan_to_num(fit.data.values[:, :_MOST_SERIES])])
        what += " and variables"
    findings.append(serial_correlation(series, what))
    return findings


def _room(fit: MixtureFit) -> Finding:
    message = room_warning(fit)
    if message is not None and message in fit.notes:  # a loaded fit may not know that every label was given
        return Finding("subgroups", "caution", message, fit.n_groups)
    return Finding("subgroups", "ok", "The limit on subgroups did not bind.", fit.n_groups)


def _rivals(fit: MixtureFit) -> list[Finding]:
    """How near the search's other starts and moves came with another number of subgroups."""
    path = fit.path
    best = path[path["samples"] == path["samples"].max()].groupby("groups")["partition_criterion"].min()
    if not fit.model.fusion or fit.n_groups not in best.index or len(best) == 1:
        return []
    margins = best.drop(index=fit.n_groups) - best[fit.n_groups]
    margin = float(margins.min())
    message = f"The best fit with another number of subgroups ({margins.idxmin()}) is worse by {margin:.1f}."
    if margin >= _DECISIVE:
        return [Finding("rivals", "ok", message, margin)]
    return [Finding("rivals", "caution", f"{message} That is close: fit again with restarts=5.", margin)]


def _overlap(fit: MixtureFit) -> Finding:
    doubt = float(1 - fit.responsibilities.to_numpy().max(axis=1).mean())
    message = f"About {doubt:.1%} of the labels are expected to be wrong."
    if doubt <= _MOST_DOUBT or fit.method.name == "nuts":
        return Finding("overlap", "ok", message, doubt)
    advice = "The subgroups overlap, so these intervals are too narrow. Those of method='nuts' allow for it."
    return Finding("overlap", "caution", f"{message} {advice}", doubt)


def _size(fit: MixtureFit) -> Finding:
    ratio = float(fit.conjugate.moments.counts.min() / len(fit.variables))
    message = f"The smallest subgroup has {ratio:.1f} samples for each variable."
    if ratio >= _SAMPLES_PER_VARIABLE:
        return Finding("sample_size", "ok", message, ratio)
    advice = "Its intervals and draws lean on its sparse estimate. Fit fewer variables."
    return Finding("sample_size", "caution", f"{message} {advice}", ratio)
