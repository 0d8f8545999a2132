"""The report on a mixture of graphical models."""

from typing import Any

import numpy as np
import pandas as pd

from probgm.data.names import as_text
from probgm.data.side import is_quantity
from probgm.errors import counted
from probgm.ggm.lambdas import TERMS
from probgm.ggm.output.summary import shared_parts, shared_tables
from probgm.ggm.result import MixtureFit
from probgm.report.content import Block, Plotter, Report, Table, in_words
from probgm.report.known import explained_share, known_columns

_CERTAIN = 0.9
_STRONGEST_EDGES = 10
_MOST_VARIABLES = 15


def describe(fit: MixtureFit, color: Any = None, fdr: float | None = None) -> Report:
    plot = Plotter(fit)
    known, remarks = known_columns(color, fit.labels.index)
    findings = (
        _findings(fit) + shared_parts(fit) + [_agreement(fit.labels, column) for column in known] + remarks
    )
    sections = {
        "Subgroups": _subgroups(fit, plot) + [_comparison(fit.labels, column) for column in known],
        "Networks": _networks(fit, plot),
        **({} if fdr is None else {"Tested edges": _tested(fit, plot, fdr)}),
        **({"What the subgroups share": shared} if (shared := _shared(fit)) else {}),
        "Diagnostics": _diagnostics(fit, plot),
    }
    return Report("Subgroups and their networks", findings, sections)


def _findings(fit: MixtureFit) -> list[str]:
    size = f"{counted(len(fit.labels), 'sample')} of {counted(len(fit.variables), 'variable')}"
    edges, hubs = fit.edges, fit.hubs(top=3).reset_index()
    if fit.n_groups == 1:
        centres = f" The best connected are {in_words(hubs['variable'])}." if len(hubs) > 1 else ""
        return [f"The {size} form one group.", f"Its network has {counted(len(edges), 'edge')}.{centres}"]
    certain = (fit.responsibilities.max(axis=1) >= _CERTAIN).mean()
    findings = [
        f"The {size} fall into {fit.n_groups} subgroups. {certain:.0%} of the samples belong to theirs "
        f"with a probability of {_CERTAIN} or more."
    ]
    for group, label in fit.classes.items():
        own = edges[edges["group"] == group]
        centres = in_words(hubs.loc[hubs["group"] == group, "variable"])
        detail = (
            f", {(own['n_groups'] == 1).sum():,} of them in no other subgroup. Best connected: {centres}."
        )
        findings.append(
            f"Subgroup {group}{'' if label is None else f' (labelled {label})'} has "
            f"{counted(int((fit.labels == group).sum()), 'sample')} and {counted(len(own), 'edge')}"
            + (detail if len(own) else ".")
        )
    findings.append(f"All subgroups have {counted(len(fit.common_edges), 'edge')} in common.")
    shifted = fit.nonzero_means.columns
    differing = shifted[np.ptp(fit.nonzero_means.to_numpy(), axis=0) > 0]
    findings.append(
        f"Their means differ in {counted(len(differing), 'variable')}: {in_words(differing, 10)}."
        if len(differing)
        else "Their means are equal: they differ only in their networks and variances."
    )
    return findings


def _agreement(labels: pd.Series, known: pd.Series) -> str:
    if is_quantity(known):
        share = explained_share(known.dropna().to_frame(), labels.astype(str)).iloc[0]
        return f"The subgroups account for {share:.0%} of the variance of {known.name}."
    counts = pd.crosstab(labels, known).to_numpy()
    within, overall = counts.max(axis=1).sum() / counts.sum(), counts.sum(axis=0).max() / counts.sum()
    return (
        f"In the known column {known.name}, {within:.0%} of the samples have the value that is commonest in "
        f"their subgroup, against {overall:.0%} without subgroups."
    )


def _comparison(labels: pd.Series, known: pd.Series) -> Table:
    labels = labels.rename("Subgroup")
    if is_quantity(known):
        return Table(
            f"{known.name} in each subgroup.", known.groupby(labels).agg(["count", "mean", "std"]), ".3g"
        )
    counts = pd.crosstab(known, labels).add_prefix("Subgroup ")
    counts.index = pd.Index(as_text(counts.index), name=known.name)
    return Table(f"The samples with each known value of {known.name}.", counts)


