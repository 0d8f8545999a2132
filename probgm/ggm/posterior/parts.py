"""What the subgroups share, as tables: each variable's scale, the hidden factors and the covariates."""

import numpy as np
import pandas as pd

from probgm.ggm.data.dataset import MixtureData
from probgm.ggm.em.factors import by_strength
from probgm.ggm.em.state import Mixture

AS_GIVEN = "as given"


def scales(data: MixtureData, variables: pd.Index) -> pd.DataFrame:
    warp, levels, p = data.margins.warp, data.margins.levels, len(variables)
    transforms = np.full(p, "rank" if data.scaling.normal_scores else AS_GIVEN, object)
    kinds, powers = np.full(p, "continuous", object), np.zeros((2, p))
    if warp is not None:
        transforms[warp.columns] = "rank" if warp.powers is None else "power"
        powers[:, warp.columns] = np.nan if warp.powers is None else warp.powers
    for mass in levels.masses:
        kinds[mass.column] = "censored" if mass.side else "dropouts"
    for each in levels.ordinals:
        kinds[each.column], transforms[each.column] = (
            "ordinal" if len(each.levels) > 2 else "binary",
            "latent",
        )
    return pd.DataFrame({"kind": kinds, "scale": transforms, "a": powers[0], "b": powers[1]}, variables)


def loadings(data: MixtureData, mixture: Mixture, variables: pd.Index) -> pd.DataFrame:
    values = np.zeros((len(variables), 0))
    if mixture.loadings is not None:
        values = mixture.loadings @ by_strength(mixture)[0]
        values *= np.where((values**3).sum(axis=0) < 0, -1, 1)
    names = pd.Index([f"factor{k + 1}" for k in range(values.shape[1])], name="factor")
    return pd.DataFrame(values * data.scaling.spread[:, None], variables, names)


def effects(data: MixtureData, variables: pd.Index) -> pd.DataFrame:
    design, fitted = data.design, data.margins.effects
    if design is None or fitted is None:
        return pd.DataFrame(np.zeros((0, len(variables))), pd.Index([], name="term"), variables)
    values, names = design.whitening @ fitted * data.scaling.spread, list[str]()
    for name, levels in design.covariates.items():
        if levels is not None:
            own = slice(len(names), len(names) + len(levels))
            values[own] -= design.centre[own] @ values[own]
        names += [str(name)] if levels is None else [f"{name}={level}" for level in levels]
    return pd.DataFrame(values, pd.Index(names, name="term"), variables)
