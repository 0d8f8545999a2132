"""A tree of plain values and arrays, as JSON and a few flat arrays."""

import datetime
import json
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

Record = dict[str, Any]  # of dicts with fixed keys, lists, tuples, scalars, arrays and pandas indexes


def fields_of(value: Any, names: tuple[str, ...]) -> Record:
    return {name: getattr(value, name) for name in names}


def to_variables(record: Record) -> dict[str, np.ndarray]:
    packer = _Packer()
    layout = json.dumps(packer.pack(record, "")).encode()
    arrays = {name: np.concatenate(parts) for name, parts in packer.arrays.items()}
    return {"layout": np.frombuffer(layout, np.uint8), **arrays}


def from_variables(variables: Mapping[str, np.ndarray]) -> Record:
    return json.loads(variables["layout"].tobytes(), object_hook=lambda node: _unpack(node, variables))


class _Packer:
    """Arrays at the same place in the tree, such as every view's loadings, share one flat variable."""

    def __init__(self) -> None:
        self.arrays: dict[str, list[np.ndarray]] = defaultdict(list)
        self.sizes: dict[str, int] = defaultdict(int)

    def pack(self, value: Any, place: str) -> Any:
        if isinstance(value, np.ndarray):
            return self._array(value, place)
        if isinstance(value, pd.Index):
            return self._index(value, place)
        if isinstance(value, Mapping):
            return {key: self.pack(part, f"{place}{key}.") for key, part in value.items()}
        if isinstance(value, list):
            return [self.pack(part, place) for part in value]
        if isinstance(value, tuple):
            return {"@": "tuple", "items": self.pack(list(value), place)}
        return _scalar(value)

    def _array(self, values: np.ndarray, place: str) -> Record:
        stored = values.astype(np.int8) if values.dtype == bool else values
        name = f"{place}{stored.dtype.name}"
        start = self.sizes[name]
        if values.size:
            self.arrays[name].append(stored.ravel())
            self.sizes[name] += values.size
        return {"@": "array", "in": name, "start": start, "shape": values.shape, "type": values.dtype.name}

    def _index(self, index: pd.Index, place: str) -> Record:
        names = self.pack(list(index.names), place)
        if isinstance(index, pd.RangeIndex):
            return {"@": "range", "range": [index.start, index.stop, index.step], "names": names}
        plain = index.inferred_type in ("string", "integer")
        items = index.tolist() if plain and index.dtype != object else self.pack(index.tolist(), place)
        return {"@": "index", "items": items, "names": names}


def _scalar(value: Any) -> Any:
    """Names can be of any type. One that is not listed here is saved as its text."""
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, datetime.datetime):
        return {"@": "time", "text": value.isoformat()}
    if isinstance(value, datetime.date):
        return {"@": "date", "text": value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {"@": "duration", "nanoseconds": pd.Timedelta(value).value}
    if isinstance(value, pd.Interval):
        return {"@": "interval", "ends": [_scalar(value.left), _scalar(value.right)], "closed": value.closed}
    if isinstance(value, pd.Period):
        return {"@": "period", "ordinal": value.ordinal, "frequency": value.freqstr}
    return str(value)


def _unpack(node: Record, variables: Mapping[str, np.ndarray]) -> Any:
    match node.get("@"):
        case "array":
            size = math.prod(node["shape"])
            flat = variables[node["in"]][node["start"] : node["start"] + size] if size else np.empty(0)
            return flat.reshape(node["shape"]).astype(node["type"], copy=False)
        case "tuple":
            return tuple(node["items"])
        case "range":
            return pd.RangeIndex(*node["range"], name=node["names"][0])
        case "index" if len(node["names"]) > 1:
            return pd.MultiIndex.from_tuples(node["items"], names=node["names"])
        case "index":
            return pd.Index(node["items"], name=node["names"][0], tupleize_cols=False)
        case "time":
            return pd.Timestamp(node["text"])
        case "date":
            return datetime.date.fromisoformat(node["text"])
        case "duration":
            return pd.Timedelta(node["nanoseconds"])
        case "interval":
            return pd.Interval(*node["ends"], node["closed"])
        case "period":
            return pd.Period(ordinal=node["ordinal"], freq=node["frequency"])
    return node
