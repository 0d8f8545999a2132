"""Columns that repeat one another but for their holes or a little noise. Only a fit reveals them cheaply."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probgm.gfa.data.duplicates import COPY_CORRELATION
from probgm.gfa.posterior.uncertainty import leverages
from probgm.gfa.result import FactorFit

_FIXES_A_FACTOR = 0.25  # a feature's leverage; each of a pair has up to a half
_SUSPECTS = 60  # where there are holes, the features of most leverage that are compared anyway
_ROWS = 1000  # at least so many are compared
_LEAST_VALUES = 10
_NEAR = 0.995

Feature = tuple[str, int]  # a view, and a position among its fitted columns


class Pair(NamedTuple):
    first: Feature
    second: Feature


def near_copies(fit: FactorFit) -> list[Pair]:
    """Pairs that are alike and fix a factor, or that are exactly alike where both have values."""
    samples = fit.study.samples
    gaussian = [name for name, view in samples.views.items() if view.likelihood == "gaussian"]
    if not gaussian or fit.model.noise.per != "feature":
        return []
    by_view = leverages(fit.estimate)[0]
    features = [(name, d) for name in gaussian for d in range(len(by_view[name]))]
    leverage = np.concatenate([by_view[name] for name in gaussian])
    holed = any(len(view.holed) or not view.present.all() for view in samples.views.values())
    suspects = np.sort(np.argsort(-leverage)[: max((leverage > _FIXES_A_FACTOR).sum(), _SUSPECTS * holed)])
    if len(suspects) < 2:
        return []
    rows = slice(None, None, max(1, len(samples.names) // _ROWS))
    deviations, values = np.stack([_column(fit, features[i], rows) for i in suspects], axis=-1)
    # Copies with different holes have different group means taken off, so their values are compared too.
    alike, fixing = (
        _correlations(values) > COPY_CORRELATION,
        np.flatnonzero(leverage[suspects] > _FIXES_A_FACTOR),
    )
    # Columns of a few levels can agree by chance.
    steps = np.diff(np.sort(values, axis=0), axis=0) > 1e-9 * np.fmax.reduce(abs(values))
    varied = steps.sum(axis=0) >= _LEAST_VALUES
    alike &= varied & varied[:, None]
    alike[np.ix_(fixing, fixing)] |= _correlations(deviations[:, fixing]) > _NEAR
    return [Pair(features[i], features[j]) for i, j in suspects[np.argwhere(np.triu(alike, 1))]]


def _column(fit: FactorFit, feature: Feature, rows: slice) -> np.ndarray:
    """(2, rows): less its baseline, and as given."""
    samples, coding = fit.study.samples, fit.study.codings[feature[0]]
    modelled, column = samples.views[feature[0]].values[rows, feature[1]], coding.fitted[feature[1]]
    deviations = np.where(modelled, modelled * coding.scale[column], np.nan)  # exactly zero where missing
    return np.array([deviations, deviations + samples.design[rows] @ coding.baseline[:, column]])


def _correlations(columns: np.ndarray) -> np.ndarray:
    return np.abs(pd.DataFrame(columns).corr(min_periods=_LEAST_VALUES).to_numpy())


def column_name(fit: FactorFit, feature: Feature) -> object:
    coding = fit.study.codings[feature[0]]
    return coding.columns[coding.fitted[feature[1]]]


def with_copies_completed(fit: FactorFit, pairs: list[Pair]) -> dict[str, pd.DataFrame] | None:
    """The training views with exact copies' holes filled from each other. None if there are no such holes."""
    views, changed = fit.training_views() if pairs else {}, False
    for pair in pairs + pairs:  # twice, so that a value reaches every one of several copies
        places = [(feature[0], column_name(fit, feature)) for feature in pair]
        for (view, column), (other, source) in (places, places[::-1]):
            x, y = views[other][source], views[view][column]
            both, holes = x.notna() & y.notna(), x.notna() & y.isna()
            if holes.any() and abs(x.corr(y)) > COPY_CORRELATION:
                slope = x.cov(y) / x[both].var()
                views[view].loc[holes, column] = y[both].mean() + slope * (x[holes] - x[both].mean())
                changed = True
    return views if changed else None
