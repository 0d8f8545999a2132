"""From scaled values to the variables that the subgroups' distributions describe, and back."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from probgm.ggm.data.levels import Cells, Levels
from probgm.ggm.data.warp import Warp


class Modelled(NamedTuple):
    """Rows on the scale of the means and precisions."""

    values: np.ndarray  # (n, p), NaN where missing
    cells: Cells | None = None
    log_jacobian: np.ndarray | None = None  # (n,): with the probability of any dropouts

    def take(self, rows: np.ndarray | slice) -> Modelled:
        cells, logs = self.cells, self.log_jacobian
        cells = cells and Cells(cells.columns, cells.below[:, rows], cells.above[:, rows])
        return Modelled(self.values[rows], cells, None if logs is None else logs[rows])


@dataclass(frozen=True, eq=False)
class Margins:
    """y = T(x) - B'c for a sample's covariates c, with intervals in place of repeated values.

    All of it is common to the subgroups.
    """

    levels: Levels = field(default_factory=Levels)
    warp: Warp | None = None
    effects: np.ndarray | None = None  # (terms, p)

    def __bool__(self) -> bool:
        return bool(self.levels) or self.warp is not None or self.effects is not None

    def apply(self, values: np.ndarray, design: np.ndarray | None) -> Modelled:
        """For (n, p) values and the (n, terms) design."""
        modelled, logs = self.levels.coded(values), None
        if self.levels.dropouts or self.warp is not None:
            logs = self.levels.log_probability(values)
            if self.warp is not None:
                modelled, log_slopes = self.warp.apply(modelled)
                logs += (log_slopes * self.levels.continuous(values)[:, self.warp.columns]).sum(axis=1)
        if self.effects is not None:
            modelled = modelled - design @ self.effects
        return Modelled(modelled, self.levels.cells(values), logs)

    def unwarped(self, modelled: np.ndarray, design: np.ndarray | None = None) -> np.ndarray:
        """Back through the covariates, or at their means if there is no design, and the transform."""
        if self.effects is not None and design is not None:
            modelled = modelled + design @ self.effects
        return modelled if self.warp is None else self.warp.invert(modelled)

    def locations(self, means: np.ndarray) -> np.ndarray:
        """(..., p) means of y as scaled values."""
        return self.levels.locations(self.unwarped(means))

    def observed(
        self, modelled: np.ndarray, design: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """The scaled values that draws of y would show as."""
        return self.levels.observed(self.unwarped(modelled, design), rng)
