"""Several subjects who saw the same film: each is a view, whose loadings vary about the group's maps."""

from dataclasses import dataclass

import numpy as np
import numpyro
import numpyro.distributions as dist

import probgm as pg


@dataclass(frozen=True)
class Hierarchical(pg.Prior):
    n_regions: int

    def shared(self, n_factors):
        maps = numpyro.sample("maps", dist.Normal(0, 0.5).expand([self.n_regions, n_factors]).to_event())
        return maps, numpyro.sample("spread", dist.HalfNormal(0.3))

    def loadings(self, view):
        return dist.Normal(*view.shared)


rng = np.random.default_rng(0)
maps, factors = rng.normal(0, 0.6, (10, 2)), rng.normal(size=(60, 2))
loadings = maps + 0.15 * rng.normal(size=(3, 10, 2))
views = {f"subject{s}": factors @ w.T + rng.normal(size=(60, 10)) for s, w in enumerate(loadings)}

fit = pg.GFA(prior=Hierarchical(10), scale=False).fit(views)
print(fit.to_arviz(100).posterior["maps"].mean(("chain", "draw")).to_pandas().round(2))
