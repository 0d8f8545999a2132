"""From the modelled scale to the data's own names and units."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from probgm.core.fit import data_needed
from probgm.gfa.cavi.estimate import Estimate, ViewEstimate
from probgm.gfa.data.coding import Coding
from probgm.gfa.data.study import Samples, Study


def factor_names(count: int) -> pd.Index:
    return pd.Index([f"factor{k + 1}" for k in range(count)], dtype=str, name="factor")


def by_feature(
    modelled: Mapping[str, np.ndarray], codings: Mapping[str, Coding], signed: bool = True
) -> dict[str, pd.DataFrame]:
    """Each view's (fitted features, K) values, as a frame of every feature that has results."""
    by_factor = {name: values.T for name, values in modelled.items()}
    return {
        name: coding.frame(coding.restore(by_factor, signed), factor_names(len(by_factor[name]))).T
        for name, coding in codings.items()
    }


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


def training_views(study: Study) -> dict[str, pd.DataFrame]:
    """The data that were fitted, aligned, with NaN for missing."""
    samples, views = training_samples(study, "this"), {}
    modelled = {name: np.where(view.mask(), view.values, np.nan) for name, view in samples.views.items()}
    for name, coding in study.codings.items():
        values = coding.values(modelled, samples.design)
        values[:, coding.aside] = samples.aside[name]
        if (wild := study.wild.get(name)) is not None:
            values[wild.rows, wild.columns] = wild.values
        views[name] = coding.frame(values, samples.names)
    return views
