"""The effects of groups and covariates, from the orthonormal design back to their own names and units."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.design import Design
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.study import Study

ByView = dict[str, pd.DataFrame]


def effects(estimate: Estimate, study: Study, sampled: bool) -> tuple[ByView, ByView]:
    """The means and sds, features by terms.

    Mean field takes the factors as known. Their own means in each group are not, which adds the variance of
    a feature's signal over N to each orthonormal coefficient; draws have that already.
    """
    names, contrasts = _contrasts(study.design)
    terms, shifts, variances = estimate.n_terms, {}, {}
    for name, view in estimate.views.items():
        totals = estimate.totals(name)[:, None]
        if terms:
            extra = 0.0 if sampled else (totals - view.residual[:, None]) / study.n_samples
            shifts[name], variance = contrasts @ view.mean[:, :terms].T, view.variance[:, :terms] + extra
        else:  # least squares
            shifts[name], variance = np.zeros((len(names), len(totals))), totals / study.n_samples
        variances[name] = contrasts**2 @ np.broadcast_to(variance, (len(totals), contrasts.shape[1])).T
    sds = {name: np.sqrt(x) for name, x in variances.items()}
    return (
        {n: c.frame(contrasts @ c.baseline + c.restore(shifts), names).T for n, c in study.codings.items()},
        {n: c.frame(c.restore(sds, signed=False), names).T for n, c in study.codings.items()},
    )


def _contrasts(design: Design) -> tuple[pd.Index, np.ndarray]:
    """Treatment coding, as (terms, design columns). A term that others determine has NaN."""
    variables: list[tuple[Any, pd.Index | None]] = [*design.covariates.items()]
    variables[:0] = [] if design.groups is None else [("group", design.groups)]
    unit, first = np.eye(len(design.centre)), 0
    names, rows = ["intercept"], [-design.centre]
    for name, levels in variables:
        if levels is None:
            names.append(str(name))
            rows.append(unit[first])
        else:
            reference, *others = _in_order(dict(enumerate(levels.tolist())))
            rows[0] = rows[0] + unit[first + reference]
            names += [f"{name}: {levels[level]} vs {levels[reference]}" for level in others]
            rows += [unit[first + level] - unit[first + reference] for level in others]
        first += 1 if levels is None else len(levels)
    raw = np.array(rows)
    contrasts = np.column_stack([np.arange(len(raw)) == 0, raw @ design.whitening])
    if len(raw) > contrasts.shape[1]:
        contrasts[~_is_estimable(design, raw)] = np.nan
    return pd.Index(names, dtype=str, name="term"), contrasts


def _in_order(levels: Mapping[int, Any]) -> list[int]:
    """Sorted, so that the reference does not depend on the order of the rows."""
    numbers = all(isinstance(level, int | float) for level in levels.values())
    return sorted(levels, key=lambda place: levels[place] if numbers else str(levels[place]))


def _is_estimable(design: Design, contrasts: np.ndarray) -> np.ndarray:
    """Whether each lies in the span of the training samples' terms. Older files do not say."""
    if design.spread is None:
        return np.zeros(len(contrasts), bool)
    spread = np.where(np.isfinite(design.spread), design.spread, 1.0)
    axes, standard = np.linalg.qr(design.whitening * spread[:, None])[0], contrasts / spread
    beyond = np.linalg.norm(standard - standard @ axes @ axes.T, axis=1)
    return beyond <= 1e-6 * np.linalg.norm(standard, axis=1)
