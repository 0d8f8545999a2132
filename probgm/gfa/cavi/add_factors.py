"""New factors, from the leading directions of what the fit leaves unexplained."""

from collections.abc import Sequence
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np

from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.compression import root_of
from probgm.gfa.cavi.directions import POWER_STEPS, TILE_CELLS, Candidates, DirectionSearch
from probgm.gfa.cavi.latent_missing import Filled
from probgm.gfa.cavi.loadings import loadings_at
from probgm.gfa.cavi.precision import at_precision, single_will_do
from probgm.gfa.cavi.problem import Problem, Stream
from probgm.gfa.cavi.pseudo import pseudo_at, scores
from probgm.gfa.cavi.statistics import NOTHING, Carried, moments_of, statistics_of
from probgm.gfa.cavi.stream import row_squares
from probgm.gfa.cavi.sweep import State, UnusedFactor

_WHOLE_SIDE = 2000  # up to here, a pass over streamed rows sums the residual's whole Gram matrix
_SKETCH_SIDE = 64
# Under a link, the squares of strong factors show as further candidates until those are fitted.
_FIRST_LINKED = 16
_CHEAP_CELLS = 5e5
_LEAST_LEFT = 0.25  # of a score's variance


class Start(NamedTuple):
    """What is known of each view before the first sweep."""

    means: Sequence[np.ndarray]  # of the loadings
    noise: Sequence[np.ndarray]
    carried: Carried = NOTHING
    precisions: np.ndarray | None = None  # (views, some) E[alpha] of the first factors
    variances: Sequence[np.ndarray] = ()  # of the loadings


def start_from(problem: Problem, start: Start, tolerance: float = 0.0) -> State:
    """A state to sweep from. It has no ELBO until its first sweep."""
    means, noise, carried, known, variances = start
    loadings = [loadings_at(*part) for part in zip_longest(problem.blocks, means, variances)]
    single = single_will_do(problem, means, noise, tolerance)
    statistics = at_precision(single, problem, lambda each: statistics_of(each, loadings, noise, carried))
    # Counting each loading's standard error leaves a view where a factor starts at zero free to join it.
    errors = problem.prior.sizes**2 / [
        [view.weights @ tau] for view, tau in zip(statistics.views, noise, strict=True)
    ]
    squares = np.array([(mean[:, problem.n_terms :] ** 2).sum(axis=0) for mean in means]) + errors
    precisions = problem.prior.posterior(squares).mean
    if known is not None:
        precisions[:, : known.shape[1]] = known
    return State(loadings, precisions, noise, UnusedFactor(), statistics, -np.inf).lean()


def no_factors(problem: Problem) -> State:
    means = [np.zeros((width, problem.n_terms)) for width in problem.widths]
    noise = [
        np.divide(block.counts, block.squares) if block.squares.any() else np.ones(len(block.counts))
        for block in problem.blocks
    ]
    return start_from(problem, Start(means, noise))


