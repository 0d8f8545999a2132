"""AnnData and MuData: which matrix and features are fitted, and `.obs` columns by name.

They are known by their attributes, so neither library is imported.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.memory import check_size, require_memory
from probgm.data.names import is_numbered, repeats
from probgm.errors import InputError, Remedy, check_choice, listed

Layer = str | Mapping[str, str] | None  # one for every view, or by view
MODALITY = "modality"  # the column of `obs` that says which part of a MuData(axis=1) a sample is from


@dataclass(frozen=True, eq=False)
class Matrix:
    """Named columns of a dense, sparse or backed array, which is read only when rows are asked for."""

    array: Any
    samples: pd.Index
    features: pd.Index
    obs: pd.DataFrame | None = None
    columns: np.ndarray | None = None  # the features' positions in the array, if they are not all of it
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.samples), len(self.features)

    @property
    def is_named(self) -> bool:
        return not is_numbered(self.samples)

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def chunks(self) -> Any:
        return getattr(self.array, "chunks", None)

    def __getitem__(self, rows: slice) -> np.ndarray:
        values = self.array[rows] if hasattr(self.array, "to_memory") or rows != slice(None) else self.array
        if not hasattr(values, "toarray"):
            values = np.asarray(values)
        values = values if self.columns is None else values[:, self.columns]
        return values.toarray() if hasattr(values, "toarray") else values

    def frame(self, name: str) -> pd.DataFrame:
        check_size(*self.shape, name)
        if not isinstance(self.array, np.ndarray):
            require_memory(8.0 * np.prod(self.shape), f"Loading {name}", "Select samples or features first.")
        return pd.DataFrame(self[:], self.samples, self.features, copy=False)


class Views(dict[str, Any]):
    """Tables by name, with what is known of their samples."""

    def __init__(self, tables: Mapping[str, Any], obs: pd.DataFrame | None = None) -> None:
        super().__init__(tables)
        self.obs = obs


def is_mudata(data: Any) -> bool:
    return isinstance(getattr(data, "mod", None), Mapping)


def is_anndata(data: Any) -> bool:
    return hasattr(type(data), "layers") and hasattr(type(data), "obs_names") and not is_mudata(data)


def selected(data: Any, layer: Layer = None, highly_variable: bool | None = None) -> Any:
    """The data, with a `Matrix` for each AnnData and `Views` for a MuData. Other tables stay as they are."""
    check_choice("highly_variable", highly_variable, (None, True, False))
    if isinstance(data, list | tuple) and any(map(is_anndata, data)):
        return list(
            selected({f"view{m + 1}": x for m, x in enumerate(data)}, layer, highly_variable).values()
        )
    if not (is_mudata(data) or isinstance(data, Mapping)):
        return (
            _matrix(data, "the data", _layer_of(layer, "view1"), highly_variable)
            if is_anndata(data)
            else data
        )
    parts = data.mod if is_mudata(data) else data
    tables = {
        name: _matrix(part, f"view {name!r}", _layer_of(layer, name), highly_variable, _flags(data, name))
        if is_anndata(part)
        else part
        for name, part in parts.items()
    }
    if is_mudata(data) and data.axis == 1:
        return _stacked(tables, data.obs)
    return Views(tables, obs_of(data))


def check_selection(data: Any, layer: Layer, highly_variable: bool | None) -> None:
    """Refuse a choice that nothing in these data answers to."""
    parts = data.mod if is_mudata(data) else data
    if not isinstance(parts, Mapping):
        parts = {f"view{m + 1}": x for m, x in enumerate(data if isinstance(data, list | tuple) else [data])}
    annotated = [name for name, part in parts.items() if is_anndata(part)]
    if isinstance(layer, Mapping) and (unknown := [name for name in layer if name not in annotated]):
        raise InputError(
            f"There is a layer for {listed(unknown)}, but the AnnData are: {listed(annotated) or 'none'}."
        )
    if layer is not None and not annotated:
        raise InputError("Only an AnnData or a MuData has layers.", Remedy("Leave {layer} out.", layer=...))
    if highly_variable and all(
        _flags(data, name) is None and not _is_flagged(parts[name]) for name in annotated
    ):
        raise InputError(
            "No `.var` of these data has a column 'highly_variable'.",
            Remedy("Flag the features, or leave {highly_variable} out.", highly_variable=...),
        )


def _layer_of(layer: Layer, view: str) -> str | None:
    return layer.get(view) if isinstance(layer, Mapping) else layer


def _is_flagged(data: Any) -> bool:
    return "highly_variable" in data.var


def _flags(data: Any, view: str) -> pd.Series | None:
    """What a MuData's own `.var` says of one modality's features."""
    if not (is_mudata(data) and _is_flagged(data) and view in data.varmap):
        return None
    flags = data.var["highly_variable"][np.ravel(data.varmap[view]) > 0]
    return flags if flags.notna().any() and flags.index.is_unique else None


def _matrix(
    data: Any, name: str, layer: str | None, highly_variable: bool | None, flags: pd.Series | None = None
) -> Matrix:
    layers = [key for key in data.layers if key is not None]
    choices = [*layers, *["raw"] * (data.raw is not None)]
    if layer is not None and layer not in choices:
        raise InputError(
            f"There is no layer {layer!r} in {name}. It has: {listed(choices, 10) or 'none'}.",
            Remedy("Name one with {layer}, for each view that needs one.", layer=...),
        )
    holder = data if layer is None or layer in layers else data.raw
    array, features = data.layers[layer] if layer in layers else holder.X, holder.var_names
    if array is None:
        raise InputError(
            f"There is no X in {name}. Its layers are: {listed(choices, 10) or 'none'}.",
            Remedy("Name one with {layer}.", layer=...),
        )
    flags, columns = data.var["highly_variable"] if _is_flagged(data) else flags, None
    if flags is not None and highly_variable is not False:
        if flags.dropna().infer_objects().dtype.kind not in "biuf" or not flags.any():
            raise InputError(
                f"No feature of {name} is True in 'highly_variable'.",
                Remedy("Set {highly_variable} to fit them all.", highly_variable=False),
            )
        chosen = flags.astype(float).to_numpy() > 0
        columns = np.flatnonzero(
            chosen if flags.index.equals(features) else features.isin(flags.index[chosen])
        )
        features = features[columns]
    for kind, names in (("obs", data.obs_names), ("var", features)):
        if names.has_duplicates:
            raise InputError(
                f"The {kind}_names of {name} are repeated: {listed(repeats(names))}.",
                f"Call its `{kind}_names_make_unique()`.",
            )
    if columns is not None and hasattr(array, "tocsr"):  # once, and not in every pass over the rows
        array, columns = array[:, columns], None
    return Matrix(array, data.obs_names, features, data.obs, columns)


def _stacked(parts: Mapping[str, Matrix], obs: pd.DataFrame) -> Matrix:
    """Data sets of the same features are one table, with NaN for a feature that one of them lacks."""
    frame = pd.concat([part.frame(f"modality {name!r}") for name, part in parts.items()])
    known = pd.concat([pd.DataFrame(part.obs).assign(**{MODALITY: name}) for name, part in parts.items()])
    if frame.index.has_duplicates:
        raise InputError(
            f"The modalities repeat the samples {listed(repeats(frame.index))}.",
            "Call the MuData's `obs_names_make_unique()`.",
        )
    known = obs.reindex(frame.index).join(known.drop(columns=obs.columns, errors="ignore"))
    return Matrix(frame.to_numpy(), frame.index, frame.columns, known)


def obs_of(data: Any) -> pd.DataFrame | None:
    """What the data say of their samples. A view's columns are `view:column`, and bare where views agree."""
    own = getattr(data, "obs", None)
    own = own if isinstance(own, pd.DataFrame) else None
    parts = data.mod if is_mudata(data) else data
    if isinstance(parts, list | tuple):
        parts = {f"view{m + 1}": part for m, part in enumerate(parts)}
    if not isinstance(parts, Mapping) or (isinstance(data, Views) and own is not None):
        return own
    frames = {name: part.obs for name, part in parts.items() if isinstance(part, Matrix) or is_anndata(part)}
    return merged_obs(frames, own)


