"""Loadings that are smooth over voxels: each factor's map is a Gaussian process over their positions."""

from dataclasses import dataclass

import numpy as np
import numpyro.distributions as dist

import probgm as pg


@dataclass(frozen=True)
class Smooth(pg.Prior):
    positions: dict  # by feature
    length: float = 5.0

    def loadings(self, view):
        at = np.array([self.positions[name] for name in view.features]).reshape(view.n_features, -1)
        kernel = np.exp(-((at[:, None] - at) ** 2).sum(axis=2) / (2 * self.length**2))
        return dist.MultivariateNormal(0.0, 0.1 * view.variance * (kernel + 0.01 * np.eye(len(at))))


rng, voxels = np.random.default_rng(0), np.arange(60)
loadings = np.column_stack([np.sin(voxels / 6), 0.7 * np.cos(voxels / 9)])
factors = rng.normal(size=(50, 2))
views = {"scan": factors @ loadings.T + 1.2 * rng.normal(size=(50, 60))}

fit = pg.GFA(prior=Smooth({f"x{j + 1}": float(j) for j in voxels})).fit(views)
print(fit.summary())
