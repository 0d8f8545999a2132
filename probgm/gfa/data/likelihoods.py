"""Everything about a likelihood on which the preparation of a view depends."""

import numpy as np
import pandas as pd
from scipy.special import logit

from probgm.data.views import place_of
from probgm.errors import InputError, listed


def is_gaussian(likelihood: str) -> bool:
    """Whether values are centred and scaled. Otherwise the baseline is added to the linear predictor."""
    return likelihood == "gaussian"


def takes_offsets(likelihood: str) -> bool:
    return likelihood == "poisson"


def check_support(raw: np.ndarray, likelihood: str, name: str, columns: pd.Index) -> None:
    """Refuse values that the likelihood gives no probability. NaN is a missing value."""
    if is_gaussian(likelihood):
        return
    allowed, highest = ("0 and 1", 1) if likelihood == "bernoulli" else ("whole counts from 0", np.inf)
    wrong = (raw < 0) | (raw > np.floor(raw)) | (raw > highest)
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(
            f"A {likelihood} view holds {allowed}, but {place_of(name)} has {raw[row, column]:g} in column "
            f"{listed([columns[column]])}.",
            "Give the raw values, or use the gaussian likelihood.",
        )


def level_sums(likelihood: str, raw: np.ndarray, log_depth: np.ndarray) -> np.ndarray:
    """Each column's sum of the statistic that `link_level` needs beside the mean: log rates, for counts."""
    if likelihood != "poisson":
        return np.zeros(raw.shape[1])
    rates = np.add(raw, 0.5, dtype=float)
    np.log(rates, out=rates)
    rates -= log_depth[:, None]
    np.copyto(rates, 0.0, where=np.isnan(rates))
    return rates.sum(axis=0)


def link_level(likelihood: str, mean: np.ndarray, statistic: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's pooled logit or log rate, and whether it varies. `statistic` is a mean too."""
    if likelihood == "poisson":
        return statistic, mean > 0
    varies = (mean > 0) & (mean < 1)
    return logit(np.where(varies, mean, 0.5)), varies
