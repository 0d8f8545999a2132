"""New factors, from the leading directions of what the fit leaves unexplained."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from probgm.gfa import stacks
from probgm.gfa.compress import root_of
from probgm.gfa.factors import ChunkPseudo, Reader, start_pseudo
from probgm.gfa.links import Filled, binary_residual
from probgm.gfa.loadings import point_loadings
from probgm.gfa.problem import Problem
from probgm.gfa.rows import statistics_of
from probgm.gfa.stream import Stream, row_squares
from probgm.gfa.sweep import Dormant, State

_EXACT_SIDE = 700  # up to here a Gram matrix's eigenvectors cost less than iterating
_POWER_STEPS = 2
_WHOLE_SIDE = 2000  # up to here, a pass over streamed rows sums the residual's whole Gram matrix
_SKETCH_SIDE = 64
_CHEAP_CELLS = 5e5
_FIRST_MARGIN = 2  # times the longer side: the first factors must be plain, as their noise level is a guess
_TILE_CELLS = 1 << 18

# A factor pays for itself in variational PCA once its signal is 2.5 times what noise alone reaches
# (Nakajima, Tomioka, Sugiyama and Babacan 2015). Those a little short of that are worth a trial.
_PROMISING = 1.6


class Candidates(NamedTuple):
    loadings: np.ndarray  # (features of all views, candidates), for the whitened residual
    gains: np.ndarray  # the nats that each is expected to add


def start_from(
    problem: Problem,
    means: Sequence[np.ndarray],
    noise: Sequence[np.ndarray],
    pseudo: Sequence[ChunkPseudo] | None = None,
) -> State:
    """A state to sweep from, given the loadings' means. It has no ELBO until its first sweep."""
    loadings = [point_loadings(block, mean) for block, mean in zip(problem.blocks, means, strict=True)]
    pseudo = [start_pseudo(chunk) for chunk in problem.chunks] if pseudo is None else pseudo
    statistics = statistics_of(problem, loadings, noise, pseudo)
    # Counting each loading's standard error leaves a view where a factor starts at zero free to join it.
    errors = problem.prior.sizes**2 / [
        [view.weights @ tau] for view, tau in zip(statistics.views, noise, strict=True)
    ]
    squares = np.array([(mean[:, problem.n_terms :] ** 2).sum(axis=0) for mean in means]) + errors
    return State(loadings, problem.prior.posterior(squares).mean, noise, Dormant(), statistics, -np.inf)


def no_factors(problem: Problem) -> State:
    means = [np.zeros((width, problem.n_terms)) for width in problem.widths]
    noise = [
        np.divide(block.counts, block.squares)
        if block.likelihood in ("gaussian", "filled")
        else np.ones(len(block.counts))
        for block in problem.blocks
    ]
    return start_from(problem, means, noise)


