"""Prior knowledge of the edges: a factor on each one's size in the penalty."""

from typing import Any

import numpy as np
import pandas as pd

from probgm.errors import InputError, listed

Triples = tuple[tuple[Any, Any, float], ...]  # source, target and weight

_FORBIDDEN = 1e8  # stands for an infinite weight
_COLUMNS = ["source", "target", "weight"]
_FORMS = "Give a symmetric frame of variables by variables, or a frame with source, target and weight."


def as_triples(weights: Any) -> Triples | None:
    """The weights that are not 1, in a form that can be compared, hashed and saved."""
    if weights is None:
        return None
    try:
        if isinstance(weights, pd.DataFrame) and set(_COLUMNS) <= set(weights.columns):
            weights = tuple(weights[_COLUMNS].itertuples(index=False))
        elif not isinstance(weights, tuple):
            weights = _from_matrix(pd.DataFrame(weights))
        triples = tuple((source, target, float(weight)) for source, target, weight in weights)
    except InputError:
        raise
    except TypeError, ValueError:
        raise InputError("edge_weights is not a table of numbers.", _FORMS) from None
    if wrong := [f"{source} with {target}" for source, target, weight in triples if not weight >= 0]:
        raise InputError(f"These edge weights are negative or missing: {listed(wrong)}.", "Use 1 if unsure.")
    last = {frozenset(ends): weight for *ends, weight in triples}
    if twice := [f"{a} with {b}" for a, b, weight in triples if last[frozenset((a, b))] != weight]:
        raise InputError(f"These edges have two different weights: {listed(twice)}.", "Give each one.")
    return triples


def _from_matrix(frame: pd.DataFrame) -> Triples:
    names = frame.columns
    if names.has_duplicates or len(frame) != len(names) or set(frame.index) != set(names):
        raise InputError("edge_weights has other names in its rows than in its columns.", _FORMS)
    values = frame.loc[names].to_numpy(float)
    if not np.allclose(values, values.T, equal_nan=True):
        raise InputError("edge_weights is not symmetric.", _FORMS)
    kept = np.triu(values != 1, 1)
    if isinstance(
        names, pd.RangeIndex
    ):  # without names, the diagonal keeps the size for `as_matrix` to check
        values, kept = np.where(np.eye(len(names)), 1, values), kept | np.eye(len(names), dtype=bool)
    source, target = np.nonzero(kept)
    return tuple(zip(names[source].tolist(), names[target].tolist(), values[source, target], strict=True))


def as_matrix(triples: Triples | None, columns: pd.Index, kept: np.ndarray) -> np.ndarray | None:
    """(p, p) among the `kept` columns. A whole number that names no column is a position."""
    if not triples:
        return None
    size = sum(isinstance(a, int) and a == b and weight == 1 for a, b, weight in triples)
    if size not in (0, len(columns)):
        problem = f"edge_weights has {size} unnamed rows, and the data {len(columns)} columns."
        raise InputError(problem, _FORMS)
    places: dict[Any, int] = {place: place for place in range(len(columns))}
    places |= {name: place for place, name in enumerate(columns)}
    if unknown := dict.fromkeys(name for *ends, _ in triples for name in ends if name not in places):
        raise InputError(f"edge_weights names {listed(unknown)}, which the data lacks.", "Use its columns.")
    matrix = np.ones((len(columns), len(columns)))
    for source, target, weight in triples:
        matrix[places[source], places[target]] = matrix[places[target], places[source]] = min(
            weight, _FORBIDDEN
        )
    return matrix[np.ix_(kept, kept)]
