"""Central intervals as labelled tables, with the same columns everywhere."""

from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import ndtri

from probgm.errors import InputError


def tails(prob: float) -> np.ndarray:
    """The two quantiles that leave `prob` between them."""
    if not isinstance(prob, Real) or not 0 < prob < 1:
        raise InputError(f"prob must be a probability between 0 and 1, such as 0.9, not {prob!r}.")
    return np.array([(1 - prob) / 2, (1 + prob) / 2])


def interval_table(index: pd.Index, mean: np.ndarray, sd: np.ndarray, ends: np.ndarray) -> pd.DataFrame:
    """`ends` is (2, ...), and every array is flattened in the order of `index`."""
    columns = {"mean": mean, "sd": sd, "lower": ends[0], "upper": ends[1]}
    return pd.DataFrame({name: np.ravel(values) for name, values in columns.items()}, index)


def normal_intervals(mean: pd.DataFrame, sd: pd.DataFrame, prob: float) -> pd.DataFrame:
    """One row for each cell."""
    ends = mean.to_numpy() + np.multiply.outer(ndtri(tails(prob)), sd.to_numpy())
    return interval_table(cells_of(mean), mean.to_numpy(), sd.to_numpy(), ends)


def draw_intervals(index: pd.Index, draws: np.ndarray, prob: float) -> pd.DataFrame:
    """`draws` has the draw first."""
    return interval_table(
        index, draws.mean(axis=0), draws.std(axis=0), np.quantile(draws, tails(prob), axis=0)
    )


def cells_of(frame: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_product([frame.index, frame.columns])
