"""A mixture fit at a glance: as text, and as tables to write out."""

import numpy as np
import pandas as pd

from probgm.errors import listed
from probgm.ggm.lambdas import TERMS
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
    }


def lines(fit: MixtureFit) -> list[str]:
    subgroups, hubs = subgroup_table(fit), fit.hubs(top=3).reset_index()
    names = hubs["variable"].astype(str).groupby(hubs["group"]).agg(", ".join)
    subgroups["hubs"] = names.reindex(subgroups.index, fill_value="")
    strengths = ", ".join(f"{term} {getattr(fit.lambdas, term):.3g}" for term in TERMS)
    lines = [subgroups.reset_index().to_string(index=False, float_format="{:.3f}".format), ""]
    if fit.n_groups > 1:
        lines.append(f"Edges in every subgroup: {len(fit.common_edges)}")
        lines.append(f"Variables with non-zero means: {listed(fit.nonzero_means.columns, 10) or 'none'}")
    if fit.model.components != "gaussian":
        lines.append(f"Components: {fit.model.components!r}")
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
