"""Smaller problems with the same ELBO.

The updates see whole Gaussian rows only through Y'Y, and a view with one noise precision only through
Y Y'. Any matrix with the same product serves in their place, and a Cholesky factor is a small one.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.problem import Chunk, Problem
from probgm.gfa.cavi.sweep import State
from probgm.gfa.data.coding import View
from probgm.likelihoods.gaussian import GaussianFamily

_MAX_SIDE = 1500  # past it, the product costs more than the sweeps that it saves
_MAX_STREAMED_SIDE = 4000  # the same, where each sweep would read the rows again
_TILE_CELLS = 1 << 17


def compress(problem: Problem) -> Problem:
    """Replace tall groups of rows and wide views, where that pays. What its chunks cache goes with them."""
    if problem.stream is not None:
        widths = [problem.n_terms, *problem.widths]
        if not problem.stream.plain or sum(widths) > min(_MAX_STREAMED_SIDE, problem.n_samples / 1.5):
            return problem
        return replace(
            problem, chunks=[_root_chunk(problem.stream.gram(), widths, problem.n_samples)], stream=None
        )
    patterns: dict[tuple[bool, ...], list[Chunk]] = {}
    chunks = []
    for chunk in problem.chunks:
        if chunk.uniform and chunk.conjugate:
            patterns.setdefault(tuple(view is None for view in chunk.views), []).append(chunk)
        else:
            chunks.append(chunk)
    for group in patterns.values():
        width = sum(view.values.shape[1] for view in group[0].views if view is not None)
        tall = width <= _MAX_SIDE and sum(chunk.count for chunk in group) > 1.5 * (width + problem.n_terms)
        chunks += [_fewer_rows(group)] if tall else group
    if sum(len(chunk.design[chunk.rows]) for chunk in chunks) < problem.n_samples:
        return replace(problem, chunks=[*map(replace, chunks)])
    return _fewer_columns(problem)


def expand(problem: Problem, compressed: Problem, state: State) -> State:
    """A state of the compressed problem, with loadings for every feature."""
    loadings = list(state.loadings)
    for m in _narrowed(problem, compressed):
        # Both means are the same combination of their view's rows.
        root = compressed.views[m].values
        combination = root @ np.linalg.solve(root.T @ root, loadings[m].mean)
        loadings[m] = replace(loadings[m], mean=(combination.T @ problem.views[m].values).T)
    return replace(state, loadings=loadings)


def narrow(problem: Problem, compressed: Problem, means: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The reverse of `expand`, for the loadings' means."""
    means = list(means)
    for m in _narrowed(problem, compressed):
        means[m] = np.linalg.lstsq(compressed.views[m].values, problem.views[m].values @ means[m])[0]
    return means


def _narrowed(problem: Problem, compressed: Problem) -> np.ndarray:
    return np.flatnonzero(np.less(compressed.widths, problem.widths))


def is_plain(problem: Problem) -> bool:
    """Whether all rows are complete and Gaussian, so that they share one Cov(z)."""
    if problem.stream is not None:
        return problem.stream.plain
    gaussian = all(block.family.conjugate for block in problem.blocks)
    return len(problem.chunks) == 1 and problem.chunks[0].uniform and gaussian


def restrict(problem: Problem, state: State) -> Problem:
    """The problem with E[Z] confined to its present span, which takes no pass over the rows.

    Its ELBO is still the model's. Only for complete Gaussian rows.
    """
    terms, squares = problem.n_terms, state.statistics.second.copy()
    squares[terms:, terms:] -= state.statistics.covariance
    strengths, axes = np.linalg.eigh(squares)
    kept = strengths > 1e-9 * problem.n_samples
    coordinates = (axes[:, kept] / np.sqrt(strengths[kept])).T
    views = [_whole(coordinates @ view.cross.T) for view in state.statistics.views]
    design = coordinates @ state.statistics.second[:, :terms]
    return replace(
        problem, chunks=[Chunk(views, design, slice(None), problem.n_samples, uniform=True)], stream=None
    )


def _whole(values: np.ndarray) -> View:
    rows = len(values)
    return View(GaussianFamily(), values, np.ones(rows, bool), np.empty(0, int), np.empty((rows, 0), bool))


def root_of(gram: np.ndarray) -> np.ndarray:
    """R with R'R = gram and as many rows as its rank. `gram` is used up."""
    scale = np.sqrt(gram.diagonal())
    scale[scale == 0] = 1
    gram /= scale
    gram /= scale[:, None]
    factor, pivots, rank, _ = lapack.get_lapack_funcs("pstrf", (gram,))(gram.T, overwrite_a=True)
    root = np.triu(factor[:rank])[:, np.argsort(pivots)]
    root *= scale
    return root


def _fewer_rows(group: Sequence[Chunk]) -> Chunk:
    first = group[0]
    widths = [first.design.shape[1], *(0 if view is None else view.values.shape[1] for view in first.views)]
    gram = np.zeros((sum(widths), sum(widths)))
    for chunk in group:
        parts = [
            chunk.design[chunk.rows],
            *(view.values[chunk.rows] for view in chunk.views if view is not None),
        ]
        for tile in stacks.tiles(chunk.count, max(len(gram), _TILE_CELLS // len(gram))):
            rows = np.concatenate([part[tile] for part in parts], axis=1)
            gram += rows.T @ rows
    return _root_chunk(gram, widths, sum(chunk.count for chunk in group))


def _root_chunk(gram: np.ndarray, widths: Sequence[int], count: int) -> Chunk:
    """From the Gram matrix of the design and the views. A view without columns is absent."""
    design, *values = map(np.ascontiguousarray, np.split(root_of(gram), np.cumsum(widths)[:-1], axis=1))
    views = [_whole(part) if part.shape[1] else None for part in values]
    return Chunk(views, design, slice(None), count, uniform=True)


def _fewer_columns(problem: Problem) -> Problem:
    views = list(problem.views)
    for m, (view, block) in enumerate(zip(views, problem.blocks, strict=True)):
        plain = block.pooled and block.family.conjugate and not len(block.own)
        if plain and problem.n_samples <= _MAX_SIDE and block.size > 1.5 * problem.n_samples:
            views[m] = replace(view, values=np.ascontiguousarray(root_of(view.values @ view.values.T).T))
    chunks = [
        replace(chunk, views=[old and new for old, new in zip(chunk.views, views, strict=True)])
        for chunk in problem.chunks
    ]
    return replace(problem, chunks=chunks)
