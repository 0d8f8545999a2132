"""`--log` and its relatives."""

import math

import numpy as np
import pandas as pd

from probgm.cli.arguments import check_views
from probgm.cli.options import Logarithm
from probgm.errors import InputError, Remedy, listed


def take_logs(frames: dict[str, pd.DataFrame], logarithm: Logarithm) -> dict[str, pd.DataFrame]:
    check_views("--log-view", logarithm.log_view, frames)
    chosen, offset = frames if logarithm.log else logarithm.log_view, logarithm.log_offset
    if offset is not None and not (chosen and math.isfinite(offset)):
        raise InputError("--log-offset takes a finite number, and needs --log too.")
    return {
        name: _logged(frame, offset or 0, name) if name in chosen else frame for name, frame in frames.items()
    }


def _logged(frame: pd.DataFrame, offset: float, name: str) -> pd.DataFrame:
    """log(value + offset), in natural logarithms."""
    values = frame.to_numpy() + offset
    if np.fmin.reduce(values, axis=None) <= 0:
        row, column = np.argwhere(values <= 0)[0]
        raise InputError(
            f"Cannot take the logarithm of {frame.iat[row, column]:g}, at sample "
            f"{listed([frame.index[row]])}, column {listed([frame.columns[column]])} of {name!r}.",
            Remedy("For data with zeros, add {log_offset}.", log_offset=1),
            "Negative values are usually logged already.",
        )
    return pd.DataFrame(np.log(values, out=values), frame.index, frame.columns, copy=False)
