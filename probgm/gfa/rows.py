"""The pass over the rows: q(z) for each, summed at once into small statistics.

From a chunk to its sums, everything is written over the arrays' namespace, and so runs on NumPy and on JAX.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from probgm.data.arrays import add_at, namespace, repeat_while, set_at
from probgm.gfa import stacks
from probgm.gfa.links import Filled, Pseudo, bernoulli_pseudo, filled_pseudo, first_pseudo, poisson_pseudo
from probgm.gfa.loadings import DeferredSeconds, Loadings, ViewStatistics
from probgm.gfa.problem import Block, Chunk, Problem

_FEATURE_TILE = 2048
_LINK_STEPS = 200

ChunkPseudo = Sequence[Pseudo | None]  # one for each view


class Reading(NamedTuple):
    """A `Reader`'s arrays alone, which can go to a device."""

    mean: np.ndarray
    weighted_mean: np.ndarray
    noise: np.ndarray
    own_noise: np.ndarray
    own_second: np.ndarray
    shared_precision: np.ndarray
    whole_precision: np.ndarray
    defers: None = None


class Reader:
    """What the rows need to know about one view's loadings and noise."""

    def __init__(self, block: Block, loadings: Loadings, noise: np.ndarray, defers: bool = False) -> None:
        self.block, self.loadings, self.noise = block, loadings, noise
        self.defers = defers  # whether the view's statistics hold `DeferredSeconds`
        self.mean, self.own_second, self.own_noise = loadings.mean, loadings.own_second, noise[:0]
        self.weighted_mean = loadings.mean * noise[:, None]
        # sum_d tau_d E[w_d w_d'], without and with the own features
        self.shared_precision = self.whole_precision = loadings.shared_second(block, noise)
        if len(block.own):
            self.own_noise = block.at_own(noise)
            self.whole_precision = self.shared_precision + stacks.unpack(loadings.own_second @ self.own_noise)

    def padded(self, extra: int) -> Reading:
        """With more factors, whose loadings are zero: they keep their prior, and add nothing to the bound."""
        mean, weighted_mean = (np.pad(x, ((0, 0), (0, extra))) for x in (self.mean, self.weighted_mean))
        shared, whole = (np.pad(x, (0, extra)) for x in (self.shared_precision, self.whole_precision))
        own_second = np.zeros((stacks.packed_length(len(shared)), len(self.own_noise)))
        if len(self.own_noise):
            own_second[: len(self.own_second)] = self.own_second
        return Reading(mean, weighted_mean, self.noise, self.own_noise, own_second, shared, whole)


Readers = Sequence[Reader | Reading]


class Factors(NamedTuple):
    """q(z) for the rows of one chunk."""

    mean: np.ndarray  # (rows, L), the design included
    covariance: np.ndarray  # (K, K) for a uniform chunk, else (K, K, rows)
    log_det: np.ndarray | float  # of each covariance
    own_precisions: Sequence[Any] = ()  # for each view that defers, packed (., rows): its own features' share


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
    chunk: Chunk, readers: Readers, values: Sequence[np.ndarray | None], pseudo: ChunkPseudo
) -> Factors:
    """Cov(z)^-1 = I + sum_d tau_d E[w_d w_d'] and E[z] = Cov(z) sum_d tau_d y_d E[w_d], over its cells."""
    design = chunk.design[chunk.rows]
    xp, terms, size = namespace(design), design.shape[1], readers[0].weighted_mean.shape[1]
    mean = xp.zeros((len(design), size))
    for reader, response in zip(readers, values, strict=True):
        if response is not None:
            mean += response @ reader.weighted_mean
    if chunk.uniform:
        precision = xp.eye(size)
        for reader, response in zip(readers, values, strict=True):
            if response is not None:
                precision += reader.whole_precision
        root = xp.linalg.cholesky(precision[terms:, terms:])
        covariance = xp.linalg.inv(precision[terms:, terms:])
        log_det = -2 * xp.log(root.diagonal()).sum()
        solve = set_at(xp.zeros((size, size)), np.s_[terms:, terms:], covariance)
        mean = mean @ solve
        if terms:
            mean += design @ (xp.eye(terms, size) - precision[:terms] @ solve)
        return Factors(mean, covariance, log_det)
    packed, own_precisions = _row_precisions(chunk, readers, pseudo)
    precisions = stacks.unpack(packed)
    covariances, log_dets = stacks.invert(precisions[terms:, terms:])
    linear = mean.T[terms:] - xp.einsum("kcn,nc->kn", precisions[terms:, :terms], design)
    factors = xp.einsum("jkn,kn->jn", covariances, linear.copy())  # a copy has the count last in memory
    return Factors(xp.concatenate([design, factors.T], axis=1), covariances, log_dets, own_precisions)


