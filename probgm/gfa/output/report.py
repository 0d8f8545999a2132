"""The report on a group factor analysis."""

from typing import Any

import numpy as np
import pandas as pd

from probgm.errors import counted
from probgm.gfa.output.links import link_findings, link_tables, most_linked
from probgm.gfa.output.standardised import standardised_loadings
from probgm.gfa.result import FactorFit
from probgm.report.content import Block, Plotter, Report, Table, in_words
from probgm.report.known import explained_share, known_columns

_MOST_PLOTTED = 4  # factors with plots of their own
_MOST_SCATTERS = 6
_TOP_FEATURES = 3
_SUBSTANTIAL = 0.01  # the share of a view's variance
_NOTABLE = 0.2  # the share of a factor's variance that a known label must account for


def describe(fit: FactorFit, color: Any = None, coordinates: Any = None) -> Report:
    plot = Plotter(fit)
    known, remarks = known_columns(color, fit.factors.index)
    findings, sections = _findings(fit), {}
    if fit.n_factors:
        shares = pd.DataFrame({column.name: explained_share(fit.factors, column) for column in known})
        findings += [_association(shares[name]) for name in shares] + remarks
        followed = [share.idxmax() for _, share in shares.items() if share.max() >= _NOTABLE]
        sections = {
            "Factors": _factors(fit, plot),
            "Samples": _samples(fit, plot, known, shares),
            "Features": _features(fit, plot, followed, coordinates),
        }
    sections["Diagnostics"] = [
        f"The method was {fit.method.name}. The evidence lower bound (ELBO) is {fit.elbo:,.1f}.",
        plot("elbo", "The course of the fit."),
        plot("model", "The model. Shaded nodes are observed, and a box repeats what it holds."),
    ]
    return Report("Group factor analysis", findings, sections)


def _findings(fit: FactorFit) -> list[str]:
    views, active = list(fit.loadings), fit.active
    features = counted(sum(map(len, fit.loadings.values())), "feature")
    size = f"{counted(len(fit.factors), 'sample')} with {features} in {counted(len(views), 'view')}"
    if not fit.n_factors:
        return [f"No factor was found in {size}: the features are no more correlated than noise would be."]
    findings = [f"The fit found {counted(fit.n_factors, 'factor')} in {size}."]
    if len(views) > 1:
        patterns: dict[tuple[str, ...], list[str]] = {}
        for factor, flags in active.items():
            patterns.setdefault(tuple(active.index[flags]), []).append(factor)
        findings += _ties(patterns, len(views)) + link_findings(fit)
        shared = active.columns[active.sum() > 1]
        strong = shared[(fit.variance_explained[shared] >= _SUBSTANTIAL).sum() > 1]
        if len(strong) < len(shared):
            findings.append(
                f"Some sharing is slight. The factors that explain {_SUBSTANTIAL:.0%} or more of at least "
                f"two views are: {in_words(strong, 8) or 'none'}."
            )
    explained = fit.variance_explained_by_view.sort_values(ascending=False)
    if len(views) > 6:
        findings.append(
            f"The factors explain from {explained.iloc[-1]:.0%} of the variance, in {explained.index[-1]}, "
            f"to {explained.iloc[0]:.0%}, in {explained.index[0]}."
        )
    else:
        shares = in_words((f"{share:.0%} in {view}" for view, share in explained.items()), 6)
        findings.append(f"Of the variance, the factors explain {shares}.")
    return findings


def _ties(patterns: dict[tuple[str, ...], list[str]], n_views: int) -> list[str]:
    """Which factors are active in which views: by name while that is short, and else by count."""
    if len(patterns) > 8:
        reach = np.repeat([len(views) for views in patterns], [len(names) for names in patterns.values()])
        kinds = {
            "every view": reach == n_views,
            "several": (reach > 1) & (reach < n_views),
            "one": reach == 1,
        }
        return [f"Active in {kind}: {counted(flags.sum(), 'factor')}." for kind, flags in kinds.items()]
    sentences = []
    for views in sorted(patterns, key=len, reverse=True):
        if len(views) > 1:
            where = "Shared by " + ("all views" if len(views) == n_views > 2 else in_words(views))
        else:
            where = f"Only in {views[0]}" if views else "Not clearly active in any view"
        sentences.append(f"{where}: {in_words(patterns[views], 8)}.")
    return sentences


