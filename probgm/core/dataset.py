"""Tables as one labelled `xarray.Dataset`: the prepared data of a user's own model."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from probgm.data.table import match_columns
from probgm.data.views import align, is_several, place_of
from probgm.errors import InputError, listed


def as_dataset(data: Any, training: xr.Dataset | None) -> xr.Dataset:
    aligned = align(data if is_several(data) else {"data": data})
    features = {name: table.features for name, table in aligned.tables.items()}
    if training is not None:
        features = _features_of(training)
        if unknown := [name for name in aligned.tables if name not in features]:
            raise InputError(f"The fit has no table {listed(unknown)}.", f"Give some of {listed(features)}.")
    if "sample" in features:
        raise InputError("A table cannot be called 'sample', as its rows are.", "Rename it.")
    variables = {}
    for name, columns in features.items():
        if (table := aligned.tables.get(name)) is None:
            values = np.full((len(aligned.samples), len(columns)), np.nan)
        else:
            values = aligned.spread(name, match_columns(table, columns, place_of(name)))
        labels = [("sample", aligned.samples.rename(None)), (f"feature_{name}", columns.rename(None))]
        variables[name] = xr.DataArray(np.array(values, float), labels)
    return xr.Dataset(variables)


def _features_of(training: xr.Dataset) -> dict[str, pd.Index]:
    """By table, from the coordinates, which a fit that is saved without its data still has."""
    indexes = {str(dim): index for dim, index in training.indexes.items()}
    return {dim.removeprefix("feature_"): x for dim, x in indexes.items() if dim.startswith("feature_")}
