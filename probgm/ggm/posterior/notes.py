"""What a user should know about a fit, in plain sentences."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from probgm.errors import Message, Remedy, listed
from probgm.ggm.components import GAUSSIAN, Component, tail_distance
from probgm.ggm.data.dataset import MixtureData
from probgm.ggm.data.labels import MIN_CLASS
from probgm.ggm.data.screening import OUTLIER_CHANCE, tie_rates
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import Mixture, diagonal, outer
from probgm.ggm.lambdas import Lambdas
from probgm.ggm.posterior.memberships import training_memberships
from probgm.ggm.settings import Settings

_DISCRETE = 0.2  # the chance that two values of a column are equal
_INFLATED = 1e3
_FEW_SAMPLES = 12
_FEW_VALUES = 3.5
_MOST_ROWS = 5000
_SKEWED = 2.0
_STEEP = 100  # a penalty's slope at zero, over its lambda


def notes_on(
    model: Settings,
    component: Component,
    data: MixtureData,
    mixture: Mixture,
    order: np.ndarray,
    lambdas: Lambdas,
) -> tuple[list[str], list[str]]:
    """The notes that call for action, and those that only inform, from data in memory."""
    labels = training_memberships(data, component, mixture, order).argmax(axis=1)
    some = data.fitted[:: len(data.fitted) // _MOST_ROWS + 1]
    warnings: list[str] = [
        *on_room(model, data, len(mixture)),
        *_on_penalty(model),
        *_on_collinearity(data, mixture),
        *_on_samples(data, component, mixture, labels),
        *_on_missing_values(data, component, mixture, order),
        *_on_constants(data, mixture, labels),
        *(_on_skew(data, mixture, labels, some) if _is_as_given(model) and component.is_conjugate else ()),
    ]
    return warnings, [*_on_selection(model), *_on_lambdas(model, data, lambdas), *_on_ties(data, some)]


def on_room(model: Settings, data: MixtureData, n_groups: int) -> Iterator[Message]:
    """What to say if `max_groups` did not suit the data."""
    if data.labels is not None and (data.labels[data.fitted] >= 0).all():
        return
    if not model.fusion and n_groups < model.max_groups:
        problem = f"Only {n_groups} of the {model.max_groups} subgroups kept enough samples."
        yield Message(problem, Remedy("Lower {max_groups}.", max_groups=...))
    if model.fusion and n_groups >= model.max_groups > max(len(data.classes), 1):
        advice = (
            "Raise {max_groups}." if model.lambdas is None else "Raise {max_groups} or the fusion lambda."
        )
        yield Message(
            f"The fit used all {model.max_groups} subgroups allowed, so there may be more.",
            Remedy(advice, max_groups=...),
        )


def _on_penalty(model: Settings) -> Iterator[str]:
    if model.penalty.slope(np.zeros(1), 1.0)[0] > _STEEP:
        problem = "The penalty is so steep at zero that no edge can enter."
        yield Message(problem, "Give it a slope of about lambda there.")


def _on_selection(model: Settings) -> Iterator[str]:
    if not model.component.is_scale_mixture:
        yield (
            f"{type(model.component).__name__} has no scale_weights, so the number of subgroups and their "
            "edges were selected with Gaussian components, as the path and the criterion show them."
        )


def _on_lambdas(model: Settings, data: MixtureData, selected: Lambdas) -> Iterator[str]:
    if model.lambdas is None:
        return
    grid = model.grid
    if data.labels is not None and model.fusion and any(grid.fusion):
        yield "Known subgroups are never fused, so the fusion lambda was not used."
    if not grid.extend and 0 < selected.edges == grid.edges[0] < grid.edges[-1]:
        problem = "The edges' lambda is the smallest of its grid, so edges may be missing."
        yield Message(problem, "Try smaller ones.")


def _on_collinearity(data: MixtureData, mixture: Mixture) -> Iterator[str]:
    collinear = (mixture.inflation > _INFLATED).all(axis=0)
    if collinear.any():
        yield Message(
            "These columns are nearly collinear, which distorts the edges and can invent subgroups: "
            f"{listed(data.scaling.variables[collinear])}.",
            "Drop one, or fit log ratios if they are shares of a total.",
        )


def _on_samples(
    data: MixtureData, component: Component, mixture: Mixture, labels: np.ndarray
) -> Iterator[str]:
    sizes = np.bincount(labels, minlength=len(mixture))
    for group in np.flatnonzero((sizes < _FEW_SAMPLES) & (len(mixture) > 1)):
        yield (
            Message(
                f"Subgroup {group} has too few samples for its network to mean much: "
                f"{listed(data.samples[labels == group], _FEW_SAMPLES)}.",
                "Check them for outliers.",
            )
            if sizes[group]
            else Message(
                f"Subgroup {group} is no sample's likeliest subgroup, so its network means nothing.",
                "Ignore it. If a sampler ran, run it for longer.",
            )
        )
    distances = replace(Rows.of(data, component), labels=None).distances(mixture)
    limit = 1.25 * tail_distance(component, data.values.shape[1], OUTLIER_CHANCE / len(distances))
    outliers = data.samples[data.fitted[np.argsort(-distances)[: (distances > limit).sum()]]]
    if len(outliers):
        yield Message(
            f"These outliers fit no subgroup, and may distort the networks: {listed(outliers)}. They may be "
            "errors, a subgroup too small to fit, or heavy tails.",
            "Check them.",
            *[Remedy("Or use {components}.", components="student")] * component.is_conjugate,
        )


def _on_missing_values(
    data: MixtureData, component: Component, mixture: Mixture, order: np.ndarray
) -> Iterator[str]:
    """Variables, and pairs of them, about which a subgroup's samples say next to nothing."""
    if data.complete:
        return
    rows, names = Rows.of(data, component), data.scaling.variables
    for group, shares in enumerate(rows.observed_together(mixture.take(np.argsort(order)))[order]):
        scarce = (shares * mixture.weights[group] * len(rows) < _FEW_VALUES) & (shares < 0.5)
        alone = scarce.diagonal()
        pairs = np.argwhere(np.triu(scarce & outer(~alone)))
        if scarce.any():
            what = listed([*names[alone], *(f"{names[i]} with {names[j]}" for i, j in pairs)])
            yield Message(
                f"Subgroup {group} has almost no values of {what}, so it cannot estimate them or their "
                "edges.",
                "Drop those columns, or ignore those results.",
            )


