"""Data that the model was not told enough about: time, repeated rows, binary values, counts and depths."""

from collections.abc import Collection, Iterator

import numpy as np

from probgm.data.timeline import Timeline
from probgm.data.views import place_of
from probgm.errors import Message, Remedy, listed
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.coding import Coding, View
from probgm.gfa.data.study import Samples, Study
from probgm.gfa.posterior.labelled import factor_names
from probgm.gfa.posterior.local import infer
from probgm.gfa.posterior.predict import factor_moments

SERIAL = "The residuals of neighbouring rows correlate"
_SERIAL = 0.15  # at lag 1; it narrows intervals by 14% where the factors are slow
_SERIAL_ROWS, _SERIAL_CELLS, _SERIAL_COLUMNS = 64, 1 << 17, 64  # that are looked at
_ROWS = 2000  # that are enough to tell a kind of value, or a correlation; of a stream, the first so many
_ROUNDING = 1e-9  # of values that have been to the modelled scale and back
_KEY_COLUMNS = (1, 8, None)  # rows that differ in the first so many need not be compared further
_BY_CHANCE = 1e-3
_MANY_REPEATS = 0.05  # of the rows; fewer are no surprise in correlated columns of a few levels
_FOLLOWS = 0.8  # a correlation
_ONE_SIGN = 0.9  # of a view's loadings
_FAR, _MANY_WIDE = 5.0, 0.01  # standard errors, and a share of the features
_OVERDISPERSED = 1.5  # the noise variance over the mean, in a tenth of the features


def suitability_notes(study: Study, estimate: Estimate, chosen: Collection[str]) -> list[str]:
    """`chosen` are the views whose likelihood the user has named."""
    samples, notes = _at_hand(study), list[str]()
    for name, view in samples.views.items():
        notes += _repeated_rows(study.codings[name], view, samples, study.variances[name])
    if not notes:  # a repeat is often the next row
        notes += _serial_noise(samples, estimate, study.timeline)
    for name, view in samples.views.items():
        coding = study.codings[name]
        counts = coding.family.takes_offsets and name not in study.typical_log_depths
        if coding.family.conjugate and name not in chosen:
            likelihood = _better_likelihood(coding, view, samples.design, estimate)
            counts = likelihood in ("poisson", "negative_binomial")
            if likelihood:
                kind = "counts" if counts else "0 or 1"
                problem = f"The values of {place_of(name)} are {kind}, and were fitted as Gaussian."
                remedy = Remedy("Use {likelihoods}.", likelihoods={name: likelihood})
                notes.append(Message(problem, remedy, "Naming it as 'gaussian' ends this warning."))
        if counts:
            notes += _depth_factor(coding, samples, estimate)
        if coding.family.wider is not None:
            notes += _overdispersion(coding, samples, estimate)
    return notes


