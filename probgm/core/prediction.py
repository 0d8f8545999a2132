"""`Prediction`: predictive means and standard deviations, by table."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from probgm.inference.intervals import normal_intervals


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """The predictive distribution of each cell of some views.

    Attributes
    ----------
    mean : dict of DataFrame
        By view, samples by features, in the data's units. A binary value's mean is its probability.
    sd : dict of DataFrame
        The standard deviations, in the same form.
    bounds : dict of tuple
        By view, the lowest and the highest possible value, or None where there is none.
    """

    mean: dict[str, pd.DataFrame]
    sd: dict[str, pd.DataFrame]
    bounds: Mapping[str, tuple[float | None, float | None]] = field(default_factory=dict)

    def intervals(self, prob: float = 0.9) -> pd.DataFrame:
        """Central intervals of a normal distribution, cut to the possible values.

        Parameters
        ----------
        prob : float, default 0.9
            The probability inside each interval.

        Returns
        -------
        DataFrame
            One row for each (view, sample, feature), with `mean`, `sd`, `lower` and `upper` in the data's
            units.
        """
        tables = {view: normal_intervals(mean, self.sd[view], prob) for view, mean in self.mean.items()}
        for view, table in tables.items():
            table[["lower", "upper"]] = table[["lower", "upper"]].clip(*self.bounds.get(view, (None, None)))
        return pd.concat(tables, names=["view", "sample", "feature"])

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} ({len(frame)} x {frame.shape[1]})" for name, frame in self.mean.items())
        return f"Prediction with .mean and .sd for {sizes}"
