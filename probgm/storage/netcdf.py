"""A record in a netCDF file, under a format version and a checksum."""

import hashlib
from collections.abc import Mapping
from importlib.metadata import version
from os import PathLike
from pathlib import Path

import numpy as np

from probgm.errors import InputError
from probgm.storage.files import replacing
from probgm.storage.record import Record, from_variables, to_variables

FORMAT_VERSION = 2


def write_record(record: Record, path: str | PathLike[str]) -> None:
    import h5netcdf

    variables = to_variables(record)
    with replacing(path) as temporary, h5netcdf.File(temporary, "w") as file:
        file.attrs.update(format="probgm", format_version=FORMAT_VERSION, probgm_version=version("probgm"))
        file.attrs["sha256"] = _digest(variables)
        for name, values in variables.items():
            file.dimensions[f"{name}_size"] = len(values)
            file.create_variable(name, (f"{name}_size",), data=values)


def read_record(path: str | PathLike[str]) -> Record:
    import h5netcdf

    source = Path(path).expanduser()
    if source.is_dir():
        raise InputError(f"{path} is a folder. Name the saved fit in it, such as fit.nc.")
    if not source.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with h5netcdf.File(source, "r") as file:
            attributes = dict(file.attrs)
            ours = attributes.get("format") == "probgm"
            saved_as = int(attributes["format_version"]) if ours else 0
            variables = {name: x[...] for name, x in file.variables.items() if 0 < saved_as <= FORMAT_VERSION}
    except PermissionError:
        raise InputError(f"Cannot read {path}: permission is denied.") from None
    except Exception as error:  # HDF5 reports damage under many types
        raise InputError(f"{path} is damaged, or is not a saved fit. Restore it, or fit again.") from error
    if not ours:
        raise InputError(f"{path} is not a fit that probgm saved.")
    if saved_as > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {saved_as}, from a newer probgm; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade probgm."
        )
    if _digest(variables) != attributes.get("sha256"):
        raise InputError(f"{path} is damaged: its checksum is wrong. Restore it, or fit again.")
    return from_variables(variables)


def _digest(variables: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(variables):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(variables[name]).data)
    return digest.hexdigest()
