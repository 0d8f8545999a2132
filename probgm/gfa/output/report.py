"""The report on a group factor analysis."""

from typing import Any

import numpy as np
import pandas as pd

from probgm.errors import InputError, Remedy, counted
from probgm.gfa.naming import SUBSTANTIAL
from probgm.gfa.output.links import link_findings, link_tables, most_linked
from probgm.gfa.output.standardised import standardised_loadings
from probgm.gfa.output.summary import by_size, leading, minor_factors, percent_observed
from probgm.gfa.result import FactorFit
from probgm.report.association import CORRELATION, HAZARD, SHARE
from probgm.report.content import Block, Plotter, Report, Table, in_words
from probgm.report.known import known_columns, known_frame

_MOST_PLOTTED = 4  # factors with plots of their own
_MOST_SCATTERS = 6
_MOST_VIOLINS = 3
_MOST_TRACES = 8
_TOP_FEATURES = 3
_MOST_NAMED = 3  # factors or sets in one sentence


def describe(
    fit: FactorFit, color: Any = None, coordinates: Any = None, survival: Any = None, gene_sets: Any = None
) -> Report:
    if survival and color is None:
        raise InputError(
            "Censored times are columns of the known labels.", Remedy("Give {color}.", color=...)
        )
    plot = Plotter(fit)
    known, remarks = known_columns(color, fit.factors.index)
    findings, sections = _findings(fit), {}
    if fit.n_factors:
        tests = fit.associate(known_frame(color, fit.factors.index, "color"), survival) if known else None
        by_variable = {} if tests is None else _strongest_first(tests)
        findings += [_association(rows) for rows in by_variable.values()] + remarks
        followed = [rows["factor"].iloc[0] for rows in by_variable.values() if rows["significant"].any()]
        closest = next((column for column in known if [column.name] == [*by_variable][:1]), None)
        sections = {
            "Factors": _factors(fit, plot),
            "Samples": _samples(fit, plot, known, by_variable),
            "Features": _features(fit, plot, followed, coordinates, closest),
        }
        if gene_sets is not None:
            enriched = fit.enrichment(gene_sets)
            findings.append(_enrichment(enriched))
            sections["Gene sets"] = _gene_sets(enriched, plot, _shown(fit, enriched))
    sections["Diagnostics"] = [
        f"The method was {fit.method.name}. The evidence lower bound (ELBO) is {fit.elbo:,.1f}.",
        plot("elbo", "The course of the fit."),
        plot("model", "The model. Shaded nodes are observed, and a box repeats what it holds."),
    ]
    return Report("Group factor analysis", findings, sections)


