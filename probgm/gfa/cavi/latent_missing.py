"""A looser bound for scattered missing values, on which the search for the factors is cheap.

Each missing Gaussian cell gets a q of its own, N(E[w]'E[z], 1 / tau). The rows are then complete, and share
their covariances. The bound overcharges a factor by a little, so the fit ends on the exact problem.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from probgm.gfa.cavi.problem import Block, Problem, split_rows
from probgm.gfa.data.coding import View
from probgm.likelihoods.family import Cells, Family, Pseudo

_MOST_MISSING = 0.3  # of a view's cells; beyond it, filled cells hold the fit back
_LEAST_INCOMPLETE = 0.1  # of the rows; the others already share their covariances, and may be compressed
_LEAST_CELLS = 5e4  # below it, the exact problem is about as quick
_MOST_CELLS = 2e7  # each state keeps a filled copy


@dataclass(frozen=True, eq=False)
class _Filled(View):
    """A Gaussian view that counts as complete."""

    seen: np.ndarray = field(kw_only=True)

    def cells(self, rows: slice | np.ndarray) -> Cells:
        """A Gaussian view has no offset, and that place has the rows' weights."""
        return Cells(self.values[rows], None if self.weights is None else self.weights[rows], self.seen[rows])


class _LatentValues(Family):
    name, has_noise = "gaussian", True

    def __init__(self, share_observed: float) -> None:
        self.share_observed = share_observed

    def first_pseudo(self, cells: Cells) -> Pseudo:
        return Pseudo(cells.values, None, _squares(cells.values, cells.offset), 0.0)

    def next_pseudo(self, cells: Cells, mean: Any, square: Any, noise: np.ndarray, last: Pseudo) -> Pseudo:
        missing = ~cells.observed
        counts = np.einsum("nd->d", missing.view(np.uint8), dtype=np.int32)
        mean *= missing
        mean += cells.values
        squares = _squares(mean, cells.offset) + counts / noise
        return Pseudo(mean, None, squares, (counts * np.log(2 * math.pi * math.e / noise)).sum() / 2)

    def restore_residual(self, residual: np.ndarray, counts: np.ndarray) -> float:
        residual *= np.float32(self.share_observed**-0.5)  # a latent value has no residual
        return 1.0


def _squares(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return np.einsum("nd,nd->d", values, values) if weights is None else weights @ values**2


def relax(problem: Problem) -> Problem | None:
    """None where it would not pay."""
    if problem.stream is not None or not _LEAST_CELLS <= problem.n_cells <= _MOST_CELLS:
        return None
    chosen = [_can_fill(block) for block in problem.blocks]
    alone = sum(chunk.count for chunk in problem.chunks if not chunk.uniform)
    whole = all(len(view.values) == problem.n_samples for view in problem.views)  # none is only compressed
    if not any(chosen) or not whole or alone < _LEAST_INCOMPLETE * problem.n_samples:
        return None
    parts = [
        _fill(view, block) if fill else (view, block)
        for view, block, fill in zip(problem.views, problem.blocks, chosen, strict=True)
    ]
    views, blocks = zip(*parts, strict=True)
    chunks = split_rows(views, problem.chunks[0].design, problem.n_terms + min(problem.max_factors, 20))
    return replace(problem, chunks=chunks, blocks=blocks, relaxed=True)


def _can_fill(block: Block) -> bool:
    seen = block.counts.sum() / (block.n_present * block.size)
    return block.family.conjugate and 1 - _MOST_MISSING <= seen < 1


def _fill(view: View, block: Block) -> tuple[View, Block]:
    none, counts = view.incomplete[:0], block.by_group(np.full(block.size, float(block.n_present)))
    family = _LatentValues(block.counts.sum() / (block.n_present * block.size))
    seen = view.mask() | ~view.present[:, None]
    whole = _Filled(
        family, view.values, view.present, none, view.observed[:, :0], weights=view.weights, seen=seen
    )
    squares = block.squares * counts / block.counts
    return whole, replace(block, family=family, own=none, counts=counts, squares=squares)
