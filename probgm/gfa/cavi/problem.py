"""What the closed-form solver works on: the rows in chunks, and what is fixed about each view.

Throughout the solver the design's C terms come before the K factors, as factors that are known: a
row's z has L = C + K entries, and a feature's loadings begin with its intercept and other effects.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from probgm.data.memory import require_memory
from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.ard import ARDUpdates
from probgm.gfa.data.coding import Tally, View
from probgm.gfa.data.study import Study
from probgm.gfa.settings import INTERCEPT_SD
from probgm.likelihoods.family import Family
from probgm.priors.base import Prior
from probgm.priors.gamma import Gamma
from probgm.priors.noise import GammaNoise

_CHUNK_CELLS = 1 << 22  # bounds the copies and temporaries of one chunk
_LEAST_UNIFORM_ROWS = 8
_WIDE = 8192  # incomplete features, from which their statistics take much of the memory


@dataclass(frozen=True, eq=False)
class Chunk:
    """Rows that are processed together. Uniform rows have the same views, whole, and so one Cov(z)."""

    views: Sequence[View | None]  # None where no row of the chunk has the view
    design: np.ndarray
    rows: slice | np.ndarray
    count: int  # the samples that the rows stand for, which is more than the rows once they are compressed
    uniform: bool

    @cached_property
    def memos(self) -> list[dict[str, Any]]:
        """For each view's `Cells`."""
        return [{} for _ in self.views]

    @property
    def conjugate(self) -> bool:
        return all(view is None or view.family.conjugate for view in self.views)

    @cached_property
    def single(self) -> Chunk:
        """With its own copy of its rows, in single precision."""
        views = [view and view.take(self.rows) for view in self.views]
        views = [view and replace(view, values=view.values.astype("float32", copy=False)) for view in views]
        return Chunk(views, self.design[self.rows], slice(None), self.count, self.uniform)

    def weigh(self, view: View | None, values: np.ndarray) -> np.ndarray:
        """(rows, any) values times their rows' weights in one view. Those of uniform rows are all 1."""
        return values if self.uniform or view is None else view.weigh(values, self.rows)


@dataclass(frozen=True, eq=False)
class Block:
    """One view. A noise group is the features that share a precision: one of them, or all."""

    family: Family
    size: int
    own: np.ndarray  # features whose cells differ in weight, so that each has its own Cov(w)
    n_present: int
    variance: float
    noise: Gamma | None  # the prior of each noise group; a view without noise has none
    counts: np.ndarray  # observed cells in each noise group
    squares: np.ndarray  # their sum of squares, for a Gaussian view
    dtype: Any = np.float64  # of the own features' and the rows' matrices

    @property
    def pooled(self) -> bool:
        return len(self.counts) == 1

    @cached_property
    def shared(self) -> np.ndarray:
        """How many features of each noise group are not `own`."""
        if self.pooled:
            return np.array([float(self.size - len(self.own))])
        shared = np.ones(self.size)
        shared[self.own] = 0
        return shared

    @cached_property
    def noise_constant(self) -> float:
        return 0.0 if self.noise is None else float(self.noise.evidence_constant(self.counts).sum())

    @cached_property
    def first_point(self) -> np.ndarray:
        """The likelihood's variables as the family holds them, on their unconstrained scale."""
        return self.family.space(self.size).unconstrain(self.family.values)

    def at_own(self, by_group: np.ndarray) -> np.ndarray:
        return by_group.repeat(len(self.own)) if self.pooled else by_group[self.own]

    def by_group(self, by_feature: np.ndarray) -> np.ndarray:
        return by_feature.sum(keepdims=True) if self.pooled else by_feature


class Stream(Protocol):
    """Rows that are on disk, on a device, in other processes or in series, as the solver's sums."""

    @property
    def plain(self) -> bool: ...

    def statistics(self, moments: Any, last: Any) -> Any: ...

    def gram(self) -> np.ndarray: ...

    def unexplained(self, moments: Any, last: Any, basis: np.ndarray | None) -> Any: ...

    def sample(self, count: int) -> tuple[list[View], np.ndarray] | None: ...


