"""Tests of each factor against what is known of the samples: numbers, categories and censored times."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtrc, ndtr, ndtri

from probgm.data.censoring import censored_times, events_in
from probgm.data.side import is_quantity
from probgm.inference.discoveries import with_discoveries
from probgm.inference.intervals import tails
from probgm.inference.survival import cox
from probgm.report.known import explained_share, is_comparable, r_squared

CORRELATION, SHARE, HAZARD = "correlation", "variance explained", "hazard ratio"
_COLUMNS = ["variable", "factor", "measure", "event", "n", "effect", "lower", "upper", "p_value"]
_LEAST_SAMPLES = 4


def associations(
    factors: pd.DataFrame,
    known: pd.DataFrame,
    survival: Any,
    fdr: float = 0.05,
    prob: float = 0.9,
    dependence: Callable[[np.ndarray], Any] | None = None,
) -> pd.DataFrame:
    """`FactorFit.associate` describes the table. `known` has the rows of `factors`.

    Where samples depend on each other, `dependence` gives the variance inflation of each factor's test.
    """
    ends, pairs, tests = ndtri(tails(prob))[:, None], censored_times(known, survival), []
    factors, known = factors.reset_index(drop=True), known.reset_index(drop=True)
    for name, column in known.items():
        column = _as_numbers(column).dropna()
        events = events_in(known[pairs[name]]) if name in pairs else None
        if events is not None:
            column = column[events[column.index].notna()]
        if len(column) < _LEAST_SAMPLES or (events is None and not is_comparable(column)):
            continue
        values = factors.loc[column.index]
        inflation = 1.0 if dependence is None else dependence(_axes(column, len(factors)))
        if events is None:
            found = _regression(values, column, ends, inflation)
        else:
            found = _hazards(values, column, events[column.index] > 0, ends, inflation) | {
                "event": pairs[name]
            }
        table = pd.DataFrame({"factor": factors.columns, "n": len(column), **found})
        # A factor that the fit did not use is the same in every sample, and adds no test.
        tests.append(table.assign(variable=[name] * len(table))[(values.std() > 0).to_numpy()])
    table = pd.concat(tests, ignore_index=True) if tests else pd.DataFrame()
    return with_discoveries(table.reindex(columns=_COLUMNS), fdr)


def _as_numbers(column: pd.Series) -> pd.Series:
    """Dates and durations as days, and an infinite number as a missing one."""
    if column.dtype.kind in "mM":
        return (column - column.min()) / pd.Timedelta(days=1)
    return column.replace([np.inf, -np.inf], np.nan) if column.dtype.kind == "f" else column


def _axes(column: pd.Series, count: int) -> np.ndarray:
    """(samples, terms): an orthonormal basis of a number or of the levels, about their mean."""
    terms = (
        column.to_frame() if is_quantity(column) else pd.get_dummies(column.astype(object), drop_first=True)
    ).astype(float)
    return np.linalg.qr((terms - terms.mean()).reindex(range(count), fill_value=0).to_numpy())[0]


def _regression(values: pd.DataFrame, column: pd.Series, ends: np.ndarray, inflation: Any) -> dict[str, Any]:
    """The F test of a line, or of the levels' means. A correlation's interval is by Fisher's z."""
    share, terms = r_squared(values, column)
    freedom, share = (
        np.maximum(len(column) / inflation - 1 - terms, 1),
        np.clip(share.to_numpy(), 0, 1 - 1e-15),
    )
    found = {"p_value": fdtrc(terms, freedom, share / (1 - share) * freedom / terms)}
    if not is_quantity(column):
        return found | {"measure": SHARE, "effect": explained_share(values, column).to_numpy()}
    correlation = np.sqrt(share) * np.sign((column - column.mean()).to_numpy(float) @ values.to_numpy())
    lower, upper = np.tanh(
        np.arctanh(correlation) + ends / np.sqrt(np.maximum(len(column) / inflation - 3, 1))
    )
    return found | {"measure": CORRELATION, "effect": correlation, "lower": lower, "upper": upper}


def _hazards(
    values: pd.DataFrame, times: pd.Series, events: pd.Series, ends: np.ndarray, inflation: Any
) -> dict[str, Any]:
    """Wald's test and interval, for one standard deviation of each factor among these samples."""
    if not events.any():
        return {"measure": HAZARD}
    standard = ((values - values.mean()) / values.std()).fillna(0).to_numpy()
    slopes, errors = cox(standard, times.to_numpy(float), events.to_numpy(bool))
    errors = errors * np.sqrt(inflation)
    with np.errstate(over="ignore"):  # a factor that orders the events exactly has no finite bound
        lower, upper = np.exp(slopes + ends * errors)
    p_values = 2 * ndtr(-np.abs(slopes) / errors)
    return {"measure": HAZARD, "effect": np.exp(slopes), "lower": lower, "upper": upper, "p_value": p_values}
