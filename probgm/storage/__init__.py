"""Fits as labelled netCDF files, with no pickle. `docs/file-format.md` describes them.

A kind of fit has a module `file`. Its `to_record(fit, include_data)` lays out what is particular to it, and
its `from_record(record, model, run)` is the reverse, given the fields of the fit's `Run`.
"""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

from probgm import registry
from probgm.errors import InputError
from probgm.storage.record import fields_of
from probgm.storage.settings import check_names, describe, rebuild


def save(
    fit: Any, path: str | PathLike[str], include_data: bool = False, extra: Mapping[str, Any] | None = None
) -> None:
    """`extra` is for what a caller needs to prepare new data as it prepared the old."""
    from probgm.storage.netcdf import write_record

    record = {
        "kind": fit.kind,
        "settings": {"model": describe(fit.model), "method": describe(fit.method)},
        "run": fields_of(fit.run, "converged", "interrupted", trace=("step",)),
        "notes": fit.notes,
        "extra": dict(extra or {}),
        "reading": dict(fit.reading),
    }
    write_record(record | registry.output(fit.kind, "file").to_record(fit, include_data), path)


def load(path: str | PathLike[str], **parts: Any) -> Any:
    """Open a fit that `fit.save` wrote, in this or any earlier release. No code in the file is run.

    Parameters
    ----------
    path : str or path
        The netCDF file.
    **parts
        Your own objects, which a file holds in words only, each under the name of its setting: `prior`,
        `noise`, `penalty`, `guide`, `likelihoods={"view": ...}` and so on, or `model` for a `pg.Model` of
        your own or the function that `pg.infer` was given. A call that needs one says which.

    Returns
    -------
    Fit
        Of the class that was saved, with the same results, labels and units. Calls that need the training
        data work only if it was saved with `include_data=True`.

    Raises
    ------
    InputError
        If the file is absent, damaged, not a saved fit, or from a newer release.

    Examples
    --------
    >>> fit = pg.GFA().fit(pg.simulate_factors().views)
    >>> fit.save("fit.nc")
    >>> pg.load("fit.nc").factors.equals(fit.factors)
    True
    """
    return load_with_extra(path, **parts)[0]


def load_with_extra(path: str | PathLike[str], **parts: Any) -> tuple[Any, dict[str, Any]]:
    """The fit, and the `extra` that was saved with it."""
    from probgm.storage.netcdf import read_record

    record = read_record(path)
    if record["kind"] not in registry.OUTPUTS:
        raise InputError(f"This probgm cannot open a fit of the kind {record['kind']!r}.", "Upgrade probgm.")
    file, settings = registry.output(record["kind"], "file"), record["settings"]
    check_names(settings, parts)
    model = rebuild(settings["model"], parts.get("model"), own=parts)
    run = record["run"] | {"method": rebuild(settings["method"], own=parts)}
    return replace(file.from_record(record, model, run), reading=record.get("reading", {})), record["extra"]
