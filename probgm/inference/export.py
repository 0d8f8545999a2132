"""Draws to ArviZ. The difference between ArviZ 0.23 and 1.x stays in this module."""

from collections.abc import Mapping, Sequence
from typing import Any

import arviz as az
import numpy as np
import xarray as xr

from probgm.errors import InputError
from probgm.inference.draws import Draws

Arrays = Mapping[str, np.ndarray]
Coords = Mapping[str, Sequence[Any] | np.ndarray]


def draws_to_arviz(
    posterior: Draws,
    log_likelihood: Arrays,
    predictive: Arrays,
    observed: Arrays,
    coords: Coords,
    dims: Mapping[str, Sequence[str]],
) -> Any:
    """`InferenceData` on ArviZ 0.23, or a `DataTree` on 1.x. Draws are (chains, draws, ...).

    A log likelihood with fewer axes than its observed variable takes the first of that variable's `dims`.
    """
    labels = {_plain(name): np.asarray(values) for name, values in coords.items()}
    groups = {
        "posterior": posterior.values,
        "sample_stats": posterior.stats,
        "log_likelihood": log_likelihood,
        "posterior_predictive": predictive,
        "observed_data": observed,
    }
    datasets = {}
    for group, arrays in groups.items():
        lead = [] if group == "observed_data" else ["chain", "draw"]
        if arrays:
            datasets[group] = _dataset(arrays, lead, labels, dims)
    datasets["posterior"].attrs["approximation"] = posterior.approximation
    if az.__version__.startswith("0."):
        return az.InferenceData(**datasets)
    return xr.DataTree.from_dict(datasets)


def _plain(name: str) -> str:
    return name.replace("/", "_")  # a DataTree and a netCDF file would read it as a path


def _dataset(
    arrays: Arrays, lead: list[str], labels: Arrays, dims: Mapping[str, Sequence[str]]
) -> xr.Dataset:
    if len(set(map(_plain, arrays))) < len(arrays):
        raise InputError("Two names differ only by '/' and '_', which ArviZ would merge. Rename one.")
    variables = {}
    for name, values in arrays.items():
        unnamed = [f"{name}_dim_{axis}" for axis in range(values.ndim)]
        variables[_plain(name)] = ([*lead, *map(_plain, dims.get(name, unnamed))][: values.ndim], values)
    dataset = xr.Dataset(variables, attrs={"inference_library": "probgm"})
    return dataset.assign_coords(
        {dim: labels.get(str(dim), np.arange(size)) for dim, size in dataset.sizes.items()}
    )
