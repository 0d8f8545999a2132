"""Checks of the model against the data: what its residuals and factors should not show.

Each fails where a departure is both beyond chance and large enough to matter. Chance is judged at one level,
shared among the features, pairs or factors that a check looks at.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betainc, fdtrc, ndtri

from probgm.errors import Message, Remedy, counted, listed
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.reweigh import as_given
from probgm.gfa.data.study import Samples, Study
from probgm.gfa.posterior.alignment import varimax
from probgm.gfa.posterior.predict import factor_moments
from probgm.gfa.posterior.uncertainty import leverages
from probgm.inference.diagnostics import Finding

_LEVEL = 1e-3
_MOST_ROWS, _MOST_FEATURES = 2000, 500  # of a view, evenly spaced
_MOST_PAIRED = 1000  # the first so many of those rows
_LEAST = 20  # or features
_KURTOSIS = 1.3  # in excess, at which a 90% interval for a variance covers 80%
_SKEWNESS = 0.5
_MANY = 0.1  # of the features or samples
_CORRELATION = 0.3
_FEW_ROWS = 3
_HALF = 0.5  # of a factor's variance
_MOST = 0.8  # of it; mixed factors that are skewed or binary seldom explain so much of each other
_MOST_BASES = 6  # the strongest factors, of which others may be functions
_PAIRED = 2 / 3  # of a factor's squared loadings
_VARIMAX_STEPS = 30
_SHIFT = 0.3  # standard deviations of the signal, between cells that are missing and the rest


class Residuals(NamedTuple):
    """Of some rows and features of one Gaussian view."""

    view: str
    features: pd.Index
    values: np.ndarray  # (rows, features) in the noise's standard deviations; NaN where missing
    loadings: np.ndarray  # (features, K) in the same units
    signal: np.ndarray  # (rows, features) the factors' part
    present: np.ndarray  # (rows,) whether the sample has this view
    missing: np.ndarray  # (rows, features) in the data as given; `values` lacks wild cells too


def adequacy(study: Study, estimate: Estimate, factors: pd.DataFrame) -> Iterator[Finding]:
    """A fit that does not hold its data has only its factors checked."""
    if len(factors) < _LEAST:
        return
    # The chance levels of most checks are those of independent samples.
    active, independent = estimate.active.any(axis=0), estimate.dynamics is None
    if (used := factors.loc[:, active]).shape[1] and independent:
        yield few_rows(used)
        names = [f"{d} of {name}" for name, c in study.codings.items() for d in c.columns[c.fitted]]
        yield from few_features(estimate.standardised()[:, active], names)
    if used.shape[1] > 1 and independent:
        yield curvature(used.iloc[_some(len(used), _MOST_ROWS)])
    if estimate.tails is None and (views := _residuals(study, estimate)):
        yield shape(views)
        if independent:
            yield dependence(views, leverages(estimate)[1])
            yield from related_rows(views, factors.index[_some(len(factors), _MOST_ROWS)])
        yield from missingness(views)


def _some(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def _residuals(study: Study, estimate: Estimate) -> list[Residuals]:
    if not any(view.family.conjugate for view in study.samples.views.values()):
        return []
    whole, rows, found = study.samples, _some(len(study.samples.names), _MOST_ROWS), []
    views = {name: view.take(rows) for name, view in whole.views.items()}
    samples, terms = Samples(whole.names[rows], views, whole.design[rows], {}, {}), estimate.n_terms
    factors = estimate.factors[0][rows] if estimate.factors else factor_moments([estimate], samples)[0]
    given = as_given(study)
    for name, view in views.items():
        if view.family.conjugate:
            coding, columns = study.codings[name], _some(view.values.shape[1], _MOST_FEATURES)
            roots = np.sqrt(estimate.views[name].noise[columns])
            mean = estimate.views[name].mean[columns] * roots[:, None]
            signal = factors @ mean[:, terms:].T
            values = view.values[:, columns] * roots - signal - samples.design[:, :terms] @ mean[:, :terms].T
            values *= 1 if view.weights is None else np.sqrt(view.weights)[:, None]
            values[~view.mask()[:, columns]] = np.nan
            features = coding.columns[coding.fitted][columns]
            missing = ~given.views[name].mask(rows)[:, columns]
            found.append(Residuals(name, features, values, mean[:, terms:], signal, view.present, missing))
    return found


def few_rows(factors: pd.DataFrame) -> Finding:
    """Whether a few samples have most of a factor's sum of squares, whose shares would be Beta."""
    squares, count = np.sort((factors - factors.median()).to_numpy() ** 2, axis=0), len(factors)
    shares = squares[-_FEW_ROWS:].sum(axis=0) / np.maximum(squares.sum(axis=0), 1e-300)
    sets = np.prod((count - np.arange(_FEW_ROWS)) / (1 + np.arange(_FEW_ROWS)))
    chances = sets * betainc((count - _FEW_ROWS) / 2, _FEW_ROWS / 2, np.maximum(1 - shares, 0))
    if not (failed := (shares > _HALF) & (chances * len(shares) < _LEVEL)).any():
        return Finding("few_rows", "ok", "No factor rests on a few samples.", float(shares.max()))
    message = Message(
        f"{_FEW_ROWS} samples have over half of the variance of {listed(factors.columns[failed])}.",
        "Look at those samples, and at which factors the fit's stability() finds again.",
    )
    return Finding("few_rows", "problem", message, float(shares.max()))