def _association(shares: pd.Series) -> str:
    notable = shares[shares >= _NOTABLE].nlargest(3)
    if notable.empty:
        return f"No factor follows {shares.name} closely: it accounts for at most {shares.max():.0%} of any."
    parts = in_words(f"{share:.0%} of {factor}" for factor, share in notable.items())
    return f"Differences in {shares.name} account for {parts}."


def _factors(fit: FactorFit, plot: Plotter) -> list[Block]:
    loadings = pd.concat(standardised_loadings(fit)[0].values())
    rows, active = {}, fit.active
    for factor, explained in fit.variance_explained.items():
        top = loadings[factor].iloc[np.argsort(-loadings[factor].abs().to_numpy())[:_TOP_FEATURES]]
        explained = explained[active[factor]].sort_values(ascending=False)
        rows[factor] = {
            "Active in (variance explained)": in_words(
                (f"{view} ({share:.1%})" for view, share in explained.items()), 3
            ),
            "Strongest features (standardised loading)": ", ".join(
                f"{name} ({value:+.2f})" for name, value in top.items()
            ),
        }
    return [
        "A factor's sign is arbitrary. Factors that are active in the same views can be rotated into each "
        "other with little loss of fit, so read them as a set.",
        plot("activity", "Which views each factor ties together."),
        plot("variance_explained", "The percentage of each view's variance that each factor explains."),
        Table("The factors, by falling variance explained.", pd.DataFrame(rows).T.rename_axis("Factor")),
        *link_tables(fit),
    ]


def _samples(fit: FactorFit, plot: Plotter, known: list[pd.Series], shares: pd.DataFrame) -> list[Block]:
    blocks: list[Block] = []
    if fit.n_factors > 1:
        if not known:
            blocks.append(plot("scatter", "The samples on the two largest factors."))
        for column in known[:_MOST_SCATTERS]:
            caption = f"The samples on the two factors that follow {column.name} most closely."
            x, y = shares[column.name].nlargest(2).index
            blocks.append(plot("scatter", caption, x, y, column, suffix=column.name))
    if known:
        caption = "The share of each factor's variance that goes with each known column (adjusted R\u00b2)."
        blocks.append(Table(caption, shares.rename_axis("Factor"), ".0%"))
    caption = "The largest factors, with the samples in the order given."
    blocks.append(plot("traces", caption, None, known[0] if known else None))
    if fit.study.samples.views and (pair := most_linked(fit)):
        a, b = pair
        caption = f"The most correlated combinations of the features of {a} and of {b}."
        blocks.append(plot("canonical", caption, a, b, 0, known[0] if known else None))
    return blocks


def _features(fit: FactorFit, plot: Plotter, followed: list[str], coordinates: Any) -> list[Block]:
    """Plots of the largest factors, and of those that follow a known column."""
    largest = dict.fromkeys([*fit.factor_names[:_MOST_PLOTTED], *followed[:_MOST_SCATTERS]])
    blocks: list[Block] = [
        "A standardised loading is about the correlation of a feature with a factor.",
        plot("hinton", "Each square's area is the size of a standardised loading."),
    ]
    blocks += [
        plot("loadings", f"The strongest features of {factor}.", factor, suffix=factor) for factor in largest
    ]
    if coordinates is not None:
        from probgm.gfa.output.slices import volumes

        for view in volumes({name: table.index for name, table in fit.loadings.items()}, coordinates):
            factors = (
                largest if view is None else fit.variance_explained.loc[view].nlargest(_MOST_PLOTTED).index
            )
            for factor in factors:
                caption = f"Where {factor} loads" + ("." if view is None else f", in {view}.")
                suffix = factor if view is None else f"{view}_{factor}"
                blocks.append(plot("brain", caption, factor, coordinates, view, suffix=suffix))
    return blocks
