"""Non-negative loadings, so that each factor is a part that adds to its features. Signs are never changed."""

import numpy as np
import numpyro.distributions as dist

import probgm as pg


class NonNegative(pg.Prior):
    def loadings(self, view):
        return dist.Exponential(3 / view.variance**0.5)


rng = np.random.default_rng(0)
loadings = rng.uniform(0.5, 1.5, (16, 2)) * (rng.random((16, 2)) < 0.6)
factors = rng.normal(size=(150, 2))
views = {"spectrum": factors @ loadings.T + 0.7 * rng.normal(size=(150, 16))}

fit = pg.GFA(prior=NonNegative()).fit(views)
print(fit.intervals("loadings").round(2).head())
