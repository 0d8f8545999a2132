"""Factors tied to pathways by a mask: factor k may load only on the genes of pathway k.

A prior that tells its factors apart has `max_factors` of them, in its own order. One that the data do not
support stays, with loadings near zero. For masks that may be wrong in places, see `pg.FeatureSets`.
"""

from dataclasses import dataclass

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import probgm as pg


@dataclass(frozen=True)
class Pathways(pg.ScaleMixture):
    sets: dict

    @property
    def named_factors(self):
        return tuple(self.sets)

    def precision(self, view):
        mask = np.column_stack([view.features.isin(genes) for genes in self.sets.values()])
        alpha = numpyro.sample("alpha", dist.Gamma(0.5, 1e-3).expand([len(self.sets)]).to_event())
        return (mask * alpha + ~mask * 1e6) / view.variance


rng, genes = np.random.default_rng(0), pd.Index([f"g{j}" for j in range(50)])
sets = {f"pathway{k}": list(genes[10 * k : 10 * k + 15]) for k in range(4)}
loadings = (
    np.column_stack([genes.isin(each) for each in sets.values()]) * rng.normal(size=(50, 4)) * [0.6, 0, 1, 2]
)
factors = rng.normal(size=(150, 4))
views = {"rna": pd.DataFrame(factors @ loadings.T + rng.normal(size=(150, 50)), columns=genes)}

fit = pg.GFA(len(sets), Pathways(sets)).fit(views)
print(fit.variance_explained.round(3))
