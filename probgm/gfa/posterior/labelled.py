"""From the modelled scale to the data's own names and units."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from probgm.core.fit import data_needed
from probgm.errors import InputError, listed
from probgm.gfa.cavi.estimate import Estimate, ViewEstimate
from probgm.gfa.data.coding import Coding
from probgm.gfa.data.study import Samples, Study


def factor_names(count: int, named: Sequence[str] = ()) -> pd.Index:
    """Those that a prior has named, and then numbers."""
    numbered = (name for k in range(count) if (name := f"factor{k + 1}") not in named)
    return pd.Index([*named, *numbered][:count], dtype=str, name="factor")


def factor_name(names: pd.Index, factor: Any) -> str:
    """Of a factor given by its name or position."""
    if isinstance(factor, Integral) and 0 <= int(factor) < len(names):
        return names[int(factor)]
    if not isinstance(factor, str) or factor not in names:
        remedy = f"Give a position from 0, or one of {listed(names)}." if len(names) else "The fit has none."
        raise InputError(f"There is no factor {factor!r}.", remedy)
    return factor


def by_feature(
    modelled: Mapping[str, np.ndarray], codings: Mapping[str, Coding], factors: pd.Index, signed: bool = True
) -> dict[str, pd.DataFrame]:
    """Each view's (fitted features, K) values, as a frame of every feature that has results."""
    by_factor = {name: values.T for name, values in modelled.items()}
    return {name: c.frame(c.restore(by_factor, signed), factors).T for name, c in codings.items()}


def unitless(
    modelled: Mapping[str, np.ndarray], codings: Mapping[str, Coding], factors: pd.Index
) -> dict[str, pd.DataFrame]:
    """As `by_feature`, for values such as probabilities, which no change of units touches."""
    ones = {name: np.ones(len(values)) for name, values in modelled.items()}
    return _over(by_feature(modelled, codings, factors, signed=False), ones, codings)


def standardised(
    frames: Mapping[str, pd.DataFrame], estimate: Estimate, codings: Mapping[str, Coding]
) -> dict[str, pd.DataFrame]:
    """Loadings or their sds, over each feature's sd on the signal's scale, the link's own included."""
    return _over(frames, {name: np.sqrt(estimate.totals(name)) for name in codings}, codings)


def _over(
    frames: Mapping[str, pd.DataFrame], sizes: Mapping[str, np.ndarray], codings: Mapping[str, Coding]
) -> dict[str, pd.DataFrame]:
    """Each feature's row over its size, which is on the modelled scale. A constant feature has none."""
    restored = {name: c.restore(sizes, signed=False)[c.reported, None] for name, c in codings.items()}
    return {name: frame / np.where(restored[name] > 0, restored[name], 1.0) for name, frame in frames.items()}


def noise_variances(estimate: Estimate, codings: Mapping[str, Coding]) -> dict[str, pd.Series]:
    """1 / E[tau] of the Gaussian views."""
    sds = {name: view.noise[None] ** -0.5 for name, view in estimate.views.items()}
    return {
        name: coding.frame(coding.restore(sds) ** 2, pd.Index(["noise_variance"])).iloc[0]
        for name, coding in codings.items()
        if coding.family.conjugate
    }


def own_variables(view: ViewEstimate, coding: Coding) -> pd.DataFrame:
    """A variable with several values for each feature, or for the whole view, has a column for each."""
    features, columns = coding.columns[coding.fitted], {}
    for name, values in view.variables.items():
        by_feature = np.shape(values)[:1] == features.shape
        parts = np.reshape(values, (len(features) if by_feature else 1, -1)).T
        for index, part in enumerate(parts, start=1):
            columns[name if len(parts) == 1 else f"{name}{index}"] = np.broadcast_to(part, len(features))
    return pd.DataFrame(columns, features, copy=True)


def training_samples(study: Study, purpose: str) -> Samples:
    if not study.samples.views:
        raise data_needed(purpose, streamed=study.streamed is not None)
    return study.samples


def training_views(study: Study, with_wild: bool = True) -> dict[str, pd.DataFrame]:
    """The data that were fitted, aligned, with NaN for missing."""
    samples, views = training_samples(study, "this"), {}
    modelled = {name: np.where(view.mask(), view.values, np.nan) for name, view in samples.views.items()}
    for name, coding in study.codings.items():
        values = coding.values(modelled, samples.design)
        values[:, coding.aside] = samples.aside[name]
        if (wild := study.wild.get(name)) is not None:
            values[wild.rows, wild.columns] = wild.values if with_wild else np.nan
        views[name] = coding.frame(values, samples.names)
    return views