def _row_precisions(chunk: Chunk, readers: Readers, pseudo: ChunkPseudo) -> tuple[np.ndarray, list[Any]]:
    xp, inside = namespace(chunk.design), [m for m, view in enumerate(chunk.views) if view is not None]
    shared = [xp.eye(len(readers[0].shared_precision)), *(readers[m].shared_precision for m in inside)]
    packed, kept = stacks.pack(xp.stack(shared, axis=-1)) @ _presence(chunk), [None] * len(readers)
    for m in inside:
        before = packed.copy() if readers[m].defers else None
        for tile, weights in _cell_weights(chunk, m, readers[m], pseudo[m], times_noise=True):
            packed += readers[m].own_second[:, tile] @ weights.T
        kept[m] = None if before is None else packed - before
    return packed, kept


def _presence(chunk: Chunk) -> np.ndarray:
    """A row of ones, and then for each view in the chunk whether each row has it."""
    xp = namespace(chunk.design)
    present = [view.present[chunk.rows] for view in chunk.views if view is not None]
    return xp.array([xp.ones(chunk.count), *present])


def _cell_weights(
    chunk: Chunk, m: int, reader: Reader | Reading, cells: Pseudo | None, times_noise: bool = False
) -> Iterator[tuple[slice, np.ndarray]]:
    """The own features' weights (rows, features), a tile at a time."""
    view, count = chunk.views[m], len(reader.own_noise)
    assert view is not None
    for tile in stacks.tiles(count, _FEATURE_TILE if isinstance(view.values, np.ndarray) else count + 1):
        if cells is not None and cells.weights is not None:
            yield tile, cells.weights[:, tile]
        elif times_noise:
            yield tile, view.observed[chunk.rows, tile] * reader.own_noise[tile]
        else:
            yield tile, view.observed[chunk.rows, tile].astype(view.values.dtype)


def packed_second(factors: Factors) -> np.ndarray:
    """Packed E[z z'] of each row, the design included."""
    second = stacks.outer(factors.mean.T)
    size, n_factors = factors.mean.shape[1], len(factors.covariance)
    if not n_factors:
        return second
    entries = stacks.select(np.arange(len(second)), np.arange(size - n_factors, size))
    return add_at(second, entries, stacks.pack(factors.covariance).reshape(len(entries), -1))


def refresh_pseudo(
    chunk: Chunk, readers: Readers, factors: Factors, second: np.ndarray | None, last: ChunkPseudo
) -> ChunkPseudo:
    """Tighten the links' bounds. `second` is `packed_second`, which binary views need."""
    pseudo = list(last)
    for m, (view, reader, cells) in enumerate(zip(chunk.views, readers, last, strict=True)):
        if view is None or cells is None:
            continue
        mean = factors.mean @ reader.mean.T
        if isinstance(view, Filled):
            pseudo[m] = filled_pseudo(view, chunk.rows, mean, reader.noise)
        elif view.likelihood == "poisson":
            pseudo[m] = poisson_pseudo(view, chunk.rows, mean, reader.noise, cells)
        else:
            assert second is not None
            square = (second.T * stacks.multiplicity(second)) @ reader.own_second
            pseudo[m] = bernoulli_pseudo(view, chunk.rows, mean, square)
    return pseudo


