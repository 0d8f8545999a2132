"""Intervals for the loadings and the noise, in the data's units."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.coding import Coding
from probgm.gfa.posterior import uncertainty
from probgm.gfa.posterior.labelled import noise_variances
from probgm.inference.draws import Draws
from probgm.inference.intervals import draw_intervals, interval_table, tails


def loading_intervals(
    draws: Draws, codings: Mapping[str, Coding], factors: pd.Index, prob: float
) -> dict[str, pd.DataFrame]:
    tables = {}
    for view, coding in codings.items():
        values = restored(draws, coding, "w")[..., coding.reported, :]
        index = pd.MultiIndex.from_product([coding.columns[coding.reported], factors])
        tables[view] = draw_intervals(index, values.reshape(math.prod(draws.shape), len(index)), prob)
    return tables


def noise_intervals(
    estimate: Estimate, draws: Draws | None, codings: Mapping[str, Coding], prob: float
) -> dict[str, pd.DataFrame]:
    """Of each variance: from the draws, or else from the inverse Gamma with the corrected shape."""
    shapes = {name: part.noise_shape for name, part in uncertainty.corrected(estimate).views.items()}
    tables = {}
    for view, variance in noise_variances(estimate, codings).items():
        coding, centre = codings[view], variance.to_numpy()
        if draws is not None:
            values = noise_draws(draws, codings, view).reshape(-1, len(variance))
            tables[view] = draw_intervals(variance.index, values, prob)
            continue
        shape = np.full(len(coding.columns), 3.0)
        shape[coding.fitted] = shapes[view]
        for duplicate in coding.twins:
            shape[duplicate.column] = shapes[duplicate.view][duplicate.source]
        shape = shape[coding.reported]
        ends = centre * shape / gammaincinv(shape, tails(prob)[::-1, None])
        tables[view] = interval_table(variance.index, centre, centre / np.sqrt(shape), ends)
    return tables


def restored(draws: Draws, coding: Coding, site: str) -> np.ndarray:
    """(chains, draws, columns, ...) in the original units."""
    needed = {coding.name, *(duplicate.view for duplicate in coding.twins)}
    values = {view: draws.values[f"{view}.{site}"].swapaxes(2, 3) for view in needed}
    return coding.restore(values).swapaxes(2, 3)


def noise_draws(draws: Draws, codings: Mapping[str, Coding], name: str) -> np.ndarray:
    """(chains, draws, reported features) noise variances, in the original units."""
    coding = codings[name]
    sds = {
        view: np.broadcast_to(draws.values[f"{view}.tau"] ** -0.5, (*draws.shape, len(codings[view].fitted)))
        for view in {name, *(duplicate.view for duplicate in coding.twins)}
    }
    return coding.restore(sds)[..., coding.reported] ** 2
