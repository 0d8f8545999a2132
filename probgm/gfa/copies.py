"""Columns that repeat one another but for their holes or a little noise. Only a fit reveals them cheaply."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probgm.gfa.result import FactorFit
from probgm.gfa.uncertainty import leverages

_FIXES_A_FACTOR = 0.25  # a feature's leverage; each of a pair has up to a half
_NEAR = 0.995
_EXACT = 0.999992  # as for copies with the same holes

Feature = tuple[str, int]  # a view, and a position among its fitted columns


class Pair(NamedTuple):
    first: Feature
    second: Feature


def near_copies(fit: FactorFit) -> list[Pair]:
    samples, deviations, values = fit.study.samples, {}, {}
    for name, leverage in leverages(fit.estimate)[0].items():
        view, coding = samples.views.get(name), fit.study.codings[name]
        if view is not None and view.likelihood == "gaussian" and fit.model.noise.per == "feature":
            for d in np.flatnonzero(leverage > _FIXES_A_FACTOR).tolist():
                column = coding.fitted[d]
                deviations[name, d] = np.where(
                    view.values[:, d], view.values[:, d], np.nan
                )  # 0 where missing
                values[name, d] = (
                    deviations[name, d] * coding.scale[column] + samples.design @ coding.baseline[:, column]
                )
    if len(values) < 2:
        return []
    # Copies with different holes have different group means taken off, so their values are compared too.
    near, exact = (pd.DataFrame(x).corr(min_periods=10).abs().to_numpy() for x in (deviations, values))
    features = list(values)
    return [
        Pair(features[i], features[j]) for i, j in np.argwhere(np.triu((near > _NEAR) | (exact > _EXACT), 1))
    ]


def column_name(fit: FactorFit, feature: Feature) -> object:
    coding = fit.study.codings[feature[0]]
    return coding.columns[coding.fitted[feature[1]]]


def with_copies_completed(fit: FactorFit) -> dict[str, pd.DataFrame] | None:
    """The training views with exact copies' holes filled from each other. None if there are no such holes."""
    pairs = near_copies(fit)
    views, changed = fit.training_views() if pairs else {}, False
    for pair in pairs + pairs:  # twice, so that a value reaches every one of several copies
        places = [(feature[0], column_name(fit, feature)) for feature in pair]
        for (view, column), (other, source) in (places, places[::-1]):
            x, y = views[other][source], views[view][column]
            both, holes = x.notna() & y.notna(), x.notna() & y.isna()
            if holes.any() and abs(x.corr(y)) > _EXACT:
                slope = x.cov(y) / x[both].var()
                views[view].loc[holes, column] = y[both].mean() + slope * (x[holes] - x[both].mean())
                changed = True
    return views if changed else None
