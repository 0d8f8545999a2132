"""Where a fit's samples and features are in an AnnData or a MuData, so that results go back by name."""

from typing import Any

import numpy as np
import pandas as pd

from probgm.data.annotated import is_anndata, is_mudata
from probgm.data.names import is_numbered, numbered
from probgm.data.table import positions_in
from probgm.errors import InputError

_BY_NAME = "Fit the AnnData itself, and call a MuData's `update()` after changing a modality."


def fitted_rows(samples: pd.Index, data: Any) -> np.ndarray:
    """For each of the data's samples, its position among the fitted `samples`, or -1."""
    if not (is_anndata(data) or is_mudata(data)):
        raise InputError("Give the AnnData or MuData that was fitted.")
    rows, nameless = positions_in(samples, data.obs_names), is_numbered(samples.rename(None))
    # The rows of an array, such as `adata.X`, are numbered under this heading. Those are not names.
    if nameless and (samples.name == "sample" or (rows < 0).all()):
        if len(samples) != len(rows):
            raise InputError(
                f"The fit's {len(samples)} samples have no names, and these are {len(rows)}.", _BY_NAME
            )
        return np.arange(len(rows))
    if (rows < 0).all():
        raise InputError("None of these samples was fitted.", "Use `transform` or `predict` for new samples.")
    return rows


def fitted_columns(features: pd.Index, data: Any, view: str | None) -> np.ndarray:
    """For each of the data's features, its position among the `features` of that modality, or -1."""
    own = np.arange(len(data.var_names))
    if view is not None:  # `var_names` need not follow the modalities, or be up to date
        if view not in data.varmap:
            raise InputError(f"The MuData has not taken in its modality {view!r}.", "Call its `update()`.")
        own = np.flatnonzero(data.varmap[view])
    columns = np.full(len(data.var_names), -1)
    columns[own] = positions_in(features, data.var_names[own])
    if (columns < 0).all():
        if not features.equals(numbered(len(own))):
            raise InputError(f"None of the features of {view or 'these data'} has a fitted name.", _BY_NAME)
        columns[own if view is None else own[np.argsort(np.ravel(data.varmap[view])[own])]] = np.arange(
            len(own)
        )
    return columns


def placed(values: np.ndarray, positions: np.ndarray, absent: float = np.nan) -> np.ndarray:
    """The rows of `values` at these positions, and `absent` at -1."""
    return np.where(positions[:, None] < 0, absent, values[positions])