def _subgroups(fit: MixtureFit, plot: Plotter) -> list[Block]:
    table = fit.tables()["subgroups"].rename(columns=lambda name: name.replace("_", " ").capitalize())
    blocks: list[Block] = [
        Table("Own edges are those that no other subgroup has.", table.rename_axis("Subgroup"))
    ]
    if fit.n_groups > 1:
        blocks += [
            plot("means", "How far each subgroup's mean lies from the mean of all samples."),
            plot("memberships", "Each sample is a thin bar, coloured by its probability of each subgroup."),
        ]
    return blocks


def _networks(fit: MixtureFit, plot: Plotter) -> list[Block]:
    edges = fit.edges
    strongest = edges.groupby("group").head(_STRONGEST_EDGES).set_index("group").rename_axis("Subgroup")
    strongest = strongest[["source", "target", "partial_correlation", "n_groups"]]
    blocks: list[Block] = [
        "An edge joins two variables that remain correlated when all the others are held fixed. It does not "
        "show that one causes the other, and a weak edge may be absent for want of samples.",
        plot(
            "networks", "Each subgroup's network. An edge's width shows the size of its partial correlation."
        ),
        Table(
            "The strongest edges of each subgroup.",
            strongest.set_axis(["Variable", "Neighbour", "Partial correlation", "Subgroups with it"], axis=1),
        ),
        plot("precisions", "The same networks as matrices."),
    ]
    if len(edges):
        hub = pd.concat([edges["source"], edges["target"]]).value_counts().index[0]
        blocks.append(plot("neighborhood", f"The neighbours of {hub}, the best connected variable.", hub))
    if fit.n_groups > 1:
        blocks += [
            plot("differential", "Where the networks of the two largest subgroups differ."),
            plot(
                "overlap", "The edges that each pair of subgroups shares. The diagonal counts all of one's."
            ),
        ]
    return blocks


def _tested(fit: MixtureFit, plot: Plotter, fdr: float) -> list[Block]:
    tests = fit.edge_tests(fdr)
    found = tests[tests["significant"]].set_index("group").rename_axis("Subgroup")
    shown = found[["source", "target", "partial_correlation"]].assign(q=found["q_value"].map("{:.0e}".format))
    return [
        f"Of {counted(len(tests), 'test')} for a partial correlation of zero, {len(found):,} passed at a "
        f"false discovery rate of {100 * fdr:g}%. The tests do not use the penalty.",
        plot("networks", "The edges that passed.", fdr=fdr, suffix="tested"),
        Table(
            "The clearest first.",
            shown.set_axis(["Variable", "Neighbour", "Partial correlation", "q"], axis=1),
        ),
    ]


def _shared(fit: MixtureFit) -> list[Block]:
    tables, blocks = shared_tables(fit), list[Block]()
    if "scales" in tables:
        counts = tables["scales"].value_counts(["kind", "scale"]).rename("Variables").reset_index("scale")
        blocks.append(
            Table("How the variables are modelled, and the scale that their networks are on.", counts)
        )
    spread = fit.data.scaling.spread
    for name, table, caption in (
        ("loadings", fit.loadings, "The hidden factors' loadings"),
        ("effects", fit.effects.T, "The covariates' effects"),
    ):
        if name in tables:
            largest = np.argsort(-(table.abs().max(axis=1) / spread).to_numpy())[:_MOST_VARIABLES]
            blocks.append(
                Table(f"{caption}, for the variables that they move most.", table.iloc[largest], ".3g")
            )
    return blocks


def _diagnostics(fit: MixtureFit, plot: Plotter) -> list[Block]:
    path = fit.path
    strengths = in_words(f"{getattr(fit.lambdas, term):.3g} for {term}" for term in TERMS)
    blocks: list[Block] = [
        f"The fit {'converged' if fit.converged else 'did not converge'}. It was selected by "
        f"{fit.model.criterion} from {counted(len(path), 'candidate')}, with lambdas of {strengths}."
    ]
    if len(path) > 1:
        blocks.append(plot("selection_path", "The candidates in the order tried. Lower is better."))
    if path.loc[path["lambda_fusion"] > 0, "lambda_fusion"].nunique() > 1:
        blocks.append(plot("fusion_path", "A stronger fusion penalty joins more subgroups."))
    return blocks