def new_loadings(problem: Problem, state: State, room: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Each view's loadings on up to `room` factors that look worth adding, the best first.

    It looks in all views together and then in each alone, so that a wide view hides no narrow one.
    """
    if problem.is_linked:
        room = min(room, max(_FIRST_LINKED, state.n_factors))
    if problem.stream is None:
        (residual, units), squares = _whitened_residual(problem, state), row_squares(_row_counts(problem))
    else:
        residual, units, squares = _condensed_residual(problem, problem.stream, state, rng)
    cells = [float(block.counts.sum()) for block in problem.blocks]
    edges = np.cumsum([0, *problem.widths])
    views = [slice(first, last) for first, last in pairwise(edges)]
    for view, block in zip(views, problem.blocks, strict=True):
        if not block.family.seeds_factors:
            residual[:, view] = 0
    column_counts = [
        np.broadcast_to(block.counts / (block.size if block.pooled else 1), width)
        for block, width in zip(problem.blocks, problem.widths, strict=True)
    ]
    # Without factors, the noise precisions are those of the whole variance, and the spectrum knows better.
    estimate_noise = state.n_factors == 0 and (problem.stream is None or edges[-1] <= _WHOLE_SIDE)
    exact, used = len(residual) < problem.n_samples, state.n_factors
    finder = DirectionSearch(room, estimate_noise, exact, rng, problem.n_terms, used, leverage=used)
    found = [finder.run(residual, sum(cells), squares[0], np.concatenate(column_counts), problem.n_samples)]
    for m, (view, block) in enumerate(zip(views, problem.blocks, strict=True)):
        parts = [] if len(views) == 1 else [np.s_[:]]
        if not block.family.has_noise:
            parts += _most_informative(state.statistics.views[m].weights)
        # Where a trial is cheap, it pays to understate the noise's reach.
        if parts and problem.n_cells >= _CHEAP_CELLS:
            finder = finder._replace(leverage=_leverages(problem, state, m).sum())
        for part in parts:
            counts = column_counts[m][part]
            share = counts.sum() / column_counts[m].sum()
            own = finder.run(
                residual[:, view][:, part],
                cells[m] * share,
                squares[1 + m] * share**2,
                counts,
                block.n_present,
                alone=True,
            )
            loadings = np.zeros((edges[-1], len(own.gains)))
            loadings[view][part] = own.loadings
            found.append(Candidates(loadings, own.gains))
    best = np.argsort(-np.concatenate([part.gains for part in found]), kind="stable")[:room]
    loadings = np.hstack([part.loadings for part in found])[:, best]
    return [loadings[view] * unit[:, None] for view, unit in zip(views, units, strict=True)]


def _most_informative(weights: np.ndarray) -> list[Any]:
    """The features that hold most of a view's information, if they are few. The rest would hide a factor."""
    effective = round(weights.sum() ** 2 / (weights**2).sum())
    return [np.argsort(-weights)[:effective]] if 2 * effective < len(weights) else []


def _leverages(problem: Problem, state: State, m: int) -> np.ndarray:
    """Each of a view's features' share in fixing the factors: the mean of tau w' Cov(z) w over the rows."""
    loadings, weights = state.loadings[m].mean[:, problem.n_terms :], state.statistics.views[m].weights
    information = state.noise[m] * weights / (problem.blocks[m].size if len(weights) == 1 else 1)
    return np.vecdot(loadings @ state.statistics.covariance, loadings) * information / problem.n_samples**2


def _row_counts(problem: Problem) -> np.ndarray:
    """(views, samples) observed cells, in the chunks' order."""
    parts = []
    for chunk in problem.chunks:
        counts = np.zeros((len(problem.blocks), chunk.count))
        for m, (view, block) in enumerate(zip(chunk.views, problem.blocks, strict=True)):
            if view is not None and chunk.uniform:
                counts[m] = block.size
            elif view is not None:
                whole = block.size - len(view.incomplete)
                counts[m] = whole * view.present[chunk.rows] + view.observed[chunk.rows].sum(axis=1)
        parts.append(counts)
    return np.hstack(parts)


def _whitened_residual(problem: Problem, state: State) -> tuple[np.ndarray, list[np.ndarray]]:
    """Y - E[Z] E[W]' in standard deviations of the noise, 0 where missing, and each view's units.

    Single precision is enough to find a direction, and halves the time and the memory.
    """
    means = state.statistics.means
    residual = np.zeros((sum(map(len, means)), sum(problem.widths)), np.float32)
    tops, lefts = np.cumsum([0, *map(len, means)]), np.cumsum([0, *problem.widths])
    carried, variances = state.statistics.carried, [np.zeros(width) for width in problem.widths]
    moments = moments_of(problem, state.loadings, state.noise, carried) if carried.rows else []
    for c, (chunk, factors) in enumerate(zip(problem.chunks, means, strict=True)):
        rows = carried.rows[c] if carried.rows else None
        pseudo = pseudo_at(chunk, moments, rows) if rows else [None] * len(chunk.views)
        for m, (view, cells, loadings) in enumerate(zip(chunk.views, pseudo, state.loadings, strict=True)):
            if view is None:
                continue
            out = residual[tops[c] : tops[c + 1], lefts[m] : lefts[m + 1]]
            if cells is not None and not view.family.has_noise:
                out[:], variance = scores(cells, factors @ loadings.mean.T)
                variances[m] += variance
                continue
            values, scale = (
                view.values[chunk.rows] if cells is None else cells.response,
                np.sqrt(state.noise[m]),
            )
            if isinstance(view, Filled):
                scale = scale * view.share_seen**-0.5  # a filled cell has no residual
            for tile in stacks.tiles(len(out), max(16, TILE_CELLS // out.shape[1])):
                fitted = factors[tile] @ loadings.mean.T
                np.multiply(
                    np.subtract(values[tile], fitted, out=fitted), scale, out=out[tile], casting="same_kind"
                )
            if not chunk.uniform:
                mask = view.mask(chunk.rows)
                out *= mask if view.weights is None else np.sqrt(chunk.weigh(view, mask))
    units = [tau**-0.5 for tau in state.noise]
    for m, block in enumerate(problem.blocks):
        if not block.family.has_noise:
            units[m] = 1 / _score_sd(problem, state, m, variances[m])
            residual[:, lefts[m] : lefts[m + 1]] *= units[m].astype(np.float32)
    return residual, units


def _score_sd(problem: Problem, state: State, m: int, squares: np.ndarray) -> np.ndarray:
    """Before the factors took their share. Without it, the features that fix them would stand out."""
    left = np.maximum(1 - _leverages(problem, state, m), _LEAST_LEFT)
    return np.sqrt(np.maximum(squares / problem.blocks[m].counts / left, 1e-6))


def _condensed_residual(
    problem: Problem, stream: Stream, state: State, rng: np.random.Generator
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """A few rows with the whitened residual's Gram matrix, each view's units, and the `row_squares`.

    With many features they have only its leading directions, by subspace iteration (a Nystrom sketch).
    """
    carried, width = state.statistics.carried, sum(problem.widths)
    moments = moments_of(problem, state.loadings, state.noise, carried)
    basis = None if width <= _WHOLE_SIDE else rng.standard_normal((width, _SKETCH_SIDE))
    found = stream.unexplained(moments, carried, basis)
    weights, units = [], []
    by_view = np.split(found.variances, np.cumsum(problem.widths)[:-1])
    for m, (block, tau) in enumerate(zip(problem.blocks, state.noise, strict=True)):
        scale = np.sqrt(tau) if block.noise is not None else _score_sd(problem, state, m, by_view[m])
        weights.append(np.broadcast_to(scale if block.noise is not None else 1 / scale, block.size))
        units.append(1 / scale)
    weight = np.concatenate(weights)[:, None]
    if found.rows is not None:
        return (
            np.multiply(found.rows, weight.T, out=found.rows, casting="same_kind"),
            units,
            found.row_squares,
        )
    if basis is None:
        gram, squares = found.product.astype(np.float32), found.row_squares
        del found
        gram *= weight.astype(np.float32)
        gram *= weight.T.astype(np.float32)
        return root_of(gram), units, squares
    for _ in range(POWER_STEPS):
        basis = np.linalg.qr(weight * found.product)[0]
        found = stream.unexplained(moments, carried, weight * basis)
    product = weight * found.product
    strengths, axes = np.linalg.eigh(basis.T @ product)
    kept = strengths > 1e-6 * strengths[-1]
    sketch = (axes[:, kept] / np.sqrt(strengths[kept])).T @ product.T
    return sketch.astype(np.float32), units, found.row_squares
