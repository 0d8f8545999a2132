"""A record in a netCDF file, under a format version and a checksum."""

from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from probgm.data.writing import replacing_hdf5
from probgm.errors import InputError
from probgm.storage import migration
from probgm.storage.record import Record, from_json, to_json
from probgm.storage.variables import STATE, Reader, Writer, set_text

FORMAT_VERSION = 3
_RESTORE = "Restore it, or fit again."


def write_record(record: Record, path: str | PathLike[str]) -> None:
    """`coords` has each dimension's labels. They are for other programs, and are not read back."""
    rest = {key: part for key, part in record.items() if key not in ("coords", "settings")}
    with replacing_hdf5(path) as file:
        writer = Writer(file, record.get("coords", {}))
        settings = to_json(record.get("settings", {}), writer.store)
        layout = to_json(rest, writer.store)
        writer.digest.update(settings + layout)
        file.attrs["format_version"] = np.int32(FORMAT_VERSION)
        texts: Record = {
            "format": "probgm",
            "probgm_version": version("probgm"),
            "kind": record.get("kind", "none"),
            "settings": settings,
            "sha256": writer.digest.hexdigest(),
        }
        for name, text in texts.items():
            set_text(file, name, text)
        set_text(file[STATE], "layout", layout)


def read_record(path: str | PathLike[str]) -> Record:
    """The record in a file of any version, as this version has it."""
    source = Path(path).expanduser()
    if source.is_dir():
        raise InputError(f"{path} is a folder.", "Name the saved fit in it, such as fit.nc.")
    if not source.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with h5py.File(source, "r") as file:
            saved_as = _version(file, path)
            record, digest = _read(file) if saved_as == FORMAT_VERSION else migration.read(file)
            intact = digest == _text(file, "sha256")
    except InputError:
        raise
    except PermissionError:
        raise InputError(f"Cannot read {path}: permission is denied.") from None
    except Exception as error:  # HDF5 reports damage under many types
        raise InputError(f"{path} is damaged, or is not a saved fit.", _RESTORE) from error
    if not intact:
        raise InputError(f"{path} is damaged: its checksum is wrong.", _RESTORE)
    return record if saved_as == FORMAT_VERSION else migration.upgraded(record)


def _version(file: h5py.File, path: str | PathLike[str]) -> int:
    if _text(file, "format") != "probgm":
        raise InputError(f"{path} is not a fit that probgm saved.")
    saved_as = np.asarray(file.attrs["format_version"]).item()
    if saved_as > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {saved_as}, from a newer probgm; this one reads up to "
            f"{FORMAT_VERSION}.",
            "Upgrade probgm.",
        )
    return saved_as


def _read(file: h5py.File) -> tuple[Record, str]:
    reader, settings, layout = Reader(file), file.attrs["settings"], file[STATE].attrs["layout"]
    record = {"settings": from_json(settings, reader.fetch), **from_json(layout, reader.fetch)}
    reader.digest.update(settings + layout)
    return record, reader.digest.hexdigest()


def _text(file: h5py.File, name: str) -> Any:
    value = file.attrs.get(name)
    return value.decode() if isinstance(value, bytes) else value