@dataclass(frozen=True, eq=False)
class Problem:
    chunks: Sequence[Chunk]  # none where the rows are not in memory
    blocks: Sequence[Block]
    prior: ARDUpdates
    n_samples: int
    n_terms: int  # C
    max_factors: int
    stream: Stream | None = None  # makes the passes, in place of the chunks
    relaxed: bool = False  # missing values are latent variables, under a looser bound
    in_series: bool = False  # the rows depend on each other, and `stream` holds them

    @cached_property
    def single(self) -> Problem:
        """Its passes and its stacks of matrices in single precision. A state serves for both."""
        blocks = [replace(block, dtype=np.float32) for block in self.blocks]
        return replace(self, chunks=[chunk.single for chunk in self.chunks], blocks=blocks)

    @cached_property
    def deferring(self) -> list[bool]:
        """Whether each view has so many incomplete features that their statistics are made when needed."""
        wide = max(_WIDE, 2 * self.n_samples) if self.chunks else np.inf
        return [block.family.has_noise and len(block.own) >= wide for block in self.blocks]

    @cached_property
    def term_precisions(self) -> np.ndarray:
        """(views, C): the prior precision of the intercept and other effects."""
        variances = np.array([[block.variance] for block in self.blocks])
        return np.repeat(1 / (INTERCEPT_SD**2 * variances), self.n_terms, axis=1)

    @cached_property
    def views(self) -> list[View]:
        """Each view, from the first chunk that has it."""
        columns = zip(*(chunk.views for chunk in self.chunks), strict=True)
        return [next(view for view in column if view is not None) for column in columns]

    @cached_property
    def widths(self) -> list[int]:
        """Each view's columns, which are fewer than its features once it is compressed."""
        return [view.values.shape[1] for view in self.views] or [block.size for block in self.blocks]

    @cached_property
    def is_linked(self) -> bool:
        """Whether some view has a link in place of noise, so that updates are Newton steps."""
        return not all(block.family.has_noise for block in self.blocks)

    @property
    def may_overshoot(self) -> bool:
        """Whether some updates are steps on an approximation, and so can lower the ELBO."""
        return self.is_linked or self.in_series

    @cached_property
    def n_cells(self) -> float:
        return sum(float(block.counts.sum()) for block in self.blocks)


def pose(study: Study, prior: Prior, noise: GammaNoise, intercept: bool, max_factors: int) -> Problem:
    design = study.samples.design if intercept else study.samples.design[:, :0]
    views, tallies, variances = study.samples.views, study.tallies, study.variances
    blocks = [block_of(tally, variances[name], noise) for name, tally in tallies.items()]
    sizes, spreads = np.array([(block.size, block.variance) for block in blocks]).T[:, :, None]
    updates = ARDUpdates(Gamma(*prior.hyperprior(spreads)), sizes)
    width = design.shape[1] + min(max_factors, 20)
    n_features, n_own = sum(block.size for block in blocks), sum(len(block.own) for block in blocks)
    require_memory(
        8.0 * (10 * n_features * width + 2 * n_own * stacks.packed_length(width)),
        f"The posterior of {n_features:,} features, {n_own:,} of them incomplete or not Gaussian,",
        "Select features, or use fewer groups, covariates or factors.",
    )
    chunks = split_rows(list(views.values()), design, width) if views else []
    return Problem(chunks, blocks, updates, study.n_samples, design.shape[1], max_factors)


def own_features(family: Family, size: int, incomplete: np.ndarray) -> np.ndarray:
    return np.arange(size) if not family.has_noise else incomplete


def block_of(tally: Tally, variances: np.ndarray, noise: GammaNoise) -> Block:
    family, counts, n_present, incomplete = tally
    squares = counts * variances * family.conjugate
    hyperprior = Gamma(*noise.hyperprior(variances)) if family.has_noise else None
    if hyperprior is not None and noise.per == "view":
        counts, squares = counts.sum(keepdims=True), squares.sum(keepdims=True)
    own, variance = own_features(family, len(variances), incomplete), float(variances.mean())
    return Block(family, len(variances), own, n_present, variance, hyperprior, counts, squares)


def split_rows(views: Sequence[View | None], design: np.ndarray, width: int) -> list[Chunk]:
    """Group the rows by their views. Rows with missing values, weights or a rare pattern stand alone."""
    given = [view for view in views if view is not None]
    n_rows, n_features = len(design), sum(view.values.shape[1] for view in given)
    alone = np.zeros(n_rows, bool)
    for view in given:
        alone |= view.present & ((not view.family.has_noise) or ~view.observed.all(axis=1))
        alone |= view.weights is not None and view.weights != 1
    present = np.array([view.present for view in given])
    if present.all() and not alone.any() and all(view.family.conjugate for view in given):
        return [Chunk(views, design, slice(None), n_rows, uniform=True)]

    def chunks(rows: np.ndarray, uniform: bool) -> list[Chunk]:
        length = max(128, _CHUNK_CELLS // n_features)
        length = length if uniform else min(length, stacks.tile_length(width))
        parts = np.array_split(rows, -(-len(rows) // length)) if len(rows) else []
        return [_chunk(views, design, part, uniform) for part in parts]

    packed = np.ascontiguousarray(np.packbits(present, axis=0).T)
    _, pattern = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)
    sizes = np.bincount(pattern[~alone], minlength=pattern.max() + 1)
    alone |= sizes[pattern] < _LEAST_UNIFORM_ROWS
    result = chunks(np.flatnonzero(alone), uniform=False)
    for index in np.flatnonzero(sizes >= _LEAST_UNIFORM_ROWS):
        result += chunks(np.flatnonzero((pattern == index) & ~alone), uniform=True)
    return result


def _chunk(views: Sequence[View | None], design: np.ndarray, rows: np.ndarray, uniform: bool) -> Chunk:
    contiguous = rows[-1] - rows[0] == len(rows) - 1
    inside = [view if view is not None and view.present[rows].any() else None for view in views]
    return Chunk(inside, design, slice(rows[0], rows[-1] + 1) if contiguous else rows, len(rows), uniform)