def _serial_noise(samples: Samples, estimate: Estimate, timeline: Timeline | None) -> Iterator[str]:
    """In the views whose noise was fitted as white.

    Rows that are sorted by class have factors that depend on the row before, but not residuals.
    """
    count = max(_SERIAL_ROWS, _SERIAL_CELLS // sum(len(view.mean) for view in estimate.views.values()))
    series = np.zeros(len(samples.names)) if timeline is None else timeline.series
    rows = (np.arange(len(series)) if timeline is None else np.lexsort((timeline.points[:, 0], series)))[
        :count
    ]
    orders = map(len, estimate.dynamics.partials) if estimate.dynamics else [0] * len(estimate.views)
    white = [name for name, order in zip(estimate.views, orders, strict=True) if not order]
    views = {name: view.take(rows) for name, view in samples.views.items() if view.family.conjugate}
    if not views.keys() & white or (timeline is not None and len(timeline.axes) > 1):
        return
    design, follows = samples.design[rows], np.diff(series[rows]) == 0
    some = Samples(samples.names[rows], views, design, {}, {})
    factors = estimate.factors[0][rows] if estimate.factors else factor_moments([estimate], some)[0]
    factors, found = np.hstack([design[:, : estimate.n_terms], factors]), {}
    for name, view in ((name, view) for name, view in views.items() if name in white):
        columns = slice(None, None, view.values.shape[1] // _SERIAL_COLUMNS + 1)
        seen = view.mask()[:, columns]
        residuals = (view.values[:, columns] - factors @ estimate.views[name].mean[columns].T) * seen
        pairs = follows @ (1.0 * (seen[1:] & seen[:-1]))
        if not (usable := pairs > 1).any():
            continue
        variances = np.maximum((residuals**2).sum(axis=0) / np.maximum(seen.sum(axis=0), 1), 1e-300)
        middle = float(
            np.median((follows @ (residuals[1:] * residuals[:-1]) / variances)[usable] / pairs[usable])
        )
        # Taking out each group's mean makes neighbours' residuals oppose each other.
        excess = abs(middle) - (middle < 0) * design.shape[1] / len(samples.names)
        if excess > max(_SERIAL, _FAR / np.sqrt(pairs.mean() * min(len(pairs), _SERIAL_COLUMNS // 8))):
            found[name] = middle
    if found:
        name = max(found, key=lambda name: abs(found[name]))
        remedy = Remedy("Say when each sample was taken, with {times} or {series}.", times=..., series=...)
        yield Message(
            f"{SERIAL}: by {found[name]:.2f} in {place_of(name)}. Such noise passes for factors, and makes "
            "intervals too narrow.",
            remedy if timeline is None else "It is modelled only at equal steps, with most cells observed.",
        )


def _at_hand(study: Study) -> Samples:
    if study.streamed is None:
        return study.samples
    samples = study.samples
    rows = min(len(samples.names), _ROWS, next(study.streamed.spans()).stop)
    [(span, views)] = study.pieces(at=[slice(0, rows)])
    return Samples(samples.names[span], views, samples.design[span], {}, {})


def _as_given(
    coding: Coding, view: View, design: np.ndarray, rows: slice | np.ndarray, width: int | None = None
) -> np.ndarray:
    """Some rows of the first fitted columns in the data's units, with NaN for missing."""
    columns, values = coding.fitted[:width], view.values[rows, :width]
    if coding.family.conjugate:
        values = values * coding.scale[columns] + np.dot(design[rows], coding.baseline[:, columns])
    if len(view.incomplete) or not view.present.all():
        return np.where(view.mask(rows)[:, :width], values, np.nan)
    return values


def _spaced(count: int) -> slice:
    return slice(None, None, count // _ROWS + 1)


def _better_likelihood(coding: Coding, view: View, design: np.ndarray, estimate: Estimate) -> str | None:
    first = int(view.present.argmax())
    for rows in (slice(first, first + 1), _spaced(len(design))):
        values = _as_given(coding, view, design, rows)
        if (np.abs(values - np.abs(np.rint(values))) > _ROUNDING * (1 + np.abs(values))).any():
            return None
    if np.isnan(values).all():
        return None
    least, most, columns = round(np.nanmin(values)), round(np.nanmax(values)), coding.fitted
    if most == 1:
        return "bernoulli"
    mean, scale = coding.mean[columns], coding.scale[columns] ** 2
    variance = estimate.totals(coding.name) * scale
    # Ratings have a few levels and vary less than counts do. Counts far from 0 are near normal.
    ratings = most <= 10 and (least > 0 or np.median(variance / mean) < 0.8)
    if ratings or np.median(variance / mean**2) < 1 / 3**2:
        return None
    dispersion = np.quantile(scale / estimate.views[coding.name].noise / mean, 0.9)
    return (
        "negative_binomial"
        if dispersion > _OVERDISPERSED or np.median(variance / mean) > 2 * _OVERDISPERSED
        else "poisson"
    )


def _depth_factor(coding: Coding, samples: Samples, estimate: Estimate) -> Iterator[str]:
    """A factor that moves nearly all of a view's counts one way, and follows the log of their total."""
    rising = (estimate.loadings(coding.name) > 0).mean(axis=0)
    if not (one_sign := np.maximum(rising, 1 - rising) >= _ONE_SIGN).any():
        return
    rows = _spaced(len(samples.names))
    views = {name: view.take(rows) for name, view in samples.views.items()}
    factors = factor_moments([estimate], Samples(samples.names[rows], views, samples.design[rows], {}, {}))[0]
    counts = _as_given(coding, samples.views[coding.name], samples.design, rows)
    expected = ~np.isnan(counts) @ coding.mean[coding.fitted]
    if (seen := expected > 0).sum() < 10:
        return
    depths = np.log((np.nansum(counts[seen], axis=1) + 0.5) / expected[seen])
    design = samples.design[rows][seen]
    depths -= design @ np.linalg.lstsq(design, depths)[0]  # factors are what groups and covariates leave
    factors = factors[seen] - factors[seen].mean(axis=0)
    sizes = np.linalg.norm(factors, axis=0) * np.linalg.norm(depths)
    correlations = np.abs(depths @ factors) / np.maximum(sizes, 1e-300) * one_sign
    if correlations.max() >= _FOLLOWS:
        yield Message(
            f"{factor_names(estimate.n_factors)[correlations.argmax()]} follows the total count, or "
            f"sequencing depth, of {place_of(coding.name)}: their correlation is {correlations.max():.2f}.",
            Remedy(
                "If that is technical, give each sample's total as {offsets} of a count view.", offsets=...
            ),
        )


def _overdispersion(coding: Coding, samples: Samples, estimate: Estimate) -> Iterator[str]:
    """Features whose squared residuals sum to far more than their likelihood allows."""
    rows, name = _spaced(4 * len(samples.names)), coding.name
    views = {key: view.take(rows) for key, view in samples.views.items()}
    sums = np.zeros((3, len(coding.fitted)))
    for local in infer(estimate, views, samples.design[rows], new=False):
        at, view = local.chunk.rows, views[name]
        mean, variance = coding.family.conditional(
            local.factors.mean @ estimate.views[name].mean.T + view.offset(at)
        )
        parts = (view.values[at] - mean) ** 2, variance, 2 * variance**2 + variance
        sums += [(part * view.mask(at)).sum(axis=0) for part in parts]
    found, allowed, spread = sums
    wide = (found > _OVERDISPERSED * allowed) & (found - allowed > _FAR * np.sqrt(spread))
    if wide.mean() > _MANY_WIDE:
        yield Message(
            f"{wide.sum()} features of {place_of(name)} vary more than its {coding.family.name} "
            "likelihood allows. That passes for factors, and makes intervals too narrow.",
            Remedy("Use {likelihoods}.", likelihoods={name: coding.family.wider}),
        )


def _repeated_rows(coding: Coding, view: View, samples: Samples, variances: np.ndarray) -> Iterator[str]:
    """Rows of one view that equal an earlier one, beyond what its columns' ties would give by chance."""
    rows = np.flatnonzero(view.present)
    for width in _KEY_COLUMNS:
        at = rows if len(rows) < len(view.present) else slice(None)
        values, columns = _as_given(coding, view, samples.design, at, width), coding.fitted[:width]
        units = np.abs(coding.mean[columns]) + coding.scale[columns] * np.sqrt(variances[:width])
        weights = np.sqrt(np.arange(len(columns)) + np.pi) / units
        keys = np.dot(values, weights)
        if np.isnan(keys).any():
            keys = np.where(np.isnan(values), np.e * units, values) @ weights
        if not (np.diff(np.sort(keys)) <= 1e-13 * len(columns)).any():
            return
        order = np.argsort(keys, kind="stable")
        equal = np.diff(keys[order]) <= 1e-13 * len(columns)
        tied = np.sort(order[np.append(equal, False) | np.append(False, equal)])
        rows = rows[tied]
    levels = np.rint(np.nan_to_num(values[tied] / units, nan=np.e) / _ROUNDING + 1 / np.pi)
    _, first, kind = np.unique(levels, axis=0, return_index=True, return_inverse=True)
    later = np.flatnonzero(first[kind] != np.arange(len(rows)))
    others = np.setdiff1d(np.flatnonzero(view.present), rows[later])
    chances = _log_frequencies(
        values[tied][later], _as_given(coding, view, samples.design, others[_spaced(len(others))]), units
    )
    surprising = np.nansum(chances, axis=1) + 2 * np.log(view.present.sum()) < np.log(_BY_CHANCE)
    continuous = np.nansum(np.where(chances < np.log(_MANY_REPEATS), 1, -1) * ~np.isnan(chances), axis=1) > 0
    if surprising.sum() < _MANY_REPEATS * view.present.sum():
        surprising &= continuous
    if len(later := later[surprising]):
        names = samples.names[rows]
        copies, originals = listed(names[later]), listed(names[first[kind[later]]])
        yield Message(
            f"Samples {copies} repeat {originals} in {place_of(coding.name)}. "
            "Noise that is copied passes for factors, and makes intervals too narrow.",
            "Keep each row once, and write its copies in that view as missing.",
        )


def _log_frequencies(values: np.ndarray, reference: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Of each value among its column's `reference` values; NaN where it is missing."""
    logs, ordered = np.empty(values.shape), np.sort(reference.T, axis=1)
    for d, (column, unit) in enumerate(zip(ordered, _ROUNDING * units, strict=True)):
        count = np.searchsorted(column, values[:, d] + unit) - np.searchsorted(column, values[:, d] - unit)
        logs[:, d] = np.log(np.maximum(count, 1) / max(np.searchsorted(column, np.inf), 1))
    return np.where(np.isnan(values), np.nan, logs)