def few_features(loadings: np.ndarray, names: list[str]) -> Iterator[Finding]:
    """Whether a factor stands for one correlation, which cannot fix its two loadings.

    Such factors mix with each other, so varimax first parts them.
    """
    kept = np.argsort(-np.vecdot(loadings, loadings))[:_MOST_ROWS]
    squares = (loadings @ varimax(loadings[kept], [np.arange(loadings.shape[1])], _VARIMAX_STEPS)) ** 2
    top = np.argsort(-squares, axis=0)[:2]
    paired = np.take_along_axis(squares, top, 0).sum(axis=0) > _PAIRED * squares.sum(axis=0)
    if len(squares) >= _LEAST and paired.any():
        example = " and ".join(names[d] for d in top[:, paired.argmax()])
        message = Message(
            f"Pairs of features, such as {example}, take {counted(int(paired.sum()), 'factor')} for "
            "themselves. Each stands for one correlation, so its scores and intervals mean little.",
            "Average such pairs, or see them in the fit's rotate() and leave them out with select().",
        )
        yield Finding("few_features", _status(paired.mean() >= _HALF), message, int(paired.sum()))


def _status(serious: Any) -> Literal["caution", "problem"]:
    return "problem" if serious else "caution"


def curvature(factors: pd.DataFrame) -> Finding:
    """Whether a factor is mostly a polynomial in others, as where the data lie on a curve.

    It is sought among the factors, and along the axes of the strongest that their products explain best.
    K + 1 tight clusters pass for a curve too, though their K factors are real, so the polynomial must do
    better than they do.
    """
    from scipy.cluster.hierarchy import fcluster, ward

    z = ((factors - factors.mean()) / factors.std()).to_numpy()
    most = min(_MOST_BASES, int(np.sqrt(len(z) / 4)))
    white = np.linalg.qr(z[:, : most + 1])[0] * np.sqrt(len(z) - 1)
    explained = np.linalg.qr(_powers(white, 2) - _powers(white, 2).mean(axis=0))[0].T @ white
    axes = white @ np.linalg.eigh(explained.T @ explained)[1]
    each = [(x[:, k], np.delete(x, k, axis=1)[:, :most]) for x in (z, axes) for k in range(x.shape[1])]
    shares, chances = np.transpose([_beyond_linear(*pair) for pair in each])
    tried, failed = np.hstack([z, axes]), (shares > _HALF) & (chances * len(each) < _LEVEL)
    if failed.any():
        clusters = pd.DataFrame(tried).groupby(fcluster(ward(z), z.shape[1] + 1, "maxclust"))
        failed &= clusters.transform("mean").var().to_numpy() < np.maximum(shares, _MOST)
    if not failed.any():
        return Finding("curvature", "ok", "No factor is a smooth function of others.", float(shares.max()))
    nearest = factors.columns[np.unique(np.abs(z.T @ tried[:, failed]).argmax(axis=0))]
    serious = shares[failed].max() > _MOST
    message = Message(
        f"Powers and products of other factors explain much of {listed(nearest)}. The data are curved, with "
        f"fewer causes than factors{'' if serious else ', or else the factors are far from normal'}.",
        "Read those factors together, as one trajectory or a set of types, in the fit's plot.scatter.",
        Remedy("If a Gaussian view is skewed, take logarithms or name its {likelihoods}.", likelihoods=...),
    )
    return Finding("curvature", _status(serious), message, float(shares.max()))


