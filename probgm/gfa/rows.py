"""The pass over the rows: q(z) for each, summed at once into small statistics."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probgm.gfa import stacks
from probgm.gfa.links import Pseudo, bernoulli_pseudo, first_pseudo, poisson_pseudo
from probgm.gfa.loadings import Loadings, ViewStatistics
from probgm.gfa.problem import Block, Chunk

_FEATURE_TILE = 2048

ChunkPseudo = Sequence[Pseudo | None]  # one for each view


class Reader:
    """What the rows need to know about one view's loadings and noise."""

    def __init__(self, block: Block, loadings: Loadings, noise: np.ndarray) -> None:
        self.block, self.loadings, self.noise = block, loadings, noise
        self.weighted_mean = loadings.mean * noise[:, None]
        # sum_d tau_d E[w_d w_d'], without and with the own features
        self.shared_precision = self.whole_precision = loadings.shared_second(block, noise)
        if len(block.own):
            self.own_noise = block.at_own(noise)
            self.whole_precision = self.shared_precision + stacks.unpack(loadings.own_second @ self.own_noise)


class Factors(NamedTuple):
    """q(z) for the rows of one chunk."""

    mean: np.ndarray  # (rows, L), the design included
    covariance: np.ndarray  # (K, K) for a uniform chunk, else (K, K, rows)
    log_det: np.ndarray | float  # of each covariance


@dataclass(frozen=True, eq=False)
class Statistics:
    views: Sequence[ViewStatistics]
    second: np.ndarray  # (L, L) E[Z'Z]
    covariance: np.ndarray  # (K, K) sum_n Cov(z_n)
    means: Sequence[np.ndarray]  # E[Z] of each chunk
    pseudo: Sequence[ChunkPseudo]
    misfits: Sequence[float]  # for each view, sum_d tau_d E[residual^2]
    bound: float  # -KL(q(Z) | p(Z)), and the links' terms


def start_pseudo(chunk: Chunk) -> ChunkPseudo:
    return [None if view is None else first_pseudo(view, chunk.rows) for view in chunk.views]


def responses(chunk: Chunk, pseudo: ChunkPseudo) -> list[np.ndarray | None]:
    return [
        None if view is None else view.values[chunk.rows] if cells is None else cells.response
        for view, cells in zip(chunk.views, pseudo, strict=True)
    ]


def infer_factors(
    chunk: Chunk, readers: Sequence[Reader], values: Sequence[np.ndarray | None], pseudo: ChunkPseudo
) -> Factors:
    """Cov(z)^-1 = I + sum_d tau_d E[w_d w_d'] and E[z] = Cov(z) sum_d tau_d y_d E[w_d], over its cells."""
    design = chunk.design[chunk.rows]
    terms, size = design.shape[1], readers[0].weighted_mean.shape[1]
    mean = np.zeros((len(design), size))
    for reader, response in zip(readers, values, strict=True):
        if response is not None:
            mean += response @ reader.weighted_mean
    if chunk.uniform:
        precision = np.eye(size)
        for reader, response in zip(readers, values, strict=True):
            if response is not None:
                precision += reader.whole_precision
        root = np.linalg.cholesky(precision[terms:, terms:])
        covariance = np.linalg.inv(precision[terms:, terms:])
        log_det = -2 * np.log(root.diagonal()).sum()
        solve = np.zeros((size, size))
        solve[terms:, terms:] = covariance
        mean = mean @ solve
        if terms:
            mean += design @ (np.eye(terms, size) - precision[:terms] @ solve)
        return Factors(mean, covariance, log_det)
    precisions = stacks.unpack(_row_precisions(chunk, readers, pseudo))
    covariances, log_dets = stacks.invert(precisions[terms:, terms:])
    linear = mean.T[terms:] - np.einsum("kcn,nc->kn", precisions[terms:, :terms], design)
    mean[:, :terms], mean[:, terms:] = (
        design,
        np.einsum("jkn,kn->jn", covariances, np.ascontiguousarray(linear)).T,
    )
    return Factors(mean, covariances, log_dets)


def _row_precisions(chunk: Chunk, readers: Sequence[Reader], pseudo: ChunkPseudo) -> np.ndarray:
    inside = [m for m, view in enumerate(chunk.views) if view is not None]
    shared = [np.eye(len(readers[0].shared_precision)), *(readers[m].shared_precision for m in inside)]
    packed = stacks.pack(np.stack(shared, axis=-1)) @ _presence(chunk)
    for m in inside:
        for tile, weights in _cell_weights(chunk, m, readers[m].block, pseudo[m], readers[m]):
            packed += readers[m].loadings.own_second[:, tile] @ weights.T
    return packed


def _presence(chunk: Chunk) -> np.ndarray:
    """A row of ones, and then for each view in the chunk whether each row has it."""
    present = [view.present[chunk.rows] for view in chunk.views if view is not None]
    return np.array([np.ones(chunk.count), *present])


def _cell_weights(
    chunk: Chunk, m: int, block: Block, cells: Pseudo | None, times_noise: Reader | None = None
) -> Iterator[tuple[slice, np.ndarray]]:
    """The own features' weights (rows, features), a tile at a time."""
    view = chunk.views[m]
    assert view is not None
    for tile in stacks.tiles(len(block.own), _FEATURE_TILE):
        if cells is not None and cells.weights is not None:
            yield tile, cells.weights[:, tile]
        elif times_noise is None:
            yield tile, view.observed[chunk.rows, tile].astype(float)
        else:
            yield tile, view.observed[chunk.rows, tile] * times_noise.own_noise[tile]