def settle(chunk: Chunk, readers: Readers, tolerance: float) -> tuple[Factors, ChunkPseudo]:
    """q(z) from nothing. Binary and count views alternate it with their bounds, until it stands still."""
    xp, pseudo = namespace(chunk.design), start_pseudo(chunk)
    if all(cells is None for cells in pseudo):
        return infer_factors(chunk, readers, responses(chunk, pseudo), pseudo), pseudo

    def step(last: _Settling) -> _Settling:
        factors = infer_factors(chunk, readers, responses(chunk, last.pseudo), last.pseudo)
        second = None if chunk.uniform else packed_second(factors)
        change = xp.abs(factors.mean - last.factors.mean).max(initial=0)
        return _Settling(
            factors, refresh_pseudo(chunk, readers, factors, second, last.pseudo), change, last.steps + 1
        )

    far = Factors(xp.array(math.inf), xp.zeros(()), 0.0)
    found = repeat_while(
        xp,
        lambda at: (at.change >= tolerance) & (at.steps < _LINK_STEPS),
        step,
        step(_Settling(far, pseudo, math.inf, 0)),
    )
    return found.factors, found.pseudo


class _Settling(NamedTuple):
    factors: Factors
    pseudo: ChunkPseudo
    change: Any
    steps: Any


class ViewSums(NamedTuple):
    cross: np.ndarray  # (L, features)
    uniform_second: np.ndarray  # (L, L) over the uniform chunks that have the view
    other_second: np.ndarray  # (L, L) over its other rows
    own_second: np.ndarray  # packed (., own), over those other rows; empty where it is deferred
    own_misfit: Any  # where it is deferred, its product with the own features' tau E[w w']
    squares: np.ndarray  # (features,) of a count view
    weights: np.ndarray  # (features,) of a binary view


class Sums(NamedTuple):
    """What adds up over chunks, devices and processes."""

    views: Sequence[ViewSums]
    second: np.ndarray
    covariance: np.ndarray
    bound: Any

    @classmethod
    def zero(cls, readers: Readers, terms: int) -> "Sums":
        xp, size = namespace(readers[0].mean), len(readers[0].shared_precision)
        square, views = xp.zeros((size, size)), []
        for reader in readers:
            cross, by_feature = xp.zeros(reader.mean.shape[::-1]), xp.zeros(len(reader.mean))
            own_second = xp.zeros((0, 0) if reader.defers else reader.own_second.shape)
            views.append(ViewSums(cross, square, square, own_second, 0.0, by_feature, by_feature))
        return cls(views, square, square[terms:, terms:], 0.0)

    def first(self, size: int, terms: int) -> "Sums":
        """Without the factors that `Reader.padded` added."""
        views = [
            view._replace(
                cross=view.cross[:size],
                uniform_second=view.uniform_second[:size, :size],
                other_second=view.other_second[:size, :size],
                own_second=view.own_second[: stacks.packed_length(size)],
            )
            for view in self.views
        ]
        return Sums(
            views, self.second[:size, :size], self.covariance[: size - terms, : size - terms], self.bound
        )


def add_chunk(
    sums: Sums,
    chunk: Chunk,
    readers: Readers,
    factors: Factors,
    pseudo: ChunkPseudo,
    values: Sequence[np.ndarray | None],
    each: np.ndarray | None = None,
) -> Sums:
    """`sums` is used up. `values` are the `responses`, and `each` is `packed_second` if that is at hand."""
    xp, terms = namespace(factors.mean), chunk.design.shape[1]
    inside = [m for m, view in enumerate(chunk.views) if view is not None]
    if chunk.uniform:
        spread, log_det = chunk.count * factors.covariance, chunk.count * factors.log_det
        total = add_at(factors.mean.T @ factors.mean, np.s_[terms:, terms:], spread)
    else:
        each = packed_second(factors) if each is None else each
        spread, log_det = factors.covariance.sum(axis=2), xp.sum(factors.log_det)
        totals = stacks.unpack(each @ _presence(chunk).T)
        total = totals[..., 0]
    bound = sums.bound + (log_det + chunk.count * len(spread) - total.diagonal()[terms:].sum()) / 2
    views = list(sums.views)
    for position, m in enumerate(inside, start=1):
        (cross, uniform, other, own, misfit, squares, weights), cells = views[m], pseudo[m]
        cross += factors.mean.T @ (values[m] if cells is None else cells.response)
        if cells is not None:
            bound += xp.sum(cells.bound)
            squares = squares + cells.squares
            weights = weights if cells.weights is None else weights + cells.weights.sum(axis=0)
        if each is None:
            uniform = uniform + total
        else:
            other = other + totals[..., position]
            if readers[m].defers:
                misfit += stacks.multiplicity(each) @ (each * factors.own_precisions[m]).sum(axis=1)
            else:
                for tile, cell_weights in _cell_weights(chunk, m, readers[m], cells):
                    own = add_at(own, np.s_[:, tile], each @ cell_weights)
        views[m] = ViewSums(cross, uniform, other, own, misfit, squares, weights)
    return Sums(views, sums.second + total, sums.covariance + spread, bound)