def _powers(bases: np.ndarray, degree: int) -> np.ndarray:
    """Every product of so many columns."""
    return bases[:, list(combinations_with_replacement(range(bases.shape[1]), degree))].prod(axis=2)


def _beyond_linear(values: np.ndarray, bases: np.ndarray) -> tuple[float, float]:
    """The adjusted R^2 that squares and cubes of `bases` add, and its p value."""
    count, linear = len(values), np.column_stack([np.ones(len(values)), bases])
    curved = np.hstack([linear, _powers(bases, 2), _powers(bases[:, : min(3, count // 20)], 3)])
    before, after = (np.sum((values - x @ np.linalg.lstsq(x, values)[0]) ** 2) for x in (linear, curved))
    terms, free = curved.shape[1] - linear.shape[1], count - curved.shape[1]
    chance = fdtrc(terms, free, (before - after) / terms / max(after / free, 1e-300))
    return (before - after * (free + terms) / free) / count, chance


def shape(views: list[Residuals]) -> Finding:
    """Whether many of a view's features have skewed or heavy-tailed residuals, or its rows unequal noise."""
    worst = 0.0
    for view in views:
        values = view.values[:, (~np.isnan(view.values)).sum(axis=0) >= _LEAST]
        if not values.size:
            continue
        counts, centred = (~np.isnan(values)).sum(axis=0), values - np.nanmean(values, axis=0)
        scaled = centred / np.maximum(np.nanstd(centred, axis=0), 1e-300)
        skewness, excess = np.nanmean(scaled**3, axis=0), np.nanmean(scaled**4, axis=0) - 3
        # Squares, as features may lean either way; each has the variance 6 / n by chance.
        chance, far = 6 / counts, -ndtri(_LEVEL / len(views))
        lean, lean_error = np.mean(skewness**2 - chance), np.sqrt(2 * np.mean(chance**2) / len(counts))
        tails, tails_error = excess.mean(), np.sqrt(4 * chance.mean() / len(counts))
        worst = max(worst, float(tails))
        if lean > max(_SKEWNESS**2, 2 * far * lean_error):  # twice, as a square's own tail is long
            found, remedy = (
                f"a skewness of {np.sqrt(lean):.1f}",
                Remedy("Take logarithms, or name its {likelihoods}.", likelihoods=...),
            )
        elif tails > max(_KURTOSIS, 2 * far * tails_error):
            found, remedy = (
                f"an excess kurtosis of {tails:.1f}",
                Remedy("Use {likelihoods}.", likelihoods={view.view: "student"}),
            )
        else:
            continue
        problem = (
            f"The residuals of view {view.view!r} have {found}, so its noise and predictions are too sure."
        )
        return Finding("residual_shape", "caution", Message(problem, remedy), float(tails))
    return Finding("residual_shape", "ok", "The residuals look normal.", worst)


def dependence(views: list[Residuals], covariance: np.ndarray) -> Finding:
    """Whether pairs of residuals correlate, beyond the -w_i' Cov(z) w_j that estimating z gives them."""
    columns = _some(sum(len(view.features) for view in views), _MOST_FEATURES)
    values = np.hstack([view.values for view in views])[:, columns]
    loadings = np.vstack([view.loadings for view in views])[columns]
    seen, values = 1.0 * ~np.isnan(values), np.nan_to_num(values)
    counts = seen.T @ seen
    squares = np.maximum((values**2).T @ seen, 1e-300)
    expected = np.eye(len(columns)) - loadings @ covariance @ loadings.T
    kept = np.maximum(expected.diagonal(), 1e-12)
    gaps = values.T @ values / np.sqrt(squares) / np.sqrt(squares.T) - expected / np.sqrt(
        np.outer(kept, kept)
    )
    # A feature that fixes a factor by itself has hardly any residual, and rounds off the rest.
    usable = (counts >= _LEAST + len(covariance)) & np.outer(kept > _HALF, kept > _HALF)
    gaps = np.abs(gaps) * usable * ~np.eye(len(columns), dtype=bool)
    far = -ndtri(_LEVEL / max(usable.sum(), 2))
    limits = np.tanh(far / np.sqrt(np.maximum(counts - len(covariance) - 3, 1)))
    linked = (gaps > np.maximum(_CORRELATION, limits)).any(axis=0)
    if not linked.any():
        return Finding("dependence", "ok", "The factors leave no features correlated.", float(gaps.max()))
    names = [f"{feature} of {view.view}" for view in views for feature in view.features]
    pair = np.unravel_index(np.argmax(gaps * np.outer(linked, linked)), gaps.shape)
    message = Message(
        f"The factors leave {linked.mean():.0%} of the features correlated with another, as "
        f"{' and '.join(names[columns[d]] for d in pair)} are. Their evidence is counted more than once, and "
        "weak factors may stand for such groups.",
        "Average or thin out such features, and see which factors the fit's stability() finds again.",
    )
    return Finding("dependence", _status(linked.mean() > _MANY), message, float(gaps.max()))


def related_rows(views: list[Residuals], samples: pd.Index) -> Iterator[Finding]:
    """Whether pairs of samples share their noise, by correlations far outside those of the other pairs."""
    values = np.hstack([view.values[:_MOST_PAIRED] for view in views])
    seen, values = 1.0 * ~np.isnan(values), np.nan_to_num(values)
    if values.shape[1] < _LEAST + views[0].loadings.shape[1]:
        return
    values /= np.maximum(np.linalg.norm(values, axis=0), 1e-300)
    values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-300)
    cosines, counts = values @ values.T, seen @ seen.T
    pairs = np.triu(counts >= _LEAST, 1)
    if not pairs.any():
        return
    scores = np.arctanh(cosines.clip(-0.999, 0.999)) * np.sqrt(counts)
    spread = np.median(np.abs(scores[pairs])) / ndtri(0.75)
    alike = pairs & (cosines > _HALF) & (scores > -ndtri(_LEVEL / pairs.sum()) * spread)
    if (share := (alike | alike.T).any(axis=0).mean()) > _MANY:
        pair = np.unravel_index(np.argmax(cosines * alike), alike.shape)
        message = Message(
            f"{share:.0%} of the samples share their noise with another, as {listed(samples[list(pair)])} "
            "do. That passes for factors.",
            Remedy("Average the repeats of one subject, or give the subjects as {groups}.", groups=...),
        )
        yield Finding("related_rows", "problem", message, float(share))


def missingness(views: list[Residuals]) -> Iterator[Finding]:
    """Whether the cells that are missing would have been low, or high, as at a limit of detection."""
    for view in views:
        missing, signal = view.missing[view.present], view.signal[view.present]
        if not missing.any() or not signal.any():
            continue
        scaled = (signal - signal.mean(axis=0)) / np.sqrt(signal.var(axis=0) + 1e-300)
        by_row = ((missing - missing.mean(axis=0)) * scaled).sum(axis=1)  # cells of a row are not independent
        shift = by_row.sum() / max(missing.var(axis=0).sum() * len(missing), 1e-300)
        if abs(shift) > _SHIFT and abs(by_row.sum()) > -ndtri(_LEVEL / 2) * np.linalg.norm(by_row):
            message = Message(
                f"The values that view {view.view!r} lacks would have been {'high' if shift > 0 else 'low'}, "
                "as at a limit of detection. Its means, loadings and imputed values are biased.",
                Remedy("Give it a censored pg.Likelihood of your own in {likelihoods}.", likelihoods=...),
                "Or keep the features that are seldom missing.",
            )
            yield Finding("missingness", "problem", message, float(shift))
