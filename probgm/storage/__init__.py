"""Fits in one netCDF file, with no pickle. `docs/file-format.md` describes it."""

from collections.abc import Mapping
from importlib import import_module
from os import PathLike
from typing import Any

from probgm.errors import InputError
from probgm.storage.netcdf import read_record, write_record
from probgm.storage.record import Record

_SCHEMAS = {"FactorFit": "probgm.gfa.output.file", "MixtureFit": "probgm.ggm.output.file"}


def save(
    fit: Any, path: str | PathLike[str], include_data: bool = False, extra: Mapping[str, Any] | None = None
) -> None:
    """`extra` is for what a caller needs to prepare new data as it prepared the old."""
    kind = type(fit).__name__
    record = import_module(_SCHEMAS[kind]).to_record(fit, include_data)
    write_record({"kind": kind, "extra": dict(extra or {}), **record}, path)


def load(path: str | PathLike[str], *, prior: Any = None, noise: Any = None, penalty: Any = None) -> Any:
    """Open a fit that `save` wrote. No code in the file is run.

    A prior, noise model or penalty of your own is saved by its description only. The fit's results and
    predictions do not need it. Pass it here to fit again with the fit's `model`.
    """
    return fit_in(read_record(path), {"prior": prior, "noise": noise, "penalty": penalty})


def fit_in(record: Record, own: Mapping[str, Any] | None = None) -> Any:
    if record.get("kind") not in _SCHEMAS:
        raise InputError(f"This version of probgm cannot open a {record.get('kind')}. Upgrade probgm.")
    return import_module(_SCHEMAS[record["kind"]]).from_record(record, own or {})