def finish(
    sums: Sums,
    readers: Sequence[Reader],
    means: Sequence[np.ndarray],
    pseudo: Sequence[ChunkPseudo],
    seconds: Sequence[tuple[Chunk, np.ndarray]] = (),
) -> Statistics:
    """Views that defer need `seconds`: each chunk that is not uniform, with its `packed_second`."""
    views, misfits = [], []
    for m, (reader, view) in enumerate(zip(readers, sums.views, strict=True)):
        block, second = reader.block, view.uniform_second + view.other_second
        squares = block.by_group(view.squares) if block.likelihood in ("poisson", "filled") else block.squares
        misfit = reader.noise @ squares + np.vdot(reader.shared_precision, second)
        misfit -= 2 * np.einsum("ld,dl->", view.cross, reader.weighted_mean)
        own_second: Any = view.own_second
        if reader.defers:
            own_second = _deferred(stacks.pack(view.uniform_second), seconds, m)
            misfit += view.own_misfit + np.vdot(
                reader.whole_precision - reader.shared_precision, view.uniform_second
            )
        elif len(block.own):
            own_second = np.require(own_second, requirements="W")
            own_second += stacks.pack(view.uniform_second)[:, None]
            products = np.einsum("pd,pd,d->p", own_second, reader.own_second, reader.own_noise)
            misfit += stacks.multiplicity(products) @ products
        weights = view.weights if block.noise is None else block.counts
        views.append(ViewStatistics(view.cross.T, second, own_second, squares, weights))
        misfits.append(float(misfit))
    return Statistics(views, sums.second, sums.covariance, means, pseudo, misfits, float(sums.bound))


def _deferred(common: np.ndarray, seconds: Sequence[tuple[Chunk, np.ndarray]], m: int) -> DeferredSeconds:
    parts = [(view, chunk.rows, each) for chunk, each in seconds if (view := chunk.views[m]) is not None]
    observed = parts[0][0].observed
    rows = np.concatenate([np.arange(len(observed))[rows] for _, rows, _ in parts])
    return DeferredSeconds(common, np.hstack([each for _, _, each in parts]), rows, observed)


def pass_over_rows(
    chunks: Sequence[Chunk],
    readers: Sequence[Reader],
    last: Sequence[ChunkPseudo],
    draw: Callable[[Factors], Factors] | None = None,
) -> Statistics:
    """Update q(z) and the links' bounds, and sum what the other updates need. A sampler gives `draw`."""
    sums, means, refreshed, seconds = Sums.zero(readers, chunks[0].design.shape[1]), [], [], []
    for chunk, pseudo in zip(chunks, last, strict=True):
        values = responses(chunk, pseudo)
        factors = infer_factors(chunk, readers, values, pseudo)
        factors = factors if draw is None else draw(factors)
        each = None if chunk.uniform else packed_second(factors)
        pseudo = refresh_pseudo(chunk, readers, factors, each, pseudo)
        sums = add_chunk(sums, chunk, readers, factors, pseudo, values, each)
        means.append(factors.mean)
        refreshed.append(pseudo)
        if each is not None and any(reader.defers for reader in readers):
            seconds.append((chunk, each))
    return finish(sums, readers, means, refreshed, seconds)


def statistics_of(
    problem: Problem, loadings: Sequence[Loadings], noise: Sequence[np.ndarray], last: Sequence[ChunkPseudo]
) -> Statistics:
    """One pass over the problem's rows, wherever they are."""
    parts = zip(problem.blocks, loadings, noise, problem.deferring, strict=True)
    readers = [Reader(*part) for part in parts]
    if problem.stream is not None:
        return problem.stream.statistics(readers)
    return pass_over_rows(problem.chunks, readers, last)
