"""Which rows and cells of a Gaussian view are wild. `priors/contamination.py` has the model."""

from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from probgm.gfa.data.coding import Coding

_positions = partial(np.empty, 0, int)
BLOCK_ROWS = 32


@dataclass(frozen=True, eq=False)
class Wild:
    """Of this process's samples. To the solver, a wild cell is a missing one."""

    rows: np.ndarray = field(default_factory=_positions)  # of the wild cells, in rising order
    columns: np.ndarray = field(default_factory=_positions)  # among all the view's columns
    values: np.ndarray = field(default_factory=partial(np.empty, 0))  # as given
    weights: np.ndarray | None = None  # (samples,) each one's noise precision, over an ordinary sample's
    # Fitted features that are skewed or mostly one value. Their remote values are not wild, unless gross.
    exempt: np.ndarray = field(default_factory=_positions)

    @property
    def weighted(self) -> np.ndarray:
        """Positions of the rows whose weight is not 1."""
        return _positions() if self.weights is None else np.flatnonzero(self.weights != 1)

    def fitted_cells(self, coding: Coding) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, fitted features and values of the wild cells in the columns that the model sees."""
        seen = np.isin(self.columns, coding.fitted)
        return self.rows[seen], np.searchsorted(coding.fitted, self.columns[seen]), self.values[seen]

    def cauchy(self, coding: Coding, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those cells' values, and their features' means and standard deviations, in the data's units."""
        _, features, values = self.fitted_cells(coding)
        columns = coding.fitted[features]
        return values, coding.mean[columns], coding.scale[columns] * np.sqrt(variances[features])


class Blocks(NamedTuple):
    """How large the values are in each few rows. It comes free with the variances, and saves a pass."""

    starts: np.ndarray  # (blocks + 1,)
    sizes: np.ndarray  # (2 x Gaussian views, blocks)

    @classmethod
    def of(cls, views: list[list[tuple[int, np.ndarray]]]) -> Blocks | None:
        """From each view's chunks: the number of rows, and the sizes from `sums_of_squares`."""
        if not views:
            return None
        ends = np.cumsum([0, *(count for count, _ in views[0])])
        starts = [np.arange(first, last, BLOCK_ROWS) for first, last in pairwise(ends)]
        sizes = [np.hstack([sizes for _, sizes in chunks]) for chunks in views]
        return cls(np.concatenate([*starts, ends[-1:]]), np.vstack(sizes))

    def largest(self, count: int) -> list[slice]:
        """The rows of the blocks that stand out most in any view."""
        excess = self.sizes - np.median(self.sizes, axis=1, keepdims=True)
        excess /= np.abs(excess).mean(axis=1, keepdims=True) + 1e-300
        chosen = np.sort(np.argsort(-excess.max(axis=0))[:count])
        return [slice(*self.starts[block : block + 2].tolist()) for block in chosen]


def sums_of_squares(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's; and (2, blocks) the mean square and the largest sum, with the columns standardised."""
    (count, width), whole = values.shape, len(values) // BLOCK_ROWS
    blocks, rest = np.split(values, [whole * BLOCK_ROWS])
    blocks, squares = blocks.reshape(whole, BLOCK_ROWS, width), np.empty((whole + bool(len(rest)), width))
    np.einsum("bnd,bnd->bd", blocks, blocks, out=squares[:whole])
    squares[whole:] = np.einsum("nd,nd->d", rest, rest)
    totals = np.ones(len(squares)) @ squares
    squares *= count / np.maximum(totals, 1e-290)
    lengths = np.minimum(count - BLOCK_ROWS * np.arange(len(squares)), BLOCK_ROWS)
    return totals, np.array([squares @ np.ones(width) / lengths, squares.max(axis=1)])
