"""What a user should know about a fit, in plain sentences."""

import numpy as np
import pandas as pd
from scipy.special import chdtri

from probgm.data.mixture import tie_rates
from probgm.data.mixture_pieces import pilot_of
from probgm.errors import listed
from probgm.ggm.fitting import fitted_rows
from probgm.ggm.result import MixtureFit
from probgm.ggm.rows import Rows
from probgm.ggm.state import diagonal, outer
from probgm.inference.diagnostics import convergence

_DISCRETE = 0.2  # the chance that two values of a column are equal
_INFLATED = 1e3  # a variable's variance over its variance given the others
_FEW = 12
_FEW_VALUES = 3.5
_SKEWED = 2.0
_STEEP = 100  # a penalty's slope at zero, over its lambda
_STRAY_CHANCE = 1e-3  # that Gaussian data has a sample so far out


def notes_on(fit: MixtureFit) -> tuple[list[str], list[str]]:
    """The notes that call for action, and those that only inform."""
    model, data = fit.model, fit.data
    warnings, remarks = list(data.warnings), []

    if not fit.converged:
        warnings.append(convergence(False, fit.method).message)
    if room := room_warning(fit):
        warnings.append(room)
    if model.penalty.slope(np.zeros(1), 1.0)[0] > _STEEP:
        warnings.append(
            "The penalty is so steep at zero that no edge can enter. Give it a slope of about lambda there."
        )
    if data.labels is not None and model.lambdas is not None and model.fusion and any(model.grid.fusion):
        remarks.append("Known subgroups are never fused, so the fusion lambda was not used.")

    sample, labels = data.fitted[:: len(data.fitted) // 5000 + 1], fit.labels.to_numpy()
    values, variables = data.values[sample], data.scaling.variables
    discrete = tie_rates(values) > _DISCRETE
    if discrete.any():
        remarks.append(
            f"These columns repeat a few values, which a Gaussian fits poorly: {listed(variables[discrete])}."
        )
    inflation = diagonal(fit.mixture.precisions) * diagonal(fit.mixture.covariances)
    collinear = (inflation > _INFLATED).all(axis=0)
    if collinear.any():
        warnings.append(
            "These columns are nearly collinear, which distorts the edges and can invent subgroups: "
            f"{listed(variables[collinear])}. Drop one, or fit log ratios if they are shares of a total."
        )
    sizes = np.bincount(labels, minlength=fit.n_groups)
    for group in np.flatnonzero((sizes < _FEW) & (fit.n_groups > 1)):
        warnings.append(
            f"Subgroup {group} has too few samples for its network to mean much: "
            f"{listed(data.samples[labels == group], _FEW)}. Check them for outliers."
        )
    warnings += _unobserved(fit)
    strays = _strays(fit)
    if len(strays):
        warnings.append(
            f"These outliers fit no subgroup, and may distort the networks: {listed(strays)}. They may be "
            "errors, a subgroup too small to fit, or heavy tails. Drop them, or use transform='rank'."
        )
    if model.transform is None:
        skewed = _skewness_within_subgroups(fit, values, labels[sample]) > _SKEWED + 10 / np.sqrt(len(values))
        if skewed.any():
            warnings.append(
                f"These columns are strongly skewed within subgroups: {listed(variables[skewed])}. "
                "Take logs, or use transform='rank'."
            )
    return warnings, remarks


def room_warning(fit: MixtureFit) -> str | None:
    """What to say if `max_groups` did not suit the data."""
    model, data = fit.model, pilot_of(fit.data)
    if data.labels is not None and (data.labels[data.fitted] >= 0).all():
        return None
    if not model.fusion and fit.n_groups < model.max_groups:
        return (
            f"Only {fit.n_groups} of the {model.max_groups} subgroups kept enough samples. Lower max_groups."
        )
    if model.fusion and fit.n_groups >= model.max_groups > max(len(data.classes), 1):
        remedy = "Raise max_groups" if model.lambdas is None else "Raise max_groups or the fusion lambda"
        return (
            f"The fit used all {model.max_groups} subgroups allowed, so there may be more. {remedy}. "
            "Skewed or heavy-tailed data also takes many Gaussians to cover."
        )
    return None


def _unobserved(fit: MixtureFit) -> list[str]:
    """Variables, and pairs of them, about which a subgroup's samples say next to nothing."""
    rows, names, found = fitted_rows(fit.data), fit.variables, []
    if rows.complete:
        return []
    sparse = fit.solution.state.distinct(fit.solution.objective).mixture
    for group, shares in enumerate(rows.observed_together(sparse)[fit.order]):
        scarce = (shares * fit.mixture.weights[group] * len(rows) < _FEW_VALUES) & (shares < 0.5)
        alone = scarce.diagonal()
        pairs = np.argwhere(np.triu(scarce & outer(~alone)))
        if scarce.any():
            what = [*names[alone], *(f"{names[i]} with {names[j]}" for i, j in pairs)]
            found.append(
                f"Subgroup {group} has almost no values of {listed(what)}, so it cannot estimate them or "
                "their edges. Drop those columns, or ignore those results."
            )
    return found


def _strays(fit: MixtureFit) -> pd.Index:
    """Samples far beyond what any subgroup's Gaussian would give, the farthest first."""
    data = fit.data
    distances = Rows(data.values[data.fitted]).distances(fit.mixture)
    limit = 1.25 * chdtri(data.values.shape[1], _STRAY_CHANCE / len(distances))
    return data.samples[data.fitted[np.argsort(-distances)[: (distances > limit).sum()]]]


def _skewness_within_subgroups(fit: MixtureFit, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    scores = np.nan_to_num(
        (values - fit.mixture.means[groups]) / np.sqrt(diagonal(fit.mixture.covariances))[groups]
    )
    return np.abs((scores * scores * scores).mean(axis=0))
