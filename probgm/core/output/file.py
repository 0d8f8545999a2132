"""What a saved fit of a user's own model holds. These keys are the file format."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from probgm.core.custom import CustomFit, Sites
from probgm.core.fit import Run, data_needed
from probgm.core.infer import Function
from probgm.core.model import Model
from probgm.storage.draws import DRAW, draws_in, draws_record
from probgm.storage.record import Record, Variable
from probgm.storage.settings import describe


def to_record(fit: CustomFit, include_data: bool) -> Record:
    if include_data and not fit.has_data:
        raise data_needed("include_data=True")
    data, sites = fit.data, fit.sites._replace(local=_local_sites(fit))
    # A deterministic site with a value for each sample, such as a residual, can give the data away.
    private = set() if include_data else {*sites.local} - {*sites.latent}
    indexes = {dim: index for dim, index in data.indexes.items() if dim in data.dims}
    variables = {
        name: x
        for name, x in data.variables.items()
        if name not in data.indexes and (include_data or ("sample" in data.dims and "sample" not in x.dims))
    }
    return {
        "settings": {"model": _described(fit.model), "method": describe(fit.method)},
        "coords": indexes,
        "results": {
            name: Variable(x, (*DRAW, *sites.dims.get(name, ())))
            for name, x in fit._draws.values.items()
            if name not in private
        },
        "draws": draws_record(fit._draws, {}),
        "sites": sites._asdict(),
        "params": {name: Variable(np.asarray(x)) for name, x in fit.params.items()},
        "has_data": include_data,
        "indexes": indexes,
        "data": {name: Variable(x.to_numpy(), x.dims) for name, x in variables.items()},
        "described": {name: (x.dims, x.attrs, name in data.coords) for name, x in variables.items()},
        "attrs": data.attrs,
    }


def from_record(record: Record, model: Any, run: Record) -> CustomFit:
    data = xr.Dataset(attrs=record["attrs"])
    for dim, index in record["indexes"].items():
        several = isinstance(index, pd.MultiIndex)
        data.coords.update(
            xr.Coordinates.from_pandas_multiindex(index, dim) if several else {dim: (dim, index)}
        )
    for name, (dims, attrs, is_coordinate) in record["described"].items():
        (data.coords if is_coordinate else data)[name] = (dims, record["data"][name], attrs)
    return CustomFit(
        model if isinstance(model, Model) else Function(model),
        data,
        Sites(**record["sites"]),
        record["params"],
        record["has_data"],
        run=Run(**run),
        draws=draws_in(record["draws"], record["results"]),
        notes=record["notes"],
    )


def _described(model: Model) -> Record:
    """`pg.infer`'s function stands for its model. A stand-in has no tables or plots, and does not refuse."""
    record = describe(model.program if isinstance(model, Function) else model)
    return record | {
        "methods": [name for name in record.get("methods", ()) if name not in ("tables", "plots")]
    }


def _local_sites(fit: CustomFit) -> tuple[str, ...]:
    """Where no dimension is called `sample`, any axis could be the samples."""
    if "sample" in fit.data.dims:
        return fit.sites.local
    return (
        *fit.sites.local,
        *(name for name, x in fit._draws.values.items() if x.ndim > 2 and name not in fit.sites.latent),
    )
