"""One factor's Gaussian process given Gaussian terms exp(h'z - z'G z / 2), and the update of its kernel.

The prior covariance is K + H U H': K is block diagonal, U is at the knots and H interpolates. The blocks are
summed out first, which leaves the knots a problem of the same form.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from probgm.priors.pieces import Pieces, distinct
from probgm.priors.smooth import Kernel, kernel_bounds

WHITE = Kernel(0.0, 0.0, 0.0, 1.0)

_TRIED_TIMESCALES = 6
_TRIED_LIKENESS = 0.3
_FEW_KINDS = 8
_DAMPING = np.array([4.0, 4.0, 1.0, 4.0])  # added to the information, so that a flat direction stays put
_SETTLED = 0.01  # nats; twice what a step must promise
_LONGEST_STEP = 1.0  # of the log timescale


class Precisions(NamedTuple):
    """G. Blocks that have the same times and the same G are solved once."""

    pieces: Pieces
    kind: np.ndarray  # (blocks,)
    examples: np.ndarray  # (kinds,) a block of each
    matrices: np.ndarray  # (kinds, length, length)

    @classmethod
    def of(cls, pieces: Pieces, bands: np.ndarray) -> Precisions:
        """`bands` is (lags, samples): the entries for sample n and sample n + lag."""
        blocks, length = pieces.blocked(bands.T), pieces.shape[1]
        rounded = blocks.astype(np.float32).reshape(len(blocks), -1)
        kind, examples = distinct(np.column_stack([pieces.layouts[0], rounded]))
        matrices = np.zeros((len(examples), length, length))
        for lag in range(min(len(bands), length)):
            at = np.arange(length - lag)
            matrices[:, at, at + lag] = matrices[:, at + lag, at] = blocks[examples, : length - lag, lag]
        return cls(pieces, kind, examples, matrices)

    def times(self, matrices: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """A matrix for each kind, times (blocks, length, columns)."""
        if len(matrices) in (1, len(blocks)):
            return matrices @ blocks
        if len(matrices) > _FEW_KINDS:
            return matrices[self.kind] @ blocks
        result = np.empty(blocks.shape)
        for index, matrix in enumerate(matrices):
            result[self.kind == index] = matrix @ blocks[self.kind == index]
        return result


class _Conditioned(NamedTuple):
    """For a prior covariance K and a precision G, each (..., size, size)."""

    prior: np.ndarray
    inverse: np.ndarray  # (I + G K)^-1
    marginal: np.ndarray  # (K + G^-1)^-1
    log_det: np.ndarray  # of I + G K

    @classmethod
    def of(cls, prior: np.ndarray, precision: np.ndarray) -> _Conditioned:
        whole = precision @ prior + np.eye(prior.shape[-1])
        inverse = np.linalg.inv(whole)
        return cls(prior, inverse, inverse @ precision, np.linalg.slogdet(whole)[1])

    @property
    def covariance(self) -> np.ndarray:
        return self.prior @ self.inverse


class Process:
    """The posterior under one kernel. Vectors are in the pieces' sorted order."""

    def __init__(self, kernel: Kernel, precisions: Precisions, linear: np.ndarray) -> None:
        pieces = self.pieces = precisions.pieces
        self.kernel, self.precisions = kernel, precisions
        self.distances = pieces.layouts[1][pieces.layouts[0][precisions.examples]]
        prior = (1 - kernel.smooth) * np.eye(pieces.shape[1]) + np.zeros(self.distances.shape)
        if kernel.smooth:
            self.correlation = kernel.correlation(self.distances)
            prior += kernel.smooth * (1 - kernel.likeness) * self.correlation
        self.own = _Conditioned.of(prior, precisions.matrices)
        self.log_det = float(self.own.log_det[precisions.kind].sum())
        weights = precisions.times(self.own.inverse, pieces.blocked(linear[:, None]))
        self.shared = bool(kernel.likeness and len(pieces.knots))
        if self.shared:
            self.hats = pieces.blocked(pieces.interpolation)
            self.pulls = precisions.times(self.own.marginal, self.hats)
            self.gaps = pieces.gaps
            prior = kernel.smooth * kernel.likeness * kernel.correlation(self.gaps)
            self.common = _Conditioned.of(prior, _inner(self.hats, self.pulls))
            self.log_det += float(self.common.log_det)
            weights -= self.pulls @ (self.common.covariance @ _inner(self.hats, weights))
        self._weights = weights
        self.weights = pieces.flat(weights)[:, 0]  # the prior's inverse covariance times the mean
        self.mean = pieces.flat(self._spread(self.own.prior, self.shared and self.common.prior))[:, 0]
        self.evidence = (linear @ self.mean - self.log_det) / 2

    @property
    def penalty(self) -> float:
        """The BIC's, for the kernel's variables that are in use."""
        count = 3 * bool(self.kernel.smooth) + self.shared
        return count * math.log(len(self.mean)) / 2

    @property
    def score(self) -> float:
        return self.evidence - self.penalty

    def marginal(self, columns: np.ndarray) -> np.ndarray:
        """x' (prior + G^-1)^-1 x for (samples, columns)."""
        return self._marginal(self.pieces.blocked(columns))

    def covariances(self, lags: int) -> np.ndarray:
        """(lags + 1, samples): of sample n and sample n + lag, within a block."""
        own, (count, length) = self.own.covariance, self.pieces.shape
        bands = np.zeros((count, length, lags + 1))
        if self.shared:
            left = self.precisions.times(self.own.inverse.mT, self.hats)
            right = left @ self.common.covariance
        for lag in range(min(lags + 1, length)):
            bands[:, : length - lag, lag] = own.diagonal(lag, 1, 2)[self.precisions.kind]
            if self.shared:
                bands[:, : length - lag, lag] += np.vecdot(left[:, lag:], right[:, : length - lag])
        return self.pieces.flat(bands).T

    def scoring_step(self) -> np.ndarray:
        """Of the kernel's variables within their bounds, by average information (Gilmour et al. 1995)."""
        kernel, counts = self.kernel, np.bincount(self.precisions.kind)
        own = _slopes(kernel, self.distances, self.correlation, 1 - kernel.likeness, -1)
        own[0] = own[0] - np.eye(self.pieces.shape[1])
        marginal = self.own.marginal * counts[:, None, None]
        common: list = [False] * len(own)
        if self.shared:
            common = _slopes(kernel, self.gaps, kernel.correlation(self.gaps), kernel.likeness, 1)
            np.subtract.at(
                marginal, self.precisions.kind, self.pulls @ self.common.covariance @ self.pulls.mT
            )
        traces = np.array([np.vdot(marginal, slope) for slope in own])
        if self.shared:
            traces += [np.vdot(self.common.marginal, slope) for slope in common]
        moves = np.concatenate([self._spread(*pair) for pair in zip(own, common, strict=True)], axis=2)
        gradient = (_inner(moves, self._weights)[:, 0] - traces) / 2
        low, high = np.array(kernel_bounds(self.pieces))
        free = ~(((kernel <= low) & (gradient < 0)) | ((kernel >= high) & (gradient > 0)))
        free[1] &= self.shared
        information = (self._marginal(moves) / 2 + np.diag(_DAMPING))[np.ix_(free, free)]
        step = np.zeros(len(kernel))
        step[free] = np.linalg.solve(information, gradient[free])
        return step * (step @ gradient > _SETTLED) / max(abs(step[2]) / _LONGEST_STEP, 1)

    def _spread(self, own: np.ndarray, common: Any) -> np.ndarray:
        """(K + H U H') times the weights, for these K and U."""
        result = self.precisions.times(own, self._weights)
        return result + self.hats @ (common @ _inner(self.hats, self._weights)) if self.shared else result

    def _marginal(self, blocks: np.ndarray) -> np.ndarray:
        result = _inner(blocks, self.precisions.times(self.own.marginal, blocks))
        if self.shared:
            at_knots = _inner(self.pulls, blocks)
            result -= at_knots.T @ self.common.covariance @ at_knots
        return result


