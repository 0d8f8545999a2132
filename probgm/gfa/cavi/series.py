"""The pass over rows that are in series. q(Z) is a Gaussian process for each factor, independent of the rest.

Views with serial noise are in `serial_noise.py`. The others go through the chunks of any other fit.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probgm.data.timeline import Timeline
from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.dynamics import Dynamics
from probgm.gfa.cavi.factors import Factors, ViewMoments, linear_terms, responses, row_precisions
from probgm.gfa.cavi.problem import Chunk, Problem
from probgm.gfa.cavi.process import WHITE, Precisions, Process, improved
from probgm.gfa.cavi.pseudo import carry, inferred_at, pseudo_at, rows_of, trusted
from probgm.gfa.cavi.rotation import ProcessTerm
from probgm.gfa.cavi.serial_noise import Moments, SerialView, serial_block
from probgm.gfa.cavi.statistics import Carried, Statistics, Sums, add_chunk, finish
from probgm.gfa.cavi.steps import VariableStep
from probgm.gfa.cavi.stream import Unexplained, chunk_residual, row_squares
from probgm.gfa.data.coding import View
from probgm.gfa.data.study import Study
from probgm.priors.autoregression import Lags, highest_order, lags_of
from probgm.priors.pieces import Pieces
from probgm.priors.smooth import Kernel

_REVIEW_EVERY = 4  # passes at first, and later twice as many
_FIRST_PASSES = 2  # for rows that start from nothing
_SAME_FACTOR = 0.5  # of a factor's values, carried into the next pass's


class SeriesState(NamedTuple):
    """What one pass leaves for the next, in the pieces' order."""

    factors: Moments  # of the rows that have data
    kernels: Sequence[Kernel | None]  # None for a new factor
    partials: Sequence[np.ndarray]
    age: int = 0


class Passed(NamedTuple):
    state: SeriesState
    statistics: Statistics
    processes: Sequence[Process]
    precision: np.ndarray  # (samples, K) of the terms that stand in for the data
    penalty: float  # in its bound, for the kernels and the autoregressions


def in_series(problem: Problem, study: Study) -> Problem:
    """The problem with these passes in place of its chunks."""
    assert study.timeline is not None
    pieces, samples = Pieces.of(study.timeline.points, study.timeline.series), study.samples
    rows = slice(None) if (np.diff(pieces.order) == 1).all() else pieces.order
    views, order = (
        [view.take(rows) for view in samples.views.values()],
        highest_order(pieces.follows(pieces.step)),
    )
    most = [order * view.can_be_serial for view in views]
    blocks = [serial_block(block) if own else block for block, own in zip(problem.blocks, most, strict=True)]
    problem = replace(problem, chunks=[], blocks=blocks, in_series=True)
    series = Series(
        pieces,
        np.arange(len(pieces.order)),
        views,
        samples.design[rows, : problem.n_terms],
        most,
        pieces.step,
    )
    return replace(problem, stream=SeriesPasses(series, problem, study.timeline))