def new_loadings(problem: Problem, state: State, room: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Each view's loadings on up to `room` factors that look worth adding, the best first.

    It looks in all views together and then in each alone, so that a wide view hides no narrow one.
    """
    if problem.stream is None:
        (residual, units), squares = _whitened_residual(problem, state), row_squares(_row_counts(problem))
    else:
        residual, units, squares = _condensed_residual(problem, problem.stream, state, rng)
    cells = [float(block.counts.sum()) for block in problem.blocks]
    edges = np.cumsum([0, *problem.widths])
    views = [slice(first, last) for first, last in pairwise(edges)]
    column_counts = [
        np.broadcast_to(block.counts / (block.size if block.pooled else 1), width)
        for block, width in zip(problem.blocks, problem.widths, strict=True)
    ]
    # Without factors, the noise precisions are those of the whole variance, and the spectrum knows better.
    estimate_noise = state.n_factors == 0 and (problem.stream is None or edges[-1] <= _WHOLE_SIDE)
    search = _Search(
        room,
        estimate_noise,
        len(residual) < problem.n_samples,
        rng,
        problem.n_terms,
        state.n_factors,
        state.n_factors,
    )
    found = [search.run(residual, sum(cells), squares[0], np.concatenate(column_counts), problem.n_samples)]
    if len(views) > 1:
        for m, (view, block) in enumerate(zip(views, problem.blocks, strict=True)):
            # Where a trial is cheap, it pays to understate the noise's reach.
            share = (
                search
                if problem.n_cells < _CHEAP_CELLS
                else search._replace(leverage=_leverage(problem, state, m))
            )
            own = share.run(
                residual[:, view], cells[m], squares[1 + m], column_counts[m], block.n_present, alone=True
            )
            loadings = np.zeros((edges[-1], len(own.gains)))
            loadings[view] = own.loadings
            found.append(Candidates(loadings, own.gains))
    best = np.argsort(-np.concatenate([part.gains for part in found]), kind="stable")[:room]
    loadings = np.hstack([part.loadings for part in found])[:, best]
    return [loadings[view] * unit[:, None] for view, unit in zip(views, units, strict=True)]


def _leverage(problem: Problem, state: State, m: int) -> float:
    """A view's share in fixing the factors: the sum of tau w' Cov(z) w over its features."""
    loadings, weights = state.loadings[m].mean[:, problem.n_terms :], state.statistics.views[m].weights
    information = state.noise[m] * weights / (problem.blocks[m].size if len(weights) == 1 else 1)
    return (
        float(np.vdot(loadings @ state.statistics.covariance, loadings * information[:, None]))
        / problem.n_samples**2
    )


def _row_counts(problem: Problem) -> np.ndarray:
    """(views, samples) observed cells, in the chunks' order."""
    parts = []
    for chunk in problem.chunks:
        counts = np.zeros((len(problem.blocks), chunk.count))
        for m, (view, block) in enumerate(zip(chunk.views, problem.blocks, strict=True)):
            if view is not None and chunk.uniform:
                counts[m] = block.size
            elif view is not None:
                whole = block.size - len(view.holed)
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
    units = []
    for m, (block, loadings) in enumerate(zip(problem.blocks, state.loadings, strict=True)):
        columns, scale = residual[:, lefts[m] : lefts[m + 1]], np.sqrt(state.noise[m])
        variances = np.zeros(problem.widths[m])
        for c, (chunk, factors) in enumerate(zip(problem.chunks, means, strict=True)):
            view, cells, out = chunk.views[m], state.statistics.pseudo[c][m], columns[tops[c] : tops[c + 1]]
            if view is None:
                continue
            mask = None if chunk.uniform else view.mask(chunk.rows)
            if view.offset is not None and block.likelihood == "bernoulli":
                out[:], variance = binary_residual(view, chunk.rows, factors @ loadings.mean.T)
                variances += variance
            else:
                values = view.values[chunk.rows] if cells is None else cells.response
                for tile in stacks.tiles(len(out), max(16, _TILE_CELLS // out.shape[1])):
                    fitted = factors[tile] @ loadings.mean.T
                    np.multiply(
                        np.subtract(values[tile], fitted, out=fitted),
                        scale,
                        out=out[tile],
                        casting="same_kind",
                    )
            if mask is not None:
                out *= mask
        if block.likelihood == "bernoulli":
            scale = _binary_spread(variances, block.counts)
            columns /= scale.astype(np.float32)
        elif block.likelihood == "poisson":
            # At low counts E[h] stays near its prior mean, so only a share of any signal shows.
            shown = np.maximum(np.einsum("nd,nd->d", columns, columns) / problem.views[m].counts(), 1e-3)
            columns /= np.sqrt(shown, dtype=np.float32)
            scale = scale * np.sqrt(np.minimum(shown, 1))
        elif isinstance(filled := problem.views[m], Filled):  # its holes have no residual
            boost = (1 - filled.missing[filled.present].mean()) ** -0.5
            columns *= np.float32(boost)
        units.append(1 / scale)
    return residual, units


def _binary_spread(variances: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(variances / counts, 1e-6))


def _condensed_residual(
    problem: Problem, stream: Stream, state: State, rng: np.random.Generator
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """A few rows with the whitened residual's Gram matrix, each view's units, and the `row_squares`.

    With many features they have only its leading directions, by subspace iteration (a Nystrom sketch).
    """
    readers = [Reader(*part) for part in zip(problem.blocks, state.loadings, state.noise, strict=True)]
    width = sum(problem.widths)
    basis = None if width <= _WHOLE_SIDE else rng.standard_normal((width, _SKETCH_SIDE))
    found = stream.unexplained(readers, basis)
    weights, units = [], []
    binary = np.split(found.variances, np.cumsum(problem.widths)[:-1])
    for block, tau, variances in zip(problem.blocks, state.noise, binary, strict=True):
        scale = np.sqrt(tau) if block.noise is not None else _binary_spread(variances, block.counts)
        weights.append(np.broadcast_to(scale if block.noise is not None else 1 / scale, block.size))
        units.append(1 / scale)
    weight = np.concatenate(weights)[:, None]
    if basis is None:
        return root_of(weight * found.product * weight.T).astype(np.float32), units, found.row_squares
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(weight * found.product)[0]
        found = stream.unexplained(readers, weight * basis)
    product = weight * found.product
    strengths, axes = np.linalg.eigh(basis.T @ product)
    kept = strengths > 1e-6 * strengths[-1]
    sketch = (axes[:, kept] / np.sqrt(strengths[kept])).T @ product.T
    return sketch.astype(np.float32), units, found.row_squares


class _Search(NamedTuple):
    room: int
    estimate_noise: bool
    exact: bool
    rng: np.random.Generator
    terms: int
    used: int  # factors, each of which has taken a dimension from the samples
    leverage: float  # the dimensions that they have taken from these features

    def run(
        self,
        residual: np.ndarray,
        cells: float,
        row_squares: float,
        column_counts: np.ndarray,
        n_samples: int,
        alone: bool = False,
    ) -> Candidates:
        """The directions that stand above the noise. Unless `alone`, they are taken out of `residual`."""
        # The sides of a complete matrix whose noise would reach as far.
        height, width = column_counts @ column_counts / column_counts.sum(), row_squares / cells
        free = max(height - max(self.terms, 1), 1)  # the data are centred, with or without an intercept
        estimate = self.estimate_noise and not alone
        # An estimate of the noise needs half of the directions left over.
        most = min(self.room, int(min(free, width) / 2 if estimate else min(free, width) - 1))
        reach = _reach(max(height - self.used, height / 2), max(width - self.leverage, width / 2))
        if estimate:
            reach = max(reach, _FIRST_MARGIN * max(height, width))
        if most < 1:
            return Candidates(np.zeros((residual.shape[1], 0)), np.zeros(0))
        # With very few samples, the fitted noise is below what is left in each direction.
        total = np.einsum("nd,nd->n", residual, residual).sum(dtype=float)
        level = max(total / cells * height / max(free - self.used, 1), 1.0)
        exact = self.exact or min(residual.shape) <= _EXACT_SIDE
        tried = most if exact else min(most, 64 if estimate else 10)
        while True:
            if exact:
                strengths, left = _exact_directions(residual, tried, 0.0 if estimate else reach)
            else:
                strengths, left = _iterated_directions(residual, tried, self.rng)
            noise = np.full(len(strengths), level)
            if estimate:
                taken = np.arange(1, len(strengths) + 1)
                remaining = total - np.cumsum(strengths)
                noise = np.maximum(remaining / cells, 1e-6) / ((free - taken) / height * (1 - taken / width))
            passing = np.flatnonzero(strengths > noise * reach)
            count = passing[-1] + 1 if len(passing) else 0
            if count < tried or tried == most:
                break
            tried = min(most, 3 * tried)
        left = left[:, :count]
        right = left.T @ residual
        if count and not alone:
            for tile in stacks.tiles(len(left), max(16, _TILE_CELLS // residual.shape[1])):
                residual[tile] -= left[tile] @ right
        gains = _gain(strengths[:count] / noise[count - 1 : count], height, width)
        return Candidates(right.T * (np.sqrt(n_samples) / column_counts[:, None]), gains)


def _reach(height: float, width: float) -> float:
    """The squared singular value of a promising direction, in unit noise."""
    return height + width + np.sqrt(height * width) * (_PROMISING + 1 / _PROMISING)


def _gain(strengths: np.ndarray, height: float, width: float) -> np.ndarray:
    """The free energy that variational PCA gains from directions with these squared singular values."""
    excess = strengths - height - width
    signal = (excess + np.sqrt(np.maximum(excess**2 - 4 * height * width, 0))) / 2
    signal = np.maximum(signal, 0)
    return (signal - height * np.log1p(signal / height) - width * np.log1p(signal / width)) / 2


def _exact_directions(matrix: np.ndarray, most: int, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Squared singular values, falling, and their left vectors. None, quickly, if all are below `least`."""
    wide = matrix.shape[0] <= matrix.shape[1]
    gram = (matrix @ matrix.T if wide else matrix.T @ matrix).astype(float)
    if least and _is_positive_definite(least * np.eye(len(gram)) - gram):
        return np.zeros(0), matrix[:, :0]
    strengths, vectors = np.linalg.eigh(gram)
    count = min(most, int((strengths > max(least, 1e-6 * strengths[-1])).sum()))
    strengths, vectors = strengths[::-1][:count], vectors[:, ::-1][:, :count]
    return strengths, vectors.astype(np.float32) if wide else matrix @ (vectors / np.sqrt(strengths)).astype(
        np.float32
    )


def _is_positive_definite(matrix: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def _iterated_directions(
    matrix: np.ndarray, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The same by randomised subspace iteration."""
    left = np.empty((len(matrix), most + 6), np.float32)
    # Dealt out by the rows' norms, the random start does not depend on the order of the rows.
    left[np.argsort(np.einsum("nd,nd->n", matrix, matrix))] = rng.standard_normal(left.shape)
    for _ in range(_POWER_STEPS):
        left = np.linalg.qr(matrix @ (left.T @ matrix).T)[0]
    strengths, vectors = _exact_directions(left.T @ matrix, most, 0.0)
    return strengths, left @ vectors
