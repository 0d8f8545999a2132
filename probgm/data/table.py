"""One table of samples by features, from a frame, an array or a file."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from probgm.errors import InputError, listed


@dataclass(frozen=True, eq=False)
class Table:
    """Finite numbers, with NaN for missing. `values` may be the user's own array: never write to it."""

    values: np.ndarray  # (samples, features), float32 or float64
    samples: pd.Index
    features: pd.Index
    named_samples: bool = True  # false where rows are only numbered, and so are matched by position
    named_features: bool = True

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.values, self.samples, self.features, copy=False)


def as_table(source: Any, name: str = "the data") -> Table:
    """Check a frame, an array or a file. `name` is how messages refer to it, such as "view 'mrna'"."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | PathLike):
        from probgm.data.files import read_table

        source = read_table(source)
    if isinstance(source, pd.Series):
        source = source.to_frame()
    table = _from_frame(source, name) if isinstance(source, pd.DataFrame) else _from_array(source, name)
    if 0 in table.values.shape:
        raise InputError(
            f"There are no rows or no columns in {name}. Give samples in rows, features in columns."
        )
    infinite = np.isinf(table.values)
    if infinite.any():
        row, column = np.argwhere(infinite)[0]
        raise InputError(
            f"There is an infinite value in {name}, at sample {listed([table.samples[row]])}, column "
            f"{listed([table.features[column]])}. Replace it, or mark it as missing with NaN."
        )
    return table


def _from_frame(frame: pd.DataFrame, name: str) -> Table:
    for kind, index in (("Sample", frame.index), ("Column", frame.columns)):
        if index.has_duplicates:
            repeated = listed(index[index.duplicated()].unique())
            raise InputError(f"{kind} names are repeated in {name}: {repeated}. Make them unique.")
    unusable = [kind for kind in frame.dtypes.unique() if kind.kind not in "biuf"]
    if unusable:
        raise InputError(
            f"These columns of {name} are not numeric: {listed(frame.columns[frame.dtypes.isin(unusable)])}. "
            "Drop them, or make the sample names the index."
        )
    precision = np.float32 if (frame.dtypes == np.float32).all() else np.float64
    return Table(
        frame.to_numpy(precision),
        frame.index,
        frame.columns,
        named_samples=not frame.index.equals(pd.RangeIndex(len(frame))),
    )


def _from_array(array: Any, name: str) -> Table:
    values = np.asarray(array)
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2):
        raise InputError(f"Give {name} as a frame, a file or a numeric array of samples by features.")
    values = values.reshape(len(values), 1) if values.ndim == 1 else values
    if values.dtype != np.float32:
        values = values.astype(np.float64, copy=False)
    features = pd.Index([f"x{j + 1}" for j in range(values.shape[1])])
    return Table(values, pd.RangeIndex(len(values), name="sample"), features, False, False)


def match_columns(table: Table, features: pd.Index, name: str = "the data") -> np.ndarray:
    """New samples' values in the order of the fitted `features`: by name, or by position for an array."""
    if not table.named_features:
        if len(table.features) != len(features):
            raise InputError(
                f"There are {len(table.features)} columns in {name}, but the fit has {len(features)}. "
                "Give the same columns in the same order."
            )
        return table.values
    positions = table.features.get_indexer(features)
    if (positions < 0).any():
        raise InputError(
            f"These fitted columns are absent from {name}: {listed(features[positions < 0])}. "
            "Add them, filled with NaN if they were not measured."
        )
    return table.values if table.features.equals(features) else table.values[:, positions]


def per_sample(values: Any, samples: pd.Index, name: str, partial: bool = False) -> pd.DataFrame:
    """Side information (labels, groups, covariates) as a frame with one row for each of `samples`.

    A series, frame or mapping is matched by sample name, anything else by position. With `partial`,
    samples may be absent or NaN.
    """
    frame = pd.DataFrame(pd.Series(values) if isinstance(values, dict) else values)
    numbered = frame.index.equals(pd.RangeIndex(len(frame))) and not isinstance(values, dict)
    if numbered:
        if len(frame) != len(samples):
            raise InputError(
                f"There are {len(frame)} rows in {name} for {len(samples)} samples. Give one each."
            )
        frame = frame.set_axis(samples)
    elif frame.index.has_duplicates or not frame.index.isin(samples).any():
        raise InputError(
            f"The sample names in {name} must be unique and match the data's: {listed(samples, 3)}."
        )
    frame = frame.reindex(samples)
    absent = frame.isna().any(axis=1)
    if absent.any() and not partial:
        raise InputError(f"There is no value in {name} for samples {listed(samples[absent])}. Fill them in.")
    return frame
