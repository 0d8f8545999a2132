"""Draws to ArviZ."""

import warnings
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
    by_sample: str | None = None  # the name of a log likelihood that is of a sample's row in every table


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
    groups["observed_data"] = tables = export.observed or {}
    if export.by_sample:  # leave-one-out PIT needs one number for each value of the log likelihood
        for group in groups.keys() & {"observed_data", "posterior_predictive"}:
            groups[group] = {**groups[group], export.by_sample: _remoteness(groups[group], tables)}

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


def refitted_loo(found: Any, exact: Callable[[np.ndarray], np.ndarray]) -> Any:
    """ArviZ's `loo` of exported draws, with `exact` densities where importance sampling fails."""
    import arviz as az

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter")
        loo = az.loo(found, pointwise=True)
    each = loo.elpd_i
    before, failed = float(each.sum()), np.flatnonzero(~(loo.pareto_k.to_numpy() <= loo.good_k))
    each[failed], loo.pareto_k[failed] = exact(failed), 0.0
    loo.elpd = float(each.sum())
    loo.p += before - loo.elpd
    loo.se, loo.warning = float(np.sqrt(each.size * each.var())), False
    return loo


def _remoteness(tables: Arrays, observed: Arrays) -> np.ndarray:
    """(..., samples): the root mean square of a row's standardised values, over its observed cells."""
    squares, counts = np.zeros(()), np.zeros(())
    for name, values in observed.items():
        given = np.ma.masked_invalid(values)
        weights = np.ma.filled(1 / given.var(axis=0), 0) * ~np.ma.getmaskarray(given)
        gaps = np.nan_to_num(tables[name] - np.ma.filled(given.mean(axis=0), 0), copy=False)
        squares = squares + np.einsum("...nd,...nd,nd->...n", gaps, gaps, weights)
        counts = counts + np.count_nonzero(weights, axis=1)
    return np.sqrt(squares / np.maximum(counts, 1))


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
