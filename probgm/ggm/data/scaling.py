"""From the columns as given to the values that the solver sees, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.table import as_table, match_columns

NormalScores = tuple[tuple[np.ndarray, np.ndarray], ...]  # each column's distinct values, and their scores


@dataclass(frozen=True, eq=False)
class Scaling:
    """The map (transformed x - centre) / spread of the modelled columns."""

    columns: pd.Index  # all that were given
    kept: np.ndarray  # positions of those that are modelled
    centre: np.ndarray
    spread: np.ndarray
    normal_scores: NormalScores | None = None  # only in a fit that was saved by release 0.2 or earlier

    @property
    def variables(self) -> pd.Index:
        return self.columns[self.kept]

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Scale (n, p) values of the modelled columns."""
        if self.normal_scores is not None:
            values = to_scores(values, self.normal_scores)
        return (values - self.centre) / self.spread

    def unscale(self, values: np.ndarray) -> np.ndarray:
        """Back to the data's units, or to those of their normal scores."""
        return self.centre + self.spread * values

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Back to the data's units, through any transform."""
        values = self.unscale(values)
        if self.normal_scores is None:
            return values
        return to_scores(values, tuple((scores, levels) for levels, scores in self.normal_scores))

    def new_samples(self, source: Any) -> tuple[np.ndarray, pd.Index]:
        """Scaled values and sample names. Columns that were set aside may be present or not."""
        if isinstance(source, pd.Series):  # one sample, since a fit has at least two variables
            source = source.to_frame().T.infer_objects()
        elif isinstance(source, np.ndarray) and source.ndim == 1 and not source.dtype.names:
            source = source[None]
        table = as_table(source, "the new data")
        if table.named_features or len(table.features) == len(self.kept):
            values = match_columns(table, self.variables, "the new data")
        else:
            values = match_columns(table, self.columns, "the new data")[:, self.kept]
        return self.apply(values.astype(float, copy=False)), table.samples

    def log_jacobian(self, continuous: np.ndarray) -> np.ndarray:
        """(n,): what turns a log density of scaled rows into one in the data's units, from (n, p) marks."""
        return -(continuous @ np.log(self.spread))


def to_scores(values: np.ndarray, scores: NormalScores) -> np.ndarray:
    """A new value takes the score between its neighbours', or the last one."""
    return np.column_stack([np.interp(column, *pair) for column, pair in zip(values.T, scores, strict=True)])