def merged_obs(by_name: Mapping[str, Any], own: pd.DataFrame | None = None) -> pd.DataFrame | None:
    """Several views' `obs` as one, in which the columns of the whole data set, `own`, prevail."""
    frames = {name: obs for name, obs in by_name.items() if obs is not None and obs.index.is_unique}
    if not frames or (len(frames) == 1 and own is None):
        return next(iter(frames.values()), own)
    bare: dict[Any, pd.Series] = {}
    for column in dict.fromkeys(column for obs in frames.values() for column in obs):
        first, *others = (obs[column] for obs in frames.values() if column in obs)
        every = pd.concat([first.dropna(), *(other.dropna() for other in others)]) if others else first
        merged = every[~every.index.duplicated()]
        if not others or (merged.reindex(every.index).to_numpy(object) == every.to_numpy(object)).all():
            bare[column] = merged
    by_view = {f"{name}:{column}": values for name, obs in frames.items() for column, values in obs.items()}
    shared = {} if own is None or not own.index.is_unique else dict(own.items())
    return pd.DataFrame(bare | by_view | shared)


def from_obs(values: Any, obs: pd.DataFrame | None) -> Any:
    """Any argument with a value for each sample, after looking up the columns of `obs` that it names.

    That is one name, a list of names, or a dict of them by view. Anything else is returned as it is.
    """
    if obs is None:
        return values
    if isinstance(values, str):
        return (
            values
            if values not in obs and Path(values).suffix and Path(values).exists()
            else obs_column(values, obs)
        )
    if isinstance(values, Mapping) and not obs.index.isin(list(values)).any():
        return {
            view: from_obs(
                f"{view}:{each}" if isinstance(each, str) and f"{view}:{each}" in obs else each, obs
            )
            for view, each in values.items()
        }
    if (
        isinstance(values, list | tuple | pd.Index)
        and len(values)
        and all(isinstance(x, str) for x in values)
    ):
        known = [each in obs for each in values]
        if (all(known) and len(set(values)) == len(values)) or (any(known) and len(values) != len(obs)):
            return pd.concat([obs_column(each, obs) for each in values], axis=1)
    return values


def obs_column(column: str, obs: pd.DataFrame) -> pd.Series:
    if column in obs:
        return obs[column]
    if by_view := [each for each in obs if str(each).endswith(f":{column}")]:
        raise InputError(f"The views differ in {column!r}.", f"Choose one of {listed(by_view)}.")
    raise InputError(f"There is no column {column!r} in `.obs`. It has: {listed(obs.columns, 15) or 'none'}.")
