"""Known labels: numbered alike in every process, and frequent enough to be subgroups."""

from typing import Any

import numpy as np
import pandas as pd

from probgm.data.shards import Shards
from probgm.data.side import per_sample
from probgm.errors import InputError, Remedy, listed
from probgm.ggm.settings import MAX_GROUPS

MIN_CLASS = 3  # samples, where every label is known


def known_labels(labels: Any, samples: pd.Index, shards: Shards) -> tuple[np.ndarray | None, pd.Index]:
    """Each sample's position among the sorted classes, or -1; and those classes."""
    codes, classes = _own_labels(labels, samples)
    if shards.count > 1:
        names = [name if isinstance(name, str | int | float) else str(name) for name in classes.tolist()]
        every = sorted(dict.fromkeys(name for each in shards.gather_json(names) for name in each), key=str)
        codes, classes = np.array([*map(every.index, names), -1])[codes], pd.Index(every, object)
    return codes if len(classes) else None, classes


def _own_labels(labels: Any, samples: pd.Index) -> tuple[np.ndarray, pd.Index]:
    if labels is None:
        return np.broadcast_to(-1, len(samples)), pd.Index([])
    if isinstance(labels, str) or not np.iterable(labels):
        remedy = Remedy("Give {labels} as a sequence, series or dict, with None where unknown.", labels=...)
        raise InputError("There must be one label a sample.", remedy)
    frame = per_sample(labels, samples, "labels", partial=True)
    if frame.shape[1] != 1:
        raise InputError(f"There are {frame.shape[1]} columns in labels.", "Give one.")
    codes, names = pd.factorize(frame.to_numpy(object)[:, 0])
    known = [code for code, name in enumerate(names) if name != -1]  # scikit-learn's mark for unknown
    order = sorted(known, key=lambda code: str(names[code]))
    positions = np.full(len(names) + 1, -1)
    positions[order] = np.arange(len(order))
    return positions[codes], pd.Index(names[order], dtype=object, tupleize_cols=False)


def check_classes(tally: np.ndarray, classes: pd.Index) -> None:
    """`tally` counts the samples without a label, and then those of each class."""
    counts, least = tally[1:], 1 if tally[0] else MIN_CLASS
    if (counts < least).any():
        raise InputError(
            f"These labels have fewer than {least} usable samples, too few for a subgroup: "
            f"{listed(classes[counts < least])}.",
            "Drop those samples, or leave their labels empty.",
        )
    if len(classes) > MAX_GROUPS:
        raise InputError(
            f"There are {len(classes)} distinct labels, and the limit is {MAX_GROUPS}.",
            "Labels name subgroups: merge the rare ones, or bin a continuous value.",
        )