def _strongest_first(tests: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each variable's rows of `associate`. Among many samples, p-values round to zero and effects decide."""
    strength = tests["effect"].abs() ** np.where(tests["measure"] == CORRELATION, 2, 1)
    ordered = tests.assign(weakness=-strength).dropna(subset="p_value").sort_values(["p_value", "weakness"])
    return dict(list(ordered.groupby("variable", sort=False)))


def _shown(fit: FactorFit, tests: pd.DataFrame) -> list[str]:
    """The factors of a map of tests: the leading ones, and then any other with a discovery."""
    found = set(tests.loc[tests["significant"], "factor"])
    return list(dict.fromkeys([*leading(fit), *(factor for factor in by_size(fit) if factor in found)]))


def _findings(fit: FactorFit) -> list[str]:
    views, active = list(fit.loadings), fit.active[leading(fit)]
    features = counted(sum(map(len, fit.loadings.values())), "feature")
    size = f"{counted(len(fit.factors), 'sample')} with {features} in {counted(len(views), 'view')}"
    if not fit.n_factors:
        return [f"No factor was found in {size}: the features are no more correlated than noise would be."]
    findings = [f"The fit found {counted(fit.n_factors, 'factor')} in {size}."]
    if minor := minor_factors(fit):
        findings.append(f"This page leads with {in_words(active.columns, 4)}. {' '.join(minor)}")
    if len(views) > 1:
        patterns: dict[tuple[str, ...], list[str]] = {}
        for factor, flags in active.items():
            patterns.setdefault(tuple(active.index[flags]), []).append(factor)
        findings += _ties(patterns, len(views)) + link_findings(fit)
        shared = active.columns[active.sum() > 1]
        strong = shared[(fit.variance_explained[shared] >= SUBSTANTIAL).sum() > 1]
        if len(strong) < len(shared):
            findings.append(
                f"Some sharing is slight. The factors that explain {SUBSTANTIAL:.0%} or more of at least "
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


def _association(tests: pd.DataFrame) -> str:
    """Of one variable's rows of `associate`."""
    name, measure, event = tests.iloc[0][["variable", "measure", "event"]]
    subject = f"the time to {event} ({name}, censored)" if measure == HAZARD else name
    found = tests[tests["significant"]]
    if found.empty:
        return f"No factor goes with {subject} beyond chance, in {counted(tests['n'].iloc[0], 'sample')}."
    pairs = found[["factor", "effect"]].to_numpy()
    if measure == HAZARD:
        parts = in_words((f"{factor} (hazard ratio {ratio:.2f})" for factor, ratio in pairs), _MOST_NAMED)
        return f"The time to {event} ({name}, censored) is predicted by {parts}."
    power = 2 if measure == CORRELATION else 1
    parts = in_words((f"{effect**power:.0%} of {factor}" for factor, effect in pairs), _MOST_NAMED)
    return f"Differences in {name} account for {parts}."


def _enrichment(tests: pd.DataFrame) -> str:
    found, sets = tests[tests["significant"]], counted(tests["set"].nunique(), "gene set")
    if found.empty:
        return f"No factor is enriched for any of {sets}, beyond chance."
    best = found.drop_duplicates("factor")
    parts = in_words(
        (f"{factor} for {name}" for factor, name in best[["factor", "set"]].to_numpy()), _MOST_NAMED
    )
    return f"Of {sets}, some are enriched: {parts}."


def _gene_sets(tests: pd.DataFrame, plot: Plotter, factors: list[str]) -> list[Block]:
    shown = _discoveries(tests, ["factor", "set", "view"], ["size", "direction", "mean_loading", "strength"])
    return [
        "Each set is compared with the view's other features, allowing for the correlation between its "
        "genes. Strength is the size of its loadings over theirs.",
        plot("enrichment", "The most significant sets.", tests, factors=factors),
        Table("Enriched sets, at a false discovery rate of 5%.", shown),
    ]


def _discoveries(tests: pd.DataFrame, index: list[str], columns: list[str]) -> pd.DataFrame:
    found = tests[tests["significant"]].sort_values("p_value").set_index(index)
    shown = found[columns].rename(columns=_heading).rename_axis(index=_heading)
    return shown.assign(q=found["q_value"].map("{:.0e}".format).to_numpy())


def _heading(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _factors(fit: FactorFit, plot: Plotter) -> list[Block]:
    loadings = pd.concat(standardised_loadings(fit)[0].values())
    rows, active, main = {}, fit.active, leading(fit)
    for factor, explained in fit.variance_explained.loc[:, active.any()].items():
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
    table = pd.DataFrame(rows).T.rename_axis("Factor")
    return [
        "A factor's sign is arbitrary. Factors that are active in the same views can be rotated into each "
        "other with little loss of fit, so read them as a set.",
        plot("activity", "Which views each factor ties together.", factors=main),
        plot(
            "variance_explained",
            "The percentage of each view's variance that each factor explains.",
            factors=main,
        ),
        Table("The leading factors.", table.loc[list(main)]),
        Table(f"Minor factors, each under {SUBSTANTIAL:.0%} of every view.", table.drop(main)),
        *link_tables(fit),
    ]


def _largest(fit: FactorFit) -> list[str]:
    """The leading factors, and then the rest."""
    return list(dict.fromkeys([*leading(fit), *by_size(fit)]))


def _samples(
    fit: FactorFit, plot: Plotter, known: list[pd.Series], tests: dict[str, pd.DataFrame]
) -> list[Block]:
    blocks: list[Block] = []
    largest, columns = _largest(fit), {column.name: column for column in known}
    if tests:
        every = pd.concat(tests)
        if len(tests) > 1:
            caption = "The factors against what is known of the samples."
            blocks.append(plot("associations", caption, every, factors=_shown(fit, every)))
        shown = _discoveries(every, ["variable", "factor"], ["measure", "n", "effect", "lower", "upper"])
        caption = (
            "What goes with each factor, at a false discovery rate of 5%, with 90% intervals. A hazard ratio "
            "is for one standard deviation of the factor."
        )
        blocks.append(Table(caption, shown))
    if fit.n_factors > 1:
        if not known:
            blocks.append(plot("scatter", "The samples on the two largest factors.", *largest[:2]))
        for name, rows in list(tests.items())[:_MOST_SCATTERS]:
            caption = f"The samples on the two factors that follow {name} most closely."
            x, y, *_ = dict.fromkeys([*rows["factor"], *largest])
            blocks.append(plot("scatter", caption, x, y, columns[name], suffix=name))
    groups = [
        rows.iloc[0]
        for rows in tests.values()
        if rows["measure"].iloc[0] == SHARE and rows["significant"].any()
    ]
    for name, factor in (row[["variable", "factor"]] for row in groups[:_MOST_VIOLINS]):
        caption = f"The factor that follows {name} most closely."
        blocks.append(plot("violin", caption, factor, columns[name], suffix=name))
    known = [columns[name] for name in tests]  # the closest first
    traced = largest[:_MOST_TRACES], known[0] if known else None
    if fit.study.timeline is None:
        blocks.append(plot("traces", "The largest factors, with the samples in the order given.", *traced))
    elif len(fit.study.timeline.axes) == 1:
        blocks.append(plot("time_course", "The largest factors in time.", *traced))
    else:
        blocks += [
            plot("space", f"Where {name} is high.", name, suffix=name) for name in largest[:_MOST_PLOTTED]
        ]
    if fit.study.samples.views and (percent_observed(fit) < 100).any(axis=None):
        blocks.append(plot("missing", "Which samples have which views."))
    if fit.study.samples.views and (pair := most_linked(fit)):
        a, b = pair
        caption = f"The most correlated combinations of the features of {a} and of {b}."
        blocks.append(plot("canonical", caption, a, b, 0, known[0] if known else None))
    return blocks


def _features(
    fit: FactorFit, plot: Plotter, followed: list[str], coordinates: Any, color: pd.Series | None
) -> list[Block]:
    """Plots of the largest factors, and of those that follow a known column."""
    largest = dict.fromkeys([*_largest(fit)[:_MOST_PLOTTED], *followed[:_MOST_SCATTERS]])
    blocks: list[Block] = [
        "A standardised loading is about the correlation of a feature with a factor.",
        plot("hinton", "Each square's area is the size of a standardised loading.", factors=leading(fit)),
    ]
    blocks += [
        plot("loadings", f"The strongest features of {factor}.", factor, suffix=factor) for factor in largest
    ]
    if followed and fit.study.samples.views:
        caption = f"The data of the strongest features of {followed[0]}."
        blocks.append(plot("heatmap", caption, followed[0], color=color, suffix=followed[0]))
    if coordinates is not None:
        from probgm.gfa.output.slices import volumes

        for view in volumes({name: table.index for name, table in fit.loadings.items()}, coordinates):
            factors = (
                largest if view is None else fit.variance_explained.loc[view].nlargest(_MOST_PLOTTED).index
            )
            for factor in factors:
                caption = f"Where {factor} loads" + ("." if view is None else f", in {view}.")
                suffix = factor if view is None else f"{view}_{factor}"
                blocks.append(plot("brain", caption, factor, coordinates, view, signed=True, suffix=suffix))
    return blocks
