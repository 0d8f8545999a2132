"""A mixture fit at a glance: as text, and as tables to write out."""

import numpy as np
import pandas as pd

from probgm.errors import counted, listed
from probgm.ggm.lambdas import TERMS
from probgm.ggm.posterior.parts import AS_GIVEN
from probgm.ggm.result import MixtureFit


def tables(fit: MixtureFit) -> dict[str, pd.DataFrame]:
    responsibilities = fit.responsibilities
    labels = fit.labels.to_frame().assign(probability=responsibilities.to_numpy().max(axis=1))
    if len(fit.data.classes):
        labels["label"] = fit.classes.to_numpy()[labels["group"]]
    return {
        "labels": labels,
        "responsibilities": responsibilities,
        "subgroups": subgroup_table(fit),
        "means": fit.means,
        "edges": fit.edges,
        "overlap": fit.overlap,
        "hubs": fit.hubs(),
        "path": fit.path,
        "scales": fit.scales,
        "loadings": fit.loadings,
        "effects": fit.effects,
    }


def shared_tables(fit: MixtureFit) -> dict[str, pd.DataFrame]:
    """Those of the parts that this fit has."""
    scales = fit.scales
    plain = ((scales["kind"] == "continuous") & (scales["scale"] == AS_GIVEN)).all()
    found = {"scales": scales[:0] if plain else scales, "loadings": fit.loadings, "effects": fit.effects}
    return {name: table for name, table in found.items() if table.size}


def shared_parts(fit: MixtureFit) -> list[str]:
    """A sentence for each part beyond Gaussian subgroups of the variables as given."""
    scales, design, found = fit.scales, fit.data.design, []
    if fit.model.components not in (None, "student", "gaussian"):
        found.append(f"Components: {fit.model.components!r}.")
    elif df := getattr(fit.component, "df", None):
        found.append(f"The subgroups have heavy tails: Student's t with {df:g} degrees of freedom.")
    for column, values, words in (
        ("scale", ("power",), "Networks are on a learned scale, and means are medians, for"),
        ("scale", ("rank",), "Networks are on the scale of normal scores for"),
        ("scale", ("latent",), "Networks are among the latent variables behind the levels of"),
        ("kind", ("censored",), "Values at a floor or ceiling are censored in"),
        ("kind", ("dropouts",), "One frequent value is taken as a dropout in"),
    ):
        if len(names := scales.index[scales[column].isin(values)]):
            found.append(f"{words} {listed(names)}.")
    if fit.n_factors:
        found.append(f"Networks are what remains given {counted(fit.n_factors, 'hidden factor')}.")
    if fit.solution.objective.common_network:
        found.append("The subgroups were given one network, as their own ones did not pay for themselves.")
    if design is not None:
        found.append(f"Means and networks are adjusted for {listed(design.covariates)}.")
    if weighted := sum(source != target for source, target, _ in fit.model.edge_weights or ()):
        found.append(f"Prior weights were given for {counted(weighted, 'edge')}.")
    return found


def lines(fit: MixtureFit) -> list[str]:
    subgroups, hubs = subgroup_table(fit), fit.hubs(top=3).reset_index()
    names = hubs["variable"].astype(str).groupby(hubs["group"]).agg(", ".join)
    subgroups["hubs"] = names.reindex(subgroups.index, fill_value="")
    strengths = ", ".join(f"{term} {getattr(fit.lambdas, term):.3g}" for term in TERMS)
    lines = [subgroups.reset_index().to_string(index=False, float_format="{:.3f}".format), ""]
    if fit.n_groups > 1:
        lines.append(f"Edges in every subgroup: {len(fit.common_edges)}")
        lines.append(f"Variables with non-zero means: {listed(fit.nonzero_means.columns, 10) or 'none'}")
    lines += shared_parts(fit)
    lines.append(f"Penalty: {fit.model.penalty!r}, with lambdas {strengths}")
    lines.append(f"Selected by {fit.model.criterion} from {len(fit.solution.path)} candidates")
    return lines


def glance(fit: MixtureFit) -> tuple[str, pd.DataFrame]:
    return "", subgroup_table(fit)


def subgroup_table(fit: MixtureFit) -> pd.DataFrame:
    table = fit.weights.to_frame().assign(
        samples=np.bincount(fit.labels, minlength=fit.n_groups),
        edges=np.diag(fit.overlap),
        own_edges=np.bincount(fit.specific_edges()["group"], minlength=fit.n_groups),
    )
    return pd.concat([fit.classes, table], axis=1) if len(fit.data.classes) else table
