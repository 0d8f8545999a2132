"""A looser bound for scattered holes, on which the search for the factors is cheap.

Each missing Gaussian cell gets a q of its own, N(E[w]'E[z], 1 / tau). The rows are then complete, and share
their covariances. The bound overcharges a factor by a little, so the fit ends on the exact problem.
"""

from dataclasses import replace

import numpy as np

from probgm.gfa.cavi.links import Filled
from probgm.gfa.cavi.problem import Block, Problem, split_rows
from probgm.gfa.data.coding import View

_MOST_MISSING = 0.3  # of a view's cells; beyond it, filled cells hold the fit back
_LEAST_CELLS = 5e4  # below it, the exact problem is about as quick
_MOST_CELLS = 2e7  # each state keeps a filled copy


def filled(problem: Problem) -> Problem | None:
    """None where it would not pay."""
    if problem.stream is not None or not _LEAST_CELLS <= problem.n_cells <= _MOST_CELLS:
        return None
    chosen = [_can_fill(block) for block in problem.blocks]
    if not any(chosen):
        return None
    parts = [
        _fill(view, block) if fill else (view, block)
        for view, block, fill in zip(problem.views, problem.blocks, chosen, strict=True)
    ]
    views, blocks = zip(*parts, strict=True)
    chunks = split_rows(views, problem.chunks[0].design, problem.n_terms + min(problem.max_factors, 20))
    return replace(problem, chunks=chunks, blocks=blocks)


def _can_fill(block: Block) -> bool:
    seen = block.counts.sum() / (block.n_present * block.size)
    return block.likelihood == "gaussian" and 1 - _MOST_MISSING <= seen < 1


def _fill(view: View, block: Block) -> tuple[View, Block]:
    none, counts = view.holed[:0], block.by_group(np.full(block.size, float(block.n_present)))
    missing = ~view.mask() & view.present[:, None]
    whole = Filled("filled", view.values, view.present, none, view.observed[:, :0], missing=missing)
    squares = block.squares * counts / block.counts
    return whole, replace(block, likelihood="filled", own=none, counts=counts, squares=squares)
