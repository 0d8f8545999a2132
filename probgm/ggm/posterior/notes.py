"""What a user should know about a fit, in plain sentences."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from scipy.special import chdtri

from probgm.errors import listed
from probgm.ggm.data.pieces import pilot_of
from probgm.ggm.data.screening import tie_rates
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import diagonal, outer
from probgm.ggm.result import MixtureFit
from probgm.ggm.selection.solve import fitted_rows

_DISCRETE = 0.2  # the chance that two values of a column are equal
_INFLATED = 1e3
_FEW_SAMPLES = 12
_FEW_VALUES = 3.5
_MOST_ROWS = 5000
_SKEWED = 2.0
_STEEP = 100  # a penalty's slope at zero, over its lambda
_STRAY_CHANCE = 1e-3  # that Gaussian data has a sample so far out


def notes_on(fit: MixtureFit) -> tuple[list[str], list[str]]:
    """The notes that call for action, and those that only inform."""
    warnings = (_on_search(fit), _on_collinearity(fit), _on_samples(fit), _on_holes(fit), _on_skew(fit))
    return [*chain(*warnings)], [*_on_lambdas(fit), *_on_ties(fit)]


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


def _on_search(fit: MixtureFit) -> Iterator[str]:
    if room := room_warning(fit):
        yield room
    if fit.model.penalty.slope(np.zeros(1), 1.0)[0] > _STEEP:
        yield "The penalty is so steep at zero that no edge can enter. Give it a slope of about lambda there."


def _on_lambdas(fit: MixtureFit) -> Iterator[str]:
    if fit.model.lambdas is None:
        return
    grid = fit.model.grid
    if fit.data.labels is not None and fit.model.fusion and any(grid.fusion):
        yield "Known subgroups are never fused, so the fusion lambda was not used."
    if not grid.extend and 0 < fit.lambdas.edges == grid.edges[0] < grid.edges[-1]:
        yield "The edges' lambda is the smallest of its grid, so edges may be missing. Try smaller ones."


def _on_collinearity(fit: MixtureFit) -> Iterator[str]:
    collinear = (fit.mixture.inflation > _INFLATED).all(axis=0)
    if collinear.any():
        yield (
            "These columns are nearly collinear, which distorts the edges and can invent subgroups: "
            f"{listed(fit.variables[collinear])}. Drop one, or fit log ratios if they are shares of a total."
        )


def _on_samples(fit: MixtureFit) -> Iterator[str]:
    data, labels = fit.data, fit.labels.to_numpy()
    sizes = np.bincount(labels, minlength=fit.n_groups)
    for group in np.flatnonzero((sizes < _FEW_SAMPLES) & (fit.n_groups > 1)):
        yield (
            f"Subgroup {group} has too few samples for its network to mean much: "
            f"{listed(data.samples[labels == group], _FEW_SAMPLES)}. Check them for outliers."
        )
    distances = Rows(data.values[data.fitted]).distances(fit.mixture)
    limit = 1.25 * chdtri(data.values.shape[1], _STRAY_CHANCE / len(distances))
    strays = data.samples[data.fitted[np.argsort(-distances)[: (distances > limit).sum()]]]
    if len(strays):
        yield (
            f"These outliers fit no subgroup, and may distort the networks: {listed(strays)}. They may be "
            "errors, a subgroup too small to fit, or heavy tails. Drop them, or use transform='rank'."
        )


def _on_holes(fit: MixtureFit) -> Iterator[str]:
    """Variables, and pairs of them, about which a subgroup's samples say next to nothing."""
    if not np.isnan(fit.data.values).any():
        return
    rows, names = fitted_rows(fit.data), fit.variables
    in_solver_order = fit.mixture.take(np.argsort(fit.order))
    for group, shares in enumerate(rows.observed_together(in_solver_order)[fit.order]):
        scarce = (shares * fit.mixture.weights[group] * len(rows) < _FEW_VALUES) & (shares < 0.5)
        alone = scarce.diagonal()
        pairs = np.argwhere(np.triu(scarce & outer(~alone)))
        if scarce.any():
            what = [*names[alone], *(f"{names[i]} with {names[j]}" for i, j in pairs)]
            yield (
                f"Subgroup {group} has almost no values of {listed(what)}, so it cannot estimate them or "
                "their edges. Drop those columns, or ignore those results."
            )


def _on_skew(fit: MixtureFit) -> Iterator[str]:
    rows, mixture = _some_rows(fit), fit.mixture
    groups, spreads = fit.labels.to_numpy()[rows], np.sqrt(diagonal(mixture.covariances))
    scores = np.nan_to_num((fit.data.values[rows] - mixture.means[groups]) / spreads[groups])
    skewed = np.abs((scores * scores * scores).mean(axis=0)) > _SKEWED + 10 / np.sqrt(len(rows))
    if skewed.any() and fit.model.transform is None:
        yield (
            f"These columns are strongly skewed within subgroups: {listed(fit.variables[skewed])}. "
            "Take logs, or use transform='rank'."
        )


def _on_ties(fit: MixtureFit) -> Iterator[str]:
    discrete = fit.variables[tie_rates(fit.data.values[_some_rows(fit)]) > _DISCRETE]
    if len(discrete):
        yield f"These columns repeat a few values, which a Gaussian fits poorly: {listed(discrete)}."


def _some_rows(fit: MixtureFit) -> np.ndarray:
    return fit.data.fitted[:: len(fit.data.fitted) // _MOST_ROWS + 1]