def _on_constants(data: MixtureData, mixture: Mixture, labels: np.ndarray) -> Iterator[str]:
    """Variables that have one value throughout a subgroup."""
    for group in range(len(mixture) * (len(mixture) > 1)):
        values = data.values[labels == group]
        if len(values) >= MIN_CLASS:
            constant = np.fmin.reduce(values) == np.fmax.reduce(values)
            if (constant := constant & ((values == values).sum(axis=0) >= MIN_CLASS)).any():
                known: Any = (
                    []
                    if data.labels is None
                    else np.unique(data.labels[(labels == group) & (data.labels >= 0)])
                )
                name = f" (labelled {listed(data.classes[known])})" if len(known) else ""
                yield Message(
                    f"These columns are constant in subgroup {group}{name}, so it cannot estimate their "
                    f"variances or edges: {listed(data.scaling.variables[constant])}.",
                    "Drop those columns, or ignore those results.",
                )


def _is_as_given(model: Settings) -> bool:
    """Whether no transform was fitted or considered."""
    return model.transform is False or (model.transform is None and not model.chooses_parts)


def _on_skew(data: MixtureData, mixture: Mixture, labels: np.ndarray, rows: np.ndarray) -> Iterator[str]:
    groups, spreads = labels[rows], np.sqrt(diagonal(mixture.marginal_covariances))
    scores = np.nan_to_num(
        (Rows.every(data, GAUSSIAN).take(rows).modelled.values - mixture.means[groups]) / spreads[groups]
    )
    skewed = np.abs((scores * scores * scores).mean(axis=0)) > _SKEWED + 10 / np.sqrt(len(rows))
    if skewed.any():
        names = listed(data.scaling.variables[skewed])
        yield Message(
            f"These columns are strongly skewed within subgroups: {names}.",
            Remedy("Take logs.", log=True),
            Remedy("Or use {transform}.", transform="power"),
        )


def _on_ties(data: MixtureData, rows: np.ndarray) -> Iterator[str]:
    values = data.values[rows]
    ties = tie_rates(np.where(data.margins.levels.continuous(values), values, np.nan))
    discrete = data.scaling.variables[ties > _DISCRETE]
    if len(discrete):
        yield f"These columns repeat a few values, which a Gaussian fits poorly: {listed(discrete)}."
