"""Draws to ArviZ."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from probgm.errors import InputError
from probgm.inference.draws import MOST_VALUES, Draws

Arrays = Mapping[str, np.ndarray]


class Export(NamedTuple):
    """What a model says of its draws, in the data's names and units. Draws are (chains, draws, ...)."""

    posterior: Arrays
    coords: Mapping[str, Any]
    dims: Mapping[str, Sequence[str]]  # a log likelihood with fewer axes than its variable takes the first
    observed: Arrays | None = None
    log_likelihood: Callable[[Draws], Arrays] | None = None
    replicates: Callable[[Draws], Arrays] | None = None


def to_arviz(draws: Draws, export: Export) -> Any:
    """The `DataTree` that ArviZ takes."""
    import xarray as xr

    groups = {"posterior": export.posterior, "sample_stats": draws.stats}
    if export.log_likelihood:
        groups["log_likelihood"] = export.log_likelihood(draws)
    if export.replicates and export.observed:
        # Replicates are as large as the data, so a large fit gets them for its first draws only.
        room = MOST_VALUES // (10 * draws.shape[0] * sum(x.size for x in export.observed.values()))
        few = Draws({name: x[:, : max(room, 1)] for name, x in draws.values.items()}, draws.approximation)
        groups["posterior_predictive"] = export.replicates(few)
    groups["observed_data"] = export.observed or {}

    labels, datasets = {_plain(name): _labels(values) for name, values in export.coords.items()}, {}
    for group, arrays in groups.items():
        if arrays:
            lead = [] if group == "observed_data" else ["chain", "draw"]
            dataset = xr.Dataset(_variables(arrays, lead, export.dims), attrs={"inference_library": "probgm"})
            datasets[group] = dataset.assign_coords(
                {dim: labels.get(str(dim), np.arange(size)) for dim, size in dataset.sizes.items()}
            )
    datasets["posterior"].attrs["approximation"] = draws.approximation
    return xr.DataTree.from_dict(datasets)


def _labels(names: Any) -> np.ndarray:
    """As text where netCDF has no type for them, as for periods and times with a zone."""
    labels = np.asarray(names)
    return np.array(list(map(str, labels)), object) if labels.dtype == object else labels


def _plain(name: str) -> str:
    return name.replace("/", "_")  # a DataTree and a netCDF file would read it as a path


def _variables(arrays: Arrays, lead: list[str], dims: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    if len(set(map(_plain, arrays))) < len(arrays):
        raise InputError("Two names differ only by '/' and '_', which ArviZ would merge.", "Rename one.")
    variables = {}
    for name, values in arrays.items():
        unnamed = [f"{name}_dim_{axis}" for axis in range(values.ndim)]
        variables[_plain(name)] = ([*lead, *map(_plain, dims.get(name, unnamed))][: values.ndim], values)
    return variables
