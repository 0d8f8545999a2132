"""A looser bound for scattered missing values, on which the search for the factors is cheap.

Each missing Gaussian cell gets a q of its own, N(E[w]'E[z], 1 / tau). The rows are then complete, and share
their covariances. The bound overcharges a factor by a little, so the fit ends on the exact problem,
unless there are so many groups and covariates that each feature's own covariance would cost far more.
"""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np

from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.problem import Block, Problem, split_rows
from probgm.gfa.data.coding import MOST_FILLED, View
from probgm.gfa.data.study import Study
from probgm.likelihoods.family import Family

_LEAST_INCOMPLETE = 0.1  # of the rows; the others already share their covariances, and may be compressed
_MANY_TERMS = 40
_LEAST_CELLS = 5e4  # below it, the exact problem is about as quick


@dataclass(frozen=True, eq=False)
class Filled(View):
    """A Gaussian view that counts as complete."""

    seen: np.ndarray = field(kw_only=True)
    share_seen: float = field(kw_only=True)

    def take(self, rows: slice | np.ndarray) -> Filled:
        return replace(self, **vars(super().take(rows)), seen=self.seen[rows])


class _LatentValues(Family):
    name, has_noise = "gaussian", True


def relax(problem: Problem) -> Problem | None:
    """None where it would not pay."""
    if problem.stream is not None or (problem.n_cells < _LEAST_CELLS and problem.n_terms <= _MANY_TERMS):
        return None
    chosen = [_can_fill(block) for block in problem.blocks]
    whole = all(len(view.values) == problem.n_samples for view in problem.views)  # none is only compressed
    if not any(chosen) or not whole:
        return None
    # A row with a weight has a Cov(z) of its own in any case.
    incomplete = np.any(
        [view.present & ~view.observed.all(axis=1) for view in itertools.compress(problem.views, chosen)],
        axis=0,
    )
    for view in problem.views:
        incomplete &= view.weights is None or view.weights == 1
    if incomplete.mean() < _LEAST_INCOMPLETE:
        return None
    parts = [
        _fill(view, block) if fill else (view, block)
        for view, block, fill in zip(problem.views, problem.blocks, chosen, strict=True)
    ]
    views, blocks = zip(*parts, strict=True)
    chunks = split_rows(views, problem.chunks[0].design, problem.n_terms + min(problem.max_factors, 20))
    return replace(problem, chunks=chunks, blocks=blocks, relaxed=True)


def affordable(problem: Problem) -> Problem:
    """The problem to solve to the end."""
    return (relax(problem) if problem.n_terms > _MANY_TERMS else None) or problem


def with_missing_information(estimate: Estimate, problem: Problem, study: Study) -> Estimate:
    """Filled cells count as information, and are none: each variance is over its feature's observed share.

    That is the missing information principle (Orchard and Woodbury 1972).
    """
    views = dict(estimate.views)
    for (name, view), block in zip(estimate.views.items(), problem.blocks, strict=True):
        if isinstance(block.family, _LatentValues):
            share = study.samples.views[name].counts() / block.n_present
            variance, shape = (
                view.variance / share[:, None],
                view.noise_shape * (share.mean() if block.pooled else share),
            )
            views[name] = replace(view, variance=variance, noise_shape=shape)
    return replace(estimate, views=views)


def _can_fill(block: Block) -> bool:
    seen = block.counts.sum() / (block.n_present * block.size)
    return block.family.conjugate and 1 - MOST_FILLED <= seen < 1


def _fill(view: View, block: Block) -> tuple[View, Block]:
    none, counts = view.incomplete[:0], block.by_group(np.full(block.size, float(block.n_present)))
    family = _LatentValues()
    seen = view.mask() | ~view.present[:, None]
    whole = Filled(
        family,
        view.values,
        view.present,
        none,
        view.observed[:, :0],
        weights=view.weights,
        seen=seen,
        share_seen=block.counts.sum() / (block.n_present * block.size),
    )
    squares = block.squares * counts / block.counts
    return whole, replace(block, family=family, own=none, counts=counts, squares=squares)
