"""What views share, in words and tables, for the summary and the report."""

import numpy as np

from probgm.gfa.posterior.sharing import linked_factors
from probgm.gfa.result import FactorFit
from probgm.report.content import Table, in_words

_MOST_NAMED = 5  # pairs of factors
_MOST_TABULATED = 12  # views
_SHARING = "The share of each row's variance that each column predicts"


def link_lines(fit: FactorFit) -> list[str]:
    """For the summary."""
    lines = _correlated(fit)
    if fit.n_factors and 1 < len(fit.view_names) <= _MOST_TABULATED:
        percent = (100 * fit.sharing).rename_axis(index=None, columns=None)
        percent = percent.mask(np.eye(len(percent), dtype=bool))
        lines += [f"{_SHARING}, in percent:", percent.to_string(na_rep=".", float_format="{:.1f}".format)]
    return [*lines, ""] if lines else []


def link_findings(fit: FactorFit) -> list[str]:
    """For the head of the report."""
    if (pair := most_linked(fit)) is None:
        return _correlated(fit)
    given, predicted = sorted(pair, key=fit.sharing.loc[list(pair), list(pair)].sum(axis=1).get)
    share, correlation = fit.sharing.loc[predicted, given], fit.canonical(*pair).correlations.iloc[0]
    return [
        *_correlated(fit),
        f"The closest views are {in_words(pair)}: their first canonical correlation is {correlation:.2f}, "
        f"and {given} predicts {share:.0%} of the variance of {predicted}.",
    ]


def link_tables(fit: FactorFit) -> list[Table]:
    return [Table(f"{_SHARING}.", fit.sharing, ".1%")] if 1 < len(fit.view_names) <= _MOST_TABULATED else []


def most_linked(fit: FactorFit) -> tuple[str, str] | None:
    """The two views that predict most of each other, if they have a canonical pair."""
    if len(fit.view_names) < 2 or not fit.n_factors:
        return None
    shares, (rows, columns) = fit.sharing.to_numpy(), np.triu_indices(len(fit.view_names), 1)
    for index in np.argsort(-(shares + shares.T)[rows, columns])[:_MOST_NAMED]:
        pair = fit.view_names[rows[index]], fit.view_names[columns[index]]
        if len(fit.canonical(*pair).correlations):
            return pair
    return None


def _correlated(fit: FactorFit) -> list[str]:
    home = fit.variance_explained.idxmax() if fit.n_factors else {}
    named = [
        f"{factor} ({home[factor]})" if len(fit.view_names) > 1 else factor for factor in fit.factor_names
    ]
    links = linked_factors(fit.estimate, fit.study.n_samples)
    lines = [f"{named[j]} and {named[k]} correlate at {r:.2f}." for j, k, r in links[:_MOST_NAMED]]
    if len(links) > _MOST_NAMED:
        lines.append(f"In all, {len(links)} pairs of factors correlate beyond chance.")
    return lines
