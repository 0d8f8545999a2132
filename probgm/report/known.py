"""How a fit's results relate to what was already known of the samples."""

from typing import Any

import numpy as np
import pandas as pd

from probgm.data.side import is_quantity, per_sample
from probgm.report.content import in_words


def known_frame(values: Any, samples: pd.Index, name: str) -> pd.DataFrame:
    """Side information with a row for each sample, and text for its columns' names."""
    frame = per_sample(values, samples, name, partial=True).infer_objects()
    return frame.rename(columns=lambda column: column if isinstance(column, str) else f"label {column}")


def known_columns(color: Any, samples: pd.Index) -> tuple[list[pd.Series], list[str]]:
    """The columns that can be compared with, and a sentence on the others if there are any."""
    if color is None:
        return [], []
    frame = known_frame(color, samples, "color")
    usable = {name: column for name, column in frame.items() if is_comparable(column)}
    others = in_words(name for name in frame if name not in usable)
    remark = f"Not compared, as all samples have one value or most have their own: {others}."
    return list(usable.values()), [remark] if others else []


def is_comparable(column: pd.Series) -> bool:
    return column.nunique() > 1 and (is_quantity(column) or 2 * column.nunique() <= column.count())


def r_squared(values: pd.DataFrame, known: pd.Series) -> tuple[pd.Series, int]:
    """Each column's, on a line for a quantity and on the levels' means for a label; and the terms used."""
    centred = values.loc[known.index] - values.loc[known.index].mean()
    if is_quantity(known):
        line = known.to_numpy(float) - known.mean()
        explained, terms = (line @ centred.to_numpy()) ** 2 / (line @ line), 1
    else:
        means = centred.groupby(known, observed=True).transform("mean")
        explained, terms = (means**2).sum().to_numpy(), known.nunique() - 1
    return explained / (centred**2).sum().replace(0, np.inf), terms


def explained_share(values: pd.DataFrame, known: pd.Series) -> pd.Series:
    """Each column's adjusted R^2."""
    known = known.reindex(values.index).dropna()
    share, terms = r_squared(values, known)
    return (1 - (1 - share) * (len(known) - 1) / max(len(known) - 1 - terms, 1)).clip(lower=0)