def improved(kernel: Kernel, precisions: Precisions, linear: np.ndarray, review: bool) -> Process:
    """A step up the evidence. A `review` also asks whether the factor is white, and whether it is shared."""
    pieces, best = precisions.pieces, Process(kernel, precisions, linear)
    low, high = kernel_bounds(pieces)

    def stepped(start: Process) -> Process:
        if not start.kernel.smooth:
            return start
        step = start.scoring_step()
        for share in (1, 0.25) if step.any() else ():
            moved = Kernel(*np.clip(start.kernel + share * step, low, high).tolist())
            trial = Process(moved if moved.smooth else WHITE, precisions, linear)
            if trial.score > start.score:
                return trial
        return start

    def best_of(kernels: list[Kernel]) -> Process:
        return max((Process(each, precisions, linear) for each in kernels), key=lambda each: each.score)

    best = stepped(best)
    if not review:
        return best
    rivals = [best]
    if not kernel.smooth:
        scales = np.linspace(math.log(pieces.spacing), math.log(pieces.extent / 2), _TRIED_TIMESCALES)
        grid = [Kernel(0.6, 0.0, scale, 1.5) for scale in np.clip(scales, low[2], high[2]).tolist()]
        rivals.append(stepped(stepped(best_of(grid))))
        if len(pieces.knots) and rivals[-1].score < best.score:  # it may be smooth only across series
            rivals.append(stepped(best_of([each._replace(likeness=1.0) for each in grid])))
    else:
        rivals.append(Process(WHITE, precisions, linear))
    if len(pieces.knots) and (best := max(rivals, key=lambda each: each.score)).kernel.smooth:
        rival = best_of([best.kernel._replace(likeness=0.0 if best.shared else _TRIED_LIKENESS)])
        rivals.append(stepped(stepped(rival)) if rival.evidence > best.evidence else rival)
    return max(rivals, key=lambda each: each.score)


def _slopes(kernel: Kernel, distances: np.ndarray, correlation: np.ndarray, share: float, sign: int) -> list:
    """Of smooth * share * correlation in each variable, where the share's own in the likeness is `sign`."""
    logs = distances - kernel.log_timescale
    falling = kernel.smooth * share * correlation * np.exp(kernel.power * logs)
    return [share * correlation, sign * kernel.smooth * correlation, kernel.power * falling, -logs * falling]


def _inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Of (blocks, length, columns), over all the samples."""
    size = math.prod(left.shape[:2])
    return left.reshape(size, -1).T @ right.reshape(size, -1)
