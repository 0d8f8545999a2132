"""Arrays as netCDF-4 variables, with their dimensions and coordinates.

They go through h5py, which takes a fifth of h5netcdf's time for each one.
"""

import hashlib
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import h5py
import numpy as np
import pandas as pd

from probgm.storage.record import Record, Variable

STATE = "state"  # the group of all that is not a result
_NO_COORDINATE = "This is a netCDF dimension but not a netCDF variable.{:10d}"  # netCDF-4's own marker


class Writer:
    """Puts a record's `results` in the root group, and its other arrays under `STATE` by their keys."""

    def __init__(self, file: h5py.File, coords: Mapping[str, Any]) -> None:
        self.file, self.digest = file, hashlib.sha256()
        self._taken = {STATE}
        self._groups = {(): file, (STATE,): file.create_group(STATE, track_order=True)}
        self._dimensions: dict[str, tuple[h5py.Dataset, int]] = {}
        others = []
        for name, labels in coords.items():
            if isinstance(labels, Variable):
                others.append(self._create((), name, _as_labels(labels.values), labels.dims).name[1:])
            else:
                self._dimension(name, len(labels), _as_labels(labels))
        if others:
            set_text(file, "coordinates", " ".join(others))

    def store(self, variable: Variable, keys: tuple[str, ...]) -> Record:
        """Write a variable, and return the reference that `Reader.fetch` takes."""
        values, reference = variable.values, {}
        if isinstance(values, Mapping):
            axis, parts = variable.dims.index(variable.along), list(values.values())
            reference = {"parts": list(values), "axis": axis}
            if np.ndim(parts[0]) < len(variable.dims):
                values = np.stack(parts, axis)
            else:
                values = np.concatenate(parts, axis) if len(parts) > 1 else parts[0]
                reference["ends"] = np.cumsum([part.shape[axis] for part in parts]).tolist()
        values = np.asarray(values, order="C")
        stored = values.view(np.int8) if values.dtype == bool else values
        group = () if keys[0] == "results" else (STATE, *keys[:-1])
        dataset = self._create(group, keys[-1], stored, variable.dims)
        if variable.description:
            set_text(dataset, "long_name", variable.description)
        if values.dtype == bool:
            set_text(dataset, "dtype", "bool")  # as xarray marks them
        _add(self.digest, dataset.name, stored)
        return {"@": "array", "in": dataset.name, "type": values.dtype.name, **reference}

    def _create(self, group: tuple[str, ...], name: str, values: np.ndarray, dims: tuple[str, ...]) -> Any:
        scales = []
        for axis, size in enumerate(values.shape):
            dim = dims[axis] if axis < len(dims) and dims[axis] not in dims[:axis] else None
            if not dim or self._dimensions.get(dim, (None, size))[1] != size:
                dim = self._free_name((), f"{name}_dim_{axis}", take=False)
            scales.append(self._dimension(dim, size))
        dataset = self._group(group).create_dataset(self._free_name(group, name), data=values)
        for axis, scale in enumerate(scales):
            h5py.h5ds.attach_scale(dataset.id, scale.id, axis)
        return dataset

    def _dimension(self, name: str, size: int, labels: np.ndarray | None = None) -> h5py.Dataset:
        if name not in self._dimensions:
            free = self._free_name((), name)
            scale = self.file.create_dataset(free, (size,), "i1" if labels is None else labels.dtype, labels)
            scale.make_scale(_NO_COORDINATE.format(size) if labels is None else free)
            self._dimensions[name] = scale, size
        return self._dimensions[name][0]

    def _group(self, keys: tuple[str, ...]) -> h5py.Group:
        if keys not in self._groups:
            name = self._free_name(keys[:-1], keys[-1])
            self._groups[keys] = self._group(keys[:-1]).create_group(name, track_order=True)
        return self._groups[keys]

    def _free_name(self, group: tuple[str, ...], name: str, take: bool = True) -> str:
        """The nearest name that netCDF allows, and that nothing in the group has."""
        free = re.sub(r"[^\w.+-]|^\W", "_", str(name)).encode()[:200].decode(errors="ignore") or "_"
        while "/".join((*group, free)) in self._taken:
            free += "_"
        if take:
            self._taken.add("/".join((*group, free)))
        return free


class Reader:
    """Reads what `Writer` stored."""

    def __init__(self, file: h5py.File) -> None:
        self.file, self.digest = file, hashlib.sha256()

    def fetch(self, reference: Record) -> Any:
        stored = self.file[reference["in"]][...]
        _add(self.digest, reference["in"], stored)
        values = stored.astype(reference["type"], copy=False)
        if "parts" not in reference:
            return values
        before = (slice(None),) * reference["axis"]
        places: Any = range(len(reference["parts"]))
        if "ends" in reference:
            places = [slice(*span) for span in pairwise([0, *reference["ends"]])]
        return {name: values[*before, place] for name, place in zip(reference["parts"], places, strict=True)}


def set_text(holder: Any, name: str, text: str | bytes) -> None:
    """An attribute of netCDF's type `char`, which every reader takes and which is not in HDF5's heap."""
    holder.attrs[name] = np.bytes_(text.encode() if isinstance(text, str) else text)


def _add(digest: Any, name: str, values: np.ndarray) -> None:
    digest.update(f"{name}{values.dtype.str}{values.shape}".encode())
    digest.update(values.ravel().data)


def _as_labels(labels: Any) -> np.ndarray:
    """Names as other programs can read them: numbers, or else text."""
    values = labels.to_numpy() if isinstance(labels, pd.Index) else labels
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        return values
    texts = [str(label).replace("\0", "").encode(errors="replace") for label in labels]
    return np.array(texts, h5py.string_dtype())
