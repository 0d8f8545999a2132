"""Noise with heavy tails, so that wild cells do not bend the loadings."""

from dataclasses import dataclass

import numpy as np
import numpyro.distributions as dist

import probgm as pg


@dataclass(frozen=True)
class StudentNoise(pg.GammaNoise):
    df: float = 3.0

    def distribution(self, mean, sd):
        return dist.StudentT(self.df, mean, sd)


truth = pg.simulate_factors(150, shared=2, private=0, noise_variance=0.2)
rng = np.random.default_rng(0)
views = {
    name: view + 6 * rng.normal(size=view.shape) * (rng.random(view.shape) < 0.03)
    for name, view in truth.views.items()
}
signal = truth.factors @ truth.loadings["view1"].T

for name, noise, method in [
    ("Gaussian", pg.GammaNoise(), "closed_form"),
    ("Student-t", StudentNoise(), "svi"),
]:
    fit = pg.GFA(noise=noise).fit(views, method=method)
    error = ((fit.signal().mean["view1"] - signal) ** 2).mean(axis=None)
    print(f"{name} noise: squared error of the signal {error:.3f}")
