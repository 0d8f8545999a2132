"""A record: the tree of arrays and plain values that a fit is saved as, and its form in JSON."""

import datetime
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

Record = dict[str, Any]  # of dicts, lists, tuples, scalars, pandas indexes and `Variable`s


@dataclass(frozen=True)
class Variable:
    """An array under the names of its dimensions. It is read back as `values` was given.

    `values` may be a dict of arrays, such as one for each view. They are joined `along` one of the `dims`,
    or stacked if they lack it. An axis that has no name in `dims` is given one.
    """

    values: Any
    dims: tuple[Any, ...] = ()
    description: str = ""
    along: str | None = None


def fields_of(value: Any, *names: str, **dims: tuple[str, ...]) -> Record:
    """Some attributes of an object: those that are plain values, and those that are arrays with `dims`."""
    plain = {name: getattr(value, name) for name in names}
    return plain | {name: Variable(getattr(value, name), each) for name, each in dims.items()}


def to_json(record: Record, store: Callable[[Variable, tuple[str, ...]], Record]) -> bytes:
    """`store` takes each array and the keys that lead to it, and returns a reference to it."""

    def pack(value: Any, keys: tuple[str, ...]) -> Any:
        if isinstance(value, np.ndarray):
            value = Variable(value)
        if isinstance(value, Variable):
            return None if value.values is None else pack_array(value, keys)
        if isinstance(value, pd.Index):
            return pack_index(value, keys)
        if isinstance(value, Mapping):
            parts = {key: pack(part, (*keys, str(key))) for key, part in value.items()}
            if all(isinstance(key, str) and key != "@" for key in parts):
                return parts
            return {"@": "dict", "items": [[pack(key, keys), part] for key, part in parts.items()]}
        if isinstance(value, list):
            return [pack(part, keys) for part in value]
        if isinstance(value, tuple):
            return {"@": "tuple", "items": pack(list(value), keys)}
        return _scalar(value)

    def pack_array(variable: Variable, keys: tuple[str, ...]) -> Record:
        values = variable.values
        if isinstance(values, Mapping):
            return store(variable, keys) if values else {}
        values = np.asarray(values)
        if values.dtype.kind in "biuf":
            return store(variable, keys)
        items = pack(values.ravel().tolist(), keys)
        return {"@": "objects", "items": items, "shape": values.shape, "type": values.dtype.str}

    def pack_index(index: pd.Index, keys: tuple[str, ...]) -> Record:
        names = pack(list(index.names), keys)
        if isinstance(index, pd.RangeIndex):
            return {"@": "range", "range": [index.start, index.stop, index.step], "names": names}
        items = index.tolist()
        return {"@": "index", "items": items if _is_plain(items) else pack(items, keys), "names": names}

    return json.dumps(pack(record, ())).encode()


def from_json(text: bytes, fetch: Callable[[Record], Any]) -> Record:
    """`fetch` returns the array that a reference stands for."""
    return json.loads(
        text, object_hook=lambda node: fetch(node) if node.get("@") == "array" else _value(node)
    )


def _is_plain(items: list[Any]) -> bool:
    return set(map(type, items)) <= {str, int, float}


def _scalar(value: Any) -> Any:
    """Names can be of any type. One that is not listed here is saved as its text."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.integer | np.floating | np.bool_):
        return value.item()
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


def _value(node: Record) -> Any:
    match node.get("@"):
        case "tuple":
            return tuple(node["items"])
        case "dict":
            return dict(node["items"])
        case "objects":
            return np.fromiter(node["items"], object).astype(node["type"]).reshape(node["shape"])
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