class Series:
    """Some views at the samples `at`, which rise in the pieces' order. A view's `most` order may be 0.

    `step` is the time that one lag of the noise stands for.
    `known` has the precision and the linear term, each (samples, K), of whatever else bears on the factors.
    """

    def __init__(
        self,
        pieces: Pieces,
        at: np.ndarray,
        views: Sequence[View],
        design: np.ndarray,
        most: Sequence[int],
        step: float,
        known: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self.pieces, self.at, self.views, self.design, self.known = pieces, at, views, design, known
        follows, self.most = pieces.follows(step)[at] & (np.diff(at, prepend=-2) == 1), max(most, default=0)
        self.lags: dict[int, Lags] = {}
        alike: dict[bytes, Lags] = {}
        for m in np.flatnonzero(most).tolist():
            scales = np.sqrt(views[m].weigh(1.0 * views[m].present[:, None])[:, 0])
            key = np.append(scales, most[m]).tobytes()
            self.lags[m] = alike[key] = alike.get(key) or Lags.of(follows, views[m].present, scales, most[m])
        self.others = [m for m in range(len(views)) if m not in self.lags]

    @cached_property
    def _single(self) -> list[View]:
        return [replace(view, values=view.values.astype("float32")) for view in self.views]

    def at_rest(self, moments: Sequence[ViewMoments]) -> SeriesState:
        size, terms = moments[0].mean.shape[1], self.design.shape[1]
        mean = np.pad(self.design, ((0, 0), (0, size - terms)))
        partials = [np.zeros((0, len(each.mean))) for each in moments]
        return SeriesState(
            Moments(mean, np.zeros((self.most + 1, *mean.shape))), [None] * (size - terms), partials
        )

    def chunks(self, size: int) -> list[Chunk]:
        views = [self.views[m] for m in self.others]
        tiles = stacks.tiles(len(self.at), stacks.tile_length(size)) if views else ()
        return [Chunk(views, self.design, rows, rows.stop - rows.start, uniform=False) for rows in tiles]

    def serial(self, moments: Sequence[ViewMoments], state: SeriesState) -> dict[int, SerialView]:
        views = self._single if moments[0].block.dtype == np.float32 else self.views
        return {m: SerialView(views[m], lags, moments[m], state.partials[m]) for m, lags in self.lags.items()}

    def run(
        self, moments: Sequence[ViewMoments], state: SeriesState, last: Carried, learning: bool
    ) -> Passed:
        """Update each factor in turn; and while `learning`, its kernel and the noise's autoregression."""
        (mean, covariances), terms = state.factors, self.design.shape[1]
        review, serial = (
            state.age % (_REVIEW_EVERY * (1 + (state.age > 2 * _REVIEW_EVERY))) == 0,
            self.serial(moments, state),
        )
        if learning:
            serial = {m: view.refitted(state.factors, review) for m, view in serial.items()}
        values = {m: view.weighted_values(mean) for m, view in serial.items()}
        linear, packed = self._other_terms([moments[m] for m in self.others], state.factors)
        for m, (weighted, _) in values.items():
            linear += weighted @ moments[m].weighted_mean.astype(weighted.dtype)
        coupling = _Coupling(packed, list(serial.values()), *mean.shape)

        mean, covariances, processes, stand_in = mean.copy(), np.zeros(covariances.shape), [], []
        for k, kernel in enumerate(state.kernels, start=terms):
            mean[:, k] = 0
            own_bands, others = coupling.of(k, mean)
            bands, pull = np.zeros((len(own_bands), len(self.pieces.order))), np.zeros(len(self.pieces.order))
            bands[:, self.at], pull[self.at] = own_bands, linear[:, k] - others
            if self.known is not None:
                bands[0] += self.known[0][:, k - terms]
                pull += self.known[1][:, k - terms]
            given = kernel or WHITE, Precisions.of(self.pieces, bands), pull
            processes.append(improved(*given, review or kernel is None) if learning else Process(*given))
            mean[:, k] = processes[-1].mean[self.at]
            covariances[..., k] = processes[-1].covariances(self.most)[:, self.at]
            # A row's sum is the precision of a slow change.
            stand_in.append(
                np.sum([band + np.roll(band, lag) * (lag > 0) for lag, band in enumerate(bands)], axis=0)
            )

        partials = [serial[m].partials if m in serial else x for m, x in enumerate(state.partials)]
        state = SeriesState(
            Moments(mean, covariances), [p.kernel for p in processes], partials, state.age + 1
        )
        statistics = self._statistics(moments, state, last, serial, values)
        term = self._term(processes, state.factors, coupling)
        penalty = sum(view.penalty for view in serial.values())
        bound = statistics.bound - term.divergences.sum() - penalty
        penalty += sum(process.penalty for process in processes)
        precision = np.maximum(np.reshape(stand_in, (len(processes), len(self.pieces.order))).T, 0)
        return Passed(state, replace(statistics, bound=bound, term=term), processes, precision, penalty)

    def _other_terms(
        self, moments: Sequence[ViewMoments], last: Moments
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The linear terms (rows, L) and packed precisions of the views whose noise is not serial."""
        (n_rows, size), terms = last.mean.shape, self.design.shape[1]
        linear, packed = (
            np.zeros((n_rows, size)),
            np.zeros((stacks.packed_length(size), n_rows * bool(moments))),
        )
        diagonal = stacks.diagonal(np.arange(len(packed)))
        for chunk in self.chunks(size):
            start = _as_factors(last, chunk, terms)
            pseudo = pseudo_at(chunk, moments, rows_of(chunk, start))
            own_linear = linear_terms(chunk, moments, responses(chunk, pseudo))
            own = row_precisions(chunk, moments, pseudo)[0].astype(float)
            curvature = own[diagonal].T
            own[diagonal] -= 1
            if not chunk.conjugate:  # a row whose Newton step is not trusted gets more curvature
                step = (
                    own_linear - np.einsum("jkn,nk->nj", stacks.unpack(own), start.mean) - start.mean
                ) / curvature
                step[:, :terms] = 0
                extra = curvature * (1 / trusted(chunk, moments, step)[:, None] - 1)
                own[diagonal] += extra.T
                own_linear += extra * start.mean
            linear[chunk.rows], packed[:, chunk.rows] = own_linear, own
        return linear, packed if moments else None

    def _statistics(
        self,
        moments: Sequence[ViewMoments],
        state: SeriesState,
        last: Carried,
        serial: dict[int, SerialView],
        values: dict[int, tuple[np.ndarray, np.ndarray]],
    ) -> Statistics:
        """Its bound lacks the factors' prior."""
        factors, terms = state.factors, self.design.shape[1]
        spread = np.diag(factors.covariances[0].sum(axis=0))
        second = factors.mean.T @ factors.mean + spread
        variables = list(last.variables or (VariableStep.at(each.point) for each in moments))
        views, misfits, bound = {}, {}, 0.0
        if others := [moments[m] for m in self.others]:
            sums = Sums.zero(others, terms)
            for chunk in self.chunks(len(second)):
                sums = add_chunk(
                    sums, chunk, others, inferred_at(chunk, others, _as_factors(factors, chunk, terms))
                )
            found = finish(sums, others, [], Carried([variables[m] for m in self.others]))
            bound = found.bound - (len(self.at) * len(state.kernels) - second.diagonal()[terms:].sum()) / 2
            for i, m in enumerate(self.others):
                views[m], misfits[m], variables[m] = (
                    found.views[i],
                    found.misfits[i],
                    found.carried.variables[i],
                )
        orders: dict[Lags, int] = {}
        for view in serial.values():
            orders[view.lags] = max(view.order, orders.get(view.lags, 0))
        seconds = {lags: factors.seconds(lags, order) for lags, order in orders.items()}
        for m, view in serial.items():
            views[m], misfits[m] = view.statistics(*values[m], factors.mean, seconds[view.lags])
            bound += view.bound
        every = range(len(moments))
        carried = Carried(variables, [state], [each.mean for each in moments])
        return Statistics(
            [views[m] for m in every],
            second,
            spread[terms:, terms:],
            [],
            carried,
            [misfits[m] for m in every],
            bound,
        )

    def _term(self, processes: Sequence[Process], factors: Moments, coupling: _Coupling) -> ProcessTerm:
        terms, size = self.design.shape[1], factors.mean.shape[1]
        mean = np.zeros((len(self.pieces.order), size))
        mean[self.at] = factors.mean
        forms, spreads = np.empty((len(processes), size, size)), coupling.spreads(factors.covariances)[terms:]
        divergences, deficits = np.empty(len(processes)), np.zeros(size)
        for k, process in enumerate(processes):
            own, fixed = terms + k, spreads[k, terms + k, terms + k]
            exact = process.weights @ mean
            exact[own] = max(process.weights @ process.mean, 1e-12)
            divergences[k] = (exact[own] - fixed + process.log_det) / 2 + process.penalty
            # A factor is solved again after a rotation, so mixing others in costs less than its prior says.
            information = process.precisions.matrices.diagonal(0, 1, 2).mean() + 1e-12
            form = process.marginal(mean) * (1 + 1 / information)
            deficits[own] = max(exact[own] - form[own, own], 0)
            form -= np.outer(form[own], form[own]) / max(form[own, own], 1e-300)
            forms[k] = form + np.outer(exact, exact) / exact[own]
        # Turning factors of one kernel must gain nothing, so each makes up what its own form lacks.
        forms += np.eye(size) * (deficits * (1 - np.eye(size)[terms:]))[:, None]
        return ProcessTerm(forms, spreads[:, terms:, terms:], divergences)


class _Coupling:
    """The data's precision of all the factors together, which is banded in the rows."""

    def __init__(
        self, packed: np.ndarray | None, serial: Sequence[SerialView], n_rows: int, size: int
    ) -> None:
        self.packed, self.positions = packed, stacks.unpack(np.arange(stacks.packed_length(size)))
        self.n_lags = 1 + max((view.order for view in serial), default=0)
        totals: dict[tuple[Lags, int, int], np.ndarray] = {}
        for view in serial:
            for term, (lag, matrix) in enumerate(zip(lags_of(view.order), view.precisions, strict=True)):
                totals[view.lags, term, lag] = totals.get((view.lags, term, lag), 0.0) + matrix.astype(float)
        # By lag, the rows' weights (rows, terms) and the matrices (terms, L, L).
        self.terms = []
        for lag in range(self.n_lags):
            keys = [key for key in totals if key[2] == lag]
            weights = np.reshape([lags.weights[term] for lags, term, _ in keys], (len(keys), n_rows))
            self.terms.append((weights.T, np.reshape([totals[key] for key in keys], (len(keys), size, size))))

    def of(self, k: int, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Factor k's own bands (lags, rows), and its rows of the precision times `mean`."""
        bands, product = np.empty((self.n_lags, len(mean))), np.zeros(len(mean))
        for lag, (weights, matrices) in enumerate(self.terms):
            rows, end = weights @ matrices[:, k], len(mean) - lag
            if not lag and self.packed is not None:
                rows += self.packed[self.positions[k]].T
            bands[lag] = rows[:, k]
            product[:end] += np.vecdot(rows[:end], mean[lag:])
            if lag:
                product[lag:] += np.vecdot(rows[:end], mean[:end])
        return bands, product

    def spreads(self, covariances: np.ndarray) -> np.ndarray:
        """(L, L, L): for each factor, the precision's blocks times its covariances, summed."""
        total = 0.0 if self.packed is None else stacks.unpack(self.packed @ covariances[0]).T
        for lag, (weights, matrices) in enumerate(self.terms):
            total = total + (1 + (lag > 0)) * np.tensordot(covariances[lag].T @ weights, matrices, 1)
        return np.asarray(total)


def _as_factors(factors: Moments, chunk: Chunk, terms: int) -> Factors:
    variances = factors.covariances[0, chunk.rows, terms:].T
    return Factors(factors.mean[chunk.rows], np.eye(len(variances))[..., None] * variances, 0.0)


class SeriesPasses:
    """A `Stream` of the training rows."""

    plain = False

    def __init__(self, series: Series, problem: Problem, timeline: Timeline) -> None:
        self.series, self.problem, self.timeline = series, problem, timeline

    def statistics(self, moments: Sequence[ViewMoments], last: Carried) -> Statistics:
        series, state = self.series, self._resumed(moments, last)
        for _ in range(1 if last.rows or not state.kernels else _FIRST_PASSES):
            passed = series.run(moments, state, last, learning=True)
            state = passed.state if last.rows else passed.state._replace(age=0)
        (mean, covariances), terms = state.factors, self.problem.n_terms
        weights = np.reshape([each.weights for each in passed.processes], passed.precision.shape[::-1]).T
        mean, sd, precision, linear = map(
            series.pieces.as_given,
            (
                mean[:, terms:],
                covariances[0, :, terms:] ** 0.5,
                passed.precision,
                weights + passed.precision * mean[:, terms:],
            ),
        )
        kernels = np.array(state.kernels, float).reshape(-1, len(WHITE))
        dynamics = Dynamics(self.timeline, kernels, precision, linear, state.partials)
        return replace(passed.statistics, series=(mean, sd, dynamics))

    def unexplained(
        self, moments: Sequence[ViewMoments], last: Carried, basis: np.ndarray | None
    ) -> Unexplained:
        series, state, terms = self.series, self._resumed(moments, last), self.problem.n_terms
        parts = {m: view.innovations(state.factors.mean) for m, view in series.serial(moments, state).items()}
        variances = [np.zeros(len(each.mean)) for each in moments]
        others, found = [moments[m] for m in series.others], []
        for chunk in series.chunks(state.factors.mean.shape[1]):
            found.append(
                chunk_residual(
                    chunk, others, rows_of(chunk, _as_factors(state.factors, chunk, terms)), "float32"
                )
            )
        for position, m in enumerate(series.others):
            parts[m] = np.vstack([residuals[position] for residuals, _ in found])
            variances[m] += sum(scores[position] for _, scores in found)
        rows = np.hstack([parts[m] for m in range(len(moments))], dtype=np.float32)
        counts = np.array([view.mask().sum(axis=1) for view in series.views], float)
        return Unexplained(np.zeros(0), np.concatenate(variances), row_squares(counts), rows)

    def gram(self) -> np.ndarray:
        raise NotImplementedError  # only for plain rows

    def sample(self, count: int) -> None:
        """Some of a series' rows are no series."""

    def _resumed(self, moments: Sequence[ViewMoments], last: Carried) -> SeriesState:
        """The last pass's state, for the present loadings. Factors may have turned, gone or come."""
        if not last.rows:
            return self.series.at_rest(moments)
        [state], terms = last.rows, self.problem.n_terms
        transform = carry(self.problem, last.loadings, last.weights, moments).transform
        shares, kernels = np.abs(transform[terms:, terms:]), []
        for column in shares.T:
            source = int(column.argmax()) if len(column) else None
            kernels.append(None if source is None or column[source] < _SAME_FACTOR else state.kernels[source])
        factors = Moments(state.factors.mean @ transform, state.factors.covariances @ transform**2)
        return state._replace(factors=factors, kernels=kernels)
