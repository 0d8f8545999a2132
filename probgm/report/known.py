"""How a fit's results relate to what was already known of the samples."""

from typing import Any

import numpy as np
import pandas as pd

from probgm.data.side import is_quantity, per_sample
from probgm.report.content import in_words


def known_columns(color: Any, samples: pd.Index) -> tuple[list[pd.Series], list[str]]:
    """The columns that can be compared with, and a sentence on the others if there are any."""
    if color is None:
        return [], []
    frame = per_sample(color, samples, "color", partial=True).infer_objects()
    frame = frame.rename(columns=lambda name: name if isinstance(name, str) else f"label {name}")
    usable = {name: column for name, column in frame.items() if _is_comparable(column)}
    others = in_words(name for name in frame if name not in usable)
    remark = f"Not compared, as all samples have one value or most have their own: {others}."
    return list(usable.values()), [remark] if others else []


def _is_comparable(column: pd.Series) -> bool:
    return column.nunique() > 1 and (is_quantity(column) or 2 * column.nunique() <= column.count())


def explained_share(values: pd.DataFrame, known: pd.Series) -> pd.Series:
    """Each column's adjusted R^2, on a line for a quantity and on the levels' means for a label."""
    known = known.reindex(values.index).dropna()
    centred = values.loc[known.index] - values.loc[known.index].mean()
    if is_quantity(known):
        line = known.to_numpy(float) - known.mean()
        explained, terms = (line @ centred.to_numpy()) ** 2 / (line @ line), 1
    else:
        means = centred.groupby(known, observed=True).transform("mean")
        explained, terms = (means**2).sum().to_numpy(), known.nunique() - 1
    left = 1 - explained / (centred**2).sum().replace(0, np.inf)
    return (1 - left * (len(known) - 1) / max(len(known) - 1 - terms, 1)).clip(lower=0)