def packed_second(factors: Factors) -> np.ndarray:
    """Packed E[z z'] of each row, the design included."""
    second = stacks.outer(factors.mean.T)
    size, n_factors = factors.mean.shape[1], len(factors.covariance)
    entries = stacks.select(np.arange(len(second)), np.arange(size - n_factors, size))
    second[entries] += stacks.pack(factors.covariance).reshape(len(entries), -1 if n_factors else 1)
    return second


def refresh_pseudo(
    chunk: Chunk, readers: Sequence[Reader], factors: Factors, second: np.ndarray | None, last: ChunkPseudo
) -> ChunkPseudo:
    """Tighten the links' bounds. `second` is `packed_second`, which binary views need."""
    pseudo = list(last)
    for m, (view, reader, cells) in enumerate(zip(chunk.views, readers, last, strict=True)):
        if view is None or cells is None:
            continue
        mean = factors.mean @ reader.loadings.mean.T
        if view.likelihood == "poisson":
            pseudo[m] = poisson_pseudo(view, chunk.rows, mean, reader.noise, cells)
        else:
            assert second is not None
            square = (second.T * stacks.multiplicity(second)) @ reader.loadings.own_second
            pseudo[m] = bernoulli_pseudo(view, chunk.rows, mean, square)
    return pseudo


class _ViewSums:
    def __init__(self, reader: Reader) -> None:
        self.reader, self.block = reader, reader.block
        self.cross = np.zeros(reader.weighted_mean.shape[::-1])
        self.uniform_second = self.other_second = np.zeros_like(reader.shared_precision)
        self.own_second = np.zeros(reader.loadings.own_second.shape)
        self.squares = self.block.squares
        self.weights = np.zeros(self.block.size) if self.block.noise is None else self.block.counts

    def add_cells(self, cells: Pseudo) -> None:
        if cells.weights is None:
            self.squares = self.squares + self.block.by_group(np.asarray(cells.squares))
        else:
            self.weights += cells.weights.sum(axis=0)

    def finish(self) -> tuple[ViewStatistics, float]:
        reader, second = self.reader, self.uniform_second + self.other_second
        misfit = reader.noise @ self.squares + np.vdot(reader.shared_precision, second)
        misfit -= 2 * np.einsum("ld,dl->", self.cross, reader.weighted_mean)
        if len(self.block.own):
            self.own_second += stacks.pack(self.uniform_second)[:, None]
            products = np.einsum("pd,pd,d->p", self.own_second, reader.loadings.own_second, reader.own_noise)
            misfit += stacks.multiplicity(products) @ products
        return ViewStatistics(self.cross.T, second, self.own_second, self.squares, self.weights), float(
            misfit
        )


def pass_over_rows(
    chunks: Sequence[Chunk],
    readers: Sequence[Reader],
    last: Sequence[ChunkPseudo],
    draw: Callable[[Factors], Factors] | None = None,
) -> Statistics:
    """Update q(z) and the links' bounds, and sum what the other updates need. A sampler gives `draw`."""
    sums = [_ViewSums(reader) for reader in readers]
    terms, size = chunks[0].design.shape[1], len(readers[0].shared_precision)
    second, covariance = np.zeros((size, size)), np.zeros((size - terms, size - terms))
    means, refreshed, bound = [], [], 0.0
    for chunk, pseudo in zip(chunks, last, strict=True):
        values = responses(chunk, pseudo)
        factors = infer_factors(chunk, readers, values, pseudo)
        factors = factors if draw is None else draw(factors)
        each = None if chunk.uniform else packed_second(factors)
        pseudo = refresh_pseudo(chunk, readers, factors, each, pseudo)
        inside = [m for m, view in enumerate(chunk.views) if view is not None]
        for m in inside:
            cells = pseudo[m]
            sums[m].cross += factors.mean.T @ (values[m] if cells is None else cells.response)
            if cells is not None:
                sums[m].add_cells(cells)
                bound += float(np.sum(cells.bound))
        if each is None:
            spread = chunk.count * factors.covariance
            total = factors.mean.T @ factors.mean
            total[terms:, terms:] += spread
            bound += chunk.count * float(factors.log_det) / 2
            for m in inside:
                sums[m].uniform_second = sums[m].uniform_second + total
        else:
            spread = factors.covariance.sum(axis=2)
            totals = stacks.unpack(each @ _presence(chunk).T)
            total = totals[..., 0]
            bound += float(np.sum(factors.log_det)) / 2
            for position, m in enumerate(inside, start=1):
                sums[m].other_second = sums[m].other_second + totals[..., position]
                for tile, weights in _cell_weights(chunk, m, readers[m].block, pseudo[m]):
                    sums[m].own_second[:, tile] += each @ weights
        second += total
        covariance += spread
        bound += (chunk.count * (size - terms) - total.diagonal()[terms:].sum()) / 2
        means.append(factors.mean)
        refreshed.append(pseudo)
    views, misfits = zip(*(view.finish() for view in sums), strict=True)
    return Statistics(views, second, covariance, means, refreshed, misfits, bound)
