"""Columns that repeat one another but for their missing values or a little noise. A fit reveals them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probgm.data.views import place_of
from probgm.errors import Message, listed
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.duplicates import COPY_CORRELATION
from probgm.gfa.data.study import Study
from probgm.gfa.posterior.labelled import training_views
from probgm.gfa.posterior.uncertainty import leverages
from probgm.gfa.settings import Settings

_FIXES_A_FACTOR = 0.25  # a feature's leverage; each of a pair has up to a half
_SUSPECTS = 60  # where values are missing, the features of most leverage that are compared anyway
_ROWS = 1000  # at least so many are compared
_LEAST_VALUES = 10
_NEAR = 0.995
_NEAR_IN_RANK = 0.98

Feature = tuple[str, int]  # a view, and a position among its fitted columns


class Pair(NamedTuple):
    first: Feature
    second: Feature


def near_duplicates(model: Settings, study: Study, estimate: Estimate) -> list[Pair]:
    """Pairs that are alike and fix a factor, or that are exactly alike where both have values."""
    samples = study.samples
    gaussian = [name for name, view in samples.views.items() if view.family.conjugate]
    if not gaussian or model.noise.per != "feature":
        return []
    by_view = leverages(estimate)[0]
    features = [(name, d) for name in gaussian for d in range(len(by_view[name]))]
    leverage = np.concatenate([by_view[name] for name in gaussian])
    incomplete = any(len(view.incomplete) or not view.present.all() for view in samples.views.values())
    suspects = np.sort(
        np.argsort(-leverage)[: max((leverage > _FIXES_A_FACTOR).sum(), _SUSPECTS * incomplete)]
    )
    if len(suspects) < 2:
        return []
    rows = slice(None, None, max(1, len(samples.names) // _ROWS))
    deviations, values = np.stack([_column(study, features[i], rows) for i in suspects], axis=-1)
    # Different missing values give different group means, so the values as given are compared too.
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


def _column(study: Study, feature: Feature, rows: slice) -> np.ndarray:
    """(2, rows): less its baseline, and as given."""
    samples, coding = study.samples, study.codings[feature[0]]
    modelled, column = samples.views[feature[0]].values[rows, feature[1]], coding.fitted[feature[1]]
    deviations = np.where(modelled, modelled * coding.scale[column], np.nan)  # exactly zero where missing
    return np.array([deviations, deviations + samples.design[rows] @ coding.baseline[:, column]])


def _correlations(columns: np.ndarray) -> np.ndarray:
    """0 where the ranks disagree, as a few remote rows make any correlation 1."""
    frame = pd.DataFrame(columns)
    correlations = np.abs(frame.corr(min_periods=_LEAST_VALUES).to_numpy())
    for i, j in np.argwhere(np.triu(correlations > _NEAR, 1)):
        ranks = frame[[i, j]].dropna().rank().to_numpy()
        correlations[i, j] *= abs(np.corrcoef(ranks.T)[0, 1]) > _NEAR_IN_RANK
    return correlations


def _column_name(study: Study, feature: Feature) -> object:
    coding = study.codings[feature[0]]
    return coding.columns[coding.fitted[feature[1]]]


def with_duplicates_completed(study: Study, pairs: list[Pair]) -> dict[str, pd.DataFrame] | None:
    """The training views with duplicates' missing values filled from each other; None if there are none."""
    views, changed = training_views(study) if pairs else {}, False
    for pair in pairs + pairs:  # twice, so that a value reaches every one of several copies
        places = [(feature[0], _column_name(study, feature)) for feature in pair]
        for (view, column), (other, source) in (places, places[::-1]):
            x, y = views[other][source], views[view][column]
            both, lacking = x.notna() & y.notna(), x.notna() & y.isna()
            if lacking.any() and abs(x.corr(y)) > COPY_CORRELATION:
                slope = x.cov(y) / x[both].var()
                views[view].loc[lacking, column] = y[both].mean() + slope * (x[lacking] - x[both].mean())
                changed = True
    return views if changed else None


def duplicate_notes(study: Study, pairs: list[Pair]) -> list[str]:
    named = [
        " and ".join(
            f"{listed([_column_name(study, feature)])} of {place_of(feature[0])}" for feature in pair
        )
        for pair in pairs[:5]
    ]
    problem = f"These columns are nearly duplicates, and can take a factor of their own: {'; '.join(named)}."
    return [Message(problem, "Keep one of each pair.")] if pairs else []
