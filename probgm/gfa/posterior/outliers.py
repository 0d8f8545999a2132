"""The update of the wild rows and cells, given a fit. It alternates with the solver, which holds them fixed.

Both are set at their posterior mode under `priors/contamination.py`.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from probgm.data.shards import Shards
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.coding import Coding, View
from probgm.gfa.data.reweigh import baselines, contamination, gaussian_views, modelled_cells
from probgm.gfa.data.study import Samples, Study
from probgm.gfa.data.wild import BLOCK_ROWS, Wild
from probgm.gfa.posterior.row_factors import Candidates, dependence, held_out_squares
from probgm.gfa.posterior.wild_modes import Modes, Rows
from probgm.priors.contamination import CHANCE, MOST_WEIGHT, Contamination

_EXAMINED_CELLS, _EXAMINED_BLOCKS = 400_000, (3, 12)  # for a first look at a study
_LEVEL_STEPS = 20
_SHAPE_ROWS = 2000
_TAIL, _SKEWED = 0.05, 3  # one such quantile is so many times as far from the median as the other


class _Pass(NamedTuple):
    squares: np.ndarray  # (views, samples), as in `Rows`
    counts: np.ndarray
    cells: dict[str, list[np.ndarray]]  # the wild cells' rows, features and modelled values
    far: Candidates


def looks_wild(study: Study, estimate: Estimate, shards: Shards) -> bool:
    """Whether to look further, judged by the rows that have the largest values."""
    if study.wild:
        return True
    exempt = dict.fromkeys(gaussian_views(study), np.empty(0, int))
    modes, found = Modes(contamination(study), estimate, study, exempt), False
    for design, views in _largest_rows(study):
        rows = {name: Rows.of(views[name]) for name in exempt}
        factors, changed = modes.step(rows, views, design, np.arange(len(design)))
        found |= bool(changed.any()) or any(own.weights.min() < 1 for own in rows.values())
        # A row that has a factor to itself is too far out for N(0, I).
        found |= np.vecdot(factors, factors).max() > chdtri(
            max(estimate.n_factors, 1), CHANCE / study.n_samples
        )
    return bool(shards.sum(float(found)))


def _largest_rows(study: Study) -> Iterator[tuple[np.ndarray, dict[str, View]]]:
    """The design and the views of the blocks that stand out most in any view."""
    samples = study.samples
    width = sum(map(len, study.variances.values()))
    count = int(np.clip(_EXAMINED_CELLS // (BLOCK_ROWS * width), *_EXAMINED_BLOCKS))
    if study.blocks is None or len(samples.names) <= count * BLOCK_ROWS:
        yield from ((samples.design[span], views) for span, views in study.pieces(cells=1 << 30))
        return
    spans = study.blocks.largest(count)
    if study.streamed is None:
        rows = np.r_[tuple(spans)]
        yield samples.design[rows], {name: view.take(rows) for name, view in samples.views.items()}
    else:
        yield from ((samples.design[span], views) for span, views in study.pieces(at=spans))


def update(
    study: Study, estimate: Estimate, proposing: bool, bounded: bool, shards: Shards
) -> tuple[dict[str, Wild], float]:
    """The wild rows and cells of every Gaussian view, and how many nats the changes are worth.

    While `proposing`, the rows that have factors to themselves are weighted as they would be without those.
    `bounded` says that every factor allowed is in use, so that the residuals may hold others.
    """
    old = {name: study.wild.get(name, Wild()) for name in gaussian_views(study)}
    prior, exempt = contamination(study, shards), {name: own.exempt for name, own in old.items()}
    squares, counts, cells, far = _pass(study, Modes(prior, estimate, study, exempt))
    at, widths = np.s_[:, far.positions], [len(study.variances[name]) for name in old]
    if bounded:
        prior = prior._replace(caution=dependence(far, widths))
    if proposing and estimate.n_factors:
        eager = prior._replace(wild_rows=prior.n_rows)
        held_out = held_out_squares(eager, far, widths, estimate.n_factors, squares[at], counts[at])
        if prior.wild_rows or shards.sum((prior.weights(held_out, counts[at]) < 1).sum()):
            squares[at] = held_out
    prior, squares = _rate_and_levels(prior, squares, counts, shards)
    wild, change = {}, 0.0
    for (name, own), sums, count in zip(old.items(), squares, counts, strict=True):
        weights, before = (
            prior.weights(sums, count),
            np.ones(len(sums)) if own.weights is None else own.weights,
        )
        change += (prior.row_objective(weights, sums, count) - prior.row_objective(before, sums, count)).sum()
        weighted = replace(own, weights=weights if shards.sum((weights != 1).sum()) else None)
        new = wild[name] = _with_cells(study, name, weighted, *cells[name])
        width = len(study.codings[name].columns)
        change += prior.cell_penalty * len(np.setxor1d(*(x.rows * width + x.columns for x in (own, new))))
    return wild, float(shards.sum(change))


def _pass(study: Study, modes: Modes) -> _Pass:
    old = {name: modelled_cells(study, name) for name in modes.exempt}
    squares, counts = np.empty((2, len(old), len(study.samples.names)))
    cells: dict[str, list[tuple[np.ndarray, ...]]] = {name: [] for name in old}
    far, n_rows = None, len(study.samples.names)
    for span, views in study.pieces():
        design, rows = study.samples.design[span], {name: Rows.of(views[name]) for name in old}
        for name, (at, features, values) in old.items():
            inside = slice(*np.searchsorted(at, (span.start, span.stop)))
            rows[name].restore(at[inside] - span.start, features[inside], values[inside])
        modes.readmit(rows, views, design)
        factors = modes.settle(rows, views, design)
        positions, sizes = np.arange(span.start, span.stop), np.vecdot(factors, factors)
        top, whitened, residuals = Candidates.among(positions, sizes, n_rows), [], []
        for m, (name, own) in enumerate(rows.items()):
            squares[m, span], counts[m, span] = own.squares, own.counts
            at, features = np.nonzero(own.wild)
            cells[name].append((at + span.start, features, own.values[at, features]))
            view = modes.estimate.views[name]
            terms = modes.estimate.n_terms
            centred = own.values[top] - design[top, :terms] @ view.mean[:, :terms].T
            fitted, root = factors[top] @ view.mean[:, terms:].T, np.sqrt(view.noise)
            residuals.append((centred - fitted) * own.kept(top) * root)
            whitened.append(fitted * root + residuals[-1])
        here = Candidates(
            positions[top],
            sizes[top],
            np.hstack(whitened),
            np.hstack(residuals),
            design[top] / math.sqrt(study.n_samples),
        )
        far = here if far is None else far.with_those_of(here, n_rows)
    assert far is not None
    joined = {name: [*map(np.concatenate, zip(*parts, strict=True))] for name, parts in cells.items()}
    return _Pass(squares, counts, joined, far)


def _rate_and_levels(
    prior: Contamination, squares: np.ndarray, counts: np.ndarray, shards: Shards
) -> tuple[Contamination, np.ndarray]:
    """pi and a factor on each view's tau, jointly with the weights. Returns the prior and `squares` at those.

    Wild rows have lowered tau, which would make all the others quiet. So the median row sets the start.
    """
    if not shards.sum((prior.weights(squares, counts) != 1).sum()):
        return prior._replace(wild_rows=0) if prior.wild_rows else prior, squares
    ratios = [sums[n > 0] / chdtri(n[n > 0], 0.5) for sums, n in zip(squares, counts, strict=True)]
    medians = [np.log(np.median(own) + 1e-300) * len(own) if len(own) else 0.0 for own in ratios]
    logs, sizes = shards.sum((np.array(medians), np.array([len(own) for own in ratios])))
    squares = squares / np.exp(logs / sizes)[:, None]
    for _ in range(_LEVEL_STEPS):
        weights = prior.weights(squares, counts)
        totals, cells, count = shards.sum(
            (np.vecdot(weights, squares), counts.sum(axis=1), (weights != 1).sum())
        )
        squares *= (cells / totals)[:, None]
        if count == prior.wild_rows and np.allclose(totals, cells, 1e-3):
            break
        prior = prior._replace(wild_rows=count)
    return prior, squares


def _with_cells(
    study: Study, name: str, old: Wild, rows: np.ndarray, features: np.ndarray, values: np.ndarray
) -> Wild:
    """With these wild cells, given on the modelled scale. Those in columns that are not fitted stay."""
    coding = study.codings[name]
    columns, stay = coding.fitted[features], ~np.isin(old.columns, coding.fitted)
    given = baselines(study, name, rows, features) + values * coding.scale[columns]
    rows, columns, given = (
        np.append(*pair)
        for pair in zip(
            (old.rows[stay], old.columns[stay], old.values[stay]), (rows, columns, given), strict=True
        )
    )
    order = np.lexsort((columns, rows))
    return replace(old, rows=rows[order], columns=columns[order], values=given[order])


def with_exempt_features(study: Study, shards: Shards) -> Study:
    """Marks the features whose remote values are their nature: the skewed, and those of mostly one value."""
    names, stride = gaussian_views(study), study.n_samples // _SHAPE_ROWS + 1

    def votes(span: slice, view: View, coding: Coding) -> np.ndarray:
        """Each feature's values in some rows, counted for or against it."""
        rows, columns = slice(None, None, min(stride, len(view.values) // 128 + 1)), coding.fitted
        values = view.values[rows] * coding.scale[columns]
        values += study.samples.design[span][rows] @ coding.baseline[:, columns]
        ordered = np.sort(np.where(view.mask(rows), values, np.nan), axis=0)
        counts, every = (~np.isnan(ordered)).sum(axis=0), np.arange(len(columns))
        low, middle, high = (
            ordered[np.rint(q * (counts - 1)).astype(int), every] for q in (_TAIL, 0.5, 1 - _TAIL)
        )
        short, long = np.sort([middle - low, high - middle], axis=0)
        tied = 2 * (np.abs(ordered - middle) < 1e-9 * np.fmax.reduce(np.abs(ordered))).sum(axis=0) >= counts
        return np.where(tied | (long > _SKEWED * short), counts, -counts)

    totals = shards.sum_over(
        [votes(span, views[name], study.codings[name]) for name in names] for span, views in study.pieces()
    )
    wild = {
        name: replace(study.wild.get(name, Wild()), exempt=np.flatnonzero(own > 0))
        for name, own in zip(names, totals, strict=True)
    }
    return replace(study, wild=wild)


def screened(study: Study, estimate: Estimate, samples: Samples) -> tuple[Samples, np.ndarray]:
    """New samples with their wild rows weighted and wild cells left out, at the rates met in training.

    Also returns what each one's log density gains beyond that of its remaining cells at a weight of 1, with
    the weight summed out by Laplace's method.
    """
    extra, views = np.zeros(len(samples.names)), dict(samples.views)
    if not (names := [name for name in gaussian_views(study) if name in views]):
        return samples, extra
    prior = contamination(study, new=True)
    rows = {name: Rows.of(views[name], fitted=False) for name in names}
    exempt = {name: study.wild.get(name, Wild()).exempt for name in gaussian_views(study)}
    Modes(prior, estimate.for_new_samples, study, exempt, new=True).settle(rows, views, samples.design)
    if not study.wild and not any(own.wild.any() or (own.weights != 1).any() for own in rows.values()):
        return samples, extra
    for name, own in rows.items():
        coding, (at, features) = study.codings[name], np.nonzero(own.wild)
        cells = prior.cell_density(own.values[at, features], 0, np.sqrt(study.variances[name][features]))
        extra += np.bincount(at, cells - np.log(coding.scale[coding.fitted[features]]), len(extra))
        width = own.weights * np.sqrt(4 * math.pi / np.maximum(own.counts, 1))
        extra += (own.weights != 1) * (np.log(np.minimum(width, MOST_WEIGHT)) - prior.row_penalty)
        extra += own.counts * np.log(own.weights) / 2
        extra -= (own.counts > 0) * -math.log1p(-prior.rate) + own.counts * np.logaddexp(
            0, -prior.cell_penalty
        )
        views[name] = own.view(views[name], np.arange(len(extra)))
    return replace(samples, views=views), extra
